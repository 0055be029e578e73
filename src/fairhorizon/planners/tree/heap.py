"""A pairing heap of boxes, linked through the boxes themselves. A heap is its top box, or NONE."""

from typing import Any

from numpy.typing import NDArray

from fairhorizon.codegen.jit import at, inline
from fairhorizon.solvers.ranking import better

NONE = -1


@inline
def precedes(boxes: NDArray[Any], first: int, second: int) -> bool:
    """`better` by priority, then shallower, then higher value, then earlier."""
    a, b = at(boxes, first), at(boxes, second)
    if a.violation != b.violation or a.priority != b.priority:
        return better(a.priority, a.violation, b.priority, b.violation)
    if a.depth != b.depth:
        return bool(a.depth < b.depth)
    if a.value != b.value:
        return bool(a.value > b.value)
    return bool(a.iteration < b.iteration or (a.iteration == b.iteration and first < second))


@inline
def _merge(boxes: NDArray[Any], first: int, second: int) -> int:
    # Swap by arithmetic: a branch here would be mispredicted half of the time.
    swap = (second - first) * precedes(boxes, second, first)
    top, under = first + swap, second - swap
    at(boxes, under).beside, at(boxes, top).below = at(boxes, top).below, under
    return top


@inline
def push(boxes: NDArray[Any], heap: int, box: int) -> int:
    """The heap with `box` added."""
    at(boxes, box).below = NONE
    return box if heap == NONE else _merge(boxes, heap, box)


@inline
def pop(boxes: NDArray[Any], heap: int) -> int:
    """The heap without its top."""
    pairs, box = NONE, int(at(boxes, heap).below)
    while box != NONE:
        other, following = int(at(boxes, box).beside), NONE
        if other != NONE:
            following = at(boxes, other).beside
            box = _merge(boxes, box, other)
        at(boxes, box).beside = pairs
        pairs, box = box, following
    heap = NONE
    while pairs != NONE:
        box, pairs = pairs, at(boxes, pairs).beside
        heap = box if heap == NONE else _merge(boxes, heap, box)
    return heap
