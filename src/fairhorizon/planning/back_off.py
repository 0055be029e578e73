"""A model whose limits lie further in, by amounts that are parameters.

`Problem.tightened` writes its amounts into the equations. Here they are data, so that tuning can
try many and compile once.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.models.constraints import Kind, row_names
from fairhorizon.models.model import Model
from fairhorizon.models.tracing import Expression, Traced

AMOUNTS = "back-off amounts"
"""The parameter, which has a value for each of `movable`."""

BackOff = float | Mapping[str, float]


def checked_back_off(given: object) -> BackOff:
    """A share of each constraint's size, or name -> amount."""
    if isinstance(given, Mapping):
        return {name: checks.number(f"back_off of {name!r}", by, 0) for name, by in given.items()}
    return checks.number("back_off", given, 0, 1)


def movable(model: Model) -> list[str]:
    """The names of the hard inequalities that are scored."""
    rows = (*model.stage.rows, *(model.stage.terminal_rows if model.finite else ()))
    return list(dict.fromkeys(row.name for row in rows if row.kind != "equality"))


def amounts(model: Model, back_off: BackOff) -> Array:
    """The value of `AMOUNTS`, in each constraint's own unit."""
    names = movable(model)
    if not isinstance(back_off, Mapping):
        return np.array([back_off * model.scales.constraints[name] for name in names])
    for name in back_off:
        if name not in names:
            raise ValueError(f"back_off has {name!r}, which is no hard limit: there are {names}")
    for state in model.states:
        state.tightened(back_off.get(state.name, 0))  # Raises if that leaves nothing.
    return np.array([back_off.get(name, 0.0) for name in names])


def backed_off(model: Model) -> Model:
    """`model` with `AMOUNTS` added to each g <= 0. Hard limits become constraints for that."""
    names = movable(model)

    def moved(kind: Kind, traced: Traced, values: Expression, p: Any) -> dict[str, Expression]:
        rows: dict[str, list[Expression]] = {}
        for name, g in zip(row_names(kind, traced), ca.vertsplit(values), strict=True):
            amount = p[AMOUNTS][names.index(name)] if name in names else 0
            rows.setdefault(name, []).append(g + amount)
        return rows

    def constraints(x: Expression, u: Expression, p: Any) -> dict[str, Expression]:
        rows = {}
        for index, state in enumerate(model.states):
            if state.limits and state.name in names:
                amount = p[AMOUNTS][names.index(state.name)]
                low, high = state.limits
                if low > -math.inf:
                    rows[f"lower limit of {state.name}"] = low - x[index] + amount
                if high < math.inf:
                    rows[f"upper limit of {state.name}"] = x[index] - high + amount
        given = model.traced.get("constraints")
        if given:
            rows |= moved("constraint", given, given(x, u, p), p)
        return rows

    changes: dict[str, Any] = {"parameters": {AMOUNTS: np.zeros(len(names))}}
    changes["states"] = [replace(s, limits=None) if s.name in names else s for s in model.states]
    if any(row.kind != "equality" for row in model.stage.rows):
        changes["constraints"] = constraints
    terminal = model.traced.get("terminal_constraints")
    if terminal and model.finite:
        changes["terminal_constraints"] = lambda x, p: moved(
            "terminal constraint", terminal, terminal(x, p), p
        )
    return model.derive(**changes)
