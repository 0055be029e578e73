"""The branch-free box QP against bounded least squares."""

import casadi as ca
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from fairhorizon.solvers.ilqr.box_qp import solve_box_qp


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
def test_it_is_exact_nearly_always_and_never_goes_uphill(size):
    symbols = ca.SX.sym("h", size, size), *(ca.SX.sym(name, size) for name in "qlh")
    solve = ca.Function("solve", [*symbols], [*solve_box_qp(*symbols)])
    random, exact, count = np.random.default_rng(size), 0, 400
    for _ in range(count):
        root = random.standard_normal((size + 1, size)) * 10 ** random.uniform(-1, 1, size)
        target = 3 * random.standard_normal(size + 1)
        hessian, gradient = root.T @ root, -root.T @ target
        # A third of the variables start at a bound, as in a warm start.
        side = random.integers(6, size=size)
        low, high = -random.random(size) * (side != 0), random.random(size) * (side != 1)
        k, at_low, at_high = (part.full()[:, 0] for part in solve(hessian, gradient, low, high))
        best = lsq_linear(root, target, (low, high), method="bvls", tol=1e-14).x
        ours, least = (x @ hessian @ x / 2 + gradient @ x for x in (k, best))
        assert ((low <= k) & (k <= high)).all()
        assert ours < 0 or least > -1e-12
        assert (k[at_low > 0] == low[at_low > 0]).all()
        assert (k[at_high > 0] == high[at_high > 0]).all()
        exact += ours <= least + 1e-9
    assert exact >= 0.99 * count
