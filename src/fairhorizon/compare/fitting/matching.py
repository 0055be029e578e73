"""Give a method each of a study's times in turn, and remember what was chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from fairhorizon.compare.execution.cache import EpisodeCache
from fairhorizon.compare.execution.jobs import (
    Candidate,
    JobResult,
    Procedure,
    T,
    disturbed_share,
)
from fairhorizon.compare.execution.reruns import DISTURBED
from fairhorizon.compare.fitting import tuning
from fairhorizon.compare.fitting.calibration import Strategy, fitted_settings
from fairhorizon.compare.fitting.evaluation import TIME_TOLERANCE, Evaluator
from fairhorizon.compare.fitting.settings import changed
from fairhorizon.compare.sending import snapshot
from fairhorizon.compare.storage.manifest import Role
from fairhorizon.controller import Method


class Cost(NamedTuple):
    """What calibration and tuning took.

    Attributes:
        planning_seconds: of all their episodes.
        build_seconds: the longest build among those, which is the one that compiled.
        disturbance: the share of the planning time that the machine took.
    """

    planning_seconds: float = 0.0
    build_seconds: float = 0.0
    disturbance: float = 0.0


@dataclass(frozen=True)
class Entry:
    """A method with fixed settings, to be scored: one row of the summary.

    Attributes:
        fitted, tuned: the names of the settings that calibration set, and that tuning changed.
    """

    candidate: Candidate
    role: Role
    target: float | None = None
    fitted: Sequence[str] = ()
    tuned: Sequence[str] = ()
    cost: Cost = field(default_factory=Cost)


class Target(NamedTuple):
    """A time to fit methods to.

    Attributes:
        key: stays the same when a matched time is measured again.
        seconds: the time as tables give it.
        undisturbed: what is fitted to. Of a matched time, it leaves out what the machine took.
    """

    key: object
    seconds: float
    undisturbed: float


class _Choice(TypedDict):
    """What was chosen for a time, as the journal keeps it. `fitted` is empty if nothing ran."""

    seconds: float
    trial: int
    fitted: dict[str, int]
    cost: Sequence[float]


def match_times(
    strategy: Strategy,
    evaluators: dict[Target, Evaluator],
    trials: int,
    cache: EpisodeCache,
    done: Callable[[], object],
) -> Procedure[list[Entry]]:
    """An entry for each target, in order of time. One time's winner is the next one's incumbent."""
    changes, methods = _trials(next(iter(evaluators.values())), trials)
    entries: list[Entry] = []
    before: _Choice | None = None
    for target, evaluator in sorted(evaluators.items(), key=lambda item: item[0].seconds):
        origin = evaluator.origin
        question = (
            snapshot.take(changes).digest,
            target.key,
            evaluator.steps,
            evaluator.strict,
            evaluator.starts,
            evaluator.constraints,
        )
        choice: _Choice | None = cache.fetch_choice(origin, question)
        # A matched time that has drifted by less leaves the effort within the tolerance.
        if not choice or abs(choice["seconds"] / evaluator.target - 1) > TIME_TOLERANCE / 2:
            choice = yield from _choose(evaluator, strategy, methods, before)
            if choice["fitted"] and Cost(*choice["cost"]).disturbance <= DISTURBED:
                cache.store_choice(origin, question, choice)
        chosen = origin
        if choice["fitted"]:
            method, before = methods[choice["trial"]].replace(**choice["fitted"]), choice
            chosen = Candidate(method, origin.label)
        tuned, cost = list(changes[choice["trial"]]), Cost(*choice["cost"])
        entries.append(Entry(chosen, "timed", target.seconds, strategy.names, tuned, cost))
        done()
    return entries


def tune_once(evaluator: Evaluator, trials: int) -> Procedure[Entry]:
    """The entry of a method that has no effort. It gets the same trials as any other."""
    origin, (changes, methods) = evaluator.origin, _trials(evaluator, trials)
    if len(methods) == 1:
        return Entry(origin, "fixed")
    trial, cost = yield from _metered(tuning.tune_fixed(evaluator, methods))
    chosen = Candidate(methods[trial], origin.label)
    # No time was fitted, so a busy machine has changed nothing here.
    return Entry(chosen, "fixed", tuned=list(changes[trial]), cost=cost._replace(disturbance=0.0))


def _trials(evaluator: Evaluator, count: int) -> tuple[list[dict[str, Any]], list[Method]]:
    method = evaluator.origin.method
    changes = tuning.trial_settings(method, evaluator.problem, count)
    return changes, [method.replace(**change) if change else method for change in changes]


def _choose(
    evaluator: Evaluator, strategy: Strategy, methods: list[Method], before: _Choice | None
) -> Procedure[_Choice]:
    holding, methods = before["trial"] if before else 0, list(methods)
    if before:
        guess = strategy.extrapolate(before["fitted"], evaluator.target / before["seconds"])
        methods[holding] = changed(methods[holding], guess) or methods[holding]
    found, cost = yield from _metered(tuning.tune(evaluator, strategy, methods, holding))
    trial, fitted = 0, {}
    if found:
        trial, method = found
        # Under a deadline the scored episodes are cut short, so their times would tell nothing.
        if not evaluator.strict:
            method = yield from strategy.verify(evaluator, method)
        fitted = fitted_settings(strategy, method)
    return {"seconds": evaluator.target, "trial": trial, "fitted": fitted, "cost": cost}


def _metered(procedure: Procedure[T]) -> Procedure[tuple[T, Cost]]:
    """What `procedure` returns, and what it cost."""
    ran: dict[str, JobResult] = {}
    results: Any = None
    while True:
        try:
            jobs = procedure.send(results)
        except StopIteration as stop:
            planning = sum(result.planning_seconds for result in ran.values())
            building = max((result.build_seconds for result in ran.values()), default=0.0)
            return stop.value, Cost(planning, building, disturbed_share(ran.values()))
        results = yield jobs
        ran |= {job.key: result for job, result in zip(jobs, results, strict=True)}
