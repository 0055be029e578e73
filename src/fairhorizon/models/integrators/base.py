"""What an integrator is. Every method and the scored plant take their step from this object."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, final

from fairhorizon.models.tracing import Equation, Expression


@dataclass(frozen=True)
class Integrator(ABC):
    """A one-step method, written with CasADi. A subclass gives its `name` and `substep`."""

    name: ClassVar[str]

    @abstractmethod
    def substep(self, rate: Equation, x: Expression, h: Expression) -> Expression:
        """The state a time `h` after `x`, where dx/dt = rate(x)."""

    @final
    def integrate(
        self, rate: Equation, x: Expression, duration: Expression, substeps: int
    ) -> Expression:
        """The state after `duration`, in equal substeps."""
        for _ in range(substeps):
            x = self.substep(rate, x, duration / substeps)
        return x


@dataclass(frozen=True)
class RungeKutta(Integrator):
    """An explicit Runge-Kutta method. A subclass gives its `name` and Butcher tableau.

        k_i = rate(x + h sum_j a_ij k_j),    next x = x + h sum_i b_i k_i / sum_i b_i

    NMPC differentiates such a method by the chain rule, from the tableau, which compiles far more
    quickly than the derivative of the whole step does.

    Attributes:
        a: a row for each evaluation, with an entry for each earlier one.
        b: the evaluations' weights, in proportion.
    """

    a: ClassVar[tuple[tuple[float, ...], ...]]
    b: ClassVar[tuple[float, ...]]

    @final
    def substep(self, rate: Equation, x: Expression, h: Expression) -> Expression:
        slopes: list[Expression] = []
        for row in self.a:
            ahead = (h * share * slope for share, slope in zip(row, slopes, strict=True) if share)
            slopes.append(rate(sum(ahead, x)))
        return x + h / sum(self.b) * sum(b * k for b, k in zip(self.b, slopes, strict=True))
