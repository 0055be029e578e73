"""One iLQR iteration of every candidate, and the outer loop of the augmented Lagrangian.

The two loops are one. Before each backward pass, a candidate's multipliers are updated if the gain
that is left with the present ones is small beside what the update will change (Rockafellar's
criterion). At an update, the back-off shrinks if the rows are kept to within it. Otherwise rho
grows, unless the residual has fallen fast enough.

The line search backtracks from a full step. Each failure also raises the weight of a barrier at the
rows that are not yet active, and each full step lowers it, as Levenberg and Marquardt's damping
does: see `lagrangian.Penalty.barrier`. Without it, random constrained problems have more regret,
and at tight budgets one in ten more breaks a constraint.
"""

import math

from fairhorizon.codegen.searches.jit import compact, inline
from fairhorizon.solvers.ilqr.candidates import (
    Candidates,
    backward_pass,
    backward_price,
    forward_pass,
    trial_price,
)
from fairhorizon.solvers.ilqr.lagrangian import (
    BACK_OFF,
    BARRIER,
    LAST_BACK_OFF,
    LAST_RHO,
    RHO,
    SIZES,
    STEP_SIZE,
)
from fairhorizon.solvers.ranking import same_violation
from fairhorizon.solvers.rollouts import Predictor

_BACKTRACK = 0.25  # At tight budgets, halving does worse on random convex problems.
_SHORTEST_STEP = 1e-4
_FAST_ENOUGH = 0.25  # The residual must fall to this share, or rho grows (Bertsekas's rule).
# The rest were tuned together on random convex problems. With one factor of 10 in their place and
# no cap on the barrier, iLQR from one start loses ten points on the deadzone pendulum.
_RHO_UP, _BACK_OFF_DOWN, _BARRIER_UP, _BARRIER_DOWN = 4.0, 0.03, 3.0, 0.2
_MOST_BARRIER = 100.0  # times the largest multiplier
_TRUSTED = 0.1  # A full step must gain this share of what it promised, to lower the barrier.
_INNER_ACCURACY = 0.5  # of Rockafellar's criterion
_MOST_RHO, _LEAST_BACK_OFF = 1e10, 1e-8  # Past these, only rounding would be left.

# A candidate has converged once it has this little left to gain, in typical rewards, and its
# residual and back-off are this small. At a residual of mere rounding, it cannot be more feasible.
_LEFT, _RESIDUAL, _NO_RESIDUAL = 1e-9, 3e-6, 1e-10


@inline
def iteration_price(candidates: Candidates) -> int:
    """The model calls of a backward pass and two trials."""
    return backward_price(candidates) + 2 * trial_price(candidates)


@inline
def reward_size(candidates: Candidates) -> float:
    """How much the reward of a step varies."""
    return float(candidates.settings[SIZES, 0])


@compact
def find_steps(candidates: Candidates) -> None:
    """The backward pass. The next trial takes the steps that it finds."""
    for lane in range(len(candidates.lanes)):
        _plan_update(candidates, lane)
    backward_pass(candidates)
    for lane, each in enumerate(candidates.lanes):
        candidates.settings[STEP_SIZE, lane] = each.step_size
        each.age += 1


@compact
def try_steps(candidates: Candidates, predictor: Predictor) -> int:
    """One trial of the line search. Returns how many failed, and will try a shorter step next."""
    forward_pass(candidates, predictor)
    failures = 0
    for lane, each in enumerate(candidates.lanes):
        settings = candidates.settings[:, lane]
        tried = settings[STEP_SIZE]
        settings[STEP_SIZE] = 0
        if tried == 0:  # It was new, or had a kick.
            each.left = math.inf if each.moved else each.left
        elif each.promised <= 1e-14 * (abs(each.value) + abs(each.added_cost)):  # lost in rounding
            each.left = 0
        elif each.moved:
            # A full step that gains what it promised has landed on the minimum. So multipliers are
            # updated an iteration sooner, which keeps more constraints at tight budgets.
            each.left = abs(each.promised - each.gain) if tried == 1 else each.promised
            each.step_size = 1
            if tried == 1 and each.gain > _TRUSTED * each.promised:
                settings[BARRIER] *= _BARRIER_DOWN
        elif tried >= _SHORTEST_STEP:
            settings[STEP_SIZE] = each.step_size = _BACKTRACK * tried
            each.left = each.promised
            failures += 1
            # The barrier starts from the gain that the failed step promised, in typical rewards.
            least = _TRUSTED * tried * each.promised / reward_size(candidates)
            most = _MOST_BARRIER * max(each.largest_multiplier, 1.0)
            settings[BARRIER] = min(max(_BARRIER_UP * settings[BARRIER], least), most)
        else:  # It sits on a kink of the dynamics, where no step helps.
            each.left = 0
    return failures


@inline
def _plan_update(candidates: Candidates, lane: int) -> None:
    """Ask the next backward pass to update a candidate's multipliers, if it is time to."""
    each, settings = candidates.lanes[lane], candidates.settings[:, lane]
    dual_gain = reward_size(candidates) * settings[RHO] * each.residual**2 / 2
    if each.residual == 0 or each.left > _INNER_ACCURACY * dual_gain:
        return
    settings[LAST_RHO], settings[LAST_BACK_OFF] = settings[RHO], settings[BACK_OFF]
    # An equality that is written as two inequalities has the back-off itself as its residual.
    if each.residual <= 2 * settings[BACK_OFF]:
        settings[BACK_OFF] = max(_BACK_OFF_DOWN * settings[BACK_OFF], _LEAST_BACK_OFF)
    elif each.residual > _FAST_ENOUGH * each.last_residual:
        settings[RHO] = min(_RHO_UP * settings[RHO], _MOST_RHO)
    each.last_residual, each.step_size = each.residual, 1


@inline
def binds(candidates: Candidates, lane: int) -> bool:
    """Whether any of a candidate's rows is active."""
    each = candidates.lanes[lane]
    return bool(each.largest_multiplier > 0 or each.residual > 0)


@compact
def converged(candidates: Candidates, lane: int) -> bool:
    """Whether further iterations have nothing to give a candidate."""
    each, back_off = candidates.lanes[lane], candidates.settings[BACK_OFF, lane]
    if each.left > _LEFT * reward_size(candidates):
        return False
    kept = same_violation(each.violation, candidates.best[0].violation)
    close = max(each.residual, back_off) <= _RESIDUAL and (kept or each.residual <= _NO_RESIDUAL)
    return bool(close) or not binds(candidates, lane)
