"""The two passes of box-constrained iLQR, a step at a time, as CasADi graphs.

As graphs they compile to lane kernels, derivatives and linear algebra alike, so that each lane
refines a different sequence. That is why nothing here branches.

A step's *gains* are the feed-forward k, a damping for each input, and the feedback K by columns.
The *future* is the cost-to-go's expected fall, its gradient, and its Hessian's upper triangle.
"""

from functools import lru_cache
from typing import NamedTuple

import casadi as ca

from fairhorizon.models.equations import short_way
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression
from fairhorizon.solvers.columns import STATE, Context, carry, layout, node_of

# Within this of a constraint, the logarithmic barrier goes on as a parabola, so that it is finite
# for infeasible sequences too, and steep enough there to put feasibility first.
_RELAXATION = 1e-4
_LEAST_DAMPING, _MOST_DAMPING = 0.25, 1e4


class _Traced(NamedTuple):
    before: Expression
    after: Expression
    state: Expression
    action: Expression
    context: Expression
    following: Expression
    reward: Expression
    constraints: Expression
    ended: Expression


def _traced(problem: Problem) -> _Traced:
    before, context = ca.SX.sym("column", layout(problem).rows), Context.of(problem)
    state, action = node_of(problem, before), ca.SX.sym("action", len(problem.inputs))
    u = problem.stage.input_for(action, problem.stage.split(state)[1])
    after, step = carry(problem, before, u, context)
    following, rows = problem.stage.node(step.following, u), ca.vertcat(step.margins, step.guards)
    return _Traced(
        before, after, state, action, context.stacked, following, step.reward, rows, step.ended
    )


def steering(problem: Problem) -> ca.Function:
    """A step of a rollout that follows a reference sequence, with feedback.

    (column, reference column, reference action, gains, step size, kick, context) -> (next column,
    action). These columns have one more row at the end: the discounted sum of the barrier.
    """
    step = _traced(problem)
    before, after = step.before, step.after
    barrier = ca.SX.sym("barrier")
    added = ca.if_else(before[1] > 0, before[1] * ca.sum1(_barrier(step.constraints)[0]), 0)
    column = ca.vertcat(before, barrier)
    move = ca.Function("move", [column, step.action, step.context], [after, barrier + added])

    states, inputs = step.state.numel(), step.action.numel()
    reference, action = ca.SX.sym("reference", column.numel()), ca.SX.sym("action", inputs)
    gains, size = ca.SX.sym("gains", inputs * (2 + states)), ca.SX.sym("size")
    kick = ca.SX.sym("kick", inputs)
    error = short_way(problem.states, step.state - reference[STATE : STATE + states])
    feedback = _finite(ca.reshape(gains[2 * inputs :], inputs, states) @ error)
    applied = ca.fmin(ca.fmax(action + size * gains[:inputs] + kick + feedback, -1), 1)
    return ca.Function(
        "steering",
        [column, reference, action, gains, size, kick, step.context],
        [ca.vertcat(*move(column, applied, step.context)), applied],
    )


def differentiable(problem: Problem) -> bool:
    """Whether CasADi has the derivatives that `backward` needs. A callback may have none."""
    try:
        backward(problem)
    except RuntimeError:
        return False
    return True


@lru_cache(maxsize=4)
def backward(problem: Problem) -> ca.Function:
    """A step of the Riccati recursion, with the Gauss-Newton Hessian.

    (state, action, context, future, last k and damping, [barrier weight, is last step]) ->
    (gains, future). Derivatives that are not finite give zero gains.
    """
    step = _traced(problem)
    states, inputs = step.state.numel(), step.action.numel()
    triangle = ca.Sparsity.upper(states)
    fall, slope = ca.SX.sym("fall"), ca.SX.sym("slope", states)
    curvature, knobs = ca.SX.sym("curvature", triangle.nnz()), ca.SX.sym("knobs", 2)
    last_k, last_damping = ca.SX.sym("k", inputs), ca.SX.sym("damping", inputs)
    final_slope, final_curvature = _terminal(problem, step)
    gradient, hessian = _expansion(
        step,
        slope + ca.if_else(knobs[1], final_slope, 0),
        ca.triu2symm(ca.SX(triangle, curvature)) + ca.if_else(knobs[1], final_curvature, 0),
        knobs[0],
    )
    q_z, q_a = gradient[:states], _finite(gradient[states:])
    q_zz, q_az, q_aa = (
        hessian[:states, :states],
        hessian[states:, :states],
        hessian[states:, states:],
    )

    # Damping in proportion to the gradient bounds a step whatever the cost's units are, and
    # vanishes at the optimum. It grows where the gradient turns round, as it does at a kink.
    damping = ca.if_else(q_a * last_k > 0, 4 * last_damping, 0.5 * last_damping)
    damping = ca.fmin(ca.fmax(damping, _LEAST_DAMPING), _MOST_DAMPING)
    q_aa = _finite(q_aa) + ca.diag(damping * ca.fabs(q_a))
    k, feedback = _box_step(q_aa, q_a, _finite(q_az), -1 - step.action, 1 - step.action)

    future = ca.vertcat(
        step.context[0] * (1 - step.ended) * fall - 0.5 * ca.dot(q_a, k),
        q_z + q_az.T @ k,
        ca.project(q_zz + q_az.T @ feedback, triangle).nz[:],
    )
    before = ca.vertcat(fall, slope, curvature)
    return ca.Function(
        "backward",
        [step.state, step.action, step.context, before, ca.vertcat(last_k, last_damping), knobs],
        [ca.vertcat(_finite(k), damping, _finite(ca.vec(feedback))), _finite(future)],
    )


def _expansion(
    step: _Traced, slope: Expression, curvature: Expression, weight: Expression
) -> tuple[Expression, Expression]:
    """The gradient and Hessian, by state and action, of this step's cost and the cost-to-go."""
    point, states = ca.vertcat(step.state, step.action), step.state.numel()
    jacobian = ca.jacobian(ca.vertcat(step.following, step.constraints), point)
    dynamics, normals = jacobian[:states, :], jacobian[states:, :]
    hessian, gradient = ca.hessian(-step.reward, point)
    onward = step.context[0] * (1 - step.ended)
    gradient += dynamics.T @ (onward * slope)
    hessian += dynamics.T @ ((onward * curvature) @ dynamics)
    if step.constraints.numel():
        _, push, stiffness = _barrier(step.constraints)
        gradient += normals.T @ (weight * push)
        hessian += normals.T @ (ca.diag(weight * stiffness) @ normals)
    return ca.densify(gradient), ca.densify(ca.triu2symm(ca.triu(hessian)))


def _terminal(problem: Problem, step: _Traced) -> tuple[Expression, Expression]:
    """The gradient and Hessian of the terminal cost, at the following state."""
    state, size = ca.SX.sym("z", step.state.numel()), problem.parameters.size
    parameters = ca.vertsplit(step.context, [0, step.context.numel() - size, step.context.numel()])[
        1
    ]
    cost = -problem.equations.terminal_reward(state[: len(problem.states)], parameters)
    hessian, gradient = ca.substitute(list(ca.hessian(cost, state)), [state], [step.following])
    return gradient, hessian


def _barrier(g: Expression) -> tuple[Expression, Expression, Expression]:
    """The relaxed barrier of g <= 0, with its first and second derivatives."""
    room = ca.fmax(-g, _RELAXATION)
    past = (room + g) / room
    return past + 0.5 * past**2 - ca.log(room), (1 + past) / room, 1 / room**2


def _box_step(
    hessian: Expression, gradient: Expression, cross: Expression, low: Expression, high: Expression
) -> tuple[Expression, Expression]:
    """The Newton step within [low, high], and its feedback, by a few rounds of clamping."""
    free = 1 - ca.logic_or(
        ca.logic_and(low >= 0, gradient > 0), ca.logic_and(high <= 0, gradient < 0)
    )
    k = ca.SX.zeros(gradient.numel())
    for _ in range(min(gradient.numel(), 3)):
        held = (1 - free) * k
        wanted = held - _solve(hessian, free, gradient + hessian @ held)
        k = ca.fmin(ca.fmax(wanted, low), high)
        free = free * (k == wanted)
    return k, -_solve(hessian, free, cross)


def _solve(matrix: Expression, free: Expression, right: Expression) -> Expression:
    """Solve for the `free` rows, with 0 for the others, by LDL' with pivots made positive."""
    size = matrix.shape[0]
    rest, rows = matrix * (free @ free.T), [free[i] * right[i, :] for i in range(size)]
    factors, inverses = {}, []
    for j in range(size):
        pivot = ca.fmax(ca.fabs(rest[j, j]), 1e-9 * ca.fabs(matrix[j, j]))
        inverses.append(ca.if_else(pivot > 0, 1 / pivot, 0))
        for i in range(j + 1, size):
            factors[i, j] = rest[i, j] * inverses[j]
            rest[i, :] -= factors[i, j] * rest[j, :]
            rows[i] -= factors[i, j] * rows[j]
    for j in reversed(range(size)):
        rows[j] = rows[j] * inverses[j] - sum(factors[i, j] * rows[i] for i in range(j + 1, size))
    return ca.vertcat(*rows)


def _finite(value: Expression) -> Expression:
    return ca.if_else(ca.fabs(value) < 1e100, value, 0)
