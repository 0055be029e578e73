"""The wait before a first result: the README's example, each method's build, and the command line.

    python benchmarks/first_run.py

Each runs in a new process, first with an empty cache and then with what that run left in it.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from manual import README, examples

METHODS = ("RefinedSOPC", "ILQR", "SOPC", "OPC", "MPPI", "CEM", "NMPC", "LQR")
BUILD = "import fairhorizon as fh; fh.{}().build(fh.models.rotary_pendulum())"
COMMANDS = {"--help": 0, "list": 0, "compare rotary-pendlum": 1}  # each with its exit code


def seconds(arguments, folder, expected=0):
    """The wall time of Python with these arguments, working in `folder` and caching there."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["FAIRHORIZON_CACHE"] = str(Path(folder, "cache"))
    with tempfile.TemporaryDirectory(dir=folder) as work:  # so that no study is resumed
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments], cwd=work, env=environment, capture_output=True, text=True
        )
        elapsed = time.perf_counter() - began
    if done.returncode != expected:
        raise RuntimeError(done.stderr)
    return elapsed


def print_cold_and_warm(name, code):
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (seconds(["-c", code], folder) for _ in range(2))
    print(f"| {name} | {cold:.1f} | {warm:.1f} |", flush=True)


def main():
    print("| seconds, with imports | empty cache | full cache |\n|---|---|---|")
    print_cold_and_warm("the README's example", examples(README)[0])
    for method in METHODS:
        print_cold_and_warm(f"building {method} for the rotary pendulum", BUILD.format(method))

    print("\n| command | seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for command, code in COMMANDS.items():
            arguments = ["-m", "fairhorizon", *command.split()]
            least = min(seconds(arguments, folder, code) for _ in range(5))
            print(f"| `fairhorizon {command}` | {least:.2f} |")


if __name__ == "__main__":
    main()
