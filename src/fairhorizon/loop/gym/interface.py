"""What an agent observes, and what its actions mean: alike in training and in a study."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from fairhorizon import checks
from fairhorizon.checks import Array, Interval
from fairhorizon.models.description.sensors import sensors_of
from fairhorizon.models.parameters import Parameters
from fairhorizon.models.problem import Problem
from fairhorizon.models.resolving.scaling import Scales

Space: TypeAlias = "gymnasium.spaces.Space[Any]"

_PREVIEW = 10  # steps, beyond the delay
_ANY = (-math.inf, math.inf)
_FARTHEST = 1000.0  # half ranges: a scaled observation is clipped there, so float32 holds it


class Interface:
    """An observation has the reading, the inputs sent, their locks, the signals and the steps left.

    It holds only names and numbers, so it travels with a trained policy.

    Args:
        preview: how many coming values of a previewed signal are shown.
        outputs: whether the reading is the problem's outputs, and not a state.

    Attributes:
        names: of each element of an observation.
        depth: how many steps back the inputs that were sent matter.
    """

    def __init__(
        self, problem: Problem, preview: int | None = None, *, outputs: bool = False
    ) -> None:
        preview = problem.delay + _PREVIEW if preview is None else preview
        preview = checks.count("preview", preview, 0)
        self.outputs, self.shape = outputs, shape_of(problem)
        self.names = list(sensors_of(problem).names) if outputs else self.shape["states"].copy()
        self._read = len(self.names)

        # The input that arrives next is limited by, and pays for its change from, the one before.
        self.depth = problem.delay + 1
        self._sent = np.ones((self.depth, len(problem.inputs)), dtype=bool)
        self._sent[0] = [channel.remembered for channel in problem.inputs]
        for row, index in np.argwhere(self._sent):
            self.names.append(f"{problem.inputs[index].name}(k-{self.depth - row})")
        self._timed = [index for index, channel in enumerate(problem.inputs) if channel.timed]
        self.names += [f"{problem.inputs[index].name} locked" for index in self._timed]

        self._rows = {}
        for name, signal in problem.parameters.signals.items():
            self._rows[name] = 1 + preview if signal.preview else 1
            size = problem.parameters.sizes[name]
            entries = [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]
            for ahead in range(self._rows[name]):
                self.names += [f"{entry}(k+{ahead})" if ahead else entry for entry in entries]
        self._end = problem.steps if problem.finite else None
        if problem.finite:
            self.names.append("steps left")

        self.actions: Space = gymnasium.spaces.Box(problem.low, problem.high, dtype=np.float64)

    def observation(
        self, reading: Array, sent: Array, locked: Array | None, step: int, parameters: Parameters
    ) -> Array:
        """At `step`, after the last `depth` inputs were `sent`: rows, with the oldest first."""
        parts = [reading, sent[self._sent]]
        if locked is not None:
            parts.append(locked[self._timed])
        for name, rows in self._rows.items():
            if name in parameters.signals:
                parts.append(parameters.signals[name].seen(step, rows).ravel())
            else:  # A caller of `plan` has given the present value.
                parts.append(np.tile(np.ravel(parameters[name], order="F"), rows))
        if self._end is not None:
            parts.append(np.array([max(self._end - step, 0)]))
        return np.concatenate(parts)

    def observations(self, bounds: Sequence[Interval] | None) -> Space:
        """The space of observations, given any `bounds` that the state is sure to keep."""
        low, high = np.transpose([_ANY] * len(self.names))
        if bounds:
            low[: self._read], high[: self._read] = np.transpose(bounds)
        return gymnasium.spaces.Box(low, high, dtype=np.float64)

    def input(self, action: Array) -> Array:
        """The input that `action` asks for."""
        return action


class ScaledInterface(Interface):
    """For a network: each range is [-1, 1], an angle is its cosine and sine, and all is float32."""

    def __init__(self, problem: Problem, preview: int | None, scales: Scales) -> None:
        super().__init__(problem, preview)
        states, inputs = scales.states, scales.inputs
        ranges = [states, inputs[:, np.nonzero(self._sent)[1]]]
        for index in self._timed:
            ranges.append(np.array([[0], [problem.stage.choices[index].longest_lock]]))
        for name, rows in self._rows.items():
            met = problem.parameters.signals[name].stacked[: problem.steps + rows]
            ranges.append(np.tile([met.min(axis=0), met.max(axis=0)], rows))
        if problem.finite:
            ranges.append(np.array([[0], [problem.steps]]))
        low, high = np.hstack(ranges)
        self._centre, self._radius = (low + high) / 2, np.where(low < high, (high - low) / 2, 1)

        self._angles = [index for index, state in enumerate(problem.states) if state.periodic]
        for index, state in enumerate(problem.states):
            if state.periodic:
                self._centre[index] = 0
                self._radius[index] = (state.periodic[1] - state.periodic[0]) / (2 * math.pi)
                self.names[index] = f"cos {state.name}"
                self.names.append(f"sin {state.name}")

        self._input_centre, self._input_radius = inputs.mean(axis=0), np.ptp(inputs, axis=0) / 2
        self.actions = gymnasium.spaces.Box(-1, 1, (len(problem.inputs),), np.float32)

    def observation(
        self, reading: Array, sent: Array, locked: Array | None, step: int, parameters: Parameters
    ) -> Array:
        values = super().observation(reading, sent, locked, step, parameters)
        values = (values - self._centre) / self._radius
        angles = values[self._angles]
        values[self._angles] = np.cos(angles)
        values = np.concatenate([values, np.sin(angles)])
        return values.clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    def observations(self, bounds: Sequence[Interval] | None) -> Space:
        return gymnasium.spaces.Box(-_FARTHEST, _FARTHEST, (len(self.names),), np.float32)

    def input(self, action: Array) -> Array:
        u: Array = self._input_centre + self._input_radius * action.clip(-1, 1)
        return u


def shape_of(problem: Problem) -> dict[str, Any]:
    """What two problems must share for an agent of one to serve the other."""
    parameters = problem.parameters
    return {
        "states": [state.name for state in problem.states],
        "inputs": [channel.name for channel in problem.inputs],
        "timed inputs": [channel.name for channel in problem.inputs if channel.timed],
        "signals": {name: parameters.sizes[name] for name in parameters.signals},
        "delay": problem.delay,
        "end": problem.steps if problem.finite else None,
    }
