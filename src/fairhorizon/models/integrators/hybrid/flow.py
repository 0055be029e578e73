"""The step of an ode with switches or events, as a loop of turns that runs in lanes.

Each lane keeps its own time. So the loop takes a turn for each substep, and one more for each
crossing of the lane that has most.
"""

from functools import cached_property

import casadi as ca

from fairhorizon.models.graphs.loops import UNTIL, loop
from fairhorizon.models.integrators.base import Integrator
from fairhorizon.models.integrators.hybrid.sliding import Sliding
from fairhorizon.models.integrators.hybrid.turn import INSTANT, Marks, Rest, Turn
from fairhorizon.models.integrators.ode import Ode, Rate
from fairhorizon.models.tracing import Expression

PLANNED = Rest(flight=0.005, crossings=24)
"""When the model puts a state to rest."""


class Flow:
    """The step of `sliding` by one `integrator`, for any number of substeps."""

    def __init__(self, sliding: Sliding, integrator: Integrator) -> None:
        self._sliding, self._integrator = sliding, integrator
        self._x, self._u, self._p = sliding.plain.function.sx_in()
        self._left, self._crossings, self._done = map(ca.SX.sym, ("left", "crossings", "done"))
        self._h, self._most_crossings = ca.SX.sym("h"), ca.SX.sym("most")
        self._marks = Marks.symbols(sliding)
        self._smooth = ca.vertcat(self._x, self._left)
        self._counted = ca.vertcat(self._crossings, *self._marks, self._done)
        self._fixed = ca.vertcat(self._u, self._p, self._h, self._most_crossings)

    def _turn(self, ode: Ode) -> tuple[Expression, Expression]:
        """What a turn makes of the state and the time left; and of all else that is carried."""
        left, brief = self._left, PLANNED.brief(self._crossings, self._sliding.dt)
        turn = Turn(self._sliding, self._x, self._u, self._p, self._marks, brief)
        h = ca.if_else(left <= (1 + INSTANT) * self._h, left, self._h)
        slope, moved = substep(self._integrator, ode.held(self._u, turn.parameters), turn.start, h)
        watch = self._crossings < self._most_crossings
        ending = turn.ended(slope, moved, watch, watch)
        left = left - ending.share * h
        done = ca.logic_not(ca.logic_any(ca.vertcat(left > 0, ending.marks.due())))
        smooth = ca.if_else(self._done, self._smooth, ca.vertcat(ending.state, left))
        done = ca.logic_or(self._done, done)
        return smooth, ca.vertcat(self._crossings + ending.cut, *ending.marks, done)

    @cached_property
    def _plain_turn(self) -> tuple[Expression, Expression]:
        return self._turn(self._sliding.ode)

    def _looped(
        self,
        smooth: Expression,
        turn: tuple[Expression, Expression],
        first: Expression,
        given: Expression,
        substeps: int,
    ) -> Expression:
        """What all the turns make of the symbols `smooth`, which begin as `first`.

        Args:
            given: u, p and the length of a substep.
        """
        # Past this many, a crossing is found only once its substep has ended.
        most = PLANNED.crossings + 4 + substeps // 2
        carried = ca.vertcat(smooth, self._counted)
        run = loop(UNTIL, carried, self._fixed, ca.vertcat(*turn), substeps + most + 1)
        ended = run(ca.vertcat(first, ca.DM.zeros(self._counted.shape)), ca.vertcat(given, most))
        return ended[: smooth.numel()]

    def advance(
        self, x: Expression, u: Expression, p: Expression, duration: Expression, substeps: int
    ) -> Expression:
        """The state after `duration`."""
        first, given = ca.vertcat(x, duration), ca.vertcat(u, p, duration / substeps)
        return self._looped(self._smooth, self._plain_turn, first, given, substeps)[:-1]

    def linearised(
        self, x: Expression, u: Expression, p: Expression, substeps: int, variables: Expression
    ) -> tuple[Expression, Expression]:
        """Where a step leads, and its Jacobian by `variables`, which are elements of x, u and p.

        The loop carries the tangents of the state and of the time left. So the Jacobian includes
        how each crossing moves in time, which is the saltation matrix.
        """
        dt, rows = self._sliding.dt, self._smooth.numel()
        of_smooth, of_fixed = (
            ca.evalf(ca.densify(ca.jacobian(part, variables)))
            for part in (ca.vertcat(x, 0), ca.vertcat(u, p, 0, 0))
        )
        tangents = ca.SX.sym("tangents", rows, variables.numel())
        smooth, counted = self._turn(self._sliding.ode.differentiable)
        by = ca.vertcat(self._smooth, self._fixed)
        pushed = ca.densify(ca.jtimes(smooth, by, ca.vertcat(tangents, of_fixed)))
        ended = self._looped(
            ca.veccat(self._smooth, tangents),
            (ca.veccat(smooth, pushed), counted),
            ca.veccat(x, dt, of_smooth),
            ca.vertcat(u, p, dt / substeps),
            substeps,
        )
        return ended[: rows - 1], ca.reshape(ended[rows:], tangents.shape)[:-1, :]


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
