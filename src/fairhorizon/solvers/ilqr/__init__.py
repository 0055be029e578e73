"""Constrained iterative LQR on many input sequences at once, each *candidate* in a SIMD lane.

For each candidate it finds a local solution of

    minimise    sum(discount**k * cost(z[k], u[k])) + discount**N * terminal cost(z[N])
    subject to  z[k + 1] = f(z[k], u[k]),  u[k] allowed after u[k - 1],  g(z[k], u[k]) <= 0,

where z is the `Stage`'s node. The inputs' bounds are kept exactly, by a box QP at each step (Tassa
et al. 2014). The rows g go into an augmented Lagrangian, whose multipliers are carried from one
plan to the next. Where they cannot be kept, it minimises the `Stage`'s violation.

One step of each pass is a CasADi graph, compiled to a kernel:

    lagrangian.py   the rows, their multipliers, and what they add to the cost
    forward.py      a step of a rollout with feedback
    backward.py     a step of the Riccati recursion; box_qp.py is its QP

The loops over steps, iterations and candidates are compiled once for all problems, by numba:

    candidates.py   the storage, and the two passes over the horizon
    iteration.py    the line search, and when multipliers and penalty parameters change
    starts.py       which candidates stay, and what replaces the others
    search.py       how one plan spends its budget

controller.py joins the two for one problem. finisher.py runs NMPC's solver beside it, with the part
of the budget that shares.py gives it.
"""
