"""Typical sizes of a problem's numbers, so that one set of tolerances serves any units."""

import math
from typing import TYPE_CHECKING

import casadi as ca
import numpy as np

from fairhorizon.checks import Array

if TYPE_CHECKING:
    from fairhorizon.models.problem import Problem

_SAMPLES = 64


def state_ranges(problem: "Problem") -> Array:
    """Rows low and high: each state's region, or else a guess from its start and its limit."""
    ranges = []
    for state, start in zip(problem.states, problem.start, strict=True):
        limit = max((abs(end) for end in state.limits or () if math.isfinite(end)), default=0)
        reach = max(abs(start), min(limit or 1, 1))
        ranges.append(state.region or (start - reach, start + reach))
    return np.transpose(ranges)


def samples(problem: "Problem") -> tuple[Array, Array, ca.DM]:
    """Random states and inputs as columns, the same in every run; and the first parameters."""
    (low, high), random = state_ranges(problem), np.random.default_rng(0)
    x = random.uniform(low, high, (_SAMPLES, len(low))).T
    u = random.uniform(problem.low, problem.high, (_SAMPLES, len(problem.low))).T
    return x, u, ca.DM(problem.parameters.at(0))


def spread(values: ca.DM, otherwise: float = 1.0) -> Array:
    """The interquartile range of each row."""
    spreads = []
    for row in values.full():
        finite = row[np.isfinite(row)]
        size = np.ptp(np.percentile(finite, [25, 75])) if finite.size else 0
        spreads.append(size or otherwise)
    return np.array(spreads)


def constraint_spreads(problem: "Problem") -> Array:
    """How much each constraint varies: those on the state, then those with an input."""
    (x, u, p), equations = samples(problem), problem.equations
    rows = equations.state_constraints(x, p), equations.input_constraints(x, u, p)
    return np.concatenate([spread(values) for values in rows])
