"""Find the effort that fits a time: scale a budget, or climb a ladder of horizons."""

import math
from collections.abc import Callable

from fairhorizon.compare.execution.jobs import Job, Outcome, Procedure
from fairhorizon.compare.fitting.bench import TOLERANCE, Bench, best
from fairhorizon.controller import Method

HORIZONS = (1, 2, 3, 5, 8, 12, 20, 30, 45, 70, 100)
LADDER_STARTS = range(8)
_STRIDE = 30
_PROBE_SECONDS = 0.5


def effort_of(method: Method) -> int:
    """The value of the setting that `method.effort` names."""
    return int(method.settings[str(method.effort)])


def with_effort(method: Method, effort: int) -> Method | None:
    """`method` with that effort, or None if it refuses the value."""
    try:
        return method.replace(**{str(method.effort): effort})
    except ValueError:
        return None


def calibrate(bench: Bench, method: Method) -> Procedure[Method | None]:
    """`method` with the effort that fits, or else its fastest. None if no episode finishes."""
    if method.effort == "horizon":
        return (yield from _climb(bench, method, bench.target))
    # Under a deadline, the clock stops an anytime method, and any other needs room to spare.
    aim = bench.target * ((1.3 if method.anytime else 0.8) if bench.strict else 1.0)
    if (rough := (yield from scale_roughly(bench, method, aim))) is None:
        return None
    steps = min(bench.steps, max(5, round(_PROBE_SECONDS / aim)))
    count = max(2, bench.width, min(8, math.ceil(0.15 / (aim * steps))))
    fine = yield from _scale(
        bench, rough, aim, lambda m: bench.trials(m, range(count), steps), 0.05, rounds=5
    )
    return fine or rough


def scale_roughly(bench: Bench, method: Method, aim: float) -> Procedure[Method | None]:
    """A budget within about a fifth of `aim`, from a few steps."""
    steps = min(4, bench.steps)
    return _scale(bench, method, aim, lambda m: bench.trials(m, range(2), steps), 0.2, rounds=8)


def verify(bench: Bench, method: Method) -> Procedure[Method]:
    """Correct the effort if the first scored episodes miss the time. Their returns are not read.

    Time can depend on the start, and the load on a machine can change.
    """
    if bench.strict:
        return method
    if method.effort != "horizon":
        return (
            yield from _scale(bench, method, bench.target, bench.pilot, 0.1, rounds=4)
        ) or method
    for _ in range(3):
        seconds = bench.time((yield bench.pilot(method)))
        if not seconds > (1 + TOLERANCE) * bench.target:
            break
        tuned = bench.time((yield _rung(bench, method)))
        method = (yield from _climb(bench, method, tuned * bench.target / seconds)) or method
    return method


def _scale(
    bench: Bench,
    method: Method,
    aim: float,
    probe: Callable[[Method], list[Job]],
    tolerance: float,
    rounds: int,
) -> Procedure[Method | None]:
    """Probe budgets, by the secant rule, until the time of one is near `aim`."""
    times: dict[int, float] = {}
    refused: list[int] = []
    budget, lost = max(1, effort_of(method)), 0
    for _ in range(4 * rounds):  # Refusals cost nothing, so they do not count as rounds.
        outcomes = (yield probe(scaled)) if (scaled := with_effort(method, budget)) else []
        if math.isnan(seconds := bench.time(outcomes)):
            refused.append(budget)
            lost += any(outcome.built for outcome in outcomes)
        else:
            times[budget] = seconds
        hopeless = lost == 2 or not (times or lost) or _saturated(times)
        if abs(seconds / aim - 1) <= tolerance or len(times) == rounds or hopeless:
            break
        budget = _next_budget(times, refused, aim)
        if budget in times or budget in refused:
            break
    return with_effort(method, _nearest(times, aim)) if times else None


def _next_budget(times: dict[int, float], refused: list[int], aim: float) -> int:
    if not times:
        return max(1, min(refused) // _STRIDE)
    budget, seconds = next(reversed(times.items()))
    guess, walls = budget * aim / seconds, list(refused)
    # Between budgets that are close together, the slope would be mostly noise.
    if other := next((n for n in reversed(times) if abs(math.log(n / budget)) > 0.3), None):
        power = math.log(seconds / times[other]) / math.log(budget / other)
        if power > 1:
            guess = budget * (aim / seconds) ** (1 / power)
        elif power > 0:
            guess = budget + (aim - seconds) * (budget - other) / (seconds - times[other])
        else:
            guess = math.inf if seconds < aim else 0
        if power < 0.5:
            walls += [n for n, time in times.items() if (time < aim) != (seconds < aim)]
    guess = min(max(guess, budget / _STRIDE), budget * _STRIDE)
    if round(guess) == budget:
        guess += math.copysign(1, aim - seconds)
    for wall in sorted(walls, key=lambda wall: abs(wall - budget)):
        if min(budget, guess) - 0.5 <= wall <= max(budget, guess) + 0.5:
            return round(math.sqrt(wall * budget))
    return max(1, round(guess))


def _saturated(times: dict[int, float]) -> bool:
    """Whether the latest and largest budget is not being used, as by a solver that converges."""
    if not times or (top := max(times)) != next(reversed(times)):
        return False
    return any(800 * budget <= top and times[top] < 1.3 * times[budget] for budget in times)


def _nearest(times: dict[int, float], aim: float) -> int:
    fitting = {n: seconds for n, seconds in times.items() if seconds <= (1 + TOLERANCE) * aim}
    if not fitting:
        return min(times, key=times.__getitem__)
    if (longest := max(fitting.values())) < aim / 2:
        return min(n for n, seconds in fitting.items() if seconds >= 0.75 * longest)
    return min(fitting, key=lambda n: abs(fitting[n] - aim))


def _rung(bench: Bench, method: Method) -> list[Job]:
    return bench.trials(method, LADDER_STARTS, bench.steps, late=True)


def _climb(bench: Bench, method: Method, limit: float) -> Procedure[Method | None]:
    """The best horizon whose time fits. Neither time nor return rises steadily with it."""
    own = effort_of(method)
    times: dict[int, float] = {}
    fitting: dict[int, list[Outcome]] = {}
    misses = 0
    for horizon in sorted({*HORIZONS, own}):
        if (rung := with_effort(method, horizon)) is None:
            continue
        outcomes = yield _rung(bench, rung)
        if not math.isnan(seconds := bench.time(outcomes)):
            times[horizon] = seconds
        if seconds <= limit:
            fitting[horizon], misses = outcomes, 0
        else:
            misses += any(outcome.built for outcome in outcomes)
        stale = fitting and horizon >= own and sum(h > best(fitting) for h in fitting) >= 3
        if stale or misses == 2 or seconds > 1.5 * limit:
            break
    if not times:
        return None
    return with_effort(method, best(fitting) if fitting else min(times, key=times.__getitem__))
