"""One stage of the shooting problem and its derivatives, compiled once for all horizons.

A stage's variables are its node (the state, then each input that must be remembered) and its
input, each divided by a scale. Weights, scales and parameters arrive as numbers, in `data`.
"""

from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.flow import compile_flow, over_columns
from fairhorizon.codegen import build
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression
from fairhorizon.solvers.columns import remembered

HUGE = 1e12
"""What a solver sees in place of a value that is undefined, or larger than this."""

_STEEPEST = 1e6
_ORDERS = {"rows": 0, "jacobian": 1, "hessian": 2}
_MOST_GROWTH = 1e13


class Stages:
    """All the compiled code of a problem.

    A stage's rows are minus the next node, the state constraints, the input constraints, and the
    changes of the inputs that have a `max_change`. The last stage has only state constraints.

    Attributes:
        step: (state and previous input, wanted input, p, next p) -> the same pair a step later,
            and [reward, largest violation, terminated, terminal reward of the next state].
    """

    def __init__(self, problem: Problem) -> None:
        self._flows = compile_flow(problem)
        running = _running(problem, flows=self._flows is not None)
        riccati = _riccati(running["jacobian"].sparsity_out(0), _node(problem))
        functions = [*running.values(), *_last(problem).values(), _step(problem), riccati]
        # Higher levels take longer to compile, and gain nothing on straight-line code.
        self._compiled = {f.name(): f for f in build.compiled(functions, "-O1")}
        self.step = self._compiled["fh_step"]

    def running(self, name: str, *arguments: Expression) -> list[Expression]:
        """Evaluate for stages side by side, of `(variables, data)`.

        `name` is "cost", "gradient", "rows", "jacobian" or "hessian". The last also takes the
        multipliers of the cost and rows, and gives the gradient and Hessian of the Lagrangian.
        """

        def call(piece: str, *given: Expression) -> list[Expression]:
            return list(self._compiled[f"fh_running_{piece}"].map(given[0].size2()).call(given))

        if self._flows is None or name not in _ORDERS:
            return call(name, *arguments)
        known = call("point", *arguments[:2])
        if name == "hessian":  # A state that meets its stop no longer bends the Lagrangian.
            known += call("seed", *arguments, *over_columns(self._flows[0], *known))
        return call(name, *arguments, *over_columns(self._flows[_ORDERS[name]], *known))

    def last(self, name: str, *arguments: Expression) -> list[Expression]:
        """The same for the node that ends the horizon."""
        return list(self._compiled[f"fh_last_{name}"].call(arguments))

    def tame(self, jacobians: Expression, horizon: int) -> Expression:
        """Whether a Riccati recursion over these stages, with unit weights, keeps some digits.

        Fatrop raises its regularisation until its own recursion succeeds, with no limit. With
        much regularisation that recursion is this one, so where this one fails it never returns.
        """
        riccati = self._compiled["fh_riccati"]
        node = round((riccati.numel_in(0) - 1) ** 0.5)
        columns = np.arange(jacobians.size2()).reshape(horizon, -1)
        backwards = jacobians[:, columns[::-1].ravel().tolist()]
        start = np.append(np.eye(node), 0)
        return riccati.fold(horizon)(start, backwards)[-1] < _MOST_GROWTH


stages = lru_cache(maxsize=8)(Stages)


def rate_limited(problem: Problem) -> list[int]:
    """The inputs that have a `max_change`."""
    return [index for index, channel in enumerate(problem.inputs) if channel.max_change]


class _Symbols(NamedTuple):
    variables: Expression
    data: Expression
    p: Expression
    weight: Expression
    scale: Expression
    row_scale: Expression


def _node(problem: Problem) -> int:
    return len(problem.states) + len(remembered(problem))


def _symbols(problem: Problem, variables: int) -> _Symbols:
    node = _node(problem)
    rows = node + problem.equations.excess.numel_out(0) + len(rate_limited(problem))
    sizes = [problem.parameters.size, 1, node + len(problem.inputs), rows]
    parts = [ca.SX.sym("data", size) for size in sizes]
    return _Symbols(ca.SX.sym("variables", variables), ca.vertcat(*parts), *parts)


def _last(problem: Problem) -> dict[str, ca.Function]:
    equations, node = problem.equations, _node(problem)
    s = _symbols(problem, node)
    x = equations.wrap((s.variables * s.scale[:node])[: len(problem.states)])
    rows = equations.state_constraints(x, s.p)
    cost = -s.weight * equations.terminal_reward(x, s.p)
    return _differentiate("fh_last", s, cost, rows / s.row_scale[node : node + rows.numel(), :])


def _running(problem: Problem, flows: bool) -> dict[str, ca.Function]:
    equations, kept = problem.equations, remembered(problem)
    states, inputs, node = len(problem.states), len(problem.inputs), _node(problem)
    s = _symbols(problem, node + inputs)
    values = s.variables * s.scale
    unwrapped, u = values[:states], values[node:]
    x = equations.wrap(unwrapped)
    previous = [values[states + kept.index(i)] if i in kept else 0 for i in range(inputs)]
    moved = ca.SX.sym("moved", states) if flows else equations.advance(x, u, s.p)
    # Adding the whole turns back keeps the shooting equations continuous where an angle wraps.
    turns = [unwrapped[i] - x[i] if state.periodic else 0 for i, state in enumerate(problem.states)]
    rows = ca.vertcat(
        -(equations.saturate(moved) + ca.vertcat(*turns)),
        *(-u[i] for i in kept),
        equations.state_constraints(x, s.p),
        equations.input_constraints(x, u, s.p),
        *(u[i] - previous[i] for i in rate_limited(problem)),
    )
    cost = -s.weight * equations.reward(x, u, ca.vertcat(*previous), s.p)
    flow = _Flow(ca.vertcat(x, u, s.p), moved, ca.jacobian(ca.vertcat(unwrapped, u), s.variables))
    return _differentiate("fh_running", s, cost, rows / s.row_scale, flow if flows else None)


class _Flow(NamedTuple):
    """Where `flow.h` starts, a symbol for where it ends, and d(x, u) / d(variables)."""

    point: Expression
    moved: Expression
    inner: Expression


def _differentiate(
    prefix: str, s: _Symbols, cost: Expression, rows: Expression, flow: _Flow | None = None
) -> dict[str, ca.Function]:
    multipliers = [ca.SX.sym("on_cost"), ca.SX.sym("on_rows", rows.numel())]
    lagrangian = multipliers[0] * cost + ca.dot(multipliers[1], rows)
    hessian, slope = ca.hessian(lagrangian, s.variables)
    jacobian = ca.jacobian(rows, s.variables)
    pieces: dict[str, tuple[list[Expression], list[Expression]]] = {}
    given: list[Expression] = []
    if flow:  # The rows are piecewise linear in `moved`, so the chain rule has no other terms.
        states, size = flow.moved.numel(), flow.inner.size1()
        given = [flow.moved, ca.SX.sym("first", size * states), ca.SX.sym("second", size * size)]
        first = ca.reshape(given[1], size, states).T @ flow.inner
        seed = ca.densify(ca.gradient(lagrangian, flow.moved))
        jacobian += ca.jacobian(rows, flow.moved) @ first
        slope += first.T @ seed
        hessian += flow.inner.T @ ca.reshape(given[2], size, size) @ flow.inner
        pieces = {"point": ([], [flow.point]), "seed": ([*multipliers, flow.moved], [seed])}
    # The solvers' regularisation needs a diagonal.
    hessian = ca.project(hessian, hessian.sparsity() + ca.Sparsity.diag(hessian.size1()))
    curvature = [_finite(ca.densify(slope), HUGE, 0), _finite(hessian, HUGE, 0)]
    pieces |= {
        "cost": ([], [_finite(ca.densify(cost), HUGE, HUGE)]),
        "gradient": ([], [_finite(ca.densify(ca.gradient(cost, s.variables)), HUGE, 0)]),
        "rows": (given[:1], [_finite(ca.densify(rows), HUGE, HUGE)]),
        "jacobian": (given[:2], [_finite(jacobian, _STEEPEST, 0)]),
        "hessian": ([*multipliers, *given], curvature),
    }
    return {
        name: ca.Function(f"{prefix}_{name}", [s.variables, s.data, *more], values, {"cse": True})
        for name, (more, values) in pieces.items()
    }


def _finite(values: Expression, largest: float, otherwise: float) -> Expression:
    """Fatrop can loop for ever on NaN. A huge value makes its line search step back instead."""
    return ca.project(ca.if_else(ca.fabs(values) < largest, values, otherwise), values.sparsity())


def _riccati(pattern: ca.Sparsity, node: int) -> ca.Function:
    """([P, total], Jacobian) -> the same a stage earlier. `total` adds up the traces."""
    later, jacobian = ca.MX.sym("later", node * node + 1), ca.MX.sym("jacobian", pattern)
    dynamics, constraints = ca.vertsplit(jacobian, [0, node, pattern.size1()])
    width = pattern.size2()
    block = dynamics.T @ (ca.reshape(later[:-1], node, node) @ dynamics)
    block = ca.densify(block + constraints.T @ constraints + ca.DM.eye(width))
    total = later[-1] + ca.norm_1(ca.diag(block))
    for last in reversed(range(node, width)):
        column = block[:last, last]
        block = block[:last, :last] - column @ (column / block[last, last]).T
    # Without this, rounding grows an antisymmetric part on unstable plants.
    earlier = ca.vertcat(ca.vec(block + block.T) / 2, total)
    function = ca.Function("fh_riccati", [later, jacobian], [earlier])
    return function.expand() if width <= 8 else function


def _step(problem: Problem) -> ca.Function:
    equations = problem.equations
    x, wanted, previous, p = equations.transition.sx_in()
    next_p = ca.SX.sym("next_p", p.numel())
    reach = ca.DM(problem.max_change)
    u = ca.fmin(ca.fmax(wanted, previous - reach), previous + reach)
    u = ca.fmin(ca.fmax(u, problem.low), problem.high)
    following, reward = equations.transition(x, u, previous, p)
    excess = ca.vertcat(0, equations.excess(x, u, p, following, next_p) / problem.constraint_units)
    # mmax drops NaN, which a sum keeps.
    undefined = ca.sum1(following) + ca.sum1(excess)
    outcome = ca.vertcat(
        ca.if_else(ca.fabs(undefined) < ca.inf, reward, float("nan")),
        ca.mmax(excess),
        equations.terminated(x, u, p),
        equations.terminal_reward(following, next_p),
    )
    results = [ca.vertcat(following, u), ca.densify(outcome)]
    return ca.Function("fh_step", [ca.vertcat(x, previous), wanted, p, next_p], results)
