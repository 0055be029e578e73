"""Random action sequences, their rollouts, and picking the best: the parts of sampling methods."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.kernel import table, tables
from fairhorizon.codegen.searches.calls import evaluate
from fairhorizon.codegen.searches.jit import inline, inner
from fairhorizon.solvers.columns import WEIGHT
from fairhorizon.solvers.ranking import better
from fairhorizon.solvers.rollouts import CHUNK, Predictor, load_context, outcome, steps_within

_BANK = 1024  # sequences: a million pairs, and small enough to stay in the CPU's cache


class Noise(NamedTuple):
    """A source of Gaussian sequences.

    Drawing a fresh normal number costs as much as a model call. So a sequence is the sum of two
    from a `bank` (steps, inputs, sequences), which is as Gaussian and has a million variants.
    """

    bank: Array
    state: NDArray[np.uint64]

    def reset(self, seed: int | None) -> None:
        """Start the random numbers afresh."""
        self.state[:] = np.random.SeedSequence(seed).generate_state(1, np.uint64)

    def pack(self) -> NDArray[np.uint64]:
        return self.state.copy()

    def unpack(self, packed: NDArray[np.uint64]) -> None:
        self.state[:] = packed


def new_noise(horizon: int, inputs: int, colour: float) -> Noise:
    """Noise of variance 1 whose power falls as frequency**-colour: 0 is white, 2 is red."""
    size = max(_BANK, min(4 * horizon * inputs, 4 * _BANK)) + CHUNK
    white = np.random.default_rng(0).standard_normal((horizon, inputs, size))
    amplitude = np.maximum(np.fft.rfftfreq(horizon), 1 / horizon) ** (-colour / 2)
    bank = np.fft.irfft(np.fft.rfft(white, axis=0) * amplitude[:, None, None], horizon, axis=0)
    bank = (bank - bank.mean(axis=2, keepdims=True)) / (math.sqrt(2) * bank.std())
    noise = Noise(np.ascontiguousarray(bank), np.zeros(1, np.uint64))
    noise.reset(0)
    return noise


class Samples(NamedTuple):
    """Sequences and their outcomes.

    Attributes:
        actions: an array (steps, inputs, sequences).
        ranking: filled by `rank`.
        columns, contexts: scratch space for rollouts. Steps take the tables of `columns` in turn,
            so with one more than there are steps, it keeps the whole of the last chunk of rollouts.
    """

    actions: Array
    values: Array
    violations: Array
    ranking: NDArray[np.int64]
    columns: Array
    contexts: Array


def new_samples(predictor: Predictor, horizon: int, count: int) -> Samples:
    """Room for `count` sequences."""
    return Samples(
        tables(horizon, predictor.inputs, count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count, np.int64),
        tables(2, len(predictor.root), predictor.chunk),
        table(predictor.contexts.shape[1], predictor.chunk),
    )


@inline
def mixed(bits: np.uint64) -> np.uint64:
    """SplitMix64's hash, in which each bit changes about half of the result's."""
    bits = np.uint64(bits)  # A compiled function gets every integer as a signed one.
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(noise: Noise) -> float:
    """A number in [0, 1), by SplitMix64."""
    noise.state[0] += np.uint64(0x9E3779B97F4A7C15)
    return float((mixed(noise.state[0]) >> np.uint64(11)) * 2.0**-53)


@inner
def draw(noise: Noise, mean: Array, spread: Array, actions: Array, first: int, last: int) -> None:
    """Fill sequences `first` to `last` with `mean + spread * noise`, clipped to [-1, 1]."""
    choices = noise.bank.shape[2] - CHUNK
    for start in range(first, last, CHUNK):
        one = int(uniform(noise) * choices)
        other = (one + 1 + int(uniform(noise) * (choices - 1))) % choices
        sign = 1.0 if uniform(noise) < 0.5 else -1.0
        for step in range(len(mean)):
            for index in range(mean.shape[1]):
                centre, size = mean[step, index], spread[step, index]
                a, b = noise.bank[step, index, one:], noise.bank[step, index, other:]
                target = actions[step, index, start:]
                for lane in range(min(CHUNK, last - start)):
                    target[lane] = min(max(centre + size * (a[lane] + sign * b[lane]), -1.0), 1.0)


@inner
def score(predictor: Predictor, samples: Samples, first: int, last: int) -> None:
    """Roll sequences `first` to `last` out from the root, and record their outcomes."""
    horizon = steps_within(predictor, samples.actions)
    for start in range(first, last, predictor.chunk):
        count = min(predictor.chunk, last - start)
        for row in range(len(predictor.root)):
            for lane in range(count):
                samples.columns[0, row, lane] = predictor.root[row]
        turn = 0
        for step in range(horizon):
            load_contexts(predictor, step, samples.contexts, count, step == 0)
            before = samples.columns[turn]
            turn = turn + 1 if turn + 1 < len(samples.columns) else 0
            after = samples.columns[turn]
            actions = samples.actions[step, :, start:]
            evaluate(predictor.address, count, (before, actions, samples.contexts, after))
        for lane in range(count):
            value, violation = outcome(predictor, samples.columns[turn], lane)
            samples.values[start + lane], samples.violations[start + lane] = value, violation


@inline
def load_contexts(
    predictor: Predictor, step: int, contexts: Array, count: int, fresh: bool
) -> None:
    """Put `count` lanes at `step`. Unless they are `fresh`, only a preview changes them."""
    if fresh or len(predictor.contexts) > 1:
        for lane in range(count):
            load_context(predictor, step, contexts, lane)


@inner
def rank(samples: Samples, count: int, top: int) -> None:
    """Put the `top` best of the first `count` sequences at the head of `ranking`, best first."""
    values, violations, ranking = samples.values, samples.violations, samples.ranking
    for new in range(count):
        place = min(new, top)
        while place > 0:
            above = ranking[place - 1]
            if not better(values[new], violations[new], values[above], violations[above]):
                break
            if place < top:
                ranking[place] = above
            place -= 1
        if place < top:
            ranking[place] = new


@inner
def learnt_nothing(
    predictor: Predictor, samples: Samples, count: int, value: float, violation: float
) -> bool:
    """Whether the first `count` sequences all have this outcome, though the episode goes on."""
    for lane in range(count):
        if samples.values[lane] != value or samples.violations[lane] != violation:
            return False
    steps = steps_within(predictor, samples.actions)
    return bool(samples.columns[steps % 2, WEIGHT, 0] > 0)


@inline
def read(actions: Array, lane: int, sequence: Array) -> None:
    """Copy one lane of `actions` to `sequence`, an array (steps, inputs)."""
    for step in range(len(sequence)):
        for index in range(sequence.shape[1]):
            sequence[step, index] = actions[step, index, lane]


@inline
def write(sequence: Array, actions: Array, lane: int) -> None:
    """Copy `sequence`, an array (steps, inputs), to one lane of `actions`."""
    for step in range(len(sequence)):
        for index in range(sequence.shape[1]):
            actions[step, index, lane] = sequence[step, index]
