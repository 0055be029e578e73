import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.models.description.references import References

WEIGHTS = ca.DM([[2, 1], [1, 3]])
STEPS = [0, 0, 0, 1, 0, 0, -2]


def found(steps=20, **objective):
    problem = fh.Problem(
        states=[fh.State("a", span=(-4, 8)), fh.State("b")],
        inputs=[fh.Input("u", -1, 1)],
        step=lambda x, u: x + u,
        discount=0.9,
        parameters={"goal": 1.5, "signal": fh.Signal(STEPS)},
        **objective,
    )
    return {name: values.tolist() for name, values in References(problem, steps).items()}


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (lambda x, u, p: ca.sumsqr(x) + u**2, {"a": 0, "b": 0}),
        (lambda x, u, p: (x[0] / 7 - 0.5) ** 2 + 100, {"a": 3.5}),
        (lambda x, u, p: 1e-9 * (x[0] - 2 * p["goal"]) ** 2 + 1e3 * x[1] ** 2, {"a": 3, "b": 0}),
        (lambda x, u, p: ca.bilin(WEIGHTS, x - ca.DM([1, -2])), {"a": 1, "b": -2}),
        (lambda x, u, p: ca.fabs(x[0] + 2.5) + ca.fabs(x[1] - p["goal"]), {"a": -2.5, "b": 1.5}),
        (lambda x, u, p: 1 - ca.cos(x[1]), {"b": 0}),
        (lambda x, u, p: ca.fmax(x[0] - 1, 0) ** 2, {}),
        (lambda x, u, p: (x[0] - x[1]) ** 2, {}),
        (lambda x, u, p: x[0] - x[1] ** 2, {}),
        (lambda x, u, p: 1, {}),
    ],
)
def test_a_set_point_is_where_the_cost_is_least(cost, expected):
    wanted = {name: [pytest.approx(value)] for name, value in expected.items()}
    assert found(cost=cost) == wanted
    assert found(reward=lambda x, u, p: -cost(x, u, p)) == wanted


@pytest.mark.parametrize("shape", [ca.fabs, lambda error: error**2])
def test_a_signal_gives_a_reference_for_each_step(shape):
    expected = STEPS + [-2] * 94
    assert found(100, cost=lambda x, u, p: shape(x[0] - p["signal"])) == {"a": expected}


def test_the_vehicle_follows_its_path():
    problem = fh.models.path_vehicle()
    references = References(problem, 30)
    assert list(references) == ["x", "y"]
    path = problem.parameters["path"].values[:31]
    np.testing.assert_array_equal(np.c_[references["x"], references["y"]], path)
