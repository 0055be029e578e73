"""iLQR from many starts at once: how one plan spends its budget.

A plan starts from the last plan's few best candidates, a step on, and fills the other lanes with
the best of some random sequences. It then goes in *rounds* of a few iterations. After each, the
best quarter of the candidates stay, and new ones replace the rest.

Multipliers need more iterations than a budget may buy for every lane. So part of it is held back,
to finish the best candidate alone if its constraints bind and it has not converged by then.
"""

import math
from typing import NamedTuple

from fairhorizon.checks import Array
from fairhorizon.codegen.kernel import PAD
from fairhorizon.codegen.searches.jit import compact, inline, jit
from fairhorizon.solvers.ilqr.candidates import (
    Candidates,
    backward_price,
    clone,
    place,
    restart,
    seed,
    shift,
    trial_price,
)
from fairhorizon.solvers.ilqr.iteration import (
    binds,
    converged,
    find_steps,
    iteration_price,
    reward_size,
    try_steps,
)
from fairhorizon.solvers.ilqr.lagrangian import STEP_SIZE
from fairhorizon.solvers.ilqr.starts import (
    Starts,
    aim,
    choose,
    fill_far,
    fill_near,
    hold,
    kick,
    screening_price,
)
from fairhorizon.solvers.rollouts import Predictor, overdue, time_left
from fairhorizon.solvers.sampling import learnt_nothing, uniform
from fairhorizon.solvers.shooting import Result

_ROUND = 4  # iterations. With no rounds, problems with flat costs lose three points.
# With fewer iterations left, new candidates would be of no use. Drawing them all the same makes a
# plan of either pendulum 5 to 15% longer, for no gain.
_LAST_ROUND = 3
# Iterations held back, at most half the budget. One lane takes as long as eight: with half of a
# budget of 60,000, a plan of the deadzone pendulum takes half as long again.
_FINISHING = 40
# A plan is "unconverged" if its candidate, still outside the constraints, has this many typical
# rewards more.
_UNFINISHED = 0.01


class MultiStart(NamedTuple):
    """The storage and settings of a search.

    Attributes:
        kicks: whether to make trials that need no derivative.
        rows: whether the Lagrangian has any rows.
        many, single: the candidates, and one lane in which the best of them is finished.
    """

    budget: int
    kicks: bool
    rows: bool
    many: Candidates
    single: Candidates
    starts: Starts


@jit
def plan(
    predictor: Predictor, search: MultiStart, guesses: Array, fresh: bool, advanced: bool
) -> Result:
    """A whole plan, never worse than any of the `guesses`, an array (guesses, steps, inputs).

    It is `fresh` if there is no last one, and `advanced` as a `Situation` is.
    """
    many = search.many
    _fill_lanes(predictor, search, fresh, advanced)
    lane = 0
    if search.rows and not fresh:
        # A candidate that is still converging may break constraints which the last plan kept.
        lane = _offer(many, many.best_inputs, lane)
    for guess in guesses:
        lane = _offer(many, guess, lane)
    return _improve(predictor, search)


@compact
def _fill_lanes(predictor: Predictor, search: MultiStart, fresh: bool, advanced: bool) -> None:
    """Take up the last plan's best candidates, and put random sequences beside them."""
    many, single, best = search.many, search.single, search.many.best[0]
    place(many, predictor)
    place(single, predictor)
    choose(many, search.starts, not fresh)
    best.value, best.violation = -math.inf, math.inf
    best.calls, best.sloped = 0, False
    if fresh:
        best.lane = 0
    if advanced:
        shift(many)
    # Holding the plant may take as much of the budget as one lane of a vector does.
    if fresh and many.backward and PAD * backward_price(single) <= search.budget:
        hold(single, search.starts, predictor)
        clone(single, 0, many, 0)
        many.lanes[0].kept = True
    fill_far(many, search.starts, predictor)
    if search.starts.goals:
        aim(many, search.starts)
    for lane in range(len(many.lanes)):
        restart(many, lane)


@compact
def _offer(candidates: Candidates, sequence: Array, first: int) -> int:
    """Put `sequence` into the next lane from `first` that was not kept. Returns the next after."""
    for lane in range(first, len(candidates.lanes)):
        if not candidates.lanes[lane].kept:
            seed(candidates, lane, sequence)
            return lane + 1
    return len(candidates.lanes)


@compact
def _improve(predictor: Predictor, search: MultiStart) -> Result:
    """Spend what is left of the budget. The first trial is made whatever the clock says."""
    many, best = search.many, search.many.best[0]
    alone = len(many.lanes) == 1 and not search.kicks
    price = iteration_price(many) if many.backward else trial_price(many)
    reserve = min(_FINISHING * iteration_price(search.single), search.budget // 2)
    # Under a deadline, time counts as calls: all that is left of each now is worth the same.
    rate = (search.budget - best.calls) / max(time_left(predictor), 1e-9)
    try_steps(many, predictor)
    iteration = 0
    while True:
        left = search.budget - best.calls
        if rate > 0:
            left = min(left, int(rate * time_left(predictor)))
        if many.backward and (alone or (search.rows and left - price < reserve)):
            _finish(predictor, search, alone)
        if alone or not _affords(predictor, search, price):
            break
        _iterate(predictor, search)
        iteration += 1
        renewal = screening_price(many, search.starts) + trial_price(many) + _LAST_ROUND * price
        if iteration % _ROUND == 0 and _affords(predictor, search, renewal):
            _renew(many, search.starts, predictor)
            try_steps(many, predictor)
    return best.value, best.violation, int(best.calls), _unresolved(predictor, search)


@inline
def _affords(predictor: Predictor, search: MultiStart, price: int) -> bool:
    """Whether the budget and the clock allow so many more model calls."""
    return bool(search.many.best[0].calls + price <= search.budget) and not overdue(predictor)


@compact
def _iterate(predictor: Predictor, search: MultiStart) -> None:
    """A step in every lane, and a second trial: a shorter step where that failed, or a kick."""
    many, failures = search.many, 0
    if many.backward:
        find_steps(many)
        failures = try_steps(many, predictor)
    if search.kicks:
        for lane in range(len(many.lanes)):
            if many.settings[STEP_SIZE, lane] == 0:
                kick(many, search.starts, lane)
    if failures or search.kicks:
        try_steps(many, predictor)


@compact
def _renew(many: Candidates, starts: Starts, predictor: Predictor) -> None:
    """End a round. Half of the time, the new candidates are near the best one."""
    choose(many, starts, True)
    if uniform(starts.noise) < 0.5:
        fill_near(many, starts)
    else:
        fill_far(many, starts, predictor)
    if starts.goals:
        aim(many, starts)


@compact
def _finish(predictor: Predictor, search: MultiStart, always: bool) -> None:
    """Iterate the best candidate alone, until it converges or the budget ends."""
    many, single, best = search.many, search.single, search.many.best[0]
    lane = best.lane
    if not always and (converged(many, lane) or not binds(many, lane)):
        return
    clone(many, lane, single, 0)
    while not converged(single, 0) and _affords(predictor, search, iteration_price(single)):
        find_steps(single)
        while try_steps(single, predictor) and _affords(predictor, search, trial_price(single)):
            pass
    clone(single, 0, many, lane)
    best.lane = lane


@compact
def _unresolved(predictor: Predictor, search: MultiStart) -> bool:
    """Whether nothing that was tried made any difference, or a better plan was left unfinished."""
    many, best, samples = search.many, search.many.best[0], search.starts.samples
    if learnt_nothing(predictor, samples, len(samples.values), best.value, best.violation):
        return True
    if not many.backward or converged(many, best.lane):
        return False
    return bool(many.lanes[best.lane].value - best.value > _UNFINISHED * reward_size(many))
