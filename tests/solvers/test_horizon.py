"""Default horizons follow the plant."""

import numpy as np
import pytest
from scipy import linalg

import fairhorizon as fh
from fairhorizon.solvers.horizon import dead_time, default_horizon, open_loop_horizon
from small_problems import integrator, linear, slide


def horizon(problem):
    return default_horizon(problem, problem.discount)


def test_a_finer_sampling_time_needs_more_steps():
    coarse, fine = (horizon(slide(dt=dt, discount=0.999)) for dt in (0.1, 0.025))
    assert 1.5 * coarse < fine


def test_the_discount_counts_only_where_the_plant_is_slow():
    assert horizon(linear(discount=0.999)) == horizon(linear(discount=0.8)) == 20
    assert horizon(fh.models.inverted_pendulum()) > 80
    assert horizon(fh.models.inverted_pendulum().replace(discount=0.8)) < 40


def test_units_change_nothing():
    def problem(x_unit, u_unit, cost_unit):
        return slide(
            inputs=[fh.Input("force", -u_unit, u_unit)],
            ode=lambda x, u: [x_unit * x[1], u[0] / u_unit],
            cost=lambda x, u: cost_unit * ((x[0] / x_unit) ** 2 + (u[0] / u_unit) ** 2 + 7),
            start=[x_unit, 0],
            discount=0.98,
        )

    assert horizon(problem(1, 1, 1)) == horizon(problem(1e6, 1e-4, 1e-7)) > 20


def test_dead_time_is_found_and_looked_past():
    problem = integrator(
        states=[fh.State(f"x{i}") for i in range(41)],
        step=lambda x, u: [1.5 * x[0] + x[1], x[2:], u],
        cost=lambda x, u: x[0] ** 2 + u**2,
        discount=0.99,
        start=np.eye(41)[0],
    )
    assert dead_time(problem) == 41
    assert min(horizon(problem), open_loop_horizon(problem, 0.99)) > 41


@pytest.mark.parametrize("method", [fh.CEM(), fh.MPPI()], ids=lambda method: method.label)
@pytest.mark.parametrize("a", [1.2, 1.5, 2, 3])
def test_sampling_holds_an_unstable_plant(method, a):
    least = linalg.solve_discrete_are(0.9**0.5 * a, 0.9**0.5, 1, 1)[0, 0]
    episode = fh.simulate(linear(a=a, limit=10), method)
    assert -episode.discounted_return == pytest.approx(least, rel=0.1)
