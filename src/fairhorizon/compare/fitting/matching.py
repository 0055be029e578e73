"""Give a method each of a study's times in turn, and remember what was chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairhorizon.compare.execution import content
from fairhorizon.compare.execution.jobs import Procedure, T
from fairhorizon.compare.execution.journal import Journal
from fairhorizon.compare.fitting import calibration, tuning
from fairhorizon.compare.fitting.bench import TOLERANCE, Bench
from fairhorizon.controller import Method


@dataclass(frozen=True)
class Entry:
    """A method with fixed settings, to be scored: one row of the summary.

    Attributes:
        role: "timed" if it is held to `target`, "match" if it sets it, "idle", or else "fixed".
        tuned: the settings that tuning changed.
        tuning_seconds: the planning time of its calibration and tuning episodes.
        build_seconds: the longest build among those, which is the one that compiled.
    """

    label: str
    method: Method
    role: str
    target: float | None = None
    tuned: Sequence[str] = ()
    tuning_seconds: float = 0.0
    build_seconds: float = 0.0


class Group(NamedTuple):
    """A target time. Its `key` stays the same when a matched time is measured again."""

    key: object
    bench: Bench


def match_times(
    method: Method,
    groups: Sequence[Group],
    trials: int,
    journal: Journal,
    scope: str,
    done: Callable[[], object],
) -> Procedure[list[Entry]]:
    """An entry for each group, in order of time. What won at one time is the holder at the next."""
    changes, candidates = _candidates(method, groups[0].bench, trials)
    entries, holder, before = [], 0, None
    for group, bench in sorted(groups, key=lambda group: group.bench.target):
        facts = candidates, group, bench.steps, bench.strict, bench.starts
        key = content.digest(scope, content.fingerprint(facts))
        choice = journal.recall(key)
        if not choice or abs(choice["target"] / bench.target - 1) > TOLERANCE / 2:
            choice = yield from _choose(bench, _seeded(candidates, holder, before, bench), holder)
            if choice["effort"] is not None:
                journal.note(key, choice)
        chosen = method
        if choice["effort"] is not None:
            holder, before = choice["trial"], choice
            chosen = candidates[holder].replace(**{str(method.effort): choice["effort"]})
        tuned = list(changes[choice["trial"]])
        entries.append(Entry(bench.label, chosen, "timed", bench.target, tuned, *choice["spent"]))
        done()
    return entries


def tune_once(method: Method, bench: Bench, trials: int) -> Procedure[Entry]:
    """The entry of a method that has no effort. It gets the same trials as any other."""
    changes, candidates = _candidates(method, bench, trials)
    if len(candidates) == 1:
        return Entry(bench.label, method, "fixed")
    trial, spent = yield from _metered(tuning.tune_fixed(bench, candidates))
    return Entry(bench.label, candidates[trial], "fixed", None, list(changes[trial]), *spent)


def _candidates(
    method: Method, bench: Bench, trials: int
) -> tuple[list[dict[str, Any]], list[Method]]:
    changes = tuning.trial_settings(method, bench.problem, trials)
    return changes, [method.replace(**change) if change else method for change in changes]


def _seeded(
    candidates: list[Method], holder: int, before: dict[str, Any] | None, bench: Bench
) -> list[Method]:
    """The candidates, with the holder's budget scaled up from the time before."""
    if before is None or candidates[holder].effort == "horizon":
        return candidates
    budget = round(before["effort"] * bench.target / before["target"])
    guess = calibration.with_effort(candidates[holder], budget) or candidates[holder]
    return [guess if index == holder else other for index, other in enumerate(candidates)]


def _choose(bench: Bench, candidates: list[Method], holder: int) -> Procedure[dict[str, Any]]:
    found, spent = yield from _metered(tuning.tune(bench, candidates, holder))
    trial, effort = 0, None
    if found:
        trial = found[0]
        effort = calibration.effort_of((yield from calibration.verify(bench, found[1])))
    return {"target": bench.target, "trial": trial, "effort": effort, "spent": spent}


def _metered(procedure: Procedure[T]) -> Procedure[tuple[T, tuple[float, float]]]:
    """What `procedure` returns, with its planning time and its longest build."""
    planning: dict[object, float] = {}
    building, outcomes = 0.0, None
    while True:
        try:
            jobs = procedure.send(outcomes)  # type: ignore[arg-type]
        except StopIteration as stop:
            return stop.value, (sum(planning.values()), building)
        outcomes = yield jobs
        for job, outcome in zip(jobs, outcomes, strict=True):
            seconds = float(outcome.episode.seconds.sum()) if outcome.episode else 0.0
            planning[job.contender.key, job.run] = seconds
            building = max(building, outcome.build_seconds)
