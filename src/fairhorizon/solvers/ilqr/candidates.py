"""The candidates' storage, and the two passes over the horizon."""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.calls import evaluate
from fairhorizon.codegen.searches.jit import compact, inline, record_type
from fairhorizon.codegen.searches.vectors import ALL, copy_lanes
from fairhorizon.solvers.ilqr import backward, forward
from fairhorizon.solvers.ilqr.lagrangian import (
    BACK_OFF,
    BARRIER,
    GOAL,
    LAST_RHO,
    RHO,
    SIZES,
    STEP_SIZE,
)
from fairhorizon.solvers.ranking import better
from fairhorizon.solvers.rollouts import Predictor, outcome, steps_within

MOST = 16
"""The most candidates: two of the widest vectors."""

# At the start of each plan. At tight budgets, a rho of 1 leaves more random convex problems with a
# broken constraint, and no back-off leaves them with more regret.
_FIRST_RHO = 10.0  # in typical rewards for a squared size
_FIRST_BACK_OFF = 1e-3  # of a row's size

CANDIDATE = record_type(
    [
        ("value", "f8"),
        ("violation", "f8"),
        ("added_cost", "f8"),  # by the augmented Lagrangian; the merit is the value less this
        ("residual", "f8"),  # see `lagrangian.Penalty`
        ("largest_multiplier", "f8"),
        ("promised", "f8"),  # the gain that the backward pass expects of a full step
        ("gain", "f8"),  # in merit, that its last trial made
        ("left", "f8"),  # an estimate of the gain still to be had with these multipliers
        ("step_size", "f8"),
        ("last_residual", "f8"),  # when the multipliers were last updated
        ("age", "i8"),  # in iterations
        ("new", "?"),  # it has no outcome yet, so it takes its next trial whatever comes
        ("moved", "?"),  # it took its last trial
        ("kept", "?"),  # it stays for the next round
        ("seen", "?"),  # it, or one like it, has been chosen to stay
    ]
)

# What the whole plan has found and spent.
BEST = record_type(
    [
        ("value", "f8"),
        ("violation", "f8"),
        ("lane", "i8"),  # in which it was found
        ("previewed", "?"),  # whether each step has a context of its own, in this plan
        ("sloped", "?"),  # whether any backward pass has seen an input reach a state that costs
        ("horizon", "i8"),  # of this plan: the tables' steps that come before the problem's end
        ("calls", "i8"),  # of the model, in this plan
    ]
)


class Candidates(NamedTuple):
    """Input sequences side by side. Tables are arrays (steps, rows, lanes).

    Attributes:
        forward, backward: the kernels' addresses; `backward` is 0 where there are no derivatives.
        states: how many the node has.
        lanes: a `CANDIDATE` for each.
        paths, trials: each candidate's path and its trial; see `forward`.
        policies: see `backward.AffinePolicy`. `multipliers` is scratch space for those of one step.
        kicks: what the next trial adds to the inputs.
        settings: one table; see `lagrangian`.
        futures: for two steps in turn; see `backward`.
        clocks, contexts: for each step. Without a preview, the first context serves for all.
        best, best_inputs: a `BEST`, and its array (steps, inputs): the best that any trial has had.
    """

    forward: int
    backward: int
    states: int
    lanes: NDArray[Any]
    paths: Array
    trials: Array
    policies: Array
    multipliers: Array
    kicks: Array
    settings: Array
    futures: Array
    clocks: Array
    contexts: Array
    best: NDArray[Any]
    best_inputs: Array


@inline
def first_input(candidates: Candidates) -> int:
    """The row of a path at which its inputs begin."""
    return int(candidates.paths.shape[1] - candidates.kicks.shape[1])


@inline
def horizon_of(candidates: Candidates) -> int:
    """The steps that are in use."""
    return int(candidates.best[0].horizon)


@inline
def trial_price(candidates: Candidates) -> int:
    """The model calls of a forward pass."""
    return len(candidates.lanes) * horizon_of(candidates)


@inline
def backward_price(candidates: Candidates) -> int:
    """Derivatives are charged as finite differences would be: a call for each state and input."""
    return int(trial_price(candidates) * (candidates.states + candidates.kicks.shape[1]))


@compact
def place(candidates: Candidates, predictor: Predictor) -> None:
    """Make every trial start at the model's root, under its parameters, and stop by its end."""
    count, horizon = len(candidates.lanes), steps_within(predictor, candidates.kicks)
    candidates.best[0].horizon = horizon
    for step in range(horizon):
        for lane in range(count):
            candidates.clocks[step, 1, lane] = step == horizon - 1
    candidates.best[0].previewed = len(predictor.contexts) > 1
    for step in range(len(predictor.contexts)):
        for row in range(predictor.contexts.shape[1]):
            for lane in range(count):
                candidates.contexts[step, row, lane] = predictor.contexts[step, row]
    for row in range(len(predictor.root)):
        for lane in range(count):
            candidates.trials[0, row, lane] = predictor.root[row]


@compact
def shift(candidates: Candidates) -> None:
    """Move every candidate, and the best inputs, a step on. The last step is repeated."""
    count, horizon = len(candidates.lanes), len(candidates.kicks)
    paths, inputs = candidates.paths, candidates.best_inputs
    for lane in range(count):
        for row in range(first_input(candidates), paths.shape[1]):
            paths[horizon, row, lane] = paths[horizon - 1, row, lane]
        candidates.settings[GOAL, lane] -= 1
    copy_lanes(paths[1:], paths[:-1], count, ALL)
    copy_lanes(candidates.policies[1:], candidates.policies[:-1], count, ALL)
    for step in range(horizon - 1):
        for index in range(inputs.shape[1]):
            inputs[step, index] = inputs[step + 1, index]


@inline
def restart(candidates: Candidates, lane: int) -> None:
    """Forget a candidate's outcome and how far it had converged."""
    each = candidates.lanes[lane]
    each.new, each.step_size = True, 1
    each.left = each.last_residual = math.inf
    settings = candidates.settings[:, lane]
    settings[STEP_SIZE], settings[RHO], settings[BACK_OFF] = 0, _FIRST_RHO, _FIRST_BACK_OFF


@compact
def seed(candidates: Candidates, lane: int, sequence: Array) -> None:
    """Put a sequence (steps, inputs) into a lane, with no feedback, multipliers or goal."""
    first = first_input(candidates)
    for step in range(len(sequence)):
        for index in range(sequence.shape[1]):
            candidates.paths[step, first + index, lane] = sequence[step, index]
        for row in range(candidates.policies.shape[1]):
            candidates.policies[step, row, lane] = 0
    restart(candidates, lane)
    candidates.lanes[lane].age = candidates.lanes[lane].largest_multiplier = 0
    candidates.settings[BARRIER, lane] = 0
    candidates.settings[GOAL, lane] = -1


@compact
def clone(source: Candidates, old: int, target: Candidates, new: int) -> None:
    """Copy all of one candidate into another lane, which may be in other storage."""
    _copy_lane(source.paths, old, target.paths, new)
    _copy_lane(source.policies, old, target.policies, new)
    for row in range(SIZES):
        target.settings[row, new] = source.settings[row, old]
    target.lanes[new] = source.lanes[old]


@compact
def _copy_lane(source: Array, old: int, target: Array, new: int) -> None:
    for step in range(len(source)):
        for row in range(source.shape[1]):
            target[step, row, new] = source[step, row, old]


@compact
def backward_pass(candidates: Candidates) -> None:
    """Update the multipliers where the settings ask for it, and find new policies."""
    c, count, horizon = candidates, len(candidates.lanes), horizon_of(candidates)
    for row in range(c.futures.shape[1]):
        for lane in range(count):
            c.futures[horizon % 2, row, lane] = 0
    for step in range(horizon - 1, -1, -1):
        copy_lanes(c.policies[step : step + 1, : c.multipliers.shape[1]], c.multipliers, count, ALL)
        point = c.paths[step], c.paths[step, first_input(c) :]
        known = c.multipliers[0], c.futures[1 - step % 2], c.settings
        when = c.clocks[step], c.contexts[step * c.best[0].previewed]
        evaluate(c.backward, count, point + known + when + (c.policies[step], c.futures[step % 2]))
    for lane in range(count):
        each, future = c.lanes[lane], c.futures[0, :, lane]
        each.promised, each.added_cost = future[backward.PROMISED], future[backward.ADDED_COST]
        each.residual = future[backward.RESIDUAL]
        each.largest_multiplier = future[backward.MULTIPLIER]
        c.best[0].sloped |= future[backward.SLOPE] > 0
        c.settings[LAST_RHO, lane] = 0
    c.best[0].calls += backward_price(c)


@compact
def forward_pass(candidates: Candidates, predictor: Predictor) -> None:
    """Try each candidate's step size and kicks. It takes its trial if that has the higher merit."""
    c, count, horizon = candidates, len(candidates.lanes), horizon_of(candidates)
    for step in range(horizon):
        followed = c.trials[step], c.paths[step], c.policies[step], c.kicks[step], c.settings
        when = c.clocks[step], c.contexts[step * c.best[0].previewed]
        results = c.trials[step + 1], c.trials[step, first_input(c) :]
        evaluate(c.forward, count, followed + when + results)
    c.best[0].calls += trial_price(c)
    taken, sums = 0, c.trials[horizon, len(predictor.root) :]
    for lane in range(count):
        each, (value, violation) = c.lanes[lane], outcome(predictor, c.trials[horizon], lane)
        _note(c, lane, value, violation)
        added_cost = sums[forward.ADDED_COST, lane]
        each.gain = (value - each.value) - (added_cost - each.added_cost)
        each.moved = each.new or each.gain > 0 or each.value == -math.inf
        if each.moved:
            each.value, each.violation, each.added_cost = value, violation, added_cost
            each.residual, each.new = sums[forward.RESIDUAL, lane], False
            taken |= 1 << lane
    copy_lanes(c.trials[: horizon + 1], c.paths, count, taken)
    for step in range(horizon):
        for index in range(c.kicks.shape[1]):
            for lane in range(count):
                c.kicks[step, index, lane] = 0


@compact
def _note(candidates: Candidates, lane: int, value: float, violation: float) -> None:
    """Keep a lane's trial if it is the best so far."""
    best, first = candidates.best[0], first_input(candidates)
    if better(value, violation, best.value, best.violation):
        best.value, best.violation, best.lane = value, violation, lane
        for step in range(horizon_of(candidates)):
            for index in range(candidates.best_inputs.shape[1]):
                candidates.best_inputs[step, index] = candidates.trials[step, first + index, lane]
