"""One run of a study, stage by stage."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fairhorizon.baselines.idle import Idle
from fairhorizon.compare.execution import content
from fairhorizon.compare.execution.jobs import (
    Contender,
    Job,
    Outcome,
    Pool,
    Procedure,
    Run,
    outcomes_of,
)
from fairhorizon.compare.execution.journal import Journal
from fairhorizon.compare.execution.runner import Runner
from fairhorizon.compare.fitting.bench import Bench, episode_timeout
from fairhorizon.compare.fitting.matching import Entry, Group, match_times, tune_once
from fairhorizon.compare.results import tabulate
from fairhorizon.compare.results.results import Results
from fairhorizon.controller import Method

if TYPE_CHECKING:
    from fairhorizon.compare.study import Study

Progress: TypeAlias = Callable[[str, int, int], object]
"""Is told the name of a stage, how much of it is done, and how much there is."""


class Session:
    """Times the references, fits the other methods to the times, and scores them all."""

    def __init__(self, study: "Study", pool: Pool, journal: Journal, progress: Progress) -> None:
        self._study, self._pool, self._journal, self._progress = study, pool, journal, progress
        plant = study.plant and study.plant.fingerprint
        scope = content.digest(study.problem.fingerprint, plant, pool.machine)
        self._runner = Runner(pool, journal, scope)
        # Starts vary fastest, so that the first few episodes are a fair sample of them.
        pairs = itertools.product(study.seeds, study.starts.tolist())
        self._runs = [Run(tuple(start), seed, study.steps) for seed, start in pairs]

    def results(self) -> Results:
        study = self._study
        references = self._time_references()
        targets: dict[object, float] = {seconds: seconds for seconds in study.seconds_per_step}
        targets |= {content.fingerprint(e.method): e.target for e in references if e.target}
        entries = [*references, *self._fit(targets)]
        entries.sort(key=lambda entry: entry.role == "idle")
        outcomes = self._score("Scoring", entries)
        raised = [
            (category, f"{label}: {message}")
            for (label, _), (category, message) in self._runner.warnings.items()
        ]
        machine = {**self._pool.machine, "workers": self._pool.size}
        return tabulate.results(study, entries, outcomes, machine, raised)

    def _time_references(self) -> list[Entry]:
        entries = [Entry(label, method, "match") for label, method in self._study.match]
        timed = []
        for entry, outcomes in zip(entries, self._score("Timing", entries), strict=True):
            if not (times := [o.episode.seconds for o in outcomes if o.episode]):
                raise ValueError(
                    f"{entry.label} in match finished no episode, so it has no time to give the "
                    f"others: {outcomes[0].reason}"
                )
            timed.append(replace(entry, target=float(np.concatenate(times).mean())))
        return timed

    def _fit(self, targets: Mapping[object, float]) -> list[Entry]:
        study, runner = self._study, self._runner
        rivals = {label: m for label, m in study.methods.items() if not isinstance(m, Idle)}
        if not targets:
            fitted = {label: [Entry(label, method, "fixed")] for label, method in rivals.items()}
        else:
            starts, width = study.tuning_starts(), min(self._pool.size, len(self._runs))
            shared = starts, self._runs, width, study.deadline, study.timeout
            counter = itertools.count()
            total = sum(len(targets) if method.effort else 1 for method in rivals.values())

            def done() -> None:
                self._progress("Calibrating and tuning", next(counter), total)

            def fit(label: str, method: Method) -> Procedure[list[Entry]]:
                groups = [
                    Group(k, Bench(study.problem, label, t, *shared)) for k, t in targets.items()
                ]
                if method.effort is None:
                    return self._without_effort(method, [group.bench for group in groups], done)
                return match_times(method, groups, study.trials, self._journal, runner.scope, done)

            done()
            procedures = list(itertools.starmap(fit, rivals.items()))
            fitted = dict(zip(rivals, runner.run(procedures), strict=True))
        return [
            entry
            for label, method in study.methods.items()
            for entry in fitted.get(label) or [Entry(label, method, "idle")]
        ]

    def _without_effort(
        self, method: Method, benches: list[Bench], done: Callable[[], None]
    ) -> Procedure[list[Entry]]:
        benches = sorted(benches, key=lambda bench: bench.target)
        entries = [(yield from tune_once(method, benches[-1], self._study.trials))]
        if self._study.deadline:
            entries = [replace(entries[0], role="timed", target=bench.target) for bench in benches]
        # Score it now: a long build then takes one worker, while the rest have other work.
        yield [job for entry in entries for job in self._jobs(entry)]
        done()
        return entries

    def _score(self, stage: str, entries: list[Entry]) -> list[list[Outcome]]:
        if not (total := len(entries) * len(self._runs)):
            return []
        procedures = [outcomes_of(self._jobs(entry)) for entry in entries]
        return self._runner.run(procedures, lambda left: self._progress(stage, total - left, total))

    def _jobs(self, entry: Entry) -> list[Job]:
        target = entry.target if entry.role == "timed" else None
        timeout = episode_timeout(self._study.timeout, target, self._study.steps)
        deadline = target if self._study.deadline else None
        contender = Contender(entry.method, entry.label)
        return [Job(contender, r._replace(deadline=deadline), timeout, timeout) for r in self._runs]
