"""RefinedSOPC with no tuning, against the best tuned method on each plant, at 10 ms a step.

fairhorizon suite -t 0.01 --out FOLDER && python benchmarks/catalogue.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import fairhorizon as fh

SECONDS, POINTS = 1e-2, 0.01


def highest(results):
    """Each start's best return, among the episodes that keep the constraints."""
    episodes = results.episodes
    kept = episodes["discounted_return"].where(episodes["total_violation"] == 0)
    return kept.groupby(episodes["start"]).max()


def main(folder):
    print("| plant | RefinedSOPC | best other method | its regret |\n|---|---|---|---|")
    close = 0
    apart = {*fh.models.OPTIMA, *fh.models.BEST_KNOWN}
    plants = {name: plant for name, plant in fh.models.CATALOGUE.items() if name not in apart}
    for name, plant in plants.items():
        suite = fh.Results.load(folder / name)
        starts = suite.manifest["starts"]
        study = fh.Study(
            plant(), [fh.RefinedSOPC()], seconds_per_step=[SECONDS], starts=starts, trials=0
        )
        untuned = study.run(folder / name / "untuned")
        best = np.fmax(highest(suite), highest(untuned))
        ours = untuned.summary(best_known=best).set_index("method").loc["RefinedSOPC"]
        others = suite.summary(best_known=best).query("ranked and method != 'RefinedSOPC'")
        others = others[others["target_seconds"].fillna(SECONDS) == SECONDS]
        # Where doing nothing diverges there is no regret, and the suite too shows the gap.
        gap = "regret" if others["regret"].notna().any() else "excess_cost"
        rival = others.loc[others[gap].idxmin()]
        close += ours["ranked"] and ours[gap] - rival[gap] <= POINTS
        cell = f"{ours[gap]:.2%}" if ours["ranked"] else f"not ranked: {ours['note']}"
        print(f"| {name} | {cell} | {rival['method']} | {rival[gap]:.2%} |")
    print(f"\nWithin one point on {close} of {len(plants)} plants.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
