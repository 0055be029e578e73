"""SOPC with derivatives and memory: the tree finds the ways to go, and iLQR perfects them."""

import math
from dataclasses import KW_ONLY, dataclass

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.codegen.jit import jit
from fairhorizon.controller import Controller, Range, Tunable
from fairhorizon.models.problem import Problem
from fairhorizon.planners.sopc import SOPC, SOPCController, grow
from fairhorizon.planners.tree import boxes as trees
from fairhorizon.planners.tree.boxes import Tree, best_leaf, sample
from fairhorizon.planners.tree.branches import Branches, find_branches, new_branches
from fairhorizon.solvers.ilqr.refine import CALLS, Pool
from fairhorizon.solvers.ilqr.riccati import differentiable
from fairhorizon.solvers.ilqr.rounds import (
    RoundsController,
    affordable_lanes,
    offer,
    open_pool,
    refine,
)
from fairhorizon.solvers.rollouts import Model
from fairhorizon.solvers.shooting import ShootingMethod

_LEAST_BUDGET = 100
_LEAST_LANES = 3  # the last plan, the tree's answer, and one that is kept


@dataclass(frozen=True)
class RefinedSOPC(ShootingMethod):
    """SOPC's best boxes and the last plan, refined by derivatives. Never worse than its tree.

    Attributes:
        horizon: as for other methods, but never shorter than the tree's longest sequence.
        tree_share: of the budget, for SOPC unchanged. 0 leaves the tree out.
        epsilon: the tree's. A shallow one, since its part is to be broad.
        memory: whether it carries its best sequences from one step to the next.
        derivatives: whether it uses them. Trials without them are always made too.
    """

    _: KW_ONLY
    tree_share: float = 0.2
    epsilon: float = 1 / 3
    memory: bool = True
    derivatives: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("budget", self.budget, _LEAST_BUDGET)
        checks.number("tree_share", self.tree_share, 0, 0.5)
        checks.positive("epsilon", self.epsilon, 1)
        checks.flag("memory", self.memory)
        checks.flag("derivatives", self.derivatives)

    @property
    def tree(self) -> SOPC | None:
        """The search that it starts each plan with."""
        budget = max(3, math.floor(self.tree_share * self.budget))
        return SOPC(budget, self.epsilon, discount=self.discount) if self.tree_share else None

    def tunable(self, problem: Problem) -> Tunable:
        return {**super().tunable(problem), "tree_share": Range(0.05, 0.5, log=True)}

    def build(self, problem: Problem) -> Controller:
        return _RefinedController(self, problem).warm_up()


class _RefinedController(RoundsController):
    def __init__(self, method: RefinedSOPC, problem: Problem) -> None:
        tree = method.tree
        self._sopc = SOPCController(tree, problem) if tree else None
        spent, longest = (tree.budget, len(self._sopc.sequence)) if tree and self._sopc else (0, 1)
        horizon = method.steps(problem, _LEAST_LANES * 4, spent, longest)
        lanes = max(_LEAST_LANES, affordable_lanes(problem, method.budget - spent, horizon))
        derivatives = method.derivatives and differentiable(problem)
        super().__init__(method, problem, horizon, lanes, derivatives=derivatives, kicks=True)
        self._method = method
        if self._sopc:
            self._branches = new_branches(
                self._sopc.tree, self._sopc.powers, max(0, lanes // 2 - 2)
            )

    def search(self, model: Model) -> tuple[float, float, int]:
        pool, rounds, sopc = self.pool, self.rounds, self._sopc
        if not self._method.memory:
            self.best[:] = self.resting
        lane = open_pool(pool, model, rounds, self._method.memory and not self.fresh)
        if sopc:
            stop, share = model.stop[0], self._method.tree_share
            if self.deadline is not None:  # The tree gets at most twice its share of the time.
                model.stop[0] -= (1 - 2 * share) * self.deadline
            grow(sopc.tree, model, sopc.lanes, sopc.sweeps)
            model.stop[0] = stop
            _offer_leaves(sopc.tree, sopc.floors, self._branches, pool, rounds.sequence, lane)
        return refine(pool, model, rounds)


@jit
def _offer_leaves(
    tree: Tree, floors: Array, branches: Branches, pool: Pool, sequence: Array, lane: int
) -> None:
    """Seed lanes with the tree's own answer and then other branches, continued at the centre."""
    pool.tally[CALLS] += tree.used[trees.CALLS]
    find_branches(tree, branches)
    for number in range(-1, len(branches.tips)):
        leaf = best_leaf(tree, floors) if number < 0 else branches.tips[number]
        if leaf:
            sequence[:] = 0
            sample(tree, leaf, sequence)
            lane = offer(pool, sequence, lane)
