"""Non-smooth effects to put into a plant's equations."""

import casadi as ca

from fairhorizon.models.tracing import Expression


def deadzone(u: Expression, width: Expression) -> Expression:
    """0 for `u` within `width` of zero; beyond that, the part of `u` that is past the zone."""
    return ca.fmin(u + width, 0) + ca.fmax(u - width, 0)


def asymmetric_gain(u: Expression, negative: Expression, positive: Expression) -> Expression:
    """`u` times one gain below zero and another above."""
    return negative * ca.fmin(u, 0) + positive * ca.fmax(u, 0)


def quantise(u: Expression, quantum: Expression) -> Expression:
    """The multiple of `quantum` that is nearest to `u`: quantum * floor(u / quantum + 1/2).

    `quantum` is in the unit of `u`. It has no memory, so it serves in a `step`, an `ode` or
    `outputs`, as in `outputs=lambda x: quantise(x[0], 0.01)` for an encoder. Its derivative is 0,
    so give a quantised input `values` instead.
    """
    return quantum * ca.floor(u / quantum + 0.5)


def play(u: Expression, previous: Expression, width: Expression) -> Expression:
    """Backlash: the output stays at `previous` until `u` is `width` away, and is then dragged.

        y = min(max(previous, u - width), u + width)

    All are in one unit, and the whole gap is twice `width`. Keep the output as a state. A `step`
    returns `play(u, x[0], width)` for it, which is exact if `u` does not turn round within a step.
    In an `ode` it follows with a lag: its rate is `(play(u, x[0], width) - x[0]) / lag`.

    With a state and a width for each of several plays, `dot(weights, play(u, x, widths))` is the
    hysteresis of Prandtl and Ishlinskii.
    """
    return ca.fmin(ca.fmax(previous, u - width), u + width)


def relay(u: Expression, previous: Expression, low: Expression, high: Expression) -> Expression:
    """A switch with hysteresis: 1 for `u` above `high`, 0 below `low`, and else `previous`.

    The thresholds are in the unit of `u`. Keep the output as a state, for which a `step` returns
    `relay(x[0], x[1], low, high)`. In an `ode`, give that state the rate 0 and an `Event` for each
    threshold instead.
    """
    return ca.if_else(u > high, 1, ca.if_else(u < low, 0, previous))


def stiction(
    command: Expression, position: Expression, static: Expression, sliding: Expression
) -> Expression:
    """Where a sticky valve's stem goes from `position`, by the model of He, Wang, Pottmann and Qin.

        y = position                                          if |command - position| <= static
        y = command - sliding * sign(command - position)      otherwise

    `static` and `sliding` are the two frictions, each as the travel that the actuator's spring
    needs to match it. The stem moves at once, so keep it as a state, for which a `step` returns
    `stiction(u, x[0], static, sliding)`. In an `ode`, give the stem a mass and `coulomb_friction`.
    """
    pull = command - position
    return ca.if_else(ca.fabs(pull) > static, command - sliding * ca.sign(pull), position)


def bouc_wen(
    rate: Expression, z: Expression, width: Expression, beta: Expression = 0.5, n: float = 1
) -> Expression:
    """dz/dt in Bouc and Wen's hysteresis, where `rate` is that of the quantity which drives it.

        dz/dt = (rate - beta |rate| |z|^(n-1) z - (1 - beta) rate |z|^n) / width

    The state z has no unit. It tends to 1 while the quantity rises and to -1 while it falls, over
    a few times `width`, which is in the quantity's unit. The loop is the same at any speed. A
    higher `beta` makes z turn back faster, and a higher `n`, from 1, makes the corners sharper.

    It is for an `ode`. With a position, a speed and z as states, a hysteretic spring has the force
    `-strength * x[2]`, and z has the rate `bouc_wen(x[1], x[2], width)`.
    """
    size = ca.fabs(z)
    limiting = beta * ca.fabs(rate) * z + (1 - beta) * rate * size
    return (rate - limiting * size ** (n - 1)) / width


def coulomb_friction(
    speed: Expression, force: Expression, static: Expression | None = None
) -> Expression:
    """A `force` of constant size against the motion. Add it to the other forces in an ode.

    A body at rest stays there until the other forces exceed it, or exceed `static` if that is
    given. That takes the default integration: with `substeps` given, a stuck body creeps.
    """
    size = force if static is None else ca.if_else(speed == 0, static, force)
    return -size * ca.sign(speed)
