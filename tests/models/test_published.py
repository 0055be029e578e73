"""The catalogue's published problems have their published optima, by solvers that are not ours."""

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import fairhorizon as fh
from small_problems import built_in


def by_ipopt(problem):
    """The best inputs, discrete ones relaxed. The constraints are written out again."""
    opti = ca.Opti()
    x, u = opti.variable(2, problem.steps + 1), opti.variable(1, problem.steps)
    following, rewards = problem.function.map(problem.steps)(x[:, :-1], u)
    opti.minimize(-ca.sum2(rewards))
    opti.subject_to([x[:, 0] == problem.start, ca.vec(x[:, 1:] - following) == 0])
    opti.subject_to(opti.bounded(problem.low[0], u, problem.high[0]))
    if problem.name == "bryson-denham":
        opti.subject_to([x[0, :] <= 0.1, x[:, -1] == [0, -1]])
    if problem.name == "fuller":
        opti.subject_to(x[:, -1] == 0)
    opti.set_initial(x, np.tile(problem.start[:, None], problem.steps + 1))
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-10})
    return opti.solve().value(u)


INTEGRALS = {
    "bryson-denham": (1, lambda x, u: [x[1], u, u**2]),
    "fuller": (3.5, lambda x, u: [x[1], u, x[0] ** 2]),
    "lotka-volterra": (
        12,
        lambda x, u: [
            x[0] - x[0] * x[1] - 0.4 * x[0] * u,
            -x[1] + x[0] * x[1] - 0.2 * x[1] * u,
            (x[0] - 1) ** 2 + (x[1] - 1) ** 2,
        ],
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_ipopt_finds_the_published_optimum_and_the_cost_is_the_integral(name):
    problem = built_in(name)
    inputs = by_ipopt(problem)
    episode = fh.simulate(problem.relaxed, lambda x, step: inputs[step])
    assert episode.total_violation == 0
    assert episode.discounted_return == pytest.approx(fh.models.OPTIMA[name], rel=4e-4)

    duration, rate = INTEGRALS[name]
    x, step = [*problem.start, 0], (0, duration / len(inputs))
    for u in inputs:
        x = solve_ivp(lambda t, x, u=u: rate(x, u), step, x, rtol=1e-9, atol=1e-12).y[:, -1]
    assert episode.discounted_return == pytest.approx(-x[-1], rel=4e-4)


def test_luuss_blend_gives_his_optimum():
    blend = [0.6661, 0.6734, 0.6764, *[0.9] * 7]
    episode = fh.simulate(fh.models.catalyst_blend(), lambda x, step: blend[step])
    assert episode.discounted_return == pytest.approx(fh.models.OPTIMA["catalyst-blend"], abs=5e-5)
    assert episode.states.sum(axis=1) == pytest.approx(np.ones(11))
