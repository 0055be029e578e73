"""What a plan's inputs do to the constraints of the true problem, step by step."""

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.codegen.kernel import PAD, Kernel
from fairhorizon.codegen.searches.calls import evaluate
from fairhorizon.codegen.searches.jit import jit
from fairhorizon.controller import Situation
from fairhorizon.models.black_box import failures
from fairhorizon.models.problem import Problem, per_problem
from fairhorizon.models.stage import FEASIBLE


def violations(problem: Problem, now: Situation, inputs: Array) -> Array:
    """The violation of each step under the rows of `inputs`; 0 for a step that keeps everything."""
    steps = now.within(len(inputs))
    x, u, p, found = (
        np.zeros((rows, steps + 1 + PAD))
        for rows in (len(now.state), inputs.shape[1], problem.parameters.size, 3)
    )
    x[:, 0], u[:, 0], u[:, 1 : steps + 1] = now.state, now.previous_input, inputs[:steps].T
    p[:, : steps + 1] = now.parameters.forecast(now.step, steps + 1).T
    _roll_out(step_kernel(problem).address, steps, steps == now.left, x, u, p, found)
    failures.raise_kept()
    return found[0, :steps]


@per_problem
def step_kernel(problem: Problem) -> Kernel:
    """(x, u, previous, p, next p) -> the next state, and (violation, ended, terminal violation)."""
    x, u, previous, p = problem.equations.transition.sx_in()
    next_p, weights = ca.SX.sym("next_p", p.numel()), ca.DM(problem.weights)
    step = problem.stage.step(x, u, previous, p, next_p, weights)
    _, _, ending = problem.stage.ending(step.following, next_p, weights)
    results = [step.following, ca.vertcat(step.violation, step.ended, ending)]
    return Kernel(ca.Function("step", [x, u, previous, p, next_p], results))


@jit
def _roll_out(
    address: int, steps: int, last: bool, x: Array, u: Array, p: Array, found: Array
) -> None:
    """The tables have a column for each step. With `last`, the problem ends after these steps."""
    for k in range(steps):
        given = x[:, k:], u[:, k + 1 :], u[:, k:], p[:, k:], p[:, k + 1 :]
        evaluate(address, 1, (*given, x[:, k + 1 :], found[:, k:]))
        ended = found[1, k]
        if last and k == steps - 1 and not ended:
            found[0, k] += found[2, k]
        if found[0, k] <= FEASIBLE:
            found[0, k] = 0
        found[0, k + 1 :] = 0  # The kernel has written a whole vector of columns.
        if ended:
            break
