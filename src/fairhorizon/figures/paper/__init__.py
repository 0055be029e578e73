"""The experiments and figures of Busoniu, Páll and Munos, and a verdict on each of its claims.

A figure is a module with `measure(quick)`, which returns a table, and `plot(table)`. It may also
have `claims(table)`, a `summary(table)` in a few sentences, and `animate(table, path)`.
"""

from fairhorizon.figures.paper.folder import FIGURES, run

__all__ = ["FIGURES", "run"]
