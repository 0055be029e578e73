"""Equal tuning: the same number of trials for every method, on starts that are not scored."""

import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from fairhorizon.compare.execution import content
from fairhorizon.compare.execution.jobs import Outcome, Procedure, outcomes_of, together
from fairhorizon.compare.fitting import calibration
from fairhorizon.compare.fitting.bench import (
    TOLERANCE,
    TUNING_STARTS,
    Bench,
    best,
    returns,
    soundest,
)
from fairhorizon.controller import Method, Range
from fairhorizon.models.problem import Problem

DEFAULT_TRIALS = 8
_SCREENING = range(6)
# A screening episode plans for at most this long, whatever the target, so that tuning stays cheap.
_SCREENING_SECONDS = 0.04
_DUEL_SECONDS = 3.0
_SIGNIFICANCE = 0.05
_NO_DEFAULT = inspect.Parameter.empty


def trial_settings(method: Method, problem: Problem, count: int) -> list[dict[str, Any]]:
    """Up to `count` changes to try: none at first, then points of a Halton sequence.

    Settings that the user has changed from their defaults are left alone.
    """
    declared = method.tunable(problem) if count > 1 else {}
    space = {n: v for n, v in declared.items() if n != method.effort and _untouched(method, n)}
    if not space:
        return [{}]
    seen = {content.fingerprint({name: method.settings[name] for name in space})}
    trials: list[dict[str, Any]] = [{}]
    # Points repeat where the choices are few, so draw more than are needed.
    for point in stats.qmc.Halton(len(space), rng=0).random(4 * count).tolist():
        changes = {name: _pick(space[name], at) for name, at in zip(space, point, strict=True)}
        if (key := content.fingerprint(changes)) not in seen and _accepts(method, changes):
            seen.add(key)
            trials.append(changes)
    return trials[:count]


def tune(
    bench: Bench, trials: Sequence[Method], holder: int
) -> Procedure[tuple[int, Method] | None]:
    """The number of the trial to use and its calibrated method; None if no episode finishes.

    The best of a cheap screening replaces the `holder` only if, once both are calibrated to the
    time, it is clearly better on further starts.
    """
    if (held := (yield from calibration.calibrate(bench, trials[holder]))) is None:
        return None
    winner = (yield from _screen(bench, trials, held)) if len(trials) > 1 else None
    if winner is None or winner == holder:
        return holder, held
    start = calibration.with_effort(trials[winner], calibration.effort_of(held)) or trials[winner]
    if (challenger := (yield from calibration.calibrate(bench, start))) is None:
        return holder, held
    return (winner, challenger) if (yield from _duel(bench, challenger, held)) else (holder, held)


def tune_fixed(bench: Bench, trials: Sequence[Method]) -> Procedure[int]:
    """The number of the trial to use, for a method that has no effort to calibrate."""
    screenings = [bench.trials(trial, _SCREENING, bench.telling_steps) for trial in trials]
    winner = best(dict(enumerate((yield from together([*map(outcomes_of, screenings)])))))
    return winner if winner and (yield from _duel(bench, trials[winner], trials[0])) else 0


def _duel(bench: Bench, challenger: Method, held: Method) -> Procedure[bool]:
    """Whether `challenger` is clearly better on fresh starts. One that is behind half way stops."""
    steps = bench.telling_steps
    count = max(6, round(_DUEL_SECONDS / (2 * bench.target * steps)))
    fresh = range(calibration.LADDER_STARTS.stop, TUNING_STARTS)[:count]
    for which, level in ((fresh[: len(fresh) // 2], math.inf), (fresh, _SIGNIFICANCE)):
        jobs = [bench.trials(rival, which, steps, late=True) for rival in (challenger, held)]
        new, old = yield from together([*map(outcomes_of, jobs)])
        if not _better(bench, new, old, level):
            return False
    return True


def _screen(bench: Bench, trials: Sequence[Method], held: Method) -> Procedure[int | None]:
    """The number of the best trial on a few starts, each at about the same time."""
    steps, effort = bench.telling_steps, calibration.effort_of(held)
    aim = min(bench.target, max(_SCREENING_SECONDS / steps, bench.target / 50))
    efforts = [effort]
    if held.effort != "horizon":
        efforts = [max(1, round(effort * aim / bench.target))]
    elif effort < calibration.effort_of(trials[0]):
        # Time may be what holds the horizon down, and a faster setting may buy a longer one.
        efforts += [rung for rung in calibration.HORIZONS if rung > effort][:1]

    def screened(trial: Method, effort: int) -> Procedure[list[Outcome]]:
        ready = calibration.with_effort(trial, effort)
        if trial.effort != "horizon":
            ready = yield from calibration.scale_roughly(bench, ready or trial, aim)
        return (yield bench.trials(ready, _SCREENING, steps)) if ready else []

    cases = list(itertools.product(range(len(trials)), efforts))
    outcomes = yield from together([screened(trials[index], at) for index, at in cases])
    times = {case: bench.time(ran) for case, ran in zip(cases, outcomes, strict=True)}
    if not (times := {case: time for case, time in times.items() if not math.isnan(time)}):
        return None
    # A trial that cannot get down to the time would win by the time that it takes.
    limit = (1 + 2 * TOLERANCE) * max(bench.target, min(times.values()))
    ran = dict(zip(cases, outcomes, strict=True))
    return best({case: ran[case] for case, time in times.items() if time <= limit})[0]


def _better(bench: Bench, new: Sequence[Outcome], old: Sequence[Outcome], level: float) -> bool:
    limit = (1 + 2 * TOLERANCE) * bench.target
    if (new_fits := bench.time(new) <= limit) != (bench.time(old) <= limit):
        return new_fits
    if len(sound := soundest({"new": new, "old": old})) == 1:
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


def _accepts(method: Method, changes: dict[str, Any]) -> bool:
    try:
        method.replace(**changes)
    except ValueError:
        return False
    return True


def _untouched(method: Method, name: str) -> bool:
    if name not in method.settings:
        raise ValueError(
            f"{method.label}.tunable names {name!r}, but its settings are {list(method.settings)}"
        )
    default, value = _default(method, name), method.settings[name]
    return default is _NO_DEFAULT or bool(np.array_equal(default, value))


def _default(owner: object, name: str) -> Any:
    """A setting's default, looking inside a method that wraps another."""
    if name in (arguments := inspect.signature(type(owner)).parameters):
        return arguments[name].default
    for inner in getattr(owner, "__dict__", {}).values():
        if hasattr(inner, "build"):
            return _default(inner, name)
    return getattr(type(owner), name, _NO_DEFAULT)
