import pickle

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import fairhorizon as fh
from small_problems import integrator, linear, slide

pytestmark = pytest.mark.timeout(200, method="thread")


def test_a_pendulum_becomes_scipys_sampled_model_with_a_quadratic_cost():
    problem = slide(
        ode=lambda x, u: [x[1], u - ca.sin(x[0])], cost=lambda x, u: 1 - ca.cos(x[0] - 0.5)
    )
    model = pickle.loads(pickle.dumps(fh.linearise(problem)))
    sampled = expm(problem.dt * np.array([[0, 1, 0], [-np.cos(0.5), 0, 1], [0, 0, 0]]))
    point, offset = np.array([0.5, 0, np.sin(0.5)]), np.array([2, -3, 0.4])
    state, reward = model.transition(*np.split(point + offset, [2]))
    assert_allclose([*state, reward], [*(point + sampled @ offset)[:2], -2], atol=1e-6)
    assert (model.dt, model.name) == (problem.dt, "linearised problem")


def test_a_linear_quadratic_problem_comes_back_whole_from_any_point():
    problem = linear(
        states=[fh.State("x", limits=(None, 1))],
        inputs=[fh.Input("u", -1, 1, change_cost=3, max_change=0.5)],
        cost=lambda x, u, p: (x - p["goal"]) ** 2 + x * u + u**2,
        constraints=lambda x, u: {"effort": u**2 - 0.25},
        penalties={"x": 10},
        terminal_cost=lambda x, p: 5 * (x - p["goal"]) ** 2,
        parameters={"a": 0.8, "goal": fh.Signal([0, 2])},
    )
    model = fh.linearise(problem, state=[3], input=[-1])
    assert (model.states, model.inputs) == (problem.states, problem.inputs)
    true, near = (
        fh.simulate(each.replace(parameters={"a": 1.1}), lambda x, step: np.sin(step))
        for each in (problem, model)
    )
    for field in ("states", "rewards", "excesses"):
        assert_allclose(getattr(near, field), getattr(true, field), atol=1e-9)
    assert float(model.equations.terminal_reward(4, [0.8, 1])) == pytest.approx(-45)


def test_an_angle_is_linear_across_the_end_of_its_period():
    problem = integrator(
        states=[fh.State("x", periodic=(-np.pi, np.pi))],
        step=lambda x, u: x - 0.5 * ca.sin(x) + u,
        cost=lambda x, u: 2 * (1 + ca.cos(x)),
    )
    state, reward = fh.linearise(problem, state=[np.pi]).transition([0.2 - np.pi], [0])
    assert_allclose([*state, reward], [0.3 - np.pi, -0.04])


def test_linear_mpc_is_the_lqr_until_a_limit_binds():
    problem = slide(
        inputs=[fh.Input("force", -20, 20)],
        ode=lambda x, u: [x[1], u + ca.sin(x[0])],
        cost=lambda x, u: x[0] ** 2 + 0.01 * u**2,
        steps=30,
    )
    problem = problem.replace(terminal_cost=fh.lqr_terminal_cost(problem))
    regulated = fh.simulate(problem, fh.LQR())
    free = fh.simulate(problem, fh.OnModel(fh.NMPC(), fh.linearise(problem)))
    assert_allclose(free.inputs, regulated.inputs, atol=1e-3)

    limited = problem.replace(states=[problem.states[0], fh.State("speed", limits=(-0.5, 0.5))])
    held = fh.simulate(limited, fh.OnModel(fh.NMPC(), fh.linearise(limited)))
    assert held.violation < 0.02 < 0.5 < fh.simulate(limited, fh.LQR()).violation


def test_an_algebraic_state_is_eliminated():
    problem = slide(
        states=[fh.State("x"), fh.State("z", algebraic=True)],
        ode=lambda x, u: [x[1] + u, x[1] + x[1] ** 3 + 2 * x[0]],
    )
    state, _ = fh.linearise(problem).transition([1, -2], [0])
    assert_allclose(state, np.exp(-2 * problem.dt) * np.array([1, -2]), rtol=1e-4)


def test_a_point_with_no_derivative_is_refused():
    with pytest.raises(ValueError, match="no finite derivatives"):
        fh.linearise(integrator(step=lambda x, u: ca.sqrt(x) + u), state=[0], input=[0])
