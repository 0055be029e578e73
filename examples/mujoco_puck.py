"""A finger must go round a puck and push it to the origin. Every method plans on MuJoCo itself.

Until the finger touches the puck no input moves it, so the cost has no gradient. The usual remedy
is to plan with a cost that draws the finger to the puck, and each method is also run with that.
It needs the `mujoco` extra. Run this file, which takes five minutes on two cores.
"""

from pathlib import Path

import casadi as ca
import numpy as np

import fairhorizon as fh


def cost(x, u):
    puck = x[2:4]
    return 100 * ca.sumsqr(puck) + 0.05 * ca.sumsqr(u)


def guiding_cost(x, u):
    finger, puck = x[0:2], x[2:4]
    return cost(x, u) + 2 * ca.sumsqr(finger - puck)


def starts(count):
    """At rest, with the puck 15 cm from the origin and the finger 10 cm from it, on any side."""
    puck, finger = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, count))
    puck = 0.15 * np.column_stack([np.cos(puck), np.sin(puck)])
    finger = puck + 0.1 * np.column_stack([np.cos(finger), np.sin(finger)])
    return np.hstack([finger, puck, np.zeros((count, 4))])


path = Path(__file__).with_name("puck.xml")
problem = fh.models.from_mujoco(path, dt=0.05, cost=cost, discount=0.98, steps=30)
guiding = problem.replace(cost=guiding_cost)

if __name__ == "__main__":
    methods = {}
    for method in (fh.CEM(), fh.MPPI(), fh.NMPC(), fh.ILQR()):
        methods[method.label] = method
        methods[f"{method.label} guided"] = fh.OnModel(method, guiding)
    study = fh.Study(
        problem, methods, seconds_per_step=[0.02], starts=starts(16), tuning_seconds=20
    )
    results = study.run(out="results/puck")
    print(results.summary()[["method", "discounted_return", "mean_seconds"]])
    print(*results.verdict())
