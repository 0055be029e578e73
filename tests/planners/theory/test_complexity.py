import itertools

import numpy as np
import pytest

import fairhorizon as fh

theory = fh.theory
A, B, R, DISCOUNT = 0.8, 0.4, 0.5, 0.6
PROBLEM, CONSTANTS = theory.linear_quadratic(
    A, B, 1, R, state_limits=1, input_limit=1, discount=DISCOUNT, start=[1]
)


def optimum(x):
    """By Riccati's iteration. Its gain is below 1, so no limit is met."""
    p = 0.0
    for _ in range(200):
        gain = DISCOUNT * A * B * p / (R + DISCOUNT * B**2 * p)
        p = 1 + R * gain**2 + DISCOUNT * p * (A - B * gain) ** 2
    assert gain < 1
    return -p * x**2


@pytest.mark.parametrize("x", [1, -0.3, 0])
def test_lemma_8_against_the_true_optimum(x):
    certificates = []
    for budget in (3, 30, 1000, 100_000):
        plan = fh.OPC(budget, CONSTANTS.value, bound=5).build(PROBLEM).plan([x])
        assert 0 <= theory.suboptimality(PROBLEM, plan, optimum(x)) <= plan.certificate
        certificates.append(plan.certificate)
    assert certificates == sorted(certificates, reverse=True)
    assert certificates[-1] < 1.5 / (1 - DISCOUNT)  # Less than the range of all returns.


def test_no_certificate_where_assumption_5_fails():
    short = PROBLEM.replace(discount=0.3)
    assert fh.OPC(100, 3, bound=5).build(short).plan([1]).certificate is None
    assert fh.OPC(100, 3, splits=5, bound=5).build(short).plan([1]).certificate > 0


def test_suboptimality_takes_the_lowest_reward_after_the_plan():
    plan = fh.Plan(np.zeros((2, 1)), value=-1.0)
    assert theory.suboptimality(PROBLEM, plan, -1.2) == pytest.approx(-0.2 + 1.5 * 0.36 / 0.4)
    with pytest.raises(ValueError, match="no value"):
        theory.suboptimality(PROBLEM, fh.Plan(np.zeros((1, 1))), 0)


def test_sopc_keeps_lemma_10_and_converges():
    fit = theory.estimate_branching(PROBLEM, CONSTANTS.value, optimum=optimum(1))
    for budget in (100, 10_000, 100_000):
        error = theory.suboptimality(PROBLEM, fh.SOPC(budget).build(PROBLEM).plan([1]), optimum(1))
        depth = theory.guaranteed_depth(budget, fit.factor, fit.constant)
        assert 0 <= error <= 1.5 * theory.diameter(depth, DISCOUNT, lipschitz=CONSTANTS.value)
    assert error < 1e-4


def static(reward):
    states, inputs = [fh.State("x")], [fh.Input("u", 0, 1)]
    return fh.Problem(
        states=states,
        inputs=inputs,
        step=lambda x, u: x,
        reward=reward,
        reward_range=(0, 1),
        discount=0.5,
    )


@pytest.mark.parametrize("budget", [10, 1000, 30_000])
def test_lemma_8_where_it_is_nearly_tight(budget):
    problem = static(lambda x, u: u)  # L_f = L_rho = 1, so L_v = 2; and v* = 2.
    controller = fh.OPC(budget, 2, bound=5).build(problem)
    plan, boxes = controller.plan([0]), controller.boxes
    deepest = boxes["depth"][boxes["leaf"]].max() - 1
    assert plan.certificate == pytest.approx(theory.diameter(deepest, 0.5, lipschitz=2))
    assert plan.certificate / 5 < theory.suboptimality(problem, plan, 2) <= plan.certificate


def test_counts_match_an_enumeration_of_all_boxes():
    found = theory.estimate_branching(static(lambda x, u: u), 1, optimum=2, depth=8)
    done = np.zeros(9, int)
    for depth in range(1, 9):
        done[np.argmax(0.5 ** np.arange(9) / 3.0**done)] += 1
        centres = [(np.arange(3**s) + 0.5) / 3**s for s in done[done > 0]]
        values = np.array(list(itertools.product(*centres))) @ 0.5 ** np.arange(len(centres))
        size = 0.5 ** np.arange(9) @ 3.0**-done + 0.5**8
        assert found.counts[depth] == (values + size >= 2).sum()


def test_branching_of_flat_smooth_and_sharp_optima():
    def factor(reward):
        return theory.estimate_branching(static(reward), 2, optimum=2, depth=120, population=300)

    flat = factor(lambda x, u: 1)
    assert flat[:2] == pytest.approx((3, 1))
    # Near a smooth optimum, the root of the number of boxes along each dimension is near-optimal.
    smooth, sharp = factor(lambda x, u: 1 - (u - 0.3) ** 2), factor(lambda x, u: u)
    assert np.sqrt(3) < smooth.factor < 2.1
    assert sharp.factor < 1.4
    assert (smooth.counts <= smooth.constant * smooth.factor ** np.arange(121) * 1.0001).all()


def test_a_small_population_and_a_searched_optimum_give_the_same_counts():
    exact = theory.estimate_branching(PROBLEM, 1, optimum=optimum(1), depth=10, population=10**5)
    rough = theory.estimate_branching(PROBLEM, 1, depth=10, population=200)
    assert exact.counts[-1] > 2000
    np.testing.assert_allclose(rough.counts, exact.counts, rtol=0.1)


def test_an_optimum_out_of_reach_is_reported():
    with pytest.raises(ValueError, match="optimum too high"):
        theory.estimate_branching(PROBLEM, 1, optimum=0)
