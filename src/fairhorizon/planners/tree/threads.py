"""Threads within one search. They share out each batch of rollouts, so no result changes.

A batch takes microseconds, less than waking a thread does, so helpers spin while a search lasts.
The searching thread does any share that no helper has taken: a busy machine never stalls it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from fairhorizon.codegen.kernel import PAD
from fairhorizon.codegen.searches.atomic import exchange, load
from fairhorizon.codegen.searches.jit import inline, inner, jit
from fairhorizon.planners.tree.boxes import (
    NODES,
    QUEUED,
    Lanes,
    Tree,
    new_lanes,
    prepare,
    simulate_part,
)
from fairhorizon.solvers.rollouts import Predictor

# Each helper thread has a mailbox: its state, its share of the queue, its next free node, and its
# count of rewards outside their range. Mailboxes are long, so that no two share a cache line.
_STATE, _FIRST, _LAST, _FREE, _OUTSIDE = range(5)
_MAILBOX_LENGTH = 16
_IDLE, _POSTED, _TAKEN, _DISMISSED = range(4)


def region_size(budget: int, descent: int, threads: int) -> int:
    """The most nodes that a thread fills, where one descent of the tree costs `descent` calls."""
    return 1 + budget // threads + (PAD * (descent + 1) if threads > 1 else 0)


class Team:
    """The helpers of a search on `threads` threads in all, each with a `region` of the nodes."""

    def __init__(self, predictor: Predictor, threads: int, region: int) -> None:
        self._regions = region * np.arange(1, threads)
        self.mailboxes = np.zeros((threads - 1, _MAILBOX_LENGTH), np.int64)
        self._lanes = [new_lanes(predictor) for _ in self.mailboxes]
        self._pool = ThreadPoolExecutor(threads, "fairhorizon")

    @contextmanager
    def helping(self, tree: Tree, predictor: Predictor) -> Iterator[None]:
        """Keep the helpers polling for the length of the block."""
        self.mailboxes[:, _STATE], self.mailboxes[:, _FREE] = _IDLE, self._regions
        helpers = []
        try:
            for mailbox, lanes in zip(self.mailboxes, self._lanes, strict=True):
                helpers.append(self._pool.submit(_help, tree, predictor, lanes, mailbox))
            yield
        finally:
            self.mailboxes[:, _STATE] = _DISMISSED
            for helper in helpers:
                helper.result()


@jit
def _help(tree: Tree, predictor: Predictor, lanes: Lanes, mailbox: NDArray[np.int64]) -> None:
    prepare(predictor, lanes)
    while load(mailbox, _STATE) != _DISMISSED:
        if load(mailbox, _STATE) == _POSTED:
            _take(tree, predictor, lanes, mailbox)


@inner
def _take(tree: Tree, predictor: Predictor, lanes: Lanes, mailbox: NDArray[np.int64]) -> None:
    if exchange(mailbox, _STATE, _POSTED, _TAKEN):
        earlier, lanes.outside[0] = lanes.outside[0], 0
        mailbox[_FREE] = simulate_part(
            tree, predictor, lanes, mailbox[_FIRST], mailbox[_LAST], mailbox[_FREE]
        )
        mailbox[_OUTSIDE], lanes.outside[0] = lanes.outside[0], earlier
        exchange(mailbox, _STATE, _TAKEN, _IDLE)


@inline
def simulate_together(
    tree: Tree, predictor: Predictor, lanes: Lanes, mailboxes: NDArray[np.int64]
) -> None:
    """`simulate` the queue, in even shares."""
    last, free = tree.used[QUEUED], tree.used[NODES]
    share = max(PAD, -(-last // (len(mailboxes) + 1)))
    first = posted = 0
    while last - first > share:
        mailbox = mailboxes[posted]
        mailbox[_FIRST], mailbox[_LAST] = first, first + share
        exchange(mailbox, _STATE, _IDLE, _POSTED)
        first, posted = first + share, posted + 1
    tree.used[NODES], tree.used[QUEUED] = (
        simulate_part(tree, predictor, lanes, first, last, free),
        0,
    )
    for helper in range(posted):
        mailbox = mailboxes[helper]
        _take(tree, predictor, lanes, mailbox)
        while load(mailbox, _STATE) != _IDLE:
            pass
        lanes.outside[0] += mailbox[_OUTSIDE]
