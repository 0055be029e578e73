"""Threads within one search. They share out each batch of rollouts, so no result changes.

A batch takes microseconds, less than waking a thread does, so helpers spin while a search lasts.
The searching thread does any share that no helper has taken: a busy machine never stalls it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from fairhorizon.codegen.atomic import exchange, load
from fairhorizon.codegen.jit import inline, inner, jit
from fairhorizon.codegen.kernel import PAD
from fairhorizon.planners.tree.boxes import (
    NODES,
    QUEUED,
    Lanes,
    Tree,
    new_lanes,
    prepare,
    simulate_part,
)
from fairhorizon.solvers.rollouts import Model

# A desk has one row for each helper. Its state comes first, and rows do not share a cache line.
_FIRST, _LAST, _FREE, _OUTSIDE, _ROW = 1, 2, 3, 4, 16
_IDLE, _POSTED, _TAKEN, _DISMISSED = range(4)


def region_size(budget: int, descent: int, threads: int) -> int:
    """The most nodes that a thread fills, where one descent of the tree costs `descent` calls."""
    return 1 + budget // threads + (PAD * (descent + 1) if threads > 1 else 0)


class Team:
    """The helpers of a search on `threads` threads in all, each with a `region` of the nodes."""

    def __init__(self, model: Model, threads: int, region: int) -> None:
        self._regions = region * np.arange(1, threads)
        self.desk = np.zeros((threads - 1, _ROW), np.int64)
        self._lanes = [new_lanes(model) for _ in self.desk]
        self._pool = ThreadPoolExecutor(threads, "fairhorizon")

    @contextmanager
    def helping(self, tree: Tree, model: Model) -> Iterator[None]:
        """Keep the helpers at the desk for the length of the block."""
        self.desk[:, 0], self.desk[:, _FREE] = _IDLE, self._regions
        helpers = []
        try:
            for row, lanes in zip(self.desk, self._lanes, strict=True):
                helpers.append(self._pool.submit(_help, tree, model, lanes, row))
            yield
        finally:
            self.desk[:, 0] = _DISMISSED
            for helper in helpers:
                helper.result()


@jit
def _help(tree: Tree, model: Model, lanes: Lanes, row: NDArray[np.int64]) -> None:
    prepare(model, lanes)
    while load(row, 0) != _DISMISSED:
        if load(row, 0) == _POSTED:
            _take(tree, model, lanes, row)


@inner
def _take(tree: Tree, model: Model, lanes: Lanes, row: NDArray[np.int64]) -> None:
    if exchange(row, 0, _POSTED, _TAKEN):
        earlier, lanes.outside[0] = lanes.outside[0], 0
        row[_FREE] = simulate_part(tree, model, lanes, row[_FIRST], row[_LAST], row[_FREE])
        row[_OUTSIDE], lanes.outside[0] = lanes.outside[0], earlier
        exchange(row, 0, _TAKEN, _IDLE)


@inline
def simulate_together(tree: Tree, model: Model, lanes: Lanes, desk: NDArray[np.int64]) -> None:
    """`simulate` the queue, in even shares."""
    last, free = tree.used[QUEUED], tree.used[NODES]
    share = max(PAD, -(-last // (len(desk) + 1)))
    first = posted = 0
    while last - first > share:
        row = desk[posted]
        row[_FIRST], row[_LAST] = first, first + share
        exchange(row, 0, _IDLE, _POSTED)
        first, posted = first + share, posted + 1
    tree.used[NODES], tree.used[QUEUED] = simulate_part(tree, model, lanes, first, last, free), 0
    for helper in range(posted):
        row = desk[helper]
        _take(tree, model, lanes, row)
        while load(row, 0) != _IDLE:
            pass
        lanes.outside[0] += row[_OUTSIDE]
