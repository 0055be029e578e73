"""A step of iLQR's forward pass, as a CasADi graph.

A trial follows a candidate's path (z, u) with its feed-forward k and its feedback K:

    trial u = the allowed input nearest to  u + step size * k + K (trial z - z) + kick

A step of a *path* is a rollout's column, the two sums below, and the input that is applied there.
"""

import casadi as ca

from fairhorizon.models.equations import short_way
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.columns import WEIGHT, carry, node_of
from fairhorizon.solvers.ilqr.backward import AffinePolicy, finite
from fairhorizon.solvers.ilqr.lagrangian import BACK_OFF, RHO, STEP_SIZE, lagrangian

# After the column come the discounted sum of `Penalty.cost`, and the largest `Penalty.residual`.
ADDED_COST, RESIDUAL, INPUT = range(3)


def forward(problem: Problem) -> ca.Function:
    """(column and sums, path, policy, kick, settings, clock, context) -> (the next ones, u)."""
    terms, stage = lagrangian(problem), problem.stage
    column, settings, rows = terms.column, terms.settings, terms.column.numel()
    sums, kick = ca.SX.sym("sums", INPUT), ca.SX.sym("kick", terms.u.numel())
    path, policy = ca.SX.sym("path", rows + INPUT + kick.numel()), AffinePolicy.symbols(terms)

    error = short_way(problem.states, terms.node - node_of(problem, path))
    wanted = path[rows + INPUT :] + settings[STEP_SIZE] * policy.feed_forward + kick
    u = stage.admit(wanted + finite(policy.feedback @ error), stage.split(terms.node)[1])
    after, step = carry(problem, column, u, terms.context)

    penalty = terms.penalty(policy.multipliers, settings[RHO], settings[BACK_OFF])
    cost, residual = ca.substitute(
        [penalty.cost, penalty.residual],
        [terms.u, terms.following],
        [u, stage.node(step.following, u)],
    )
    after = ca.vertcat(
        after, sums[ADDED_COST] + column[WEIGHT] * cost, ca.fmax(sums[RESIDUAL], residual)
    )
    given = ca.vertcat(column, sums), path, policy.stacked, kick, settings, terms.clock
    return ca.Function("forward", [*given, terms.context.stacked], [after, u])
