"""Loops in an SX graph, so that its size follows the loop's body and not how often that runs.

SX has no loops, but it has calls. So a loop is a function, known by its name, that calls its body
(carried, fixed) -> carried so many times in a row. CasADi evaluates and differentiates that as it
stands, and the code generator writes it as a loop.
"""

import casadi as ca

from fairhorizon.models.tracing import Expression

REPEAT = "fh_repeat"
UNTIL = "fh_until"
"""A loop whose last carried value says that it is done. The body must then change nothing."""


def loop(
    name: str, carried: Expression, fixed: Expression, result: Expression, times: int
) -> ca.Function:
    """(carried, fixed) -> what `times` turns leave, where `result` is what one turn does."""
    options = {"never_inline": True, "cse": True}
    body = ca.Function("fh_body", [carried, fixed], [ca.densify(result)], options)
    value = carried
    for _ in range(times):
        value = body(value, fixed)
    return ca.Function(name, [carried, fixed], [value], {"never_inline": True})
