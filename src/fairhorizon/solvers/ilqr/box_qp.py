"""The QP of one step, as a CasADi graph with no branch:

    minimise  k' H k / 2 + q' k   subject to  low <= k <= high,   where low <= 0 <= high.

It is the primal-dual active-set method (Hintermüller, Ito and Kunisch 2002). A round solves for the
free variables with the others at their bounds. It then clamps each free one that has left the box,
and releases each clamped one whose multiplier has the wrong sign. That is exact once the sets
repeat. Lanes cannot stop at different rounds, so their number is fixed, and a last safeguard makes
the step go downhill even in the rare lane whose sets have not settled.
"""

import casadi as ca

from fairhorizon.models.tracing import Expression

_MOST_ROUNDS = 10  # The tests ask that 99% of random QPs of up to 8 variables be solved exactly.
_LEAST_PIVOT = 1e-12  # of the diagonal entry: below it, a pivot is only rounding


def solve_box_qp(
    hessian: Expression, gradient: Expression, low: Expression, high: Expression
) -> tuple[Expression, Expression, Expression]:
    """The minimiser, and which of its variables are held at their `low` and `high` ends."""
    size = gradient.numel()
    if size == 1:
        k = _clip(-solve_free(hessian, 1, gradient), low, high)
        return k, *_held(k, gradient, low, high)
    at_low, at_high = _held(ca.SX.zeros(size), gradient, low, high)
    for _ in range(min(size + 1 + size // 3, _MOST_ROUNDS)):
        free = 1 - at_low - at_high
        held = ca.if_else(at_low, low, 0) + ca.if_else(at_high, high, 0)
        k = held - solve_free(hessian, free, gradient + hessian @ held)
        multipliers = gradient + hessian @ k
        at_low = at_low * (multipliers > 0) + free * (k < low)
        at_high = at_high * (multipliers < 0) + free * (k > high)
    k = _descend(hessian, gradient, _clip(k, low, high), low, high)
    return k, *_held(k, gradient + hessian @ k, low, high)


def solve_free(matrix: Expression, free: Expression, right: Expression) -> Expression:
    """Solve for the `free` rows, with 0 for the others, by LDL' with pivots made positive."""
    size, free = matrix.shape[0], ca.SX(free)
    rest, rows = matrix * (free @ free.T), [free[i] * right[i, :] for i in range(size)]
    factors, inverses = {}, []
    for j in range(size):
        pivot = ca.fmax(ca.fabs(rest[j, j]), _LEAST_PIVOT * ca.fabs(matrix[j, j]))
        inverses.append(ca.if_else(pivot > 0, 1 / pivot, 0))
        for i in range(j + 1, size):
            factors[i, j] = rest[i, j] * inverses[j]
            rest[i, :] -= factors[i, j] * rest[j, :]
            rows[i] -= factors[i, j] * rows[j]
    for j in reversed(range(size)):
        rows[j] = rows[j] * inverses[j] - sum(factors[i, j] * rows[i] for i in range(j + 1, size))
    return ca.vertcat(*rows)


def _descend(
    hessian: Expression, gradient: Expression, k: Expression, low: Expression, high: Expression
) -> Expression:
    """The best point from 0 to `k`, and then a sweep of coordinate descent. An optimum stays."""
    derivative, curvature = ca.dot(gradient, k), ca.bilin(hessian, k, k)
    short = curvature > -(1 + 1e-9) * derivative
    k = k * ca.if_else(short, ca.if_else(derivative < 0, -derivative / curvature, 0), 1)
    for i in range(k.numel()):
        move = -solve_free(hessian[i, i], 1, gradient[i] + hessian[i, :] @ k)
        k[i] = _clip(k[i] + move, low[i], high[i])
    return k


def _held(
    k: Expression, gradient: Expression, low: Expression, high: Expression
) -> tuple[Expression, Expression]:
    return (k <= low) * (gradient > 0), (k >= high) * (gradient < 0)


def _clip(value: Expression, low: Expression, high: Expression) -> Expression:
    return ca.fmin(ca.fmax(value, low), high)
