"""The nonlinear program over a horizon, assembled from compiled stages without compiling."""

from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from fairhorizon.baselines.nmpc.scales import Scales
from fairhorizon.baselines.nmpc.stages import rate_limited, stages
from fairhorizon.checks import Array
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression

COST_SIZE = 10.0
PENALTY = 1e4


class Program:
    """Multiple shooting, with variables and rows in stage order, as Fatrop needs them.

    A `soft` program gives each constraint a slack, at a price far above any cost.

    Attributes:
        data: the numbers that each stage reads, a row each. Parameters come first.
        scale: what the variables are divided by, a row for each stage.
        columns: where the nodes and inputs are among the variables, stage after stage.
        bounds: `lbx`, `ubx`, `lbg` and `ubg`.
        functions: the `nlp_*` functions that CasADi's solvers ask for, by name.
    """

    def __init__(
        self, problem: Problem, sizes: Scales, horizon: int, discount: float, soft: bool
    ) -> None:
        self.horizon, self.soft = horizon, soft
        self.node = len(sizes.variables) - len(problem.inputs)
        self._stages = stages(problem)
        weights = discount ** np.arange(horizon + 1)
        self.scale = np.tile(sizes.variables, (horizon + 1, 1))
        row_scale = np.tile(sizes.rows, (horizon + 1, 1))
        parameters = problem.parameters.forecast(0, horizon + 1)
        weights *= COST_SIZE / sizes.reward
        self.data = np.column_stack([parameters, weights, self.scale, row_scale])
        self._lay_out(problem, row_scale)
        self.functions = self._assemble()

    def _lay_out(self, problem: Problem, row_scale: Array) -> None:
        """Choose the rows and variables of each stage from tables with a line for each stage."""
        node, width = self.node, self.scale.shape[1]
        on_state = problem.equations.state_constraints.numel_out(0)
        constraints = slice(node, node + problem.equations.excess.numel_out(0))
        evaluated = np.ones(row_scale.shape, bool)
        evaluated[-1] = False
        evaluated[-1, node : node + on_state] = True
        used = evaluated.copy()
        used[0, node : node + on_state] = False  # Nothing can change the present state.

        low = np.full(self.scale.shape, -np.inf)
        high = -low
        low[:, node:], high[:, node:] = problem.low, problem.high
        # As bounds, a pair of limits is one inequality, and IPOPT never evaluates past them.
        row = node
        for index, state in enumerate(problem.states):
            ends = int(np.isfinite(state.limits).sum()) if state.limits else 0
            if state.limits and not self.soft and not state.periodic:
                low[1:, index], high[1:, index] = state.limits
                used[:, row : row + ends] = False
            row += ends

        slack = used[:, constraints] & self.soft
        present = np.hstack([np.ones(self.scale.shape, bool), slack])
        present[-1, node:width] = False
        column = np.cumsum(present).reshape(present.shape) - 1
        line = np.cumsum(used).reshape(used.shape) - 1
        self.columns = column[:, :width][present[:, :width]]
        self.slacks = column[:, width:][slack]
        self._evaluated = evaluated.sum(axis=1)
        self._rows = np.flatnonzero(used[evaluated])
        gaps, softened = line[:-1, :node].ravel(), line[:, constraints][slack]
        entries = np.r_[np.ones(gaps.size), -np.ones(softened.size)]
        places = np.r_[gaps, softened], np.r_[column[1:, :node].ravel(), self.slacks]
        self._linear = ca.DM(sparse.csc_matrix((entries, places), (used.sum(), present.sum())))

        upper = np.zeros(used.shape)
        upper[:, constraints.stop :] = problem.max_change[rate_limited(problem)]
        lower = -upper
        lower[:, constraints] = -np.inf
        self.bounds = {
            "lbx": np.hstack([low / self.scale, np.zeros(slack.shape)])[present],
            "ubx": np.hstack([high / self.scale, np.full(slack.shape, np.inf)])[present],
            "lbg": (lower / row_scale)[used],
            "ubg": (upper / row_scale)[used],
        }
        self.structure: dict[str, Any] = {
            "N": self.horizon,
            "nx": [node] * (self.horizon + 1),
            "nu": present[:, node:].sum(axis=1).tolist(),
            "ng": used[:, node:].sum(axis=1).tolist(),
        }
        self.earlier_columns, self.earlier_rows = _shift(column, present), _shift(line, used)

    def _assemble(self) -> dict[str, Expression]:
        horizon, width = self.horizon, self.scale.shape[1]
        height, size = self._linear.shape
        columns, rows = self.columns.tolist(), self._rows.tolist()
        x, p = ca.MX.sym("x", size), ca.MX.sym("p", self.data.size)
        on_cost, on_rows = ca.MX.sym("lam_f"), ca.MX.sym("lam_g", height)
        split, evaluated = int(self._evaluated[:-1].sum()), int(self._evaluated.sum())
        multipliers = ca.densify(_scatter(on_rows, rows, evaluated))
        data = ca.reshape(p, -1, horizon + 1)
        shooting = x[columns]
        arguments = (
            [ca.reshape(shooting[: horizon * width], width, horizon), data[:, :-1]],
            [shooting[horizon * width :], data[:, -1]],
        )
        early, late = ca.vertsplit(multipliers, [0, split, evaluated])

        def call(name: str, *more: list[Expression]) -> list[tuple[Expression, Expression]]:
            first, last = ([*a, *b] for a, b in zip(arguments, more or ([], []), strict=True))
            results = self._stages.running(name, *first), self._stages.last(name, *last)
            return list(zip(*results, strict=True))

        def blocks(pair: tuple[Expression, Expression]) -> ca.Sparsity:
            return ca.diagcat(*ca.horzsplit_n(pair[0].sparsity(), horizon), pair[1].sparsity())

        price = np.zeros(size)
        price[self.slacks] = PENALTY
        price = ca.sparsify(ca.DM(price))
        f = ca.sum1(_stack(*call("cost"))) + ca.dot(price, x)
        gradient = ca.densify(_scatter(_stack(*call("gradient")), columns, size) + price)
        g = _stack(*call("rows"))[rows] + self._linear @ x

        (pair,) = call("jacobian")
        pattern = blocks(pair)
        pattern.enlargeColumns(size, columns)
        nonlinear = ca.sparsity_cast(_stack(pair), pattern)[rows, :]
        tame = self._stages.tame(pair[0], horizon)

        slopes, pair = call("hessian", [on_cost, ca.reshape(early, -1, horizon)], [on_cost, late])
        slope = _scatter(_stack(slopes), columns, size) + on_cost * price + self._linear.T @ on_rows
        pattern = blocks(pair)
        pattern.enlarge(size, size, columns, columns)
        hessian = ca.sparsity_cast(_stack(pair), pattern)
        hessian = ca.project(hessian, pattern + ca.Sparsity.diag(size))

        self.arguments = {"x": x, "p": p, "lam_f": on_cost, "lam_g": on_rows}
        return {
            "f": ca.densify(f),
            "g": ca.densify(g),
            "grad_f_x": gradient,
            "jac_g_x": nonlinear + self._linear,
            "tame_jac_g_x": tame * nonlinear + self._linear,
            "grad_gamma_x": ca.densify(slope),
            "hess_gamma_x_x": hessian,
            "triu_hess_gamma_x_x": ca.triu(hessian),
        }

    def function(self, name: str, outputs: list[str]) -> ca.Function:
        """A function with the signature that CasADi's solvers expect under `name`."""
        inputs = list(self.arguments)[: 4 if name in ("nlp_hess_l", "nlp_grad") else 2]
        symbols, known = [self.arguments[n] for n in inputs], self.functions
        if name == "nlp_grad":
            shapes = [known["f"].shape, known["g"].shape, symbols[0].shape, symbols[1].shape]
            known = {n: ca.MX(*shape) for n, shape in zip(outputs, shapes, strict=True)}
        values = [known[n] for n in outputs]
        return ca.Function(
            name, symbols, values, inputs, [n.removeprefix("tame_") for n in outputs]
        )


def _stack(parts: tuple[Expression, Expression]) -> Expression:
    """The nonzeros of `parts` in one column."""
    return ca.vertcat(*(ca.sparsity_cast(p, ca.Sparsity.dense(p.nnz())) for p in parts if p.nnz()))


def _scatter(values: Expression, places: list[int], size: int) -> Expression:
    return ca.sparsity_cast(values, ca.Sparsity(size, 1, [0, len(places)], places))


def _shift(index: Any, present: Any) -> Any:
    """For each entry, its counterpart in the next stage; itself where there is none."""
    later = index.copy()
    later[:-1] = np.where(present[1:], index[1:], index[:-1])
    return later[present]
