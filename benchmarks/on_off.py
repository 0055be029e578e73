"""Every method against dynamic programming, on the thermostat and on random on/off plants.

    python benchmarks/on_off.py [PLANTS]

Methods run at their defaults. A cost is compared with that of the dynamic programme's own policy.
"""

import sys
from pathlib import Path

import numpy as np

import fairhorizon as fh

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from on_off_problems import dynamic_programme, on_off_problem

METHODS = [fh.RefinedSOPC(), fh.SOPC(), fh.ValueIteration(), fh.ILQR(), fh.NMPC()]
METHODS += [fh.CEM(), fh.MPPI(), fh.LQR()]
GOALS = {"RefinedSOPC": 0.005, "NMPC": 0.05}
POINTS = 40_000


def main(count):
    problems = [fh.models.thermostat(), *map(on_off_problem, range(count))]
    least = np.array([dynamic_programme(problem, POINTS)[1] for problem in problems])
    print(
        "| method | thermostat (%) | random: median (%) | worst (%) | broke a limit | µs a step |"
    )
    print("|---|---|---|---|---|---|")
    missed = []
    for method in METHODS:
        episodes = [fh.simulate(problem, method) for problem in problems]
        excess = -np.array([episode.discounted_return for episode in episodes]) / least - 1
        broken = sum(episode.violation > 0 for episode in episodes)
        seconds = np.median([episode.seconds for episode in episodes])
        shares = (f"{100 * e:.2f}" for e in (excess[0], np.median(excess[1:]), excess[1:].max()))
        print(
            f"| {method.label} | {' | '.join(shares)} | {broken} | {1e6 * seconds:.0f} |",
            flush=True,
        )
        if method.label in GOALS and (broken or excess.max() > GOALS[method.label]):
            missed.append(method.label)
    print(f"\nMissed their goal: {', '.join(missed) or 'none'}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 24))
