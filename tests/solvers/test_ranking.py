"""The one order of plans."""

import math
from itertools import product

import numpy as np

from fairhorizon.solvers.ranking import better


def test_violation_decides_before_value():
    assert better(-100, 0, 100, 1e-5)
    assert better(-100, 1, 100, 2)
    assert better(-100, 1e9, -math.inf, math.inf)
    assert not better(-math.inf, math.inf, -math.inf, math.inf)


def test_a_solvers_tolerance_does_not_decide():
    assert better(2, 1e-8, 1, 0)
    assert better(2, 0.1234567 + 1e-10, 1, 0.1234567)


def test_it_is_a_strict_weak_order_at_the_scale_of_the_tolerance():
    random = np.random.default_rng(0)
    plans = list(zip(random.integers(3, size=25), random.uniform(0, 2e-6, 25), strict=True))
    beats = np.array([[better(*a, *b) for b in plans] for a in plans])
    assert not (beats & beats.T).any()
    for a, b, c in product(range(len(plans)), repeat=3):
        assert beats[a, b] or beats[b, c] or not beats[a, c]
