"""Leaves of a box tree that stand for different ways to go on.

The deepest boxes nearly all share one opening. So follow each box down to its best descendant.
Where that is not also its parent's best descendant, a *branch* forks off. The branches worth
refining fork early in the sequence, and kept the search's interest for long.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import inline, inner
from fairhorizon.planners.tree.boxes import BOXES, Tree
from fairhorizon.solvers.ranking import better


class Branches(NamedTuple):
    """The `tips` of the weightiest branches, in order; 0 where there are too few.

    Attributes:
        descendants: the best one of each box: the deepest, and then the `better`.
        powers: of the discount.
    """

    tips: NDArray[np.int64]
    weights: Array
    descendants: NDArray[np.int32]
    powers: Array


def new_branches(tree: Tree, powers: Array, count: int) -> Branches:
    """Room for `count` of them."""
    descendants = np.zeros(len(tree.boxes), np.int32)
    return Branches(np.zeros(count, np.int64), np.zeros(count), descendants, powers)


@inner
def find_branches(tree: Tree, branches: Branches) -> None:
    """Fill in `branches` for a tree that has been grown."""
    boxes, descendants, powers = tree.boxes, branches.descendants, branches.powers
    for box in range(tree.used[BOXES]):
        descendants[box] = box
    for box in range(tree.used[BOXES] - 1, 0, -1):
        parent = boxes[box].parent
        if not _outlasts(tree, descendants[parent], descendants[box]):
            descendants[parent] = descendants[box]
    branches.tips[:], branches.weights[:] = 0, -1
    for box in range(1, tree.used[BOXES]):
        fork = boxes[box]
        if descendants[box] != descendants[fork.parent]:
            lasted = boxes[descendants[box]].length - fork.length + 1
            _insert(branches, descendants[box], lasted * powers[fork.step] * powers[fork.length])


@inline
def _outlasts(tree: Tree, first: int, second: int) -> bool:
    a, b = tree.boxes[first], tree.boxes[second]
    if a.depth != b.depth:
        return bool(a.depth > b.depth)
    return better(a.value, a.violation, b.value, b.violation)


@inline
def _insert(branches: Branches, tip: int, weight: float) -> None:
    tips, weights = branches.tips, branches.weights
    for place in range(len(tips) - 1, -1, -1):
        if weights[place] >= weight:
            break
        if place + 1 < len(tips):
            tips[place + 1], weights[place + 1] = tips[place], weights[place]
        tips[place], weights[place] = tip, weight
