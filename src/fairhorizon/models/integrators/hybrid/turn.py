"""One turn: a substep with every switch frozen, cut short at the first crossing of a surface.

1. Events that are due fire.
2. Each switch gets its level from where the state is. A surface that the state is on holds it.
3. Of those that cannot, the one that is farthest from it lets go.
4. The integrator takes a substep.
5. A parabola through that substep finds the first time at which a gap falls through 0, or a surface
   can hold no longer. The turn ends there, and notes which it was.

If a second surface must let go as well, step 5 finds that at once, and the turn takes no time.
"""

from typing import NamedTuple

import casadi as ca

from fairhorizon.models.integrators.hybrid.sliding import UPPER_SIDE, Sliding
from fairhorizon.models.integrators.hybrid.surfaces import (
    NEVER,
    Gap,
    crossing,
    leaving,
    nearest_threshold,
    threshold,
)
from fairhorizon.models.tracing import Expression

INSTANT = 1e-9
"""A share of a substep that counts as no time."""

_PASSING = 0.1  # of a substep: more than any error of location

DUE = -1
"""The side of an event that is to fire. Its others are 0, at rest, and 1, free."""


class Marks(NamedTuple):
    """What a turn tells the next about the surfaces: the switches, and then the events.

    Attributes:
        known: 1 where the state has just come to a surface, or has just been let go by it. Its
            gap is then too small to tell the side by. For the others the rest means nothing.
        sides: 1 above, -1 below, or 0 on it.
        thresholds: for each switch, the number of the one that is meant.
    """

    known: Expression
    sides: Expression
    thresholds: Expression

    @classmethod
    def symbols(cls, sliding: Sliding) -> "Marks":
        """Symbols for those of `sliding`."""
        switches = len(sliding.switches)
        count = switches + len(sliding.events)
        return cls(*map(ca.SX.sym, cls._fields, (count, count, switches)))

    def due(self) -> Expression:
        """For each event, whether it has yet to fire."""
        first = self.thresholds.numel()
        return ca.logic_and(self.known[first:, :], self.sides[first:, :] == DUE)


class Rest(NamedTuple):
    """When a state that bounces on a surface, or swings about it, is put to rest there.

    Attributes:
        flight: once it would be back within this share of a step. The speed then errs by at most
            half that share of what the pull gives it in a step.
        crossings: or after so many in one step, since weak damping would take millions.
    """

    flight: Expression
    crossings: Expression

    def brief(self, crossings: Expression, dt: float) -> Expression:
        """The time below which a flight counts as rest, after so many `crossings`."""
        return dt * ca.if_else(crossings < self.crossings, self.flight, 1 / 8)


class Turn:
    """A turn from the state `x`, as far as step 3.

    Args:
        brief: the time below which a flight counts as rest.

    Attributes:
        start: the state from which the substep is to be taken.
        parameters: those of `Sliding.ode` for it.
    """

    def __init__(
        self,
        sliding: Sliding,
        x: Expression,
        u: Expression,
        p: Expression,
        marks: Marks,
        brief: Expression,
    ) -> None:
        self._sliding, self._u, self._p, self._brief = sliding, u, p, brief
        self._known, self._sides, self._thresholds = (ca.SX(each) for each in marks)
        self._first_event = len(sliding.switches)
        x = self._fire(x, marks.due())
        self._place_switches(x)
        self._place_events(x)
        self._let_go(x)
        self.start = sliding.forces(x, *self._mode).projected
        self.parameters = ca.vertcat(*self._mode[1:])

    @property
    def _levels(self) -> Expression:
        sides = self._sides[: self._first_event, :]
        return self._thresholds + ca.if_else(sides == 0, UPPER_SIDE, 0.5 * sides)

    @property
    def _mode(self) -> tuple[Expression, ...]:
        return self._u, self._p, self._levels, self._sides == 0

    def _fire(self, x: Expression, due: Expression) -> Expression:
        self._fired = []
        for number, event in enumerate(self._sliding.events):
            reset = event.reset(x, self._u, self._p, self._brief)
            self._fired.append(ca.logic_or(due[number], reset.overdue))
            x = ca.if_else(self._fired[-1], reset.after, x)
        # After a jump, nothing that was known holds.
        self._known = ca.if_else(ca.logic_any(ca.vertcat(0, *self._fired)), 0, self._known)
        return self._sliding.consistent(x, self._u, self._p)

    def _gap(self, index: int, x: Expression, number: Expression) -> Gap:
        return self._sliding.gaps[index](x, self._u, self._p, self._levels, number)

    def _place_switches(self, x: Expression) -> None:
        # An argument may hold an earlier switch, but not a later one.
        for index, switch in enumerate(self._sliding.switches):
            known, order = self._known[index], self._sliding.orders[index]
            argument = self._gap(index, x, 0).value + threshold(switch, ca.SX(0))
            if len(switch.thresholds) == 1:
                self._thresholds[index] = 0
            else:
                nearest = nearest_threshold(switch, argument)
                self._thresholds[index] = ca.if_else(known, self._thresholds[index], nearest)
            number = self._thresholds[index]
            gap = self._gap(index, x, number)
            touches = ca.fabs(gap.value) <= gap.noise
            seen = ca.if_else(touches, 0, _direction(gap.value))
            side = ca.if_else(known, self._sides[index], seen)
            if order != 1:
                undecided = ca.logic_or(side == 0, ca.logic_not(known))
                side = ca.if_else(side == 0, _direction(gap.speed), side)
            if order == 2:
                either_side = gap._replace(value=ca.fabs(gap.value))
                rests = ca.logic_and(undecided, either_side.is_brief(gap.pull, self._brief))
                side = ca.if_else(rests, 0, side)
            self._sides[index], self._known[index] = side, ca.logic_or(known, touches)

    def _place_events(self, x: Expression) -> None:
        for index, event in enumerate(self._sliding.events, self._first_event):
            rests = event.reset(x, self._u, self._p, self._brief).rests
            self._sides[index] = ca.logic_or(self._known[index], ca.logic_not(rests))

    def _let_go(self, x: Expression) -> None:
        holders = self._sliding.can_hold
        forces = self._sliding.forces(x, *self._mode)
        margins = ca.fmin(forces.upward, forces.downward)
        if len(holders) > 1:
            margins /= forces.sizes
        least = ca.mmin(ca.vertcat(0, *(margins[index] for index in holders)))
        for index in holders:
            goes = ca.logic_and(margins[index] < 0, margins[index] <= least)
            side = _direction(forces.downward[index] - forces.upward[index])
            self._sides[index] = ca.if_else(goes, side, self._sides[index])
            self._known[index] = ca.logic_or(self._known[index], goes)

    def ended(
        self,
        slope: Expression,
        moved: Expression,
        watch_switches: Expression,
        watch_events: Expression,
    ) -> "Ending":
        """Step 5, for a substep that set out along `slope`, times its length, and led to `moved`.

        Surfaces that are not watched are passed, and found by the next turn from where it begins.
        """
        sliding, start = self._sliding, self.start
        found: list[_Found] = []
        for index in range(self._first_event):
            found += self._switch_crossings(index, slope, moved)
        for index in range(self._first_event, self._sides.numel()):
            found.append(self._event_crossing(index, slope, moved))
        before, after = (sliding.forces(x, *self._mode) for x in (start, moved))
        for index in sliding.can_hold:
            margins = [ca.fmin(at.upward[index], at.downward[index]) for at in (before, after)]
            side = _direction(after.downward[index] - after.upward[index])
            # One that could not hold from the start is left to step 3, which takes them in turn.
            side = ca.if_else(margins[0] < 0, 0, side)
            found.append(_Found(index, leaving(*margins), side, None))

        shares = []
        for each in found:
            watched = watch_switches if each.surface < self._first_event else watch_events
            shares.append(ca.if_else(watched, each.share, NEVER))
        first = ca.mmin(ca.vertcat(NEVER, *shares))
        share, cut = ca.fmin(first, 1), first < NEVER

        known = ca.logic_and(ca.logic_and(self._known, self._sides != 0), first <= INSTANT)
        sides, thresholds = ca.SX(self._sides), ca.SX(self._thresholds)
        for each, its_share in zip(found, shares, strict=True):
            met = ca.logic_and(cut, its_share <= first + INSTANT)
            sides[each.surface] = ca.if_else(met, each.side, sides[each.surface])
            marked = met if each.surface < self._first_event else ca.logic_and(met, each.side != 0)
            known[each.surface] = ca.logic_or(known[each.surface], marked)
            if each.threshold is not None:
                thresholds[each.surface] = ca.if_else(met, each.threshold, thresholds[each.surface])
        within = start + share * (slope + share * (moved - start - slope))
        state = ca.if_else(cut, within, after.projected)
        return Ending(state, share, cut, Marks(known, sides, thresholds))

    def _switch_crossings(self, index: int, slope: Expression, moved: Expression) -> list["_Found"]:
        """Those of its nearest threshold, and of the next one on the state's side."""
        side, number = self._sides[index], self._thresholds[index]
        count, order = len(self._sliding.switches[index].thresholds), self._sliding.orders[index]
        edges = [(number, side, side != 0)]
        if count != 1:
            beyond = number + side
            exists = ca.logic_and(beyond >= 0, beyond < count) if count else 1
            edges.append((beyond, -side, ca.logic_and(side != 0, exists)))
        rise = self._sliding.rise(index, self.start, self._u, self._p, self._levels, slope)
        found = []
        for edge, sign, watched in edges:
            gap, end = self._gap(index, self.start, edge), self._gap(index, moved, edge)
            height, along = sign * gap.value, sign * rise
            if edge is number:
                # Its side has just been decided, and an error of location must not undo that.
                height = ca.if_else(self._known[index], ca.fmin(height, 0), height)
                along = ca.if_else(self._known[index], ca.fmax(along, 0), along)
            last = sign * end.value - (sign * gap.value - height)
            share = ca.if_else(watched, crossing(height, along, last, gap.noise), NEVER)
            found.append(_Found(index, share, 0 if order else -sign, edge))
        return found

    def _event_crossing(self, index: int, slope: Expression, moved: Expression) -> "_Found":
        number = index - self._first_event
        event, at = self._sliding.events[number], (self._u, self._p)
        gap, end = event.gap(self.start, *at), event.gap(moved, *at)
        rise = self._sliding.rise(index, self.start, *at, self._levels, slope)
        share = crossing(gap.value, rise, end.value, gap.noise)
        bounces = event.reset(self.start, *at, self._brief).bounces
        watched = ca.logic_and(
            self._sides[index] != 0, ca.logic_or(gap.value >= -gap.noise, bounces)
        )
        if event.passes:
            # It fires just beyond the surface, and so only once.
            share = ca.if_else(share < NEVER, ca.fmin(share + INSTANT, 1), NEVER)
            passing = ca.logic_and(self._fired[number], rise < 0)
            passing = ca.logic_and(passing, gap.value < -_PASSING * rise)
            watched = ca.logic_and(watched, ca.logic_not(passing))
        return _Found(index, ca.if_else(watched, share, NEVER), DUE, None)


class Ending(NamedTuple):
    """Where a turn ends, after which `share` of its substep, and whether a surface `cut` that."""

    state: Expression
    share: Expression
    cut: Expression
    marks: Marks


class _Found(NamedTuple):
    """At this `share` of the substep, a `surface` would get this `side` and `threshold`."""

    surface: int
    share: Expression
    side: Expression
    threshold: Expression | None


def _direction(value: Expression) -> Expression:
    return ca.if_else(value < 0, -1, 1)
