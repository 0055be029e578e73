"""The surfaces of switches and events: when the state is on one, and when it crosses one.

A surface is where a *gap* g(x) is 0. The state can stay on it in two ways.

- Order 1: the switch changes the gap's rate, as friction changes that of the speed. The state
  stays while both sides push it back. The *constraint* that is held at 0 is the gap.
- Order 2: only the gap's acceleration changes, as at a floor. The state bounces or swings about
  the surface ever faster, and is taken to rest once it would be back within a time `brief`.
  The constraint is then the gap's rate.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import casadi as ca

from fairhorizon.models.integrators.hybrid.switches import Switch
from fairhorizon.models.tracing import Expression

NEVER = 2.0
"""The share of a substep at which a surface is crossed, if it is not."""

_ROUNDING = 1e-12  # of the terms of a sum, which is then taken to be 0


class Gap(NamedTuple):
    """A gap at one point, where the state moves as the user's ode says.

    Attributes:
        value, speed: g, and dg/dt.
        noise, speed_noise: how much of each may be rounding.
        pull: the size of the terms of its acceleration.
    """

    value: Expression
    speed: Expression
    noise: Expression
    speed_noise: Expression
    pull: Expression

    def is_brief(self, pull: Expression, brief: Expression) -> Expression:
        """Whether the acceleration `pull` would bring it to the surface within about `brief`.

        A flight of that duration starts with the speed pull brief / 2, and rises pull brief^2 / 8.
        """
        speed = ca.fabs(self.speed) - self.speed_noise
        height = ca.fmax(self.value - self.noise, 0)
        return 2 * brief * speed + 8 * height <= pull * brief**2


def gap_of(value: Expression, x: Expression, rate: Expression, dt: float) -> Gap:
    """The `Gap` of an expression of the symbols `x`."""
    sizes = _ROUNDING * (ca.fabs(x) + dt * ca.fabs(rate))
    normal = ca.jacobian(value, x)
    speed = ca.densify(normal @ rate)
    steepness = ca.fabs(ca.jacobian(speed, x))
    parts = ca.fabs(normal) @ sizes, steepness @ sizes, steepness @ ca.fabs(rate)
    return Gap(value, speed, *map(ca.densify, parts))


def function_of(symbols: list[Expression], gap: Gap) -> Callable[..., Gap]:
    """What gives that `gap` at other values of its `symbols`."""
    function = ca.Function("gap", symbols, list(gap))
    return lambda *given: Gap(*function(*given))


def nearest_threshold(switch: Switch, argument: Expression) -> Expression:
    """The number of the threshold that is nearest to a switch's `argument`."""
    if not switch.thresholds:
        return ca.floor(argument + 0.5)
    pairs = zip(switch.thresholds, switch.thresholds[1:], strict=False)
    return sum((argument > (low + high) / 2 for low, high in pairs), ca.SX(0))


def threshold(switch: Switch, number: Expression) -> Expression:
    """The threshold with that `number`, or the nearest that there is."""
    if not switch.thresholds:
        return number
    value = ca.SX(switch.thresholds[0])
    for place, each in enumerate(switch.thresholds[1:], 1):
        value = ca.if_else(number > place - 0.5, each, value)
    return value


def crossing(
    start: Expression, slope: Expression, end: Expression, noise: Expression
) -> Expression:
    """The share of a substep at which a gap first falls through 0, or `NEVER`.

    The gap is taken to be the parabola with these values at both ends, and this `slope` at the
    start, for a whole substep. That is exact for free flight, and it finds a graze that both ends
    miss. A gap that starts at 0 or just below is measured from there.
    """
    height = ca.if_else(start > noise, start, 0)
    end = end - (start - height)
    curve = end - height - slope
    discriminant = slope**2 - 4 * curve * height
    turns_back = ca.logic_and(slope < 0, -slope < 2 * curve)
    crosses = ca.logic_or(end < -noise, ca.logic_and(turns_back, discriminant > 4 * curve * noise))
    root = ca.sqrt(ca.if_else(discriminant > 0, discriminant, 1e-300))
    # Of the two forms of the root, the one that subtracts no near numbers.
    above = ca.if_else(slope > 0, slope + root, 2 * height)
    below = ca.if_else(slope > 0, -2 * curve, root - slope)
    return ca.if_else(crosses, ca.fmin(above / ca.if_else(crosses, below, 1), 1), NEVER)


def leaving(start: Expression, end: Expression) -> Expression:
    """The share of a substep at which the margin by which a surface holds runs out, or `NEVER`."""
    runs_out = ca.logic_and(start >= 0, end < 0)
    share = ca.if_else(runs_out, start / ca.if_else(runs_out, start - end, 1), NEVER)
    return ca.if_else(start < 0, 0, share)


class Reset(NamedTuple):
    """What an event would do at one point.

    Attributes:
        after: the state.
        bounces: whether it turns the gap's speed round or stops it, and does not lift the state.
        rests: whether the state is taken to rest on the surface, if the forces keep it there.
        overdue: whether the state is past the surface and falling, and would be brought back.
    """

    after: Expression
    bounces: Expression
    rests: Expression
    overdue: Expression


class EventSurface:
    """An event, of the symbols (x, u, p) at which the states move at `rate`.

    Attributes:
        gap: (x, u, p) -> its `Gap`.
        push: the direction in which a surface pushes a state that rests on it. It is that of the
            jump at a small speed, of which many in a row act as a force. Empty if there is none.
        passes: whether the state goes on through the surface, since the reset changes only flags,
            counters, and states that the gap and its speed do not read.
    """

    def __init__(
        self,
        symbols: list[Expression],
        when: Expression,
        then: Expression,
        rate: Expression,
        algebraic: Sequence[int],
        dt: float,
    ) -> None:
        x, u, p = symbols
        gap = gap_of(when, x, rate, dt)
        self.gap = function_of(symbols, gap)
        written = [n for n in range(x.numel()) if not ca.is_equal(then[n], x[n])]
        read = ca.which_depends(ca.vertcat(when, gap.speed), x, 1, False)
        self.passes = bool(written) and all(rate[n].is_zero() or not read[n] for n in written)

        # The speeds are the states that the gap's rate reads, and the gap itself does not.
        in_gap = ca.which_depends(when, x, 1, False)
        speeds = [not (in_gap[n] or rate[n].is_zero() or n in algebraic) for n in range(x.numel())]
        normal = ca.sparsify(ca.diag(ca.DM(speeds)) @ ca.gradient(gap.speed, x))
        self.push = ca.sparsify(normal - ca.jtimes(then, x, ca.densify(normal)))
        after = self.gap(then, u, p)
        brief, bounces = ca.SX.sym("brief"), ca.SX(0)
        if self.push.nnz() and not self.passes:
            # With the restitution e, the product is (1 + e) times the normal's square.
            turns = ca.dot(normal, self.push) >= (1 - 1e-9) * ca.sumsqr(normal)
            bounces = ca.logic_and(turns, after.value <= ca.fmax(gap.value, 0) + gap.noise)
        brief_flights = ca.logic_and(gap.is_brief(gap.pull, brief), after.is_brief(gap.pull, brief))
        rests = ca.logic_and(bounces, brief_flights)
        falling = ca.logic_and(gap.value <= gap.noise, gap.speed < -gap.speed_noise)
        brought_back = ca.logic_or(after.value > gap.noise, after.speed >= -gap.speed_noise)
        overdue = ca.logic_and(ca.logic_and(falling, brought_back), ca.logic_not(rests))
        self._reset = ca.Function("reset", [*symbols, brief], [then, bounces, rests, overdue])

    def reset(self, x: Expression, u: Expression, p: Expression, brief: Expression) -> Reset:
        """What it would do at `x`."""
        return Reset(*self._reset(x, u, p, brief))
