"""A step of a rollout's gradient, as a CasADi graph.

A step takes the column c to c' = f(c, u). The *adjoint* a' is the gradient of the rollout's outcome
by c', and at the last step picks out that outcome's row. From there back to the first step,

    a = (df/dc)' a'        gradient by this step's input = (df/du)' a'
"""

import casadi as ca
import numpy as np

from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression
from fairhorizon.solvers.columns import Context, carry, layout, node_of
from fairhorizon.solvers.ilqr.backward import aside, finite
from fairhorizon.solvers.size import require_moderate_size


def outcome_rows(problem: Problem) -> list[int]:
    """The rows of a column that have a gradient: its value, and any violation."""
    rows = layout(problem)
    return [rows.score, rows.violation] if problem.constrained else [rows.score]


def adjoint_step(problem: Problem) -> ca.Function:
    """(column, wanted input, context, adjoints after) -> (adjoints before, gradients).

    Adjoints and gradients are stacked, one for each of `outcome_rows`. An entry that is not finite
    is 0, so that a step after the episode's end spoils nothing.
    """
    stage, context = problem.stage, Context.of(problem)
    column = ca.SX.sym("column", layout(problem).rows)
    wanted, u = (ca.SX.sym(name, len(problem.inputs)) for name in ("wanted", "u"))
    adjoints = ca.SX.sym("adjoints", column.numel(), len(outcome_rows(problem)))
    x, past = stage.split(node_of(problem, column))

    # The dynamics are differentiated apart, since where they lead is a symbol here.
    moved, point = ca.SX.sym("moved", x.numel()), ca.vertcat(column, u)
    after, _ = carry(problem, column, u, context, moved)
    pulled = _pulled_back(after, ca.vertcat(point, moved), adjoints)
    direct, by_moved = ca.vertsplit(pulled, [0, point.numel(), pulled.size1()])
    reached, by_dynamics = _dynamics(problem, x, u, context.p, by_moved)
    pulled = direct + ca.jacobian(ca.vertcat(x, u), point).T @ by_dynamics
    sizes = np.ptp(np.hstack([problem.scales.states, problem.scales.inputs]), axis=0) / 2
    (pulled,) = aside(problem, x, u, sizes, [ca.substitute(pulled, moved, reached)])
    admitted = stage.admit(wanted, past)
    pulled = ca.substitute(pulled, u, admitted)
    by_column, by_input = ca.vertsplit(finite(pulled), [0, column.numel(), point.numel()])

    # An input just at its bound is free, where CasADi's minimum would halve its derivative.
    free = admitted == wanted
    for index in problem.discrete:
        free[index] = 0
    gradients = ca.diag(free) @ by_input
    # One that is held at its `max_change` moves with the previous input.
    by_column += _pulled_back(admitted, column, by_input - gradients)
    given = [column, wanted, context.stacked, ca.vec(adjoints)]
    return ca.Function("adjoint", given, [ca.vec(by_column), ca.vec(gradients)])


def _dynamics(
    problem: Problem, x: Expression, u: Expression, p: Expression, adjoints: Expression
) -> tuple[Expression, Expression]:
    """Where the dynamics lead, and the `adjoints` of that as those of (x, u)."""
    opaque = problem.slow_calls or problem.model.first_order
    if opaque or (problem.ode and problem.integrator.implicit):
        # Reverse mode would go through every turn of a loop, or into code that it cannot see.
        require_moderate_size(problem)
        moved, jacobian = problem.model.linearised(x, u, p)
        return moved, jacobian.T @ adjoints
    moved = problem.equations.advance(x, u, p)
    return moved, _pulled_back(moved, ca.vertcat(x, u), adjoints)


def _pulled_back(result: Expression, variables: Expression, adjoints: Expression) -> Expression:
    """The transposed Jacobian of `result` by `variables`, times `adjoints`."""
    return ca.densify(ca.jtimes(result, variables, adjoints, True))
