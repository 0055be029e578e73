"""For how long the machine kept a thread from running, as opposed to its own waiting.

Time off the CPU has three causes. The thread may sleep or wait on purpose, and that is the method's
own time. It may be ready while another program has the core, which Linux counts for each thread. Or
the process may be stopped, as by Ctrl-Z, and it is then sent SIGCONT when it goes on.

Other systems keep no such count. There, time off the CPU is put down to the machine if the thread
never waited of its own accord. Windows does not say even that, so nothing is noticed there.
"""

import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")
# A thread that wakes is counted as waiting until an idle core has roused itself. This allows for
# that with room to spare, and is still far below the milliseconds of another program's turn.
_WAKING_SECONDS = 1e-4
# The host of a virtual machine takes a little time from it always, which no rerun would avoid.
# Only a stall longer than this counts.
_STALL_SECONDS = 0.25

_resumptions = 0


class Disturbance(NamedTuple):
    """Of `elapsed` seconds, the machine took `seconds`; `paused` if it stopped the process."""

    seconds: float = 0.0
    elapsed: float = 0.0
    paused: bool = False

    @property
    def share(self) -> float:
        return self.seconds / self.elapsed if self.seconds else 0.0


class Reading(NamedTuple):
    """The calling thread's counters. None where the system has no such count.

    Attributes:
        clock, cpu, queued: seconds in all, on a core, and ready but waiting for one.
        waits: how often it has given up its core of its own accord.
    """

    clock: float
    cpu: float
    queued: float | None
    waits: int | None
    resumptions: int


def notice_pauses() -> None:
    """Count this process's pauses from now on. Call it from the main thread."""

    def count(*_: object) -> None:
        global _resumptions
        _resumptions += 1

    if sys.platform != "win32":
        signal.signal(signal.SIGCONT, count)
        signal.siginterrupt(signal.SIGCONT, False)


def read() -> Reading:
    """The counters now."""
    waits = None
    if sys.platform != "win32":
        import resource

        waits = resource.getrusage(
            getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
        ).ru_nvcsw
    try:
        queued = 1e-9 * int(_SCHEDULER_STATISTICS.read_bytes().split()[1])
    except OSError:
        queued = None
    return Reading(time.perf_counter(), time.thread_time(), queued, waits, _resumptions)


def between(before: Reading, after: Reading) -> Disturbance:
    """What the machine took between two readings."""
    elapsed = after.clock - before.clock
    off_cpu = max(0.0, elapsed - (after.cpu - before.cpu))
    if after.resumptions > before.resumptions:
        return Disturbance(off_cpu, elapsed, paused=True)
    if before.waits is None or after.waits is None:
        return Disturbance(0.0, elapsed)
    waits = after.waits - before.waits
    if before.queued is None or after.queued is None:
        return Disturbance(0.0 if waits else off_cpu, elapsed)
    queued = after.queued - before.queued
    if not waits and off_cpu - queued > max(_STALL_SECONDS, elapsed / 2):
        return Disturbance(off_cpu, elapsed, paused=True)
    return Disturbance(min(max(0.0, queued - waits * _WAKING_SECONDS), off_cpu), elapsed)
