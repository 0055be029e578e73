"""A `Transcription` with its dynamics compiled, as the functions that CasADi's solvers ask for.

The rows are g(x, moved), and piecewise linear in `moved`. With A and H the dynamics' Jacobian and
Hessian at each step's point, and D = d points / dx, the chain rule gives

    Jacobian = dg/dx + dg/dmoved A D,        Hessian = d2 Lagrangian / dx2 + D' H D.
"""

from collections.abc import Callable, Sequence

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.back_ends.dynamics import HUGE, Dynamics
from fairhorizon.baselines.nmpc.back_ends.transcription import Transcription
from fairhorizon.checks import Array
from fairhorizon.models.tracing import Expression

# The size of the cost: above the first barrier, yet not so far that Fatrop runs out of digits.
_COST_SIZE = 10.0
# Fatrop raises its regularisation until its Riccati recursion succeeds, with no limit. With much
# regularisation that recursion is the one of `fh_lqr`, which past this keeps no digits.
_MOST_GROWTH = 1e13


class PythonFunction(ca.Callback):  # type: ignore[misc]
    """A CasADi function of matrices, whose outputs `evaluate(arguments, results)` fills in place.

    Each comes as a flat array, column after column. Keep this object for as long as it is called.
    """

    def __init__(
        self,
        inputs: Sequence[tuple[int, int]],
        outputs: Sequence[tuple[int, int]],
        evaluate: Callable[[list[Array], list[Array]], None],
    ) -> None:
        super().__init__()
        self._inputs, self._outputs, self._evaluate = inputs, outputs, evaluate
        self.construct("python", {})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, index: int) -> ca.Sparsity:
        return ca.Sparsity.dense(*self._inputs[index])

    def get_sparsity_out(self, index: int) -> ca.Sparsity:
        return ca.Sparsity.dense(*self._outputs[index])

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: list[memoryview], results: list[memoryview]) -> int:
        given = [np.frombuffer(view or b"") for view in arguments]
        self._evaluate(given, [np.frombuffer(view or b"") for view in results])
        return 0


class Derivatives:
    """The program's values and derivatives.

    Attributes:
        symbols: the arguments "x" and "p", and the multipliers "lam_f" and "lam_g".
        values: expressions of those, by the names that CasADi's solvers use. "safe_jac_g_x" leaves
            out the dynamics where Fatrop would never return.
    """

    def __init__(self, program: Transcription, dynamics: Dynamics) -> None:
        self._dynamics, steps = dynamics, program.horizon
        x, g, cost, moved = program.x, program.g, _COST_SIZE * program.cost, ca.vec(program.moved)
        on_cost, on_rows = ca.SX.sym("lam_f"), ca.SX.sym("lam_g", g.numel())
        lagrangian = on_cost * cost + ca.dot(on_rows, g)
        a_nonzeros, a = _block_diagonal(dynamics.jacobian_pattern, steps)
        h_nonzeros, h = _block_diagonal(dynamics.hessian_pattern, steps)
        d = ca.jacobian(ca.vec(program.points[: dynamics.jacobian_pattern.size2(), :]), x)
        jacobian = _bounded(ca.jacobian(g, x)) + ca.jacobian(g, moved) @ a @ d
        hessian, gradient = ca.hessian(lagrangian, x)
        adjoints = ca.densify(ca.gradient(lagrangian, moved))
        by_points = ca.SX.sym("by_points", d.size1())  # A' adjoints
        gradient = ca.densify(_bounded(gradient) + d.T @ by_points)
        hessian = _bounded(ca.tril(hessian)) + d.T @ h @ d
        # The solvers' regularisation needs a diagonal.
        hessian = ca.project(hessian, hessian.sparsity() + ca.Sparsity.diag(x.numel()))

        inner = {"x": x, "p": program.p, "lam_f": on_cost, "lam_g": on_rows}
        self.symbols = {name: ca.MX.sym(name, symbol.numel()) for name, symbol in inner.items()}
        inner |= {"moved": program.moved, "a": a_nonzeros, "h": h_nonzeros, "by_points": by_points}
        outer = dict(self.symbols)

        def of(value: Expression, **instead: Expression) -> Expression:
            """`value` in terms of `symbols`, with no call of the dynamics that it does not need."""
            used = [n for n in outer if n in ("x", "p") or ca.depends_on(value, ca.vec(inner[n]))]
            function = ca.Function("part", [inner[name] for name in used], [value], {"cse": True})
            return function(*(instead.get(name, outer[name]) for name in used))

        self._callbacks: list[PythonFunction] = []
        points = of(program.points)
        outer["moved"] = self._call(dynamics.moved, program.moved.shape, points)
        outer["a"] = self._call(dynamics.jacobians, a_nonzeros.shape, points)
        safe_a = self._call(self._safe_jacobians, a_nonzeros.shape, points)
        seeds = of(ca.reshape(adjoints, -1, steps))
        outer["h"] = self._call(dynamics.hessians, h_nonzeros.shape, points, seeds)
        # As one sparse product, this takes a fifth of the time of its scalar operations.
        outer["by_points"] = (ca.vec(seeds).T @ ca.sparsity_cast(outer["a"], a.sparsity())).T
        self.values = {
            "f": of(_bounded(ca.densify(cost), HUGE)),
            # A huge value makes a line search step back.
            "g": of(_bounded(ca.densify(g), HUGE)),
            "grad_f_x": of(ca.densify(_bounded(ca.gradient(cost, x)))),
            "jac_g_x": of(jacobian),
            "safe_jac_g_x": of(jacobian, a=safe_a),
            "grad_gamma_x": of(gradient),
            "hess_gamma_x_x": of(ca.tril2symm(hessian)),
            "triu_hess_gamma_x_x": of(hessian.T),
        }

    def _call(
        self, function: Callable[..., Array], shape: tuple[int, int], *arguments: Expression
    ) -> Expression:
        """A call of `function`, whose arrays have a row for each of CasADi's columns."""
        rows, steps = shape
        if not rows:
            return ca.MX(*shape)

        def evaluate(given: list[Array], results: list[Array]) -> None:
            results[0].reshape(steps, rows)[:] = function(*(a.reshape(steps, -1) for a in given))

        self._callbacks.append(PythonFunction([a.shape for a in arguments], [shape], evaluate))
        return self._callbacks[-1](*arguments)

    def _safe_jacobians(self, points: Array) -> Array:
        nonzeros = self._dynamics.jacobians(points)
        return nonzeros if self._dynamics.riccati() < _MOST_GROWTH else np.zeros_like(nonzeros)

    def function(self, name: str, outputs: Sequence[str]) -> ca.Function:
        """The function that CasADi's solvers know by `name`, with these of the `values`."""
        inputs = list(self.symbols) if name == "nlp_hess_l" else ["x", "p"]
        symbols = [self.symbols[each] for each in inputs]
        values = [self.values[each] for each in outputs]
        names = [each.removeprefix("safe_") for each in outputs]
        return ca.Function(name, symbols, values, inputs, names)

    def unused_gradient(self) -> ca.Function:
        """Zeros for "nlp_grad", which CasADi evaluates at the answer, and which nothing reads."""
        like = {"f": "lam_f", "g": "lam_g", "grad_gamma_x": "x", "grad_gamma_p": "p"}
        zeros = {name: ca.MX(*self.symbols[other].shape) for name, other in like.items()}
        return ca.Function("nlp_grad", self.symbols | zeros, list(self.symbols), list(zeros))


def _block_diagonal(pattern: ca.Sparsity, steps: int) -> tuple[Expression, Expression]:
    """A column of symbols for each step, and the matrix whose blocks have those as nonzeros."""
    nonzeros = ca.SX.sym("nonzeros", pattern.nnz(), steps)
    return nonzeros, ca.SX(ca.diagcat(*[pattern] * steps), ca.vec(nonzeros))


def _bounded(matrix: Expression, otherwise: float = 0) -> Expression:
    """`matrix`, with `otherwise` for each element that is `HUGE` or NaN."""
    values = ca.vec(matrix.nz[:])
    return ca.SX(matrix.sparsity(), ca.if_else(ca.fabs(values) < HUGE, values, otherwise))
