"""SOPC with derivatives and memory: a tree and random starts find basins, iLQR and SQP the points.

A plan is `solvers.ilqr.search` with three additions. SOPC's answer is one of the first candidates,
so no plan is worse than it. Between iterations each candidate tries a random change of one input,
which crosses the deadzones and switches that derivatives cannot see. And NMPC's solver runs beside
them: see `finisher`. `shares` divides the budget.

With discrete inputs the tree splits over their values, while the rest plans them relaxed. Both
answers are then starts of the local search in `solvers.rounding`.
"""

from fairhorizon.planners.refined.method import RefinedSOPC

__all__ = ["RefinedSOPC"]
