import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize
from scipy.signal import cont2discrete

import fairhorizon as fh
from fairhorizon.cli import lookup
from small_problems import integrator, linear, slide

pytestmark = pytest.mark.timeout(100, method="thread")


def scipy_gain(a, b, q, r, discount, s=None):
    a, b = np.sqrt(discount) * np.asarray(a), np.sqrt(discount) * np.asarray(b)
    p = solve_discrete_are(a, b, q, r, s=s)
    return np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a + (0 if s is None else s.T))


def first_input(controller, x, **context):
    return controller.plan(x, **context).inputs[0]


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_a_random_plants_goal_and_has_scipys_gain_in_any_units(seed):
    random = np.random.default_rng(seed)
    n, m, discount = random.integers(1, 6), random.integers(1, 4), random.uniform(0.8, 1)
    a, b = random.normal(size=(n, n)) / np.sqrt(n), random.normal(size=(n, m))
    root = random.normal(size=(n + m, n + m + 2))
    weights, goal, held = root @ root.T, random.normal(size=n), random.normal(size=m)
    of_x, of_u = 10 ** random.uniform(-4, 4, n), 10 ** random.uniform(-4, 4, m)

    def error(x, u):
        return ca.vertcat(x / of_x - goal, u / of_u - held)

    problem = fh.Problem(
        states=[fh.State(f"x{i}") for i in range(n)],
        inputs=[fh.Input(f"u{i}", -100 * unit, 100 * unit) for i, unit in enumerate(of_u)],
        step=lambda x, u: of_x * (goal + ca.DM(np.hstack([a, b])) @ error(x, u)),
        cost=lambda x, u: 7 + ca.bilin(weights, error(x, u)),
        discount=discount,
    )
    gain = scipy_gain(a, b, weights[:n, :n], weights[n:, n:], discount, weights[:n, n:])
    controller = fh.LQR().build(problem)
    for offset in random.normal(size=(3, n)):
        u = first_input(controller, of_x * (goal + offset))
        assert_allclose(u / of_u, held - gain @ offset, atol=1e-6)


def test_an_ode_is_sampled_and_an_angle_goes_the_short_way_round():
    problem = slide(
        states=[fh.State("angle", periodic=(-np.pi, np.pi)), fh.State("speed")],
        inputs=[fh.Input("torque", -50, 50)],
        ode=lambda x, u: [x[1], u - 10 * ca.sin(x[0])],
        cost=lambda x, u: 2 * (1 + ca.cos(x[0])) + 0.1 * x[1] ** 2 + 0.01 * u**2,
        start=[0, 0],  # Hanging, which is an equilibrium too.
    )
    upright = np.array([[0, 1], [10, 0]]), np.array([[0], [1]]), np.eye(2), np.zeros((2, 1))
    a, b, *_ = cont2discrete(upright, problem.dt)
    gain = scipy_gain(a, b, np.diag([1, 0.1]), np.array([[0.01]]), 0.9)
    for method in (fh.LQR(), fh.LQR(state=[np.pi, 0]), fh.LQR(state=[-np.pi, 0], input=0)):
        controller = method.build(problem)
        for angle, tilt in ((np.pi - 0.1, -0.1), (0.2 - np.pi, 0.2)):
            assert_allclose(first_input(controller, [angle, 0.3]), -gain @ [tilt, 0.3], rtol=1e-4)


@pytest.mark.parametrize("change_cost", [0, 2])
def test_it_is_optimal_with_a_cost_of_changes_and_a_goal_that_is_costly_to_hold(change_cost):
    def cost(x, u):
        return (x - 1) ** 2 + u**2 + 0.5 * x * u

    def total(inputs):
        x, previous, result = 0.3, -0.7, 0
        for k, u in enumerate(inputs):
            result += 0.6**k * (cost(x, u) + change_cost * (u - previous) ** 2)
            x, previous = 0.5 * x + u, u
        return result

    inputs = [fh.Input("u", -9, 9, change_cost=change_cost)]
    controller = fh.LQR().build(linear(0.5, cost=cost, discount=0.6, inputs=inputs))
    best = minimize(total, np.zeros(30), tol=1e-8).x[0]
    assert first_input(controller, [0.3], previous_input=[-0.7]) == pytest.approx(best, abs=1e-5)


def test_a_given_equilibrium_is_held_and_its_missing_half_is_found():
    for method in (fh.LQR([1], [0.2]), fh.LQR(state=1), fh.LQR(input=0.2)):
        assert fh.simulate(linear(), method, start=[0]).states[-1] == pytest.approx(1)


def test_the_equilibrium_is_inside_the_limits():
    problem = linear(states=[fh.State("x", limits=(None, 1))], cost=lambda x, u: (x - 2) ** 2)
    episode = fh.simulate(problem, fh.LQR(), start=[0])
    assert (episode.states[-1], episode.violation) == (pytest.approx(1), 0)


def test_it_is_clipped_to_the_bounds_and_max_change():
    controller = fh.LQR().build(linear(inputs=[fh.Input("u", -1, 1, max_change=0.25)]))
    assert first_input(controller, [50]) == -0.25
    assert first_input(controller, [50], previous_input=[-0.9]) == -1


def test_its_own_discount_can_stabilise_what_the_problems_leaves_unstable():
    problem = linear(a=2, limit=10, discount=0.3, steps=30)
    assert fh.simulate(problem, fh.LQR()).states[-1] > 1
    assert abs(fh.simulate(problem, fh.LQR(discount=1)).states[-1]) < 1e-6


def test_the_gain_follows_a_parameter_for_one_call():
    controller = fh.LQR().build(linear(limit=10))
    for a, given in ((1.5, {"a": 1.5}), (0.8, None)):
        gain = scipy_gain([[a]], [[1]], np.eye(1), np.eye(1), 0.9)
        assert first_input(controller, [1], parameters=given) == pytest.approx(-gain[0])


@pytest.mark.parametrize(("method", "ends"), [(fh.LQR(), [1, -2]), (fh.LQR(1, 0.2), [1, 1])])
def test_the_equilibrium_follows_a_reference_and_a_load(method, ends):
    problem = linear(
        step=lambda x, u, p: 0.8 * x + u + p["load"],
        cost=lambda x, u, p: (x - p["goal"]) ** 2,
        parameters={"goal": fh.Signal([1] * 20 + [-2]), "load": fh.Signal([0] * 20 + [0.3])},
    )
    episode = fh.simulate(problem, method, start=[0])
    assert episode.states[[20, 40], 0] == pytest.approx(ends, abs=1e-6)
    assert set(episode.statuses) == {"ok"}


def test_parameters_with_no_regulator_keep_the_first_one_and_say_so():
    problem = integrator(step=lambda x, u, p: 2 * x + p["b"] * u, parameters={"b": 1})
    controller = fh.LQR().build(problem)
    plan = controller.plan([0.1], parameters={"b": 0})
    assert (plan.status, plan.inputs) == ("unconverged", first_input(controller, [0.1]))


@pytest.mark.parametrize(
    ("problem", "method", "message"),
    [
        (fh.models.deadzone_pendulum(), fh.LQR(), "no input moves it"),
        (fh.models.mountain_car(), fh.LQR(), "does not curve with any state"),
        (integrator(step=lambda x, u: x + u + 2), fh.LQR(), "no equilibrium was found"),
        (slide(), fh.LQR(state=[0, 1]), "no equilibrium was found"),
        (slide(), fh.LQR([0, 0], [1]), "is no equilibrium"),
        (slide(ode=lambda x, u: [9 * x[0], u]), fh.LQR(), "not stabilisable"),
    ],
)
def test_what_it_cannot_serve_is_unsupported(problem, method, message, capfd):
    with pytest.raises(fh.Unsupported, match=message):
        method.build(problem)
    assert capfd.readouterr() == ("", "")


def test_mistakes_are_named_and_it_is_in_the_default_line_up():
    with pytest.raises(ValueError, match="state has 1 values but needs 2"):
        fh.LQR(state=[0]).build(slide())
    with pytest.raises(TypeError, match="state must hold numbers"):
        fh.LQR(state="upright")
    assert fh.LQR() in lookup.default_methods()
    assert lookup.method("LQR(state=[1, 0])") == fh.LQR(state=np.array([1, 0]))
