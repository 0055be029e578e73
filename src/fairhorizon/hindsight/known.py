"""The true plant as a model that the engines can plan on.

A plant adds its noise w after a step, but the engines integrate an ode, and know of no such jump.
So the jump is spread over the step. With s going from 0 to 1 in it, z = x + s w follows

    dz/dt = f(z - s w, u) + w / dt,

and ends at x + w. That is a linear change of variables, which a Runge-Kutta method follows exactly.
s is one more state, whose stop takes it back to 0 after each step.
"""

from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from fairhorizon.models.integrators.hybrid.events import split_events
from fairhorizon.models.model import Model
from fairhorizon.models.parameters import Signal
from fairhorizon.models.problem import per_problem
from fairhorizon.models.tracing import Expression, Traced
from fairhorizon.models.variables import Input, State

DISTURBANCE = "disturbance in hindsight"
"""The signal that is added to the state after each step."""

_SHARE = State("share of the step in hindsight", saturate=(-np.inf, 0), span=(-1, 1))


@per_problem
def known_model(model: Model, true: Model, steps: int, disturbed: bool) -> Model:
    """The plant `true`, controlled by way of `model`, for an episode of `steps` with no delay.

    Args:
        disturbed: whether it is to have the signal `DISTURBANCE`.
    """
    known = true.derive(
        inputs=[_usable(*pair) for pair in zip(model.inputs, true.inputs, strict=True)],
        discount=model.discount,
        outputs=None,
        steps=steps,
        finite=true.finite and true.steps == steps,
        delay=0,
    )
    return _disturbed(known) if disturbed else known


@per_problem
def as_scored(model: Model) -> Model:
    """`model` as a finite problem. Terminal terms that were only a guide are left out."""
    if model.finite:
        return model
    return model.derive(finite=True, terminal_cost=None, terminal_constraints=None)


def _usable(sent: Input, received: Input) -> Input:
    """The plant's input, with only the values that the model's input lets the loop send."""
    if sent.values == received.values and received.timed:
        min_on, min_off = max(sent.min_on, received.min_on), max(sent.min_off, received.min_off)
        sent = replace(sent, min_on=min_on, min_off=min_off)
    if sent.values:
        return replace(sent, change_cost=received.change_cost)
    low, high = max(sent.low, received.low), min(sent.high, received.high)
    if sent == received or received.values or low >= high:
        return received
    changes = [each.max_change for each in (sent, received) if each.max_change]
    span = np.clip(sent.region, low, high).tolist()
    return replace(
        received,
        low=low,
        high=high,
        rest=min(max(received.rest, low), high),
        max_change=min(changes, default=None),
        span=span if sent.span and span[0] < span[1] else None,
    )


def _disturbed(model: Model) -> Model:
    size = len(model.states)
    parameters = {DISTURBANCE: Signal(np.zeros((1, size)))}
    w = ca.SX.sym("w", size)
    if model.step:
        arguments = model.step.function.sx_in()
        step = ca.Function("traced", [*arguments, w], [model.step.function(*arguments) + w])
        return model.derive(
            step=Traced(step, (*model.step.reads, DISTURBANCE)), parameters=parameters
        )

    assert model.ode
    assert model.dt
    z, share = ca.SX.sym("z", size), ca.SX.sym("share")
    state = ca.vertcat(z, share)
    changes: dict[str, Any] = {}
    for name, traced in model.traced.items():
        _, *others = traced.function.sx_in()
        function = ca.Function("traced", [state, *others], [traced.function(z, *others)])
        changes[name] = replace(traced, function=function)
    _, *others = model.ode.function.sx_in()
    differential = ca.DM([not each.algebraic for each in model.states])
    rate = model.ode.function(z - share * w, *others) + differential * w / model.dt
    ode = ca.Function("traced", [state, *others, w], [ca.vertcat(rate, 1 / model.dt)])
    changes["ode"] = replace(model.ode, function=ode, reads=(*model.ode.reads, DISTURBANCE))
    if model.events:
        changes["events"] = _disturbed_events(model.events, z, share, w)
    longer = model.derive(
        states=[*model.states, _SHARE], start=[*model.start, 0], parameters=parameters, **changes
    )
    return longer.amended(
        state_ranges=np.column_stack([model.scales.states, [-1, 1]]),
        motion=np.vstack([model.resolution.motion, [1.0]]),
        visited=np.column_stack([model.resolution.visited, [0, 0]]),
    )


def _disturbed_events(events: Traced, z: Expression, share: Expression, w: Expression) -> Traced:
    """The `events` of the undisturbed state, which is z less the `share` of w that is in it."""
    _, *others = events.function.sx_in()
    x, parts = z - share * w, []
    for when, then in split_events(events.function(x, *others), z.numel()):
        parts += [when, z + (then - x), share]
    function = ca.Function("traced", [ca.vertcat(z, share), *others, w], [ca.vertcat(*parts)])
    return replace(events, function=function, reads=(*events.reads, DISTURBANCE))
