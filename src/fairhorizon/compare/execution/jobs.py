"""The unit of work in a study, which is one episode, and procedures made of such jobs."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from fairhorizon.compare.execution import content
from fairhorizon.controller import Method
from fairhorizon.loop.episode import Episode

T = TypeVar("T")


class Contender:
    """A method with fixed settings, and the label under which its warnings are shown."""

    def __init__(self, method: Method, label: str) -> None:
        self.method, self.label = method, label
        self.key = content.fingerprint(method)

    @cached_property
    def pickled(self) -> bytes:
        return content.dumps(self.method)


class Run(NamedTuple):
    """What an episode depends on, besides the problem, the plant and the method."""

    start: tuple[float, ...]
    seed: int
    steps: int
    deadline: float | None = None


class Job(NamedTuple):
    """One episode. `timeout` limits it, and `patience` the first calls to a new controller."""

    contender: Contender
    run: Run
    timeout: float
    patience: float

    @property
    def order(self) -> "Order":
        return Order(self.contender.key, self.contender.pickled, *self[1:])


class Order(NamedTuple):
    """A job as it travels to a worker."""

    key: str
    method: bytes
    run: Run
    timeout: float
    patience: float


Fault: TypeAlias = Literal["", "unsupported", "unbuilt", "raised", "hung", "crashed"]


@dataclass(frozen=True)
class Outcome:
    """What a job gave: an episode, or else a `fault` and its `reason` in words.

    Attributes:
        warnings: each as (where it was raised, its category, its message).
    """

    episode: Episode | None = None
    fault: Fault = ""
    reason: str = ""
    build_seconds: float = 0.0
    warnings: Sequence[tuple[str, str, str]] = ()

    @property
    def built(self) -> bool:
        return self.fault not in ("unsupported", "unbuilt")


class Pool(Protocol):
    """Workers on one kind of machine, which `machine` describes. `size` jobs run at once."""

    machine: dict[str, str]
    size: int

    def offer(self, job: Job) -> bool:
        """Start `job`, unless no worker is free."""

    def collect(self) -> Iterator[tuple[Job, Outcome]]:
        """The jobs that have ended, after a short wait for one."""

    def close(self) -> None:
        """Stop all work."""


Procedure: TypeAlias = Generator[list[Job], list[Outcome], T]
"""Yields the jobs that it needs next and is sent their outcomes, so many can share the workers."""


def outcomes_of(jobs: list[Job]) -> Procedure[list[Outcome]]:
    """The procedure that runs `jobs` and no more."""
    return (yield jobs)


def together(procedures: Sequence[Procedure[T]]) -> Procedure[list[T]]:
    """Run `procedures` side by side, and return what each returns."""
    results: list[Any] = [None] * len(procedures)
    replies: dict[int, Any] = dict.fromkeys(range(len(procedures)))
    while replies:
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = procedures[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        outcomes = iter((yield [job for jobs in asked.values() for job in jobs]))
        replies = {index: [next(outcomes) for _ in jobs] for index, jobs in asked.items()}
    return results
