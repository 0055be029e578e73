"""A pool of sequences, each in a SIMD lane, improved together by iLQR and by random kicks."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.calls import evaluate
from fairhorizon.codegen.jit import inline, inner, record_type
from fairhorizon.codegen.kernel import table, tables
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.columns import STATE
from fairhorizon.solvers.ilqr.riccati import backward, steering
from fairhorizon.solvers.ranking import better
from fairhorizon.solvers.rollouts import Model, Simulator, kernel_of, outcome
from fairhorizon.solvers.sampling import load_contexts, read, write

WIDTH = 16
"""The most sequences in a pool."""

_LANE = record_type(
    [
        ("value", "f8"),
        ("violation", "f8"),
        ("barrier", "f8"),
        ("step_size", "f8"),
        ("fall", "f8"),  # in cost, that iLQR last expected of a full step
        ("new", "?"),  # it has no outcome yet, so it takes its next trial whatever comes
        ("moved", "?"),  # it took its last trial
    ]
)

VALUE, VIOLATION, CALLS = range(3)


class Pool(NamedTuple):
    """Tables (steps, rows, lanes) of the sequences, and of a trial for each. See `riccati`.

    Attributes:
        steering, backward: addresses of the kernels; 0 for a pool without derivatives.
        states: how many the method has.
        sizes, kicks: a trial's step size, and what it adds to the actions.
        knobs: for each lane, the barrier's weight and whether this is the last step.
        best: the best sequence that any trial has had.
        tally: its VALUE and VIOLATION, and the model CALLS made.
    """

    steering: int
    backward: int
    states: int
    lanes: NDArray[Any]
    actions: Array
    columns: Array
    gains: Array
    trial_actions: Array
    trial_columns: Array
    sizes: Array
    kicks: Array
    knobs: Array
    futures: Array
    scratch: Array
    contexts: Array
    best: Array
    tally: Array


def dimensions(problem: Problem) -> int:
    """The method's states and inputs: the model calls that a step's derivatives are charged."""
    return problem.stage.node_size + len(problem.inputs)


class Refiner:
    """Compiles the two passes for a problem, and owns a `Pool` of `count` sequences."""

    def __init__(self, simulator: Simulator, count: int, best: Array, derivatives: bool) -> None:
        problem, (horizon, inputs) = simulator.problem, best.shape
        self._kernels = [kernel_of(problem, g) for g in (steering, backward)[: 1 + derivatives]]
        rows, states = len(simulator.model.root) + 1, dimensions(problem) - inputs
        self.pool = Pool(
            self._kernels[0].address,
            self._kernels[1].address if derivatives else 0,
            states,
            np.zeros(count, _LANE),
            tables(horizon, inputs, WIDTH),
            tables(horizon + 1, rows, WIDTH),
            tables(horizon, inputs * (2 + states), WIDTH),
            tables(horizon, inputs, WIDTH),
            tables(horizon + 1, rows, WIDTH),
            table(1, WIDTH),
            tables(horizon, inputs, WIDTH),
            table(2, WIDTH),
            tables(2, (states + 1) * (states + 2) // 2, WIDTH),
            table(2 * inputs, WIDTH),
            table(simulator.model.contexts.shape[1], WIDTH),
            best,
            np.zeros(3),
        )


@inline
def trial_price(pool: Pool) -> int:
    """The model calls of one trial of every lane."""
    return len(pool.lanes) * len(pool.actions)


@inline
def gains_price(pool: Pool) -> int:
    """Derivatives are charged as finite differences would be: a call for each state and input."""
    return int(trial_price(pool) * (pool.states + pool.actions.shape[1]))


@inline
def tally(pool: Pool) -> tuple[float, float, int]:
    """The value and violation of `best`, and the model calls made."""
    return pool.tally[VALUE], pool.tally[VIOLATION], int(pool.tally[CALLS])


@inner
def begin(pool: Pool) -> None:
    """Start a plan: every lane moves a step on, to be steered along its old path from the root."""
    pool.tally[VALUE], pool.tally[VIOLATION], pool.tally[CALLS] = -math.inf, math.inf, 0
    _shift(pool.actions)
    _shift(pool.columns)
    _shift(pool.gains)


@inner
def _shift(steps: Array) -> None:
    for step in range(len(steps) - 1):
        for row in range(steps.shape[1]):
            for lane in range(WIDTH):
                steps[step, row, lane] = steps[step + 1, row, lane]


@inner
def seed(pool: Pool, lane: int, sequence: Array) -> None:
    """Put a new sequence (steps, inputs) into a lane."""
    write(sequence, pool.actions, lane)
    for step in range(len(pool.gains)):
        for row in range(pool.gains.shape[1]):
            pool.gains[step, row, lane] = 0
    pool.lanes[lane].new, pool.lanes[lane].step_size = True, 1


@inner
def find_gains(pool: Pool, model: Model) -> None:
    """The backward pass."""
    count, horizon = len(pool.lanes), len(pool.actions)
    pool.futures[horizon % 2, :, :] = 0
    for step in range(horizon - 1, -1, -1):
        load_contexts(model, step, pool.contexts, count, step == horizon - 1)
        for lane in range(WIDTH):
            pool.knobs[1, lane] = step == horizon - 1
        for row in range(len(pool.scratch)):
            for lane in range(WIDTH):
                pool.scratch[row, lane] = pool.gains[step, row, lane]
        here = pool.columns[step, STATE:], pool.actions[step], pool.contexts
        known = pool.futures[1 - step % 2], pool.scratch, pool.knobs
        results = pool.gains[step], pool.futures[step % 2]
        evaluate(pool.backward, count, here + known + results)
    for lane in range(count):
        pool.lanes[lane].fall = pool.futures[0, 0, lane]
    pool.tally[CALLS] += gains_price(pool)


@inner
def try_all(pool: Pool, model: Model) -> None:
    """The forward pass, by `sizes` and `kicks`, which it clears. A lane takes what is better."""
    count, horizon, columns = len(pool.lanes), len(pool.actions), pool.trial_columns
    for row in range(columns.shape[1]):
        for lane in range(WIDTH):
            columns[0, row, lane] = model.root[row] if row < len(model.root) else 0.0
    for step in range(horizon):
        load_contexts(model, step, pool.contexts, count, step == 0)
        reference = columns[step], pool.columns[step], pool.actions[step], pool.gains[step]
        trial = pool.sizes, pool.kicks[step], pool.contexts
        results = columns[step + 1], pool.trial_actions[step]
        evaluate(pool.steering, count, reference + trial + results)
    pool.tally[CALLS] += trial_price(pool)
    taken = 0
    for number in range(count):
        lane, (value, violation) = pool.lanes[number], outcome(model, columns[horizon], number)
        barrier = columns[horizon, len(model.root), number]
        if better(value, violation, pool.tally[VALUE], pool.tally[VIOLATION]):
            pool.tally[VALUE], pool.tally[VIOLATION] = value, violation
            read(pool.trial_actions, number, pool.best)
        gain = value - lane.value - pool.knobs[0, number] * (barrier - lane.barrier)
        lane.moved = lane.new or gain > 0 or lane.value == -math.inf
        if lane.moved:
            lane.value, lane.violation, lane.barrier, lane.new = value, violation, barrier, False
            taken |= 1 << number
    _take(pool.trial_actions, pool.actions, taken)
    _take(columns, pool.columns, taken)
    pool.sizes[:] = 0
    pool.kicks[:] = 0


@inner
def _take(source: Array, target: Array, lanes: int) -> None:
    """Copy the lanes whose bits are set."""
    for step in range(len(source)):
        for row in range(source.shape[1]):
            new, old = source[step, row], target[step, row]
            for lane in range(WIDTH):
                old[lane] = new[lane] if lanes >> lane & 1 else old[lane]
