"""The ode with which the state stays on the surfaces that hold it (Filippov, 1988).

Let f be the ode on the upper side of each such surface. Surface i can add the *push* d_i: for a
switch, the ode of its lower side less f. The state then moves by

    dx/dt = f + sum_i w_i d_i,    with the weights w that keep each constraint c_i at 0:
    A w = -N f,    where N is the constraints' Jacobian, and A = N d.

A switch holds while 0 <= w_i <= 1, and an event's surface while w_i >= 0. For a block under dry
friction, w says how much of the friction is used, and which way.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.models.integrators.hybrid.events import split_events
from fairhorizon.models.integrators.hybrid.surfaces import (
    EventSurface,
    Gap,
    function_of,
    gap_of,
    threshold,
)
from fairhorizon.models.integrators.hybrid.switches import Switch
from fairhorizon.models.integrators.ode import Ode
from fairhorizon.models.integrators.sparse_lu import SparseLU
from fairhorizon.models.tracing import Expression

UPPER_SIDE = 0.25
"""The level of a switch that holds the state, above its threshold's number."""

_SLACK = 1e-9  # of a weight. So a force that just equals the friction does not move the block.


class Holder(NamedTuple):
    """A surface that can hold the state. `number` counts the switches, and then the events."""

    number: int
    constraint: Expression
    push: Expression


class Forces(NamedTuple):
    """How the surfaces hold the state at one point. The last three have a row for each surface.

    Attributes:
        projected: the point, moved along the pushes to where the constraints are 0.
        upward, downward: the margins by which it does not leave to that side.
        sizes: with these, the margins of different surfaces can be compared.
    """

    projected: Expression
    upward: Expression
    downward: Expression
    sizes: Expression


class Sliding:
    """The surfaces of an ode, and the ode on them.

    Its functions take (x, u, p, levels, held). `held` is 1 for each surface that holds the state.

    Args:
        frozen: (x, u, p, levels) -> the ode at those levels, and each switch's argument.
        events: (x, u, p) -> what `split_events` takes.

    Attributes:
        orders: of each switch's surfaces; 0 if the state cannot stay on them.
        gaps: for each switch, (x, u, p, levels, number) -> its `Gap` to that threshold.
        ode: the sliding one, whose parameters are (p, levels, held).
    """

    def __init__(
        self,
        ode: Ode,
        dt: float,
        switches: Sequence[Switch],
        frozen: ca.Function,
        events: ca.Function,
    ) -> None:
        self.plain, self.dt, self._frozen = ode, dt, frozen
        self._x, self._u, self._p = x, u, p = symbols = ode.function.sx_in()
        moving = ca.densify(self._velocity(ode.function(x, u, p)))
        self.switches = switches
        self.events = [
            EventSurface(symbols, when, then, moving, ode.algebraic, dt)
            for when, then in split_events(events(x, u, p), x.numel())
        ]
        self._levels = ca.SX.sym("levels", len(switches))
        self._held = ca.SX.sym("held", len(switches) + len(self.events))
        self._symbols = [x, u, p, self._levels, self._held]
        self._upper = self._rate_at(self._levels)

        self.gaps: list[Callable[..., Gap]] = []
        self.orders: list[int] = []
        self._holders: list[Holder] = []
        arguments, number = frozen(x, u, p, self._levels)[1], ca.SX.sym("number")
        for index, switch in enumerate(switches):
            value = arguments[index] - threshold(switch, number)
            gap = self._with_least_pull(gap_of(value, x, moving, dt), index, number)
            self.gaps.append(function_of([x, u, p, self._levels, number], gap))
            at = self._levels[index] - UPPER_SIDE
            self._add_switch(index, Gap(*ca.substitute(list(gap), [number], [at])))
        for index, event in enumerate(self.events, len(switches)):
            if event.push.nnz() and not event.passes:
                self._holders.append(Holder(index, event.gap(x, u, p).speed, event.push))

        rate, forces = self._slide()
        parameters = ca.vertcat(p, self._levels, self._held)
        function = ca.Function("rate", [x, u, parameters], [ca.densify(rate)], {"cse": True})
        usual = np.r_[ode.usual[2], np.full(len(switches), 0.5), np.zeros(self._held.numel())]
        self.ode = Ode(function, ode.algebraic, [*ode.usual[:2], usual])
        results = [ca.densify(each) for each in forces]
        self._forces = ca.Function("forces", self._symbols, results, {"cse": True})

    def _velocity(self, rate: Expression) -> Expression:
        """dx/dt of all states, where the algebraic rows of `rate` are residuals.

        The algebraic states first jump to clear those, and then move so as to keep them clear.
        """
        ode = self.plain
        if not ode.algebraic:
            return rate
        jacobian = ode.jacobian(self._x, self._u, self._p)
        moved = ode.differential * (rate + jacobian @ self._jump(rate))
        return ca.sparsify(ode.newton_matrix(jacobian, ca.SX(0)).solve(ca.densify(moved)))

    def _jump(self, rate: Expression) -> Expression:
        """The change of the algebraic states that clears the residuals in `rate`."""
        ode = self.plain
        matrix = ode.newton_matrix(ode.jacobian(self._x, self._u, self._p), ca.SX(0))
        return ca.sparsify(matrix.solve(ca.densify((1 - ode.differential) * rate)))

    def _rate_at(self, levels: Expression) -> Expression:
        return self._frozen(self._x, self._u, self._p, levels)[0]

    def _rate_with(self, index: int, level: Expression) -> Expression:
        levels = ca.SX(self._levels)
        levels[index] = level
        return self._rate_at(levels)

    def _with_least_pull(self, gap: Gap, index: int, at: Expression) -> Gap:
        """A switch's gap with the weaker pull of its two sides, since both must turn it back."""
        steepness = ca.fabs(ca.jacobian(gap.speed, self._x))
        sides = (self._rate_with(index, at + side) for side in (UPPER_SIDE, -UPPER_SIDE))
        pulls = [ca.densify(steepness @ ca.fabs(self._velocity(rate))) for rate in sides]
        return gap._replace(pull=ca.fmin(*pulls))

    def _add_switch(self, index: int, gap: Gap) -> None:
        level = self._levels[index]
        lower = self._rate_with(index, level - 2 * UPPER_SIDE)
        changes = ca.which_depends(self._upper, level, 1, True)
        push = ca.sparsify(ca.diag(ca.DM(changes))) @ (lower - self._upper)
        for order, constraint in ((1, gap.value), (2, gap.speed)):
            read = ca.which_depends(constraint, self._x, 1, False)
            if self.plain.algebraic and any(read[n] for n in self._jump(push).row()):
                break  # The switch makes its own gap jump.
            if any(read[n] for n in self._velocity(push).row()):
                self.orders.append(order)
                self._holders.append(Holder(index, constraint, push))
                return
        self.orders.append(0)

    def _slide(self) -> tuple[Expression, Forces]:
        """The rate with the holders' pushes added, and how those hold."""
        x, holders, count = self._x, self._holders, self._held.numel()
        rate, projected = ca.SX(self._upper), ca.SX(x)
        upward, downward, sizes = (ca.SX.ones(count) for _ in range(3))
        if not holders:
            return rate, Forces(projected, upward, downward, sizes)

        # A surface that does not hold has zeros for its row and column of A, and so no weight.
        held = [(self._held[each.number], each) for each in holders]
        constraints = ca.vertcat(*(_only(on, each.constraint) for on, each in held))
        normals = ca.vertcat(*(_only(on, ca.jacobian(each.constraint, x)) for on, each in held))
        pushes = [_only(on, each.push) for on, each in held]
        moves, free = ca.horzcat(*map(self._velocity, pushes)), self._velocity(self._upper)
        matrix, order = normals @ moves, range(len(holders))
        factors = SparseLU(matrix, order, order, _inverse_unless_redundant(matrix))
        weights = factors.solve(-ca.densify(normals @ free))
        rate += ca.horzcat(*pushes) @ weights
        projected += moves @ factors.solve(-constraints)

        drift = normals @ (free + moves @ weights)  # dc/dt: 0, unless a surface has no push
        terms = ca.fabs(normals) @ ca.fabs(free)
        for row, (on, each) in enumerate(held):
            strength, number = ca.densify(matrix[row, row]), each.number
            above = drift[row] - strength * weights[row]  # dc/dt on the upper side
            below = above + strength
            sizes[number] = ca.fabs(strength) + 1e-300
            self._make_exact(on, each, rate, projected)
            if number < len(self.switches):
                slack = _SLACK * (terms[row] + ca.fabs(strength))
                stays = self._margin_of_own_value(number, normals[row, :], slack)
                upward[number] = ca.fmax(slack - above, stays)
                downward[number] = ca.fmax(slack + below, stays)
            else:
                upward[number] = _SLACK * terms[row] - above
                projected += _only(on, self._onto_surface(each))
        return rate, Forces(projected, upward, downward, sizes)

    def _onto_surface(self, holder: Holder) -> Expression:
        """What moves a resting state onto an event's surface, along the way that its push would.

        Noise, or a surface that moves with a signal, would otherwise leave it inside the wall.
        """
        x = self._x
        gap = self.events[holder.number - len(self.switches)].gap(x, self._u, self._p).value
        rate = self._velocity(self.plain.function(x, self._u, self._p))
        in_gap = ca.sparsify(ca.diag(ca.DM(ca.which_depends(gap, x, 1, False))))
        way = in_gap @ ca.jtimes(rate, x, ca.densify(holder.push))
        rise = ca.jtimes(gap, x, ca.densify(way))
        return _only(rise != 0, -way / rise * gap)

    def _margin_of_own_value(self, index: int, normal: Expression, slack: Expression) -> Expression:
        """Not negative where the value that the user wrote for the threshold itself holds it."""
        if not self.switches[index].own_value:
            return -ca.inf
        own = self._rate_with(index, self._levels[index] - UPPER_SIDE)
        return slack - ca.fabs(ca.densify(normal @ self._velocity(own)))

    def _make_exact(
        self, held: Expression, holder: Holder, rate: Expression, projected: Expression
    ) -> None:
        """A constraint on one state alone is kept without rounding: a stuck speed is exactly 0."""
        normal = ca.jacobian(holder.constraint, self._x)
        read = normal.sparsity().get_col()
        if len(read) == 1 and read[0] not in self.plain.algebraic:
            n = read[0]
            rate[n] = ca.if_else(held, 0, rate[n])
            if normal[n].is_constant():
                exact = self._x[n] - holder.constraint / normal[n]
                projected[n] = ca.if_else(held, exact, projected[n])

    def consistent(self, x: Expression, u: Expression, p: Expression) -> Expression:
        """`x` with its algebraic states solved for, as after a jump or a change of the input."""
        return self.plain.differentiable.solve(x, x, u, p, 0) if self.plain.algebraic else x

    def rise(self, number: int, *point: Expression) -> Expression:
        """How much a surface's gap changes along a direction, at (x, u, p, levels, direction)."""
        return self._rises(*point)[number]

    @cached_property
    def _rises(self) -> ca.Function:
        x, u, p, levels, _ = self._symbols
        direction = ca.SX.sym("direction", x.numel())
        values = [gap(x, u, p, levels, 0).value for gap in self.gaps]
        values += [event.gap(x, u, p).value for event in self.events]
        rises = ca.jtimes(ca.vertcat(*values), x, direction)
        return ca.Function("rises", [x, u, p, levels, direction], [ca.densify(rises)])

    @cached_property
    def can_hold(self) -> list[int]:
        """The numbers of the surfaces that can hold the state."""
        return [each.number for each in self._holders]

    def forces(self, *point: Expression) -> Forces:
        """Those at (x, u, p, levels, held)."""
        return Forces(*self._forces(*point))


def _only(on: Expression, values: Expression) -> Expression:
    """`values` where `on`, and else 0, also in place of NaN. Their sparsity stays."""
    kept = [ca.if_else(on, each, 0) for each in ca.SX(values).nonzeros()]
    return ca.SX(values.sparsity(), ca.vertcat(ca.SX(0, 1), *kept))


def _inverse_unless_redundant(matrix: Expression) -> Callable[[int, Expression], Expression]:
    """What inverts a pivot. A surface gets no weight if those before it already do its work, as
    when friction holds a body that also lies against a stop."""

    def invert(row: int, pivot: Expression) -> Expression:
        counts = ca.fabs(pivot) > _SLACK * ca.fabs(ca.densify(matrix[row, row]))
        return ca.if_else(counts, 1 / ca.if_else(counts, pivot, 1), 0)

    return invert
