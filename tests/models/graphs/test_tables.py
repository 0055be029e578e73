import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.codegen.kernel import Kernel

EVEN, UNEVEN = np.linspace(-1, 2, 9), np.array([-1, -0.9, -0.3, 0, 0.01, 0.7, 1.5, 2])
GRADED = np.r_[-1, np.geomspace(1e-4, 2, 12)]
GRIDS = {"even": [EVEN], "uneven": [UNEVEN], "graded": [GRADED], "2-D": [UNEVEN, EVEN]}


def along_tangents(table, points):
    """The table at the nearest points of [-1, 2], continued along one axis after another."""
    edge, beyond = (ca.MX.sym("z", len(points)) for _ in range(2))
    value = table(edge)
    for axis in range(len(points)):
        value += ca.gradient(value, edge)[axis] * beyond[axis]
    nearest = np.clip(points, -1, 2)
    return ca.Function("tangent", [edge, beyond], [value])(nearest, points - nearest).full()


@pytest.mark.parametrize("kind", ["linear", "bspline"])
@pytest.mark.parametrize("grids", GRIDS.values(), ids=GRIDS)
def test_a_table_runs_in_lanes_with_casadis_values_and_slopes(kind, grids):
    random = np.random.default_rng(0)
    table = ca.interpolant("table", kind, grids, random.normal(size=np.prod(list(map(len, grids)))))
    problem = fh.Problem(
        states=[fh.State("x")],
        inputs=[fh.Input("u", -1, 1)],
        step=lambda x, u: table(ca.vertcat(x, u)[: len(grids)]),
        cost=lambda x, u: x**2,
        discount=0.9,
    )
    points = random.uniform(-1.5, 2.5, (2, 200))  # Some are outside the grid.
    points[0, :8] = grids[0][-8:]
    kernel = Kernel(problem.model.linearised)
    assert kernel.in_lanes
    values, slopes = kernel(points[:1], points[1:], np.empty((0, 1)))
    z = ca.MX.sym("z", 2)
    value = table(z[: len(grids)])
    wanted = ca.Function("plain", [z], [value, ca.densify(ca.gradient(value, z))])(points)
    wanted_values, wanted_slopes = (each.full() for each in wanted)
    compared = np.arange(200) >= 10
    if kind == "bspline":  # Beyond its grid it follows its tangent, where CasADi's is 0.
        wanted_values = along_tangents(table, points[: len(grids)])
        compared &= (np.abs(points[: len(grids)] - 0.5) < 1.5).all(axis=0)
    assert_allclose(values, wanted_values, atol=1e-9 * np.abs(wanted_values).max())
    assert_allclose(slopes[:, compared], wanted_slopes[:, compared], rtol=1e-6, atol=1e-6)
