"""Leaves of a box tree that stand for different ways to go on.

The deepest boxes nearly all share one opening. So follow each box down to its best descendant,
its *heir*. Where a box's heir is not its parent's, a *lineage* branches off. The ones worth
refining branch early in the sequence, and kept the search's interest for long.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.jit import inline, inner
from fairhorizon.planners.tree.boxes import BOXES, Tree
from fairhorizon.solvers.sampling import better


class Lineages(NamedTuple):
    """The `tips` of the weightiest lineages, in order; 0 where there are too few.

    Attributes:
        heirs: for each box.
        powers: of the discount.
    """

    tips: NDArray[np.int64]
    weights: Array
    heirs: NDArray[np.int32]
    powers: Array


def new_lineages(tree: Tree, powers: Array, count: int) -> Lineages:
    """Room for `count` of them."""
    heirs = np.zeros(len(tree.boxes), np.int32)
    return Lineages(np.zeros(count, np.int64), np.zeros(count), heirs, powers)


@inner
def trace(tree: Tree, lineages: Lineages) -> None:
    """Fill in `lineages` for a tree that has been grown."""
    boxes, heirs, powers = tree.boxes, lineages.heirs, lineages.powers
    for box in range(tree.used[BOXES]):
        heirs[box] = box
    for box in range(tree.used[BOXES] - 1, 0, -1):
        parent = boxes[box].parent
        if not _outlasts(tree, heirs[parent], heirs[box]):
            heirs[parent] = heirs[box]
    lineages.tips[:], lineages.weights[:] = 0, -1
    for box in range(1, tree.used[BOXES]):
        fork = boxes[box]
        if heirs[box] != heirs[fork.parent]:
            lasted = boxes[heirs[box]].length - fork.length + 1
            _insert(lineages, heirs[box], lasted * powers[fork.step] * powers[fork.length])


@inline
def _outlasts(tree: Tree, first: int, second: int) -> bool:
    a, b = tree.boxes[first], tree.boxes[second]
    if a.depth != b.depth:
        return bool(a.depth > b.depth)
    return better(a.value, a.violation, b.value, b.violation)


@inline
def _insert(lineages: Lineages, tip: int, weight: float) -> None:
    tips, weights = lineages.tips, lineages.weights
    for place in range(len(tips) - 1, -1, -1):
        if weights[place] >= weight:
            break
        if place + 1 < len(tips):
            tips[place + 1], weights[place + 1] = tips[place], weights[place]
        tips[place], weights[place] = tip, weight
