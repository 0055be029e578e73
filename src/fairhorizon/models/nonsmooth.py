"""Non-smooth effects to put into a plant's equations."""

import casadi as ca

from fairhorizon.models.tracing import Expression


def deadzone(u: Expression, width: Expression) -> Expression:
    """0 for `u` within `width` of zero; beyond that, the part of `u` that is past the zone."""
    return ca.fmin(u + width, 0) + ca.fmax(u - width, 0)


def asymmetric_gain(u: Expression, negative: Expression, positive: Expression) -> Expression:
    """`u` times one gain below zero and another above."""
    return negative * ca.fmin(u, 0) + positive * ca.fmax(u, 0)


def coulomb_friction(speed: Expression, force: Expression) -> Expression:
    """A `force` of constant size against the motion, 0 at rest. Add it to the other forces."""
    return -force * ca.sign(speed)
