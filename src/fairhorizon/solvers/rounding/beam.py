"""A beam search over the values of discrete inputs: a start that needs no relaxation.

Constraints on the order of switches, such as a minimum on time that is written with states, mean
little between the values. The relaxed plan is then no guide, and nearly every local change of a
sequence breaks one. A search that adds a step at a time drops those branches as it goes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.calls import evaluate
from fairhorizon.codegen.searches.jit import compact, jit
from fairhorizon.solvers.rollouts import CHUNK, Predictor, outcome
from fairhorizon.solvers.rounding.search import Discrete, make_up
from fairhorizon.solvers.sampling import Samples, load_contexts, new_samples, rank

WIDTH = CHUNK
"""The most branches at each step. So a search costs at most this many sequences."""


class Beam(NamedTuple):
    """The storage of a beam search.

    Attributes:
        samples: its `actions` are each branch's input, at each step.
        parents: an array (steps, branches), of the branch that each grew from.
        u: scratch space for an input.
    """

    discrete: Discrete
    samples: Samples
    parents: NDArray[np.int64]
    u: Array

    @classmethod
    def of(cls, discrete: Discrete, predictor: Predictor, horizon: int) -> "Beam":
        """Room for a search of so many steps."""
        samples = new_samples(predictor, horizon, WIDTH)
        parents = np.zeros((horizon, WIDTH), np.int64)
        return cls(discrete, samples, parents, np.zeros(predictor.inputs))


@jit
def search_beam(
    predictor: Predictor, beam: Beam, relaxed: Array, previous: Array, found: Array
) -> None:
    """Fill `found`, an array (steps, inputs). Its continuous inputs are made up from `relaxed`.

    At each step the branches so far are taken best first, until their children fill the `WIDTH`.
    """
    samples, count = beam.samples, 1
    before, after = samples.columns[0], samples.columns[1]
    for row in range(len(predictor.root)):
        after[row, 0] = predictor.root[row]
    samples.ranking[0] = 0
    for step in range(len(found)):
        children = 0
        for place in range(count):
            if children < WIDTH and not _repeats(after, samples.ranking, place):
                parent = samples.ranking[place]
                for index in range(len(previous)):
                    last = samples.actions[step - 1, index, parent] if step else previous[index]
                    beam.u[index] = last
                children = _branch(beam, relaxed[step], step, parent, children)
        count = children
        for row in range(len(predictor.root)):
            for lane in range(count):
                before[row, lane] = after[row, beam.parents[step, lane]]
        load_contexts(predictor, step, samples.contexts, WIDTH, step == 0)
        evaluate(predictor.address, count, (before, samples.actions[step], samples.contexts, after))
        for lane in range(count):
            samples.values[lane], samples.violations[lane] = outcome(predictor, after, lane)
        rank(samples, count, count)

    lane = samples.ranking[0]
    for step in range(len(found) - 1, -1, -1):
        for index in range(len(previous)):
            found[step, index] = samples.actions[step, index, lane]
        lane = beam.parents[step, lane]


@compact
def _repeats(columns: Array, ranking: NDArray[np.int64], place: int) -> bool:
    """Whether a branch is the same as the one above it, as when a change was not allowed."""
    if place == 0:
        return False
    for row in range(len(columns)):
        if columns[row, ranking[place]] != columns[row, ranking[place - 1]]:
            return False
    return True


@compact
def _branch(beam: Beam, relaxed: Array, step: int, parent: int, children: int) -> int:
    """Add the children that keep `beam.u`, or move one input to a neighbour of its value.

    Returns how many children the step now has.
    """
    discrete = beam.discrete
    children = _add(beam, relaxed, step, parent, children)
    for row, index in enumerate(discrete.indices):
        values, kept = discrete.values[row, : discrete.counts[row]], beam.u[index]
        position = 0
        while position < len(values) - 1 and values[position] < kept:
            position += 1
        for neighbour in (position - 1, position + 1):
            if 0 <= neighbour < len(values):
                beam.u[index] = values[neighbour]
                children = _add(beam, relaxed, step, parent, children)
        beam.u[index] = kept
    return children


@compact
def _add(beam: Beam, relaxed: Array, step: int, parent: int, children: int) -> int:
    """Add a child with the discrete inputs of `beam.u`, if there is room."""
    if children == WIDTH:
        return children
    make_up(beam.discrete, relaxed, beam.u)
    for index in range(len(beam.u)):
        beam.samples.actions[step, index, children] = beam.u[index]
    beam.parents[step, children] = parent
    return children + 1
