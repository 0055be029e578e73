"""A problem's equations as CasADi functions, in the pieces from which methods are built."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import casadi as ca

from fairhorizon.models.tracing import Equation, Expression, Traced
from fairhorizon.models.variables import Input, State

MOST_SUBSTEPS = 4096


class Equations:
    """SX functions of the state `x`, input `u`, `previous` input and stacked parameters `p`.

    Attributes:
        rate: (x, u, p) -> dx/dt, or None for a discrete plant.
        advance: (x, u, p) -> the next state, before it is wrapped and saturated.
        wrap: x -> x with its periodic states wrapped.
        saturate: x -> x clipped to its stops. NaN stays NaN, so that a blown-up rollout loses.
        reward: (x, u, previous, p) -> the reward, with the cost of changing the input.
        state_constraints: (x, p) -> g: the limits, and the constraints that involve no input.
            A step answers for these at the state it leads to.
        input_constraints: (x, u, p) -> g: the other constraints.
        terminated: (x, u, p) -> 1 if the episode ends with this step, else 0.
        terminal_reward: (x, p) -> minus the terminal cost, or 0.
        transition: (x, u, previous, p) -> (next state, reward).
        excess: (x, u, p, next state, next p) -> by how much each constraint is broken, or 0.
    """

    def __init__(
        self,
        states: Sequence[State],
        inputs: Sequence[Input],
        parameters: Mapping[str, int],
        traced: Mapping[str, Traced],
        dt: float | None,
        substeps: int,
    ) -> None:
        x, following = ca.SX.sym("x", len(states)), ca.SX.sym("next", len(states))
        u, previous = ca.SX.sym("u", len(inputs)), ca.SX.sym("previous", len(inputs))
        offsets = [0, *accumulate(parameters.values())]
        p, next_p = ca.SX.sym("p", offsets[-1]), ca.SX.sym("next_p", offsets[-1])
        named = dict(zip(parameters, ca.vertsplit(p, offsets), strict=True))

        def given(name: str, default: Expression) -> Expression:
            return traced[name](x, u, named) if name in traced else default

        def function(name: str, arguments: list[Expression], *values: Expression) -> ca.Function:
            return ca.Function(name, arguments, [ca.densify(ca.SX(v)) for v in values])

        self.rate = function("rate", [x, u, p], given("ode", None)) if "ode" in traced else None
        if "ode" in traced and dt:
            moved = runge_kutta(lambda at: traced["ode"](at, u, named), x, dt, substeps)
        else:
            moved = given("step", None)
        self.advance = function("advance", [x, u, p], moved)
        pairs = list(zip(ca.vertsplit(x), states, strict=True))
        self.wrap = function("wrap", [x], ca.vertcat(*(_wrap(*pair) for pair in pairs)))
        self.saturate = function("saturate", [x], ca.vertcat(*(_clip(*pair) for pair in pairs)))

        reward = given("reward", 0) - given("cost", 0)
        for index, channel in enumerate(inputs):
            reward -= channel.change_cost * (u[index] - previous[index]) ** 2
        self.reward = function("reward", [x, u, previous, p], reward)
        final = traced["terminal_cost"](x, named) if "terminal_cost" in traced else 0
        self.terminal_reward = function("terminal_reward", [x, p], -final)
        self.terminated = function("terminated", [x, u, p], given("terminated", 0) != 0)

        rows = ca.vertsplit(given("constraints", ca.SX(0, 1)))
        on_state = [row for pair in pairs for row in _limits(*pair)]
        on_state += [row for row in rows if not ca.depends_on(row, u)]
        on_input = ca.vertcat(*(row for row in rows if ca.depends_on(row, u)))
        self.state_constraints = function("state_constraints", [x, p], ca.vertcat(*on_state))
        self.input_constraints = function("input_constraints", [x, u, p], on_input)
        g = ca.vertcat(self.state_constraints(following, next_p), on_input)
        self.excess = function("excess", [x, u, p, following, next_p], positive_part(g))

        settled = self.saturate(self.wrap(moved))
        self.transition = function("transition", [x, u, previous, p], settled, reward)


def runge_kutta(rate: Equation, x: Expression, duration: float, substeps: int) -> Expression:
    """Integrate dx/dt = rate(x) by the classical fourth-order method."""
    h = duration / substeps
    for _ in range(substeps):
        k1 = rate(x)
        k2 = rate(x + h / 2 * k1)
        k3 = rate(x + h / 2 * k2)
        k4 = rate(x + h * k3)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


def positive_part(value: Expression) -> Expression:
    """max(value, 0), except that NaN stays NaN."""
    return ca.if_else(value <= 0, 0, value)


def short_way(states: Sequence[State], difference: Expression) -> Expression:
    """A `difference` of two points, with its periodic `states` taken the short way round."""
    rows = ca.vertsplit(difference)
    for index, state in enumerate(states):
        if state.periodic:
            period = state.periodic[1] - state.periodic[0]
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


def _limits(value: Expression, state: State) -> list[Expression]:
    low, high = state.limits or (-math.inf, math.inf)
    return [row for row, end in ((low - value, low), (value - high, high)) if math.isfinite(end)]
