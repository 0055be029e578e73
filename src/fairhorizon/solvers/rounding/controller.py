"""A controller that turns other controllers' plans into one of allowed values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import specialised
from fairhorizon.controller import Controller, Plan, Situation, Status
from fairhorizon.memory import CompiledController
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.columns import admitting, carrying_inputs
from fairhorizon.solvers.rollouts import CompiledModel, limit_time, restore_time, time_left
from fairhorizon.solvers.rounding.beam import WIDTH, Beam, search_beam
from fairhorizon.solvers.rounding.continuous import ContinuousPart
from fairhorizon.solvers.rounding.search import (
    LANES,
    ROUNDINGS,
    Discrete,
    LocalSearch,
    improve,
    sum_up,
)
from fairhorizon.solvers.sampling import new_noise, new_samples

# With no budget: the fruitless trials that end a descent, for each step and discrete input, and the
# descents of a plan. Both were tuned on random on/off plants.
_PATIENCE, _DESCENTS = 16, 4
_UNLIMITED = 2**40
_BEAM_SHARE = 0.5  # of the model calls that the guides leave, at most
# Each of the two solves for continuous inputs may take so many iterations, and these shares of the
# model calls and of the time that are left.
_MOST_ITERATIONS, _SOLVE_SHARE, _SOLVE_TIME = 30, 0.25, 0.5


class Guide(NamedTuple):
    """A controller whose plans are rounded, and the `share` of a deadline that it may take."""

    controller: Controller
    share: float


class Rounding(CompiledController):
    """Plans as `solvers.rounding` describes.

    Args:
        guides: the first is the relaxed method, or an exact one. A second, if there is one,
            plans allowed values, for at most `horizon` steps.
        budget: model calls a step, the guides' included. With none, it makes a few descents.
        memory: whether the last plan is one of the search's starts.
        derivatives: whether continuous inputs are solved for again.
    """

    def __init__(
        self,
        problem: Problem,
        guides: Sequence[Guide],
        horizon: int,
        discount: float,
        budget: int | None = None,
        *,
        memory: bool = True,
        derivatives: bool = True,
    ) -> None:
        super().__init__(problem)
        self._guides, self._budget, self._remembers = guides, budget, memory
        self._compiled = CompiledModel(problem, discount, horizon, (carrying_inputs, admitting))
        predictor, shape = self._compiled.predictor, (horizon, len(problem.inputs))
        samples, noise = new_samples(predictor, horizon, LANES), new_noise(1, 1, 0)
        patience = _PATIENCE * horizon * len(problem.discrete)
        if budget:  # It is shared among the starts, though a descent needs a few rounds of lanes.
            patience = max(budget // (horizon * LANES), 4 * LANES)
        arrays = *np.zeros((4, *shape)), np.zeros((LANES, 2))
        self._search = LocalSearch(Discrete.of(problem), patience, samples, noise, *arrays)
        self._starts = np.zeros((LANES, *shape))
        self._descents = LANES if budget else _DESCENTS
        mixed = derivatives and len(problem.discrete) < len(problem.inputs)
        self._continuous = ContinuousPart(problem, horizon, discount) if mixed else None
        self._improve = specialised(improve, predictor, self._search, self._starts, 0, 0)
        best, discrete = self._search.best, self._search.discrete
        self._sum_up = specialised(sum_up, discrete, best, best[0], self._starts)
        self._beam = Beam.of(discrete, predictor, horizon) if problem.constrained else None
        if self._beam:
            self._search_beam = specialised(search_beam, predictor, self._beam, best, best[0], best)
        self._warm = np.zeros((), dtype=bool)
        self.memory = (self._warm, best, noise)

    def reset(self, seed: int | None = 0) -> None:
        for guide in self._guides:
            guide.controller.reset(seed)
        super().reset(seed)

    def solve(self, now: Situation) -> Plan:
        predictor, search = self._compiled.place(now, self.deadline), self._search
        if now.advanced:
            search.best[:-1] = search.best[1:]
        if now.left is not None:
            search = search.shortened(now.left)
        best = search.best
        plans = [self._ask(guide, now) for guide in self._guides]
        guided = sum(plan.model_calls or 0 for plan in plans)
        # From here on, work is counted in sequences.
        allowed = (self._budget - guided) // len(best) if self._budget else _UNLIMITED
        beam = self._beam
        if allowed * _BEAM_SHARE < WIDTH or (beam and time_left(predictor) <= 0):
            beam = None
        spent, reserve = WIDTH if beam else 0, 0
        starts = self._fill_starts(now, search, plans, allowed - spent, beam is not None)
        if beam:
            self._search_beam(predictor, beam, search.relaxed, now.previous_input, starts[0])
        if self._continuous:
            reserve = self._solve_continuous(now, starts[-1], allowed - spent - len(starts))
            spent += reserve
        # The last solve is left as much work as the first took, and two sequences to judge it by.
        most = allowed - spent - (reserve + 2 if reserve else 0)
        stop = limit_time(predictor, 1 - _SOLVE_TIME if self._continuous else 1)
        found = self._improve(predictor, search, starts, self._descents, most)
        value, violation, tried, settled = found
        restore_time(predictor, stop)
        spent += tried
        solved = len(self.problem.discrete) == len(self.problem.inputs)
        if self._continuous and reserve and allowed - spent > 2:
            starts[:2] = best
            work = self._solve_continuous(now, starts[1], (allowed - spent - 2) / _SOLVE_SHARE)
            value, violation, tried, _ = self._improve(predictor, search, starts[:2], 0, 0)
            spent, solved = spent + work + tried, work > 0 and self._continuous.converged

        self._warm[()] = self._remembers and value > -math.inf
        plan = self._compiled.answer(best.copy(), value, violation, guided + spent * len(best))
        if plan.status == Status.OK and plans[0].status != Status.OK:
            plan = replace(plan, status=self._status(plans[0].status, settled and solved))
        if plans[0].model_calls is None:
            return replace(plan, model_calls=None)
        return plan

    def _status(self, guided: Status, local_optimum: bool) -> Status:
        """Of a plan that keeps the constraints, where the first guide's status is `guided`.

        A relaxed plan is only a start. It need not have converged, if the answer has.
        """
        if guided == Status.BLIND:
            return Status.BLIND
        exact = bool(self._guides[0].controller.problem.discrete)
        if guided == Status.INFEASIBLE or (local_optimum and not exact):
            return Status.OK
        return Status.UNCONVERGED

    def _ask(self, guide: Guide, now: Situation) -> Plan:
        controller = guide.controller
        controller.deadline = None if self.deadline is None else guide.share * self.deadline
        if now.parameters is self.problem.parameters:  # So it sees that nothing has changed.
            now = now._replace(parameters=controller.problem.parameters)
        return controller.solve(now)

    def _fill_starts(
        self, now: Situation, search: LocalSearch, plans: list[Plan], allowed: int, beam: bool
    ) -> Array:
        """Room for a `beam`'s answer, the last plan, a second guide's, and roundings.

        With continuous inputs, the plain rounding comes again at the end, to be solved for.
        """
        best, relaxed, count = search.best, search.relaxed, beam + int(self._warm)
        # Compiled code takes a contiguous array, however few the steps are.
        starts = self._starts.ravel()[: LANES * best.size].reshape(LANES, *best.shape)
        starts[int(beam)] = best
        relaxed[:] = plans[0].inputs  # One that has failed has a single row.
        first = count + len(plans) - 1
        end = first + min(len(ROUNDINGS), max(allowed // 4, 1), LANES - 1 - first)
        self._sum_up(search.discrete, relaxed, now.previous_input, starts[first:end])
        for plan in plans[1:]:
            starts[count] = starts[first]
            starts[count, : len(plan.inputs)] = plan.inputs
        starts[end] = starts[first]
        return starts[: end + bool(self._continuous)]

    def _solve_continuous(self, now: Situation, sequence: Array, left: float) -> int:
        """Improve `sequence` with a share of the work and time that are left. Returns the work."""
        part, seconds = self._continuous, time_left(self._compiled.predictor)
        assert part
        iterations = min(int(_SOLVE_SHARE * left / part.price), _MOST_ITERATIONS)
        if iterations < 1 or seconds <= 0:
            return 0
        made = part.solve(now, sequence, iterations, _SOLVE_TIME * seconds)
        return part.price * max(made, 1)
