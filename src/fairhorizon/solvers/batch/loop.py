"""The compiled loop of `Rollouts`: the user's sequences go through `sampling.score` in chunks."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.searches import atomic
from fairhorizon.codegen.searches.calls import evaluate, read_clock
from fairhorizon.codegen.searches.jit import compact, inner, jit
from fairhorizon.solvers.columns import STATE
from fairhorizon.solvers.rollouts import Predictor, steps_within
from fairhorizon.solvers.sampling import Samples, load_contexts, read, score


class Workspace(NamedTuple):
    """All that the loop needs besides the `Predictor`. Each table has a chunk of lanes.

    Attributes:
        samples: whose `actions` are the wanted inputs.
        state_steps, input_steps, gradient_steps: the length of each result; 0 if it is not wanted.
        states, inputs: how many the problem has.
        admitted: a table for the past, and one for the past after each step.
        adjoint: the address of the kernel `adjoint_step`.
        outcome_rows, adjoints, gradients: that kernel's rows, and its tables.
        price: the model calls that each step of a sequence is charged.
        unused: an empty array, for results that are not wanted.
        tally: `tally.TALLY`.
        busy: its one element is 1 while a thread is in the loop.
    """

    samples: Samples
    state_steps: int
    input_steps: int
    gradient_steps: int
    states: int
    inputs: int
    admitted: Array
    adjoint: int
    outcome_rows: NDArray[np.int64]
    adjoints: Array
    gradients: Array
    price: int
    unused: Array
    tally: NDArray[np.int64]
    busy: NDArray[np.int64]


class Arrays(NamedTuple):
    """What the loop fills, as `Outcomes` describes it."""

    values: Array
    violations: Array
    states: Array
    inputs: Array
    gradients: Array
    violation_gradients: Array


@jit
def roll_out(predictor: Predictor, work: Workspace, inputs: Array, found: Arrays) -> None:
    """Fill `found` for `inputs`, and add to the tally."""
    samples = work.samples
    if inputs.shape[1] != len(samples.actions) or inputs.shape[2] != work.inputs:
        raise ValueError("inputs must have the shape (count, horizon, inputs)")
    if not atomic.exchange(work.busy, 0, 0, 1):
        raise RuntimeError("a Rollouts serves one thread at a time: make one for each thread")
    began, steps = read_clock(predictor.clock), steps_within(predictor, samples.actions)
    for first in range(0, len(inputs), predictor.chunk):
        last = min(first + predictor.chunk, len(inputs))
        all_finite = _load(inputs[first:last], samples.actions)
        score(predictor, samples, 0, last - first)
        for lane in range(last - first):
            lost = not (all_finite or _finite(inputs[first + lane]))
            found.values[first + lane] = -math.inf if lost else samples.values[lane]
            found.violations[first + lane] = math.inf if lost else samples.violations[lane]
        if work.state_steps:
            _read_states(samples.columns, steps, found.states[first:last])
        if work.input_steps:
            _admit(predictor, work, found.inputs[first:last])
        if work.gradient_steps:
            _differentiate(predictor, work, found, first, last)
    atomic.add(work.tally, 0, len(inputs) * steps * work.price)
    atomic.add(work.tally, 1, int(1e9 * (read_clock(predictor.clock) - began)))
    atomic.exchange(work.busy, 0, 1, 0)


@inner
def _load(inputs: Array, lanes: Array) -> bool:
    """Put each sequence in a lane. Returns whether all are finite, which clipping would hide."""
    finite = True
    for step in range(inputs.shape[1]):
        for index in range(inputs.shape[2]):
            for lane in range(len(inputs)):
                wanted = inputs[lane, step, index]
                lanes[step, index, lane] = wanted
                finite &= abs(wanted) < math.inf
    return finite


@compact
def _finite(sequence: Array) -> bool:
    for step in range(len(sequence)):
        for index in range(sequence.shape[1]):
            if not abs(sequence[step, index]) < math.inf:
                return False
    return True


@compact
def _read_states(columns: Array, steps: int, states: Array) -> None:
    """Past the last of the `steps`, a state stands still."""
    for lane in range(len(states)):
        for step in range(states.shape[1]):
            for index in range(states.shape[2]):
                states[lane, step, index] = columns[min(step, steps), STATE + index, lane]


@compact
def _admit(predictor: Predictor, work: Workspace, inputs: Array) -> None:
    """`rollouts.decode`, for many sequences at once."""
    wanted, admitted = work.samples.actions, work.admitted
    for row in range(len(predictor.past)):
        for lane in range(len(inputs)):
            admitted[0, row, lane] = predictor.past[row]
    for step in range(len(wanted)):
        evaluate(predictor.decoder, len(inputs), (admitted[step], wanted[step], admitted[step + 1]))
    for lane in range(len(inputs)):
        read(admitted[1:], lane, inputs[lane])


@compact
def _differentiate(
    predictor: Predictor, work: Workspace, found: Arrays, first: int, last: int
) -> None:
    """Go back along the rollouts that `score` has left, and fill their gradients."""
    samples, adjoints, count = work.samples, work.adjoints, last - first
    steps = steps_within(predictor, samples.actions)
    adjoints[steps % 2] = 0.0
    for number, row in enumerate(work.outcome_rows):
        adjoints[steps % 2, number * len(predictor.root) + row] = 1.0
    work.gradients[steps:] = 0.0
    for step in range(steps - 1, -1, -1):
        load_contexts(predictor, step, samples.contexts, count, False)
        given = samples.columns[step], samples.actions[step], samples.contexts
        after, before = adjoints[1 - step % 2], adjoints[step % 2]
        evaluate(work.adjoint, count, (*given, after, before, work.gradients[step]))
    for lane in range(count):
        if found.values[first + lane] == -math.inf:
            work.gradients[:, :, lane] = 0.0
        read(work.gradients, lane, found.gradients[first + lane])
        read(work.gradients[:, work.inputs :], lane, found.violation_gradients[first + lane])
