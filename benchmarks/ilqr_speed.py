"""The time of a model call at small and large budgets, on the rotary pendulum.

    python benchmarks/ilqr_speed.py

Each figure is the median, over the steps of some swing-ups, of a whole `plan` call's time divided
by the calls that it reports. The budgets take turns, so that they meet the same machine.
"""

import time

import numpy as np

import fairhorizon as fh

PROBLEM = fh.models.rotary_pendulum()
BUDGETS, RUNS, TARGET = [2500, 5000, 20_000, 100_000], 6, 1.5


def swing_up(controller, seed):
    """The seconds and the model calls of each step."""
    controller.reset(seed)
    x = PROBLEM.start
    for _ in range(PROBLEM.steps):
        began = time.perf_counter()
        plan = controller.plan(x)
        yield time.perf_counter() - began, plan.model_calls
        x, _ = PROBLEM.transition(x, plan.inputs[0])


def main():
    print("| ns a call, at a budget of |", " | ".join(f"{budget:,}" for budget in BUDGETS), "|")
    print("|---" * (1 + len(BUDGETS)) + "|")
    ratios = {}
    for kind in (fh.ILQR, fh.RefinedSOPC):
        controllers = [kind(budget).build(PROBLEM) for budget in BUDGETS]
        runs = np.array([[[*swing_up(each, seed)] for each in controllers] for seed in range(RUNS)])
        each_call = np.median(runs[..., 0] / runs[..., 1], axis=(0, 2))
        print(f"| {kind.__name__} |", " | ".join(f"{1e9 * s:.0f}" for s in each_call), "|")
        ratios[kind] = each_call[BUDGETS.index(5000)] / each_call[BUDGETS.index(100_000)]
    met = "met" if ratios[fh.ILQR] <= TARGET else "missed"
    print(f"\nILQR at 5,000 against 100,000: {ratios[fh.ILQR]:.2f} (at most {TARGET}: {met})")


if __name__ == "__main__":
    main()
