"""Your own controller: a PID joins a study of the DC motor, on the same clock as the others.

python examples/pid.py
"""

from dataclasses import dataclass

import numpy as np

import fairhorizon as fh


@dataclass(frozen=True)
class PID:
    """Drives the first state to zero. The second state is its rate."""

    proportional: float = 10.0
    integral: float = 1.0
    derivative: float = 0.5

    def build(self, problem):
        return PIDLoop(self, problem)

    def tunable(self, problem):
        return {"proportional": fh.Range(1.0, 100.0, True), "derivative": fh.Range(0.05, 5.0, True)}


class PIDLoop:
    def __init__(self, gains, problem):
        self.gains, self.problem, self.area = gains, problem, 0.0

    def reset(self):
        self.area = 0.0

    def plan(self, x):
        gains, problem = self.gains, self.problem
        wanted = -(gains.proportional * x[0] + gains.integral * self.area + gains.derivative * x[1])
        u = np.clip(wanted, problem.low, problem.high)
        if u == wanted:  # Integrating while saturated would wind up.
            self.area += x[0] * problem.dt
        return u


if __name__ == "__main__":
    study = fh.Study(fh.models.dc_motor(), [PID(), fh.SOPC(budget=5000), fh.NMPC(horizon=20)])
    columns = ["method", "mean_seconds", "discounted_return", "undiscounted_return"]
    print(study.run().summary()[columns])
