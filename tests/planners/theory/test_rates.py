import math

import numpy as np
import pytest

import fairhorizon as fh

theory = fh.theory


def diameters_of(boxes, discount, splits, inputs=1):
    """Equation (4) for each box of a tree, from the splits on its path."""
    steps = int(boxes["length"].max())
    widths = np.ones((len(boxes), steps, inputs))
    for number, box in enumerate(boxes[1:], 1):
        widths[number] = widths[box["parent"]]
        widths[number, box["step"], box["input"]] /= splits
    tail = inputs * discount**steps / (1 - discount)
    return widths.sum(axis=2) @ discount ** np.arange(steps) + tail


def searched(method, problem):
    controller = method.build(problem)
    controller.plan(problem.start)
    return controller.boxes[controller.boxes["leaf"] | (controller.boxes["children"] > 0)]


@pytest.mark.parametrize("splits", [3, 5])
@pytest.mark.parametrize("discount", [0.5, 0.7, 0.85, 0.95])
def test_theorem_6_on_real_trees(discount, splits):
    method = fh.SOPC(30_000, epsilon=0.55, splits=splits, discount=discount)
    boxes = searched(method, fh.models.rotary_pendulum())
    depths, sizes = boxes["depth"], diameters_of(boxes, discount, splits)
    assert depths.max() > 250
    np.testing.assert_allclose(theory.diameter(depths, discount, splits=splits), sizes, rtol=1e-9)

    tau = math.ceil(math.log(splits) / math.log(1 / discount))
    h = depths[1:]
    shape = np.sqrt(2 * h * (tau - 1)) * discount ** np.sqrt(2 * h * (tau - 1) / tau**2)
    ratios = sizes[1:] / shape
    # The constant of the first depth serves for all, so the decay is at least the theorem's.
    assert (ratios <= ratios[0] * (1 + 1e-12)).all()
    bound = theory.diameter_bound(h, discount, splits=splits)
    np.testing.assert_allclose(bound, ratios[0] * shape)


def test_diameter_with_two_inputs_matches_a_real_tree():
    problem = fh.Problem(
        states=[fh.State("x")],
        inputs=[fh.Input("u", -1, 1), fh.Input("v", 0, 3)],
        step=lambda x, u: x + u[0] - u[1],
        cost=lambda x, u: x**2,
        discount=0.7,
    )
    boxes = searched(fh.SOPC(3000), problem)
    expected = 2.5 * diameters_of(boxes, 0.7, 3, inputs=2)
    np.testing.assert_allclose(
        theory.diameter(boxes["depth"], 0.7, lipschitz=2.5, inputs=2), expected
    )


def test_diameter_by_hand():
    np.testing.assert_allclose(theory.diameter([0, 1, 2], 0.5), [2, 4 / 3, 1])
    assert theory.diameter(0, 0.5, lipschitz=0.1) == pytest.approx(2)
    assert theory.diameter_bound(0, 0.5) == pytest.approx(2)
    assert theory.tau(0.85) == 7


@pytest.mark.parametrize("budget", [10, 10**4, 10**9])
@pytest.mark.parametrize(("m", "c"), [(1, 1), (1, 7), (1.3, 2), (3, 1)])
def test_lemma_10_solves_inequality_7(budget, m, c):
    deepest = math.floor(budget**0.3)
    h = next(
        h for h in range(10**4) if c * 3 * deepest**2 * sum(m**i for i in range(h + 1)) >= budget
    )
    assert theory.guaranteed_depth(budget, m, c, epsilon=0.3) == min(h, deepest)


def test_rates_are_the_formulas_of_theorems_9_and_11():
    n, gamma, tau = np.array([1e2, 1e6]), 0.85, 7
    base = 2 * (tau - 1) / tau**2
    expected = {
        (theory.opc_rate, 2): np.sqrt(base * np.log(n) / np.log(2)),
        (theory.opc_rate, 1): n**0.25 * np.sqrt(base / np.sqrt(3 * 4)),
        (theory.sopc_rate, 2): np.sqrt(base * (1 - 2 / 3) * np.log(n) / np.log(2)),
        (theory.sopc_rate, 1): n ** (1 / 6) * np.sqrt(base / (3 * 4)),
    }
    for (rate, m), exponent in expected.items():
        np.testing.assert_allclose(rate(n, gamma, m, 4), gamma**exponent)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.diameter(3, 1), "below 1"),
        (lambda: theory.diameter([1.5], 0.9), "whole numbers"),
        (lambda: theory.diameter(1e9, 0.9), "whole numbers"),
        (lambda: theory.diameter(1, 0.9, splits=4), "odd"),
        (lambda: theory.diameter_bound(3, 0.3), "Assumption 5"),
        (lambda: theory.opc_rate(100, 0.3, 2), "Assumption 5"),
        (lambda: theory.opc_rate(0, 0.9, 2), "at least 1"),
        (lambda: theory.opc_rate(100, 0.9, 4), "between 1 and 3"),
        (lambda: theory.sopc_rate(100, 0.9, 2, epsilon=0.5), "below 0.5"),
        (lambda: theory.sopc_rate(100, 0.9, 1, epsilon=0.4), "1/3"),
    ],
)
def test_cases_outside_the_theorems_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
