"""Constrained iLQR, from one start or from many at once. `solvers.ilqr` has the mathematics."""

from dataclasses import KW_ONLY, dataclass

from fairhorizon import checks
from fairhorizon.controller import Controller, Unsupported
from fairhorizon.models.model import Model
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ilqr.backward import differentiable
from fairhorizon.solvers.ilqr.candidates import MOST
from fairhorizon.solvers.ilqr.controller import MultiStartController, affordable_shape
from fairhorizon.solvers.rounding.controller import Guide, Rounding
from fairhorizon.solvers.shooting import ShootingMethod
from fairhorizon.solvers.size import require_moderate_size


@dataclass(frozen=True)
class ILQR(ShootingMethod):
    """Iterative LQR with bounds and constraints, warm-started. By default from many starts at once.

    It relaxes discrete inputs, and spends half of its budget on rounding them.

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
            checks.number("starts", self.starts, 1, MOST)

    def build(self, problem: Problem) -> Controller:
        require_moderate_size(problem)  # before it is resolved, which takes long for a large one
        return super().build(problem)

    def controller_for(self, problem: Model) -> Controller:
        relaxed = problem.relaxed
        if not differentiable(relaxed):
            raise Unsupported("ILQR needs derivatives, and CasADi has none for this model")
        lanes = (self.starts, self.starts) if self.starts else (1, MOST)
        rounding = self.budget // 2 if problem.discrete else 0
        method = self.for_relaxation(problem)
        shape = affordable_shape(method, relaxed, lanes=lanes, least_iterations=1, spent=rounding)
        own = MultiStartController(self, relaxed, shape, self.budget - rounding).warm_up()
        if not problem.discrete:
            return own
        discount = self.discount or problem.discount
        return Rounding(problem, [Guide(own, 0.5)], shape.horizon, discount, self.budget)
