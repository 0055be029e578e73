"""Named numbers that the equations read: constant, or with a value for each step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array


@dataclass(frozen=True, eq=False, init=False)
class Signal:
    """A parameter with a number, or a row of numbers, for each step. The last one holds on.

    With `preview=True` methods see the future (a reference); with `False`, only the present
    value (a measured disturbance).
    """

    values: Array
    preview: bool

    def __init__(self, values: ArrayLike, preview: bool = True) -> None:
        table = checks.numbers("the values of a Signal", values)
        if table.ndim not in (1, 2) or table.size == 0:
            raise ValueError(
                "the values of a Signal must be a number, or a row of numbers, for each step; "
                f"these have shape {table.shape}"
            )
        table.flags.writeable = False
        checks.settle(self, values=table, preview=bool(preview))

    def seen(self, step: int, rows: int) -> Array:
        """What a method knows at `step` of that step and the later ones: an array (rows, size)."""
        steps = step + np.arange(rows) * self.preview
        return self.values[np.minimum(steps, len(self.values) - 1)].reshape(rows, -1)


ParameterValues: TypeAlias = Mapping[str, ArrayLike | Signal]


class Parameters(Mapping[str, Any]):
    """Read-only values by name. Compiled code takes them stacked into one vector, in order."""

    def __init__(self, values: ParameterValues) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(f"parameters must be a dict from name to value, not {values!r}")
        self._values = {
            checks.text("the name of a parameter", name): _checked(name, value)
            for name, value in values.items()
        }
        self.sizes = {name: _seen(value, 0, 1).size for name, value in self.items()}
        self.size = sum(self.sizes.values())
        self.signals = {name: value for name, value in self.items() if isinstance(value, Signal)}

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def updated(self, changes: ParameterValues | None) -> "Parameters":
        """These parameters with some new values, of the same names and sizes."""
        if not changes:
            return self
        new = Parameters(changes)
        for name, size in new.sizes.items():
            if name not in self:
                raise ValueError(f"parameters has {name!r}, but the problem has only {list(self)}")
            if size != self.sizes[name]:
                raise ValueError(f"parameter {name!r} needs {self.sizes[name]} values, not {size}")
        return Parameters({**self, **new})

    def forecast(self, step: int, rows: int) -> Array:
        """What a method knows at `step` of that step and the later ones: an array (rows, size)."""
        return np.hstack([np.empty((rows, 0)), *(_seen(v, step, rows) for v in self.values())])

    def known(self, step: int) -> "Parameters":
        """What a method may know at `step`: a signal with no preview holds its present value."""
        held = {
            name: Signal(signal.values[[min(step, len(signal.values) - 1)]], preview=False)
            for name, signal in self.signals.items()
            if not signal.preview
        }
        return self.updated(held)

    def trajectory(self, steps: int) -> Array:
        """The true values at each of the first `steps` steps: an array (steps, size)."""
        revealed = {name: Signal(signal.values) for name, signal in self.signals.items()}
        return self.updated(revealed).forecast(0, steps)

    def at(self, step: int) -> Array:
        """The true values at `step`, stacked."""
        return self.forecast(step, 1).reshape(-1)


def _checked(name: str, value: ArrayLike | Signal) -> float | Array | Signal:
    if isinstance(value, Signal):
        return value
    array = checks.numbers(f"parameter {name!r}", value)
    if array.ndim == 0:
        return float(array)
    if array.size == 0 or array.size != max(array.shape):
        raise ValueError(
            f"parameter {name!r} has shape {array.shape}: give a number, a vector or an fh.Signal"
        )
    array.flags.writeable = False
    return array.reshape(-1)


def _seen(value: float | Array | Signal, step: int, rows: int) -> Array:
    if isinstance(value, Signal):
        return value.seen(step, rows)
    return np.full((rows, np.size(value)), value, dtype=np.float64)
