"""What runs inside a worker process: build a controller, warm it up, time an episode."""

import ctypes
import dataclasses
import faulthandler
import gc
import os
import pickle
import platform
import signal
import sys
import time
import warnings
from collections.abc import Callable
from importlib import metadata
from multiprocessing.connection import Connection

from fairhorizon import __version__
from fairhorizon.compare.execution import content
from fairhorizon.compare.execution.jobs import Fault, Order, Outcome, Run
from fairhorizon.controller import Controller, Unsupported
from fairhorizon.loop.episode import Episode, run_episode

BUILD_TIMEOUT = 3600.0
_GRACE = 30.0
_PR_SET_PDEATHSIG = 1


def machine() -> dict[str, str]:
    """All that times depend on here. Times are only ever compared where this is equal."""
    from fairhorizon.codegen.build import toolchain  # Workers of plain methods need no LLVM.

    return {
        **toolchain(),
        "system": platform.system(),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("casadi", "numba", "numpy")},
        "fairhorizon": f"{__version__} {content.package_digest()[:8]}",
    }


def serve(connection: Connection, parent: int) -> None:
    """Take the pickled problem and plant, and then answer orders until the parent goes.

    Before each stage of an order, the parent is sent (its name, the seconds that it may take).
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            return

    def begin(stage: str, seconds: float) -> None:
        # This watchdog needs no GIL, so it ends a hung solver even where the parent is gone.
        faulthandler.dump_traceback_later(seconds + _GRACE, exit=True)
        connection.send((stage, seconds))

    try:
        desk = _Desk(connection.recv_bytes(), begin)
        while True:
            outcome = desk.answer(connection.recv())
            faulthandler.cancel_dump_traceback_later()
            sys.stdout.flush()
            connection.send(outcome)
    except (EOFError, ConnectionError):
        return


class _Desk:
    """Keeps the latest controller, since a method's episodes come one after another."""

    def __init__(self, scene: bytes, begin: Callable[[str, float], None]) -> None:
        self._problem, self._plant = pickle.loads(scene)
        self._begin = begin
        self._controller: Controller | None = None
        self._key, self._build_seconds, self._warm = "", 0.0, False

    def answer(self, order: Order) -> Outcome:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            outcome = self._attempt(order)
        told = {f"{w.filename}:{w.lineno}": w for w in caught}
        return dataclasses.replace(
            outcome,
            build_seconds=self._build_seconds,
            warnings=[(place, _category(w), str(w.message)) for place, w in told.items()],
        )

    def _attempt(self, order: Order) -> Outcome:
        try:
            if order.key != self._key:
                self._build(order)
        except Unsupported as error:
            return Outcome(fault="unsupported", reason=str(error))
        except Exception as error:
            return _failure("unbuilt", error)
        try:
            if not self._warm:
                self._warm_up(order)
            self._begin("running", order.timeout)
            return Outcome(self._run(order.run))
        except Exception as error:
            return _failure("raised", error)

    def _build(self, order: Order) -> None:
        self._begin("building", max(BUILD_TIMEOUT, order.timeout))
        self._controller, self._key, self._build_seconds, self._warm = None, "", 0.0, False
        gc.collect()
        method = pickle.loads(order.method)
        began = time.perf_counter()
        self._controller = method.build(self._problem)
        self._key, self._build_seconds = order.key, time.perf_counter() - began

    def _warm_up(self, order: Order) -> None:
        """The first call pays for lazy compiling and fresh memory, which is offline work."""
        self._begin("running", order.patience)
        began = time.perf_counter()
        self._run(order.run._replace(steps=1))
        self._build_seconds += time.perf_counter() - began
        self._warm = True
        if not gc.get_freeze_count():
            # Else a full collection walks every imported library, inside somebody's plan call.
            gc.freeze()

    def _run(self, run: Run) -> Episode:
        assert self._controller is not None
        return run_episode(self._problem, self._controller, plant=self._plant, **run._asdict())


def _failure(fault: Fault, error: Exception) -> Outcome:
    return Outcome(fault=fault, reason=f"{type(error).__name__}: {error}")


def _category(warning: warnings.WarningMessage) -> str:
    """The nearest built-in class: the parent may not be able to import another."""
    return next(kind.__name__ for kind in warning.category.__mro__ if kind.__module__ == "builtins")
