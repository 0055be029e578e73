"""A plant's differential and algebraic equations, and the Newton solve of an implicit method."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.graphs.loops import UNTIL, loop
from fairhorizon.models.integrators.sparse_lu import SparseLU
from fairhorizon.models.tracing import Expression, finite_nonzeros, without_derivative

_MOST_INLINED = 1500  # operations
_NEWTON_ITERATIONS = 16  # from the last point, where two or three are usual
_FIRST_NEWTON_ITERATIONS = 100  # from the user's guess
# Newton's method squares the error, so a correction this small beside the move leaves next to none.
_SETTLED = 1e-5


class Ode:
    """dx/dt = f(x, u, p), except that the rows of the `algebraic` states are residuals, held at 0.

    An implicit method needs the y with y = base + h f(y). With M the identity less the algebraic
    rows, and S the diagonal matrix with h in the differential rows and 1 in the others, that is

        M (y - base) - S f(y) = 0,    and Newton's matrix is    W = M - S df/dy.

    Args:
        function: f.
        usual: values of x, u and p, at which the order of elimination in W is chosen.
    """

    def __init__(
        self, function: ca.Function, algebraic: Sequence[int], usual: Sequence[Array]
    ) -> None:
        self.function, self.algebraic, self.usual = function, list(algebraic), usual
        self.differential = ca.DM([n not in algebraic for n in range(function.numel_in(0))])

    def held(self, u: Expression, p: Expression) -> "Rate":
        """f as a function of the state alone."""
        return Rate(self, u, p)

    @cached_property
    def called(self) -> ca.Function:
        """f, which stays a call where it is so large that a substep should not hold four copies."""
        if self.function.n_instructions() <= _MOST_INLINED:
            return self.function
        symbols = self.function.sx_in()
        return ca.Function("rate", symbols, [self.function(*symbols)], {"never_inline": True})

    @cached_property
    def jacobian(self) -> ca.Function:
        """(x, u, p) -> df/dx, with 0 for an infinite entry, where Newton's method would stall."""
        symbols = self.function.sx_in()
        jacobian = ca.jacobian(self.function(*symbols), symbols[0])
        return ca.Function(
            "jacobian", symbols, [ca.SX(jacobian.sparsity(), finite_nonzeros(jacobian))]
        )

    def newton_matrix(self, jacobian: Expression, h: Expression) -> SparseLU:
        """W for this `jacobian`, factorised."""
        scales = ca.diag(h * self.differential + (1 - self.differential))
        matrix = ca.sparsify(ca.diag(self.differential)) - scales @ jacobian
        return SparseLU(matrix, *self._order)

    @cached_property
    def _order(self) -> tuple[list[int], list[int]]:
        """The rows and columns of W's pivots: the algebraic ones first, then for the least fill."""
        from scipy.linalg import lu

        pattern, z = self.jacobian.sparsity_out(0), self.algebraic
        both_ways = pattern + pattern.T + ca.Sparsity.diag(pattern.size1())
        rest = [n for n in both_ways.amd() if n not in z]
        if not z:
            return rest, rest
        present = ca.DM.ones(pattern)[z, z]
        if ca.sprank(present) < len(z):
            raise ValueError(
                "the algebraic equations cannot be solved for the algebraic states, as they must "
                "(index 1). Differentiate a residual that holds no algebraic state, until it does"
            )
        block = self.jacobian(*self.usual)[z, z].full()
        block /= np.abs(block).max(axis=1, keepdims=True) + 1e-300
        # An entry may happen to be 0 at the guess, so each gets a little at random.
        block += 1e-6 * np.random.default_rng(0).uniform(1, 2, block.shape) * present.full()
        return [*(z[n] for n in np.argsort(lu(block, p_indices=True)[0])), *rest], [*z, *rest]

    @cached_property
    def solve(self) -> ca.Function:
        """(base, guess, u, p, h) -> y; NaN where Newton's method does not converge."""
        return self._solver(_NEWTON_ITERATIONS)

    @cached_property
    def consistent(self) -> ca.Function:
        """(x, u, p) -> x with its algebraic states solved for, from their values as a guess."""
        x, u, p = symbols = self.function.sx_in()
        solved = self._solver(_FIRST_NEWTON_ITERATIONS)(x, x, u, p, 0) if self.algebraic else x
        return ca.Function("consistent", symbols, [solved])

    @cached_property
    def differentiable(self) -> "Ode":
        """This ode, with a `solve` whose derivative does not go through Newton's iterations.

        It is that of one more iteration from the solution, which is the implicit function's.
        """
        return _Differentiable(self.function, self.algebraic, self.usual)

    def _correction(
        self, y: Expression, base: Expression, u: Expression, p: Expression, h: Expression
    ) -> Expression:
        rate, mass = self.function(y, u, p), self.differential
        residual = mass * (y - base) - (h * mass + (1 - mass)) * rate
        return self.newton_matrix(self.jacobian(y, u, p), h).solve(residual)

    def _solver(self, iterations: int) -> ca.Function:
        y, u, p = self.function.sx_in()
        base, h, done = ca.SX.sym("base", y.numel()), ca.SX.sym("h"), ca.SX.sym("done")
        correction = self._correction(y, base, u, p, h)
        # The last two terms are for rounding: a state's own, and what others pass on to one at 0.
        allowed = _SETTLED * ca.fabs(y - base) + 1e-11 * ca.fabs(y) + 1e-15 * ca.norm_inf(y)
        settled = ca.logic_not(ca.logic_any(ca.fabs(correction) > allowed))
        turn = ca.vertcat(ca.if_else(done, y, y - correction), ca.logic_or(done, settled))
        fixed = ca.vertcat(base, u, p, h)
        ended = loop(UNTIL, ca.vertcat(y, done), fixed, turn, iterations)(ca.vertcat(y, 0), fixed)
        solution = ended[:-1] + ca.if_else(ended[-1], 0, np.nan)
        return ca.Function("solve", [base, y, u, p, h], [solution])


class _Differentiable(Ode):
    @cached_property
    def solve(self) -> ca.Function:
        plain = self._solver(_NEWTON_ITERATIONS)
        base, _, u, p, h = symbols = plain.sx_in()
        y = without_derivative(plain(*symbols))
        return ca.Function("solve", symbols, [y - self._correction(y, base, u, p, h)])


class Rate(NamedTuple):
    """An `Ode` with its input and parameters held: call it with a state."""

    ode: Ode
    u: Expression
    p: Expression

    def __call__(self, x: Expression) -> Expression:
        return self.ode.called(x, self.u, self.p)

    def solve(self, base: Expression, guess: Expression, h: Expression) -> Expression:
        """The y with y = base + h rate(y), and with the algebraic equations met."""
        return self.ode.solve(base, guess, self.u, self.p, h)
