"""The time and memory of a study of 10,000 episodes, beside one of 1,000.

The methods cost next to nothing, so what is measured is the study itself: its workers, journal,
tables and statistics. Memory is the peak of this process and all its children together.
"""

import sys
import tempfile
import threading
import time
from contextlib import suppress

import psutil

import fairhorizon as fh

MOST_RATIO, MOST_BYTES = 12, 10**9


def measure(episodes):
    peak, finished = 0, threading.Event()

    def watch():
        nonlocal peak
        while not finished.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    methods = {"damper": lambda x: [-0.2 * x[1]], "Idle": fh.Idle()}
    with tempfile.TemporaryDirectory() as folder:
        fh.Study(fh.models.rotary_pendulum(), methods, starts=episodes // 2).run(folder)
        results = fh.Results.load(folder)
        results.verdict()
    seconds = time.perf_counter() - began
    finished.set()
    print(f"{len(results.episodes):6,} episodes: {seconds:5.1f} s, {peak / 1e6:.0f} MB")
    return seconds, peak


def main():
    measure(20)  # Pays for the imports, which would flatter the ratio.
    (short, _), (long, peak) = measure(1_000), measure(10_000)
    print(f"ten times the episodes took {long / short:.1f} times as long")
    return int(long > MOST_RATIO * short or peak > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
