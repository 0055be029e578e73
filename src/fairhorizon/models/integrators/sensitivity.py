"""A step's Jacobian, in a graph whose size follows the model and not its substeps or directions.

An integrator that is applied to the variational equations, dD/dt = df/dx D + df/du E, gives the
exact derivative of its own step. So the Jacobian is looped over the substeps just as the step is.
A large plant takes its directions a block at a time.
"""

import math
from functools import cached_property

import casadi as ca
import numpy as np

from fairhorizon.models.graphs.loops import each, has_loops
from fairhorizon.models.integrators.accuracy import Integration
from fairhorizon.models.integrators.ode import Ode
from fairhorizon.models.tracing import finite_nonzeros

# Operations, up to which all directions are taken at once: of an ode's step, and of a discrete one.
_MOST_AT_ONCE, _MOST_FOR_DISCRETE = 30_000, 300_000


def linearised(
    advance: ca.Function, ode: Ode | None, how: Integration, dt: float | None
) -> ca.Function:
    """(x, u, p) -> where `advance` leads, and its Jacobian by (x, u)."""
    x, u, p = symbols = advance.sx_in()
    point, moved, states = ca.vertcat(x, u), advance(*symbols), x.numel()
    size, most = point.numel(), _MOST_FOR_DISCRETE if ode is None else _MOST_AT_ONCE
    if not has_loops(advance) and advance.n_instructions() * min(size, 2 * states) <= most:
        return ca.Function("linearised", symbols, [moved, ca.jacobian(moved, point)])

    if ode is None or dt is None:
        block = _even_block(size, _MOST_FOR_DISCRETE / 10 / advance.n_instructions())
        seeds = ca.SX.sym("seeds", size, block)
        pushed = ca.vertcat(moved, ca.vec(ca.jtimes(moved, point, seeds)))
    else:
        variational = _Variational(ode)
        seeds = ca.SX.sym("seeds", size, block := variational.block)
        rate = variational.held(ca.veccat(u, seeds[states:, :]), p)
        pushed = how.integrator.integrate(rate, ca.veccat(x, seeds[:states, :]), dt, how.substeps)
    blocks = math.ceil(size / block)
    directions = ca.vec(ca.SX(np.eye(size, blocks * block)))
    found = each([ca.vec(seeds)], symbols, pushed, blocks)(directions, *symbols)
    found = ca.reshape(found, -1, blocks)
    jacobian = ca.reshape(found[states:, :], states, -1)[:, :size]
    return ca.Function("linearised", symbols, [found[:states, 0], jacobian])


def _even_block(size: int, most: float) -> int:
    return math.ceil(size / math.ceil(size / max(1, int(most))))


class _Variational(Ode):
    """An ode with a `block` of tangents: its state is (x, D), and its input is (u, E)."""

    def __init__(self, ode: Ode) -> None:
        self._plain, (x, u, p) = ode, ode.function.sx_in()
        rate, size = ode.function(x, u, p), x.numel() + u.numel()
        jacobian = ca.jacobian(rate, ca.vertcat(x, u))
        jacobian = ca.SX(jacobian.sparsity(), finite_nonzeros(jacobian))
        self._jacobian = ca.Function("jacobian", [x, u, p], [jacobian])
        # Each block evaluates the Jacobian again, so it should have a few times that work to do.
        work = 2 * jacobian.nnz() + 14 * x.numel()
        wanted = max(4, 3 * self._jacobian.n_instructions() / work)
        self.block = size if size * work <= _MOST_AT_ONCE else _even_block(size, wanted)
        d, e = (ca.SX.sym("tangent", each.numel(), self.block) for each in (x, u))
        rates = ca.densify(ca.veccat(rate, jacobian @ ca.vertcat(d, e)))
        symbols = [ca.veccat(x, d), ca.veccat(u, e), p]
        super().__init__(ca.Function("variational", symbols, [rates], {"cse": True}), [], [])

    @cached_property
    def solve(self) -> ca.Function:
        """The plain solve, and its tangents by W dy = M dbase + S df/du E."""
        ode, (base, inputs, p) = self._plain, self.function.sx_in()
        guess, h, mass = ca.SX.sym("guess", base.numel()), ca.SX.sym("h"), ode.differential
        x, before, u = (ca.reshape(v, -1, 1 + self.block) for v in (base, guess, inputs))
        y = ode.solve(x[:, 0], before[:, 0], u[:, 0], p, h)
        jacobian, states = self._jacobian(y, u[:, 0], p), y.numel()
        driven = ca.diag(h * mass + (1 - mass)) @ jacobian[:, states:] @ u[:, 1:]
        matrix = ode.newton_matrix(jacobian[:, :states], h)
        tangents = map(matrix.solve, ca.horzsplit(ca.diag(mass) @ x[:, 1:] + driven))
        solved = ca.densify(ca.vertcat(y, *tangents))
        options = {"never_inline": True, "cse": True}
        return ca.Function("solve", [base, guess, inputs, p, h], [solved], options)
