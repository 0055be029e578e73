"""The order of outcomes that every search uses."""

from fairhorizon.codegen.searches.jit import inline


@inline
def better(value: float, violation: float, other_value: float, other_violation: float) -> bool:
    """Whether an outcome beats another: less violation, then more value."""
    if violation != other_violation:
        return violation < other_violation
    return value > other_value
