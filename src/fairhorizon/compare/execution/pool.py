"""Worker processes on this machine, each of which can hang or crash without harm to the rest."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import loky
from loky.backend import get_context

from fairhorizon.compare.execution import worker
from fairhorizon.compare.execution.jobs import Fault, Job, Order, Outcome

_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in _LIBRARIES} | {"VECLIB_MAXIMUM_THREADS": "1"}
_START_TIMEOUT = 600.0
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


def cores() -> int:
    """The physical cores that this process may use. Two threads of one core disturb each other."""
    return int(min(loky.cpu_count(), loky.cpu_count(only_physical_cores=True)))


class Sandbox:
    """One worker process, started when it is first needed and again after it is lost.

    Attributes:
        key: that of the method that it was last given, and so has built.
    """

    def __init__(self, scene: bytes) -> None:
        self._scene = scene
        self._process: Any = None
        self.connection: Any = None
        self.key = ""

    def start(self, order: Order) -> None:
        """Begin `order`. `poll` gives its outcome."""
        if self._process is None or not self._process.is_alive():
            self._spawn()
        self._begin("starting", _START_TIMEOUT)
        self.key = order.key
        with suppress(ConnectionError):  # `poll` finds that the process is gone.
            self.connection.send(order)

    def poll(self, seconds: float = 0.0) -> Outcome | None:
        """The outcome, if it is ready within `seconds`. A process past its time is killed."""
        try:
            while self.connection.poll(seconds):
                if isinstance(message := self.connection.recv(), Outcome):
                    return message
                self._begin(*message)
        except (EOFError, ConnectionError):
            self._process.join(5)
            code = self._process.exitcode
            if code in (-_KILL, -signal.SIGTERM):  # By a user or a batch system, so worth a retry.
                return self._lose("raised", f"was stopped from outside ({_cause(code)})")
            return self._lose("crashed", f"crashed ({_cause(code)})")
        if time.monotonic() > self._began + self._allowed:
            return self._lose("hung", f"was killed after {self._allowed:g} s")
        return None

    def close(self) -> None:
        """Kill the process."""
        if self._process is not None:
            if self._process.is_alive():
                os.kill(self._process.pid, _KILL)
            self._process.join()
            self.connection.close()
        self._process, self.key = None, ""

    def _spawn(self) -> None:
        self.close()
        context = get_context("loky")
        self.connection, theirs = context.Pipe()
        process = context.Process(target=worker.serve, args=(theirs, os.getpid()), env=_ONE_THREAD)
        process.start()
        self._process = process
        theirs.close()
        with suppress(ConnectionError):
            self.connection.send_bytes(self._scene)

    def _begin(self, stage: str, seconds: float) -> None:
        self._stage, self._began, self._allowed = stage, time.monotonic(), seconds

    def _lose(self, fault: Fault, what: str) -> Outcome:
        self.close()
        if self._stage == "starting":
            raise RuntimeError(f"a worker process {what} before it could take work")
        fault = "unbuilt" if self._stage == "building" else fault
        return Outcome(fault=fault, reason=f"the worker {what}")


class LocalPool:
    """A `Pool` of sandboxes on this machine."""

    def __init__(self, scene: bytes, workers: int | None) -> None:
        self.machine = worker.machine()
        self.size = min(workers or cores(), cores())
        self._free = [Sandbox(scene) for _ in range(self.size)]
        self._busy: dict[Sandbox, Job] = {}

    def offer(self, job: Job) -> bool:
        if not self._free:
            return False
        sandbox = max(self._free, key=lambda s: (s.key == job.contender.key, bool(s.key)))
        self._free.remove(sandbox)
        self._busy[sandbox] = job
        sandbox.start(job.order)
        return True

    def collect(self) -> Iterator[tuple[Job, Outcome]]:
        wait([sandbox.connection for sandbox in self._busy], timeout=0.1)
        for sandbox in list(self._busy):
            if (outcome := sandbox.poll()) is not None:
                self._free.append(sandbox)
                yield self._busy.pop(sandbox), outcome

    def close(self) -> None:
        for sandbox in (*self._free, *self._busy):
            sandbox.close()


def _cause(code: int | None) -> str:
    return signal.strsignal(-code) or "a signal" if code and code < 0 else f"exit code {code}"
