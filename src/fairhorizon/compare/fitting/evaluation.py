"""Episodes for calibration and tuning, and how their results are judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.compare.analysis import violations
from fairhorizon.compare.execution.jobs import Candidate, Job, JobResult, Scenario
from fairhorizon.compare.execution.reruns import DISTURBED
from fairhorizon.compare.storage.manifest import ConstraintRecord
from fairhorizon.controller import Method
from fairhorizon.models.problem import Problem

K = TypeVar("K")

TIME_TOLERANCE = 0.15
"""How far a mean time may be from its target. Repeats on a quiet machine differ by about 5%."""

TUNING_STARTS = 20
LADDER_STARTS = range(8)
"""The tuning starts on which horizons are compared. The other twelve are kept for tuning's race."""

_FIRST_SEED = 1_000_003  # far from any seed that is likely to be scored
_FAILURE_SLACK = 0.02  # Shares of failed steps this close count as equal.
_HUNG = 30  # An episode is killed at this many times the time that its target allows.
_PILOT_SECONDS, _PILOT_EPISODES = 2.0, (8, 32)


@dataclass(frozen=True)
class Evaluator:
    """Makes the jobs that try out settings of one method for one target time, and judges them.

    Attributes:
        origin: the method as the study was given it.
        starts: the tuning starts.
        scored: the study's own episodes, without a deadline.
        width: how many of those will run at once. Jobs that measure time load as many cores.
        strict: whether the target is a deadline.
    """

    origin: Candidate
    target: float
    problem: Problem
    constraints: Sequence[ConstraintRecord]
    starts: Array
    scored: Sequence[Scenario]
    width: int
    strict: bool
    timeout: float | None

    @property
    def steps(self) -> int:
        return self.scored[0].steps

    @property
    def telling_steps(self) -> int:
        """The steps that carry 99% of the discount's weight; all, if constraints could break."""
        if self.problem.discount == 1 or self.constraints:
            return self.steps
        return min(self.steps, math.ceil(math.log(0.01) / math.log(self.problem.discount)))

    def jobs(self, method: Method, which: range, steps: int, *, late: bool = False) -> list[Job]:
        """Episodes from the tuning starts numbered `which`; with any deadline only if `late`."""
        deadline = self.target if late and self.strict else None
        starts = self.starts.tolist()
        scenarios = [
            Scenario(tuple(starts[i % len(starts)]), _FIRST_SEED + i, steps, deadline)
            for i in which
        ]
        # A hang among many trials should not cost what one in a scored episode may.
        return self._jobs(method, scenarios, max(10.0, _HUNG * self.target * steps))

    def pilot(self, method: Method) -> list[Job]:
        """The first few seconds' worth of the scored episodes. Scoring will reuse them."""
        least, most = _PILOT_EPISODES
        count = min(most, math.ceil(_PILOT_SECONDS / (self.target * self.steps)))
        return self._jobs(method, self.scored[: max(least, self.width, count)], math.inf)

    def time(self, results: Sequence[JobResult]) -> float:
        """The mean time of a step, or under a deadline its 95th percentile. NaN if none ran.

        What the machine took is left out, so a busy one is given about the efforts of a quiet one.
        """
        times = [r.episode.seconds * (1 - r.disturbance.share) for r in results if r.episode]
        if not times:
            return math.nan
        seconds = np.concatenate(times)
        return float(np.quantile(seconds, 0.95) if self.strict else seconds.mean())

    def soundest(self, tried: Mapping[K, Sequence[JobResult]]) -> list[K]:
        """Those with the fewest lost episodes, then the least violation, then the fewest failures.

        Each of `tried` has run the same scenarios.
        """
        ran = {key: [result.episode for result in results] for key, results in tried.items()}
        lost = {key: int(np.isinf(returns(results)).sum()) for key, results in tried.items()}
        keys = [key for key in tried if lost[key] == min(lost.values())]
        amounts = violations.avoidable([ran[key] for key in keys], self.constraints).sum(axis=1)
        failing = {}
        for key, safe in zip(keys, violations.safest(amounts), strict=True):
            if safe:
                steps = sum(len(episode.rewards) for episode in ran[key] if episode)
                failing[key] = sum(episode.failures for episode in ran[key] if episode) / (
                    steps or 1
                )
        return [key for key in failing if failing[key] <= min(failing.values()) + _FAILURE_SLACK]

    def best(self, tried: Mapping[K, Sequence[JobResult]]) -> K:
        """The highest return among the `soundest`; the earlier on a tie."""
        return max(self.soundest(tried), key=lambda key: total_return(tried[key]))

    def _jobs(self, method: Method, scenarios: Sequence[Scenario], most: float) -> list[Job]:
        candidate = Candidate(method, self.origin.label)
        timeout = episode_timeout(self.timeout, self.target, self.steps)
        return [
            Job(candidate, s, min(timeout, most), timeout, negligible(method, self.target, s.steps))
            for s in scenarios
        ]


def episode_timeout(given: float | None, target: float | None, steps: int) -> float:
    """The seconds after which an episode counts as hung."""
    return given or (max(120.0, _HUNG * target * steps) if target else max(600.0, float(steps)))


def negligible(method: Method, target: float, steps: int) -> float:
    """`Job.negligible`. The time of a method with no effort matters only beside the target."""
    return 0.0 if method.effort else DISTURBED * target * steps


def returns(results: Sequence[JobResult]) -> Array:
    """The discounted returns, with minus infinity for a lost episode."""
    return np.array([r.episode.discounted_return if r.episode else -np.inf for r in results])


def total_return(results: Sequence[JobResult]) -> float:
    """The sum of the returns of the episodes that neither were lost nor diverged."""
    values = returns(results)
    return float(values[np.isfinite(values)].sum())
