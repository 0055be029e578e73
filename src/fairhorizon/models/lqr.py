"""A terminal cost from the discounted linear-quadratic regulator at an equilibrium."""

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.models.equations import short_way
from fairhorizon.models.problem import Problem

_DRIFT = 1e-4
"""How far an equilibrium may move in a step, relative to 1 + |state|: it is often rounded."""


def lqr_terminal_cost(
    problem: Problem, *, state: ArrayLike | None = None, input: ArrayLike | None = None
) -> ca.Function:
    """The optimal cost-to-go near an equilibrium, for `problem.replace(terminal_cost=...)`.

    The dynamics are linearised and the cost is expanded to second order, with the parameters of
    step 0. Bounds and constraints are left out, so it is a guide only near the equilibrium.

    Args:
        state: the equilibrium; by default all zeros.
        input: the input that holds it; by default `rest`.
    """
    states, inputs = len(problem.states), len(problem.inputs)
    centre = np.zeros(states) if state is None else checks.vector("state", state, states, "state")
    held = problem.rest if input is None else checks.vector("input", input, inputs, "input")
    _require_equilibrium(problem, centre, held)
    dynamics, level, slope, curvature = _expansion(problem, centre, held)
    quadratic, linear, constant = _cost_to_go(dynamics, level, slope, curvature, problem.discount)

    # A terminal cost is not told the previous input, so take the best one (a Schur complement).
    cross, inverse = quadratic[:states, states:], np.linalg.pinv(quadratic[states:, states:])
    constant -= float(linear[states:] @ inverse @ linear[states:]) / 2
    linear = linear[:states] - cross @ inverse @ linear[states:]
    quadratic = quadratic[:states, :states] - cross @ inverse @ cross.T

    x = ca.SX.sym("x", states)
    error = short_way(problem.states, x - centre)
    value = constant + ca.dot(ca.DM(linear), error) + ca.bilin(ca.DM(quadratic), error, error) / 2
    return ca.Function("terminal_cost", [x], [value])


def _require_equilibrium(problem: Problem, centre: Array, held: Array) -> None:
    if (held < problem.low).any() or (held > problem.high).any():
        raise ValueError(f"input {held.tolist()} is outside its bounds, so it cannot be held")
    moved = problem.equations.advance(centre, held, problem.parameters.at(0))
    drift = short_way(problem.states, moved - centre).full().reshape(-1)
    for state, change, value in zip(problem.states, drift, centre, strict=True):
        if not abs(change) <= _DRIFT * (1 + abs(value)):
            raise ValueError(
                f"state {centre.tolist()} with input {held.tolist()} is no equilibrium: "
                f"{state.name!r} moves by {change:.3g} in a step. Give state= and input= of one"
            )


def _expansion(problem: Problem, centre: Array, held: Array) -> tuple[Array, float, Array, Array]:
    """[A B], and the cost's value, gradient and Hessian, in z = (x, previous input, u)."""
    x, u, previous, p = problem.equations.transition.sx_in()
    z = ca.vertcat(x, previous, u)
    following = ca.vertcat(problem.equations.advance(x, u, p), u)
    cost = -problem.equations.reward(x, u, previous, p)
    hessian, gradient = ca.hessian(cost, z)
    local = ca.Function("local", [z, p], [ca.jacobian(following, z), cost, gradient, hessian])
    terms = [term.full() for term in local(np.r_[centre, held, held], problem.parameters.at(0))]
    if not all(np.isfinite(term).all() for term in terms):
        raise ValueError("the dynamics or the cost have no finite derivatives at this equilibrium")
    curvatures = np.linalg.eigvalsh(terms[3])
    if curvatures[0] < -1e-9 * abs(curvatures).max() or curvatures[-1] <= 0:
        raise ValueError(
            "the cost does not curve upward at this equilibrium: give state= and input= of the goal"
        )
    return terms[0], terms[1].item(), terms[2].reshape(-1), terms[3]


def _cost_to_go(
    dynamics: Array, level: float, slope: Array, curvature: Array, discount: float
) -> tuple[Array, Array, float]:
    """P, q and c of the optimal cost x'Px / 2 + q'x + c."""
    from scipy.linalg import solve_discrete_are

    n = len(dynamics)
    # Discounting is the undiscounted problem for a plant scaled by sqrt(discount).
    a, b = np.hsplit(np.sqrt(discount) * dynamics, [n])
    q, cross, r = curvature[:n, :n], curvature[:n, n:], curvature[n:, n:]
    try:
        quadratic = solve_discrete_are(a, b, q, r, s=cross)
        stiffness = r + b.T @ quadratic @ b
        gain = np.linalg.solve(stiffness, cross.T + b.T @ quadratic @ a)
        stable = abs(np.linalg.eigvals(a - b @ gain)).max() < 1
    except ValueError:
        stable = False
    if not stable:
        raise ValueError(
            "the linearised plant is not stabilisable at this equilibrium, or the cost does not "
            "depend on what an input does there. If a deadzone hides the input, use fh.smooth first"
        )
    root = np.sqrt(discount)
    linear = np.linalg.solve(np.eye(n) - root * (a - b @ gain).T, slope[:n] - gain.T @ slope[n:])
    pull = slope[n:] + root * b.T @ linear
    each_step = level - pull @ np.linalg.solve(stiffness, pull) / 2
    # Undiscounted, a constant cost has no finite sum; it is then the same for every plan.
    return quadratic, linear, float(each_step / (1 - discount)) if discount < 1 else 0.0
