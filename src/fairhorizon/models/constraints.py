"""A problem's limits, constraints and equalities, as named rows of the one form g <= 0."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import casadi as ca

from fairhorizon.models.tracing import Expression, Traced
from fairhorizon.models.variables import State

FAILED = "failed"
"""The name under which the problem's `failed` is reported."""

Kind: TypeAlias = Literal["limit", "constraint", "equality", "terminal constraint", "guard"]


class Row(NamedTuple):
    """One inequality g <= 0. An equality h = 0 is two in succession: h, and then -h.

    Attributes:
        name: of the constraint, which may have several rows. Limits go by their state's name.
        on_input: whether g involves an input. If so, a step answers for it at the state before
            the step, and otherwise at the state that it leads to.
    """

    name: str
    kind: Kind
    on_input: bool


Rows: TypeAlias = list[tuple[Row, Expression]]
"""Each row with its g."""


def limit_rows(states: Sequence[State], x: Expression) -> Rows:
    """A row for each finite end of the states' `limits`."""
    return [
        (Row(state.name, "limit", False), sign * (x[index] - end))
        for index, state in enumerate(states)
        for sign, end in zip((-1, 1), state.limits or (), strict=False)
        if math.isfinite(end)
    ]


def given_rows(kind: Kind, traced: Traced, values: Expression, u: Expression) -> Rows:
    """The rows of an equation that the user gave, whose result is `values`."""
    return [
        (Row(name, kind, bool(ca.depends_on(g, u))), sign * g)
        for name, g in zip(row_names(kind, traced), ca.vertsplit(values), strict=True)
        for sign in ((1, -1) if kind == "equality" else (1,))
    ]


def row_names(kind: Kind, traced: Traced) -> Sequence[str]:
    """The name of each value that an equation returns: its key, or else as "constraint 1"."""
    return traced.names or [f"{kind} {n + 1}" for n in range(traced.function.numel_out(0))]


def guard_rows(failed: Expression, u: Expression) -> Rows:
    """Rows that keep the comparison `failed` false, for methods that need a gradient to follow."""
    return [(Row(FAILED, "guard", bool(ca.depends_on(g, u))), g) for g in keeping(failed, False)]


def keeping(condition: Expression, wanted: bool) -> Iterator[Expression]:
    """Values that are all negative only where `condition` is as `wanted`."""
    operation = condition.op()
    if operation in (ca.OP_LT, ca.OP_LE):
        yield (1 if wanted else -1) * (condition.dep(0) - condition.dep(1))
    elif operation == ca.OP_NOT:
        yield from keeping(condition.dep(0), not wanted)
    elif operation in (ca.OP_AND, ca.OP_OR):
        first, second = (list(keeping(condition.dep(side), wanted)) for side in (0, 1))
        if (operation == ca.OP_AND) == wanted:  # Both sides must be as wanted.
            yield from (*first, *second)
        elif first and second:  # Either will do.
            yield ca.fmin(ca.mmax(ca.vertcat(*first)), ca.mmax(ca.vertcat(*second)))


def penalty(rows: Rows, weights: Mapping[str, float]) -> Expression:
    """The cost of the soft rows: weight x excess, summed."""
    return sum(weights[row.name] * ca.fmax(g, 0) for row, g in rows if row.name in weights)


def values(rows: Rows) -> Expression:
    """The rows' g, as a column."""
    return ca.vertcat(ca.SX(0, 1), *(g for _, g in rows))
