"""Trials of a method's settings, raced by successive halving.

Every trial is fitted to the time and runs from the first few tuning starts. The best third of those
go on to more starts, and so on up the *rungs*. So most episodes go to the trials that may win.
The first trial runs them all, which shows the starts that the lower rungs must not miss.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairhorizon.baselines.idle import Idle
from fairhorizon.compare.execution.jobs import Job, JobResult, Procedure, together
from fairhorizon.compare.fitting.effort import FINE, Effort
from fairhorizon.compare.fitting.evaluation import Evaluator, returns, total_return
from fairhorizon.compare.fitting.space import BACK_OFF, Point, Space, changed
from fairhorizon.controller import Method

_PROMOTED = 1 / 3
_TIE = 0.001  # of what there is to gain: a tenth of the margin within which a verdict sees a tie
_IDLE = 0.01  # A trial does nothing if it has less than this share of the best gain over that.
_REPAIRS = 2  # in a row
_REPAIR = 1.5  # times the excess that is typical of the episodes which break a limit


@dataclass(eq=False)
class Trial:
    """One point, as it was fitted, and its episodes so far.

    Attributes:
        method: None if the point is refused, or finishes no episode.
        twins: other points that came to the same method, as two horizons do that are both cut.
    """

    point: Point
    effort: Effort
    method: Method | None
    results: list[JobResult] = field(default_factory=list)
    twins: list[Point] = field(default_factory=list)
    repaired: bool = False


_Episodes = dict[Trial, list[JobResult]]


class Race:
    """All the trials so far, in the order in which they entered.

    Args:
        rungs: how many episodes a trial has at each.
        amount: of a step's time or calls, for a budget or a spare setting to fill.
        budgets: what each trial's is fitted from.
        finely: whether efforts are fitted as closely as for scoring, and not only roughly.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        space: Space,
        rungs: Sequence[int],
        amount: float,
        budgets: Mapping[str, int],
        *,
        finely: bool = False,
    ) -> None:
        self._evaluator, self._space, self._rungs = evaluator, space, rungs
        self._amount, self.budgets, self._finely = amount, budgets, finely
        self.trials: list[Trial] = []
        self._tried: set[str] = set()
        self._by_method: dict[str, Trial] = {}
        self._idle: list[JobResult] = []
        self._starts = list(range(rungs[-1]))

    def begin(self) -> Procedure[Trial]:
        """Race the method as it was given, and order the starts by how it does from them."""
        yield from self._enter([{}])
        (given,) = self.trials
        self._spread_starts(given)
        yield from self._enter_repairs()
        return given

    def enter(self, points: Sequence[Point]) -> Procedure[int]:
        """Race these points too, and then a back-off if one is called for. Returns how many ran."""
        entered = yield from self._enter(points)
        return entered + (yield from self._enter_repairs())

    def untried(self, points: Sequence[Point]) -> list[Point]:
        """Those of `points` whose settings have not entered yet, each once."""
        distinct = {self._key(point): point for point in points}
        return [point for key, point in distinct.items() if key not in self._tried]

    def ranked(self) -> list[Trial]:
        """The trials, best first: by the rung that each has reached, and then by its episodes."""
        found: list[Trial] = []
        for count in reversed(self._rungs):
            found += [trial for trial in self._ranked_at(count) if len(trial.results) == count]
        return found + [trial for trial in self.trials if not trial.results]

    def soundest(self) -> list[Trial]:
        """Those of the top rung that have the least flaws, in the order in which they entered."""
        active, _ = self._reached(self._rungs[-1])
        return self._evaluator.soundest(active)

    def incumbent(self) -> Trial:
        """The earliest trial that is as good as the best, so that no change is made for nothing.

        A gain too small to matter is not worth the risk that it brings from other starts.
        """
        sound = self.soundest()
        if not sound:
            return self.trials[0]
        best = max(sound, key=lambda trial: total_return(trial.results))
        least = total_return(best.results) - _TIE * self.stake(best.results)
        return next(trial for trial in sound if total_return(trial.results) >= least)

    def stake(self, best: Sequence[JobResult]) -> float:
        """What there is to gain: the idle distance or the variable cost, as in `analysis/scale.py`.

        Trials are cut short, so each episode's cost is summed here over its own steps.
        """
        rewards = [r.episode.rewards for r in best if r.episode and not r.episode.diverged]
        highest, discount = max(map(np.max, rewards), default=0), self._evaluator.problem.discount
        best_cost = sum((highest - each) @ discount ** np.arange(len(each)) for each in rewards)
        with np.errstate(invalid="ignore"):
            idle_distance = np.nansum(returns(best) - returns(self._idle[: len(best)]))
        return float(min(best_cost, idle_distance) if idle_distance > 0 else best_cost)

    def _spread_starts(self, trial: Trial) -> None:
        """Order the starts so that each rung's run evenly from the trial's worst towards its best.

        A setting that mends a failure from a few starts is no better from the others. If a lower
        rung had only those others, it would drop that setting.
        """
        if not trial.results:
            return
        worst_first = np.argsort(returns(trial.results), kind="stable").tolist()
        order = worst_first
        for count in reversed(self._rungs[:-1]):
            worst_first = [worst_first[i * len(worst_first) // count] for i in range(count)]
            order = list(dict.fromkeys([*worst_first, *order]))
        self._starts = order
        trial.results = [trial.results[i] for i in order]
        self._idle = [self._idle[i] for i in order]

    def _key(self, point: Point) -> str:
        """Option 0 of a list changes nothing, and so is the same as leaving it out."""
        dimensions = self._space.dimensions
        return repr(sorted((n, v) for n, v in point.items() if v or not dimensions[n].is_list))

    def _enter(self, points: Sequence[Point]) -> Procedure[int]:
        if not self._idle:
            self._idle = yield self._jobs(Idle(), self._rungs[-1])
        new = self.untried(points)
        self._tried.update(map(self._key, new))
        for trial in (yield from together([self._trial(point) for point in new])):
            first = trial
            if trial.method:
                key = self._evaluator.candidate(trial.method).key
                first = self._by_method.setdefault(key, trial)
            if first is trial:
                self.trials.append(trial)
            else:
                first.twins.append(trial.point)
        for count, more in zip(self._rungs, self._rungs[1:], strict=False):
            ranked = self._ranked_at(count)
            best = ranked[: math.ceil(_PROMOTED * len(ranked))]
            yield from together([self._run(t, more) for t in best if len(t.results) < more])
        return len(new)

    def _enter_repairs(self) -> Procedure[int]:
        entered = 0
        for _ in range(_REPAIRS):
            entered += yield from self._enter(self._repair())
        return entered

    def _trial(self, point: Point) -> Procedure[Trial]:
        method = changed(self._space.method, self._space.changes(point))
        trial = Trial(point, Effort.of(method or self._space.method), None)
        effort, evaluator = trial.effort, self._evaluator
        if method:
            trial.method = yield from effort.guess(evaluator, method, self._amount, self.budgets)
        if trial.method and self._finely:
            trial.method = yield from effort.refit(evaluator, trial.method, evaluator.timing, FINE)
        if trial.method:
            yield from self._run(trial, self._rungs[0])
        return trial

    def _run(self, trial: Trial, count: int) -> Procedure[None]:
        evaluator = self._evaluator

        def unhurried(method: Method) -> list[Job]:
            return evaluator.jobs(method, self._starts[:count], evaluator.telling_steps)

        assert trial.method
        trial.method = yield from trial.effort.cut(evaluator, trial.method, self._amount, unhurried)
        trial.results = yield self._jobs(trial.method, count)

    def _jobs(self, method: Method, count: int) -> list[Job]:
        evaluator = self._evaluator
        return evaluator.jobs(method, self._starts[:count], evaluator.telling_steps, late=True)

    def _ranked_at(self, count: int) -> list[Trial]:
        return [trial for group in self._reached(count) for trial in self._evaluator.ranked(group)]

    def _reached(self, count: int) -> tuple[_Episodes, _Episodes]:
        """The first episodes of the trials that have so many: of those that act, and of the rest.

        Doing nothing often keeps a limit by staying far from it. Where there is no back-off to try,
        a trial that does no more than that would otherwise beat every one that does its job.
        """
        reached = {t: t.results[:count] for t in self.trials if len(t.results) >= count}
        idle = returns(self._idle[:count]).sum()
        limited = self._evaluator.constraints and BACK_OFF not in self._space.dimensions
        if not (limited and reached and np.isfinite(idle)):
            return reached, {}
        gains = {trial: returns(results).sum() - idle for trial, results in reached.items()}
        least = _IDLE * max(*gains.values(), 0)
        active = {trial: reached[trial] for trial, gain in gains.items() if gain > least}
        if not active:
            return reached, {}
        return active, {trial: reached[trial] for trial in reached if trial not in active}

    def _repair(self) -> list[Point]:
        """The best trial that would lead if it kept the limits, with a back-off for its excess."""
        if BACK_OFF not in self._space.dimensions:
            return []
        leader = self.incumbent().results
        for trial in self.ranked():
            leads = total_return(trial.results) >= total_return(leader[: len(trial.results)])
            if trial.repaired or not leads:
                continue
            excesses = self._evaluator.excesses(trial.results)
            if excesses:
                trial.repaired = True
                back_off = trial.point.get(BACK_OFF, 0) + _REPAIR * float(np.median(excesses))
                return [self._space.raised(trial.point, back_off)]
        return []
