"""Short formulas of the level s, with which the model has an actuator's cost and inverse.

A *polyline* is an array with the rows (a, b), (k_1, w_1), (k_2, w_2), ..., and stands for

    a + b s + sum_j w_j max(s - k_j, 0).

The inverse is one. The cost is one for its *corners*, each a hinge that NMPC solves exactly, plus
the integral of another for the rest of its slope. Rows to spare have no weight.
"""

import math
from typing import Any, NamedTuple

import casadi as ca

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import compact
from fairhorizon.models.tracing import Expression
from fairhorizon.wrappers.compensated.table import COST, ENVELOPE, INPUT, LEVEL, extent

_NARROW = 2e-5  # A cell with fewer levels may hold a kink, so its slope is not used.
_WIDE = 0.02  # One with more is a jump, across which the envelope is straight.
# The least change of slope that makes a corner, as a share of the slopes. The table's own steps
# make smaller ones, but not beside a flat, where its cells are narrow.
_CORNER, _CORNER_AT_FLAT = 0.1, 0.005
_SLOPE_ERROR, _INVERSE_ERROR = 5e-5, 1e-5  # at first. They grow until the rows suffice.
_RAMP = 0.02  # the levels on each side of a flat over which the inverse crosses it
_BESIDE = 1e-6  # the levels on each side of a flat that have the cost's own curvature


class Room(NamedTuple):
    """The rows of each polyline. With no rows for the `inverse`, there is none."""

    corners: int
    slope: int
    inverse: int

    def split(self, rows: Any) -> tuple[Any, Any, Any]:
        """The three polylines, from an array or an expression with all their `rows`."""
        second, third = self.corners, self.corners + self.slope
        return rows[:second, :], rows[second:third, :], rows[third:, :]


def polyline(rows: Expression, level: Expression) -> Expression:
    """Its value."""
    value = rows[0, 0] + rows[0, 1] * level
    for n in range(1, rows.shape[0]):
        value += rows[n, 1] * ca.fmax(level - rows[n, 0], 0)
    return value


def integral(rows: Expression, level: Expression) -> Expression:
    """The integral of a polyline, from level 0."""
    value = (rows[0, 0] + rows[0, 1] / 2 * level) * level
    for n in range(1, rows.shape[0]):
        value += rows[n, 1] / 2 * ca.fmax(level - rows[n, 0], 0) ** 2
    return value


@compact
def fit_cost(table: Array, flats: Any, work: Array, corners: Array, slope: Array) -> None:
    """Fit the polylines `corners` and `slope`, which are zeros, to the envelope in `table`.

    Args:
        flats: as `flatten` gives them.
        work: an array (5, more than the table's rows).
    """
    levels, envelope = table[LEVEL], table[ENVELOPE]
    places, slopes, errors, edges, needed = work[0], work[1], work[2], work[3], work[4]
    size, count, last_flat = extent(envelope), 0, math.nan
    for row in range(1, len(levels)):
        low, rise = levels[row - 1], levels[row] - levels[row - 1]
        if rise == 0:
            last_flat = low
        if rise < _NARROW:
            continue
        points = 2 if rise > _WIDE else 1
        for n in range(points):
            places[count] = low + rise * (0.5 if points == 1 else 0.001 + 0.998 * n)
            slopes[count] = (envelope[row] - envelope[row - 1]) / rise
            errors[count] = abs(slopes[count]) + size / 20
            at_flat = not math.isnan(last_flat)
            edges[count] = last_flat if at_flat else low
            needed[count] = (_CORNER_AT_FLAT if at_flat else _CORNER) * (abs(slopes[count]) + size)
            count, last_flat = count + 1, math.nan
    if size == 0:
        corners[0, 0] = envelope[0]
        return

    for corner in range(1, len(corners)):  # The sharpest go first.
        sharpest, most = 0, 1.0
        for n in range(1, count):
            sharpness = (slopes[n] - slopes[n - 1]) / (needed[n] + needed[n - 1])
            if sharpness > most:
                sharpest, most = n, sharpness
        if not sharpest:
            break
        step = slopes[sharpest] - slopes[sharpest - 1]
        corners[corner, 0], corners[corner, 1] = edges[sharpest], step
        for n in range(sharpest, count):
            slopes[n] -= step
    _fit(places[:count], slopes, errors, _SLOPE_ERROR, slope[:-2])
    for n in range(len(flats)):
        if flats[n, 0] > 0 and flats[n, 1] < len(levels) - 1:
            _curve_at_flat(table, levels[flats[n, 2]], slope)
            break

    # The constant makes it exact at its minimum, near which plans spend longest.
    least = 0
    while least + 1 < len(levels) and envelope[least + 1] <= envelope[least]:
        least += 1
    level = levels[least]
    value = (slope[0, 0] + slope[0, 1] / 2 * level) * level
    for n in range(1, len(slope)):
        value += slope[n, 1] / 2 * max(level - slope[n, 0], 0) ** 2
    for n in range(1, len(corners)):
        value += corners[n, 1] * max(level - corners[n, 0], 0)
    corners[0, 0] = envelope[least] - value


@compact
def _curve_at_flat(table: Array, flat: float, slope: Array) -> None:
    """Give the formula the cost's own curvature just at `flat`, by the last two rows of `slope`.

    The envelope is straight on both sides. LQR reads its weight on the input from the Hessian at
    the equilibrium, and would take the input to be free. No value changes by more than rounding.
    """
    wanted = (_curvature(table, flat, -1) + _curvature(table, flat, 1)) / 2
    present = slope[0, 1]
    for n in range(1, len(slope)):
        present += slope[n, 1] * (slope[n, 0] < flat)
    slope[-2, 0], slope[-2, 1] = flat - _BESIDE, wanted - present
    slope[-1, 0], slope[-1, 1] = flat + _BESIDE, present - wanted


@compact
def _curvature(table: Array, flat: float, side: int) -> float:
    """The cost's second derivative on one `side` of a flat, from three rows; at least 0."""
    levels, costs = table[LEVEL], table[COST]
    a = _row_beyond(levels, 0 if side > 0 else len(levels) - 1, flat, side)
    b = _row_beyond(levels, a, levels[a], side)
    c = _row_beyond(levels, b, levels[b], side)
    near = (costs[b] - costs[a]) / (levels[b] - levels[a])
    far = (costs[c] - costs[b]) / (levels[c] - levels[b])
    if not (far - near) * side > 1e-9 * abs(near):
        return 0.0
    return float(2 * (far - near) / (levels[c] - levels[a]))


@compact
def _row_beyond(levels: Array, row: int, level: float, side: int) -> int:
    """The first row, from `row` towards `side`, that is clear of `level`; or else the last."""
    while 0 <= row + side < len(levels) and (levels[row] - level) * side < 100 * _NARROW:
        row += side
    return row


@compact
def fit_inverse(table: Array, flats: Any, work: Array, inverse: Array) -> None:
    """Fit the polyline `inverse`. It crosses each flat by a steep ramp, which a solver sees."""
    inputs, levels, count = table[INPUT], table[LEVEL], 0
    for row in range(len(levels)):
        kept = not count or levels[row] > work[0, count - 1]
        for n in range(len(flats)):
            first, last, best = flats[n, 0], flats[n, 1], flats[n, 2]
            if row != best and abs(levels[row] - levels[best]) < _RAMP:
                kept &= (row < first and best == first) or (row > last and best == last)
        if kept:
            work[0, count], work[1, count] = levels[row], inputs[row]
            work[2, count] = inputs[-1] - inputs[0]
            count += 1
    _fit(work[0, :count], work[1], work[2], _INVERSE_ERROR, inverse)


@compact
def _fit(x: Array, y: Array, scales: Array, share: float, rows: Array) -> None:
    """Make `rows` a polyline that never falls, within the least `share` of `scales` that it can."""
    while not _fits(x, y, scales, share, rows):
        share *= 1.5


@compact
def _fits(x: Array, y: Array, scales: Array, share: float, rows: Array) -> bool:
    """One try, by the swinging door: a piece goes on while some line is near all its points."""
    rows[:] = 0
    start, height, before, n = x[0], y[0], 0.0, 1
    for piece in range(len(rows)):
        least, most, slope = 0.0, math.inf, before
        while n < len(x):
            run, error = x[n] - start, share * scales[n]
            aim = (y[n] - height) / run
            least, most = max(least, aim - error / run), min(most, max(aim + error / run, 0))
            if least > most:
                break
            slope = min(max(aim, least), most)
            n += 1
        rows[piece, 0] = start if piece else height - slope * start
        rows[piece, 1] = slope - before
        if n == len(x):
            return True
        start, height, before = x[n - 1], height + slope * (x[n - 1] - start), slope
    return False
