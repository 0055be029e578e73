"""Sum-up rounding, and a local search over the values of discrete inputs.

Sequences here are arrays (steps, inputs) of inputs, not of actions. The model's kernel is
`columns.carrying_inputs`, which applies the nearest allowed input, so no change can break
`max_change`, `min_on` or `min_off`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import inline, inner, jit
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ranking import better
from fairhorizon.solvers.rollouts import Predictor, decode, overdue
from fairhorizon.solvers.rounding.continuous import exchange_rates
from fairhorizon.solvers.sampling import Noise, Samples, rank, read, score, uniform, write

LANES = 16
"""Sequences that are tried at once: two of the widest vectors."""

# For each rounding, what is owed at the first step and how much nearer another value must be before
# it switches, in gaps between values. The first is plain sum-up rounding. The next ones shift its
# pulses, and the last ones make them longer, for a plant on which a switch has a cost.
ROUNDINGS = np.array(
    [
        *([owed, 0] for owed in (0, -0.45, 0.45, -0.3, 0.3, -0.15, 0.15)),
        *([owed, hysteresis] for hysteresis in (1, 3) for owed in (0, -0.9, 0.9)),
    ]
)


class Discrete(NamedTuple):
    """The discrete inputs, with an entry or a row for each.

    Attributes:
        indices: its number among all the inputs.
        values, counts: the first `counts` of its row of `values` are its own.
        reaches: its largest change in a step.
        free: the numbers of the other inputs.
        rates: see `continuous.exchange_rates`.
    """

    indices: NDArray[np.int64]
    values: Array
    counts: NDArray[np.int64]
    reaches: Array
    free: NDArray[np.int64]
    rates: Array

    @classmethod
    def of(cls, problem: Problem) -> "Discrete":
        """Those of a problem."""
        choices = problem.stage.choices.values()
        counts = np.array([len(choice.values) for choice in choices])
        values = np.array([np.resize(choice.values, counts.max()) for choice in choices])
        indices, reaches = np.array(problem.discrete), np.array([c.reach for c in choices])
        free = np.setdiff1d(np.arange(len(problem.inputs)), indices)
        return cls(indices, values, counts, reaches, free, exchange_rates(problem))


@jit
def sum_up(discrete: Discrete, relaxed: Array, previous: Array, rounded: Array) -> None:
    """Fill `rounded`, an array (roundings, steps, inputs), by the first few `ROUNDINGS`.

    Each step takes the value nearest to the relaxed input plus all that earlier steps left undone.
    So the sums of the two sequences stay within half a gap, and on a plant that is affine in the
    input the states stay within a distance in proportion to the step (Sager, Bock and Diehl 2012).
    """
    for number in range(len(rounded)):
        _copy(relaxed, rounded[number])
        for row, index in enumerate(discrete.indices):
            values = discrete.values[row, : discrete.counts[row]]
            gap = (values[-1] - values[0]) / (len(values) - 1)
            owed, last = ROUNDINGS[number, 0] * gap, previous[index]
            for step in range(len(relaxed)):
                wanted, chosen, least = relaxed[step, index] + owed, last, math.inf
                for value in values:
                    distance = abs(wanted - value) + (value != last) * ROUNDINGS[number, 1] * gap
                    if distance < least and abs(value - last) <= discrete.reaches[row]:
                        chosen, least = value, distance
                rounded[number, step, index] = last = chosen
                owed = wanted - chosen
        for step in range(len(relaxed)):
            make_up(discrete, relaxed[step], rounded[number, step])


@inline
def make_up(discrete: Discrete, relaxed: Array, u: Array) -> None:
    """Set a step's continuous inputs to make up for its discrete ones' distance from `relaxed`.

    Without this, a switch that pays only together with a change of another input looks bad.
    """
    for free in discrete.free:
        u[free] = relaxed[free]
        for index in discrete.indices:
            u[free] += discrete.rates[free, index] * (u[index] - relaxed[index])


class LocalSearch(NamedTuple):
    """The storage of a local search.

    Attributes:
        patience: a descent ends after so many trials in a row that gain nothing.
        relaxed: the plan that was rounded.
        best: the answer. `present` is where a descent is, and `trial` is scratch space.
        outcomes: a row for each start, of its value and its violation.
    """

    discrete: Discrete
    patience: int
    samples: Samples
    noise: Noise
    relaxed: Array
    best: Array
    present: Array
    trial: Array
    outcomes: Array

    def shortened(self, steps: int) -> "LocalSearch":
        """The same storage, for sequences of only so many steps."""
        return self._replace(
            relaxed=self.relaxed[:steps],
            best=self.best[:steps],
            present=self.present[:steps],
            trial=self.trial[:steps],
        )


@jit
def improve(
    predictor: Predictor, search: LocalSearch, starts: Array, descents: int, most: int
) -> tuple[float, float, int, bool]:
    """Descend from each of `starts` in turn, the best first, and leave the best end in `best`.

    The last plan is nearly always the best start, since it has been improved already. But it may
    be in a poor local optimum, which is why the others get descents of their own.

    It ends at the deadline, after so many `descents`, or after `most` sequences. The starts, at
    most `LANES`, are tried whatever those say. Returns the value and violation of `best`, how
    many sequences were tried, and whether `best` is the end of a descent that was not cut short.
    """
    samples, outcomes, tried = search.samples, search.outcomes, len(starts)
    for lane in range(len(starts)):
        write(starts[lane], samples.actions, lane)
    score(predictor, samples, 0, tried)
    rank(samples, tried, tried)
    for lane in range(tried):
        outcomes[lane, 0], outcomes[lane, 1] = samples.values[lane], samples.violations[lane]
    _copy(starts[samples.ranking[0]], search.best)
    best, last = _outcome(outcomes, samples.ranking[0]), (math.nan, math.nan)
    settled = False
    for place, lane in enumerate(samples.ranking[: len(starts)]):
        if descents == 0 or tried >= most or overdue(predictor):
            break
        if _outcome(outcomes, lane) != last:  # Roundings are often the same.
            last, descents = _outcome(outcomes, lane), descents - 1
            _copy(starts[lane], search.present)
            left = most - tried
            value, violation, count, ended = _descend(predictor, search, last[0], last[1], left)
            tried += count
            if place == 0 or better(value, violation, best[0], best[1]):
                best, settled = (value, violation), ended
                _copy(search.present, search.best)
    decode(predictor, search.best)
    return best[0], best[1], tried, settled


@inline
def _outcome(outcomes: Array, lane: int) -> tuple[float, float]:
    return outcomes[lane, 0], outcomes[lane, 1]


@inner
def _descend(
    predictor: Predictor, search: LocalSearch, value: float, violation: float, most: int
) -> tuple[float, float, int, bool]:
    """Try random changes of `present`, which has this outcome. Each better one takes its place."""
    samples, tried, fruitless = search.samples, 0, 0
    while tried < most and fruitless < search.patience and not overdue(predictor):
        if fruitless == 0:
            decode(predictor, search.present)  # A change is to be of what is really applied.
        count = min(LANES, most - tried)
        for lane in range(count):
            _copy(search.present, search.trial)
            # Half of the trials have one change, a quarter two, and so on. A change that lands in
            # a stretch of equal values may do nothing, and then does not count.
            while not _change(search) or uniform(search.noise) < 0.5:
                pass
            if len(search.discrete.free) and lane % 2:
                _make_up_for_changes(search)
            write(search.trial, samples.actions, lane)
        score(predictor, samples, 0, count)
        tried, fruitless = tried + count, fruitless + count
        for lane in range(count):
            if better(samples.values[lane], samples.violations[lane], value, violation):
                value, violation, fruitless = samples.values[lane], samples.violations[lane], 0
                read(samples.actions, lane, search.present)
    return value, violation, tried, fruitless >= search.patience


@inner
def _make_up_for_changes(search: LocalSearch) -> None:
    for step in range(len(search.trial)):
        for index in search.discrete.indices:
            if search.trial[step, index] != search.present[step, index]:
                make_up(search.discrete, search.relaxed[step], search.trial[step])


@inner
def _change(search: LocalSearch) -> bool:
    """Change a stretch of one discrete input of `trial`. Returns whether that altered anything.

    Early and short stretches are likelier: the first step is the one that is applied.
    """
    discrete, noise, steps = search.discrete, search.noise, len(search.trial)
    row = int(len(discrete.indices) * uniform(noise))
    u, first = search.trial[:, discrete.indices[row]], int(steps * uniform(noise) ** 2)
    kind, extent = uniform(noise), uniform(noise)
    if kind < 1 / 3 or first == steps - 1:
        last = first + int((steps - first) * extent**6)
        values = discrete.values[row, : discrete.counts[row]]
        return _switch(u[first : last + 1], values, uniform(noise) < 0.5)
    # To the end, this changes the phase of a cycle, which no few switches could.
    last = steps - 1 if extent > 0.75 else first + 1 + int((steps - first - 1) * extent**3)
    stretch = u[first : last + 1]
    return _slide(stretch if kind < 2 / 3 else stretch[::-1], uniform(noise) < 0.5)


@inline
def _switch(stretch: Array, values: Array, up: bool) -> bool:
    """Hold through `stretch` a neighbour of its first value: the one above if `up` and possible."""
    position = 0
    while position < len(values) - 1 and values[position] < stretch[0]:
        position += 1
    position += 1 if position == 0 or (up and position < len(values) - 1) else -1
    for step in range(len(stretch)):
        stretch[step] = values[position]
    return True


@inline
def _slide(stretch: Array, around: bool) -> bool:
    """Move `stretch` one place towards its start. Its end stays, or takes the first if `around`."""
    first, altered = stretch[0], False
    for step in range(len(stretch) - 1):
        altered |= stretch[step] != stretch[step + 1]
        stretch[step] = stretch[step + 1]
    if around:
        stretch[-1] = first
    return altered


@inline
def _copy(source: Array, target: Array) -> None:
    for step in range(len(source)):
        for index in range(source.shape[1]):
            target[step, index] = source[step, index]
