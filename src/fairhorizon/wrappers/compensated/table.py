"""The compiled loops that tabulate an actuator.

A table is an array (4, rows), with the inputs in increasing order.
"""

import math
from typing import Any, TypeAlias

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.calls import evaluate
from fairhorizon.codegen.searches.jit import compact, inline

INPUT, LEVEL, COST, ENVELOPE = range(4)

ERROR = 1e-6
"""Cells are halved until a straight line is this near to the output, as a share of its range."""

UNDEFINED, TOO_ROUGH = -1, -2

# The cost is only planned with, so a cell is halved for it only where its slope changes by this
# share of its mean slope. That finds each corner, and leaves a parabola as it is.
_COST_BEND = 0.03
_MOST_RISE = 0.02  # of the level in a cell, so that the cost is known at every level
_NARROWEST = 1e-10  # of the input's range. Only at a jump does a cell get so narrow.
_FLAT = 0.01  # of the mean slope. It makes a flat of a tanh's tail too.

_Point: TypeAlias = tuple[float, float, float]


@inline
def _point(address: int, argument: Array, result: Array, u: float) -> _Point:
    argument[0, 0] = u
    evaluate(address, 1, (argument, result))
    return u, result[0, 0], result[1, 0]


@inline
def _get(table: Array, row: int) -> _Point:
    return table[INPUT, row], table[LEVEL, row], table[COST, row]


@inline
def _put(table: Array, row: int, point: _Point) -> None:
    table[INPUT, row], table[LEVEL, row], table[COST, row] = point


@compact
def extent(values: Array) -> float:
    """The greatest value less the least. numba's own `max` allocates."""
    least = most = float(values[0])
    for value in values:
        least, most = min(least, value), max(most, value)
    return most - least


@compact
def tabulate(address: int, argument: Array, result: Array, first: Array, table: Array) -> int:
    """Fill in inputs, outputs and costs: close together wherever those are not straight.

    Args:
        address, argument, result: a kernel (input, parameters) -> (output, cost), and its tables.
        first: the inputs to begin with.

    Returns:
        The number of rows, or `UNDEFINED` or `TOO_ROUGH`.
    """
    # The points that lie ahead are a stack at the table's far end, with the nearest on top.
    top = table.shape[1] - len(first)
    for n in range(len(first)):
        _put(table, top + n, _point(address, argument, result, first[n]))
    outputs, costs = table[LEVEL, top:], table[COST, top:]
    output_range, cost_range = extent(outputs), extent(costs)
    output_error = ERROR * output_range + 1e-13 * abs(outputs[0])
    cost_error = ERROR * cost_range + 1e-13 * abs(costs[0])
    length = first[-1] - first[0]

    _put(table, 0, _get(table, top))
    rows, top = 1, top + 1
    while top < table.shape[1]:
        if rows + 2 >= top:
            return TOO_ROUGH
        left, right = _get(table, rows - 1), _get(table, top)
        middle = _point(address, argument, result, (left[0] + right[0]) / 2)
        output_bend = abs(middle[1] - (left[1] + right[1]) / 2)
        cost_bend = abs(middle[2] - (left[2] + right[2]) / 2)
        if not math.isfinite(output_bend + cost_bend):
            return UNDEFINED
        width = right[0] - left[0]
        cornered = cost_bend > max(cost_error, _COST_BEND * cost_range * width / length)
        steep = abs(right[1] - left[1]) > max(_MOST_RISE * output_range, output_error)
        if (output_bend > output_error or cornered or steep) and width > _NARROWEST * length:
            top -= 1
            _put(table, top, middle)
        else:
            _put(table, rows, middle)
            _put(table, rows + 1, right)
            rows, top = rows + 2, top + 1
    return rows


@compact
def to_levels(table: Array) -> bool:
    """Scale the outputs to levels, and say whether they are monotone."""
    inputs, levels = table[INPUT], table[LEVEL]
    # An actuator that is out of action for a while may as well be straight.
    moving = levels if extent(levels) else inputs
    first, rise, highest = moving[0], moving[-1] - moving[0], 0.0
    for row in range(len(levels)):
        level = (moving[row] - first) / rise
        if not level > highest - ERROR:
            return False
        levels[row] = highest = max(highest, level)
    return True


@compact
def flatten(table: Array, rest: float, flats: Any) -> int:
    """Give each flat the level of its best row: the cheapest, and of those the nearest to `rest`.

    `flats` gets the first, the last and the best row of each. Returns their number.
    """
    inputs, levels, costs = table[INPUT], table[LEVEL], table[COST]
    count, least_slope = 0, _FLAT / (inputs[-1] - inputs[0])
    for row in range(1, len(levels)):
        if levels[row] - levels[row - 1] >= least_slope * (inputs[row] - inputs[row - 1]):
            continue
        if not count or flats[count - 1, 1] < row - 1:
            flats[count, 0] = flats[count, 2] = row - 1
            count += 1
        flats[count - 1, 1], best = row, flats[count - 1, 2]
        nearer = abs(inputs[row] - rest) < abs(inputs[best] - rest)
        if costs[row] < costs[best] or (costs[row] == costs[best] and nearer):
            flats[count - 1, 2] = row
    for n in range(count):
        levels[flats[n, 0] : flats[n, 1] + 1] = levels[flats[n, 2]]
    return count


@compact
def find_jumps(table: Array, cells: Any) -> int:
    """Put in `cells` the row before each jump of the level, and return their number."""
    inputs, levels, count = table[INPUT], table[LEVEL], 0
    for row in range(len(levels) - 1):
        narrow = inputs[row + 1] - inputs[row] <= _NARROWEST * (inputs[-1] - inputs[0])
        if narrow and levels[row + 1] - levels[row] > ERROR:
            cells[count] = row
            count += 1
    return count


@compact
def add_envelope(table: Array, hull: Any) -> None:
    """Fill in the greatest convex function of the level below the costs (Andrew's chain)."""
    levels, costs, count = table[LEVEL], table[COST], 0
    for row in range(len(levels)):
        if count and levels[row] == levels[hull[count - 1]]:
            if costs[row] >= costs[hull[count - 1]]:
                continue
            count -= 1
        while count > 1:
            a, b = hull[count - 2], hull[count - 1]
            to_b = (costs[b] - costs[a]) * (levels[row] - levels[a])
            if to_b < (costs[row] - costs[a]) * (levels[b] - levels[a]):
                break
            count -= 1
        hull[count] = row
        count += 1
    piece = 1
    for row in range(len(levels)):
        while piece < count - 1 and row > hull[piece]:
            piece += 1
        a, b = hull[piece - 1], hull[piece]
        share = (levels[row] - levels[a]) / (levels[b] - levels[a])
        table[ENVELOPE, row] = costs[a] + share * (costs[b] - costs[a])
