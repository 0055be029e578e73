"""The one search for a method's settings at one time a step, on starts that are not scored.

1. The method as it was given enters a `Race`, with what won at the time before.
2. Each dimension is swept in turn from the incumbent, as an expert would begin.
3. Optuna proposes changes of all the dimensions at once, while the tuning time lasts. Beside
   those, each new incumbent is tried with the other options of its lists.
4. The best are fitted finely to the whole time, and meet again on more starts.
5. The winner's back-off is given a margin.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fairhorizon.compare.execution.jobs import Procedure, results_of, together
from fairhorizon.compare.fitting.effort import FINE, VERIFYING, Effort
from fairhorizon.compare.fitting.evaluation import TUNING_STARTS, Evaluator, returns
from fairhorizon.compare.fitting.meter import Meter
from fairhorizon.compare.fitting.race import Race, Trial
from fairhorizon.compare.fitting.space import BACK_OFF, Point, Space, changed
from fairhorizon.controller import Method

# The default tuning time is that of so many episodes at the target, within these seconds.
_USUAL_EPISODES, _USUAL_SECONDS = 400, (10.0, 60.0)
# Where it is too short for this many, the race fills less of the target, so that it has trials
# enough. But it fills at least this share: with much less, other settings would be the best.
_LEAST_EPISODES, _LEAST_SHARE = 200, 1 / 50

_RUNGS = (2, 6, 14)
_BATCH = 4  # trials that are proposed at once, and so can run side by side
_PATIENCE = 25  # trials for each dimension that may go by with no gain
_MOST_REPEATS = 3  # batches in a row with nothing new: the few choices have all been tried
_UNTUNED_TRIALS = 8  # that Optuna adds to the sweeps of a horizon, where nothing is tuned

_FINAL_SHARE = 0.25  # of the tuning time
_FEW_STARTS, _STARTS_FOR_LIMITS = 6, 40
# What held on n draws fails on the next n half of the time. For excesses with normal tails, half as
# much again makes that a few percent.
_MARGIN = 1.5
# A solver that stops early has heavier tails, and a broken limit costs a method its rank. So this
# many times the back-off is taken, if it costs no more than this share of what there is to gain.
_WIDE_MARGIN, _CHEAP = 3.0, 0.005


class Allowance(NamedTuple):
    """A study's `trials` and `tuning_seconds`."""

    trials: int | None
    seconds: float | None

    def seconds_for(self, step_seconds: float, steps: int) -> float:
        """The tuning time, where a step takes so long."""
        least, most = _USUAL_SECONDS
        return self.seconds or min(max(_USUAL_EPISODES * steps * step_seconds, least), most)


class Search:
    """Finds the best point of `space` for the evaluator's target. `meter` is told every episode."""

    def __init__(
        self, evaluator: Evaluator, space: Space, allowance: Allowance, meter: Meter
    ) -> None:
        self._evaluator, self._space, self._meter = evaluator, space, meter
        self._seconds = allowance.seconds_for(evaluator.step_seconds, evaluator.steps)
        self._trials_left: float = math.inf
        if allowance.trials == 0:
            self._trials_left = _UNTUNED_TRIALS
        elif allowance.trials and space.method.effort:
            self._trials_left = allowance.trials - 1  # The method as it was given is the first.
        affordable = self._seconds / (_LEAST_EPISODES * evaluator.steps * evaluator.step_seconds)
        self._filled = evaluator.target
        if Effort.of(space.method).filler:
            self._filled = evaluator.target * min(max(affordable, _LEAST_SHARE), 1)

    def run(self, earlier: Point, budgets: Mapping[str, int]) -> Procedure[Trial]:
        """The winner, fitted to the target.

        Args:
            earlier: the winner at the time before.
            budgets: a guess of the method's budget for the target.
        """
        evaluator = self._evaluator
        if self._space.dimensions:
            race = yield from self._explore(earlier, budgets)
            winner = yield from self._final(race)
        else:
            winner = yield from self._calibrated(budgets)
        # Time can depend on the start, so it is checked on scored episodes. Their returns are not
        # read. Under a deadline they are cut short, and their times would tell nothing.
        if winner.method and not evaluator.strict:
            refit = winner.effort.refit(evaluator, winner.method, evaluator.pilot, VERIFYING)
            winner.method = yield from refit
        return winner

    def _calibrated(self, budgets: Mapping[str, int]) -> Procedure[Trial]:
        """The method as it was given, where there is nothing to choose but its budget."""
        evaluator, effort = self._evaluator, Effort.of(self._space.method)
        method = yield from effort.guess(evaluator, self._space.method, evaluator.target, budgets)
        if method:
            method = yield from effort.refit(evaluator, method, evaluator.timing, FINE)
        return Trial({}, effort, method)

    def _explore(self, earlier: Point, budgets: Mapping[str, int]) -> Procedure[Race]:
        share = self._filled / self._evaluator.target
        race = Race(self._evaluator, self._space, _RUNGS, self._filled, scaled(budgets, share))
        given = yield from race.begin()
        if given.method:
            race.budgets = given.effort.values(given.method)
        elif not any(dimension.timing for dimension in self._space.dimensions.values()):
            return race
        yield from race.enter([earlier])

        for name, dimension in self._space.dimensions.items():
            points = self._space.sweep(name, race.incumbent().point)
            if dimension.timing:
                yield from race.enter(points)
            elif name != BACK_OFF and self._goes_on(race):
                yield from self._counted(race, points)

        repeats = 0
        while self._goes_on(race) and repeats < _MOST_REPEATS:
            ranked = [point for trial in race.ranked() for point in (trial.point, *trial.twins)]
            # The estimator soon keeps to one option of each list, so the others are tried again.
            again = race.untried(self._space.other_options(race.incumbent().point))[:1]
            proposed = self._space.propose(ranked, _BATCH - len(again), repeats)
            entered = yield from self._counted(race, [*proposed, *again])
            repeats = 0 if entered else repeats + 1
        return race

    def _counted(self, race: Race, points: Sequence[Point]) -> Procedure[int]:
        entered = yield from race.enter(points[: int(min(self._trials_left, len(points)))])
        self._trials_left -= entered
        return entered

    def _goes_on(self, race: Race) -> bool:
        fruitless = len(race.trials) - race.trials.index(race.incumbent())
        in_time = self._meter.seconds < (1 - _FINAL_SHARE) * self._seconds
        patient = fruitless < _PATIENCE * len(self._space.dimensions)
        return in_time and patient and self._trials_left > 0

    def _final(self, race: Race) -> Procedure[Trial]:
        """The incumbent meets the best on more starts."""
        evaluator, whole = self._evaluator, self._filled == self._evaluator.target
        chosen = {race.incumbent(), *(race.ranked()[:2] if whole else race.trials[:1])}
        finalists = [trial for trial in race.trials if trial in chosen and trial.method]
        if not finalists:
            return race.trials[0]
        rungs = [self._final_starts(finalists, whole)]
        final = Race(evaluator, self._space, rungs, self._filled, race.budgets, finely=whole)
        yield from final.enter([trial.point for trial in finalists])
        if evaluator.excesses(final.incumbent().results):
            # The first trials are the plainest, and may be the only ones that keep the limits.
            yield from final.enter([{}, *(trial.point for trial in race.soundest()[:3])])
        if not whole:
            final = yield from self._at_the_whole_time(final)
        winner = final.incumbent()
        if winner.method and BACK_OFF in winner.point:
            stake = final.stake(winner.results[:_FEW_STARTS])
            return (yield from self._with_margin(winner, winner.method, stake))
        return winner

    def _final_starts(self, finalists: Sequence[Trial], whole: bool) -> int:
        """As many as the time that is left pays for, but for at most a third of the race's."""
        backs_off = any(BACK_OFF in trial.point for trial in finalists)
        if not whole:  # That time is kept for the whole target.
            return _STARTS_FOR_LIMITS if backs_off else _RUNGS[-1]
        spent = self._meter.seconds
        seconds = min(self._seconds - spent, spent * _FINAL_SHARE / (1 - _FINAL_SHARE))
        each = sum(self._meter.of(trial.results) / len(trial.results) for trial in finalists)
        least = _STARTS_FOR_LIMITS if backs_off else _RUNGS[-1] + _FEW_STARTS
        return min(max(int(seconds / each), least), TUNING_STARTS)

    def _at_the_whole_time(self, final: Race) -> Procedure[Race]:
        """What won with less time meets the method as it was given, if that was as sound."""
        evaluator, sound, winner = self._evaluator, final.soundest(), final.incumbent()
        points = [trial.point for trial in sound if not trial.point or trial is winner]
        rungs = [_FEW_STARTS if len(points) > 1 else _RUNGS[0]]
        budgets = scaled(final.budgets, evaluator.target / self._filled)
        last = Race(evaluator, self._space, rungs, evaluator.target, budgets, finely=True)
        yield from last.enter(points or [{}])
        return last

    def _with_margin(self, winner: Trial, method: Method, stake: float) -> Procedure[Trial]:
        """`winner` with a wider back-off, unless that is less sound, as one with no room is."""
        evaluator, trials, jobs = self._evaluator, {}, []
        starts = range(len(winner.results[:_FEW_STARTS]))
        for factor in (1, _MARGIN, _WIDE_MARGIN):
            point = self._space.raised(winner.point, factor * winner.point[BACK_OFF])
            raised = changed(method, {BACK_OFF: point[BACK_OFF]}) or method
            trials[factor] = Trial(point, winner.effort, raised)
            jobs.append(evaluator.jobs(raised, starts, evaluator.steps, late=True))
        ran = dict(zip(trials, (yield from together([*map(results_of, jobs)])), strict=True))
        # So few starts cannot show that gains make up for losses, so both count against it.
        with np.errstate(invalid="ignore"):
            change = np.abs(returns(ran[_MARGIN]) - returns(ran[_WIDE_MARGIN])).sum()
        if not change <= _CHEAP * stake:
            del ran[_WIDE_MARGIN]
        return trials[max(evaluator.soundest(ran))]


def scaled(budgets: Mapping[str, int], ratio: float) -> dict[str, int]:
    """A guess of the budgets for `ratio` times the time."""
    return {name: max(1, round(value * ratio)) for name, value in budgets.items()}
