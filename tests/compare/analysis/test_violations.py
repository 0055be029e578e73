import numpy as np
import pytest

import fairhorizon as fh
from small_problems import integrator
from study_tools import (
    Gain,
    aims_at,
    line,
    ranked,
    row,
    wall,
)

STARTS = np.array([-1.8, -0.9, -0.4, 0.3, 0.7, 1.1, 1.5, 1.9])


pytestmark = pytest.mark.usefixtures("ran")


def test_breaking_constraints_neither_wins_nor_sets_the_best():
    problem = line(constraints=lambda x, u: u**2 - (0.2 * x) ** 2)
    results = fh.Study(problem, {"cheat": Gain(0.44), "fair": Gain(0.15)}, starts=STARTS).run()
    assert row(results, "cheat").discounted_return > row(results, "fair").discounted_return
    assert "breaks constraints in 8 of 8" in row(results, "cheat").note
    assert row(results, "fair").regret == 0
    assert set(results.differences().query("versus == 'cheat'")["verdict"]) == {"not ranked"}


def test_a_violation_that_nobody_can_avoid_bars_nobody():
    problem = line(states=[fh.State("x", limits=(-1.7, 1.7))])
    assert fh.Study(problem, [Gain()], starts=STARTS).run().summary()["ranked"].all()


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


def test_staying_outside_is_worse_than_starting_there():
    methods = {"returns": aims_at(1), "dawdles": lambda x: np.maximum(1 - x, -0.1)}
    assert ranked(fh.Study(wall(), methods, starts=[1.5, 1.8]).run()) == {"returns"}


def test_a_hopeless_start_excuses_nothing_at_the_others():
    methods = {"keeps": aims_at(1), "leans": aims_at(1.05)}
    assert ranked(fh.Study(wall(), methods, starts=[500, 0.5]).run()) - {"Idle"} == {"keeps"}


def test_where_every_method_is_at_fault_somewhere_the_least_is_ranked():
    methods = {
        "slightly": lambda x, step: [2.0 if step == 0 and x[0] == 0.1 else -1.0],
        "badly": lambda x, step: [2.0 if step == 0 and x[0] == 0.8 else -1.0],
    }
    problem = wall(step=lambda x, u: x + u + 0.1)
    assert ranked(fh.Study(problem, methods, starts=[0.1, 0.8]).run()) == {"slightly"}


def test_a_failure_is_ranked_as_a_broken_constraint_whatever_the_tolerance():
    problem = wall(states=[fh.State("x", span=(0, 0.9))], failed=lambda x, u: x > 1.2)
    methods = {"survives": aims_at(1), "falls": aims_at(1.5)}
    results = fh.Study(problem, methods, starts=6, tolerance=100).run()
    assert row(results, "falls").discounted_return > row(results, "survives").discounted_return
    assert ranked(results) == {"survives", "Idle"}
    assert row(results, "falls").note == "breaks constraints in 6 of 6 episodes, and fails in 6"


def test_each_constraint_has_its_worst_excess_and_share_of_steps_broken(tmp_path):
    problem = wall(
        constraints=lambda x, u: {"push": u - 0.5, "comfort": x - 0.8}, penalties={"comfort": 1}
    )
    methods = {"leans": aims_at(1.25), "gentle": lambda x: np.minimum(1 - x, 0.5)}
    fh.Study(problem, methods, starts=[0.5], tolerance={"x": 0.1}).run(tmp_path)
    results = fh.Results.load(tmp_path)
    table = results.constraints().set_index(["method", "constraint"])
    found = table.loc["leans", ["worst_excess", "share_broken"]]
    assert found.loc["x"].tolist() == [0.25, 1]
    assert found.loc["push"].tolist() == [0.25, 1 / 20]
    assert table.loc[("leans", "x"), "tolerance"] == 0.1
    assert table.loc[("gentle", "comfort"), "worst_excess"] == pytest.approx(0.2)
    assert ranked(results) == {"gentle", "Idle"}
    assert row(results, "leans").note.endswith("on x, push")
    assert "comfort" in fh.figures.html_report(results)
