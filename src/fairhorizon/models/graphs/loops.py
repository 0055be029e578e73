"""Loops in an SX graph, so that its size follows the loop's body and not how often that runs.

SX has no loops, but it has calls. So a loop is a function, known by its name, that calls its body
(carried, fixed) -> carried so many times in a row. CasADi evaluates and differentiates that as it
stands, and the code generator writes it as a loop. `each` is for turns that are independent.
"""

from collections.abc import Sequence

import casadi as ca

from fairhorizon.models.graphs.rewriting import instructions
from fairhorizon.models.tracing import Expression

EACH = "fh_each"
REPEAT = "fh_repeat"
UNTIL = "fh_until"
"""A loop whose last carried value says that it is done. The body must then change nothing."""


def loop(
    name: str, carried: Expression, fixed: Expression, result: Expression, times: int
) -> ca.Function:
    """(carried, fixed) -> what `times` turns leave, where `result` is what one turn does."""
    options = {"never_inline": True, "cse": True}
    body = ca.Function("fh_body", [carried, fixed], [ca.densify(result)], options)
    turn = _unless_done(body) if name == UNTIL else body
    value = carried
    for _ in range(times):
        value = turn(value, fixed)
    return ca.Function(name, [carried, fixed], [value], {"never_inline": True})


def _unless_done(body: ca.Function) -> ca.Function:
    """`body`, which CasADi skips once the loop is done. An SX `if_else` would evaluate it."""
    carried, fixed = body.mx_in()
    same = ca.Function("same", [carried, fixed], [carried])
    either = ca.Function.if_else("either", same, body)
    result = either(carried[-1], carried, fixed)
    return ca.Function("fh_turn", [carried, fixed], [result], {"never_inline": True})


def body_of(function: ca.Function) -> tuple[ca.Function, int]:
    """The body of a `loop`, and how many turns it has."""
    turns = [each.callee for each in instructions(function) if each.callee]
    if function.name() == REPEAT:
        return turns[0], len(turns)
    (either,) = turns[0].find_functions(0)
    return next(f for f in either.find_functions(0) if f.name() == "fh_body"), len(turns)


def each(
    parts: Sequence[Expression], fixed: Sequence[Expression], result: Expression, times: int
) -> ca.Function:
    """(*wholes, *fixed) -> `result` for each of so many `parts` of the wholes, stacked."""
    options = {"never_inline": times > 1, "cse": True}
    body = ca.Function("fh_body", [*parts, *fixed], [ca.densify(result)], options)
    if times == 1:
        return body
    wholes = [ca.MX.sym("whole", times * part.numel()) for part in parts]
    same = body.mx_in()[len(parts) :]
    turns = zip(*(ca.vertsplit_n(whole, times) for whole in wholes), strict=True)
    stacked = ca.vertcat(*(body(*turn, *same) for turn in turns))
    return ca.Function(EACH, [*wholes, *same], [stacked], {"never_inline": True})


def has_loops(function: ca.Function) -> bool:
    """Whether it calls a loop."""
    return any(callee.name() in (EACH, REPEAT, UNTIL) for callee in function.find_functions())
