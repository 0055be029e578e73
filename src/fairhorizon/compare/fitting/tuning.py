"""Equal tuning: the same number of trials for every method, on starts that are not scored.

Every trial is screened cheaply. The best is then the *challenger*, and races the *incumbent*, which
is at first the defaults, on fresh starts and at the full time. The best of many noisy screenings is
likely to have been lucky, so the incumbent stays unless the race shows clearly that it is worse.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from fairhorizon.compare.execution.jobs import JobResult, Procedure, results_of, together
from fairhorizon.compare.fitting.calibration import Strategy, fitted_settings
from fairhorizon.compare.fitting.evaluation import (
    LADDER_STARTS,
    TIME_TOLERANCE,
    TUNING_STARTS,
    Evaluator,
    returns,
)
from fairhorizon.compare.fitting.settings import changed
from fairhorizon.compare.sending import snapshot
from fairhorizon.controller import Method, Range
from fairhorizon.models.problem import Problem

DEFAULT_TRIALS = 8
_SCREENING = range(6)
# So that tuning stays cheap, a screening episode plans for at most this long. But its steps get at
# least this share of the target: with much less, other settings would be the best.
_SCREENING_SECONDS, _LEAST_SHARE = 0.04, 1 / 50
# A race plans for about this long, but has at least the 6 starts from which a one-sided Wilcoxon
# test can still reach this level with one small loss.
_RACE_SECONDS, _LEAST_RACE_STARTS, _SIGNIFICANCE = 3.0, 6, 0.05
_OVER_TIME = 1 + 2 * TIME_TOLERANCE  # Rivals are fitted only roughly, so allow twice the miss.


def trial_settings(method: Method, problem: Problem, count: int) -> list[dict[str, Any]]:
    """Up to `count` changes to try: none at first, then points of a Halton sequence.

    Settings that the user wrote are left alone.
    """
    declared = method.tunable(problem) if count > 1 else {}
    if unknown := [name for name in declared if name not in method.settings]:
        raise ValueError(
            f"{method.label}.tunable names {unknown[0]!r}, but its settings are "
            f"{list(method.settings)}"
        )
    fitted = method.effort, method.spare
    space = {n: v for n, v in declared.items() if n not in fitted and n not in method.written}
    if not space:
        return [{}]
    seen = {snapshot.take({name: method.settings[name] for name in space}).digest}
    trials: list[dict[str, Any]] = [{}]
    # Points repeat where the choices are few, so draw more than are needed.
    for point in stats.qmc.Halton(len(space), rng=0).random(4 * count).tolist():
        changes = {name: _pick(space[name], at) for name, at in zip(space, point, strict=True)}
        key = snapshot.take(changes).digest
        if key not in seen and changed(method, changes):
            seen.add(key)
            trials.append(changes)
    return trials[:count]


def tune(
    evaluator: Evaluator, strategy: Strategy, trials: Sequence[Method], holding: int
) -> Procedure[tuple[int, Method] | None]:
    """The number of the trial to use and its calibrated method; None if no episode finishes.

    Args:
        holding: the number of the trial that is the incumbent.
    """
    if (incumbent := (yield from strategy.calibrate(evaluator, trials[holding]))) is None:
        return None
    fitted = fitted_settings(strategy, incumbent)
    winner = (yield from _screen(evaluator, strategy, trials, fitted)) if trials[1:] else None
    if winner is not None and winner != holding:
        start = changed(trials[winner], fitted) or trials[winner]
        challenger = yield from strategy.calibrate(evaluator, start)
        if challenger and (yield from _race(evaluator, challenger, incumbent)):
            return winner, challenger
    return holding, incumbent


def tune_fixed(evaluator: Evaluator, trials: Sequence[Method]) -> Procedure[int]:
    """The number of the trial to use, for a method that has no effort to calibrate."""
    screenings = [evaluator.jobs(trial, _SCREENING, evaluator.telling_steps) for trial in trials]
    results = yield from together([*map(results_of, screenings)])
    winner = evaluator.best(dict(enumerate(results)))
    return winner if winner and (yield from _race(evaluator, trials[winner], trials[0])) else 0


def _screen(
    evaluator: Evaluator, strategy: Strategy, trials: Sequence[Method], fitted: dict[str, int]
) -> Procedure[int | None]:
    """The number of the best trial on a few starts, each at about the same time."""
    steps, target = evaluator.telling_steps, evaluator.target
    seconds = min(target, max(_SCREENING_SECONDS / steps, _LEAST_SHARE * target))

    def screened(preparation: Procedure[Method | None]) -> Procedure[list[JobResult]]:
        ready = yield from preparation
        return (yield evaluator.jobs(ready, _SCREENING, steps)) if ready else []

    forms = {
        (number, form): screened(preparation)
        for number, trial in enumerate(trials)
        for form, preparation in enumerate(strategy.screenings(evaluator, trial, fitted, seconds))
    }
    ran = dict(zip(forms, (yield from together([*forms.values()])), strict=True))
    times = {form: evaluator.time(results) for form, results in ran.items()}
    if not (times := {form: time for form, time in times.items() if not math.isnan(time)}):
        return None
    # A trial that cannot get down to the time would win by the time that it takes.
    limit = _OVER_TIME * max(target, min(times.values()))
    return evaluator.best({form: ran[form] for form, time in times.items() if time <= limit})[0]


def _race(evaluator: Evaluator, challenger: Method, incumbent: Method) -> Procedure[bool]:
    """Whether `challenger` is clearly better on fresh starts. One that is behind half way stops."""
    steps = evaluator.telling_steps
    count = max(_LEAST_RACE_STARTS, round(_RACE_SECONDS / (2 * evaluator.target * steps)))
    fresh = range(LADDER_STARTS.stop, TUNING_STARTS)[:count]
    for which, level in ((fresh[: len(fresh) // 2], math.inf), (fresh, _SIGNIFICANCE)):
        jobs = [evaluator.jobs(rival, which, steps, late=True) for rival in (challenger, incumbent)]
        new, old = yield from together([*map(results_of, jobs)])
        if not _better(evaluator, new, old, level):
            return False
    return True


def _better(
    evaluator: Evaluator, new: Sequence[JobResult], old: Sequence[JobResult], level: float
) -> bool:
    limit = _OVER_TIME * evaluator.target
    if (new_fits := evaluator.time(new) <= limit) != (evaluator.time(old) <= limit):
        return new_fits
    if len(sound := evaluator.soundest({"new": new, "old": old})) == 1:
        return sound == ["new"]
    with np.errstate(invalid="ignore"):
        gains = returns(new) - returns(old)
    gains = gains[np.isfinite(gains) & (gains != 0)]
    return bool(gains.sum() > 0 and stats.wilcoxon(gains, alternative="greater").pvalue < level)


def _pick(values: Range | Sequence[Any], at: float) -> Any:
    if not isinstance(values, Range):
        return values[int(at * len(values))]
    whole = isinstance(values.low, int) and isinstance(values.high, int)
    low, high = values.low, values.high + whole
    value = low * (high / low) ** at if values.log else low + (high - low) * at
    # Three digits, so that a recorded setting can be typed in again.
    return math.floor(value) if whole else min(max(float(f"{value:.3g}"), low), high)
