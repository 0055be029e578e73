"""The sizes by which the program's variables, rows and objective are divided."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.stages import rate_limited
from fairhorizon.checks import Array
from fairhorizon.models.problem import Problem
from fairhorizon.models.sizes import constraint_spreads, samples, spread, state_ranges
from fairhorizon.solvers.columns import remembered


class Scales(NamedTuple):
    """Sizes in the user's units, in the order of a stage's variables and rows."""

    variables: Array
    rows: Array
    reward: float


def scales(problem: Problem) -> Scales:
    """Variables are sized by their ranges; the reward and constraints by how much they vary."""
    (low, high), (x, u, p), equations = state_ranges(problem), samples(problem), problem.equations
    reward = equations.reward(x, u, ca.DM(problem.rest), p)
    inputs = (problem.high - problem.low) / 2
    node = np.concatenate([(high - low) / 2, inputs[remembered(problem)]])
    rows = [node, constraint_spreads(problem), inputs[rate_limited(problem)]]
    size = spread(reward, otherwise=spread(equations.terminal_reward(x, p))[0])[0]
    return Scales(np.concatenate([node, inputs]), np.concatenate(rows), float(size))
