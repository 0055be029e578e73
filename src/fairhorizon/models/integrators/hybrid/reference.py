"""The true step of an ode with kinks, switches or events: the same turns, with their error held.

Each substep is taken whole and in two halves, and is shortened until both agree. A crossing is
accepted only within a very short substep, so where it lies hardly depends on the interpolation.
"""

from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.integrators.base import Integrator
from fairhorizon.models.integrators.hybrid.flow import substep
from fairhorizon.models.integrators.hybrid.sliding import Sliding
from fairhorizon.models.integrators.hybrid.turn import INSTANT, Marks, Rest, Turn
from fairhorizon.models.integrators.implicit import Implicit
from fairhorizon.models.integrators.rk4 import RK4
from fairhorizon.models.tracing import Expression

# Shares of a step.
_FINE = 5e-5  # the longest substep with a crossing in it
_LONGEST = 1 / 8
_SHORTEST = 1e-14  # Below this the ode has no solution, or no value.


class Accuracy(NamedTuple):
    """How closely a step is followed.

    Attributes:
        error: of a substep, as a share of how far each state moves in a step.
        slowest: the share of a step that a round of turns must cover, or the step is given up.
    """

    error: float
    rest: Rest
    slowest: float


SCORED = Accuracy(1e-8, Rest(flight=_FINE, crossings=2000), slowest=0.01)
"""That of the scored plant."""

_ROUND = 1000  # turns, after which the other integrator is tried
_SWITCH_STALLS = 16  # turns in a row that take no time, after which switches are let through
_EVENT_STALLS = 400  # The impacts of a pile of bodies may take hundreds to settle.

_GOING, _DONE, _STUCK, _STALLED = range(4)


class Reference:
    """Integrates `sliding` for one state at a time."""

    def __init__(self, sliding: Sliding) -> None:
        self._sliding = sliding
        self._zeros = 3 + ca.vertcat(*Marks.symbols(sliding)).numel()  # the rest of what is carried

    @cached_property
    def _explicit(self) -> "_Turns":
        return _Turns(self._sliding, RK4())

    @cached_property
    def _implicit(self) -> "_Turns":
        return _Turns(self._sliding, Implicit())

    def step(
        self,
        x: Array,
        u: Array,
        p: Array,
        motion: Array,
        *,
        accuracy: Accuracy = SCORED,
        share: float = 1.0,
        stiff: bool = False,
    ) -> tuple[Array, bool]:
        """Where the step leads, or NaN if that cannot be told; and whether it was `stiff`.

        Args:
            motion: how far each state usually moves in a step.
            share: of the step, that is to be taken.
            stiff: whether to try the implicit method first.

        Raises:
            ValueError: if an event fires again and again with no time passing.
        """
        sliding, size = self._sliding, x.size
        first = [share * sliding.dt, _FINE * sliding.dt]
        carried = np.concatenate([x, first, np.zeros(self._zeros)])
        fixed = np.concatenate([u, p, motion, [accuracy.error, *accuracy.rest]])
        # How far each came in its last round, by whether it is implicit. The faster goes on.
        paces = {True: np.inf} if sliding.plain.algebraic else {stiff: np.inf, not stiff: np.inf}
        status = _GOING
        while status == _GOING and max(paces.values()) > accuracy.slowest * sliding.dt:
            stiff, left = max(paces, key=paces.__getitem__), carried[size]
            turns = self._implicit if stiff else self._explicit
            status = turns.run(carried, fixed, _ROUND)
            paces[stiff] = left - carried[size]
        if status == _STALLED:
            raise ValueError(_stalled(turns.due(carried), carried[:size]))
        return carried[:size] if status == _DONE else np.full(size, np.nan), stiff


class _Turns:
    """Turns by one integrator. They carry (x, time left, h, crossings, stalls, marks, status)."""

    def __init__(self, sliding: Sliding, integrator: Integrator) -> None:
        x, u, p = sliding.plain.function.sx_in()
        names = ("left", "h", "crossings", "stalls", "status", "tolerance")
        left, wanted, crossings, stalls, status, tolerance = map(ca.SX.sym, names)
        rest = Rest(*map(ca.SX.sym, Rest._fields))
        marks, motion, dt = Marks.symbols(sliding), ca.SX.sym("motion", x.numel()), sliding.dt
        fine = _FINE * dt

        turn = Turn(sliding, x, u, p, marks, rest.brief(crossings, dt))
        h, start, rate = ca.fmin(wanted, left), turn.start, sliding.ode.held(u, turn.parameters)
        whole = integrator.substep(rate, start, h)
        if integrator.implicit:
            slope, moved = substep(integrator, rate, start, h)
        else:
            slope, middle = h * rate(start), integrator.substep(rate, start, h / 2)
            moved = integrator.substep(rate, middle, h / 2)
        error = _error(start, whole, moved, motion, dt / wanted, tolerance)
        ending = turn.ended(slope, moved, stalls < _SWITCH_STALLS + len(sliding.switches), 1)

        too_long = ca.logic_and(ending.cut, h > 1.01 * fine)
        accepted = ca.logic_and(error <= 1, ca.logic_not(too_long))
        factor = ca.if_else(error < ca.inf, ca.fmax(0.8 * (error + 1e-30) ** -0.2, 0.1), 0.1)
        following = ca.fmin(ca.fmin(factor, 8) * h, _LONGEST * dt)
        up_to_crossing = ca.fmax(ending.share * h - fine / 2, fine)
        following = ca.if_else(ending.cut, ca.fmin(following, up_to_crossing), following)

        passed = ending.share * h
        stalled = ca.if_else(ca.logic_and(ending.cut, passed <= INSTANT * dt), stalls + 1, 0)
        before = ca.vertcat(x, left, wanted, crossings, stalls, *marks)
        counts = crossings + ending.cut, stalled
        taken = ca.vertcat(ending.state, left - passed, following, *counts, *ending.marks)
        refused = ca.vertcat(x, left, following, crossings, stalls, *marks)
        done = ca.logic_not(ca.logic_any(ca.vertcat(passed < left, ending.marks.due())))
        now = ca.if_else(done, _DONE, ca.if_else(stalled > _EVENT_STALLS, _STALLED, _GOING))
        failure = ca.if_else(following < _SHORTEST * dt, _STUCK, _GOING)
        after = ca.if_else(accepted, ca.vertcat(taken, now), ca.vertcat(refused, failure))

        carried, fixed = ca.vertcat(before, status), ca.vertcat(u, p, motion, tolerance, *rest)
        once = ca.if_else(status == _GOING, after, carried)
        self._function = ca.Function("turn", [carried, fixed], [once], {"cse": True})
        self._due = ca.Function("due", [carried], [marks.due()])

    def run(self, carried: Array, fixed: Array, most: int) -> int:
        """Take turns, which change `carried`, until they end or are `most`. Gives the status."""
        buffer, evaluate = self._function.buffer()
        result = np.empty_like(carried)
        buffer.set_arg(0, carried.data)
        buffer.set_arg(1, fixed.data)
        buffer.set_res(0, result.data)
        for _ in range(most):
            evaluate()
            carried[:] = result
            if result[-1]:
                break
        return int(result[-1])

    def due(self, carried: Array) -> list[int]:
        """The numbers of the events that are to fire next."""
        return np.flatnonzero(self._due(carried).full()).tolist()


def _error(
    start: Expression,
    whole: Expression,
    halves: Expression,
    motion: Expression,
    substeps: Expression,
    tolerance: Expression,
) -> Expression:
    """The norm of the states' errors, each as a share of what it may be. NaN if a state is."""
    rounding = 1e-14 * ca.fabs(halves) + 1e-17 * ca.norm_inf(halves) + 1e-300
    allowed = tolerance * (motion + substeps * ca.fabs(halves - start)) + rounding
    return ca.norm_2((whole - halves) / allowed)


def _stalled(events: list[int], x: Array) -> str:
    name = f"events[{events[0]}]" if events else "an event"
    return (
        f"{name} fires again and again with no time passing, at the state {x.tolist()}: its "
        "`then` leaves `when` at 0 and falling. An impact must turn the speed round or stop it, "
        "as with -0.7 * x[1]. Any other reset must move the state off the surface"
    )
