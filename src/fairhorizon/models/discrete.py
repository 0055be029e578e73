"""The values of a discrete input, by their *position*: 0 for the least, 1 for the next, and so on.

Nothing here branches, so the same arithmetic serves numbers and CasADi symbols, and a planned input
is exactly the one that the loop applies.
"""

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
    """Increasing `values`, of which a step may take those within `max_change` of the last."""

    values: tuple[float, ...]
    max_change: float | None = None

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

    def nearest(self, wanted: Expression, previous: Expression) -> Expression:
        """The allowed value that is nearest to `wanted`."""
        position, (first, last) = self.position(wanted), self._ends(previous)
        if self.max_change:
            position += (first - position) * (position < first)
            position += (last - position) * (position > last)
        return self.at(position)

    def for_action(self, action: Expression, previous: Expression) -> Expression:
        """The value for an action. Those that are allowed have equal shares of [-1, 1]."""
        first, last = self._ends(previous)
        # A tree's samples may lie just on the border of two shares, and belong to the upper one.
        share = ca.floor((action + 1) / 2 * (last - first + 1) + _ROUNDING)
        return self.at(ca.fmin(ca.fmax(first + share, first), last))

    def action_for(self, value: float) -> float:
        """The middle of the actions that give `value` after `value`."""
        first, last = self._ends(value)
        return float((2 * (self.position(value) - first) + 1) / (last - first + 1) - 1)

    def _ends(self, previous: Expression) -> tuple[Expression, Expression]:
        """The positions of the least and the greatest value that are allowed."""
        if not self.max_change:
            return 0, len(self.values) - 1
        return (
            sum(previous - self.reach > value for value in self.values[:-1]),
            sum(previous + self.reach >= value for value in self.values[1:]),
        )
