"""The order in which waiting jobs start: one that repeats little building and compiling."""

from collections import Counter, deque

from fairhorizon.compare.execution.jobs import Job


class JobQueue:
    """Jobs that wait for a worker. Workers share a method only when there is no other work."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[Job]] = {}
        self._running_keys: Counter[str] = Counter()
        self._running_kinds: Counter[type] = Counter()
        self._freed: list[str] = []  # What each worker that has become free has built.

    def add(self, job: Job) -> None:
        self._queues.setdefault(job.candidate.key, deque()).append(job)

    def next(self) -> Job | None:
        """The job that should start now, if any waits."""
        for key in self._freed:
            if queue := self._queues.get(key):
                return queue[0]

        def crowding(job: Job) -> tuple[int, int]:
            candidate = job.candidate
            return self._running_keys[candidate.key], self._running_kinds[type(candidate.method)]

        return min((queue[0] for queue in self._queues.values()), key=crowding, default=None)

    def start(self, job: Job) -> None:
        """Take out the job that `next` gave."""
        key = job.candidate.key
        self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        if self._freed:
            self._freed.remove(key if key in self._freed else self._freed[0])
        self._count(job, 1)

    def end(self, job: Job) -> None:
        self._freed.append(job.candidate.key)
        self._count(job, -1)

    def _count(self, job: Job, change: int) -> None:
        self._running_keys[job.candidate.key] += change
        self._running_kinds[type(job.candidate.method)] += change
