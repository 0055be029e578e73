"""The time of an EKF step on the rotary pendulum, with both angles measured, against a plain one.

    python benchmarks/ekf_speed.py

The plain filter is what one would write with CasADi and NumPy. Both are called from Python on the
same measurements, and take turns, so that they meet the same machine.
"""

import time

import casadi as ca
import numpy as np

import fairhorizon as fh

PROBLEM = fh.models.rotary_pendulum().replace(outputs=lambda x: [x[0], x[2]], steps=500)
PROCESS, SENSOR, RUNS, TARGET = 0.01, 0.005, 9, 20e-6


class Plain:
    def __init__(self):
        x, u = ca.SX.sym("x", 4), ca.SX.sym("u")
        following = PROBLEM.function(x, u)[0]
        self.step = ca.Function("step", [x, u], [following, ca.jacobian(following, x)])
        self.H, self.Q, self.R = np.eye(4)[[0, 2]], PROCESS**2 * np.eye(4), SENSOR**2 * np.eye(2)

    def reset(self):
        self.x = PROBLEM.start
        self.P = np.diag([np.ptp(state.region) / 2 for state in PROBLEM.states]) ** 2

    def update(self, y, u, step):
        x, P, H = self.x, self.P, self.H
        if step:
            x, A = (value.full() for value in self.step(x, u))
            x, P = x[:, 0], A @ P @ A.T + self.Q
        gain = np.linalg.solve(H @ P @ H.T + self.R, H @ P).T
        self.x = x + gain @ ((y - H @ x + np.pi) % (2 * np.pi) - np.pi)
        self.P = P - gain @ H @ P
        return fh.Estimate(self.x)


def run(observer, steps):
    """The mean seconds of a step, and the estimates."""
    observer.reset()
    began = time.perf_counter()
    found = [observer.update(*given) for given in steps]
    return (time.perf_counter() - began) / len(steps), np.array([each.state for each in found])


def main():
    plant = fh.Plant(PROBLEM, process_noise=PROCESS, measurement_noise=SENSOR)
    episode = fh.simulate(PROBLEM, lambda x, step: 4 * np.sin(step / 3), plant=plant)
    sent = [PROBLEM.rest, *episode.inputs[:-1]]
    steps = list(zip(episode.measurements, sent, range(len(sent)), strict=True))
    observers = fh.EKF(process_noise=PROCESS, measurement_noise=SENSOR).build(PROBLEM), Plain()
    runs = [[run(observer, steps) for observer in observers] for _ in range(RUNS)]
    ours, plain = np.median([[seconds for seconds, _ in pair] for pair in runs], axis=0)
    difference = np.abs(np.sin(runs[0][0][1] - runs[0][1][1])).max()
    print(
        f"fh.EKF {1e6 * ours:.1f} us, plain {1e6 * plain:.0f} us: {plain / ours:.0f} times as fast"
    )
    print(f"Largest difference of their estimates: {difference:.1e}")
    print(f"Under {1e6 * TARGET:.0f} us: {'met' if ours < TARGET else 'missed'}")


if __name__ == "__main__":
    main()
