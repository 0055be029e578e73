"""Held inputs: a model whose every step is a *block* of the plant's steps, under one input.

Block k begins at step t_k and lasts n_k steps, of at most L. The model integrates it at least as
finely as the plant, but reads the cost, the constraints and the signals only where blocks meet.
With the discount d and S(n) = 1 + d + ... + d^(n-1), a plan of H blocks is worth

    sum_k d^t_k S(n_k) reward(x_k, u_k)  +  d^t_H terminal_reward(x_H).

The model has the discount d^L, and parameters make up the difference. They are data, so all
patterns with the same L, and all discounts, share one compiled model.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.controller import Unsupported
from fairhorizon.models.integrators.accuracy import MOST_SUBSTEPS
from fairhorizon.models.model import Model
from fairhorizon.models.parameters import Signal
from fairhorizon.models.tracing import Expression
from fairhorizon.models.variables import Input

BLOCK = "block of held steps"
"""The parameter that describes a block. It has the next three values."""
_LENGTH, _REWARD_WEIGHT, _TERMINAL_WEIGHT = range(3)

_LONGEST = 100

Hold = int | Sequence[int]


def checked_hold(given: object) -> Hold:
    """A number of steps, or a tuple of them."""
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str):
        return int(checks.number("hold", checks.count("hold", given), 1, _LONGEST))
    lengths = tuple(checks.count("each of hold", length) for length in given)
    if not lengths or list(lengths) != sorted(lengths) or lengths[-1] > _LONGEST:
        raise ValueError(
            f"hold must list the steps of each block, up to {_LONGEST} and never fewer than the "
            f"block before, as (1, 2, 4) does; not {given!r}"
        )
    return lengths


class Blocks(NamedTuple):
    """The lengths of a plan's first blocks, of which the last repeats; and its discount."""

    lengths: tuple[int, ...]
    discount: float

    @property
    def longest(self) -> int:
        return self.lengths[-1]

    @property
    def uniform(self) -> bool:
        return self.lengths[0] == self.longest

    @property
    def unit(self) -> float:
        """The plant's discounted reward for each unit of the model's. So the longest weigh 1."""
        shortfall = sum(self.lengths) - len(self.lengths) * self.longest
        return float(self.discount**shortfall * self._sums()[-1])

    def starts(self, count: int) -> NDArray[np.int64]:
        """The step at which each of the first `count` blocks begins."""
        lengths = np.full(count, self.longest)
        lengths[: len(self.lengths)] = self.lengths[:count]
        return np.concatenate([[0], np.cumsum(lengths[:-1])])

    def covering(self, steps: int) -> int:
        """How many blocks it takes to reach so many steps ahead."""
        return int(np.count_nonzero(self.starts(steps) < steps))

    def described(self) -> Array | Signal:
        """The value of `BLOCK`, where no block is cut short."""
        table = self.table(self.starts(len(self.lengths) + 1))
        return table[0] if self.uniform else Signal(table)

    def table(self, starts: NDArray[np.int64]) -> Array:
        """The value of `BLOCK` for each block that begins at `starts`, but the last."""
        lengths = np.diff(starts)
        lead = starts[:-1] - self.longest * np.arange(len(lengths))
        weights = self.discount ** lead.astype(float) / self.unit
        return np.column_stack([lengths, weights * self._sums()[lengths], weights])

    def _sums(self) -> Array:
        """S(0) to S(L)."""
        return np.concatenate([[0.0], np.cumsum(self.discount ** np.arange(self.longest))])


def in_blocks(model: Model, longest: int, uniform: bool) -> Model:
    """`model` with steps that are blocks of up to `longest` steps.

    Args:
        uniform: whether all will be that long. Then the reward keeps its declared range.
    """
    changes: dict[str, Any] = {
        "parameters": {BLOCK: [longest, 1.0, 1 / longest]},
        "discount": model.discount**longest,
        "steps": -(-model.steps // longest),
        "dt": model.dt and model.dt * longest,
        "delay": 0,
        "inputs": [_held(channel, longest) for channel in model.inputs],
    }
    name, range_name = ("cost", "cost_range") if model.cost else ("reward", "reward_range")
    earned, declared, terminal = model.traced[name], getattr(model, range_name), model.terminal_cost
    changes[name] = lambda x, u, p: p[BLOCK][_REWARD_WEIGHT] * earned(x, u, p)
    if declared and not uniform:
        changes[range_name] = min(declared[0], 0), max(declared[1], 0)
    if terminal:
        changes["terminal_cost"] = lambda x, p: p[BLOCK][_TERMINAL_WEIGHT] * terminal(x, p)
    if model.step:
        return model.derive(step=_repeated(model, longest), **changes)

    substeps = model.substeps * longest
    if substeps > MOST_SUBSTEPS:
        raise Unsupported(
            f"holding an input for {longest} steps takes {substeps:,} substeps of {model.name!r}, "
            f"and the limit is {MOST_SUBSTEPS:,}: hold it for fewer"
        )
    given = model.given_substeps and substeps
    held = model.derive(ode=_slowed(model, longest), substeps=given, **changes)
    return held.amended(substeps=substeps)


def _held(channel: Input, longest: int) -> Input:
    """A reward now stands for `longest` steps, and an input changes once in all of them."""
    return replace(
        channel,
        change_cost=channel.change_cost / longest,
        min_on=math.ceil(channel.min_on / longest),
        min_off=math.ceil(channel.min_off / longest),
    )


def _slowed(model: Model, longest: int) -> Any:
    """The ode of a block. A shorter one lets time pass more slowly, but not algebraic states."""
    ode = model.traced["ode"]

    def slowed(x: Expression, u: Expression, p: Any) -> list[Expression]:
        share = p[BLOCK][_LENGTH] / longest
        rates = zip(model.states, ca.vertsplit(ode(x, u, p)), strict=True)
        return [rate if state.algebraic else share * rate for state, rate in rates]

    return slowed


def _repeated(model: Model, longest: int) -> Any:
    """The step of a block, for a plant in discrete time."""
    step = model.traced["step"]

    def repeated(x: Expression, u: Expression, p: Any) -> Expression:
        x = step(x, u, p)
        for taken in range(1, longest):
            x = ca.if_else(taken < p[BLOCK][_LENGTH], step(model.stage.settle(x), u, p), x)
        return x

    return repeated
