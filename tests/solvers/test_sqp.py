"""The SQP against IPOPT and CasADi's derivatives, and the truth of its statuses."""

import casadi as ca
import numpy as np
import pytest
from random_programs import HORIZON, RandomProgram
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize_scalar

import fairhorizon as fh
from fairhorizon.codegen.structs import pointer
from fairhorizon.controller import Situation
from fairhorizon.models.integrators import RungeKutta
from fairhorizon.solvers.sqp.solver import Settings, Solver
from fairhorizon.solvers.sqp.source import source
from small_problems import integrator, linear, slide

pytestmark = pytest.mark.timeout(120, method="thread")


@pytest.mark.parametrize(
    ("seed", "solver"),
    [*((seed, "sqp") for seed in range(8)), *((n, s) for n in (3, 6) for s in ("ipopt", "fatrop"))],
)
def test_random_programs_agree_with_ipopt_and_ok_is_true(seed, solver):
    trials = list(RandomProgram(seed).trials(fh.NMPC(HORIZON, solver), starts=2, steps=2))
    for status, excess, broken in trials:
        assert status != "ok" or broken < 1e-5
        if excess is not None:
            assert (status, excess < 1e-4) == ("ok", True)
    assert any(excess is not None for _, excess, _ in trials)


def test_a_guess_with_its_path_holds_an_unstable_plant():
    problem = linear(step=lambda x, u: x + 1.5 * ca.sin(x) + u, limit=0.3, start=[0.1])
    solver = Solver(problem.model, Settings(horizon=40, discount=0.9))
    solver.inputs[:] = 0  # Rolled out, these let it fall to where no input brings it back.
    nodes = np.vstack([problem.start, np.zeros((40, 1))])
    assert solver.finish(nodes=nodes) == "ok"
    least = solve_discrete_are(2.5 * 0.9**0.5, 0.9**0.5, 1, 1).item() * 0.1**2
    assert solver.io.value == pytest.approx(-least, rel=0.01)


class Kutta(RungeKutta):
    name, a, b = "kutta", ((), (0.5,), (-1, 2)), (1, 4, 1)


@pytest.mark.parametrize("method", ["rk4", Kutta()], ids=["rk4", "kutta"])
def test_the_flow_has_casadis_derivatives(method):
    problem = slide(
        states=[fh.State("a", span=(-1, 1)), fh.State("b", span=(-1, 1), saturate=(None, 0.2))],
        ode=lambda x, u: [x[1] * ca.cos(x[0]), u * x[0] - x[1] ** 3 + ca.exp(u)],
        integrator=method,
        substeps=3,
        dt=0.4,
    )
    assert_derivatives(problem)


# Each step's Jacobian, and the lower triangle of the Hessian of its adjoint . step.
PROBE = """
FH_EXPORT void probe(fh_solver *s, double (*points)[POINT], double (*adjoints)[FH_STATES],
                     double (*jacobians)[FH_STATES][POINT], double (*hessians)[TRIANGLE]) {
    WITH_STRIDE;
    fh_use_steps(s, s->io.horizon);
    FH_EACH(k, s->n) FH_EACH(i, POINT) ONE(s->now.path, i, k) = points[k][i];
    FH_EACH(k, s->n) FH_EACH(i, FH_STATES) s->steps[k].costate.at[i] = adjoints[k][i];
    fh_linearise(s, JACOBIAN | CURVATURE);
    FH_EACH(k, s->n) {
        FH_EACH(i, FH_STATES) FH_EACH(j, POINT) jacobians[k][i][j] = s->steps[k].dynamics[i].at[j];
        FH_EACH(n, TRIANGLE) hessians[k][n] = ONE(s->flow_curvature, n, k);
    }
}
"""


def assert_derivatives(problem, horizon=5):
    solver = fh.NMPC(horizon).build(problem).solver
    made, n, m = solver.compiled, len(problem.states), len(problem.inputs)
    random = np.random.default_rng(0)
    points, adjoints = random.uniform(-0.9, 0.9, (horizon, n + m)), random.normal(size=(horizon, n))
    lower = np.tril_indices(n + m)
    jacobians, hessians = np.zeros((horizon, n, n + m)), np.zeros((horizon, len(lower[0])))
    library = made.unit.load(source(made.program, made.unit) + PROBE)
    library.probe(solver._pointer, *map(pointer, (points, adjoints, jacobians, hessians)))

    z, adjoint = ca.MX.sym("z", n + m), ca.MX.sym("adjoint", n)
    step = problem.function(z[:n], z[n:])[0]
    derivatives = [ca.jacobian(step, z), ca.hessian(ca.dot(adjoint, step), z)[0]]
    for k in range(horizon):
        jacobian, hessian = ca.Function("f", [z, adjoint], derivatives)(points[k], adjoints[k])
        np.testing.assert_allclose(jacobians[k], jacobian.full(), rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(hessians[k], hessian.full()[lower], rtol=1e-6, atol=1e-8)


def test_conflicting_constraints_give_the_least_largest_excess():
    torn = linear(constraints=lambda x, u: [u + 0.5, 1 - 2 * u])
    plan = fh.NMPC(5).build(torn).plan([1])
    assert plan.status == "infeasible"
    assert plan.inputs == pytest.approx(np.zeros((5, 1)), abs=1e-6)  # Each is then off by a half.


def test_a_terminal_set_out_of_reach_does_not_buy_a_broken_limit():
    problem = slide(
        states=[fh.State("position", span=(-2, 2)), fh.State("speed", limits=(-0.2, 0.2))],
        terminal_constraints=lambda x: x[0],
    )
    episode = fh.simulate(problem, fh.NMPC(10), steps=10)
    assert set(episode.statuses) == {"infeasible"}
    assert episode.states[:, 1].min() == pytest.approx(-0.2, abs=1e-6)


@pytest.mark.parametrize("weight", [0.5, 3])
def test_an_absolute_cost_has_its_soft_threshold(weight):
    problem = integrator(cost=lambda x, u: weight * ca.fabs(u), terminal_cost=lambda x: 2 * x**2)
    plan = fh.NMPC(1).build(problem).plan([1])
    assert plan.status == "ok"
    assert plan.inputs[0, 0] == pytest.approx(-max(1 - weight / 2, 0), abs=1e-6)


@pytest.mark.parametrize(
    "problem",
    [
        integrator(
            states=[fh.State(f"x{n}") for n in range(8)],
            step=lambda x, u: [x[0] + x[1], x[2:], u],
            cost=lambda x, u: x[0] ** 2 + u**2,
            start=np.eye(8)[0],
        ),
        integrator(step=lambda x, u: x - 0.1 * (u > 2), cost=lambda x, u: x**2 + u**2),
        integrator(cost=lambda x, u: 1 + u**2, terminated=lambda x, u: x < -3),
    ],
    ids=["dead time", "switch", "goal"],
)
def test_a_plan_that_sees_no_effect_of_its_inputs_is_not_ok(problem):
    for method in (fh.NMPC(5), fh.NMPC(5, restarts=3), fh.NMPC(5, real_time=True)):
        assert set(fh.simulate(problem, method).statuses) == {"blind"}


FEW_ITERATIONS = [fh.NMPC(real_time=True), fh.NMPC(max_iterations=2)]


@pytest.mark.parametrize("method", FEW_ITERATIONS, ids=["real time", "two iterations"])
def test_few_iterations_are_ok_while_they_do_as_well_as_many(method):
    problem = fh.models.two_link_arm()
    episode, converged = (fh.simulate(problem, each) for each in (method, fh.NMPC()))
    assert episode.discounted_return == pytest.approx(converged.discounted_return, rel=1e-3)
    assert np.mean(episode.statuses == "ok") > 0.95


@pytest.mark.parametrize("unit", [1, 1e4])
def test_the_real_time_iteration_says_when_it_has_lost_the_optimum(unit):
    problem = integrator(
        states=[fh.State("x", span=(-2, 2))],
        inputs=[fh.Input("u", -2, 2)],
        step=lambda x, u: x + u + u**3,
        cost=lambda x, u: unit * (7 + x**2 + 0.1 * u**2),
    )
    best = minimize_scalar(lambda u: 0.1 * u**2 + 0.5 * (2 + u + u**3) ** 2)
    least = unit * (1.5 * 7 + 2**2 + best.fun)
    controller = fh.NMPC(2, real_time=True).build(problem)
    assert controller.plan([0]).status == "ok"

    kicked = Situation(np.array([2.0]), 1, problem.rest, problem.parameters, advanced=False)
    plans = [controller.solve(kicked) for _ in range(5)]
    near = [-plan.value - least < 0.01 * problem.scales.reward for plan in plans]
    assert (plans[0].status, near[0]) == ("unconverged", False)
    assert plans[-1].status == "ok"
    assert all(close for plan, close in zip(plans, near, strict=True) if plan.status == "ok")


def test_a_stop_that_is_never_reached_changes_nothing():
    def inputs(stop):
        states = [fh.State("position"), fh.State("speed", saturate=(-stop, stop))]
        return fh.simulate(slide(states=states, steps=20), fh.NMPC()).inputs

    assert inputs(10)[0] == -1
    np.testing.assert_array_equal(inputs(1e9), inputs(10))


def test_failing_is_avoided_though_it_would_pay():
    problem = slide(
        cost=lambda x, u: 1 + (x[0] + 1) ** 2, failed=lambda x, u: x[0] <= 0.5, steps=40
    )
    episode = fh.simulate(problem, fh.NMPC())
    assert not episode.failed
    assert episode.states[-1, 0] == pytest.approx(0.5, abs=0.01)


def test_a_long_first_plan_is_no_worse_than_a_short_horizons_closed_loop():
    problem = fh.models.rotary_pendulum()
    rewards = fh.simulate(problem, fh.NMPC(20, discounted=False)).rewards
    for horizon in (30, 45):
        plan = fh.NMPC(horizon, discounted=False).build(problem).plan(problem.start)
        assert plan.value > rewards[:horizon].sum() - 1e-4


def test_restarts_leave_a_local_optimum_that_a_warm_start_keeps_to():
    problem = integrator(
        inputs=[fh.Input("u", -2, 2)],
        cost=lambda x, u, p: (u**2 - 1) ** 2 + p["tilt"] * u,
        parameters={"tilt": fh.Signal([0.3, -0.3], preview=False)},
    )
    kept, left = (fh.simulate(problem, fh.NMPC(2, guesses=9, restarts=n)) for n in (0, 8))
    assert np.sign(kept.inputs.ravel()).tolist() == [-1, -1, -1, -1]
    assert np.sign(left.inputs.ravel()).tolist() == [-1, 1, 1, 1]


@pytest.mark.parametrize(("friction", "solves"), [(0, 2), (1, 5)])
def test_the_iterations_are_bounded_where_nothing_converges(friction, solves):
    """With a kink, the two guesses are followed by two at the bounds, and by the search."""
    problem = slide(
        ode=lambda x, u: [x[1], u + ca.sin(1e6 * x[0]) - friction * ca.sign(x[1])], substeps=4
    )
    controller = fh.NMPC(10, max_iterations=7, guesses=2).build(problem)
    assert controller.plan([1, 0.1]).status == "unconverged"
    assert controller.solver.io.iterations <= 7 * solves
