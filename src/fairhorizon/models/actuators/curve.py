"""One actuator at one setting of its parameters, as a table: its inverse, and what a level costs.

A *level* is the actuator's output, scaled to run from 0 to 1 between the input's ends. The inverse
jumps at each *flat*, a range of inputs that all give one level, and so does the input's cost: with
a deadzone of 1 and a cost |u|, no force costs 0 and the least force costs 1. A method that follows
slopes cannot see a jump, so it is given the cost's convex envelope.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array, Interval
from fairhorizon.models.actuators import splines
from fairhorizon.models.actuators.search import NOT_MONOTONE, NoActuator
from fairhorizon.models.actuators.splines import Spline

_FIRST_CELLS = 256
_ERROR = 1e-6  # Cells are halved until a straight line is this near, as a share of the range,
_NARROWEST = 1e-10  # or until they are this share of the input's range, as they get at a jump.
_FLAT = 0.01  # of the usual slope. It makes a flat of a tanh's tail too.
_RAMP = 0.02  # the levels on each side of a flat over which `ramped` crosses it
_SLOW_SHARE = 0.2


class Flat(NamedTuple):
    """Inputs from `low` to `high` that give one `level`. Of those `rows`, `best` costs least."""

    level: float
    low: float
    high: float
    rows: slice
    best: int


class Curve:
    """The table of `evaluate`, which gives rows of outputs and of costs for a row of inputs.

    Attributes:
        inputs, levels, costs: the table. Inputs increase, and levels never fall.
        outputs: at levels 0 and 1.
        usual_slope: of the level against the input, where it moves.
        slow_slope: the slope that it has at least, over all but `_SLOW_SHARE` of its levels.
    """

    def __init__(self, evaluate: Callable[[Array], Array], ends: Interval, rest: float) -> None:
        self.inputs, (outputs, self.costs) = _tabulate(evaluate, ends, rest)
        self.outputs = float(outputs[0]), float(outputs[-1])
        # An actuator that is out of action for a while may as well be straight.
        moving = outputs if np.ptp(outputs) else self.inputs
        levels = (moving - moving[0]) / ((moving[-1] - moving[0]) or np.nan)
        self.levels = np.maximum.accumulate(levels)
        if not (self.levels - levels < _ERROR).all():
            raise NoActuator(NOT_MONOTONE)

        widths, rises = np.diff(self.inputs), np.diff(self.levels)
        self._jumps = (widths < 4 * _NARROWEST * np.ptp(ends)) & (rises > _ERROR)
        if rises[self._jumps].sum() > 0.99:
            raise NoActuator("goes through a switch, which has no values between its steps")
        self.slow_slope, self.usual_slope = np.quantile(
            rises / widths, [_SLOW_SHARE, 0.5], weights=rises * ~self._jumps, method="inverted_cdf"
        ).tolist()
        is_flat = rises < _FLAT * self.usual_slope * widths
        runs = np.flatnonzero(np.diff(is_flat, prepend=False, append=False)).reshape(-1, 2)
        self.flats = [self._flatten(slice(first, last + 1), rest) for first, last in runs.tolist()]

    def _flatten(self, rows: slice, rest: float) -> Flat:
        order = np.lexsort([np.abs(self.inputs[rows] - rest), self.costs[rows]])
        best = rows.start + int(order[0])
        self.levels[rows] = self.levels[best]
        low, high = self.inputs[rows][[0, -1]].tolist()
        return Flat(float(self.levels[best]), low, high, rows, best)

    @property
    def straight(self) -> bool:
        """Whether there is nothing to invert."""
        line = (self.inputs - self.inputs[0]) / np.ptp(self.inputs)
        return bool(np.abs(self.levels - line).max() < _ERROR)

    @cached_property
    def inverse(self) -> tuple[Array, Array]:
        """Levels and inputs to interpolate between. A level in a jump gets its nearer side."""
        before = np.flatnonzero(self._jumps)
        middles = (self.levels[before] + self.levels[before + 1]) / 2
        places = np.repeat(before + 1, 2)
        sides = np.column_stack([self.inputs[before], self.inputs[before + 1]]).ravel()
        return np.insert(self.levels, places, middles.repeat(2)), np.insert(
            self.inputs, places, sides
        )

    @cached_property
    def _distinct(self) -> NDArray[np.bool_]:
        """Which rows to keep so that levels increase: of each flat, only its best."""
        kept = np.ones(len(self.inputs), dtype=bool)
        for flat in self.flats:
            kept[flat.rows] = False
            kept[flat.best] = True
        return kept

    @cached_property
    def envelope(self) -> tuple[Array, Array]:
        """Levels, and the convex envelope of the cost at them."""
        levels = self.levels[self._distinct]
        envelope = splines.convex_envelope(levels, self.costs[self._distinct])
        # A jump has no rows, and a fit must be held to the straight line across it.
        filled = np.union1d(
            levels, np.linspace(self.levels[:-1], self.levels[1:], 17)[1:-1, self._jumps]
        )
        return filled, np.interp(filled, levels, envelope)

    def cost(self, most_corners: int = splines.MOST_KNOTS) -> Spline:
        """`envelope` as a formula."""
        return splines.convex_spline(*self.envelope, [f.level for f in self.flats], most_corners)

    @cached_property
    def ramped(self) -> Spline:
        """The inverse as a formula, with a steep ramp for each jump so that a solver sees it."""
        kept = self._distinct.copy()
        for level, _, _, rows, best in self.flats:
            near = np.abs(self.levels - level) < _RAMP
            kept[: rows.start] &= ~near[: rows.start] | (best == rows.start)
            kept[rows.stop :] &= ~near[rows.stop :] | (best == rows.stop - 1)
        return splines.polyline(self.levels[kept], self.inputs[kept])


def _tabulate(
    evaluate: Callable[[Array], Array], ends: Interval, rest: float
) -> tuple[Array, Array]:
    """Inputs, and what `evaluate` gives at them: close together wherever that is not straight."""
    narrowest = _NARROWEST * np.ptp(ends)
    even = np.linspace(*ends, _FIRST_CELLS + 1)
    inputs = np.union1d(even[np.abs(even - rest) > narrowest], [rest])
    values = evaluate(inputs)
    if not np.isfinite(values).all():
        raise NoActuator("has an effect or a cost that is undefined somewhere between its bounds")
    allowed = _ERROR * np.ptp(values, axis=1, keepdims=True) + 1e-13 * np.abs(values[:, :1])
    doubtful = np.arange(len(inputs) - 1)  # cells, by the row at their left
    while doubtful.size:
        middles = (inputs[doubtful] + inputs[doubtful + 1]) / 2
        found = evaluate(middles)
        error = np.abs(found - (values[:, doubtful] + values[:, doubtful + 1]) / 2)
        halve = (error > allowed).any(axis=0) & (middles - inputs[doubtful] > narrowest)
        split = doubtful[halve]
        inputs = np.insert(inputs, split + 1, middles[halve])
        values = np.insert(values, split + 1, found[:, halve], axis=1)
        doubtful = ((split + np.arange(len(split)))[:, None] + [0, 1]).ravel()
    return inputs, values
