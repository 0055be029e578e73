"""Workers on many machines, through `dask.distributed`.

A Dask worker only supervises: each episode runs in a sandbox of its own beneath it, so that a
solver that hangs or crashes there costs one episode, as it does on one machine.
"""

import functools
import multiprocessing
import os
import socket
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from fairhorizon.compare.execution import worker
from fairhorizon.compare.execution.jobs import Job, Order, Outcome
from fairhorizon.compare.execution.pool import Sandbox, cores

try:
    import distributed
except ImportError:
    raise ImportError('a scheduler needs Dask: run `pip install "dask[distributed]"`') from None

_ATTEMPTS = 3
_ROLL_CALL_SECONDS = 1.0

# On a Dask worker: each study's sandboxes, by seat.
_sandboxes: dict[str, dict["_Seat", Sandbox]] = {}


class _Seat(NamedTuple):
    address: str
    number: int


class _Host(NamedTuple):
    """What a Dask worker says of itself. `cpus` are those that it may run on."""

    name: str
    machine: dict[str, str]
    cpus: frozenset[int]
    cores: int
    threads: int


class ClusterPool:
    """A `Pool` of the Dask workers on one kind of machine: `preferred`, or the most plentiful."""

    def __init__(
        self, scene: bytes, workers: int | None, scheduler: Any, preferred: dict[str, str] | None
    ) -> None:
        if not isinstance(scheduler, str | distributed.Client):
            raise TypeError(
                f"scheduler must be a dask.distributed.Client or an address, not {scheduler!r}"
            )
        self._owned = isinstance(scheduler, str)
        connect: Any = distributed.Client
        client: Any = connect(scheduler, set_as_default=False) if self._owned else scheduler
        self._client = client
        self._scene, self._most, self._study = scene, workers, uuid.uuid4().hex
        self._hosts: dict[str, _Host] = {}
        self._busy: dict[_Seat, tuple[Job, Any, int]] = {}
        self._orphans: list[tuple[Job, int]] = []
        self._news = threading.Event()
        self._client.wait_for_workers(1)
        self._survey()
        kinds = [host.machine for host in self._hosts.values()]
        self.machine = preferred if preferred in kinds else max(kinds, key=kinds.count)
        if others := sum(kind != self.machine for kind in kinds):
            warnings.warn(
                f"{others} of {len(kinds)} Dask workers stay idle: their CPU, compiler or "
                f"libraries differ from {self.machine}, so their times could not be compared",
                stacklevel=4,
            )
        self._seats = self._seating()
        self.size = len(self._seats)

    def offer(self, job: Job) -> bool:
        return not self._orphans and self._submit(job, attempt=1)

    def collect(self) -> Iterator[tuple[Job, Outcome]]:
        self._news.wait(_ROLL_CALL_SECONDS)
        self._news.clear()
        if time.monotonic() > self._surveyed + _ROLL_CALL_SECONDS:
            self._survey()
            self._seats = self._seating()
        for seat, (job, future, attempt) in list(self._busy.items()):
            if future.done() or seat.address not in self._hosts:
                del self._busy[seat]
                if outcome := self._fetch(seat, future):
                    yield job, outcome
                elif attempt == _ATTEMPTS:
                    reason = f"its Dask worker was lost {_ATTEMPTS} times"
                    yield job, Outcome(fault="raised", reason=reason)
                else:  # Losing a machine is no fault of the method's, so try another.
                    self._orphans.append((job, attempt + 1))
        while self._orphans and self._submit(*self._orphans[-1]):
            self._orphans.pop()

    def close(self) -> None:
        with suppress(OSError):  # The scheduler may be what went wrong.
            self._client.cancel([future for _, future, _ in self._busy.values()])
            self._client.run(_dismiss, self._study, on_error="ignore")
        if self._owned:
            self._client.close()

    def _fetch(self, seat: _Seat, future: Any) -> Outcome | None:
        """The outcome, or None if it went with its worker. Dask would wait for that to return."""
        while seat.address in self._hosts:
            try:
                outcome: Outcome = future.result(timeout=_ROLL_CALL_SECONDS)
                return outcome
            except distributed.KilledWorker:
                break
            except TimeoutError:
                self._survey()
        future.cancel()
        return None

    def _submit(self, job: Job, attempt: int) -> bool:
        free = (s for s in self._seats if s not in self._busy and s.address in self._hosts)
        if (seat := next(free, None)) is None:
            return False
        work = functools.partial(_work, self._study, seat, self._scene, job.order)
        future = self._client.submit(work, workers=[seat.address], key=f"episode-{uuid.uuid4()}")
        future.add_done_callback(lambda _: self._news.set())
        self._busy[seat] = job, future, attempt
        return True

    def _survey(self) -> None:
        """Note the workers that have come and gone."""
        threads = self._client.nthreads()
        self._hosts = {address: host for address, host in self._hosts.items() if address in threads}
        if new := [address for address in threads if address not in self._hosts]:
            for address, host in self._client.run(
                _describe, workers=new, on_error="return"
            ).items():
                if not isinstance(host, Exception):
                    self._hosts[address] = host._replace(threads=threads[address])
                elif not isinstance(host, OSError):
                    raise RuntimeError(f"the Dask worker at {address} cannot run studies: {host}")
        self._surveyed = time.monotonic()

    def _seating(self) -> list[_Seat]:
        """A seat for each thread, but no more than there are cores under those threads."""
        hosts = {a: host for a, host in self._hosts.items() if host.machine == self.machine}
        taken: dict[tuple[str, frozenset[int]], int] = defaultdict(int)
        seats = []
        for number in range(max((host.threads for host in hosts.values()), default=0)):
            for address, host in hosts.items():
                if number < host.threads and taken[host.name, host.cpus] < host.cores:
                    taken[host.name, host.cpus] += 1
                    seats.append(_Seat(address, number))
        return seats[: self._most]


def _describe() -> _Host:
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return _Host(socket.gethostname(), worker.machine(), frozenset(cpus), cores(), threads=0)


def _work(study: str, seat: _Seat, scene: bytes, order: Order) -> Outcome:
    # Dask starts its workers as daemons, which may have no children. Ours end when it does.
    multiprocessing.current_process().daemon = False
    sandbox = _sandboxes.setdefault(study, {}).setdefault(seat, Sandbox(scene))
    sandbox.start(order)
    while (outcome := sandbox.poll(0.1)) is None:
        pass
    return outcome


def _dismiss(study: str) -> None:
    for sandbox in _sandboxes.pop(study, {}).values():
        sandbox.close()
