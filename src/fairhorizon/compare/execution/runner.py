"""Drives procedures: sends their jobs to the workers, unless the outcome is already known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairhorizon.compare.execution import content
from fairhorizon.compare.execution.backlog import Backlog
from fairhorizon.compare.execution.jobs import Job, Outcome, Pool, Procedure, T
from fairhorizon.compare.execution.journal import Journal


@dataclass
class _Task:
    procedure: Procedure[Any]
    keys: list[str] | None = None
    missing: set[str] = field(default_factory=set)
    result: Any = None


class Runner:
    """Runs each distinct job once, however many procedures ask for it.

    Attributes:
        scope: a hash of the problem, the plant and the machine, and so a part of every key.
        warnings: (label, where it was raised) -> (category, message), for the first of each.
    """

    def __init__(self, pool: Pool, journal: Journal, scope: str) -> None:
        self._pool, self._journal, self.scope = pool, journal, scope
        self._known: dict[str, Outcome] = {}
        self._unbuilt: dict[str, Outcome] = {}
        self._backlog = Backlog()
        self._waiting: dict[str, list[_Task]] = {}
        self.warnings: dict[tuple[str, str], tuple[str, str]] = {}

    def run(
        self, procedures: Sequence[Procedure[T]], tick: Callable[[int], object] = int
    ) -> list[T]:
        """What each procedure returns. `tick` is told how many jobs are still to end."""
        tasks = [_Task(procedure) for procedure in procedures]
        for task in tasks:
            self._advance(task)
        while self._waiting:
            tick(len(self._waiting))
            self._dispatch()
            for job, outcome in self._pool.collect() if self._waiting else ():
                self._journal.record(self._key(job), job.timeout, outcome)
                self._finish(job, outcome)
        tick(0)
        return [task.result for task in tasks]

    def _key(self, job: Job) -> str:
        return content.digest(self.scope, job.contender.key, job.run)

    def _dispatch(self) -> None:
        while job := self._backlog.next():
            refusal = self._unbuilt.get(job.contender.key)
            if not (refusal or self._pool.offer(job)):
                return
            self._backlog.start(job)
            if refusal:
                self._finish(job, refusal)

    def _advance(self, task: _Task) -> None:
        """Run a procedure until it ends or needs an outcome that is not known."""
        while not task.missing:
            reply: Any = None if task.keys is None else [self._known[key] for key in task.keys]
            try:
                jobs = task.procedure.send(reply)
            except StopIteration as stop:
                task.result = stop.value
                return
            task.keys = [self._request(job, task) for job in jobs]

    def _request(self, job: Job, task: _Task) -> str:
        key = self._key(job)
        if key in self._known or key in task.missing:
            return key
        if key not in self._waiting:
            if outcome := self._journal.outcome(key, job.timeout):
                self._learn(key, job, outcome)
                return key
            self._backlog.add(job)
        self._waiting.setdefault(key, []).append(task)
        task.missing.add(key)
        return key

    def _finish(self, job: Job, outcome: Outcome) -> None:
        key = self._key(job)
        self._backlog.end(job)
        self._learn(key, job, outcome)
        for task in self._waiting.pop(key):
            task.missing.remove(key)
            self._advance(task)

    def _learn(self, key: str, job: Job, outcome: Outcome) -> None:
        self._known[key] = outcome
        if not outcome.built:
            self._unbuilt[job.contender.key] = outcome
        for place, category, message in outcome.warnings:
            self.warnings.setdefault((job.contender.label, place), (category, message))
