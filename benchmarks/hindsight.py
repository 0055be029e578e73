"""How near Hindsight comes, with no entrants to start from, to a search three times as long.

python benchmarks/hindsight.py [PLANT ...]

The longer search has other random numbers. The shortfall is a regret: a share of the way from the
better of the two down to doing nothing, summed over the starts.
"""

import sys
import time

import numpy as np

import fairhorizon as fh
from fairhorizon.models.description.starts import scored_starts

STARTS = 3


def returns(problem, method, seed=0):
    starts = scored_starts(problem.model, STARTS)
    episodes = [fh.simulate(problem, method, start=start, seed=seed) for start in starts]
    return np.array([episode.discounted_return for episode in episodes])


def main(names):
    print("| plant | shortfall | CPU seconds an episode |\n|---|---|---|")
    for name in names:
        problem = fh.models.CATALOGUE[name]()
        longer = returns(problem, fh.Hindsight(rounds=9), seed=1)  # This also compiles.
        began = time.process_time()
        usual = returns(problem, fh.Hindsight())
        seconds = (time.process_time() - began) / STARTS
        best = np.maximum(usual, longer)
        shortfall = (best - usual).sum() / (best - returns(problem, fh.Idle())).sum()
        print(f"| {name} | {shortfall:.3%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    apart = {*fh.models.OPTIMA, *fh.models.BEST_KNOWN}
    main(sys.argv[1:] or [name for name in fh.models.CATALOGUE if name not in apart])
