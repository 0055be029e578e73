"""What the columns and rows of an episode stand for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fairhorizon.checks import Array, Interval
from fairhorizon.models.description.references import References
from fairhorizon.models.problem import Problem

UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Variable:
    """A state or an input.

    Attributes:
        limits: a state's limits, or an input's bounds. An end may be infinite.
        rest: an input's value when nobody is in control.
    """

    name: str
    unit: str = ""
    periodic: Interval | None = None
    limits: Interval = UNLIMITED
    rest: float = 0.0

    @property
    def period(self) -> float:
        """The length of one turn; infinite if it does not wrap."""
        return self.periodic[1] - self.periodic[0] if self.periodic else math.inf

    def near(self, values: Array, centre: Array | float) -> Array:
        """`values`, moved by whole turns to within half a turn of `centre`."""
        if not self.periodic:
            return values
        with np.errstate(invalid="ignore"):
            return values - self.period * np.round((values - centre) / self.period)


@dataclass(frozen=True)
class Layout:
    """The names, units and timing of an episode.

    Attributes:
        steps: how many were asked for. An episode that ends early has fewer.
        dt: the length of one, in `time_unit`; 1 "step" if the problem has no `dt`.
        references: where the cost wants each state to be, for those of which it says so.
    """

    states: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    steps: int
    dt: float
    time_unit: str
    references: Mapping[str, Array] = field(compare=False, repr=False)

    @classmethod
    def of(cls, model: Problem, steps: int, scored: Problem | None = None) -> Self:
        """Limits and references are those of `scored`, for the states that it has by name."""
        scored = scored or model
        if not {state.name for state in model.states} <= {state.name for state in scored.states}:
            scored = model
        limits = {state.name: state.limits or UNLIMITED for state in scored.states}
        return cls(
            tuple(Variable(s.name, s.unit, s.periodic, limits[s.name]) for s in model.states),
            tuple(Variable(c.name, c.unit, None, (c.low, c.high), c.rest) for c in model.inputs),
            steps,
            model.dt or 1.0,
            model.time_unit if model.dt else "step",
            References(scored, steps),
        )

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The states, and then the inputs."""
        return (*self.states, *self.inputs)

    def variable(self, name: str) -> Variable:
        """The state or input with this name."""
        if not (found := [variable for variable in self.variables if variable.name == name]):
            names = [variable.name for variable in self.variables]
            raise ValueError(f"there is no state or input {name!r}: the problem has {names}")
        return found[0]


def held(values: Array, count: int) -> Array:
    """The first `count` of `values`, of which the last holds on."""
    return values[np.minimum(np.arange(count), len(values) - 1)]
