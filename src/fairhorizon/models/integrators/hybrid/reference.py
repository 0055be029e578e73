"""The true step of an ode with kinks, switches or events: the same turns, with their error held.

Each substep is taken whole and in two halves, and is shortened until both agree. A crossing is
accepted only within a very short substep, so where it lies hardly depends on the interpolation.
"""

from functools import cached_property

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.integrators.base import Integrator
from fairhorizon.models.integrators.hybrid.flow import substep
from fairhorizon.models.integrators.hybrid.sliding import Sliding
from fairhorizon.models.integrators.hybrid.turn import INSTANT, Marks, Turn
from fairhorizon.models.integrators.implicit import Implicit
from fairhorizon.models.integrators.rk4 import RK4
from fairhorizon.models.tracing import Expression

SCORED = 1e-8
"""The error of a substep of the scored plant, as a share of how far each state moves in a step."""

# Shares of a step.
_FINE = 5e-5  # the longest substep with a crossing, and the shortest flight that is not rest
_LONGEST = 1 / 8
_SHORTEST = 1e-14  # Below this the ode has no solution, or no value.

_EXPLICIT_TURNS = 2000  # A step that needs more is stiff, and goes on with the implicit method.
_MOST_TURNS = 200_000
_SWITCH_STALLS = 16  # turns in a row that take no time, after which switches are let through
_EVENT_STALLS = 1000  # The impacts of a pile of bodies may take hundreds to settle.

_GOING, _DONE, _STUCK, _STALLED = range(4)


class Reference:
    """Integrates `sliding` for one state at a time."""

    def __init__(self, sliding: Sliding) -> None:
        self._sliding = sliding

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
        tolerance: float = SCORED,
        share: float = 1.0,
        stiff: bool = False,
    ) -> tuple[Array, bool]:
        """Where the step leads, or NaN if that cannot be told; and whether it was `stiff`.

        Args:
            motion: how far each state usually moves in a step.
            share: of the step, that is to be taken.
            stiff: whether to go to the implicit method at once.

        Raises:
            ValueError: if an event fires again and again with no time passing.
        """
        sliding, size = self._sliding, x.size
        stiff = stiff or bool(sliding.plain.algebraic)
        turns = self._implicit if stiff else self._explicit
        carried = np.zeros(turns.size)
        carried[:size] = x
        carried[size : size + 2] = share * sliding.dt, _FINE * sliding.dt
        fixed = np.concatenate([u, p, motion, [tolerance]])
        status = _GOING if stiff else turns.run(carried, fixed, _EXPLICIT_TURNS)
        if status == _GOING:
            stiff, status = True, self._implicit.run(carried, fixed, _MOST_TURNS)
        if status == _STALLED:
            raise ValueError(_stalled(turns.due(carried), carried[:size]))
        return carried[:size] if status == _DONE else np.full(size, np.nan), stiff


class _Turns:
    """Turns by one integrator. They carry (x, time left, h, stalls, marks, status)."""

    def __init__(self, sliding: Sliding, integrator: Integrator) -> None:
        x, u, p = sliding.plain.function.sx_in()
        names = ("left", "h", "stalls", "status", "tolerance")
        left, wanted, stalls, status, tolerance = map(ca.SX.sym, names)
        marks, motion, dt = Marks.symbols(sliding), ca.SX.sym("motion", x.numel()), sliding.dt
        fine = _FINE * dt

        turn = Turn(sliding, x, u, p, marks, fine)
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
        before = ca.vertcat(x, left, wanted, stalls, *marks)
        taken = ca.vertcat(ending.state, left - passed, following, stalled, *ending.marks)
        refused = ca.vertcat(x, left, following, stalls, *marks)
        done = ca.logic_not(ca.logic_any(ca.vertcat(passed < left, ending.marks.due())))
        now = ca.if_else(done, _DONE, ca.if_else(stalled > _EVENT_STALLS, _STALLED, _GOING))
        failure = ca.if_else(following < _SHORTEST * dt, _STUCK, _GOING)
        after = ca.if_else(accepted, ca.vertcat(taken, now), ca.vertcat(refused, failure))

        carried, fixed = ca.vertcat(before, status), ca.vertcat(u, p, motion, tolerance)
        once = ca.if_else(status == _GOING, after, carried)
        self._function = ca.Function("turn", [carried, fixed], [once], {"cse": True})
        self._due = ca.Function("due", [carried], [marks.due()])
        self.size = carried.numel()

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
