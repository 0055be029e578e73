"""Parameters that are matrices."""

import pickle

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are

import fairhorizon as fh
from small_problems import integrator

A = np.array([[1, 0.1, 0], [0, 0.9, 0.2], [0.1, 0, 0.7]])
B = np.array([[0, 0.1], [0.2, 0], [0.3, -0.4]])
C = np.array([[1.0, -2, 0.5]])
X, U = np.array([0.3, -0.2, 0.5]), np.array([0.7, -0.1])


def state_space(**changes):
    arguments = {
        "states": [fh.State(name) for name in "abc"],
        "inputs": [fh.Input(name, -20, 20) for name in "uv"],
        "step": lambda x, u, p: p["A"] @ x + p["B"] @ u,
        "cost": lambda x, u, p: x.T @ p["C"].T @ p["C"] @ x + ca.sumsqr(u),
        "parameters": {"A": A, "B": B, "C": C},
        "discount": 0.8,
        "start": X,
    }
    return fh.Problem(**{**arguments, **changes})


def stacked(x, u, p):
    return ca.reshape(p[:9], 3, 3) @ x + ca.reshape(p[9:15], 3, 2) @ u


SYMBOLS = [ca.SX.sym(name, size) for name, size in [("x", 3), ("u", 2), ("p", 18)]]
WAYS = {
    "SX": state_space,
    "MX": lambda: state_space(
        step=lambda x, u, p: ca.MX.eye(3) @ p["A"] @ x + p["B"][:, 0] * u[0] + p["B"][:, 1] * u[1]
    ),
    "Function": lambda: state_space(step=ca.Function("step", SYMBOLS, [stacked(*SYMBOLS)])),
    "DM, lists and Fortran order": lambda: state_space(
        parameters={"A": ca.DM(A), "B": np.asfortranarray(B), "C": C.tolist()}
    ),
    "pickled": lambda: pickle.loads(pickle.dumps(state_space())),
    "called again": lambda: state_space(step=lambda x, u, p: state_space().step(x, u, p)),
    "linearised": lambda: fh.linearise(state_space()),
    "smoothed": lambda: fh.smooth(
        state_space(step=lambda x, u, p: ca.fmax(p["A"] @ x + p["B"] @ u, -9)), 1e-6
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_matrix_is_read_in_its_own_shape(way):
    state, reward = WAYS[way]().transition(X, U)
    assert_allclose([*state, -reward], [*(A @ X + B @ U), (C @ X)[0] ** 2 + U @ U])


def test_a_signal_gives_each_step_its_matrix():
    problem = state_space(parameters={"A": A, "B": fh.Signal([B, -B, B[::-1]]), "C": C})
    for step, matrix in enumerate([B, -B, B[::-1], B[::-1]]):
        assert_allclose(problem.transition(X, U, step=step)[0], A @ X + matrix @ U)


def test_a_hidden_signal_of_matrices_shows_only_the_present_one():
    problem = state_space(parameters={"A": fh.Signal([A, A.T, -A], False), "B": B, "C": C})
    for parameters in (problem.parameters, problem.parameters.known(1)):
        assert_allclose(parameters.forecast(1, 2)[:, :9], [A.ravel()] * 2)


@pytest.mark.timeout(120, method="thread")
def test_one_controller_meets_riccati_for_each_new_matrix():
    problem = state_space()
    controller = fh.NMPC(horizon=60, tolerance=1e-8).build(problem)
    for a in (A, A.T):
        cost = solve_discrete_are(0.8**0.5 * a, 0.8**0.5 * B, C.T @ C, np.eye(2))
        best = -np.linalg.solve(np.eye(2) + 0.8 * B.T @ cost @ B, 0.8 * B.T @ cost @ a @ X)
        assert_allclose(controller.plan(X, parameters={"A": a}).inputs[0], best, atol=1e-4)


def test_new_values_change_the_fingerprint_and_not_the_code():
    first, second = state_space(), state_space().replace(parameters={"A": A.T})
    assert first.equations.transition.serialize() == second.equations.transition.serialize()
    assert first.fingerprint != second.fingerprint


def test_a_row_a_column_and_a_vector_stand_in_for_each_other():
    forms = [[1, 2], [[1, 2]], [[1], [2]]]
    problems = [integrator(step=lambda x, u, p: p["w"][1] * x, parameters={"w": w}) for w in forms]
    assert len({problem.fingerprint for problem in problems}) == 1
    flat = state_space().transition(X, U, parameters={"C": [0, 0, 2]})
    assert flat[1] == pytest.approx(-1 - U @ U)


@pytest.mark.parametrize("wrong", [B.T, B.ravel()])
def test_as_many_values_in_another_shape_are_refused(wrong):
    with pytest.raises(ValueError, match="step reads 'B' as a matrix of 3 by 2"):
        state_space().replace(parameters={"B": wrong})
    with pytest.raises(ValueError, match="'B' needs a matrix of 3 by 2"):
        state_space().transition(X, U, parameters={"B": wrong})
