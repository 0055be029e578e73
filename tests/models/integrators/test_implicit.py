"""The implicit method against scipy's Radau, and algebraic states against IDAS."""

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import fairhorizon as fh
from fairhorizon.codegen.kernel import Kernel
from fairhorizon.models.integrators.sparse_lu import SparseLU


def plant(ode, start, dt, algebraic=(), **more):
    states = [fh.State(f"x{n}", algebraic=n in algebraic) for n in range(len(start))]
    given = {"cost": lambda x, u: ca.sumsqr(x) + u**2, "discount": 0.95, "steps": 10} | more
    return fh.Problem(
        states=states, inputs=[fh.Input("u", -1, 1)], ode=ode, dt=dt, start=start, **given
    )


def robertson(x, _):
    slow, fast, back = 0.04 * x[0], 3e7 * x[1] ** 2, 1e4 * x[1] * x[2]
    return [back - slow, slow - back - fast, fast]


STIFF = {
    "robertson": (robertson, [1, 0, 0], 0.5),
    "van der pol": (
        lambda x, u: [x[1], 1e4 * ((1 - x[0] ** 2) * x[1] - x[0] + u[0])],
        [2, 0],
        0.05,
    ),
    "fast actuator": (
        lambda x, u: [x[1], x[2] - ca.sin(x[0]), 1e6 * (u[0] - x[2])],
        [2, 0, 0],
        0.2,
    ),
}


def by_radau(ode, x, u, dt):
    return solve_ivp(lambda _, y: ode(y, [u]), (0, dt), x, "Radau", rtol=1e-9, atol=1e-13).y[:, -1]


@pytest.mark.parametrize("name", STIFF)
def test_it_agrees_with_radau_and_lanes_agree_with_casadi(name):
    ode, start, dt = STIFF[name]
    problem = plant(ode, start, dt, integrator="implicit", substeps=100)
    ours, theirs = [np.array(start, float)], [start]
    for u in (0.3, -0.2, 0.1, 0.3):
        ours.append(problem.transition(ours[-1], [u])[0])
        theirs.append(by_radau(ode, theirs[-1], u, dt))
    size = np.abs(theirs).max(axis=0)
    assert_allclose(ours / size, theirs / size, atol=2e-5)
    (moved,) = Kernel(problem.equations.advance)(np.transpose(ours), [[0.3]], np.empty((0, 1)))
    assert_allclose(moved.T, [problem.transition(x, [0.3])[0] for x in ours], rtol=1e-10)


def test_it_has_order_three_and_damps_the_fastest_mode_in_one_step():
    def error(rate, substeps):
        decay = plant(lambda x, u: -rate * x, [1], 1, integrator="implicit", substeps=substeps)
        return abs(decay.transition([1], [0])[0][0] - np.exp(-rate))

    assert error(1, 16) / error(1, 32) == pytest.approx(8, rel=0.05)
    assert error(1e9, 1) < 1e-8


def test_an_empty_tank_fills_although_its_slope_is_infinite():
    tank = plant(lambda x, u: u - ca.sqrt(ca.fabs(x)), [0], 0.5, integrator="implicit", substeps=40)
    wanted = by_radau(lambda x, u: u[0] - np.sqrt(np.abs(x)), [0], 1, 0.5)
    assert_allclose(tank.transition([0], [1])[0], wanted, rtol=1e-3)


def loop_equations(x, u):
    """The algebraic states come first and last, and each is set by the other's row."""
    z, a, b, w = ca.vertsplit(x)
    return [w + w**3 - a - u, 500 * (w - a), z * a - b, z + 0.1 * ca.exp(z) + b * w - 1]


def test_a_dae_agrees_with_idas():
    problem = plant(loop_equations, [0, 0.5, 1, 0], 0.2, algebraic=(0, 3))
    inputs = iter(np.tile(np.sin(np.arange(10)), 2))
    ours = fh.simulate(problem.replace(substeps=60), lambda _: [next(inputs)])
    x, u = ca.SX.sym("x", 4), ca.SX.sym("u")
    rows = ca.vertcat(*loop_equations(x, u))
    system = {"x": x[1:3], "z": x[[0, 3]], "p": u, "ode": rows[1:3], "alg": rows[[0, 3]]}
    idas = ca.integrator("idas", "idas", system, 0, 0.2, {"reltol": 1e-9, "abstol": 1e-9})
    for before, applied, after in zip(ours.states, ours.inputs, ours.states[1:], strict=False):
        wanted = idas(x0=before[1:3], z0=before[[0, 3]], p=applied)
        assert_allclose(
            after[[1, 2, 0, 3]], ca.vertcat(wanted["xf"], wanted["zf"]).full()[:, 0], atol=5e-5
        )
    assert_allclose(ca.vertcat(*loop_equations(ca.DM(ours.states[0]), 0))[[0, 3]], 0, atol=1e-9)
    true = fh.simulate(
        problem, lambda _: [next(inputs)], plant=fh.Plant(problem, integrator="cvodes")
    )
    assert_allclose(true.states, ours.states, atol=1e-4)


def test_nmpc_on_a_dae_agrees_with_a_plain_transcription():
    problem = plant(loop_equations, [0, 0.5, 1, 0], 0.2, algebraic=(0, 3), substeps=2)
    start, opti = problem.equations.consistent(problem.start), ca.Opti()
    inputs, x, cost = opti.variable(6), start, 0
    for k in range(6):
        x, reward = problem.function(x, inputs[k])
        cost -= 0.95**k * reward
    opti.minimize(cost)
    opti.subject_to(opti.bounded(-1, inputs, 1))
    options = {"print_level": 0, "sb": "yes", "max_iter": 100}
    opti.solver("ipopt", {"print_time": 0}, options | {"hessian_approximation": "limited-memory"})
    plan = fh.NMPC(horizon=6, tolerance=1e-8).build(problem).plan(start)
    assert plan.status == "ok"
    assert_allclose(plan.inputs[:, 0], opti.solve().value(inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("ode", "more", "message"),
    [
        (lambda x, u: [x[1], x[0] - u], {}, "index 1"),
        (lambda x, u: [x[1], x[1] ** 2 + 1], {}, "no values of the algebraic states"),
        (lambda x, u: [x[1], x[1] - u], {"integrator": "rk4"}, "needs integrator='implicit'"),
        (None, {"step": lambda x, u: x}, "needs an ode"),
    ],
)
def test_a_dae_that_cannot_be_solved_is_refused(ode, more, message):
    with pytest.raises(ValueError, match=message):
        fh.simulate(plant(ode, [0, 0.3], 0.1, algebraic=(1,), **more), fh.Idle())


@pytest.mark.parametrize("seed", range(5))
def test_sparse_elimination_solves_and_so_does_its_transpose(seed):
    random = np.random.default_rng(seed)
    rows, columns, right = random.permutation(7), random.permutation(7), random.normal(size=7)
    matrix = random.normal(size=(7, 7)) * (random.random((7, 7)) < 0.3)
    matrix[rows, columns] += 5
    factors = SparseLU(ca.sparsify(ca.DM(matrix)), rows.tolist(), columns.tolist())
    for transposed, whole in ((False, matrix), (True, matrix.T)):
        found = ca.evalf(factors.solve(ca.SX(right), transposed=transposed)).full()[:, 0]
        assert_allclose(whole @ found, right, atol=1e-12)
