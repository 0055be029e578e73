"""Typical sizes of a problem's numbers, so that one set of tolerances serves every plant."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.stages import rate_limited, remembered
from fairhorizon.checks import Array
from fairhorizon.models.problem import Problem

_SAMPLES = 64


class Scales(NamedTuple):
    """Sizes in the user's units, in the order of a stage's variables and rows."""

    variables: Array
    rows: Array
    reward: float


def scales(problem: Problem) -> Scales:
    """Variables are sized by their ranges; the reward and constraints by how much they vary."""
    regions = [
        state.region or (start - max(1, abs(start)), start + max(1, abs(start)))
        for state, start in zip(problem.states, problem.start, strict=True)
    ]
    low, high = np.transpose(regions)
    random = np.random.default_rng(0)
    x = random.uniform(low, high, (_SAMPLES, len(low))).T
    u = random.uniform(problem.low, problem.high, (_SAMPLES, len(problem.low))).T
    equations, p = problem.equations, ca.DM(problem.parameters.at(0))
    reward = equations.reward(x, u, ca.DM(problem.rest), p)
    inputs = (problem.high - problem.low) / 2
    node = np.concatenate([(high - low) / 2, inputs[remembered(problem)]])
    rows = [
        node,
        _spread(equations.state_constraints(x, p)),
        _spread(equations.input_constraints(x, u, p)),
        inputs[rate_limited(problem)],
    ]
    size = _spread(reward, otherwise=_spread(equations.terminal_reward(x, p))[0])[0]
    return Scales(np.concatenate([node, inputs]), np.concatenate(rows), float(size))


def _spread(samples: ca.DM, otherwise: float = 1.0) -> Array:
    """The interquartile range of each row."""
    spreads = []
    for row in samples.full():
        finite = row[np.isfinite(row)]
        spread = np.ptp(np.percentile(finite, [25, 75])) if finite.size else 0
        spreads.append(spread or otherwise)
    return np.array(spreads)
