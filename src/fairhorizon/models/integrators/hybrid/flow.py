"""The step of an ode with switches or events, as a loop of turns that runs in lanes.

Each lane keeps its own time. So the loop takes a turn for each substep, and one more for each
crossing of the lane that has most.
"""

from functools import cached_property

import casadi as ca

from fairhorizon.models.graphs.loops import UNTIL, loop
from fairhorizon.models.integrators.base import Integrator
from fairhorizon.models.integrators.hybrid.sliding import Sliding
from fairhorizon.models.integrators.hybrid.turn import INSTANT, Marks, Turn
from fairhorizon.models.integrators.ode import Ode, Rate
from fairhorizon.models.tracing import Expression

_BRIEF = 0.005  # of a step. Rest in place of a shorter bounce errs by 0.25% of a step's fall.
_CROSSINGS = 24  # in a step, and one more for four substeps. Past that they are found late.


class Flow:
    """The step of `sliding` by one `integrator`, for any number of substeps."""

    def __init__(self, sliding: Sliding, integrator: Integrator) -> None:
        self._sliding, self._integrator = sliding, integrator
        self._x, self._u, self._p = sliding.plain.function.sx_in()
        self._left, self._spare, self._done, self._h = map(
            ca.SX.sym, ("left", "spare", "done", "h")
        )
        self._marks = Marks.symbols(sliding)
        self._smooth = ca.vertcat(self._x, self._left)
        self._counted = ca.vertcat(self._spare, *self._marks, self._done)
        self._fixed = ca.vertcat(self._u, self._p, self._h)

    def _turn(self, ode: Ode) -> tuple[Expression, Expression]:
        """What a turn makes of the state and the time left; and of all else that is carried."""
        left, spare, dt = self._left, self._spare, self._sliding.dt
        # When turns run short, a body that still bounces is put to rest.
        brief = ca.if_else(spare > 1, _BRIEF * dt, dt)
        turn = Turn(self._sliding, self._x, self._u, self._p, self._marks, brief)
        h = ca.if_else(left <= (1 + INSTANT) * self._h, left, self._h)
        slope, moved = substep(self._integrator, ode.held(self._u, turn.parameters), turn.start, h)
        ending = turn.ended(slope, moved, spare > 0, spare > 0)
        left = left - ending.share * h
        done = ca.logic_not(ca.logic_any(ca.vertcat(left > 0, ending.marks.due())))
        smooth = ca.vertcat(ending.state, left)
        counted = ca.vertcat(spare - ending.cut, *ending.marks, done)
        return (
            ca.if_else(self._done, self._smooth, smooth),
            ca.vertcat(counted[:-1], ca.logic_or(self._done, done)),
        )

    @cached_property
    def _plain_turn(self) -> Expression:
        return ca.vertcat(*self._turn(self._sliding.ode))

    def _first(self, substeps: int) -> tuple[Expression, int]:
        """What is counted at the start of a step, and the most turns that it takes."""
        spare = _CROSSINGS + substeps // 4
        return ca.vertcat(spare, ca.DM.zeros(self._counted.numel() - 1)), substeps + spare + 1

    def advance(
        self, x: Expression, u: Expression, p: Expression, duration: Expression, substeps: int
    ) -> Expression:
        """The state after `duration`."""
        counted, turns = self._first(substeps)
        carried = ca.vertcat(self._smooth, self._counted)
        run = loop(UNTIL, carried, self._fixed, self._plain_turn, turns)
        ended = run(ca.vertcat(x, duration, counted), ca.vertcat(u, p, duration / substeps))
        return ended[: x.numel()]

    def linearised(
        self, x: Expression, u: Expression, p: Expression, substeps: int, variables: Expression
    ) -> tuple[Expression, Expression]:
        """Where a step leads, and its Jacobian by `variables`, of which x, u and p are elements.

        The loop carries the tangents of the state and of the time left. So the Jacobian includes
        how each crossing moves in time, which is the saltation matrix.
        """
        size, dt = x.numel(), self._sliding.dt
        seeds = ca.evalf(ca.densify(ca.jacobian(ca.vertcat(x, 0, u, p, 0), variables)))
        tangents = ca.SX.sym("tangents", size + 1, variables.numel())
        smooth, counted = self._turn(self._sliding.ode.differentiable)
        directions = ca.vertcat(tangents, seeds[size + 1 :, :])
        pushed = ca.jtimes(smooth, ca.vertcat(self._smooth, self._fixed), directions)
        carried = ca.veccat(self._smooth, tangents, self._counted)
        first, turns = self._first(substeps)
        run = loop(
            UNTIL, carried, self._fixed, ca.veccat(smooth, ca.densify(pushed), counted), turns
        )
        ended = run(ca.veccat(x, dt, seeds[: size + 1, :], first), ca.vertcat(u, p, dt / substeps))
        jacobian = ca.reshape(ended[size + 1 : size + 1 + tangents.numel()], tangents.shape)
        return ended[:size], jacobian[:size, :]


def substep(
    integrator: Integrator, rate: Rate, x: Expression, h: Expression
) -> tuple[Expression, Expression]:
    """The slope of the parabola along which a substep leads, times `h`; and where it ends."""
    if not integrator.implicit:
        return h * rate(x), integrator.substep(rate, x, h)
    # The rate of a stiff state says nothing of where it goes, and an algebraic state has none.
    middle = integrator.substep(rate, x, h / 2)
    moved = integrator.substep(rate, middle, h / 2)
    return 4 * (middle - x) - (moved - x), moved
