"""Ways to turn a differential equation into a step."""

from fairhorizon.models.integrators.base import DiagonallyImplicit, Integrator, RungeKutta
from fairhorizon.models.integrators.implicit import Implicit
from fairhorizon.models.integrators.rk4 import RK4

INTEGRATORS: dict[str, Integrator] = {each.name: each for each in (RK4(), Implicit())}
"""The built-in integrators, by the names that `Problem(integrator=)` takes."""

__all__ = ["INTEGRATORS", "RK4", "DiagonallyImplicit", "Implicit", "Integrator", "RungeKutta"]
