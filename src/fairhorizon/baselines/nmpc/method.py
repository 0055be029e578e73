"""The settings of nonlinear MPC."""

from dataclasses import dataclass
from typing import ClassVar

from fairhorizon import checks
from fairhorizon.baselines.nmpc.controller import Shooting
from fairhorizon.baselines.nmpc.solver import SOLVERS, Settings
from fairhorizon.controller import Controller, Method, Range, Tunable
from fairhorizon.models.problem import Problem


@dataclass(frozen=True)
class NMPC(Method):
    """Nonlinear model predictive control: multiple shooting, compiled and warm-started.

    Attributes:
        horizon: the number of steps that it plans.
        solver: "fatrop", "ipopt" or "sqp".
        discounted: whether it discounts its objective. If not, `discount` is unused.
        discount: the discount that it plans with; by default the problem's.
        max_iterations: the most iterations of one solve.
        tolerance: on the optimality conditions of the scaled problem.
        barrier: the first barrier parameter of Fatrop and IPOPT. Small values trust the warm start.
        guesses: how many first guesses it solves from when it has no earlier plan.
        real_time: for "sqp", take one full step for each plan (the real-time iteration).
    """

    horizon: int = 20
    solver: str = "fatrop"
    discounted: bool = True
    discount: float | None = None
    max_iterations: int = 100
    tolerance: float = 1e-5
    barrier: float = 1e-4
    guesses: int = 4
    real_time: bool = False

    effort: ClassVar[str | None] = "horizon"

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {list(SOLVERS)}, not {self.solver!r}")
        for name in ("discounted", "real_time"):
            checks.flag(name, getattr(self, name))
        if self.real_time and self.solver != "sqp":
            raise ValueError('real_time is a setting of SQP: add solver="sqp"')
        checks.settle(self, discount=checks.own_discount(self.discount))
        checks.settle(
            self,
            horizon=checks.count("horizon", self.horizon),
            max_iterations=checks.count("max_iterations", self.max_iterations),
            guesses=checks.count("guesses", self.guesses),
            tolerance=checks.positive("tolerance", self.tolerance),
            barrier=checks.positive("barrier", self.barrier),
            anytime=self.solver != "fatrop",
        )

    @property
    def label(self) -> str:
        return "NMPC" if self.discounted else "NMPC undiscounted"

    def tunable(self, problem: Problem) -> Tunable:
        settings: dict[str, Range] = {}
        if self.discounted:
            settings["discount"] = Range(min(0.8, problem.discount), 1.0)
        if self.solver != "sqp":
            settings["barrier"] = Range(1e-6, 1e-1, log=True)
        if not self.real_time:
            settings["max_iterations"] = Range(5, 200, log=True)
        return settings

    def build(self, problem: Problem) -> Controller:
        rows = problem.equations.excess.numel_out(0)
        width = len(problem.states) + 2 * len(problem.inputs) + rows
        size = self.horizon * (20_000 + 500 * width**2)
        checks.fits_memory(f"a horizon of {self.horizon:,}", size, "choose a shorter one")
        discount = (self.discount or problem.discount) if self.discounted else 1.0
        settings = Settings(*(getattr(self, name) for name in Settings._fields))
        return Shooting(problem, self.horizon, discount, settings)
