"""Trial episodes for calibration and tuning, and how their outcomes are judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.compare.execution.jobs import Contender, Job, Outcome, Run
from fairhorizon.controller import Method
from fairhorizon.models.problem import Problem

K = TypeVar("K")

TOLERANCE = 0.15
"""How far a mean time may be from its target."""

TUNING_STARTS = 20
_FIRST_SEED = 1_000_003
_FAILURE_SLACK = 0.02


@dataclass(frozen=True)
class Bench:
    """Where one method is tried out for one target time.

    Attributes:
        starts: the tuning starts.
        scored: the study's own episodes, without a deadline.
        width: how many of those will run at once. Trials that measure time load as many cores.
        strict: whether the target is a deadline.
    """

    problem: Problem
    label: str
    target: float
    starts: Array
    scored: Sequence[Run]
    width: int
    strict: bool
    timeout: float | None

    @property
    def steps(self) -> int:
        return self.scored[0].steps

    @property
    def telling_steps(self) -> int:
        """The steps that carry 99% of the discount's weight; all, if constraints could break."""
        if self.problem.discount == 1 or self.problem.constrained:
            return self.steps
        return min(self.steps, math.ceil(math.log(0.01) / math.log(self.problem.discount)))

    def trials(self, method: Method, which: range, steps: int, *, late: bool = False) -> list[Job]:
        """Episodes from the tuning starts numbered `which`; with any deadline only if `late`."""
        deadline = self.target if late and self.strict else None
        starts = self.starts.tolist()
        runs = [
            Run(tuple(starts[i % len(starts)]), _FIRST_SEED + i, steps, deadline) for i in which
        ]
        # A hang among many trials should not cost what one in a scored episode may.
        patience = episode_timeout(self.timeout, self.target, self.steps)
        timeout = min(patience, max(10.0, 30 * self.target * steps))
        contender = Contender(method, self.label)
        return [Job(contender, run, timeout, patience) for run in runs]

    def pilot(self, method: Method) -> list[Job]:
        """The first few seconds' worth of the scored episodes, and at least eight."""
        count = max(8, self.width, min(32, math.ceil(2 / (self.target * self.steps))))
        timeout = episode_timeout(self.timeout, self.target, self.steps)
        contender = Contender(method, self.label)
        return [Job(contender, run, timeout, timeout) for run in self.scored[:count]]

    def time(self, outcomes: Sequence[Outcome]) -> float:
        """The mean time of a step, or under a deadline its 95th percentile. NaN if none ran."""
        times = [outcome.episode.seconds for outcome in outcomes if outcome.episode]
        if not times:
            return math.nan
        seconds = np.concatenate(times)
        return float(np.quantile(seconds, 0.95) if self.strict else seconds.mean())


def episode_timeout(given: float | None, target: float | None, steps: int) -> float:
    """The seconds after which an episode counts as hung."""
    return given or (max(120.0, 30 * target * steps) if target else max(600.0, float(steps)))


def returns(outcomes: Sequence[Outcome]) -> Array:
    """The discounted returns, with minus infinity for a lost episode."""
    return np.array([o.episode.discounted_return if o.episode else -np.inf for o in outcomes])


def excess(violations: Array) -> float:
    """The sum of the violations of the episodes that were not lost."""
    return float(np.nansum(violations))


def as_safe(total: float, least: float) -> bool:
    """Whether an `excess` is as good as the least one. Some starts leave no way to keep limits."""
    return total <= 1.05 * least


def soundest(tried: Mapping[K, Sequence[Outcome]]) -> list[K]:
    """Those with the fewest lost episodes, then the least violation, then the fewest failures."""
    ran = {key: [o.episode for o in outcomes if o.episode] for key, outcomes in tried.items()}
    lost = {key: int(np.isinf(returns(outcomes)).sum()) for key, outcomes in tried.items()}
    keys = [key for key in tried if lost[key] == min(lost.values())]
    broken = {key: excess(np.array([e.violation for e in ran[key]])) for key in keys}
    keys = [key for key in keys if as_safe(broken[key], min(broken.values()))]
    failing = {
        key: sum(e.failures for e in ran[key]) / (sum(len(e.rewards) for e in ran[key]) or 1)
        for key in keys
    }
    return [key for key in keys if failing[key] <= min(failing.values()) + _FAILURE_SLACK]


def best(tried: Mapping[K, Sequence[Outcome]]) -> K:
    """The highest return among the `soundest`; the earlier on a tie."""

    def total(key: K) -> float:
        values = returns(tried[key])
        return float(values[np.isfinite(values)].sum())

    return max(soundest(tried), key=total)
