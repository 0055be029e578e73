"""How a budget is divided between iLQR's lanes and the SQP.

On a small plant the lanes have first claim, since iLQR improves eight starts in the time of one.
The SQP joins them only if there are constraints, on which multipliers make iLQR slow, or kinks,
across which it searches; and only once its share buys a few iterations.

On a plant that `is_large`, the SQP is the quicker even for each start, and has first claim. As the
budget grows, it buys in turn: the horizon; restarts of the SQP; and at last iterations of the
lanes, which until then only try the tree's answer and some random sequences.
"""

from typing import NamedTuple

from fairhorizon.models.problem import Problem
from fairhorizon.models.smoothing import has_jumps, has_kinks
from fairhorizon.solvers.ilqr.candidates import MOST
from fairhorizon.solvers.ilqr.controller import Shape, affordable_shape, lane_calls
from fairhorizon.solvers.ilqr.lagrangian import lagrangian
from fairhorizon.solvers.shooting import ShootingMethod
from fairhorizon.solvers.size import is_large

_SQP_SHARE = 1 / 3  # of the budget and the time, beside lanes that iterate
_KINKED_SHARE = 0.6  # of the budget, with a search. At a third, a sticky valve costs a point more.
_STALLING_SHARE = 0.8  # with constraints too, on which the lanes stall
_LEAST_TIME = 0.1  # the share of the time that is left to whichever has the lesser claim
_STEP_SIZES = 8  # that the SQP's line search tries at once, in the widest vector
_LEAST_LANES = 3  # the last plan, its candidate, and the tree's answer
# On a large plant, the horizon is shortened until the SQP may have these many iterations. Only a
# first plan needs them all. With 4, the chain loses two points.
_WANTED_ITERATIONS = 16
# Beside lanes that iterate, fewer are not worth their share: at a budget of 2,500, the deadzone
# pendulum would lose half a point.
_LEAST_ITERATIONS = 4
_AMPLE_ITERATIONS = 300  # Past these, a large plant's lanes iterate too.
# The default horizon comes from a linear model, which knows nothing of constraints. Without
# iterating lanes a longer one is cheap, and sees sooner what it would take to keep them. At the
# usual one, the polymerisation reactor has 65 times the violation.
_FURTHER = 1.5


class Shares(NamedTuple):
    """The lanes' `shape` and model `calls`, whether they `iterate`, and the SQP's iterations.

    With `search`, those that the SQP does not need go to NMPC's search across kinks.
    """

    shape: Shape
    calls: int
    iterate: bool
    sqp_iterations: int
    search: bool = False

    @property
    def follow_time(self) -> float:
        """The share of a plan's time in which the SQP may follow its last optimum."""
        return _SQP_SHARE if self.iterate else 1 - _LEAST_TIME

    @property
    def search_time(self) -> float:
        """The share of what is then left that the tree and the lanes may take."""
        return 1 - _LEAST_TIME if self.iterate else _LEAST_TIME


def sqp_iteration_calls(problem: Problem) -> int:
    """For each step of the horizon: a call for each state and input, and the line search."""
    return problem.stage.node_size + len(problem.inputs) + _STEP_SIZES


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
    left = method.budget - spent
    lanes_alone = Shares(lanes_shape(method, problem, spent, shortest), left, derivatives, 0)
    # Only the lanes can aim at the end of an episode.
    large = derivatives and is_large(problem) and not problem.ends
    if not (large or (derivatives and (has_kinks(problem) or lagrangian(problem).g.numel()))):
        return lanes_alone

    price, screening = sqp_iteration_calls(problem), _LEAST_LANES * lane_calls(problem, 0)
    horizon = lanes_alone.shape.horizon
    if large and method.horizon is None:
        usual = int(method.usual_horizon(problem) * (_FURTHER if problem.constrained else 1))
        if problem.finite:
            usual = min(usual, problem.steps)
        affordable = left // (screening + 1 + _WANTED_ITERATIONS * price)
        horizon = max(shortest, min(usual, affordable))

    # Calls for each step of the horizon. One is for the SQP to simulate what it is to finish.
    calls = left // horizon - 1
    iterate = not large or calls >= _AMPLE_ITERATIONS * price
    # Lanes that iterate cross plain kinks themselves. With the search too, a plan on the deadzone
    # pendulum takes twice as long, and is no better.
    search = has_kinks(problem) and (has_jumps(problem) or problem.constrained or not iterate)
    share = _SQP_SHARE
    if search:
        share = _STALLING_SHARE if problem.constrained else _KINKED_SHARE
    if iterate:
        iterations = int(share * calls / price)
        lanes_calls = left - (iterations * price + 1) * horizon
    else:
        iterations = (calls - screening) // price
        lanes_calls = screening * horizon
    if iterations < (_LEAST_ITERATIONS if iterate else 1):
        return lanes_alone
    shape = lanes_shape(
        method.replace(horizon=horizon), problem, method.budget - lanes_calls, shortest
    )
    return Shares(shape, lanes_calls, iterate, iterations, search)
