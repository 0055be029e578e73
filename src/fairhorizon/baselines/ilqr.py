"""Box-constrained iLQR (Tassa et al. 2014), from one start or from many at once."""

from dataclasses import KW_ONLY, dataclass

from fairhorizon import checks
from fairhorizon.codegen.jit import jit
from fairhorizon.controller import Controller, Unsupported
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ilqr.refine import CALLS, WIDTH, Pool, tally, try_all
from fairhorizon.solvers.ilqr.riccati import differentiable
from fairhorizon.solvers.ilqr.rounds import (
    Rounds,
    RoundsController,
    affordable_lanes,
    affords,
    iterate,
    iteration_price,
    least_calls,
    open_pool,
    refine,
    weigh_barrier,
)
from fairhorizon.solvers.rollouts import Model
from fairhorizon.solvers.shooting import ShootingMethod

_BARRIER_ITERATIONS = 20
_SETTLED = 1e-10  # of a typical difference in reward


@dataclass(frozen=True)
class ILQR(ShootingMethod):
    """Iterative LQR with input bounds, warm-started. By default from many starts at once.

    Attributes:
        starts: the sequences that it improves side by side, at most 16; by default as many as the
            budget serves. The worse ones are replaced by random guesses while the budget lasts.
            With 1 it is plain iLQR from the last plan, and stops when it has converged.
    """

    _: KW_ONLY
    starts: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.starts is not None:
            checks.settle(self, starts=checks.count("starts", self.starts))
            checks.number("starts", self.starts, 1, WIDTH)

    def build(self, problem: Problem) -> Controller:
        if not differentiable(problem):
            raise Unsupported("ILQR needs derivatives, and CasADi has none for this model")
        horizon = self.steps(problem, least_calls(problem) * (self.starts or 1))
        lanes = self.starts or affordable_lanes(problem, self.budget, horizon)
        return _ILQRController(self, problem, horizon, lanes).warm_up()


class _ILQRController(RoundsController):
    def search(self, model: Model) -> tuple[float, float, int]:
        open_pool(self.pool, model, self.rounds, not self.fresh)
        return (refine if len(self.pool.lanes) > 1 else _converge)(self.pool, model, self.rounds)


@jit
def _converge(pool: Pool, model: Model, rounds: Rounds) -> tuple[float, float, int]:
    lane = pool.lanes[0]
    lane.new, lane.step_size = True, 1
    try_all(pool, model)
    affordable = (rounds.budget - pool.tally[CALLS]) // iteration_price(pool)
    span = min(_BARRIER_ITERATIONS, affordable) if model.violation >= 0 else 1
    iteration = 0
    while affords(pool, model, rounds, iteration_price(pool)):
        iteration += 1
        weigh_barrier(pool, rounds, iteration / span)
        iterate(pool, model, rounds)
        if iteration >= span and lane.step_size * lane.fall <= _SETTLED * rounds.scale[0]:
            break
    return tally(pool)
