import numpy as np
import pytest

import fairhorizon as fh
from small_problems import linear
from study_tools import (
    Gain,
    aims_at,
    line,
    line_return,
    row,
    wall,
)

STARTS = np.array([-1.8, -0.9, -0.4, 0.3, 0.7, 1.1, 1.5, 1.9])


pytestmark = pytest.mark.usefixtures("ran")


def test_an_unstable_plant_does_not_make_every_controller_a_tie():
    methods = {"good": lambda x: -0.8 * x, "poor": lambda x: -0.22 * x}
    results = fh.Study(linear(a=1.2, limit=5, discount=1, steps=30), methods, starts=8).run()
    assert results.differences().set_index("versus").loc["poor", "verdict"] == "better"
    assert results.summary()["regret"].isna().all()


@pytest.mark.parametrize("growth", [3.0, 1e200])
def test_where_doing_nothing_diverges_there_is_a_gap_and_no_regret(growth):
    problem = line(step=lambda x, u: growth * x * (u == 0) + 0.1 * u, steps=12)
    methods = {"a": lambda x: [0.1], "b": lambda x: [0.2]}
    results = fh.Study(problem, methods, starts=STARTS).run()
    assert results.summary()["regret"].isna().all()
    a, b = row(results, "a"), row(results, "b")
    assert b.gap == pytest.approx(a.discounted_return - b.discounted_return)
    assert 0 == a.relative_gap < b.relative_gap < np.inf
    assert "a has the best" in results.verdict()[0]
    assert "Doing nothing diverges" in results.verdict()[0]


def test_where_doing_nothing_wins_it_says_so():
    results = fh.Study(line(), [Gain(-0.1)], starts=STARTS).run()
    assert results.summary()["regret"].isna().all()
    assert "Idle has the best mean return. It is better than Gain." in results.verdict()[0]
    assert "No method beats doing nothing" in results.verdict()[0]


def test_in_regulation_the_relative_gap_is_a_share_of_the_best_cost():
    results = fh.Study(line(steps=60), [Gain(-0.1)], starts=STARTS).run()
    expected = line_return(-0.1, 1, steps=60) / line_return(0, 1, steps=60) - 1
    assert row(results, "Gain").relative_gap == pytest.approx(expected)


def test_where_only_doing_nothing_is_safe_it_says_so_and_the_others_can_be_compared():
    results = fh.Study(wall(), {"far": aims_at(1.6), "near": aims_at(1.2)}, starts=6).run()
    assert "Only doing nothing keeps the constraints" in results.verdict()[0]
    assert row(results, "far").gap < row(results, "near").gap == 0
    assert np.isfinite(results.summary()["relative_gap"]).all()
