import math

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh

theory = fh.theory


def motor(discount):
    limits = {"state_limits": [np.pi, 50, 1], "input_limit": 5}
    q = np.diag([1, 0.001, 0])
    return theory.linear_quadratic(*theory.example_motor(), q, 0.01, **limits, discount=discount)


def scalar(**changes):
    arguments = {
        "states": [fh.State("x", span=(-2, 2))],
        "inputs": [fh.Input("u", -1, 1)],
        "step": lambda x, u: 0.5 * ca.sin(x) + 0.1 * u,
        "cost": lambda x, u: x**2,
        "cost_range": (0, 8),
        "discount": 0.9,
    }
    return fh.Problem(**{**arguments, **changes})


def test_example_4():
    assert motor(0.75)[1].dynamics == pytest.approx(1.25, abs=0.03)
    assert motor(0.75)[1].value < math.inf
    assert motor(0.81)[1].value == math.inf


def test_sampling_finds_the_constants_of_example_4():
    problem, exact = motor(0.75)
    np.testing.assert_allclose(theory.estimate_lipschitz(problem), exact, rtol=1e-9)


def test_example_4_bounds_all_differences_even_with_negative_weights():
    a, b, q = [[0.9, 0.3], [-0.2, 0.7]], [0.1, 0.2], [[2, -1], [-1, 1]]
    problem, constants = theory.linear_quadratic(
        a, b, q, 0.1, state_limits=[1, 2], input_limit=2, discount=0.8
    )
    assert problem.transition([1, -2], [2])[1] == pytest.approx(-problem.cost_range[1])
    for first, second in np.random.default_rng(0).uniform(-1, 1, (200, 2, 3)) * [1, 2, 2]:
        (x, r), (y, s) = (problem.transition(point[:2], point[2:]) for point in (first, second))
        distance = np.linalg.norm((first - second)[:2]) + abs(first[2] - second[2]) / 4
        assert np.linalg.norm(x - y) <= constants.dynamics * distance
        assert abs(r - s) / problem.cost_range[1] <= constants.reward * distance


def test_estimate_on_a_nonlinear_plant():
    found = theory.estimate_lipschitz(scalar())
    assert found[:2] == pytest.approx((0.5, 4 / 8), rel=1e-3)
    assert found.value == pytest.approx(0.5 / (1 - 0.9 * 0.5), rel=1e-3)


def test_lemma_3_covers_neither_the_pendulum_nor_an_infinite_slope():
    assert theory.estimate_lipschitz(fh.models.rotary_pendulum(), 200).value == math.inf
    root = scalar(states=[fh.State("x", span=(0, 2))], step=lambda x, u: ca.sqrt(x) + u)
    assert theory.estimate_lipschitz(root, 200).dynamics == math.inf


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cost_range": None}, "cost_range"),
        ({"states": [fh.State("x")]}, "give it a span"),
        ({"discount": 1}, "discount 1"),
        ({"terminated": lambda x, u: x > 1}, "terminated"),
        ({"inputs": [fh.Input("u", -1, 1, change_cost=1)]}, "change_cost"),
    ],
)
def test_problems_outside_the_analysis_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        theory.estimate_lipschitz(scalar(**changes))


def test_example_4_needs_a_cost_that_is_never_negative():
    with pytest.raises(ValueError, match="semidefinite"):
        theory.linear_quadratic(1, 1, -1, 1, state_limits=1, input_limit=1, discount=0.5)
