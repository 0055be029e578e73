"""Which candidates stay for the next round, and what takes the place of the others."""

from typing import NamedTuple

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import compact, inline
from fairhorizon.solvers.columns import WEIGHT
from fairhorizon.solvers.ilqr.candidates import (
    Candidates,
    backward_pass,
    clone,
    first_input,
    horizon_of,
    restart,
    seed,
)
from fairhorizon.solvers.ilqr.lagrangian import GOAL
from fairhorizon.solvers.ranking import better
from fairhorizon.solvers.rollouts import Predictor, decode
from fairhorizon.solvers.sampling import Noise, Samples, draw, rank, read, score, uniform

COLOUR = 2.0
"""Of the random sequences. Red noise holds an input for long enough to start a swing.
White noise loses up to a point on random swing-ups, and 18 points on a sparse goal."""

FAR = 1.1
"""Their spread, in halves of an input's usual range. With 1, the deadzone pendulum loses 0.2 points
at small budgets."""

# In the same unit: the spread of changes to the best candidate, and the distance
# within which two candidates are alike. Those two rules, and keeping a quarter of the candidates,
# together gain 0.3 points on the deadzone pendulum at 16 lanes. No other problem showed them.
NEAR, _ALIKE = 0.4, 0.25
_GOAL_ITERATIONS = 8  # to reach a goal in. With none, a least-time problem loses five points.
# Kicks are of every scale down to this, in halves of an input's usual range. With sizes drawn
# uniformly, a sticky valve loses two points.
_LEAST_KICK = 0.02
_TO_REST = 0.3  # the share of kicks that put an input at rest, where a deadzone often wants it


class Starts(NamedTuple):
    """What new candidates are made from.

    Attributes:
        goals: whether the problem has an end that candidates can aim at.
        kinked: whether it has kinks, which a kick may need several steps to cross.
        samples: random sequences of actions, of which the best are taken.
        resting, spread: arrays (steps, inputs): their mean and spread.
        zero, near: the same for random changes to the best candidate.
        sequence: scratch space of that shape.
        rest, sizes: each input's rest, and half its usual range.
    """

    goals: bool
    kinked: bool
    noise: Noise
    samples: Samples
    resting: Array
    spread: Array
    zero: Array
    near: Array
    sequence: Array
    rest: Array
    sizes: Array


@compact
def choose(candidates: Candidates, starts: Starts, keep: bool) -> None:
    """Mark as kept the best quarter of the candidates, no two alike, and young ones with a goal."""
    for each in candidates.lanes:
        each.kept = each.seen = False
    if not keep:
        return
    # First the one that found the best plan, even if it has since moved outside the constraints.
    chosen = candidates.best[0].lane
    for _ in range((len(candidates.lanes) + 3) // 4):
        candidates.lanes[chosen].kept = True
        for lane, each in enumerate(candidates.lanes):
            each.seen = each.seen or lane == chosen or _alike(candidates, starts, lane, chosen)
        chosen = _best_unseen(candidates)
        if chosen < 0:
            break
    room = len(candidates.lanes) // 2 - 1  # So some lanes are always free.
    for lane, each in enumerate(candidates.lanes):
        goal = candidates.settings[GOAL, lane]
        if goal >= 0 and _end(candidates, lane) > goal:
            if each.age < _GOAL_ITERATIONS and room > 0:
                each.kept = True
                room -= 1
            else:
                candidates.settings[GOAL, lane] = -1


@compact
def _best_unseen(candidates: Candidates) -> int:
    found = -1
    for lane, each in enumerate(candidates.lanes):
        if each.seen:
            continue
        leader = candidates.lanes[found]
        if found < 0 or better(each.value, each.violation, leader.value, leader.violation):
            found = lane
    return found


@compact
def _alike(candidates: Candidates, starts: Starts, first: int, second: int) -> bool:
    """Whether two lanes' inputs stay close through the first half of the horizon."""
    for step in range((horizon_of(candidates) + 1) // 2):
        for index, size in enumerate(starts.sizes):
            inputs = candidates.paths[step, first_input(candidates) + index]
            if abs(inputs[first] - inputs[second]) >= _ALIKE * size:
                return False
    return True


@compact
def _end(candidates: Candidates, lane: int) -> int:
    """The step with which a candidate's episode ends; the horizon if it does not."""
    for step in range(horizon_of(candidates)):
        if candidates.paths[step + 1, WEIGHT, lane] == 0:
            return step
    return horizon_of(candidates)


@inline
def screening_price(candidates: Candidates, starts: Starts) -> int:
    """The model calls of `fill_far`."""
    return len(starts.samples.values) * horizon_of(candidates)


@compact
def fill_far(candidates: Candidates, starts: Starts, predictor: Predictor) -> None:
    """Give the lanes that are not kept the best of some random sequences, the very best last."""
    samples, count = starts.samples, len(starts.samples.values)
    horizon = horizon_of(candidates)
    draw(starts.noise, starts.resting[:horizon], starts.spread, samples.actions, 0, count)
    score(predictor, samples, 0, count)
    rank(samples, count, len(candidates.lanes))
    candidates.best[0].calls += screening_price(candidates, starts)
    place = 0
    for lane in range(len(candidates.lanes) - 1, -1, -1):
        if not candidates.lanes[lane].kept:
            read(samples.actions, samples.ranking[place], starts.sequence)
            decode(predictor, starts.sequence[:horizon])
            seed(candidates, lane, starts.sequence)
            place += 1


@compact
def fill_near(candidates: Candidates, starts: Starts) -> None:
    """Give them the best candidate with random changes, which its feedback keeps in bounds."""
    changes, count = starts.samples.actions, len(candidates.lanes)
    draw(starts.noise, starts.zero, starts.near, changes, 0, count)
    for lane, each in enumerate(candidates.lanes):
        if not each.kept:
            clone(candidates, candidates.best[0].lane, candidates, lane)
            restart(candidates, lane)
            each.age, each.kept = 0, False
            for step in range(horizon_of(candidates)):
                for index, size in enumerate(starts.sizes):
                    candidates.kicks[step, index, lane] = size * changes[step, index, lane]


@compact
def aim(candidates: Candidates, starts: Starts) -> None:
    """Give about half of the new candidates a goal: to end sooner than the best one does."""
    horizon, best = horizon_of(candidates), candidates.best[0].lane
    end = _end(candidates, best) if candidates.lanes[best].kept else horizon
    for lane, each in enumerate(candidates.lanes):
        if not each.kept and uniform(starts.noise) < 0.5:
            candidates.settings[GOAL, lane] = int(end * uniform(starts.noise))


@compact
def hold(single: Candidates, starts: Starts, predictor: Predictor) -> None:
    """Make a candidate of the inputs' rest, with the feedback that holds the plant where it is.

    On an unstable plant, every sequence without feedback runs away too far for iLQR to mend.
    """
    for step in range(len(starts.sequence)):
        for index, rest in enumerate(starts.rest):
            starts.sequence[step, index] = rest
    seed(single, 0, starts.sequence)
    for step in range(len(single.paths)):
        for row in range(len(predictor.root)):
            single.paths[step, row, 0] = predictor.root[row]
    backward_pass(single)


@compact
def kick(candidates: Candidates, starts: Starts, lane: int) -> None:
    """Propose a change of one input, which needs no derivative. Feedback then makes up for it."""
    noise, horizon = starts.noise, horizon_of(candidates)
    step = int(horizon * uniform(noise) ** 2)  # Early steps count for more.
    index = int(len(starts.sizes) * uniform(noise))
    end = step + 1
    if starts.kinked:
        end = min(end + int(horizon * uniform(noise) ** 2), horizon)
    inputs = candidates.paths[:, first_input(candidates) + index, lane]
    if uniform(noise) < _TO_REST:
        for k in range(step, end):
            candidates.kicks[k, index, lane] = starts.rest[index] - inputs[k]
        return
    change = starts.sizes[index] * _LEAST_KICK ** uniform(noise)
    if uniform(noise) < 0.5:
        change = -change
    for k in range(step, end):
        candidates.kicks[k, index, lane] = change
