"""SOPC with derivatives and memory: a tree and random starts find basins, and iLQR the points.

A plan is `solvers.ilqr.search` with two additions. SOPC's answer is one of the first candidates, so
no plan is worse than it. And between iterations each candidate tries a random change of one input,
which crosses the deadzones and switches that derivatives cannot see.

With discrete inputs the tree splits over their values, while iLQR plans them relaxed. Both answers
are then starts of the local search in `solvers.rounding`.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import jit, specialised
from fairhorizon.codegen.searches.pinned import pinned
from fairhorizon.controller import Controller, Range, Tunable
from fairhorizon.models.problem import Problem
from fairhorizon.planners.sopc import SOPC, SOPCController, Sweeps, grow
from fairhorizon.planners.tree.boxes import CALLS, Lanes, Tree, best_leaf, sample
from fairhorizon.planners.tree.branches import Branches, find_branches, new_branches
from fairhorizon.solvers.ilqr.backward import differentiable
from fairhorizon.solvers.ilqr.candidates import MOST
from fairhorizon.solvers.ilqr.controller import LanesController, affordable_shape
from fairhorizon.solvers.ilqr.search import Search, begin, improve, offer, plan
from fairhorizon.solvers.rollouts import Model, decode, time_left
from fairhorizon.solvers.rounding.controller import Guide, Rounding
from fairhorizon.solvers.shooting import Result, ShootingMethod

_LEAST_BUDGET = 100
_LEAST_LANES = 3  # the last plan, the tree's answer, and one that is kept
_LARGE_SHARE = 0.1  # A smaller tree's other branches would only take lanes from random starts.


@dataclass(frozen=True)
class RefinedSOPC(ShootingMethod):
    """SOPC's best boxes and the last plan, refined by derivatives. Never worse than its tree.

    Attributes:
        horizon: as for other methods, but never shorter than the tree's longest sequence.
        tree_share: of the budget, for SOPC unchanged. 0 leaves the tree out. It is small because
            more seldom pays: see benchmarks/tree_share.py.
        epsilon: the tree's. A shallow one, since its part is to be broad.
        memory: whether it carries its best sequences from one step to the next.
        derivatives: whether it uses them. Trials without them are always made too.
    """

    _: KW_ONLY
    tree_share: float = 0.02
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
        return {**super().tunable(problem), "tree_share": Range(0.01, 0.5, log=True)}

    def build(self, problem: Problem) -> Controller:
        if problem.discrete:
            return _rounding(self, problem)
        return _RefinedController(self, problem).warm_up()


def _rounding(method: RefinedSOPC, problem: Problem) -> Rounding:
    """What the tree leaves of the budget goes half to iLQR, and half to the local search."""
    checks.count("with discrete inputs, budget", method.budget, 4 * _LEAST_BUDGET)
    relaxed, guides, left, longest = problem.relaxed, [], method.budget, 1
    if tree := method.tree:
        guides.append(Guide(sopc := tree.build(problem), method.tree_share))
        left, longest = left - tree.budget, len(sopc.sequence)
    spent, lanes = method.budget - left // 2, (_LEAST_LANES, MOST)
    horizon = affordable_shape(
        method, relaxed, lanes=lanes, least_iterations=0, spent=spent, shortest=longest
    ).horizon
    ilqr = method.replace(budget=left // 2, horizon=horizon, tree_share=0).build(relaxed)
    return Rounding(
        problem,
        [Guide(ilqr, (1 - method.tree_share) / 2), *guides],
        horizon,
        method.discount or problem.discount,
        method.budget,
        memory=method.memory,
        derivatives=method.derivatives and differentiable(relaxed),
    )


class _Seeding(NamedTuple):
    """The tree search that a plan starts with, and the `share` of a deadline that it may take."""

    tree: Tree
    lanes: Lanes
    sweeps: Sweeps
    floors: Array
    branches: Branches
    share: float


class _RefinedController(LanesController):
    def __init__(self, method: RefinedSOPC, problem: Problem) -> None:
        tree = method.tree
        self._sopc = sopc = SOPCController(tree, problem) if tree else None
        spent, longest = (tree.budget, len(sopc.sequence)) if tree and sopc else (0, 1)
        lanes = _LEAST_LANES, MOST
        shape = affordable_shape(
            method, problem, lanes=lanes, least_iterations=0, spent=spent, shortest=longest
        )
        derivatives = method.derivatives and differentiable(problem)
        super().__init__(method, problem, shape, derivatives=derivatives, kicks=True)
        self._forgets = not method.memory
        self._arguments: tuple[Search] | tuple[Search, _Seeding] = (self.storage,)
        if sopc:
            count = max(0, shape.lanes // 2 - 2) if method.tree_share >= _LARGE_SHARE else 0
            branches = new_branches(sopc.tree, sopc.powers, count)
            storage = sopc.tree, sopc.lanes, sopc.sweeps, sopc.floors
            self._arguments = (
                self.storage,
                pinned(_Seeding(*storage, branches, 2.0 * method.tree_share)),
            )

    @cached_property
    def _plan(self) -> Callable[..., Result]:
        function = _plan if self._sopc else plan
        return specialised(function, self.simulator.model, *self._arguments, self.fresh)

    def search(self, model: Model) -> Result:
        return self._plan(model, *self._arguments, self.fresh or self._forgets)


@jit
def _plan(model: Model, search: Search, seeding: _Seeding, fresh: bool) -> Result:
    lane, stop = begin(model, search, fresh), model.stop[0]
    if stop < math.inf:
        model.stop[0] -= (1 - seeding.share) * max(time_left(model), 0.0)
    tree, branches, sequence = seeding.tree, seeding.branches, search.starts.sequence
    grow(tree, model, seeding.lanes, seeding.sweeps)
    model.stop[0] = stop
    search.many.best[0].calls += tree.used[CALLS]
    if len(branches.tips):
        find_branches(tree, branches)
    # The tree's own answer comes first, so it always gets a lane. Each goes on at the centre.
    for number in range(-1, len(branches.tips)):
        leaf = best_leaf(tree, seeding.floors) if number < 0 else branches.tips[number]
        if leaf:
            sequence[:] = 0
            sample(tree, leaf, sequence)
            decode(model, sequence)
            lane = offer(search.many, sequence, lane)
    return improve(model, search)
