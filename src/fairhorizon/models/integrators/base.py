"""What an integrator is. Every method and the scored plant take their step from this object."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, final

import casadi as ca

from fairhorizon.models.graphs.loops import REPEAT, loop
from fairhorizon.models.integrators.ode import Rate
from fairhorizon.models.tracing import Expression

# Substeps are written out while that takes no more operations than this, and otherwise looped.
_MOST_UNROLLED = 2500


@dataclass(frozen=True)
class Integrator(ABC):
    """A one-step method, written with CasADi. A subclass gives its `name` and `substep`.

    Attributes:
        implicit: whether it serves stiff plants and algebraic states, by `Rate.solve`.
    """

    name: ClassVar[str]
    implicit: ClassVar[bool] = False

    @abstractmethod
    def substep(self, rate: Rate, x: Expression, h: Expression) -> Expression:
        """The state a time `h` after `x`, where dx/dt = rate(x)."""

    @final
    def integrate(self, rate: Rate, x: Expression, duration: float, substeps: int) -> Expression:
        """The state after `duration`, in equal substeps."""
        h, (at, u, p) = duration / substeps, rate.ode.function.sx_in()
        once = self.substep(rate.ode.held(u, p), at, h)
        if substeps > 1 and (self.implicit or substeps * ca.n_nodes(once) > _MOST_UNROLLED):
            return loop(REPEAT, at, ca.vertcat(u, p), once, substeps)(x, ca.vertcat(rate.u, rate.p))
        for _ in range(substeps):
            x = self.substep(rate, x, h)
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

    def substep(self, rate: Rate, x: Expression, h: Expression) -> Expression:
        rates: list[Expression] = []
        for row in self.a:
            ahead = (h * share * k for share, k in zip(row, rates, strict=True) if share)
            rates.append(rate(sum(ahead, x)))
        return x + h / sum(self.b) * sum(b * k for b, k in zip(self.b, rates, strict=True))


@dataclass(frozen=True)
class DiagonallyImplicit(RungeKutta):
    """A Runge-Kutta method whose rows of `a` end with a diagonal entry, and whose last row is `b`.

    So each evaluation is one Newton solve, and the last one is the result. It meets the algebraic
    equations, and for an L-stable method it damps a fast mode however long the step is.
    """

    implicit: ClassVar[bool] = True

    def substep(self, rate: Rate, x: Expression, h: Expression) -> Expression:
        point = x
        increments: list[Expression] = []  # Each is h k_i.
        for *shares, own in self.a:
            base = sum((share * each for share, each in zip(shares, increments, strict=True)), x)
            point = rate.solve(base, point, h * own)
            increments.append((point - base) / own)
        return point
