"""Verdicts on plants whose numbers are far from 1."""

import pytest

import fairhorizon as fh
from small_problems import integrator, linear


def test_an_unstable_plant_does_not_make_every_controller_a_tie():
    methods = {"good": lambda x: -0.8 * x, "poor": lambda x: -0.22 * x}
    results = fh.Study(linear(a=1.2, limit=5, discount=1, steps=30), methods, starts=8).run()
    assert results.differences().set_index("versus").loc["poor", "verdict"] == "better"
    assert results.summary()["regret"].isna().all()


@pytest.mark.parametrize("unit", [1, 1e-6, 1e-12])
def test_breaking_a_limit_never_wins_whatever_its_unit(unit):
    problem = integrator(
        states=[fh.State("x", limits=(None, unit))],
        step=lambda x, u: 2 * unit * u,
        cost=lambda x, u: (x / unit - 1.8) ** 2,
        start=[0],
    )
    methods = {"keeps": lambda x: 0.5 + 1e-9, "breaks": lambda x: 0.9}
    summary = fh.Study(problem, methods).run().summary().set_index("method")
    assert summary["ranked"].to_dict() == {"keeps": True, "breaks": False, "Idle": True}
    assert summary.loc["breaks", "violation"] / unit == pytest.approx(0.8)
    assert summary.loc["keeps", "violation"] == 0


def test_a_label_never_states_an_effort_that_the_study_sets():
    methods = [fh.NMPC(10), fh.NMPC(30, "ipopt")]
    study = fh.Study(linear(), methods, seconds_per_step=[1e-3])
    assert not any("horizon" in label for label in study.methods)
    with pytest.raises(ValueError, match="but for their horizon"):
        fh.Study(linear(), [fh.NMPC(10), fh.NMPC(30)], seconds_per_step=[1e-3])
