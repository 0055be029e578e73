"""What becomes of worker processes, and of those that they start."""

import os
import signal
import subprocess
import sys
import time

import pytest

import fairhorizon as fh
from study_tools import alive, launch, logged, row, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")

COMPILES = """
import signal, subprocess
signal.signal(signal.SIGINT, signal.default_int_handler)
class Compiles:
    def build(self, problem):
        subprocess.run(["sh", "-c", "sleep 100 & echo $! compiling > log; wait"])
fh.Study(line(), [Compiles()]).run(workers=1)
"""


def test_a_hung_worker_does_not_outlive_a_killed_parent(tmp_path):
    with launch(tmp_path, "fh.Study(line(), [Faulty(log='log')], starts=[-2]).run()") as parent:
        try:
            wait_until(lambda: logged(tmp_path / "log"))
        finally:
            parent.kill()
    wait_until(lambda: not alive(logged(tmp_path / "log")[0][0]), seconds=20)


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["Ctrl-C", "a notebook's interrupt", "kill -9"],
)
def test_a_stopped_study_leaves_no_compiler_running(tmp_path, send, number):
    with launch(tmp_path, COMPILES, start_new_session=True, stderr=subprocess.DEVNULL) as study:
        try:
            wait_until(lambda: logged(tmp_path / "log"))
        finally:
            send(study.pid, number)
    wait_until(lambda: not alive(logged(tmp_path / "log")[0][0]), seconds=20)


def test_a_pause_is_neither_planning_time_nor_a_hang(tmp_path):
    body = "fh.Study(line(), [Gain(log='log', pause=0.1)], timeout=3.5).run('out', workers=1)"
    with launch(tmp_path, body, start_new_session=True) as study:
        wait_until(lambda: logged(tmp_path / "log"))
        os.killpg(study.pid, signal.SIGSTOP)
        time.sleep(4)
        os.killpg(study.pid, signal.SIGCONT)
    found = row(fh.Results.load(tmp_path / "out"), "Gain")
    assert found.lost_episodes == 0
    assert found.max_seconds < 2
