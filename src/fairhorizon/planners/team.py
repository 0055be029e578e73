"""Threads within one search. They share out each batch of rollouts, so no result changes.

A batch takes microseconds, less than waking a thread does, so helpers spin while a search lasts.
The searching thread does any share that no helper has taken: a busy machine never stalls it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from fairhorizon.native.atomic import exchange, load
from fairhorizon.native.jit import inline, inner, jit
from fairhorizon.native.kernel import PAD
from fairhorizon.native.model import Model
from fairhorizon.planners.tree import (
    NODES,
    QUEUED,
    Lanes,
    Tree,
    new_lanes,
    new_steps,
    simulate_part,
)

# A desk has one row for each helper. Its state comes first, and rows do not share a cache line.
_FIRST, _LAST, _FREE, _OUTSIDE, _ROW = 1, 2, 3, 4, 16
_IDLE, _POSTED, _TAKEN, _DISMISSED = range(4)


class Team:
    """The helpers of a search on `threads` threads in all."""

    def __init__(self, model: Model, threads: int) -> None:
        self.desk = np.zeros((threads - 1, _ROW), np.int64)
        self._lanes = [new_lanes(model) for _ in self.desk]
        self._pool = ThreadPoolExecutor(threads, "fairhorizon")

    @contextmanager
    def helping(self, tree: Tree, model: Model) -> Iterator[None]:
        """Keep the helpers at the desk for the length of the block."""
        self.desk[:, 0] = _IDLE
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
    while load(row, 0) != _DISMISSED:
        if load(row, 0) == _POSTED:
            _take(tree, model, lanes, row)


@inner
def _take(tree: Tree, model: Model, lanes: Lanes, row: NDArray[np.int64]) -> None:
    if exchange(row, 0, _POSTED, _TAKEN):
        earlier, lanes.outside[0] = lanes.outside[0], 0
        simulate_part(tree, model, lanes, row[_FIRST], row[_LAST], row[_FREE])
        row[_OUTSIDE], lanes.outside[0] = lanes.outside[0], earlier
        exchange(row, 0, _TAKEN, _IDLE)


@inline
def simulate_together(tree: Tree, model: Model, lanes: Lanes, desk: NDArray[np.int64]) -> None:
    """`simulate` a queue of equally long rollouts. It takes `PAD` spare nodes for each helper."""
    last, free, steps = tree.used[QUEUED], tree.used[NODES], new_steps(tree, tree.queue[0])
    share = -(-last // (PAD * (len(desk) + 1))) * PAD
    first = posted = 0
    while last - first > share:
        row = desk[posted]
        row[_FIRST], row[_LAST], row[_FREE] = first, first + share, free
        exchange(row, 0, _IDLE, _POSTED)
        first, free, posted = first + share, free + share * steps + PAD, posted + 1
    tree.used[NODES], tree.used[QUEUED] = simulate_part(tree, model, lanes, first, last, free), 0
    for helper in range(posted):
        row = desk[helper]
        _take(tree, model, lanes, row)
        while load(row, 0) != _IDLE:
            pass
        lanes.outside[0] += row[_OUTSIDE]
