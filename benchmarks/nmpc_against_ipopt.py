"""NMPC's plans beside IPOPT's, on the seeded random programs of tests/random_programs.py.

    python benchmarks/nmpc_against_ipopt.py [first seed] [count]

The programs have 2 to 6 states, every kind of constraint, and random units. Each gets two short
closed loops, so most plans are warm-started, while IPOPT solves each afresh, in units of 1.
"""

import sys
from pathlib import Path

import pandas as pd

import fairhorizon as fh

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from random_programs import HORIZON, RandomProgram

AS_GOOD = 1e-4  # of IPOPT's cost
KEPT = 1e-5  # of a constraint that varies by about 1


def main(first=1000, count=40):
    rows = []
    for seed in range(first, first + count):
        program = RandomProgram(seed)
        for restarts in (0, 3):
            method, program.random = fh.NMPC(HORIZON, restarts=restarts), RandomProgram(seed).random
            for status, excess, broken in program.trials(method, starts=2):
                solved = excess is not None
                rows.append(
                    {
                        "convex": program.convex,
                        "restarts": restarts,
                        "plans": 1,
                        "IPOPT solves": solved,
                        "as good": solved and broken <= KEPT and excess <= AS_GOOD,
                        "better": solved and broken <= KEPT and excess < -AS_GOOD,
                        "ok but broken": status == "ok" and broken > KEPT,
                        "worst excess": excess,
                    }
                )
    groups = pd.DataFrame(rows).groupby(["convex", "restarts"])
    print(groups.sum().assign(**{"worst excess": groups["worst excess"].max()}).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
