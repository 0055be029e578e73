"""Drives procedures: sends their jobs to the workers, unless the result is already known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairhorizon.compare.execution.cache import EpisodeCache
from fairhorizon.compare.execution.jobs import Job, JobResult, Procedure, T, WorkerPool
from fairhorizon.compare.execution.queue import JobQueue
from fairhorizon.compare.execution.replays import Replays
from fairhorizon.compare.execution.reruns import Reruns


@dataclass
class _Task:
    procedure: Procedure[Any]
    keys: list[str] | None = None
    missing: set[str] = field(default_factory=set)
    result: Any = None


class Runner:
    """Runs each distinct job once, however many procedures ask for it.

    Attributes:
        warnings: (label, where it was raised) -> (category, message), for the first of each.
    """

    def __init__(self, pool: WorkerPool, cache: EpisodeCache) -> None:
        self._pool, self._cache, self._reruns = pool, cache, Reruns()
        self._known: dict[str, JobResult] = {}
        self._unbuilt: dict[str, JobResult] = {}
        self._queue, self._replays = JobQueue(), Replays()
        self._waiting: dict[str, list[_Task]] = {}
        self.warnings: dict[tuple[str, str], tuple[str, str]] = {}

    def run(
        self, procedures: Sequence[Procedure[T]], tick: Callable[[int], object] = int
    ) -> list[T]:
        """What each procedure returns. `tick` is told how many jobs are still to end.

        Raises `ReplayDiffers` if the provisional episodes cannot be trusted.
        """
        tasks = [_Task(procedure) for procedure in procedures]
        for task in tasks:
            self._advance(task)
        while self._waiting:
            tick(len(self._waiting))
            self._dispatch()
            for job, result in self._pool.collect() if self._waiting else ():
                self._receive(job, result)
        tick(0)
        return [task.result for task in tasks]

    def _receive(self, job: Job, result: JobResult) -> None:
        self._queue.end(job)
        if result.fault == "import":
            job.candidate.take_along(result.reason)
            self._queue.add(job)
            return
        released = self._replays.release(job, result)
        for held, stored in released:
            self._finish(held, stored)
        if released:
            return
        kept = self._reruns.settle(job, result)
        if kept is None:
            self._queue.add(job)
        else:
            self._cache.store(job, kept)
            self._finish(job, kept)

    def _dispatch(self) -> None:
        for replay in self._replays.start():
            self._queue.add(replay)
        while job := self._queue.next():
            refusal = self._unbuilt.get(job.candidate.key)
            if not (refusal or self._pool.offer(job)):
                return
            self._queue.start(job)
            if refusal:
                self._receive(job, refusal)

    def _advance(self, task: _Task) -> None:
        """Run a procedure until it ends or needs a result that is not known."""
        while not task.missing:
            reply: Any = None if task.keys is None else [self._known[key] for key in task.keys]
            try:
                jobs = task.procedure.send(reply)
            except StopIteration as stop:
                task.result = stop.value
                return
            task.keys = [self._request(job, task) for job in jobs]

    def _request(self, job: Job, task: _Task) -> str:
        key = job.key
        if key in self._known or key in task.missing:
            return key
        if key not in self._waiting:
            stored = self._cache.fetch(job)
            if stored is None:
                self._queue.add(job)
            elif self._cache.is_data(job.candidate) or self._replays.admit(job, stored):
                self._learn(key, job, stored.result)
                return key
        self._waiting.setdefault(key, []).append(task)
        task.missing.add(key)
        return key

    def _finish(self, job: Job, result: JobResult) -> None:
        key = job.key
        self._learn(key, job, result)
        for task in self._waiting.pop(key):
            task.missing.remove(key)
            self._advance(task)

    def _learn(self, key: str, job: Job, result: JobResult) -> None:
        self._known[key] = result
        if not result.built:
            self._unbuilt[job.candidate.key] = result
        label, sent = job.candidate.label, job.candidate.snapshot
        if sent.unsent:
            self.warnings[label, "unsent"] = "UserWarning", sent.warning
        for place, category, message in result.warnings:
            self.warnings.setdefault((label, place), (category, message))
