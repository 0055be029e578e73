"""Gymnasium's Reacher-v5 as the true plant, with methods that plan on a model of a few lines.

It needs the `mujoco` extra. Run this file, or:

    fairhorizon compare examples/mujoco_reacher.py --plant examples/mujoco_reacher.py -m NMPC
"""

import casadi as ca
import numpy as np

import fairhorizon as fh

UPPER_ARM, FOREARM = 0.1, 0.11  # m
GEAR, ARMATURE, DAMPING = 200, 1, 1  # The links' own inertia is a thousandth of the motors'.


def ode(x, u):
    speeds = x[2:4]
    return [speeds, (GEAR * u - DAMPING * speeds) / ARMATURE, 0, 0]


def cost(x, u):
    """The environment's, except that the distance is rounded off in its last millimetre."""
    upper, fore = (ca.vertcat(ca.cos(angle), ca.sin(angle)) for angle in (x[0], x[0] + x[1]))
    miss = UPPER_ARM * upper + FOREARM * fore - x[4:6]
    return ca.sqrt(ca.sumsqr(miss) + 1e-6) + ca.sumsqr(u)


problem = fh.Problem(
    name="reacher",
    states=[
        fh.State("shoulder", periodic=(-np.pi, np.pi), unit="rad"),
        fh.State("elbow", saturate=(-3, 3), unit="rad"),
        *(
            fh.State(f"{joint} speed", span=(-10, 10), unit="rad/s")
            for joint in ("shoulder", "elbow")
        ),
        *(fh.State(f"target {axis}", span=(-0.14, 0.14), unit="m") for axis in "xy"),
    ],
    inputs=[fh.Input(f"{joint} torque", -1, 1) for joint in ("shoulder", "elbow")],
    ode=ode,
    dt=0.02,
    cost=cost,
    discount=0.99,
    start=[0, 0, 0, 0, 0.1, -0.1],
    steps=50,
)


def to_state(observation):
    cosines, sines, target, speeds = np.reshape(observation[:8], (4, 2))
    return [*np.arctan2(sines, cosines), *speeds, *target]


plant = fh.gym.Simulator("Reacher-v5", to_state=to_state)

if __name__ == "__main__":
    methods = [fh.NMPC(), fh.MPPI(), fh.RefinedSOPC()]
    study = fh.Study(problem, methods, plant=plant, seconds_per_step=[2e-3], seeds=20, trials=0)
    results = study.run(out="results/reacher")
    print(results.summary()[["method", "undiscounted_return", "regret"]])
    print(*results.verdict("undiscounted"))
