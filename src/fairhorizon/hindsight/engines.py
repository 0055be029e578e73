"""The engines as controllers that plan to the end of the episode, and begin from given runs."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from fairhorizon.baselines.nmpc.controller import NMPCController
from fairhorizon.checks import Array
from fairhorizon.controller import Controller, Plan, Situation
from fairhorizon.hindsight.trials import Replay
from fairhorizon.models.model import Model
from fairhorizon.planners.refined import RefinedSOPC
from fairhorizon.solvers.ilqr.backward import differentiable
from fairhorizon.solvers.ilqr.controller import MultiStartController, lane_calls
from fairhorizon.solvers.ilqr.shares import lanes_shape
from fairhorizon.solvers.rollouts import Predictor
from fairhorizon.solvers.rounding.controller import Guide, Rounding
from fairhorizon.solvers.shooting import Result
from fairhorizon.solvers.sqp.solver import Settings

Path: TypeAlias = tuple[Array, Array]
"""The states of a run and its inputs, a row for each step; the states have one more."""

_GUESSES = 6  # for a first plan
_RESTARTS = 100  # in an episode, and at least one a step
_FIRST_ITERATIONS = 200  # of a solve from a path. At a kink it converges slowly.
_LATER_ITERATIONS = 20  # A later plan has only rounding and the discount's far end to mend.
# However long the episode is, a plan may have so many lanes and iterations, or rounded sequences.
_LEAST_LANES, _LEAST_ITERATIONS, _LEAST_SEQUENCES = 8, 4, 1000


class SQP(NMPCController):
    """Its first plan is the best optimum from `paths`.

    Args:
        explores: whether it solves from guesses of its own too, at the first step and each later
            one. A late restart has few inputs to guess, and so mends the end of a good beginning.
    """

    def __init__(self, model: Model, paths: Sequence[Path], *, explores: bool) -> None:
        _, inputs = paths[0]
        restarts = math.ceil(_RESTARTS / len(inputs)) if explores else 0
        settings = Settings(len(inputs), model.discount, guesses=_GUESSES, restarts=restarts)
        super().__init__(model, settings)
        self._paths, self._explores = paths, explores

    def reset(self, seed: int | None = 0) -> None:
        super().reset(seed)
        self._begun = False

    def solve(self, now: Situation) -> Plan:
        if self._begun:
            return super().solve(now)
        solver, self._begun = self.solver, True
        solver.io.most_iterations = _FIRST_ITERATIONS
        solver.place(now, None)
        if self._explores:
            solver.plan(0)
        for number, (states, inputs) in enumerate(self._paths):
            previous = np.vstack([now.previous_input, inputs])[:, self.problem.stage.remembered]
            solver.inputs[:] = inputs
            nodes = np.ascontiguousarray(np.hstack([states, previous]))
            solver.finish(against_last=number > 0 or self._explores, nodes=nodes)
        solver.io.most_iterations = _LATER_ITERATIONS
        return super().solve(now._replace(advanced=False))


class Lanes(MultiStartController):
    """RefinedSOPC's search, with the inputs of `paths` in place of its tree's answer."""

    def __init__(self, model: Model, paths: Sequence[Path], budget: int) -> None:
        self._guesses = np.array([inputs for _, inputs in paths])
        horizon = self._guesses.shape[1]
        least = _LEAST_LANES * horizon * lane_calls(model, _LEAST_ITERATIONS)
        method = RefinedSOPC(max(budget, least), horizon)
        shape = lanes_shape(method, model, 0, 1)
        derivatives = differentiable(model)
        super().__init__(method, model, shape, method.budget, derivatives=derivatives, kicks=True)

    def search(self, predictor: Predictor, now: Situation) -> Result:
        guesses = self._guesses if self.fresh else self.no_guesses
        return self.refine(predictor, guesses, self.fresh, now.advanced)


def rounding(model: Model, relaxed: Controller, inputs: Array, budget: int) -> Rounding:
    """Searches discrete inputs, near `inputs` and near the plans of a `relaxed` controller."""
    guides = [Guide(relaxed, 0.5), Guide(Replay(model, inputs), 0.5)]
    derivatives = differentiable(model.relaxed)
    budget = max(budget, _LEAST_SEQUENCES * len(inputs))
    return Rounding(model, guides, len(inputs), model.discount, budget, derivatives=derivatives)
