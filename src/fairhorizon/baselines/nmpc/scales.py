"""The sizes by which the program's variables, rows and objective are divided."""

from typing import NamedTuple

import numpy as np

from fairhorizon.baselines.nmpc.stages import rate_limited
from fairhorizon.checks import Array
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.columns import remembered


class Scales(NamedTuple):
    """Sizes in the user's units, in the order of a stage's variables and rows."""

    variables: Array
    rows: Array
    reward: float


def scales(problem: Problem) -> Scales:
    """Variables are sized by their ranges; the reward and constraints by how much they vary."""
    low, high = problem.scales.states
    inputs = (problem.high - problem.low) / 2
    node = np.concatenate([(high - low) / 2, inputs[remembered(problem)]])
    rows = [node, problem.scales.rows[: len(problem.stage.rows)], inputs[rate_limited(problem)]]
    return Scales(np.concatenate([node, inputs]), np.concatenate(rows), problem.scales.reward)
