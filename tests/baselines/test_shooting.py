"""CEM, MPPI and iLQR against closed forms."""

import numpy as np
import pytest
from scipy import linalg, optimize

import fairhorizon as fh
from fairhorizon.solvers.sampling import new_noise
from small_problems import linear, replay

SHOOTING = [fh.CEM, fh.MPPI, fh.ILQR, fh.RefinedSOPC]
A = np.array([[1.1, 0.3, 0], [-0.2, 0.9, 0.4], [0.1, 0, 1.05]])
B = np.array([[0, 0.5], [1, 0], [0.2, -0.7]])
Q, R = np.diag([1, 0.5, 2]), np.array([[0.3, 0.1], [0.1, 0.2]])


def three_states(limit):
    return fh.Problem(
        states=[fh.State(name) for name in "xyz"],
        inputs=[fh.Input(name, -limit, limit) for name in "uv"],
        step=lambda x, u: A @ x + B @ u,
        cost=lambda x, u: x.T @ Q @ x + u.T @ R @ u,
        discount=0.9,
        start=[1, -1, 0.5],
    )


@pytest.mark.parametrize("starts", [1, None])
def test_ilqr_matches_riccati(starts):
    problem = three_states(limit=10)
    p = linalg.solve_discrete_are(0.9**0.5 * A, 0.9**0.5 * B, Q, R)
    gain = np.linalg.solve(R + 0.9 * B.T @ p @ B, 0.9 * B.T @ p @ A)
    plan = fh.ILQR(horizon=40, starts=starts).build(problem).plan(problem.start)
    assert plan.inputs[0] == pytest.approx(-gain @ problem.start, abs=1e-5)
    assert plan.value == pytest.approx(-problem.start @ p @ problem.start, abs=1e-8)


def test_ilqr_finds_the_optimum_where_the_bounds_bind():
    problem = three_states(limit=0.3)
    plan = fh.ILQR(horizon=6, starts=1).build(problem).plan(problem.start)
    best = optimize.minimize(
        lambda u: -replay(problem, u.reshape(6, 2)), np.zeros(12), bounds=[(-0.3, 0.3)] * 12
    )
    assert np.abs(best.x).max() == 0.3
    assert plan.value == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize("kind", SHOOTING)
def test_each_approaches_the_lqr_cost(kind):
    small, large = (-fh.simulate(linear(), kind(n)).discounted_return for n in (300, 100_000))
    assert large <= small + 1e-9
    assert large == pytest.approx(1.351202, rel=5e-3)


@pytest.mark.parametrize("kind", [fh.ILQR, fh.RefinedSOPC])
def test_derivatives_find_the_lqr_of_an_unstable_plant(kind):
    episode = fh.simulate(linear(a=2, limit=10), kind())
    assert episode.inputs[0, 0] == pytest.approx(-1.578113, abs=1e-4)
    assert episode.discounted_return == pytest.approx(-4.156225, abs=1e-4)


@pytest.mark.parametrize("kind", SHOOTING)
def test_a_budget_is_kept_or_refused(kind):
    problem = fh.models.rotary_pendulum()
    for budget in np.geomspace(100, 30_000, 17).astype(int):
        controller = kind(budget).build(problem)
        calls = [controller.plan(problem.start).model_calls for _ in range(2)]
        assert 0 < max(calls) <= budget
    with pytest.raises(ValueError, match="raise the budget"):
        kind(100, horizon=100).build(problem)
    with pytest.raises(ValueError, match="GiB"):
        kind(10**12, horizon=10**7).build(problem)


@pytest.mark.parametrize("kind", [fh.CEM, fh.MPPI])
def test_the_seed_decides_the_samples(kind):
    first, again, other = (fh.simulate(linear(), kind(2000), seed=s).inputs for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("colour", [0, 2])
def test_noise_has_its_variance_and_its_spectrum(colour):
    bank = new_noise(64, 1, colour).bank[:, 0]
    power = (np.abs(np.fft.rfft(bank, axis=0)) ** 2).mean(axis=1)[1:32]
    assert 2 * bank.var() == pytest.approx(1, abs=0.01)
    slope = np.polyfit(np.log(np.arange(1, 32)), np.log(power), 1)[0]
    assert slope == pytest.approx(-colour, abs=0.05)
