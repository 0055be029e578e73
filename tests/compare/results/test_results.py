from dataclasses import dataclass

import numpy as np
import pytest

import fairhorizon as fh
from study_tools import Budgeted, Faulty, Gain, line, line_return, row

STARTS = np.array([-1.8, -0.9, -0.4, 0.3, 0.7, 1.1, 1.5, 1.9])


pytestmark = pytest.mark.usefixtures("ran")


def pair(results, method, versus):
    table = results.differences()
    (found,) = table[(table["method"] == method) & (table["versus"] == versus)].itertuples()
    return found


def test_returns_and_regret_agree_with_the_closed_form():
    results = fh.Study(line(), {"a": Gain(0.4), "b": Gain(0.1)}, starts=STARTS).run()
    best, poor, idle = (line_return(gain, STARTS) for gain in (0.4, 0.1, 0))
    found = row(results, "b")
    assert found.discounted_return == pytest.approx(poor.mean())
    assert found.undiscounted_return == pytest.approx(line_return(0.1, STARTS, 1).mean())
    assert found.regret == pytest.approx((best - poor).sum() / (best - idle).sum())
    assert found.gap_low < found.gap == pytest.approx((best - poor).mean())
    assert (row(results, "a").regret, row(results, "Idle").regret) == (0, 1)
    assert pair(results, "a", "b")[-4:] == (8, 0, 0, "better")

    known = np.where(STARTS > 0, best + 1, np.nan)
    top = np.fmax(known, best)
    expected = (top - poor).sum() / (top - idle).sum()
    assert row(results, "b", best_known=known).regret == pytest.approx(expected)
    with pytest.raises(ValueError, match="one for each start"):
        results.summary(best_known=[1, 2])


def test_a_method_ties_with_itself():
    method = Budgeted(noise=0.2)
    results = fh.Study(line(), {"a": method, "b": method}, seconds_per_step=1e-3, starts=8).run()
    assert pair(results, "a", "b")[-4:] == (0, 8, 0, "tie")
    assert "It ties with b." in results.verdict()[0]


def test_more_seeds_do_not_pass_for_more_starts():
    methods = {"a": Gain(0.4), "b": Gain(0.1)}
    once, often = (fh.Study(line(), methods, starts=STARTS, seeds=n).run() for n in (1, 4))
    assert pair(once, "a", "b").low == pytest.approx(pair(often, "a", "b").low)
    single = fh.Study(line(), methods, seeds=10).run()
    assert pair(single, "a", "b").verdict == "cannot tell"
    assert "at least 6 starts" in single.verdict()[0]


def test_a_method_is_not_flattered_by_the_episodes_that_it_lost():
    methods = {"fragile": Faulty(0.44, fault="raise"), "plain": Gain(0.3), "bad": Gain(-0.1)}
    with pytest.warns(RuntimeWarning, match="fragile lost 1 of 8 episodes: ArithmeticError"):
        results = fh.Study(line(), methods, starts=STARTS).run()
    expected = np.where(STARTS < -1, line_return(-0.1, STARTS), line_return(0.44, STARTS))
    found = row(results, "fragile")
    assert found.discounted_return == pytest.approx(expected.mean())
    assert (found.failures, found.lost_episodes, found.ranked) == (8, 1, False)
    assert "plain has the best" in results.verdict()[0]
    with pytest.raises(ValueError, match="singular"):
        results.episode("fragile", start=0)


def test_times_and_statuses_are_counted():
    @dataclass(frozen=True)
    class Uneven(Gain):
        def law(self, now, random):
            return [np.nan if now.step == 2 else 0.0]

        def seconds(self):
            return lambda start: 4e-3 if start[0] < -1 else 2e-4

    study = fh.Study(line(), [Uneven()], seconds_per_step=1e-3, deadline=True, starts=STARTS)
    found = row(study.run(), "Uneven")
    assert (found.ok, found.failed, found.failures, found.overruns) == (56, 8, 8, 8)
    times = found.mean_seconds, found.p95_seconds, found.max_seconds
    assert times == pytest.approx((5.4e-3 / 8, 4e-3, 4e-3))


def test_recorded_settings_repeat_an_episode():
    study = fh.Study(line(), [Budgeted(noise=0.3)], seconds_per_step=1e-3, starts=2, seeds=[4, 9])
    results = study.run()
    method = Budgeted(**results.settings("Budgeted", 1e-3))
    again = fh.simulate(line(), method, start=study.starts[1], seed=9)
    assert (results.episode("Budgeted", start=1, seed=9).states == again.states).all()
    with pytest.raises(ValueError, match="the study has"):
        results.settings("other")
    with pytest.raises(ValueError, match="must be one of"):
        results.settings("Budgeted", 2e-3)
