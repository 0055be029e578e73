"""Refining a pool in rounds: iterate, keep the few best that differ, and refill the other lanes."""

import math
from typing import NamedTuple

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.codegen.jit import inline, inner, jit
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ilqr.refine import (
    CALLS,
    WIDTH,
    Pool,
    Refiner,
    begin,
    dimensions,
    find_gains,
    gains_price,
    seed,
    tally,
    trial_price,
    try_all,
)
from fairhorizon.solvers.rollouts import Model, time_left
from fairhorizon.solvers.sampling import (
    Noise,
    Samples,
    draw,
    new_samples,
    rank,
    read,
    score,
    uniform,
)
from fairhorizon.solvers.shooting import ShootingController, ShootingMethod

# The barrier's weight falls between these shares of a typical difference in reward.
_FIRST_BARRIER, _LAST_BARRIER = 1e-2, 1e-7
_ITERATIONS = 4  # in a round
_SCREENED = 3  # random sequences for each lane
_COLOUR = 1.5
_NEAR, _FAR = 0.4, 0.8  # their spread about the best sequence, and about rest
_ALIKE = 0.25
_TO_REST, _LEAST_KICK = 0.3, 0.02


class Rounds(NamedTuple):
    """How a budget is spent.

    Attributes:
        kicks: whether to make trials that need no derivative.
        samples: random sequences, from which the free lanes are filled.
        resting: the actions that do nothing, an array (steps, inputs).
        spread, sequence: scratch space of that shape.
        scale: its one element is a typical difference in reward.
    """

    budget: int
    kicks: bool
    noise: Noise
    samples: Samples
    resting: Array
    spread: Array
    sequence: Array
    scale: Array


def least_calls(problem: Problem) -> int:
    """For each step of one lane, the model calls of a start and of one iteration."""
    return _SCREENED + 1 + dimensions(problem) + 2


def affordable_lanes(problem: Problem, budget: int, horizon: int) -> int:
    """As many as can each have two rounds; in whole vectors, once there are that many."""
    lanes = budget // (horizon * 2 * _ITERATIONS * (dimensions(problem) + 2))
    return min(WIDTH, lanes - lanes % 8 if lanes > 8 else max(1, lanes))


class RoundsController(ShootingController):
    """A pool of so many `lanes`, and what its rounds need."""

    def __init__(
        self,
        method: ShootingMethod,
        problem: Problem,
        horizon: int,
        lanes: int,
        *,
        derivatives: bool = True,
        kicks: bool = False,
    ) -> None:
        super().__init__(problem, method.discount, horizon, _COLOUR)
        self._refiner = Refiner(self.simulator, lanes, self.best, derivatives)
        self.pool = self._refiner.pool
        samples = new_samples(self.simulator.model, horizon, _SCREENED * lanes)
        sequences = self.best + self.resting, self.best.copy(), self.best.copy()
        self.rounds = Rounds(method.budget, kicks, self.noise, samples, *sequences, np.ones(1))


@jit
def open_pool(pool: Pool, model: Model, rounds: Rounds, remember: bool) -> int:
    """Start a plan from the last one's best few, a step on, its very best, and random sequences.

    Returns the lane from which to `offer` better sequences than the random ones.
    """
    _cull(pool, remember)
    begin(pool)
    screen(pool, model, rounds, rounds.resting, _FAR)
    _measure_scale(rounds)
    weigh_barrier(pool, rounds, 0.0)
    _refill(pool, rounds)
    return offer(pool, pool.best, 0) if len(pool.lanes) > 1 else 1


@jit
def refine(pool: Pool, model: Model, rounds: Rounds) -> tuple[float, float, int]:
    """Spend what is left of the budget. The first trial is made whatever the clock says."""
    calls, seconds = rounds.budget - pool.tally[CALLS], time_left(model)
    for lane in pool.lanes:
        lane.new, lane.step_size = True, 1
    try_all(pool, model)
    iteration = 0
    while affords(pool, model, rounds, trial_price(pool)):
        left = (rounds.budget - pool.tally[CALLS]) / calls
        if seconds < math.inf:
            left = min(left, time_left(model) / seconds)
        weigh_barrier(pool, rounds, 1 - left)
        if pool.backward and affords(pool, model, rounds, iteration_price(pool)):
            iterate(pool, model, rounds)
        elif not rounds.kicks:
            break
        if rounds.kicks and affords(pool, model, rounds, trial_price(pool)):
            for number in range(len(pool.lanes)):
                _kick(pool, rounds, number)
            try_all(pool, model)
        iteration += 1
        if iteration % _ITERATIONS == 0:
            _renew(pool, model, rounds)
    return tally(pool)


@inner
def _renew(pool: Pool, model: Model, rounds: Rounds) -> None:
    # Newcomers need a few iterations to be of use: without time for those, go on as it is.
    price = screening_price(rounds) + 3 * iteration_price(pool)
    if len(pool.lanes) > 1 and affords(pool, model, rounds, price):
        _cull(pool, True)
        near = uniform(rounds.noise) < 0.5
        screen(pool, model, rounds, pool.best if near else rounds.resting, _NEAR if near else _FAR)
        _refill(pool, rounds)
        try_all(pool, model)


@inline
def affords(pool: Pool, model: Model, rounds: Rounds, price: int) -> bool:
    """Whether the budget and the clock allow so many more model calls."""
    return bool(pool.tally[CALLS] + price <= rounds.budget) and time_left(model) > 0


@inline
def weigh_barrier(pool: Pool, rounds: Rounds, progress: float) -> None:
    """Lower the barrier as the search goes from 0 to 1, so that it ends close to the limits."""
    share = _FIRST_BARRIER * (_LAST_BARRIER / _FIRST_BARRIER) ** min(progress, 1.0)
    pool.knobs[0, :] = rounds.scale[0] * share


@inner
def iterate(pool: Pool, model: Model, rounds: Rounds) -> None:
    """One iLQR iteration: a step of each lane's own size, and a shorter one where that failed."""
    find_gains(pool, model)
    for number in range(len(pool.lanes)):
        pool.sizes[0, number] = pool.lanes[number].step_size
    try_all(pool, model)
    for number in range(len(pool.lanes)):
        lane = pool.lanes[number]
        if lane.moved:
            lane.step_size = min(2 * lane.step_size, 1.0)
            if rounds.kicks:
                _kick(pool, rounds, number)
        else:
            pool.sizes[0, number] = lane.step_size = max(lane.step_size / 4, 1e-6)
    try_all(pool, model)


@inline
def iteration_price(pool: Pool) -> int:
    """The model calls of `iterate`."""
    return gains_price(pool) + 2 * trial_price(pool)


@inner
def _kick(pool: Pool, rounds: Rounds, lane: int) -> None:
    """Propose a change that needs no derivative. The lane's feedback then makes up for it."""
    horizon, inputs = rounds.resting.shape
    noise = rounds.noise
    step, index = int(horizon * uniform(noise) ** 2), int(inputs * uniform(noise))
    action = pool.actions[step, index, lane]
    if uniform(noise) < _TO_REST:
        pool.kicks[step, index, lane] = rounds.resting[step, index] - action
    else:
        size = _LEAST_KICK ** uniform(noise)
        pool.kicks[step, index, lane] = size if uniform(noise) < 0.5 else -size


@inner
def _cull(pool: Pool, keep: bool) -> None:
    """Mark as new all lanes but, if any are to be kept, the best quarter, no two of them alike."""
    for lane in pool.lanes:
        lane.new, lane.moved = True, False
    for _ in range((len(pool.lanes) + 3) // 4 if keep else 0):
        best, highest = -1, -math.inf
        for number in range(len(pool.lanes)):
            lane = pool.lanes[number]
            merit = lane.value - pool.knobs[0, number] * lane.barrier
            if not lane.moved and merit > highest:
                best, highest = number, merit
        if best < 0:
            break
        pool.lanes[best].new = False
        for number in range(len(pool.lanes)):
            pool.lanes[number].moved |= _distance(pool.actions, number, best) < _ALIKE


@inline
def _distance(actions: Array, first: int, second: int) -> float:
    """The largest difference of two lanes' actions in the first half of the horizon."""
    largest = 0.0
    for step in range((len(actions) + 1) // 2):
        for index in range(actions.shape[1]):
            largest = max(largest, abs(actions[step, index, first] - actions[step, index, second]))
    return largest


@inline
def screening_price(rounds: Rounds) -> int:
    """The model calls of `screen`."""
    return len(rounds.samples.values) * len(rounds.resting)


@inner
def screen(pool: Pool, model: Model, rounds: Rounds, mean: Array, spread: float) -> None:
    """Roll out random sequences about `mean`, and rank them."""
    samples = rounds.samples
    count = len(samples.values)
    rounds.spread[:] = spread
    draw(rounds.noise, mean, rounds.spread, samples.actions, 0, count)
    score(model, samples, 0, count)
    rank(samples, count, len(pool.lanes))
    pool.tally[CALLS] += screening_price(rounds)


@inner
def _measure_scale(rounds: Rounds) -> None:
    """Take the scale of rewards from the screened samples: a geometric mean, since some diverge."""
    values, logarithms, pairs = rounds.samples.values, 0.0, 0
    for first in range(min(len(values), 16) - 1):
        difference = abs(values[first] - values[first + 1])
        if 0 < difference < math.inf:
            logarithms, pairs = logarithms + math.log(difference), pairs + 1
    rounds.scale[0] = math.exp(logarithms / max(pairs, 1)) / len(rounds.resting)


@inner
def _refill(pool: Pool, rounds: Rounds) -> None:
    """Put the best screened samples into the new lanes, the very best into the last."""
    place = 0
    for lane in range(len(pool.lanes) - 1, -1, -1):
        if pool.lanes[lane].new:
            read(rounds.samples.actions, rounds.samples.ranking[place], rounds.sequence)
            seed(pool, lane, rounds.sequence)
            place += 1


@inner
def offer(pool: Pool, sequence: Array, first: int) -> int:
    """Put `sequence` into the next new lane from `first`, if any. Returns where to go on from."""
    for lane in range(first, len(pool.lanes)):
        if pool.lanes[lane].new:
            seed(pool, lane, sequence)
            return lane + 1
    return len(pool.lanes)
