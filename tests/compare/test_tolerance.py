import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.compare.tolerance import constraint_records
from study_tools import (
    aims_at,
    ranked,
    row,
    wall,
)

pytestmark = pytest.mark.usefixtures("ran")


@pytest.mark.parametrize(
    ("tolerance", "expected"),
    [
        (None, {"rides"}),
        (0, {"rides"}),
        ({"x": 0.009}, {"rides"}),
        ({"x": 0.011}, {"rides", "leans"}),
        (0.1, {"rides", "leans"}),
        (10, {"rides", "leans", "crosses"}),
    ],
)
def test_a_tolerance_is_an_excess_allowed_at_every_step(tolerance, expected):
    methods = {"rides": aims_at(1), "leans": aims_at(1.01), "crosses": aims_at(1.5)}
    assert (
        ranked(fh.Study(wall(), methods, starts=3, tolerance=tolerance).run())
        == {"Idle"} | expected
    )


@pytest.mark.parametrize(
    "plant",
    [
        fh.Plant(wall(), process_noise=1e-4),
        fh.Plant(wall(), process_noise=0.04),
        fh.Plant(wall(), measurement_noise=0.03),
        wall(step=lambda x, u: x + 1.15 * u),
        wall(step=lambda x, u: x + u + 0.05),
    ],
    ids=["faint noise", "loud noise", "sensor", "gain", "offset"],
)
def test_by_default_riding_a_limit_is_ranked_on_any_plant_and_crossing_it_is_not(plant):
    methods = {"rides": aims_at(1), "crosses": aims_at(1.3)}
    results = fh.Study(wall(), methods, starts=16, plant=plant).run()
    assert row(results, "rides").violation > 0
    assert ranked(results) - {"Idle"} == {"rides"}
    assert "rides breaks constraints" in results.verdict()[0]


def test_noise_that_reaches_the_limit_through_another_state_is_allowed_for():
    problem = wall(
        states=[fh.State("x", span=(0, 0.9), limits=(None, 1)), fh.State("v", span=(-0.01, 0.01))],
        inputs=[fh.Input("u", -3, 3)],
        step=lambda x, u: [x[0] + x[1], x[1] + u[0]],
        cost=lambda x, u: (x[0] - 2) ** 2,
        start=[0, 0],
    )
    methods = {"rides": lambda x: 1 - x[0] - 2 * x[1], "crosses": lambda x: 1.3 - x[0] - 2 * x[1]}
    plant = fh.Plant(problem, process_noise=[0, 0.02])
    assert ranked(fh.Study(problem, methods, starts=16, plant=plant).run()) - {"Idle"} == {"rides"}


def test_noise_is_judged_where_a_curved_constraint_binds():
    problem = fh.Problem(
        states=[fh.State("v", span=(-0.1, 0.1))],
        inputs=[fh.Input("u", -0.01, 0.01)],
        step=lambda x, u: x + u,
        cost=lambda x, u: -x,
        constraints=lambda x, u: x**2 - 4,
        discount=0.9,
    )
    plant, starts = fh.Plant(problem, process_noise=1e-3), np.linspace(-0.1, 0.1, 16)[:, None]
    (record,) = constraint_records(problem, plant, None, None, starts)
    assert record["tolerance"] == pytest.approx(5.5 * 2 * 2 * 1e-3, rel=0.25)
