"""A problem's equations as CasADi functions: the pieces of which its `Stage` is made."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models import constraints
from fairhorizon.models.constraints import Kind, Row, Rows
from fairhorizon.models.integrators.accuracy import Integration
from fairhorizon.models.integrators.hybrid.events import split_events, wrapping_events
from fairhorizon.models.integrators.hybrid.switches import LEVELS, Switches
from fairhorizon.models.integrators.hybrid.system import Hybrid
from fairhorizon.models.integrators.ode import Ode
from fairhorizon.models.parameters import Parameters
from fairhorizon.models.tracing import Expression, Traced
from fairhorizon.models.variables import Input, State


class RowGroup(NamedTuple):
    """Rows g <= 0: first those of `on_state` (x, p), and then those of `on_input` (x, u, p)."""

    rows: tuple[Row, ...]
    on_state: ca.Function
    on_input: ca.Function

    def at(
        self, x: Expression, u: Expression, p: Expression, following: Expression, next_p: Expression
    ) -> Expression:
        """Each row's g, for the step from `x` to `following`."""
        return ca.vertcat(self.on_state(following, next_p), self.on_input(x, u, p))


class Equations:
    """SX functions of the state `x`, input `u`, `previous` input and stacked parameters `p`.

    Args:
        located: whether the step locates the ode's `switches`.

    Attributes:
        rate: (x, u, p) -> dx/dt and the algebraic states' residuals; None for a discrete plant.
        ode: that function as an `Ode`.
        hybrid: that with its kinks, switches and events; None if it has none.
        advance: (x, u, p) -> the next state, before it is wrapped and saturated.
        wrap: x -> x with its periodic states wrapped.
        saturate: x -> x clipped to its stops. NaN stays NaN, so that a blown-up rollout loses.
        reward: (x, u, previous, p) -> the reward, less the cost of changing the input and penalty.
        penalty: (x, u, p) -> the cost of the soft constraints.
        terminated: (x, u, p) -> 1 if the episode ends with this step, well or badly; else 0.
        failed: (x, u, p) -> 1 if it ends badly.
        terminal_reward: (x, p) -> minus the terminal cost, or 0.
        transition: (x, u, previous, p) -> (next state, reward).
        groups: the rows that are `hard`, the `guards` of `failed`, `terminal` and `soft` rows.
        state_constraints: the function of the hard rows that are on the state alone.
    """

    def __init__(
        self,
        states: Sequence[State],
        inputs: Sequence[Input],
        parameters: Parameters,
        traced: Mapping[str, Traced],
        penalties: Mapping[str, float],
        start: Array,
        dt: float | None,
        integration: Integration,
        switches: Switches,
        *,
        located: bool,
    ) -> None:
        self.states, self.inputs, self.can_fail = states, inputs, "failed" in traced
        x = ca.SX.sym("x", len(states))
        u, previous = ca.SX.sym("u", len(inputs)), ca.SX.sym("previous", len(inputs))
        p = ca.SX.sym("p", parameters.size)
        named = parameters.split(p)

        def given(name: str, default: Expression = 0) -> Expression:
            if name not in traced:
                return ca.SX(default)
            return (
                traced[name](x, named) if name.startswith("terminal") else traced[name](x, u, named)
            )

        def function(name: str, arguments: list[Expression], *values: Expression) -> ca.Function:
            return ca.Function(name, arguments, [ca.densify(ca.SX(v)) for v in values])

        def rows_of(name: str, kind: Kind) -> Rows:
            return (
                constraints.given_rows(kind, traced[name], given(name), u) if name in traced else []
            )

        def group(rows: Rows) -> RowGroup:
            on_state, on_input = ([r for r in rows if r[0].on_input is on] for on in (False, True))
            return RowGroup(
                tuple(row for row, _ in (*on_state, *on_input)),
                function("on_state", [x, p], constraints.values(on_state)),
                function("on_input", [x, u, p], constraints.values(on_input)),
            )

        self.rate = function("rate", [x, u, p], given("ode")) if "ode" in traced else None
        self.ode: Ode | None = None
        self.hybrid: Hybrid | None = None
        if self.rate is not None and dt:
            algebraic = [index for index, state in enumerate(states) if state.algebraic]
            rest = np.array([channel.rest for channel in inputs])
            self.ode = Ode(self.rate, algebraic, (start, rest, parameters.at(0)))
            if switches.kinked or "events" in traced:
                levels = ca.SX.sym("levels", len(switches.each))
                both = (switches.frozen or traced["ode"])(x, u, named | {LEVELS: levels})
                rate, arguments = ca.vertsplit(both, [0, x.numel(), both.numel()])
                frozen = function("frozen", [x, u, p, levels], rate, arguments)
                stacked = given("events", ca.SX(0, 1))
                gaps = [when for when, _ in split_events(stacked, x.numel())]
                if located:
                    gaps.append(arguments)
                wrapping = wrapping_events(states, x, ca.vertcat(ca.SX(0, 1), *gaps))
                events = function("events", [x, u, p], ca.vertcat(stacked, wrapping))
                self.hybrid = Hybrid(self.ode, dt, switches.each, frozen, events, located=located)
            if self.hybrid and self.hybrid.loops:
                moved = self.hybrid.advance(integration, x, u, p)
            else:
                integrator, substeps = integration
                moved = integrator.integrate(self.ode.held(u, p), x, dt, substeps)
        else:
            moved = given("step")
        self.advance = function("advance", [x, u, p], moved)
        pairs = list(zip(ca.vertsplit(x), states, strict=True))
        self.wrap = function("wrap", [x], ca.vertcat(*(_wrap(*pair) for pair in pairs)))
        self.saturate = function("saturate", [x], ca.vertcat(*(_clip(*pair) for pair in pairs)))

        rows = constraints.limit_rows(states, x)
        rows += rows_of("constraints", "constraint") + rows_of("equalities", "equality")
        self.groups = self.hard, self.guards, self.terminal, self.soft = (
            group([pair for pair in rows if pair[0].name not in penalties]),
            group(constraints.guard_rows(given("failed"), u)),
            group(rows_of("terminal_constraints", "terminal constraint")),
            group([pair for pair in rows if pair[0].name in penalties]),
        )
        self.state_constraints = self.hard.on_state

        penalty = constraints.penalty(rows, penalties)
        reward = given("reward") - given("cost") - penalty
        for index, channel in enumerate(inputs):
            reward -= channel.change_cost * (u[index] - previous[index]) ** 2
        self.reward = function("reward", [x, u, previous, p], reward)
        self.penalty = function("penalty", [x, u, p], penalty)
        self.terminal_reward = function("terminal_reward", [x, p], -given("terminal_cost"))
        ends, fails = given("terminated") != 0, given("failed") != 0
        ends = ca.logic_or(ends, fails) if self.can_fail else ends
        self.terminated = function("terminated", [x, u, p], ends)
        self.failed = function("failed", [x, u, p], fails)
        self.transition = function("transition", [x, u, previous, p], self.settle(moved), reward)

    def consistent(self, x: Array, p: Array | None = None) -> Array:
        """A first state, with its algebraic states solved for while the inputs rest."""
        if self.ode is None or not self.ode.algebraic:
            return x
        _, rest, nominal = self.ode.usual
        solved: Array = self.ode.consistent(x, rest, nominal if p is None else p).full()[:, 0]
        if not np.isfinite(solved).all():
            names = [self.states[n].name for n in self.ode.algebraic]
            raise ValueError(
                f"Newton's method finds no values of the algebraic states {names} from the start "
                f"{x.tolist()}, with the inputs at rest: give a better guess of them in the start"
            )
        return solved

    def settle(self, moved: Expression) -> Expression:
        """Where a step has led, wrapped and then clipped to its stops."""
        return self.saturate(self.wrap(moved))


def positive_part(value: Expression) -> Expression:
    """max(value, 0), except that NaN stays NaN."""
    return ca.if_else(value <= 0, 0, value)


def short_way(states: Sequence[State], difference: Expression) -> Expression:
    """A `difference` of two points, with its periodic `states` taken the short way round."""
    turns = [state.periodic or (0, 0) for state in states]
    return short_way_round(difference, ca.DM([high - low for low, high in turns]))


def short_way_round(difference: Expression, periods: Expression) -> Expression:
    """The same for rows with these `periods`, of which 0 stands for none."""
    rows = ca.vertsplit(difference)
    for index, period in enumerate(ca.vertsplit(periods)):
        if not period.is_zero():
            rows[index] -= period * ca.floor(rows[index] / period + 0.5)
    return ca.vertcat(*rows)


def _wrap(value: Expression, state: State) -> Expression:
    if not state.periodic:
        return value
    low, high = state.periodic
    value = value - (high - low) * ca.floor((value - low) * (1 / (high - low)))
    # Rounding can leave the result just outside [low, high).
    value = ca.if_else(value < low, value + (high - low), value)
    return ca.if_else(value >= high, low, value)


def _clip(value: Expression, state: State) -> Expression:
    low, high = state.saturate or (-math.inf, math.inf)
    if low > -math.inf:
        value = ca.if_else(value < low, low, value)
    if high < math.inf:
        value = ca.if_else(value > high, high, value)
    return value
