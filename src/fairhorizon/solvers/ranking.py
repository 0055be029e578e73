"""Which of two plans is the better: the one order that every search uses.

The plan with less violation is better, and of two with the same, the one with more value.
Violations are counted in whole multiples of `TOLERANCE`. A solver leaves a constraint broken by a
little, and that must not count for more than any value. Whole multiples keep the order
transitive, which a tolerance on differences would not, so heaps and sorts can rely on it.
"""

import numpy as np

from fairhorizon.codegen.searches.jit import inline
from fairhorizon.models.stage import FEASIBLE

TOLERANCE = FEASIBLE / 2
"""A search makes use of what it is allowed, so it is allowed less than the plant forgives."""


@inline
def feasible(violation: float) -> bool:
    """Whether a plan with this violation ranks as one with none."""
    return violation < TOLERANCE


@inline
def same_violation(violation: float, other: float) -> bool:
    """Whether two plans' violations leave it to their values which is better."""
    if violation == other:  # as they always are without constraints
        return True
    return bool(np.floor(violation / TOLERANCE) == np.floor(other / TOLERANCE))


@inline
def better(value: float, violation: float, other_value: float, other_violation: float) -> bool:
    """Whether a plan with this value and violation beats the other."""
    if same_violation(violation, other_violation):
        return value > other_value
    return violation < other_violation
