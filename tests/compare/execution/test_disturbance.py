import os
import subprocess
import sys
import time

import pytest

from fairhorizon.compare.execution import disturbance
from fairhorizon.compare.execution.disturbance import Reading


@pytest.mark.parametrize(
    ("after", "seconds", "paused"),
    [
        (Reading(3, cpu=1, queued=2, waits=0, resumptions=0), 2, False),  # shares its core
        (Reading(3, cpu=1, queued=0.04, waits=1000, resumptions=0), 0, False),  # sleeps
        (Reading(3, cpu=2.4, queued=0, waits=0, resumptions=0), 0, False),  # has a noisy host
        (Reading(3, cpu=1, queued=0, waits=0, resumptions=0), 2, True),  # has a host that stalls
        (Reading(3, cpu=1, queued=0, waits=1, resumptions=1), 2, True),  # is stopped
        (Reading(3, cpu=1, queued=None, waits=0, resumptions=0), 2, False),  # macOS
        (Reading(3, cpu=1, queued=None, waits=5, resumptions=0), 0, False),
        (Reading(3, cpu=1, queued=None, waits=None, resumptions=0), 0, False),  # Windows
    ],
)
def test_only_what_the_machine_took_counts(after, seconds, paused):
    assert disturbance.between(Reading(0, 0, 0, 0, 0), after) == (seconds, 3, paused)


def test_sleeping_is_no_disturbance():
    before = disturbance.read()
    time.sleep(0.5)
    assert disturbance.between(before, disturbance.read()).share < 0.1


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity masks")
def test_another_program_on_the_core_is_noticed():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            before = disturbance.read()
            while time.thread_time() < before.cpu + 0.2:
                pass
            found = disturbance.between(before, disturbance.read())
        finally:
            rival.kill()
            os.sched_setaffinity(0, allowed)
    assert found.share > 0.25
