"""Calibration: the effort at which a method's step takes a target time.

There are two kinds of effort, and a strategy for each.

- More of a `Budget` is taken to be never worse, so only the clock is asked: solve time(n) = target.
- A longer `Horizon` may well be worse, so returns are asked too: among those whose time fits, take
  the one that does best. Time that is left goes to the method's `spare` setting, as a budget.

Either is fitted on the tuning starts, and then verified against the times of the first scored
episodes, since time can depend on the start. The returns of those are never read.
"""

from collections.abc import Mapping
from typing import Protocol

from fairhorizon.compare.execution.jobs import Procedure
from fairhorizon.compare.fitting.budget import Budget
from fairhorizon.compare.fitting.evaluation import Evaluator
from fairhorizon.compare.fitting.horizon import Horizon
from fairhorizon.controller import Method


class Strategy(Protocol):
    """How one kind of effort is fitted to a time."""

    @property
    def names(self) -> tuple[str, ...]:
        """The settings that it fits: the effort, and then any spare."""

    def calibrate(self, evaluator: Evaluator, method: Method) -> Procedure[Method | None]:
        """`method` fitted to the target, or else at its fastest. None if no episode finishes."""

    def verify(self, evaluator: Evaluator, method: Method) -> Procedure[Method]:
        """A calibrated `method`, corrected if the first scored episodes miss the target."""

    def extrapolate(self, fitted: Mapping[str, int], ratio: float) -> dict[str, int]:
        """Settings to start from, for `ratio` times the time to which these were `fitted`."""

    def screenings(
        self, evaluator: Evaluator, trial: Method, fitted: Mapping[str, int], seconds: float
    ) -> list[Procedure[Method | None]]:
        """The forms in which tuning screens `trial`, at about `seconds` a step where it can.

        Args:
            fitted: the settings of the incumbent, which is calibrated to the whole target.
        """


def strategy_for(method: Method) -> Strategy | None:
    """The strategy for a method as the user gave it; None if it has no effort."""
    if method.effort is None:
        return None
    if method.effort != "horizon":
        return Budget(method.effort)
    spare = method.spare
    return Horizon(Budget(spare, least=0) if spare and spare not in method.written else None)


def fitted_settings(strategy: Strategy, method: Method) -> dict[str, int]:
    """The values of the settings that `strategy` fits."""
    return {name: int(method.settings[name]) for name in strategy.names}
