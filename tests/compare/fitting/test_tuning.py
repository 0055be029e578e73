import pickle
from dataclasses import dataclass

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.compare.fitting.tuning import trial_settings
from fairhorizon.wrappers.own import as_method
from study_tools import Budgeted, Gain, line, row


@dataclass(frozen=True)
class Poor(Budgeted):
    gain: float = 0.05

    def tunable(self, problem):
        return {"gain": fh.Range(0.0, 0.8)}


@dataclass(frozen=True)
class Good(Poor):
    gain: float = 0.439


@dataclass(frozen=True)
class Mixed(Poor):
    size: int = 4
    kind: str = "a"

    def tunable(self, problem):
        return {
            "gain": fh.Range(1e-3, 1.0, log=True),
            "size": fh.Range(2, 5),
            "kind": ["a", "b"],
        }


def gains(ran, label):
    return {job.candidate.method.gain for job in ran if job.candidate.label == label}


def test_tuning_mends_a_poor_default_and_keeps_a_good_one_with_equal_trials(ran):
    results = fh.Study(line(), [Poor(), Good()], seconds_per_step=1e-3, trials=6).run()
    assert results.settings("Poor")["gain"] == pytest.approx(0.44, abs=0.1)
    assert results.settings("Good")["gain"] == 0.439
    assert len(gains(ran, "Poor")) == len(gains(ran, "Good")) == 6
    found = row(results, "Poor")
    assert found.tuning_seconds > 0
    assert found.offline_seconds == pytest.approx(found.tuning_seconds + 0.25)


@pytest.mark.parametrize("deadline", [False, True])
def test_a_method_without_an_effort_gets_the_same_trials_once(ran, deadline):
    @dataclass(frozen=True)
    class Fixed(Gain):
        gain: float = 0.05
        tunable = Poor.tunable

    study = fh.Study(line(), [Fixed()], seconds_per_step=[1e-3, 1e-2], deadline=deadline)
    results = study.run()
    assert results.settings("Fixed", 1e-3)["gain"] == pytest.approx(0.44, abs=0.1)
    assert len(gains(ran, "Fixed")) == 8
    scored = [job for job in ran if job.scenario.start == (1,) and job.candidate.label == "Fixed"]
    assert [job.scenario.deadline for job in scored] == ([1e-3, 1e-2] if deadline else [None])
    assert fh.Study(line(), [Fixed()]).run().settings("Fixed")["gain"] == 0.05


@pytest.mark.parametrize("starts", [None, 30, [[1.0], [-0.5]]])
@pytest.mark.parametrize("span", [(-2, 2), None])
def test_no_trial_runs_on_a_scored_start(ran, starts, span):
    study = fh.Study(
        line(states=[fh.State("x", span=span)]), [Poor()], seconds_per_step=1e-3, starts=starts
    )
    results = study.run()
    scored = set(map(tuple, study.starts))
    there = [job for job in ran if job.scenario.start in scored and job.candidate.label == "Poor"]
    assert gains(there, "Poor") == {results.settings("Poor")["gain"]}
    assert len(gains(ran, "Poor")) == 8


def test_listing_the_tuning_starts_moves_tuning_elsewhere():
    taken = fh.Study(line(), [Poor()]).tuning_starts()
    moved = fh.Study(line(), [Poor()], starts=taken).tuning_starts()
    assert moved.shape == taken.shape
    assert not np.isin(moved, taken).any()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (Poor(gain=0.1), {"seconds_per_step": 1e-3}),
        (fh.OnModel(Poor(gain=0.1), line()), {"seconds_per_step": 1e-3}),
        (Poor(gain=0.05), {"seconds_per_step": 1e-3}),
        (Poor().replace(gain=0.05), {"seconds_per_step": 1e-3}),
        (fh.OnModel(Poor(), line()).replace(gain=0.05), {"seconds_per_step": 1e-3}),
        (Poor(), {"seconds_per_step": 1e-3, "trials": 0}),
        (Poor(), {}),
    ],
)
def test_settings_are_left_alone_if_chosen_or_if_tuning_is_off(ran, method, options):
    results = fh.Study(line(), {"it": method}, **options).run()
    assert results.settings("it")["gain"] == method.settings["gain"]


def test_what_was_written_survives_pickles_and_stored_results(ran, tmp_path):
    method = fh.OnModel(fh.CEM(300, horizon=2).replace(discount=None), line())
    fh.Study(line(), {"it": method}).run(tmp_path)
    for copy in (pickle.loads(pickle.dumps(method)), fh.Results.load(tmp_path).method("it")):
        assert copy.written == {"budget", "horizon", "discount"}


def test_a_smoothing_width_is_tuned_only_if_it_was_left_out():
    problem = line(step=lambda x, u: x + ca.fabs(u))

    def tried(method):
        return {name for trial in trial_settings(method, problem, 4) for name in trial}

    open_width = fh.OnModel(fh.Idle(), fh.smooth(problem))
    assert tried(open_width) == {"smoothing_width"}
    assert not tried(open_width.replace(smoothing_width=0.03))
    assert not tried(fh.OnModel(fh.Idle(), fh.smooth(problem, 0.03)))


def test_trials_begin_with_the_defaults_and_respect_each_kind_of_range():
    first, *rest = trial_settings(Mixed(), line(), 41)
    assert first == {}
    assert {trial["size"] for trial in rest} == {2, 3, 4, 5}
    assert {trial["kind"] for trial in rest} == {"a", "b"}
    decades = np.histogram(np.log10([trial["gain"] for trial in rest]), [-3, -2, -1, 0])[0]
    assert decades.sum() == 40
    assert decades.min() >= 11


def test_a_plain_class_is_tuned_too_and_few_choices_are_not_repeated():
    class Own:
        effort = "budget"

        def __init__(self, budget=3, kind="a", depth=1):
            self.budget, self.kind, self.depth = budget, kind, depth

        def build(self, problem): ...

        def tunable(self, problem):
            return {"kind": ["a", "b"], "depth": [1, 2]}

    assert trial_settings(as_method(Own(depth=2)), line(), 8) == [{}, {"kind": "b"}]


def test_a_tuned_setting_is_fitted_to_the_time_again(ran):
    @dataclass(frozen=True)
    class Dearer(Poor):
        def seconds(self):
            return 1e-6 * self.budget * (1 + 10 * self.gain)

    results = fh.Study(line(), [Dearer()], seconds_per_step=1e-3).run()
    assert results.settings("Dearer")["gain"] > 0.3
    assert row(results, "Dearer").mean_seconds == pytest.approx(1e-3, rel=0.1)


def test_luck_on_the_screening_starts_seldom_replaces_the_default(ran):
    @dataclass(frozen=True)
    class Lucky(Budgeted):
        salt: int = 0
        which: int = 0

        def tunable(self, problem):
            return {"salt": fh.Range(1, 10**6)}

        def law(self, now, random):
            draw = np.random.default_rng([self.salt, self.which, random.integers(10**9)])
            return -0.4 * now.state + 0.3 * draw.standard_normal()

    methods = [Lucky(which=which) for which in range(12)]
    results = fh.Study(line(steps=3), methods, seconds_per_step=1e-3, trials=4).run()
    assert sum(bool(entry["tuned"]) for entry in results.manifest["entries"]) <= 2


def test_keeping_constraints_comes_before_return(ran):
    problem = line(constraints=lambda x, u: u**2 - (0.2 * x) ** 2)
    results = fh.Study(problem, [Good()], seconds_per_step=1e-3).run()
    assert results.settings("Good")["gain"] <= 0.2
    assert row(results, "Good").violation == 0


def test_failures_come_before_return(ran):
    @dataclass(frozen=True)
    class Flaky(Good):
        def law(self, now, random):
            return [np.nan] if self.gain > 0.3 and now.step > 5 else super().law(now, random)

    results = fh.Study(line(), [Flaky()], seconds_per_step=1e-3).run()
    assert results.settings("Flaky")["gain"] <= 0.3
    assert row(results, "Flaky").failures == 0


def test_tuning_stays_cheap_at_a_long_time(ran):
    problem = line(steps=50, discount=0.85)
    found = row(fh.Study(problem, [Poor()], seconds_per_step=0.05).run(), "Poor")
    assert found.tuning_seconds < 16 * 50 * 0.05


def test_a_method_that_more_time_harms_is_pointed_out(ran):
    @dataclass(frozen=True)
    class Overthinks(Budgeted):
        def law(self, now, random):
            return -(0.4 if self.budget < 2000 else 0.1) * now.state

    results = fh.Study(line(), [Overthinks()], seconds_per_step=[1e-3, 1e-2], starts=10).run()
    assert row(results, "Overthinks", 1e-3).note == ""
    assert row(results, "Overthinks", 1e-2).note == "worse than with 1 ms"
