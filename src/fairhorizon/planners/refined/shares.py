"""How RefinedSOPC divides what its tree leaves of the budget, between the lanes and the SQP.

On a small plant the lanes have first claim, since iLQR improves eight starts in the time of one.
The SQP joins them only if there are constraints or kinks in the cost, on which multipliers make
iLQR slow, and only once its share buys a few iterations.

A plant is *large* if iLQR's backward pass is too long, or has too many calls, for straight-line
code. The SQP is then the quicker even for each start, and has first claim. As the budget grows, it
buys in turn: the horizon; restarts of the SQP; and at last iterations of the lanes, which until
then only try the tree's answer and some random sequences.

The constants were tuned on the catalogue at 0.1 to 10 ms, from other starts than studies score on.
"""

from typing import NamedTuple

from fairhorizon.codegen.kernel import is_straight
from fairhorizon.models.problem import Problem
from fairhorizon.planners.refined.finisher import iteration_calls
from fairhorizon.solvers.ilqr.backward import backward
from fairhorizon.solvers.ilqr.candidates import MOST
from fairhorizon.solvers.ilqr.controller import Shape, affordable_shape, lane_calls
from fairhorizon.solvers.ilqr.lagrangian import lagrangian
from fairhorizon.solvers.shooting import ShootingMethod

SQP_SHARE = 1 / 3
"""Of the budget, where the lanes iterate too. Following a plan seldom takes all of it."""

_LEAST_LANES = 3  # the last plan, the tree's answer, and one that is kept
_LEAST_ITERATIONS = 4  # of the SQP, beside lanes that iterate
# On a large plant, the horizon is shortened until the SQP may have the first of these many
# iterations. Only a first plan needs them all. Past the second, the lanes iterate too.
_WANTED_ITERATIONS, _AMPLE_ITERATIONS = 16, 300
# The default horizon comes from a linear model, which knows nothing of constraints. Without
# iterating lanes a longer one is cheap, and sees sooner what it would take to keep them.
_FURTHER = 1.5


class Shares(NamedTuple):
    """The lanes' `shape` and `calls`, which include the tree's; and the SQP's `iterations`."""

    shape: Shape
    calls: int
    lanes_iterate: bool
    iterations: int


def lanes_shape(method: ShootingMethod, problem: Problem, spent: int, shortest: int) -> Shape:
    """That of lanes which have all of the budget but `spent`."""
    lanes = _LEAST_LANES, MOST
    return affordable_shape(
        method, problem, lanes=lanes, least_iterations=0, spent=spent, shortest=shortest
    )


def share_out(
    method: ShootingMethod, problem: Problem, spent: int, shortest: int, *, derivatives: bool
) -> Shares:
    """The shares, beside a tree that takes `spent` calls, and sequences up to `shortest` long."""
    alone = Shares(lanes_shape(method, problem, spent, shortest), method.budget, derivatives, 0)
    if not derivatives:
        return alone
    left, price, horizon = method.budget - spent, iteration_calls(problem), alone.shape.horizon
    seeding = _LEAST_LANES * lane_calls(problem, 0)
    # Only the lanes can aim at the end of an episode.
    large = not problem.ends and not is_straight(backward(problem))
    if large and method.horizon is None:
        usual = int(method.usual_horizon(problem) * (_FURTHER if problem.constrained else 1))
        horizon = max(shortest, min(usual, left // (seeding + 1 + _WANTED_ITERATIONS * price)))
    # Calls for each step of the horizon. One is for the SQP to simulate what it is to finish.
    calls = left // horizon - 1
    if lanes_iterate := not large or calls >= _AMPLE_ITERATIONS * price:
        iterations = int(SQP_SHARE * calls / price)
        wanted = iterations >= _LEAST_ITERATIONS and (large or lagrangian(problem).g.numel() > 0)
        theirs = left - (iterations * price + 1) * horizon
    else:
        iterations = (calls - seeding) // price
        wanted, theirs = iterations > 0, seeding * horizon
    if not wanted:
        return alone
    lanes = method.replace(horizon=horizon)
    shape = lanes_shape(lanes, problem, method.budget - theirs, shortest)
    return Shares(shape, spent + theirs, lanes_iterate, iterations)
