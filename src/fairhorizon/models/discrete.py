"""The values of a discrete input, by their *position*: 0 for the least, 1 for the next, and so on.

Nothing here branches, so the same arithmetic serves numbers and CasADi symbols, and a planned input
is exactly the one that the loop applies.

An input is *off* at its least value, and *on* at any other. One with a minimum on or off time is
*timed*: after it has switched, it is *locked* for some steps, in which it cannot switch back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.tracing import Expression

_ROUNDING = 1e-9  # So a `max_change` of 0.1 reaches from 0.3 to 0.4, which are a little further.


@dataclass(frozen=True)
class Choice:
    """Increasing `values`, of which a step may take those within `max_change` of the last.

    Where a method takes `locked`, that is the steps for which the input must stay on, or off.
    """

    values: tuple[float, ...]
    max_change: float | None = None
    min_on: int = 1
    min_off: int = 1

    @property
    def longest_lock(self) -> int:
        """The most that `locked` can be; 0 if the input is not timed."""
        return max(self.min_on, self.min_off) - 1

    @property
    def reach(self) -> float:
        """The largest change that is allowed; infinite if any is."""
        return (self.max_change or np.inf) * (1 + _ROUNDING)

    @cached_property
    def count(self) -> int:
        """The most values that a step ever has to choose from."""
        return int(max(last - first + 1 for first, last in map(self._ends, self.values)))

    @property
    def actions(self) -> Array:
        """`count` actions that stand for every allowed value, whatever the previous one is."""
        return np.arange(1 - self.count, self.count, 2) / self.count

    def at(self, position: Expression) -> Expression:
        """The value at a whole `position`."""
        return sum(value * (position == number) for number, value in enumerate(self.values))

    def position(self, wanted: Expression) -> Expression:
        """That of the nearest value; of two as near, the lower."""
        return sum(wanted > (below + above) / 2 for below, above in pairwise(self.values))

    def is_on(self, value: Expression) -> Expression:
        """Whether the nearest of the `values` is other than the least."""
        return value > (self.values[0] + self.values[1]) / 2

    def locked_after(self, u: Expression, previous: Expression, locked: Expression) -> Expression:
        """The lock of the step after the one that takes `u`."""
        on, was_on = self.is_on(u), self.is_on(previous)
        begun = on * self.min_on + (1 - on) * self.min_off - 1
        return (on != was_on) * begun + (on == was_on) * (locked > 0) * (locked - 1)

    def nearest(
        self, wanted: Expression, previous: Expression, locked: Expression = 0
    ) -> Expression:
        """The allowed value that is nearest to `wanted`."""
        position, (first, last) = self.position(wanted), self._ends(previous, locked)
        if self.max_change or self.longest_lock:
            position += (first - position) * (position < first)
            position += (last - position) * (position > last)
        return self.at(position)

    def for_action(
        self, action: Expression, previous: Expression, locked: Expression = 0
    ) -> Expression:
        """The value for an action. Those that are allowed have equal shares of [-1, 1]."""
        first, last = self._ends(previous, locked)
        # A tree's samples may lie just on the border of two shares, and belong to the upper one.
        share = ca.floor((action + 1) / 2 * (last - first + 1) + _ROUNDING)
        return self.at(ca.fmin(ca.fmax(first + share, first), last))

    def action_for(self, value: float) -> float:
        """The middle of the actions that give `value` after `value`."""
        first, last = self._ends(value)
        return float((2 * (self.position(value) - first) + 1) / (last - first + 1) - 1)

    def _ends(self, previous: Expression, locked: Expression = 0) -> tuple[Expression, Expression]:
        """The positions of the least and the greatest value that are allowed."""
        first, last = 0, len(self.values) - 1
        if self.max_change:
            first = sum(previous - self.reach > value for value in self.values[:-1])
            last = sum(previous + self.reach >= value for value in self.values[1:])
        if self.longest_lock:
            was_on = self.is_on(previous)
            stays_on, stays_off = (locked > 0) * was_on, (locked > 0) * (1 - was_on)
            first, last = first + stays_on * (first == 0), last * (1 - stays_off)
        return first, last


class Locks:
    """Counts the steps for which each input is locked, from the inputs that it is told of.

    An episode begins at `rest`, with no lock. This is a `Part` of a controller's memory.

    Args:
        timed: the choice of each timed input, by its number.

    Attributes:
        planned: the first input of a controller's last plan.
    """

    def __init__(self, timed: Mapping[int, Choice], rest: Array) -> None:
        self._timed, self._rest = timed, rest
        self.reset(None)

    def reset(self, seed: int | None) -> None:
        self._previous, self._locked = self._rest.copy(), np.zeros(len(self._rest))
        self._step = -1  # of the last call
        self.planned = self._rest.copy()

    def pack(self) -> Array:
        return np.concatenate([self._previous, self._locked, self.planned, [self._step]])

    def unpack(self, packed: Array) -> None:
        self._previous, self._locked, self.planned = np.split(packed[:-1].copy(), 3)
        self._step = int(packed[-1])

    def planned_before(self, step: int) -> Array:
        """The previous input for a caller who gives none. `rest` would never show a switch."""
        return self._rest if step < self._step else self.planned

    def at(self, step: int, previous: Array, given: Array | None = None) -> Array | None:
        """Each input's lock at `step`, which follows the input `previous`. None if none is timed.

        If steps were skipped, a switch is taken to have come at the last of them: no lock is then
        too short.

        Args:
            given: the locks, from a caller who knows them. The count goes on from there.
        """
        if not self._timed:
            return None
        if step < self._step:  # An episode begins.
            self.reset(None)
        passed = step - self._step if step else 1  # A caller who gives no step has moved one on.
        locked = np.zeros(len(previous))
        for index, choice in self._timed.items():
            before = max(self._locked.item(index) - (passed - 1), 0)
            last = self._previous.item(index)
            locked[index] = choice.locked_after(previous.item(index), last, before)
        self._locked = locked if given is None else given
        self._previous, self._step = previous.copy(), step
        return self._locked.copy()
