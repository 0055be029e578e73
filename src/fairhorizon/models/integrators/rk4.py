"""The default integrator."""

from fairhorizon.models.integrators.base import RungeKutta


class RK4(RungeKutta):
    """The classical Runge-Kutta method, of order four."""

    name = "rk4"
    a = ((), (0.5,), (0, 0.5), (0, 0, 1))
    b = (1, 2, 2, 1)
