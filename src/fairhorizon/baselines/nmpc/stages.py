"""One stage of the shooting problem and its derivatives, compiled once for all horizons.

A stage's variables are its node (the state, then each input that must be remembered) and its
input, each divided by a scale. Weights, scales and parameters arrive as numbers, in `data`.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca

from fairhorizon.models.equations import runge_kutta
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression
from fairhorizon.native import build

HUGE = 1e12
"""What a solver sees in place of a value that is undefined, or larger than this."""

_STEEPEST = 1e6
# A Hessian takes about five times (operations of a step) x (variables), and compile time grows
# faster than that. Past this product, the ODE is differentiated once and the result is chained.
_LARGEST_INLINED = 4000


class Stage(NamedTuple):
    """Functions of `(variables, data)`.

    The rows are minus the next node, the state constraints, the input constraints, and the
    changes of the inputs that have a `max_change`. The last stage has only state constraints.
    `hessian` also takes the multipliers of the cost and rows, and gives the gradient and Hessian
    of the Lagrangian.
    """

    cost: ca.Function
    gradient: ca.Function
    rows: ca.Function
    jacobian: ca.Function
    hessian: ca.Function


class Stages(NamedTuple):
    """All the compiled code of a problem.

    Attributes:
        step: (state and previous input, wanted input, p, next p) -> the same pair a step later,
            and [reward, largest violation, terminated, terminal reward of the next state].
        riccati: ([P, total], a stage's Jacobian) -> the same a stage earlier, for unit weights.
            `total` adds up the traces, and so bounds every number on the way.
    """

    running: Stage
    last: Stage
    step: ca.Function
    riccati: ca.Function


def remembered(problem: Problem) -> list[int]:
    """The inputs whose previous value is part of a node."""
    return [index for index, channel in enumerate(problem.inputs) if channel.remembered]


def rate_limited(problem: Problem) -> list[int]:
    """The inputs that have a `max_change`."""
    return [index for index, channel in enumerate(problem.inputs) if channel.max_change]


@lru_cache(maxsize=8)
def stages(problem: Problem) -> Stages:
    """Differentiate and compile `problem`."""
    running, last = _stage(problem, last=False), _stage(problem, last=True)
    riccati = _riccati(running.jacobian.sparsity_out(0), last.cost.numel_in(0))
    # Higher levels take longer to compile, and gain nothing on straight-line code.
    loaded = build.compiled([*running, *last, _step(problem), riccati], "-O1")
    return Stages(Stage(*loaded[:5]), Stage(*loaded[5:10]), *loaded[10:])


def _stage(problem: Problem, last: bool) -> Stage:
    equations, kept = problem.equations, remembered(problem)
    states, inputs = len(problem.states), len(problem.inputs)
    node = states + len(kept)
    work = equations.advance.n_instructions() * (states + inputs)
    chained = not last and equations.rate is not None and work > _LARGEST_INLINED
    kind = ca.MX if chained else ca.SX

    variables = kind.sym("variables", node if last else node + inputs)
    constraints = equations.state_constraints.numel_out(0)
    total = node + constraints + equations.input_constraints.numel_out(0)
    total += len(rate_limited(problem))
    sizes = [problem.parameters.size, 1, node + inputs, total]
    data = kind.sym("data", sum(sizes))
    p, weight, scale, row_scale = _split(data, sizes)
    values = variables * scale[: variables.numel()]
    x = values[:states]
    wrapped = equations.wrap(x)
    on_state = equations.state_constraints(wrapped, p)
    if last:
        cost = -weight * equations.terminal_reward(wrapped, p)
        rows = on_state / _split(row_scale, [node, constraints, total - node - constraints])[1]
        return _differentiate("fh_last", variables, data, cost, rows)

    u = values[node:]
    previous = [values[states + kept.index(i)] if i in kept else 0 for i in range(inputs)]
    # Adding the whole turns back keeps the shooting equations continuous where an angle wraps.
    turns = [x[i] - wrapped[i] if s.periodic else 0 for i, s in enumerate(problem.states)]
    moved = _chain(problem, wrapped, u, p) if chained else equations.advance(wrapped, u, p)
    rows = ca.vertcat(
        -(equations.saturate(moved) + ca.vertcat(*turns)),
        *(-u[i] for i in kept),
        on_state,
        equations.input_constraints(wrapped, u, p),
        *(u[i] - previous[i] for i in rate_limited(problem)),
    )
    cost = -weight * equations.reward(wrapped, u, ca.vertcat(*previous), p)
    return _differentiate("fh_running", variables, data, cost, rows / row_scale)


def _chain(problem: Problem, x: Expression, u: Expression, p: Expression) -> Expression:
    rate: Any = problem.equations.rate
    return runge_kutta(lambda at: rate(at, u, p), x, problem.dt or 0, problem.substeps)


def _split(vector: Expression, sizes: list[int]) -> list[Expression]:
    return list(ca.vertsplit(vector, [sum(sizes[:end]) for end in range(len(sizes) + 1)]))


def _differentiate(
    name: str, variables: Expression, data: Expression, cost: Expression, rows: Expression
) -> Stage:
    kind = type(variables)
    on_cost, on_rows = kind.sym("on_cost"), kind.sym("on_rows", rows.numel())
    hessian, slope = ca.hessian(on_cost * cost + ca.dot(on_rows, rows), variables)
    # Both triangles and the diagonal are present, as the solvers' regularisation expects.
    hessian = ca.project(hessian, hessian.sparsity() + ca.Sparsity.diag(variables.numel()))

    def function(suffix: str, *values: Expression, more: tuple[Any, ...] = ()) -> ca.Function:
        return ca.Function(f"{name}_{suffix}", [variables, data, *more], values, {"cse": True})

    return Stage(
        function("cost", _finite(ca.densify(cost), HUGE, HUGE)),
        function("gradient", _finite(ca.densify(ca.gradient(cost, variables)), HUGE, 0)),
        function("rows", _finite(ca.densify(rows), HUGE, HUGE)),
        function("jacobian", _finite(ca.jacobian(rows, variables), _STEEPEST, 0)),
        function(
            "hessian",
            _finite(ca.densify(slope), HUGE, 0),
            _finite(hessian, HUGE, 0),
            more=(on_cost, on_rows),
        ),
    )


def _finite(values: Expression, largest: float, otherwise: float) -> Expression:
    """Fatrop can loop for ever on NaN. A huge value makes its line search step back instead."""
    entries = ca.vec(values.nz[:])
    safe = ca.if_else(ca.fabs(entries) < largest, entries, otherwise)
    return type(values)(values.sparsity(), safe) if values.nnz() else values


def _riccati(pattern: ca.Sparsity, node: int) -> ca.Function:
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
    excess = ca.vertcat(0, equations.excess(x, u, p, following, next_p))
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
