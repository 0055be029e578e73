"""One step of a problem, in the form that every rollout-based method uses.

The method's state is the plant's, followed by each previous input that matters. Its *action* has
one number in [-1, 1] for each input, spanning the values that the input may take next: so a box
of actions respects `max_change`, and 0 is exactly the centre.
"""

from typing import NamedTuple

import casadi as ca

from fairhorizon.models.equations import positive_part
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression
from fairhorizon.models.variables import Input

# A rollout carries a column with these rows. After the state come its value with the terminal
# reward, if the problem has one, and its summed violation, if it has constraints.
VALUE, WEIGHT, REWARD, STATE = range(4)


class Stage(NamedTuple):
    """Symbols, and expressions of them.

    Attributes:
        context: the discount, the parameters at this step, and those at the next.
        final: the terminal reward at the following state.
        constraints: g <= 0, for this step and the following state, in `constraint_units`.
        ended: 1 if the episode ends with this step.
    """

    state: Expression
    action: Expression
    context: Expression
    following: Expression
    reward: Expression
    final: Expression
    constraints: Expression
    ended: Expression


def remembered(problem: Problem) -> list[int]:
    """The inputs whose previous value is part of the method's state."""
    return [index for index, channel in enumerate(problem.inputs) if channel.remembered]


def stage(problem: Problem) -> Stage:
    """Trace one step of `problem`."""
    equations, kept, size = problem.equations, remembered(problem), problem.parameters.size
    states = len(problem.states)
    state, action = ca.SX.sym("z", states + len(kept)), ca.SX.sym("a", len(problem.inputs))
    context = ca.SX.sym("context", 1 + 2 * size)
    _, p, next_p = ca.vertsplit(context, [0, 1, 1 + size, 1 + 2 * size])
    x, previous = state[:states], ca.SX(problem.rest.tolist())
    for row, index in enumerate(kept, states):
        previous[index] = state[row]
    u = ca.vertcat(*map(_input, problem.inputs, ca.vertsplit(action), ca.vertsplit(previous)))
    moved, reward = equations.transition(x, u, previous, p)
    g = ca.vertcat(equations.state_constraints(moved, next_p), equations.input_constraints(x, u, p))
    g /= problem.constraint_units
    following = ca.vertcat(moved, *(u[index] for index in kept))
    final, ended = equations.terminal_reward(moved, next_p), equations.terminated(x, u, p)
    return Stage(state, action, context, following, reward, final, g, ended)


def carrying(problem: Problem) -> ca.Function:
    """(column, action, context) -> the rollout's column one step later.

    A rollout that meets NaN or infinity gets value -inf and violation inf from there on, so it
    loses. One that has ended gets weight 0, and stands still.
    """
    step = stage(problem)
    before, after = carried(problem, step)
    return ca.Function("carrying", [before, step.action, step.context], [after])


def carried(problem: Problem, step: Stage) -> tuple[Expression, Expression]:
    """The symbols of a rollout's column before `step`, and the column after it."""
    value, weight, unused = ca.SX.sym("value"), ca.SX.sym("weight"), ca.SX.sym("unused")
    violation = ca.SX.sym("violation", int(problem.constrained))
    following, reward = step.following, step.reward
    excess = ca.sum1(positive_part(step.constraints))
    next_weight = weight * step.context[0] * (1 - step.ended)
    final = next_weight * step.final
    if problem.terminated:
        following = ca.if_else(weight > 0, following, step.state)
        reward, excess = ca.if_else(weight > 0, reward, 0), ca.if_else(weight > 0, excess, 0)
        final = ca.if_else(next_weight > 0, final, 0)
    total = value + weight * reward
    finite = ca.fabs(total + excess + ca.sum1(following)) < ca.inf
    total = ca.if_else(finite, total, -ca.inf)
    before, after = [value, weight, unused, step.state], [total, next_weight, reward, following]
    if problem.terminal_cost:
        before.append(ca.SX.sym("unused"))
        after.append(ca.if_else(ca.fabs(total + final) < ca.inf, total + final, -ca.inf))
    if problem.constrained:
        before.append(violation)
        after.append(ca.if_else(finite, violation + excess, ca.inf))
    return ca.vertcat(*before), ca.vertcat(*after)


def _input(channel: Input, action: Expression, previous: Expression) -> Expression:
    low, high = channel.low, channel.high
    if channel.max_change:
        centre = ca.fmin(ca.fmax(previous, low), high)
        low = ca.fmax(low, centre - channel.max_change)
        high = ca.fmin(high, centre + channel.max_change)
    return 0.5 * (low + high) + 0.5 * (high - low) * action
