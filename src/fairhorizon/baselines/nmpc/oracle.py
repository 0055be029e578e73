"""A `Transcription`'s values and derivatives, as the functions that CasADi's solvers ask for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.transcription import NONE, Terms, Transcription, joined
from fairhorizon.checks import Array

# Fatrop can loop for ever on NaN. A huge value makes its line search step back instead.
_HUGE = 1e12
# It also raises its regularisation until its Riccati recursion succeeds, with no limit. With much
# regularisation that recursion is the one of `fh_growth`, which past this keeps no digits.
_MOST_GROWTH = 1e13


class PythonFunction(ca.Callback):  # type: ignore[misc]
    """A CasADi function of vectors, whose outputs `evaluate(arguments, results)` fills in place."""

    def __init__(
        self,
        inputs: Mapping[str, int],
        outputs: Mapping[str, ca.Sparsity],
        evaluate: Callable[[list[Array], list[Array]], None],
    ) -> None:
        super().__init__()
        self._inputs, self._outputs = list(inputs.items()), list(outputs.items())
        self._evaluate = evaluate
        self.construct("python", {})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, index: int) -> ca.Sparsity:
        return ca.Sparsity.dense(self._inputs[index][1])

    def get_sparsity_out(self, index: int) -> ca.Sparsity:
        return self._outputs[index][1]

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: list[memoryview], results: list[memoryview]) -> int:
        self._evaluate(
            *([np.frombuffer(v or b"") for v in views] for views in (arguments, results))
        )
        return 0


class _Matrix:
    """A sparse matrix whose nonzeros are a sum of `Terms`."""

    def __init__(self, terms: Terms, pattern: ca.Sparsity) -> None:
        self.pattern, (self.rows, self.columns) = pattern, map(np.array, pattern.get_triplet())
        order = pattern.size1()
        wanted, known = terms.columns * order + terms.rows, self.columns * order + self.rows
        places, varies = np.searchsorted(known, wanted), terms.sources != NONE
        self._places, self._sources = places[varies], terms.sources[varies]
        self._factors = terms.factors[varies]
        self.constant: Array = np.bincount(
            places[~varies], terms.factors[~varies], len(known)
        ).astype(float)

    def __call__(self, memory: Array) -> Array:
        parts = self._factors * memory[self._sources]
        return self.constant + np.bincount(self._places, parts, len(self.constant))


def _pattern(shape: tuple[int, int], *parts: Terms) -> ca.Sparsity:
    rows, columns = (np.concatenate([part[side] for part in parts]).tolist() for side in (0, 1))
    return ca.Sparsity.triplet(*shape, rows, columns)


class Oracle:
    """Evaluates a program in the compiled code, once for each point."""

    def __init__(self, program: Transcription) -> None:
        self._program, self._solver = program, program.solver
        self._shape = rows, size = len(program.bounds["lbg"]), len(program.bounds["lbx"])
        linear, nonlinear, hessians = (
            program.linear_jacobian(),
            program.jacobian(),
            program.hessians(),
        )
        self._linear = linear
        self._prices = program.prices()
        self._cost = _Matrix(program.cost(), ca.Sparsity.scalar())
        self._gradient = _Matrix(program.gradient(), ca.Sparsity.dense(size))
        self._rows = _Matrix(program.rows(), ca.Sparsity.dense(rows))
        whole = joined(linear, nonlinear)
        self._jacobian = _Matrix(whole, _pattern(self._shape, whole))
        square = _pattern((size, size), *hessians) + ca.Sparsity.diag(size)
        self._hessians = [_Matrix(terms, square) for terms in hessians]
        self._upper = self._hessians[0].rows <= self._hessians[0].columns
        self._patterns = {
            "f": self._cost.pattern,
            "g": self._rows.pattern,
            **dict.fromkeys(("grad_f_x", "grad_gamma_x"), self._gradient.pattern),
            **dict.fromkeys(("jac_g_x", "bounded_jac_g_x"), self._jacobian.pattern),
            "hess_gamma_x_x": square,
            "triu_hess_gamma_x_x": ca.triu(square),
        }
        self._callbacks: list[PythonFunction] = []  # CasADi does not keep them alive.
        self.forget()

    def forget(self) -> None:
        """Say that the solver's memory has changed."""
        self._point = b""
        self._slopes: Array | None = None

    def function(self, name: str, outputs: Sequence[str]) -> ca.Function:
        """The function that CasADi's solvers know by `name`, with outputs by their names."""
        inputs = {"x": self._shape[1], "p": 0}
        if name == "nlp_hess_l":
            inputs |= {"lam_f": 1, "lam_g": self._shape[0]}
        patterns = {output.removeprefix("bounded_"): self._patterns[output] for output in outputs}
        self._callbacks.append(PythonFunction(inputs, patterns, partial(self._fill, outputs)))
        symbols = [ca.MX.sym(name, size) for name, size in inputs.items()]
        values = self._callbacks[-1].call(symbols)
        return ca.Function(name, symbols, values, list(inputs), list(patterns))

    def unused_gradient(self) -> ca.Function:
        """Zeros for "nlp_grad", which CasADi evaluates at the answer. `residuals` does that job."""
        rows, size = self._shape
        inputs = {"x": size, "p": 0, "lam_f": 1, "lam_g": rows}
        outputs = {"f": 1, "g": rows, "grad_gamma_x": size, "grad_gamma_p": 0}
        symbols = [ca.MX.sym(name, count) for name, count in inputs.items()]
        zeros = [ca.MX(count, 1) for count in outputs.values()]
        return ca.Function("nlp_grad", symbols, zeros, list(inputs), list(outputs))

    def _fill(self, outputs: Sequence[str], arguments: list[Array], results: list[Array]) -> None:
        x, _, *multipliers = arguments
        for output, result in zip(outputs, results, strict=True):
            if result.size:
                values = getattr(self, f"_{output}")(x, *multipliers)
                if not values @ values < _HUGE**2:
                    wild = _HUGE if output in ("f", "g") else 0
                    values = np.where(np.abs(values) < _HUGE, values, wild)
                result[:] = values

    def _expand(self, x: Array) -> Array:
        """The memory, with values and slopes at `x`. The slopes cost less than a second call."""
        if (point := x.tobytes()) != self._point:
            self._program.write_path(x)
            self._solver.expand(1)
            self._point, self._slopes = point, None
        return self._solver.memory

    def _f(self, x: Array) -> Array:
        return self._cost(self._expand(x)) + self._prices @ x

    def _g(self, x: Array) -> Array:
        values = self._rows(self._expand(x))
        rows, columns, _, factors = self._linear
        values += np.bincount(rows, factors * x[columns], len(values))
        return values

    def _grad_f_x(self, x: Array) -> Array:
        return self._gradient(self._expand(x)) + self._prices

    def _jac_g_x(self, x: Array) -> Array:
        memory = self._expand(x)
        if self._slopes is None:
            self._slopes = self._jacobian(memory)
        return self._slopes

    def _bounded_jac_g_x(self, x: Array) -> Array:
        values = self._jac_g_x(x)
        return values if self._solver.growth() < _MOST_GROWTH else self._jacobian.constant

    def _grad_gamma_x(self, x: Array, on_cost: Array, on_rows: Array) -> Array:
        parts = self._jac_g_x(x) * on_rows[self._jacobian.rows]
        return on_cost * self._grad_f_x(x) + np.bincount(self._jacobian.columns, parts, len(x))

    def _hess_gamma_x_x(self, x: Array, on_cost: Array, on_rows: Array) -> Array:
        memory = self._expand(x)
        self._program.write_multipliers(on_rows)
        self._solver.expand(2)
        return on_cost * self._hessians[0](memory) + self._hessians[1](memory)

    def _triu_hess_gamma_x_x(self, x: Array, on_cost: Array, on_rows: Array) -> Array:
        return self._hess_gamma_x_x(x, on_cost, on_rows)[self._upper]

    def residuals(self, x: Array, on_bounds: Array, on_rows: Array) -> tuple[float, float]:
        """The largest broken row or bound, and error of optimality: a solver's word is not taken.

        This leaves `x` as the solver's path. They are NaN where the model is undefined.
        """
        bounds = self._program.bounds
        slopes = self._grad_gamma_x(x, np.ones(1), on_rows) + on_bounds + 0 * self._f(x)
        values, multipliers = np.r_[x, self._g(x)], np.r_[on_bounds, on_rows]
        above = values - np.r_[bounds["ubx"], bounds["ubg"]]
        below = np.r_[bounds["lbx"], bounds["lbg"]] - values
        distance = np.minimum(np.abs(np.where(multipliers > 0, above, below)), 1)
        error = np.abs(np.r_[slopes, multipliers * distance]).max()
        # As in IPOPT, large multipliers loosen the test.
        looseness = max(1, np.abs(multipliers).mean() / 100)
        return float(np.maximum(above, below).max()), float(error / looseness)
