"""The states and inputs of a plant."""

import math
from dataclasses import KW_ONLY, dataclass

from fairhorizon import checks
from fairhorizon.checks import Interval


@dataclass(frozen=True)
class State:
    """One state. Each optional argument is a `(low, high)` pair.

    Attributes:
        periodic: the state wraps into [low, high) after a step.
        saturate: a physical stop, which clips the state after a step. An end may be None.
        limits: a constraint that the controller must keep. An end may be None.
        span: where grids and random starts look. It does not restrict the plant.
        unit: shown on figure axes.
    """

    name: str
    _: KW_ONLY
    periodic: Interval | None = None
    saturate: Interval | None = None
    limits: Interval | None = None
    span: Interval | None = None
    unit: str = ""

    def __post_init__(self) -> None:
        checks.text("the name of a State", self.name)
        for field in ("periodic", "saturate", "limits", "span"):
            if (pair := getattr(self, field)) is not None:
                where = f"{field} of state {self.name!r}"
                pair = checks.interval(where, pair, open_ended=field in ("saturate", "limits"))
                checks.settle(self, **{field: pair})
        if self.periodic and self.saturate:
            raise ValueError(f"state {self.name!r} has both periodic and saturate: keep one")

    @property
    def region(self) -> Interval | None:
        """Where to look: `span`, else what the other pairs allow; None if that is unbounded."""
        if self.span:
            return self.span
        pairs = [pair for pair in (self.periodic, self.saturate, self.limits) if pair]
        low = max((pair[0] for pair in pairs), default=-math.inf)
        high = min((pair[1] for pair in pairs), default=math.inf)
        return (low, high) if -math.inf < low < high < math.inf else None


@dataclass(frozen=True, init=False)
class Input:
    """One input, bounded by `low` and `high`.

    Attributes:
        rest: its value when nobody is in control, and before the first step.
            By default 0, or the bound nearest to it.
        change_cost: adds `change_cost * (u - previous u)**2` to the cost.
        max_change: the most that it may change in a step.
        unit: shown on figure axes.
    """

    name: str
    low: float
    high: float
    rest: float
    change_cost: float
    max_change: float | None
    unit: str

    def __init__(
        self,
        name: str,
        low: float,
        high: float,
        *,
        rest: float | None = None,
        change_cost: float = 0,
        max_change: float | None = None,
        unit: str = "",
    ) -> None:
        where = f"input {checks.text('the name of an Input', name)!r}"
        low, high = checks.interval(where, (low, high))
        rest = min(max(0.0, low), high) if rest is None else rest
        if max_change is not None:
            max_change = checks.positive(f"max_change of {where}", max_change)
        checks.settle(
            self,
            name=name,
            low=low,
            high=high,
            rest=checks.number(f"rest of {where}", rest, low, high),
            change_cost=checks.number(f"change_cost of {where}", change_cost, 0),
            max_change=max_change,
            unit=unit,
        )

    @property
    def remembered(self) -> bool:
        """Whether the previous value matters, so that methods must carry it as a state."""
        return self.change_cost > 0 or self.max_change is not None
