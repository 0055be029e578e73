"""One actuator at one setting of its parameters, as a table: its inverse, and what a level costs.

A *level* is the actuator's output, scaled to run from 0 to 1 between the input's ends. The inverse
jumps at each *flat*, a range of inputs that all give one level, and so does the input's cost: with
a deadzone of 1 and a cost |u|, no force costs 0 and the least force costs 1. A method that follows
gradients cannot see a jump, so it is given the cost's convex envelope.
"""

from typing import Any, NamedTuple

import numpy as np

from fairhorizon.checks import Array, Interval
from fairhorizon.codegen.kernel import PAD, Kernel
from fairhorizon.codegen.searches.jit import jit
from fairhorizon.models.actuators.search import NOT_MONOTONE, NoActuator
from fairhorizon.wrappers.compensated.formulas import Room, fit_cost, fit_inverse
from fairhorizon.wrappers.compensated.table import (
    ERROR,
    LEVEL,
    TOO_ROUGH,
    UNDEFINED,
    add_envelope,
    find_jumps,
    flatten,
    tabulate,
    to_levels,
)

_MOST_ROWS = 20_000
_SPARE = 50  # `fit_cost` takes two points for each jump of over a fiftieth.
_FALLING = -3


class Flat(NamedTuple):
    """Inputs from `low` to `high` that give one `level`. Of those `rows`, `best` costs least."""

    level: float
    low: float
    high: float
    rows: slice
    best: int


class Curve:
    """The table of a `kernel`, (input and `parameters`) -> (output, cost), from the `first` inputs.

    Attributes:
        inputs, levels, costs, envelope: the table. Inputs increase, and levels never fall.
        outputs: at levels 0 and 1.
        jumps: the levels before and after each.
        rows: of the `formulas` for its envelope and inverse, as many as there is `room` for.
    """

    def __init__(
        self, kernel: Kernel, parameters: tuple[float, ...], first: Array, rest: float, room: Room
    ) -> None:
        point = np.array([0, 0, rest, *parameters], dtype=float)[:, None].repeat(1 + PAD, axis=1)
        self.rows = np.zeros((sum(room), 2))
        floats, whole = np.empty((9, _MOST_ROWS)), np.empty((_MOST_ROWS, 5), np.int64)
        given = kernel.address, point, first, rest, room.corners, room.slope
        count, flats, jumps, self.outputs = _fill(*given, floats, whole, self.rows)
        if count < 0:
            raise NoActuator(_reason(count))
        self.inputs, self.levels, self.costs, self.envelope = floats[:4, :count]
        self.flats = [self._flat(*each) for each in whole[:flats, :3].tolist()]
        self._jumping = whole[:jumps, 3].tolist()
        self.jumps = [(self.levels.item(n), self.levels.item(n + 1)) for n in self._jumping]

    def _flat(self, first: int, last: int, best: int) -> Flat:
        low, high = self.inputs.item(first), self.inputs.item(last)
        return Flat(self.levels.item(best), low, high, slice(first, last + 1), best)

    @property
    def straight(self) -> bool:
        """Whether there is nothing to invert."""
        line = (self.inputs - self.inputs[0]) / np.ptp(self.inputs)
        return bool(np.abs(self.levels - line).max() < ERROR)

    def slope(self, share: float) -> float:
        """Of the level against the input: this `share` of the levels has a lower one."""
        rises = np.diff(self.levels)
        rises[self._jumping] = 0
        slopes = rises / np.diff(self.inputs)
        return float(np.quantile(slopes, share, weights=rises, method="inverted_cdf"))

    def inverse(self, levels: Array, divide: float) -> Array:
        """The inputs that give `levels`. One in a jump goes up if it is past the share `divide`."""
        for low, high in self.jumps:
            side = np.where(levels < low + divide * (high - low), low, high)
            levels = np.where((low < levels) & (levels < high), side, levels)
        inputs: Array = np.interp(levels, self.levels, self.inputs)
        return inputs

    def ramped(self, levels: Array, room: Room) -> Array:
        """The inputs that the model takes `levels` to need."""
        _, _, rows = room.split(self.rows)
        hinges = np.maximum(levels[:, None] - rows[1:, 0], 0)
        inputs: Array = rows[0, 0] + rows[0, 1] * levels + hinges @ rows[1:, 1]
        return inputs


def _reason(failure: int) -> str:
    if failure == UNDEFINED:
        return "has an effect or a cost that is undefined somewhere between its bounds"
    if failure == TOO_ROUGH:
        return "goes through a map with too many steps or corners to tabulate"
    return NOT_MONOTONE


@jit
def _fill(
    address: int,
    point: Array,
    first: Array,
    rest: float,
    corners: int,
    slope: int,
    floats: Array,
    whole: Any,
    rows: Array,
) -> tuple[int, int, int, Interval]:
    """All the work in one call, since an estimator needs a new curve at every step.

    Args:
        point: the kernel's two results, and then its argument.
        floats: gets the table. Its other rows are room to work in.
        whole: gets three columns for the flats and one for the jumps, and has one to work in.

    Returns:
        The table's length or why there is none; the number of flats and of jumps; the outputs.
    """
    count = tabulate(address, point[2:], point[:2], first, floats[:4, :-_SPARE])
    if count < 0:
        return count, 0, 0, (0.0, 0.0)
    table, work = floats[:4, :count], floats[4:]
    outputs = table[LEVEL, 0], table[LEVEL, -1]
    if not to_levels(table):
        return _FALLING, 0, 0, outputs
    flats = whole[: flatten(table, rest, whole)]
    jumps = find_jumps(table, whole[:, 3])
    add_envelope(table, whole[:, 4])
    fit_cost(table, flats, work, rows[:corners], rows[corners : corners + slope])
    if len(rows) > corners + slope:
        fit_inverse(table, flats, work, rows[corners + slope :])
    return count, len(flats), jumps, outputs
