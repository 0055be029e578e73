"""What the model says of a sequence of inputs, whatever the solver believes."""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.stages import stages
from fairhorizon.checks import Array
from fairhorizon.codegen.buffered import Buffered
from fairhorizon.controller import FEASIBLE
from fairhorizon.models.problem import Problem


class Outcome(NamedTuple):
    """A rollout, up to the end of the episode if that comes first.

    Attributes:
        states: the state after each step.
        inputs: the nearest to those asked for that keep the bounds and `max_change`.
        value: the discounted reward. NaN if the model is undefined on the way.
        violation: the sum over the steps of each one's largest violation.
        first_violation: that of the step that will be applied.
    """

    states: Array
    inputs: Array
    value: float
    violation: float
    first_violation: float

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: the smaller violation, then the higher value."""
        if not math.isfinite(self.value):
            return math.inf, math.inf
        return (self.violation if self.violation > FEASIBLE else 0), -self.value


class Rollout:
    """Simulates a horizon from `origin` (the state, then the previous input) with `parameters`."""

    def __init__(self, problem: Problem, horizon: int, discount: float) -> None:
        self._states = len(problem.states)
        self.origin = np.zeros(self._states + len(problem.inputs))
        self.parameters = problem.parameters.forecast(0, horizon + 1)
        self._inputs = np.zeros((horizon, len(problem.inputs)))
        origin, u = ca.MX.sym("origin", len(self.origin)), ca.MX.sym("u", *self._inputs.T.shape)
        p = ca.MX.sym("p", *self.parameters.T.shape)
        path, outcomes = stages(problem).step.mapaccum(horizon)(origin, u, p[:, :-1], p[:, 1:])
        reward, violation, ended, final = ca.horzsplit(outcomes.T)
        alive = ca.cumsum(ca.vertcat(0, ended)) == 0
        weights = ca.DM(discount ** np.arange(horizon + 1))
        totals = ca.vertcat(
            ca.dot(weights, ca.if_else(alive, ca.vertcat(reward, final[-1]), 0)),
            ca.sum1(ca.if_else(alive[:-1], violation, 0)),
            violation[0],
        )
        function = ca.Function(
            "rollout", [origin, u, p], [path, totals], ["origin", "u", "p"], ["path", "totals"]
        )
        self._run = Buffered(function, origin=self.origin, u=self._inputs, p=self.parameters)
        self._path = self._run.results["path"].reshape(horizon, -1)

    def __call__(self, inputs: Array) -> Outcome:
        self._inputs[:] = inputs
        self._run.run()
        states, applied = self._path[:, : self._states], self._path[:, self._states :]
        return Outcome(states.copy(), applied.copy(), *self._run.results["totals"].tolist())
