"""Regret against a long offline search, on both pendulums, from 100 starts.

    python benchmarks/regret.py [FOLDER]

One study tunes every method for 1 and 10 ms a step. Another runs defaults at 1 ms, with parts of
RefinedSOPC taken away. A second run resumes from FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

import fairhorizon as fh

STARTS, OFFLINE_BUDGET, OFFLINE_SEEDS = 100, 3_000_000, 2
RIVALS = ["SOPC", "CEM", "MPPI", "NMPC", "NMPC, smoothed"]
DEFAULTS = {
    "RefinedSOPC": fh.RefinedSOPC(),
    "without the tree": fh.RefinedSOPC(tree_share=0),
    "without memory": fh.RefinedSOPC(memory=False),
    "without derivatives": fh.RefinedSOPC(derivatives=False),
    "ILQR": fh.ILQR(),
    "ILQR, one start": fh.ILQR(starts=1),
    "CEM": fh.CEM(),
    "MPPI": fh.MPPI(),
}


def best_known(problem, starts):
    """The best of several searches over each whole episode. The studies' own returns join these."""
    best = np.full(len(starts), -np.inf)
    for kind in (fh.RefinedSOPC, fh.ILQR):
        controller = kind(OFFLINE_BUDGET, horizon=problem.steps).build(problem)
        for number, start in enumerate(starts):
            for seed in range(OFFLINE_SEEDS):
                controller.reset(seed)
                plan = controller.plan(start)
                assert len(plan.inputs) == problem.steps
                best[number] = max(best[number], plan.value)
    return best


def show(results, best):
    table = results.summary(best_known=best).query("role == 'timed'")
    print("\n| method | target (ms) | mean (ms) | regret (%) | note |\n|---|---|---|---|---|")
    for row in table.sort_values(["target_seconds", "regret"]).itertuples():
        regret = f"{row.regret:.2%} [{row.regret_low:.2%}, {row.regret_high:.2%}]".replace("%", "")
        times = f"{1e3 * row.target_seconds:g} | {1e3 * row.mean_seconds:.2f}"
        print(f"| {row.method} | {times} | {regret} | {row.note} |")
    return table


def judge(results, table):
    differences = results.differences()
    for target, rows in table.groupby("target_seconds"):
        regret = rows.set_index("method")["regret"]
        rival = regret[regret.index.isin(RIVALS)].idxmin()
        pair = differences[
            differences[["method", "versus"]].isin(["RefinedSOPC", "ILQR"]).all(axis=1)
        ]
        pair = pair[pair["target_seconds"] == target].iloc[0]
        share = regret["RefinedSOPC"] / regret[rival]
        print(
            f"At {1e3 * target:g} ms RefinedSOPC has {share:.2f} of "
            f"{rival}'s regret (target: 0.5). {pair['method']} less {pair['versus']}: "
            f"[{pair['low']:.1e}, {pair['high']:.1e}], {pair['verdict']}."
        )


def main(folder):
    for problem in (fh.models.rotary_pendulum(), fh.models.deadzone_pendulum()):
        kinds = fh.RefinedSOPC, fh.ILQR, fh.SOPC, fh.CEM, fh.MPPI, fh.NMPC
        methods = {kind.__name__: kind() for kind in kinds}
        if problem.name == "deadzone-pendulum":
            methods["NMPC, smoothed"] = fh.OnModel(fh.NMPC(), fh.smooth(problem, 0.1))
        study = fh.Study(problem, methods, seconds_per_step=[1e-3, 1e-2], starts=STARTS)
        tuned = study.run(folder / f"{problem.name}-tuned")
        plain = fh.Study(problem, DEFAULTS, seconds_per_step=[1e-3], starts=STARTS, trials=0)
        untuned = plain.run(folder / f"{problem.name}-defaults")
        found = [r.episodes.groupby("start")["discounted_return"].max() for r in (tuned, untuned)]
        best = np.max([best_known(problem, study.starts), *found], axis=0)
        print(f"\n{problem.name}, tuned")
        judge(tuned, show(tuned, best))
        print(f"\n{problem.name}, at the defaults")
        show(untuned, best)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "results/regret"))
