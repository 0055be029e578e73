"""ILQR and RefinedSOPC at their defaults, against IPOPT, Riccati and linear programs."""

import casadi as ca
import numpy as np
import pytest
from convex_problems import convex_case
from random_programs import HORIZON, RandomProgram
from scipy import linalg, optimize

import fairhorizon as fh
from small_problems import integrator

pytestmark = [
    pytest.mark.timeout(200, method="thread"),
    pytest.mark.parametrize("method", [fh.ILQR(), fh.RefinedSOPC()], ids=lambda m: m.label),
]

A, B = np.array([[1, 0.25], [0, 1]]), np.array([[0.25**2 / 2], [0.25]])


def cart(**changes):
    """A unit mass, sampled four times a second."""
    arguments = {
        "states": [fh.State("p"), fh.State("v")],
        "inputs": [fh.Input("a", -1, 1)],
        "step": lambda x, u: A @ x + B @ u[0],
        "cost": lambda x, u: x[0] ** 2 + 0.2 * u[0] ** 2,
        "discount": 0.93,
        "start": [-2, 0],
        "steps": 40,
    }
    return fh.Problem(**{**arguments, **changes})


def solved(opti, objective, wanted):
    opti.minimize(objective)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "max_iter": 300})
    return opti.solve().value(wanted)


def assert_optimal(problem, method, cost, share=2e-3):
    episode = fh.simulate(problem, method)
    assert -episode.discounted_return == pytest.approx(cost, rel=share)
    assert episode.total_violation == 0
    assert "infeasible" not in episode.statuses


@pytest.mark.parametrize("seed", range(4))
def test_random_convex_problems(method, seed):
    case = convex_case(seed)
    assert case.solved_by(fh.simulate(case.problem, method))


@pytest.mark.parametrize("seed", range(4))
def test_plans_under_every_kind_of_constraint(method, seed):
    program = RandomProgram(seed)
    for status, excess, broken in program.trials(method.replace(horizon=HORIZON)):
        if excess is not None:
            assert status == "ok"
            assert excess < 1e-3
            assert broken < 1e-5


@pytest.mark.parametrize("unit", [1, 1e7])
def test_a_linear_program(method, unit):
    steps, tariff = 120, 1 + np.sin(np.arange(160) / 2) + 0.3 * np.cos(np.arange(160))
    weights, sums = tariff[:steps] * 0.9 ** np.arange(steps), np.tril(np.ones((steps, steps)))
    room = np.r_[[4 - 1] * steps, [1] * steps]
    best = optimize.linprog(weights, np.r_[sums, -sums], room, bounds=(-1.5, 1.5)).x
    problem = integrator(
        states=[fh.State("stock", limits=(0, 4 * unit))],
        inputs=[fh.Input("bought", -1.5, 1.5)],
        step=lambda x, u: x + unit * u,
        cost=lambda x, u, p: p["tariff"] * u,
        parameters={"tariff": fh.Signal(tariff)},
        discount=0.9,
        start=[unit],
        steps=30,
    )
    assert_optimal(problem, method, weights[:30] @ best[:30], 0.01)


@pytest.mark.parametrize("written", ["equalities", "constraints"])
def test_an_equality(method, written):
    # With the equality, v = 1 - u, and what is left is an LQR about an offset.
    opti = ca.Opti()
    u, x, costs = opti.variable(100), 0, [0]
    for k in range(100):
        costs.append(costs[-1] + 0.9**k * ((x - 1) ** 2 + 0.5 * (1 + x / 4 - u[k]) ** 2))
        x = 0.8 * x + 0.3 * u[k]
    signs = {"equalities": [1], "constraints": [1, -1]}[written]
    problem = integrator(
        inputs=[fh.Input("u", -5, 5), fh.Input("v", -5, 5)],
        step=lambda x, u: 0.8 * x + 0.3 * u[0],
        cost=lambda x, u: (x - 1) ** 2 + 0.5 * u[1] ** 2,
        discount=0.9,
        start=[0],
        steps=25,
        **{written: lambda x, u: [sign * (u[0] + u[1] - 1 - x / 4) for sign in signs]},
    )
    assert_optimal(problem, method, solved(opti, costs[-1], costs[25]))


@pytest.mark.parametrize("written", ["penalties", "fmax", "slack"])
def test_a_soft_limit(method, written):
    opti = ca.Opti()
    u, slack, x, costs = opti.variable(100), opti.variable(100), ca.DM([-2, 1]), [0]
    opti.subject_to([opti.bounded(-1, u, 1), slack >= 0])
    for k in range(100):
        opti.subject_to(x[1] - 0.4 <= slack[k])
        costs.append(costs[-1] + 0.93**k * (x[0] ** 2 + 0.2 * u[k] ** 2 + 50 * slack[k]))
        x = A @ x + B @ u[k]
    changes = {
        "penalties": {
            "states": [fh.State("p"), fh.State("v", limits=(None, 0.4))],
            "penalties": {"v": 50},
        },
        "fmax": {"cost": lambda x, u: x[0] ** 2 + 0.2 * u**2 + 50 * ca.fmax(x[1] - 0.4, 0)},
        "slack": {
            "inputs": [fh.Input("a", -1, 1), fh.Input("s", 0, 3)],
            "cost": lambda x, u: x[0] ** 2 + 0.2 * u[0] ** 2 + 50 * u[1],
            "constraints": lambda x, u: x[1] - 0.4 - u[1],
        },
    }[written]
    assert_optimal(cart(start=[-2, 1], **changes), method, solved(opti, costs[-1], costs[40]))


def test_a_terminal_set(method):
    opti = ca.Opti()
    u, x = opti.variable(16), ca.DM([-2, 0])
    for k in range(16):
        x = A @ x + B @ u[k]
    opti.subject_to([opti.bounded(-1, u, 1), ca.sumsqr(x) <= 0.02])
    cost = ca.dot(0.93 ** np.arange(16), u**2)
    least = solved(opti, cost, cost)

    effort = cart(cost=lambda x, u: u**2, steps=20)
    problem = effort.replace(terminal_constraints=lambda x: ca.sumsqr(x) - 0.02)
    controller = method.replace(horizon=16).build(problem)
    for seed in range(20):
        controller.reset(seed)
        plan = controller.plan(problem.start)
        assert (plan.status, -plan.value) == ("ok", pytest.approx(least, rel=1e-4))
    switched = effort.replace(
        constraints=lambda x, u, p: ca.sumsqr(x) - p["radius"],
        parameters={"radius": fh.Signal([1e5] * 16 + [0.02, 1e5])},
    )
    assert_optimal(switched, method, least)


@pytest.mark.parametrize(
    "channel",
    [
        fh.Input("a", -1e4, 1e4),
        fh.Input("a", -30, 1e20),
        fh.Input("a", -np.inf, np.inf, span=(-0.1, 0.1)),
        fh.Input("a", -1e9, 1e9, max_change=1e6),
    ],
    ids=["wide", "one-sided", "span too narrow", "wide change"],
)
def test_a_bound_that_is_never_reached_changes_nothing(method, channel):
    p = linalg.solve_discrete_are(0.93**0.5 * A, 0.93**0.5 * B, np.diag([1, 0]), 0.2)
    assert_optimal(cart(inputs=[channel]), method, 4 * p[0, 0], 1e-5)


def test_a_long_dead_time(method):
    a, b, q = np.eye(31, k=1), np.eye(31)[:, -1:], np.diag(np.eye(31)[0])
    a[0, :2] = 1, 0.1
    problem = integrator(
        states=[fh.State(f"x{i}") for i in range(31)],
        inputs=[fh.Input("u", -9, 9)],
        step=lambda x, u: ca.sparsify(ca.DM(a)) @ x + ca.sparsify(ca.DM(b)) @ u,
        cost=lambda x, u: x[0] ** 2 + 0.1 * u**2,
        discount=0.97,
        start=np.eye(31)[0],
        steps=60,
    )
    cost = linalg.solve_discrete_are(0.97**0.5 * a, 0.97**0.5 * b, q, 0.1)[0, 0]
    assert_optimal(problem, method, cost, 1e-4)
    assert method.replace(horizon=20).build(problem).plan(problem.start).status == "unconverged"


def test_least_time(method):
    def reachable(steps):
        moves = np.hstack([np.linalg.matrix_power(A, k) @ B for k in range(steps)])
        room = np.r_[0.04 + 2, 0.04, 0.04 - 2, 0.04]
        return optimize.linprog(np.zeros(steps), np.r_[moves, -moves], room, bounds=(-1, 1)).success

    problem = cart(cost=lambda x, u: 1, terminated=lambda x, u: ca.norm_inf(x) <= 0.04)
    episode = fh.simulate(problem, method)
    assert episode.terminated
    assert len(episode.inputs) <= 2 + next(filter(reachable, range(1, 40)))


def test_a_cost_that_shows_nothing_is_not_ok(method):
    problem = cart(cost=lambda x, u: ca.fabs(x[0] - 1000) > 1)
    assert method.build(problem).plan(problem.start).status == "unconverged"


def test_norms_at_rest_and_an_obstacle_straight_ahead(method):
    problem = fh.Problem(
        states=[fh.State(name) for name in ("x", "y", "vx", "vy")],
        inputs=[fh.Input("ax", -2, 2), fh.Input("ay", -2, 2)],
        ode=lambda x, u: ca.vertcat(x[2:], u - 0.3 * ca.norm_2(x[2:]) * x[2:]),
        dt=0.2,
        substeps=1,
        cost=lambda x, u: ca.sumsqr(x[:2]) + 0.1 * ca.sumsqr(u),
        constraints=lambda x, u: {
            "speed": ca.norm_2(x[2:]) - 1,
            "thrust": ca.norm_2(u) - 1.5,
            "obstacle": 0.6 - ca.hypot(x[0] + 1.5, x[1]),
        },
        discount=0.95,
        start=[-3, 0, 0, 0],
        steps=30,
    )
    episode = fh.simulate(problem, method)
    assert episode.total_violation == 0
    assert np.hypot(*episode.states[-1, :2]) < 0.05
    assert np.hypot(*episode.states[:, 2:].T).max() == pytest.approx(1, abs=1e-3)


def test_the_quadrotor_costs_what_it_does_under_nmpc(method):
    problem = fh.models.quadrotor().replace(steps=25)
    assert_optimal(problem, method, -fh.simulate(problem, fh.NMPC(30)).discounted_return)


def test_a_fast_vehicle_among_obstacles(method):
    obstacles = [(22, -0.4, 2), (41, 2.0, 2.2), (60, -1.2, 1.8)]
    problem = fh.Problem(
        states=[fh.State("x"), fh.State("y", limits=(-5, 5)), fh.State("heading"), fh.State("v")],
        inputs=[fh.Input("a", -6, 3), fh.Input("steering", -0.4, 0.4, max_change=0.08)],
        ode=lambda x, u: [x[3] * ca.cos(x[2]), x[3] * ca.sin(x[2]), x[3] * ca.tan(u[1]) / 3, u[0]],
        dt=0.1,
        substeps=1,
        cost=lambda x, u: 0.3 * x[1] ** 2 + (x[3] - 22) ** 2 + 0.1 * u[0] ** 2 + 20 * u[1] ** 2,
        constraints=lambda x, u: [
            r**2 - (x[0] - a) ** 2 - (x[1] - b) ** 2 for a, b, r in obstacles
        ],
        discount=0.97,
        start=[0, 0, 0, 22],
        steps=35,
    )
    ours, nmpc = (fh.simulate(problem, each) for each in (method, fh.NMPC(30)))
    assert ours.total_violation == nmpc.total_violation == 0
    assert -ours.discounted_return <= -1.01 * nmpc.discounted_return
