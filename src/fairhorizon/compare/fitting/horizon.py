"""Choose the best horizon whose time fits, and spend what it leaves on the spare setting.

Neither time nor return rises steadily with the horizon: a long one may converge slowly, or to a
poor local optimum. So a ladder of horizons is climbed, each with whole episodes.

A spare setting changes which rung is best. Restarts rescue a long horizon from poor optima, and a
short one leaves time for more of them. So the choice is then made again with the spare time spent.
That costs much more for each rung, so it is a local search. It starts from the best rung so far,
the shortest that ties with it, and the longest that leaves plenty of time, and goes on to the
neighbours of whichever leads. Of rungs that tie, one that fills the time is taken: a spare unit may
cost more than a long horizon leaves, and it may help from a start that tuning has not seen.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fairhorizon.compare.execution.jobs import Job, JobResult, Procedure
from fairhorizon.compare.fitting.budget import Budget, aim_for
from fairhorizon.compare.fitting.evaluation import (
    LADDER_STARTS,
    TIME_TOLERANCE,
    Evaluator,
    total_return,
)
from fairhorizon.compare.fitting.settings import changed
from fairhorizon.controller import Method

HORIZONS = (1, 2, 3, 5, 8, 12, 20, 30, 45, 70, 100)
"""Each is about 1.5 times the last, which is near enough for the return and for the time."""

# The climb ends when this many longer rungs have done no better and are not catching up, or two in
# a row are too slow, or one is so slow that the next cannot be expected to fit.
_PATIENCE, _FAR_TOO_SLOW = 3, 1.5
_CORRECTIONS = 3

# The local search compares at most this many rungs. Each plans for about this many seconds, where
# the target would allow more: further restarts gain ever less, so they seldom change the order. But
# the time of a step stays at least this many times that of the slowest rung alone.
_MOST_RUNGS, _RUNG_SECONDS, _LEAST_ROOM = 6, 2.0, 4
_PLENTY = 6  # times the time of a rung alone. One of NMPC's restarts costs 3 to 5 warm solves.
_TIE = 0.002  # of the range of the ladder's returns, so about 0.2% of regret


@dataclass(frozen=True)
class Horizon:
    """The `Strategy` for the setting "horizon". `spare` takes the time that it leaves."""

    spare: Budget | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return "horizon", *(self.spare.names if self.spare else ())

    def calibrate(self, evaluator: Evaluator, method: Method) -> Procedure[Method | None]:
        return self._choose(evaluator, method, 1.0)

    def verify(self, evaluator: Evaluator, method: Method) -> Procedure[Method]:
        for _ in range(_CORRECTIONS):
            if self.spare:
                method = yield from self.spare.verify(evaluator, method)
            scored = evaluator.time((yield evaluator.pilot(method)))
            if not scored > (1 + TIME_TOLERANCE) * evaluator.target:
                break
            # The scored starts are slower than the tuning starts, so allow those that much less.
            tuned = evaluator.time((yield _episodes(evaluator, method)))
            method = (yield from self._choose(evaluator, method, tuned / scored)) or method
        return method

    def extrapolate(self, fitted: Mapping[str, int], ratio: float) -> dict[str, int]:
        return {}  # Every climb starts at the bottom, and finds the rungs that it has run.

    def screenings(
        self, evaluator: Evaluator, trial: Method, fitted: Mapping[str, int], seconds: float
    ) -> list[Procedure[Method | None]]:
        def at(horizon: int) -> Procedure[Method | None]:
            if (rung := self._rung(trial, horizon)) and self.spare:
                return (yield from self.spare.fit_roughly(evaluator, rung, seconds))
            return rung

        horizons = [fitted["horizon"]]
        if horizons[0] < trial.settings["horizon"]:
            # Time may be what holds the horizon down, and a faster setting may buy a longer one.
            horizons += [horizon for horizon in HORIZONS if horizon > horizons[0]][:1]
        return [at(horizon) for horizon in horizons]

    def _choose(
        self, evaluator: Evaluator, method: Method, share: float
    ) -> Procedure[Method | None]:
        """The best rung for this `share` of the target, or else the fastest."""
        limit = share * evaluator.target
        ran = yield from self._climb(evaluator, method, limit)
        times = {horizon: evaluator.time(results) for horizon, results in ran.items()}
        if not (fitting := {h: results for h, results in ran.items() if times[h] <= limit}):
            return self._rung(method, min(times, key=times.__getitem__)) if times else None
        if self.spare is None:
            return self._rung(method, evaluator.best(fitting))
        aim = share * aim_for(evaluator, method)
        return (yield from self._spend(self.spare, evaluator, method, fitting, aim))

    def _climb(
        self, evaluator: Evaluator, method: Method, limit: float
    ) -> Procedure[dict[int, list[JobResult]]]:
        """The results of each rung that finished an episode. The method's own is always a rung."""
        own = int(method.settings["horizon"])
        ran: dict[int, list[JobResult]] = {}
        fitting: dict[int, list[JobResult]] = {}
        misses = 0
        for horizon in sorted({*HORIZONS, own}):
            if (rung := self._rung(method, horizon)) is None:
                continue
            results = yield _episodes(evaluator, rung)
            if not math.isnan(seconds := evaluator.time(results)):
                ran[horizon] = results
            if seconds <= limit:
                fitting[horizon], misses = results, 0
            else:
                misses += any(result.built for result in results)
            stalled = horizon >= own and _stalled(evaluator, fitting)
            if stalled or misses == 2 or seconds > _FAR_TOO_SLOW * limit:
                break
        return ran

    def _spend(
        self,
        spare: Budget,
        evaluator: Evaluator,
        method: Method,
        fitting: dict[int, list[JobResult]],
        aim: float,
    ) -> Procedure[Method | None]:
        """The best of the `fitting` rungs with the rest of `aim` spent, by the local search."""
        ladder, times = list(fitting), {h: evaluator.time(ran) for h, ran in fitting.items()}
        affordable = _RUNG_SECONDS / (len(LADDER_STARTS) * evaluator.steps)
        seconds = min(aim, max(affordable, _LEAST_ROOM * max(times.values())))
        totals = [total_return(fitting[horizon]) for horizon in evaluator.soundest(fitting)]
        margin = _TIE * (max(totals) - min(totals))
        roomy = [h for h in ladder if _PLENTY * times[h] <= seconds][-1:]
        waiting = [evaluator.best(fitting), min(_tied(evaluator, fitting, margin)), *roomy]
        filled: dict[int, Method] = {}
        ran: dict[int, list[JobResult]] = {}
        while waiting and len(ran) < _MOST_RUNGS:
            rung = self._rung(method, horizon := waiting[0]) or method
            filled[horizon] = (yield from spare.fit(evaluator, rung, seconds)) or rung
            ran[horizon] = yield _episodes(evaluator, filled[horizon])
            tied = {h: ran[h] for h in _tied(evaluator, ran, margin)}
            full = {
                h: r for h, r in tied.items() if evaluator.time(r) >= (1 - TIME_TOLERANCE) * seconds
            }
            leader = evaluator.best(full or tied)
            if not (waiting := [h for h in waiting if h not in ran]):
                place = ladder.index(leader)
                waiting = [h for h in ladder[max(0, place - 1) : place + 2] if h not in ran][:1]
        return (yield from spare.fit(evaluator, filled[leader], aim)) or filled[leader]

    def _rung(self, method: Method, horizon: int) -> Method | None:
        """`method` with this horizon, and nothing spent on its spare setting."""
        unspent = {self.spare.name: self.spare.least} if self.spare else {}
        return changed(method, {"horizon": horizon, **unspent})


def _stalled(evaluator: Evaluator, ran: dict[int, list[JobResult]]) -> bool:
    """Whether enough rungs are past the best one, and the longest is not the best of those.

    A very short horizon can lead by doing next to nothing, while middling ones break a limit or
    upset a plant with an inverse response. Each then does better than the last, until one leads.
    """
    leader = evaluator.best(ran) if ran else math.inf
    longer = {horizon: results for horizon, results in ran.items() if horizon > leader}
    return len(longer) >= _PATIENCE and evaluator.best(longer) != max(longer)


def _tied(evaluator: Evaluator, ran: dict[int, list[JobResult]], margin: float) -> list[int]:
    """The soundest rungs whose total return is within `margin` of the best."""
    least = total_return(ran[evaluator.best(ran)]) - margin
    return [h for h in evaluator.soundest(ran) if total_return(ran[h]) >= least]


def _episodes(evaluator: Evaluator, method: Method) -> list[Job]:
    return evaluator.jobs(method, LADDER_STARTS, evaluator.steps, late=True)
