"""The juggler in closed form, with no integrator and no events."""

import casadi as ca

import fairhorizon as fh

GRAVITY, RESTITUTION, LEAST_REBOUND, DT = 9.81, 0.7, 0.3, 0.05


def exact_juggler():
    return fh.models.juggler().replace(ode=None, events=None, step=step)


def step(x, u):
    """The exact step, from the gap between ball and paddle, which is a parabola in each flight."""
    gap, opening = ca.fmax(x[0] - x[2], 0), x[1] - x[3]
    closing = GRAVITY + u[0]  # the gap's acceleration, downward
    left = DT
    for _ in range(5):  # Slow impacts are plastic, so a step has at most five flights.
        square = opening**2 + 2 * closing * gap
        impact = ca.sqrt(ca.fmax(square, 1e-18))
        falling = 2 * gap / ca.fmax(impact - opening, 1e-9)
        rising = (opening + impact) / ca.fmax(closing, 1e-9)
        flight = ca.if_else(opening < 0, falling, rising)
        meets = ca.logic_and(square >= 0, ca.logic_or(opening < 0, closing > 0))
        hits = ca.logic_and(meets, flight < left)
        rebound = ca.if_else(RESTITUTION * impact > LEAST_REBOUND, RESTITUTION * impact, 0)
        leaves = ca.logic_or(rebound > 0, closing <= 0)
        gap = ca.if_else(hits, 0, gap + opening * left - closing * left**2 / 2)
        opening = ca.if_else(hits, rebound, opening - closing * left)
        left = ca.if_else(ca.logic_and(hits, leaves), left - flight, 0)
    paddle = x[2] + x[3] * DT + u[0] * DT**2 / 2
    paddle_speed = x[3] + u[0] * DT
    return [paddle + gap, paddle_speed + opening, paddle, paddle_speed]
