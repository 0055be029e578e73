"""RefinedSOPC, ILQR and NMPC at their defaults, against IPOPT, on random convex problems.

    python benchmarks/random_convex.py [COUNT] [METHOD ...]

The family is that of tests/convex_problems.py. A problem counts as solved if the closed loop has
at most 1% regret and keeps its constraints. Budgets are fixed, so a busy machine changes nothing.
Nearly all the time goes into compiling the problems: some seconds each.
"""

import sys
from pathlib import Path

import numpy as np

import fairhorizon as fh

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from convex_problems import convex_case

TARGET = 0.95


def main(count, names):
    rows = {name: [] for name in names}
    for seed in range(count):
        case = convex_case(seed)
        for name, found in rows.items():
            episode = fh.simulate(case.problem, getattr(fh, name)())
            found.append((case.solved_by(episode), case.regret(episode), case.excess(episode)))
            print(seed, name, *found[-1], file=sys.stderr)
    print("| method | solved | median regret | worst regret | worst excess | target of 95% |")
    print("|---|---|---|---|---|---|")
    for name, found in rows.items():
        solved, regret, excess = np.transpose(found)
        figures = f"{np.median(abs(regret)):.0e} | {regret.max():.2%} | {excess.max():.0e}"
        met = "met" if solved.mean() >= TARGET else "missed"
        print(f"| {name} | {solved.sum():.0f} of {count} | {figures} | {met} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or ["RefinedSOPC", "ILQR", "NMPC"])
