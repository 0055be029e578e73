"""Turn a function that forecasts parameters at each step into constants and `Signal`s."""

from collections.abc import Callable, Iterable

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.parameters import Signal

# A forecast counts as one kind if it is this much nearer to it than to the other. It need not be
# exact, since code that indexes by int(t / dt) slips a step here and there.
_NEARER = 0.25


def record(forecast: Callable[[Array], Array], times: Iterable[Array]) -> Array:
    """The forecast made at each of `times`: an array (times, steps ahead, values).

    It ends early where `forecast` runs off the end of its data.
    """
    made: list[Array] = []
    try:
        made.extend(map(forecast, times))
    except LookupError:
        if not made:
            raise
    return np.array(made)


def as_parameter(name: str, forecasts: Array) -> Array | Signal:
    """The value that makes methods see `forecasts`, an array (steps, steps ahead, *shape)."""
    steps, ahead = forecasts.shape[:2]
    if (forecasts == forecasts[0, 0]).all():
        return np.array(forecasts[0, 0])
    actual = np.concatenate([forecasts[:, 0], forecasts[-1, 1:]])
    from_future = np.abs(forecasts - actual[np.arange(steps)[:, None] + np.arange(ahead)])
    from_present = np.abs(forecasts - forecasts[:, :1])
    if from_present.sum() <= _NEARER * from_future.sum():
        return Signal(_until_steady(actual[:steps]), preview=False)
    if from_future.sum() <= _NEARER * from_present.sum():
        return Signal(_until_steady(actual))
    step, later = np.unravel_index(from_future.argmax(), from_future.shape)[:2]
    raise ValueError(
        f"the forecast of {name!r} is neither its true future nor its present value held: at step "
        f"{step} it is {forecasts[step, later].tolist()} for step {step + later}, which then has "
        f"{actual[step + later].tolist()}. Make it one of those. To score a wrong forecast, give "
        "the true values to an fh.Plant"
    )


def _until_steady(values: Array) -> Array:
    """`values` without the repeats of the last one, which a `Signal` holds anyway."""
    differs = (values != values[-1]).reshape(len(values), -1).any(axis=1)
    return values[: np.flatnonzero(differs).max(initial=-1) + 2]
