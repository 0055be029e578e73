"""Paired bootstrap intervals over starts, and what they allow one to say."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from fairhorizon.checks import Array

CONFIDENCE = 0.95
MIN_STARTS = 6
"""With fewer, even the whole range of the values holds their median less than 95% of the time."""

_RESAMPLES = 4000


class Statistic(NamedTuple):
    """A value and its interval, which is NaN where there is none."""

    value: float
    low: float = math.nan
    high: float = math.nan


def mean(values: Array, confidence: float = CONFIDENCE) -> Statistic:
    """The mean of one value for each start."""
    return ratio(values, np.ones(len(values)), confidence)


def difference(gains: Array) -> Statistic:
    """The mean of paired differences, with an interval on which a winner may be claimed.

    The bootstrap's follows skew, but cannot reach beyond the values seen, so with few starts it
    falls short of Student's even when widened. This one covers both.
    """
    value, low, high = found = mean(gains)
    if math.isnan(low):
        return found
    with np.errstate(over="ignore"):
        error = float(gains.std(ddof=1)) / math.sqrt(len(gains))
    reach = error * float(stats.t.ppf((1 + CONFIDENCE) / 2, len(gains) - 1))
    return Statistic(value, min(low, value - reach), max(high, value + reach))


def ratio(above: Array, below: Array, confidence: float = CONFIDENCE) -> Statistic:
    """sum(above) / sum(below), each with a value for each start, resampled in pairs."""

    def statistic(above: Array, below: Array, axis: int = -1) -> Any:
        return above.sum(axis) / below.sum(axis)

    count = len(above)
    degenerate = warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning)
    with np.errstate(all="ignore"), degenerate:
        value = float(statistic(above, below))
        if count < MIN_STARTS or not math.isfinite(value):
            return Statistic(value)
        # Plain percentiles are too narrow for few starts. Widen them as Student's t widens z.
        reach = math.sqrt(count / (count - 1)) * stats.t.ppf((1 + confidence) / 2, count - 1)
        draws = stats.bootstrap(
            (above, below),
            statistic,
            paired=True,
            n_resamples=_RESAMPLES,
            batch=max(1, 1_000_000 // count),
            method="percentile",
            rng=0,
        ).bootstrap_distribution
        levels = stats.norm.cdf(np.array([-reach, reach]))
        low, high = np.nanquantile(draws, levels, method="nearest")
    return Statistic(value, float(low), float(high))


def paired(
    ours: Array,
    theirs: Array,
    margin: float,
    ranked: bool,
    sign: int = 1,
    pooled: Callable[[Array], Array] = np.asarray,
) -> dict[str, Any]:
    """`ours` less `theirs`, case by case.

    Args:
        sign: -1 where less is better.
        pooled: from a value for each case to one for each independent unit.
    """
    with np.errstate(invalid="ignore"):
        gains = sign * np.where(ours == theirs, 0.0, ours - theirs)
    gain = difference(pooled(gains))
    shown = gain if sign > 0 else Statistic(0 - gain.value, 0 - gain.high, 0 - gain.low)
    return {
        **dict(zip(("difference", "low", "high"), shown, strict=True)),
        "wins": int((gains > margin).sum()),
        "ties": int((np.abs(gains) <= margin).sum()),
        "losses": int((gains < -margin).sum()),
        "verdict": verdict(gains, gain, margin) if ranked else "not ranked",
    }


def verdict(differences: Array, estimate: Statistic, margin: float) -> str:
    """A "tie" if the interval is inside ±`margin`; else "better", "worse" or "cannot tell"."""
    if not differences.any() or -margin <= estimate.low <= estimate.high <= margin:
        return "tie"
    if estimate.low > 0:
        return "better"
    return "worse" if estimate.high < 0 else "cannot tell"
