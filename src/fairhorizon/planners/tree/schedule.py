"""Rule (6) ahead of time: the dimension to split, and its price, depend only on the depth."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.codegen.jit import record_type

SPLIT = record_type([("step", "i8"), ("input", "i8"), ("width", "f8"), ("price", "i8")])


class Split(NamedTuple):
    """How a box is expanded.

    Attributes:
        step, input: the dimension (k, with several inputs a pair).
        width: its share d of the input's range, before the split.
        price: the model calls that the expansion costs.
    """

    step: int
    input: int
    width: float
    price: int


def schedule(discount: float, splits: int, inputs: int) -> Iterator[Split]:
    """The split at depth 0, 1, ...: the largest `discount**step * width`, the earliest of ties."""
    candidates = [(-1.0, 0, index, 0) for index in range(inputs)]
    length = 0
    for _ in count():
        _, step, index, done = candidates[0]
        impact = discount**step * float(splits) ** -(done + 1)
        heapq.heapreplace(candidates, (-impact, step, index, done + 1))
        price = splits if step == length else (splits - 1) * (length - step)
        yield Split(step, index, float(splits) ** -done, price)
        if step == length:
            length += 1
            for other in range(inputs):
                heapq.heappush(candidates, (-(discount**length), length, other, 0))


def affordable(discount: float, splits: int, inputs: int, budget: int, depths: int) -> NDArray[Any]:
    """The schedule as an array of `SPLIT`, for as many of `depths` as one descent can pay for."""
    rows: list[Split] = []
    for split in schedule(discount, splits, inputs):
        budget -= split.price
        if budget < 0 or len(rows) == depths:
            break
        rows.append(split)
    return np.array(rows, dtype=SPLIT)
