"""NMPC against do-mpc on the constrained stirred tank: the same steps, objective and horizon.

    pip install do-mpc && python benchmarks/nmpc_against_do_mpc.py

do-mpc runs as it ships: IPOPT on CasADi's interpreter, warm-started, at a tolerance of 1e-8.
A second row gives it NMPC's tolerance. Times are means over the episode, first step included,
each step at its fastest of a few interleaved runs.
"""

import runpy
from pathlib import Path

import numpy as np

import fairhorizon as fh

HORIZON, RUNS = 20, 5
MOST_COST, MOST_TIME = 1.01, 1 / 3
DoMPC = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "with_do_mpc.py"))["DoMPC"]


def main():
    problem, ours = fh.models.stirred_tank(), fh.NMPC(horizon=HORIZON, discounted=False)
    methods = {
        "do-mpc": DoMPC(HORIZON),
        f"do-mpc, tol {ours.tolerance:g}": DoMPC(HORIZON, ours.tolerance),
        "NMPC": ours,
        "NMPC, ipopt": ours.replace(solver="ipopt"),
        "NMPC, fatrop": ours.replace(solver="fatrop"),
        "NMPC, real time": ours.replace(real_time=True),
    }
    runs = [{name: fh.simulate(problem, m) for name, m in methods.items()} for _ in range(RUNS)]
    costs = {name: -episode.undiscounted_return for name, episode in runs[0].items()}
    times = {name: np.min([run[name].seconds for run in runs], axis=0).mean() for name in methods}
    print("| method | cost | to do-mpc's | violation | ms per step | to do-mpc's |")
    print("|---|---|---|---|---|---|")
    for name, episode in runs[0].items():
        cost = f"{costs[name]:.6f} | {costs[name] / costs['do-mpc']:.4f}"
        time = f"{1e3 * times[name]:.2f} | {times[name] / times['do-mpc']:.2f}"
        print(f"| {name} | {cost} | {episode.violation:.0e} | {time} |")
    print()
    for figure, values, most in (("cost", costs, MOST_COST), ("time", times, MOST_TIME)):
        ratio = values["NMPC"] / values["do-mpc"]
        verdict = "met" if ratio <= most else "missed"
        print(f"NMPC's {figure} is {ratio:.3f} of do-mpc's; the target of {most:.2f} is {verdict}")


if __name__ == "__main__":
    main()
