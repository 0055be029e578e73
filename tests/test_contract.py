"""Every method keeps the contract on every plant that it supports, and in the hard cases."""

import copy
import math
import pickle

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.cli import lookup
from small_problems import COMPILED_PLANTS, built_in, integrator, linear, replay

# A solver that hangs does so in C, where a signal cannot stop it.
pytestmark = pytest.mark.timeout(200, method="thread")

METHODS = {name: kind() for name, kind in lookup.method_classes().items()}
ACTIVE = {name: method for name, method in METHODS.items() if name not in ("Idle", "LQR")}
each_active = pytest.mark.parametrize("method", ACTIVE.values(), ids=ACTIVE)


def cheap(method):
    changes = {"budget": 3000, "points": 3}
    return method.replace(**{name: changes[name] for name in changes if name in method.settings})


def bounded(span, worst, **changes):
    """A problem that declares all that any method asks for."""
    stated = {"states": [fh.State("x", span=span)], "cost_range": (0, worst), "discount": 0.8}
    return integrator(**{**stated, **changes})


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("name", COMPILED_PLANTS)
def test_the_contract(name, method):
    options = {"masses": 3} if name == "chain" else {}  # A longer one only compiles for longer.
    problem = built_in(name, **options)
    method = pickle.loads(pickle.dumps(cheap(method)))
    try:
        controller = method.build(problem)
    except fh.Unsupported as reason:
        bounding = method.label in ("OPC", "LP", "OPD", "HOLOP", "HOOT")
        unbounded = bounding and not problem.reward_bounds
        drifting = (method.label, name) == ("ValueIteration", "path-vehicle")
        large = method.label == "ValueIteration" and len(problem.states) > 6
        flat = method.label == "LQR" and name in (
            "catalyst-blend",
            "deadzone-pendulum",
            "mountain-car",
            "polymerisation-reactor",
        )
        assert unbounded or drifting or large or flat, reason  # noqa: PT017
        return
    start = problem.start.copy()
    controller.reset(3)
    plan = controller.plan(start)
    kept = plan.inputs.copy()
    assert plan.status.applied
    assert plan.inputs.shape[1:] == (len(problem.inputs),)
    assert ((problem.low <= plan.inputs) & (plan.inputs <= problem.high)).all()
    assert all(set(plan.inputs[:, n]) <= set(problem.inputs[n].values) for n in problem.discrete)
    changes = np.diff(plan.inputs, axis=0, prepend=problem.rest[None])
    assert (np.abs(changes) <= problem.max_change + 1e-9).all()
    if method.effort == "budget":
        assert 0 < plan.model_calls <= method.budget
    if method.effort and not (problem.terminal_cost or problem.terminated):
        assert plan.value == pytest.approx(replay(problem, plan.inputs), rel=1e-4, abs=1e-6)

    following, _ = problem.transition(start, plan.inputs[0])
    twin = copy.deepcopy(controller) if method.effort else controller  # The rest design again.
    second, same = (c.plan(following, step=1, previous_input=kept[0]) for c in (controller, twin))
    assert second.status.applied
    np.testing.assert_array_equal(same.inputs, second.inputs)
    np.testing.assert_array_equal(plan.inputs, kept)
    np.testing.assert_array_equal(start, problem.start)
    controller.reset(3)
    np.testing.assert_allclose(controller.plan(start).inputs, kept, atol=1e-9)


@pytest.mark.parametrize(
    "name", [name for name, m in METHODS.items() if m.anytime and m.effort == "budget"]
)
def test_a_passed_deadline_cuts_the_search_short_and_leaves_a_plan(name):
    problem = fh.models.rotary_pendulum()
    controller = METHODS[name].replace(budget=100_000).build(problem)
    controller.deadline = 1e-9
    plan = controller.plan(problem.start)
    assert plan.status == "ok"
    assert plan.model_calls < 20_000
    assert plan.value == pytest.approx(replay(problem, plan.inputs))


@each_active
def test_a_tank_fills_from_an_infinite_derivative_past_undefined_rollouts(method):
    problem = bounded(
        (0, 3),
        100,
        inputs=[fh.Input("u", -1, 2)],
        step=lambda x, u: x + 0.5 * (u - ca.sqrt(x)),
        cost=lambda x, u: (x - 1) ** 2 + 0.01 * u**2,
        cost_range=(0, 16),
        start=[0],
        steps=12,
    )
    if isinstance(method, fh.LP):  # Where its bound saturates, it looks ahead into no NaN.
        method = method.replace(lipschitz=0.05)
    episode = fh.simulate(problem, method)
    assert episode.failures == 0
    assert episode.states[-4:, 0] == pytest.approx(np.ones(4), abs=0.4)
    assert not method.build(problem).plan([-1]).status.applied


@each_active
def test_an_infeasible_start_is_reported_and_left(method):
    if isinstance(method, fh.HOOT):  # In a long rollout, the later inputs drown the first.
        method = method.replace(horizon=8)
    problem = bounded(
        None,
        100,
        states=[fh.State("x", limits=(None, 1), span=(0, 3), saturate=(-5, 5))],
        inputs=[fh.Input("u", -0.1, 0.1)],
        cost=lambda x, u: (x - 3) ** 2,
        start=[2],
        steps=25,
    )
    episode = fh.simulate(problem, method)
    assert episode.statuses[0] == "infeasible"
    assert (episode.inputs[:8] < -0.05).all()
    assert 0.7 < episode.states[-1, 0] <= 1 + 1e-6
    assert episode.violation == pytest.approx(1)


@each_active
@pytest.mark.parametrize(
    "drift",
    [
        lambda x: ca.if_else(x > 0, ca.sqrt(x), 0),
        ca.interpolant("table", "linear", [[-3, 0, 1, 3]], [0, 0, 1, 1.7]),
    ],
    ids=["guarded root", "lookup table"],
)
def test_awkward_dynamics_are_steered_to_the_goal(method, drift):
    problem = bounded(
        (-3, 3),
        50,
        states=[fh.State("x", saturate=(-3, 3))],
        step=lambda x, u: x + 0.5 * u - 0.2 * drift(x),
        cost=lambda x, u: (x + 1) ** 2,
        steps=12,
    )
    episode = fh.simulate(problem, method)
    assert episode.failures == 0
    assert episode.states[-1, 0] == pytest.approx(-1, abs=0.3)


@each_active
def test_problems_of_one_name_get_their_own_code_and_parameters_hold_for_a_call(method):
    stops = [fh.State("x", saturate=(-3, 3))]
    for sign in (1, -1):
        problem = bounded(
            None,
            9,
            states=stops,
            step=lambda x, u, p, sign=sign: x + sign * p["gain"] * u,
            parameters={"gain": 1},
        )
        controller = method.build(problem)
        assert sign * controller.plan([2], parameters={"gain": -1}).inputs[0, 0] > 0.5
        assert sign * controller.plan([2]).inputs[0, 0] < -0.5


@each_active
def test_a_terminal_cost_counts_for_all_that_have_a_horizon(method):
    problem = bounded((-3, 3), 1, cost=lambda x, u: 0.01 * u**2, terminal_cost=lambda x: 9 * x**2)
    plan = method.build(problem).plan([2])
    if method.effort:
        end = 2 + plan.inputs.sum()
        expected = replay(problem, plan.inputs, [2]) - 0.8 ** len(plan.inputs) * 9 * end**2
        assert plan.value == pytest.approx(expected, abs=1e-6)
    else:
        assert plan.inputs[0, 0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [
        (fh.NMPC(30), 1e-4),
        (fh.RefinedSOPC(), 1e-3),
        (fh.ILQR(), 1e-3),
        (fh.ValueIteration(201, 31), 0.01),
        (fh.CEM(), 0.03),
        (fh.MPPI(), 0.03),
        (fh.SOPC(20_000, discount=0.96), 0.06),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_the_growth_model_consumes_its_known_share(method, tolerance):
    problem = fh.Problem(
        states=[fh.State("output", span=(0.1, 2))],
        inputs=[fh.Input("share", 0.05, 0.95)],
        step=lambda y, share: (y - share * y) ** 0.4,
        reward=lambda y, share: ca.log(share * y),
        discount=0.96,
        start=[1.5],
        steps=300,
    )
    episode = fh.simulate(problem, method)
    assert episode.inputs[:20].mean() == pytest.approx(0.616, abs=tolerance)
    optimum = -27.02875 + 1.623377 * math.log(1.5)
    assert episode.discounted_return == pytest.approx(optimum, abs=10 * tolerance)


@pytest.mark.parametrize("method", [fh.RefinedSOPC(), fh.ILQR(), fh.NMPC()], ids=lambda m: m.label)
def test_a_high_return_is_not_stability(method):
    episode = fh.simulate(linear(a=2, limit=10, discount=0.3, steps=5), method)
    assert (np.diff(episode.states[:, 0]) > 0).all()


@pytest.mark.parametrize("unit", [1e-3, 1e-9])
@pytest.mark.parametrize(
    "name", ["RefinedSOPC", "ILQR", "NMPC", "SOPC", "CEM", "MPPI", "ValueIteration"]
)
def test_a_limit_is_kept_as_well_in_small_units(name, unit):
    def episode(unit):
        problem = integrator(
            states=[fh.State("x", span=(-unit, unit), limits=(0.2 * unit, None))],
            step=lambda x, u: 0.9 * x + unit * u,
            cost=lambda x, u: (x / unit) ** 2 + u**2,
            discount=0.8,
            start=[unit],
            steps=15,
        )
        return fh.simulate(problem, METHODS[name])

    small, plain = episode(unit), episode(1)
    assert small.states.min() / unit > 0.2 - 1e-5
    assert small.discounted_return == pytest.approx(plain.discounted_return, rel=0.005)


@each_active
def test_a_failure_is_avoided_even_where_it_would_end_the_costs(method):
    if isinstance(method, fh.SequentialPlanning):  # It takes its whole horizon to reach the edge.
        method = method.replace(horizon=4)
    problem = bounded(
        (-3, 3),
        40,
        states=[fh.State("x", saturate=(-3, 3))],
        cost=lambda x, u: 1 + (x - 3) ** 2,
        failed=lambda x, u: x > 1,
        start=[0],
        steps=8,
    )
    episode = fh.simulate(problem, method)
    assert len(episode.inputs) == 8
    assert 0.5 < episode.states[-2, 0] <= 1


@each_active
def test_a_soft_limit_gives_way_only_if_that_pays(method):
    if isinstance(method, fh.LP):  # A penalty widens the range, so its bound saturates sooner.
        method = method.replace(lipschitz=0.001)

    def end(weight):
        states = [fh.State("x", limits=(None, 1), saturate=(-3, 3), span=(-3, 3))]
        soft = {"penalties": {"x": weight}, "cost": lambda x, u: (x - 2) ** 2}
        episode = fh.simulate(bounded(None, 99, states=states, start=[0], steps=8, **soft), method)
        assert "infeasible" not in episode.statuses
        return episode.states[-1, 0]

    assert end(0.01) == pytest.approx(2, abs=0.3)
    assert end(30) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("name", ["SOPC", "SOOP", "CEM", "MPPI", "ILQR", "RefinedSOPC"])
def test_a_plan_ends_inside_the_terminal_constraints(name):
    problem = bounded((-3, 3), 1, cost=lambda x, u: u**2, terminal_constraints=lambda x: x + 1)
    plan = METHODS[name].build(problem).plan([1])
    assert plan.status == "ok"
    assert -1.5 < 1 + plan.inputs.sum() <= -1 + 1e-4


@pytest.mark.parametrize(
    "name", ["SOPC", "SOOP", "OPC", "CEM", "MPPI", "ValueIteration", "ILQR", "RefinedSOPC"]
)
def test_where_constraints_conflict_the_largest_excess_is_least(name):
    problem = bounded(
        (-2, 2),
        9,
        step=lambda x, u: 0.5 * x,
        cost=lambda x, u: (u - 1) ** 2,
        constraints=lambda x, u: [u + 2 / 3, 0 - u],
    )
    plan = METHODS[name].build(problem).plan([1])
    assert plan.status == "infeasible"
    assert plan.inputs[0, 0] == pytest.approx(-1 / 3, abs=0.15)
