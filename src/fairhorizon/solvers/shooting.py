"""What the methods that optimise a sequence of fixed length share."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from fairhorizon import checks
from fairhorizon.controller import Controller, Method, Plan, Range, Situation, Tunable
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.rollouts import Model, Simulator, decode
from fairhorizon.solvers.sampling import new_noise


@dataclass(frozen=True)
class ShootingMethod(Method):
    """A method that optimises a sequence of fixed length.

    Attributes:
        budget: model calls a step.
        horizon: steps in the sequence. By default it grows as the cube root of 1 / (1 - discount):
            21 at 0.85, 41 at 0.98, 110 from 0.999; 51 at discount 1; less for a tiny budget.
        discount: to plan with, in place of the problem's.
    """

    budget: int = 50_000
    horizon: int | None = None
    _: KW_ONLY
    discount: float | None = None

    effort: ClassVar[str] = "budget"
    anytime: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checks.settle(self, budget=checks.count("budget", self.budget))
        if self.horizon is not None:
            checks.settle(self, horizon=checks.count("horizon", self.horizon))
        checks.settle(self, discount=checks.own_discount(self.discount))

    def tunable(self, problem: Problem) -> Tunable:
        usual = _usual_horizon(problem.discount)
        return {"horizon": Range(usual // 4, usual * 3 // 2, log=True)}

    def steps(self, problem: Problem, least: int, spent: int = 0, shortest: int = 1) -> int:
        """The horizon, for a method that needs `least` model calls a step of it, beside `spent`."""
        usual = _usual_horizon(self.discount or problem.discount)
        horizon = max(shortest, self.horizon or min(usual, (self.budget - spent) // (4 * least)))
        size = 8 * horizon * 4096 * (len(problem.states) + len(problem.inputs))
        checks.fits_memory(f"a horizon of {horizon:,}", size, "shorten the horizon")
        if self.budget < (needed := spent + least * horizon):
            raise ValueError(
                f"{self.label} needs a budget of at least {needed} at horizon {horizon}: "
                "raise the budget, or shorten the horizon"
            )
        return horizon


@dataclass(frozen=True)
class SamplingMethod(ShootingMethod):
    """A shooting method that draws its sequences at random.

    Attributes:
        spread: the first standard deviation, as a share of half an input's range.
        colour: the noise's power falls as frequency**-colour.
        iterations: among which the budget is shared. By default they grow with it.
    """

    _: KW_ONLY
    spread: float = 0.6
    colour: float = 1.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("spread", self.spread)
        checks.number("colour", self.colour, 0, 10)
        if self.iterations is not None:
            checks.settle(self, iterations=checks.count("iterations", self.iterations))


def _usual_horizon(discount: float) -> int:
    return round(11 / math.cbrt(max(1 - discount if discount < 1 else 0.01, 1e-3)))


class ShootingController(Controller):
    """Keeps `best`, the last plan's actions, and shifts it by a step to start the next plan.

    Attributes:
        fresh: whether there is no last plan.
    """

    def __init__(
        self, problem: Problem, discount: float | None, horizon: int, colour: float
    ) -> None:
        super().__init__(problem)
        self.simulator = Simulator(problem, discount or problem.discount, horizon)
        self.noise = new_noise(horizon, len(problem.inputs), colour)
        self.best = np.zeros((horizon, len(problem.inputs)))
        # The action of an input with a `max_change` is relative: 0 holds it.
        low, high = np.transpose([channel.region for channel in problem.inputs])
        resting = np.clip((2 * problem.rest - low - high) / (high - low), -1, 1)
        self.resting = np.where(np.isfinite(problem.max_change), 0, resting)
        self.fresh = True

    def warm_up(self) -> Controller:
        """Load or compile the search now, so that the first plan is as quick as the others."""
        self.reset()
        self.deadline = 0
        self.plan(self.problem.start)
        self.deadline = None
        self.reset()
        return self

    def reset(self, seed: int | None = 0) -> None:
        self.noise.seed(seed)
        self.best[:], self.fresh = self.resting, True

    @abstractmethod
    def search(self, model: Model) -> tuple[float, float, int]:
        """Improve `best` in place. Returns its value and violation, and the model calls made."""

    def solve(self, now: Situation) -> Plan:
        model = self.simulator.place(now, self.deadline)
        self.best[:-1] = self.best[1:]
        value, violation, calls = self.search(model)
        self.fresh = False
        inputs = self.best.copy()
        decode(model, inputs)
        return self.simulator.answer(inputs, value, violation, calls)
