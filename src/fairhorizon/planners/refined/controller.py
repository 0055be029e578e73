"""One plan of RefinedSOPC with continuous inputs: the SQP, the tree, the lanes, the SQP again."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import jit, specialised
from fairhorizon.codegen.searches.pinned import pinned
from fairhorizon.controller import Situation, Status
from fairhorizon.models.problem import Problem
from fairhorizon.planners.refined.finisher import Finisher
from fairhorizon.planners.refined.shares import SQP_SHARE, share_out
from fairhorizon.planners.sopc import SOPC, SOPCController, Sweeps, grow
from fairhorizon.planners.tree.boxes import CALLS, Lanes, Tree, best_leaf, sample
from fairhorizon.planners.tree.branches import Branches, find_branches, new_branches
from fairhorizon.solvers.ilqr.controller import LanesController
from fairhorizon.solvers.ilqr.search import Search, begin, improve, offer, plan
from fairhorizon.solvers.rollouts import Predictor, decode, time_left
from fairhorizon.solvers.shooting import Result, ShootingMethod

_LARGE_SHARE = 0.1  # A smaller tree's other branches would only take lanes from random starts.
_FINISHING_SHARE = 0.1  # of a deadline, which lanes that iterate leave to the SQP


class _Seeding(NamedTuple):
    """The tree search that a plan starts with, and the `share` of a deadline that it may take."""

    tree: Tree
    lanes: Lanes
    sweeps: Sweeps
    floors: Array
    branches: Branches
    share: float


class RefinedController(LanesController):
    """`RefinedSOPC` documents the settings."""

    def __init__(
        self,
        method: ShootingMethod,
        problem: Problem,
        tree: SOPC | None,
        *,
        memory: bool,
        derivatives: bool,
    ) -> None:
        self._sopc = sopc = SOPCController(tree, problem) if tree else None
        spent, longest = (tree.budget, len(sopc.sequence)) if tree and sopc else (0, 1)
        shape, calls, self._lanes_iterate, iterations = share_out(
            method, problem, spent, longest, derivatives=derivatives
        )
        super().__init__(method, problem, shape, calls, derivatives=self._lanes_iterate, kicks=True)
        discount = method.discount or problem.discount
        self._sqp = Finisher(problem, shape.horizon, discount, iterations) if iterations else None
        self._forgets = not memory
        self.memory = (self.memory, self._sqp.solver if self._sqp else None)
        self._arguments: tuple[Search] | tuple[Search, _Seeding] = (self.storage,)
        if sopc:
            share = spent / method.budget
            count = max(0, shape.lanes // 2 - 2) if round(share, 2) >= _LARGE_SHARE else 0
            branches = new_branches(sopc.tree, sopc.powers, count)
            storage = sopc.tree, sopc.lanes, sopc.sweeps, sopc.floors
            self._arguments = self.storage, pinned(_Seeding(*storage, branches, 2 * share))

    @cached_property
    def _plan(self) -> Callable[..., Result]:
        function = _plan if self._sopc else plan
        return specialised(function, self.compiled.predictor, *self._arguments, self.fresh)

    def search(self, predictor: Predictor, now: Situation) -> Result:
        fresh, sqp = self.fresh or self._forgets, self._sqp
        if sqp is None:
            return self._plan(predictor, *self._arguments, fresh)
        if self._forgets:
            sqp.solver.reset(now.step)
        stop, seconds = predictor.stop[0], time_left(predictor)
        sqp.follow(now, seconds * (SQP_SHARE if self._lanes_iterate else 1 - _FINISHING_SHARE))
        if stop < math.inf:
            kept = _FINISHING_SHARE if self._lanes_iterate else 1 - _FINISHING_SHARE
            predictor.stop[0] -= kept * max(time_left(predictor), 0)
        value, violation, calls, unresolved = self._plan(predictor, *self._arguments, fresh)
        predictor.stop[0] = stop
        sqp.finish(self.best, value, violation, time_left(predictor))
        while not self._lanes_iterate and sqp.restart(time_left(predictor)):
            pass
        if sqp.beats(value, violation):
            self.best[:] = sqp.solver.inputs
            value, violation = sqp.solver.io.value, sqp.solver.io.violation
        unresolved = sqp.status is not Status.OK and (unresolved or not self._lanes_iterate)
        return value, violation, calls + sqp.calls, unresolved


@jit
def _plan(predictor: Predictor, search: Search, seeding: _Seeding, fresh: bool) -> Result:
    lane, stop = begin(predictor, search, fresh), predictor.stop[0]
    if stop < math.inf:
        predictor.stop[0] -= (1 - seeding.share) * max(time_left(predictor), 0.0)
    tree, branches, sequence = seeding.tree, seeding.branches, search.starts.sequence
    grow(tree, predictor, seeding.lanes, seeding.sweeps)
    predictor.stop[0] = stop
    search.many.best[0].calls += tree.used[CALLS]
    if len(branches.tips):
        find_branches(tree, branches)
    # The tree's own answer comes first, so it always gets a lane. Each goes on at the centre.
    for number in range(-1, len(branches.tips)):
        leaf = best_leaf(tree, seeding.floors) if number < 0 else branches.tips[number]
        if leaf:
            sequence[:] = 0
            sample(tree, leaf, sequence)
            decode(predictor, sequence)
            lane = offer(search.many, sequence, lane)
    return improve(predictor, search)
