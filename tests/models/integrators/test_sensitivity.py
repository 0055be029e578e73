import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.codegen.kernel import Kernel
from fairhorizon.models.integrators import sensitivity


def rates(x, u, p):
    return ca.sin(ca.vertcat(x[1:], u[0])) - p["k"] * x**3 - 2 * x + u[1] * x[0]


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("kind", ["rk4", "implicit", "algebraic", "step"])
def test_the_jacobian_agrees_with_differences(kind, at_once, monkeypatch):
    if not at_once:
        monkeypatch.setattr(sensitivity, "_MOST_AT_ONCE", 10)
        monkeypatch.setattr(sensitivity, "_MOST_FOR_DISCRETE", 10)
    given = {"ode": rates, "dt": 0.3, "substeps": 30 if kind == "rk4" else 2}
    problem = fh.Problem(
        states=[fh.State(f"x{n}", algebraic=kind == "algebraic" and n == 2) for n in range(7)],
        inputs=[fh.Input(name, -1, 1) for name in "uv"],
        integrator="implicit" if kind == "implicit" else None,
        cost=lambda x, u: ca.sumsqr(x),
        parameters={"k": 0.5},
        discount=0.9,
        **({"step": rates} if kind == "step" else given),
    )
    z = np.random.default_rng(0).uniform(-1, 1, (9, 1))

    def advance(points):
        return problem.equations.advance(points[:7], points[7:], 0.5).full()

    moved, slopes = Kernel(problem.model.linearised)(z[:7], z[7:], [[0.5]])
    assert_allclose(moved, advance(z), rtol=1e-12)
    wanted = (advance(z + 1e-4 * np.eye(9)) - advance(z - 1e-4 * np.eye(9))) / 2e-4
    assert_allclose(slopes.reshape(9, 7).T, wanted, atol=1e-6)
