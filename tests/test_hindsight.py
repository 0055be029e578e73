"""Hindsight in `simulate`, against optima that are found in other ways."""

import itertools

import casadi as ca
import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm, solve_discrete_are
from scipy.optimize import lsq_linear

import fairhorizon as fh
from fairhorizon.loop.reference import Future
from small_problems import built_in, integrator, linear, slide

pytestmark = pytest.mark.timeout(280, method="thread")

QUICK = fh.Hindsight(rounds=1, budget=5000)
STEPS, DISCOUNT, DT = 25, 0.9, 0.2


def tracking(random, kind):
    """A random linear plant that follows a signal. All its numbers are data, to compile once."""
    dynamics = {kind: lambda x, u, p: p["a"] @ x + p["gain"] * p["b"] @ u}
    return fh.Problem(
        states=[fh.State(f"x{n}", span=(-1, 1)) for n in range(3)],
        inputs=[fh.Input(f"u{n}", -0.5, 0.5) for n in range(2)],
        **dynamics,
        dt=DT,
        substeps=8,
        cost=lambda x, u, p: ca.sumsqr(x - p["goal"]) + 0.01 * ca.sumsqr(u),
        parameters={
            "a": 0.5 * random.standard_normal((3, 3)),
            "b": random.standard_normal((3, 2)),
            "gain": 1.0,
            "goal": fh.Signal(random.uniform(-1, 1, (STEPS, 3)), preview=False),
        },
        discount=DISCOUNT,
        start=random.uniform(-1, 1, 3),
        steps=STEPS,
    )


def least_cost(problem, idle, delay):
    """By bounded least squares. The states are those of doing nothing, plus the inputs' effect."""
    a, b = problem.parameters["a"], idle.plant_parameters["gain"] * problem.parameters["b"]
    if problem.ode:
        a, b = np.hsplit(expm(DT * np.block([[a, b], [np.zeros((2, 5))]]))[:3], [3])
    effect = np.zeros((STEPS, 3, STEPS, 2))
    for step in range(delay, STEPS - 1):
        effect[step + 1] = np.tensordot(a, effect[step], 1)
        effect[step + 1, :, step] = b
    roots = DISCOUNT ** (np.arange(STEPS) / 2)
    errors = idle.states[:-1] - problem.parameters["goal"].values
    on_states = (roots[:, None, None, None] * effect).reshape(3 * STEPS, -1)
    matrix = np.vstack([on_states, np.diag(np.repeat(0.1 * roots, 2))])
    wanted = np.r_[-(roots[:, None] * errors).ravel(), np.zeros(2 * STEPS)]
    return 2 * lsq_linear(matrix, wanted, (-0.5, 0.5), method="bvls", tol=1e-14).cost


@pytest.mark.parametrize("kind", ["step", "ode"])
@pytest.mark.parametrize("seed", range(4))
def test_it_knows_the_noise_the_draws_the_signals_and_the_delay(kind, seed):
    problem = tracking(np.random.default_rng(seed), kind)
    gain = {"gain": stats.uniform(0.5, 1)}
    plant = fh.Plant(problem, parameters=gain, process_noise=0.1, measurement_noise=1, delay=seed)
    idle, best = (fh.simulate(problem, m, plant=plant, seed=seed) for m in (fh.Idle(), QUICK))
    assert -best.discounted_return == pytest.approx(least_cost(problem, idle, seed), rel=1e-6)

    again = fh.simulate(problem, lambda x, step: best.inputs[step], plant=plant, seed=seed)
    np.testing.assert_array_equal(again.states, best.states)
    np.testing.assert_array_equal(
        fh.simulate(problem, QUICK, plant=plant, seed=seed).inputs, best.inputs
    )


def test_it_holds_a_plant_that_would_blow_up_any_rounding_error():
    episode = fh.simulate(linear(a=3, limit=10, steps=120), QUICK)
    least = solve_discrete_are(3 * 0.9**0.5, 0.9**0.5, 1, 1).item()
    assert -episode.discounted_return == pytest.approx(least, rel=1e-8)
    assert abs(episode.states[-2, 0]) < 1e-6


def test_terminal_terms_count_only_in_a_finite_problem():
    ending = {"terminal_cost": lambda x: 4 * x**2, "terminal_constraints": lambda x: x - 0.5}
    guided = integrator(cost=lambda x, u: u**2, discount=1, **ending)
    assert fh.simulate(guided, QUICK).discounted_return == 0
    # Four equal steps of u cost 4 u^2 + 4 (1 + 4 u)^2, which is least at u = -4/17.
    finite = guided.replace(finite=True)
    assert fh.simulate(finite, QUICK).discounted_return == pytest.approx(-4 / 17)
    # With a delay, only two are left: u = -4/9.
    late = fh.simulate(finite.replace(delay=2), QUICK)
    assert late.discounted_return == pytest.approx(-4 / 9)
    assert fh.simulate(finite.replace(delay=9), QUICK).discounted_return == -4
    # A plant with an end of its own, which the episode reaches or does not.
    ended, cut_short = (fh.simulate(guided, QUICK, plant=finite, steps=n) for n in (6, 3))
    assert [ended.discounted_return, cut_short.discounted_return] == pytest.approx([-4 / 17, 0])


def test_it_rides_a_limit_of_a_plant_that_is_integrated_more_finely_than_its_model():
    problem = slide(
        states=[fh.State("x", span=(0, 1), limits=(None, 0.5))],
        ode=lambda x, u: 2 * (u - x),
        dt=0.3,
        substeps=1,
        cost=lambda x, u: -x,
        start=[0.4],
        discount=1,
        steps=6,
    )
    for start in (0.4, 0.9):  # The model is behind the plant on its way up, and on its way down.
        episode = fh.simulate(
            problem, QUICK, plant=fh.Plant(problem, integrator="cvodes"), start=[start]
        )
        assert episode.total_violation == 0
        assert episode.states[1:-1, 0] == pytest.approx(np.full(5, 0.5), abs=1e-6)


def test_it_plans_on_hidden_states_within_both_bounds_and_ignores_the_estimate():
    model = integrator(outputs=lambda x: x, inputs=[fh.Input("u", -0.25, 1)], steps=3)
    true = model.replace(
        states=[fh.State("x"), fh.State("load")],
        inputs=[fh.Input("u", -1, 0.25)],
        step=lambda x, u: [x[0] + u + x[1], -2 * x[1]],
        cost=lambda x, u: x[0] ** 2,
        outputs=lambda x: x[0],
        start=[0, 0.5],
    )
    episode = fh.simulate(model, QUICK, plant=fh.Plant(true, measurement_noise=5), start=[0])
    # x1 = u0 + 0.5 and x2 = x1 + u1 - 1, with u1 = 0.25. x1^2 + x2^2 / 2 is least at x1 = 0.25.
    assert episode.states[:3, 0] == pytest.approx([0, 0.25, -0.5], abs=1e-5)


def test_discrete_inputs_are_the_best_of_all_sequences():
    problem = linear(inputs=[fh.Input("u", -1, 1, values=[-1, 1], change_cost=0.05)], steps=8)
    plant = fh.Plant(problem, process_noise=0.3)
    returns = [
        fh.simulate(problem, lambda x, step, u=u: u[step], plant=plant).discounted_return
        for u in itertools.product([-1, 1], repeat=8)
    ]
    assert fh.simulate(problem, QUICK, plant=plant).discounted_return == pytest.approx(max(returns))


def test_it_finds_no_needle_but_keeps_one_that_it_is_given():
    problem = integrator(cost=lambda x, u: ca.fabs(u - 0.123456789) > 1e-12, steps=3, discount=1)
    assert fh.simulate(problem, QUICK).discounted_return == -3
    told = QUICK.knowing(Future(fh.Plant(problem), None, 3, 0), [np.full((3, 1), 0.123456789)])
    assert fh.simulate(problem, told).discounted_return == 0


@pytest.mark.parametrize("name", fh.models.OPTIMA)
def test_it_reaches_the_published_optimum(name):
    episode = fh.simulate(built_in(name), fh.Hindsight())
    assert episode.total_violation == 0
    assert episode.discounted_return == pytest.approx(fh.models.OPTIMA[name], rel=1e-3)


class Still:
    def reset(self, start, seed):
        return start

    def step(self, u):
        return [1.0]


def test_what_it_cannot_do_is_refused_with_the_reason():
    with pytest.raises(fh.Unsupported, match="a simulator has none"):
        fh.simulate(integrator(), fh.Hindsight(), plant=Still())
    with pytest.raises(fh.Unsupported, match="must know an episode's future"):
        fh.simulate(integrator(), fh.OnModel(fh.Hindsight(), integrator()))
    with pytest.raises(ValueError, match="rounds must be at least 1"):
        fh.Hindsight(rounds=0)
