import pickle

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are

import fairhorizon as fh
from fairhorizon.cli import lookup
from fairhorizon.models import asymmetric_gain, deadzone
from small_problems import integrator

pytestmark = pytest.mark.timeout(200, method="thread")


def sticky(actuator=lambda u, p: deadzone(u, p["width"]), width=1, channel=None, **changes):
    """x+ = x + actuator(u), with the cost x^2."""
    arguments = {
        "states": [fh.State("x", span=(-3, 3))],
        "inputs": [fh.Input("u", -3, 3, **channel or {})],
        "step": lambda x, u, p: x + actuator(u, p),
        "parameters": {"width": width},
        "discount": 0.9,
        "steps": 8,
    }
    return integrator(**arguments | changes)


def asking(*outputs):
    """A method that plans these outputs, whatever the state."""
    return fh.Compensated(lambda x: np.reshape(outputs, (-1, 1)))


def first_inputs(problem, method, **arguments):
    return method.build(problem).plan(problem.start, **arguments).inputs[:, 0]


def test_the_input_is_the_inverse_of_the_planned_output():
    problem = sticky(lambda u, p: ca.fmin(asymmetric_gain(deadzone(u, 1), 1, 4), 6))
    found = first_inputs(problem, asking(-2, -0.01, 0, 0.4, 6))
    assert_allclose(found, [-3, -1.01, 0, 1.1, 2.5], atol=1e-4)


def test_an_output_that_is_jumped_over_goes_to_the_nearer_side():
    problem = sticky(lambda u, p: ca.if_else(ca.fabs(u) > 1, u, 0))
    found = first_inputs(problem, asking(2, 0.6, 0.4, -0.4, -0.6))
    assert_allclose(found, [2, 1, 0, 0, -1], atol=1e-6)
    assert (np.abs(found[[1, 4]]) > 1).all()


def test_a_small_output_is_put_off_until_it_is_worth_crossing_the_deadzone():
    problem = sticky(cost=lambda x, u: x**2 + ca.fabs(u), steps=30)
    inputs = fh.simulate(problem, asking(0.05)).inputs[:, 0]
    assert inputs[0] == 0
    assert 2 <= np.count_nonzero(inputs) <= 10
    assert_allclose(inputs[inputs != 0], 1.05, atol=1e-4)


def best_return(problem, points=601):
    """Dynamic programming over the state, with the raw input on a fine grid."""
    grid, inputs = np.linspace(-3, 3, points), np.linspace(-3, 3, points)
    x, u = (mesh.reshape(1, -1) for mesh in np.meshgrid(grid, inputs, indexing="ij"))
    following, reward = problem.equations.transition(x, u, 0, problem.parameters.at(0))
    following, reward = (v.full().reshape(points, -1) for v in (following, reward))
    value = np.zeros(points)
    for _ in range(problem.steps):
        value = (reward + problem.discount * np.interp(following, grid, value)).max(axis=1)
    return np.interp(problem.start[0], grid, value)


@pytest.mark.parametrize("effort", [ca.fabs, lambda u: u**2])
def test_nmpc_comes_near_dynamic_programming(effort):
    problem = sticky(cost=lambda x, u: x**2 + 0.1 * effort(u), start=[2.7], steps=20)
    ours, idle = (fh.simulate(problem, m) for m in (fh.Compensated(fh.NMPC()), fh.Idle()))
    best = best_return(problem)
    assert set(ours.statuses) == {"ok"}
    assert abs(best - ours.discounted_return) < 0.002 * (best - idle.discounted_return)


def test_the_deadzone_pendulum_swings_up_and_rests_its_motor():
    episode = fh.simulate(fh.models.deadzone_pendulum(), fh.Compensated(fh.NMPC()))
    assert np.abs(episode.states[-20:, 2]).max() < 0.3
    assert ((episode.inputs == 0) | (np.abs(episode.inputs) > 1)).all()
    assert np.mean(episode.inputs[-20:] == 0) > 0.5


def test_a_width_may_be_given_with_a_plan_even_where_it_was_zero():
    problem = sticky(width=0, start=[0.5], cost=lambda x, u: x**2 + 1e-6 * u**2)
    controller = fh.Compensated(fh.NMPC()).build(problem)
    for width in (0, 0.7, 2):
        plan = controller.plan([0.5], parameters={"width": width})
        assert plan.inputs[0, 0] == pytest.approx(-0.5 - width, abs=1e-3)


@pytest.mark.parametrize("preview", [True, False])
def test_a_width_may_be_a_signal(preview):
    problem = sticky(
        lambda u, p: deadzone(u, p["width"]) + 0.25,
        fh.Signal([1, 0.2, 2, 1.5], preview),
        cost=lambda x, u: x**2 + 1e-6 * u**2,
        start=[0],
        steps=5,
    )
    episode = fh.simulate(problem, fh.Compensated(fh.NMPC()))
    assert_allclose(episode.inputs[:, 0], [-1.25, -0.45, -2.25, -1.75, -1.75], atol=1e-3)


def test_a_slow_input_crosses_the_deadzone_ahead_of_time():
    problem = sticky(channel={"max_change": 0.4})
    found = first_inputs(problem, asking(0, 0, 0, 0, 0.3, 1.5))
    assert_allclose(found, [0, 0.1, 0.5, 0.9, 1.3, 1.7], atol=1e-4)


@pytest.mark.parametrize("channel", [{"max_change": 0.3}, {"change_cost": 0.3}])
def test_an_input_that_cannot_change_freely_still_gets_there(channel):
    problem = sticky(channel=channel, cost=lambda x, u: x**2 + 0.01 * u**2, start=[2], steps=40)
    episode = fh.simulate(problem, fh.Compensated(fh.NMPC()))
    assert np.abs(episode.states[-10:]).max() < 0.3


def test_the_method_is_told_the_previous_output():
    told = []
    method = fh.Compensated(lambda x, previous_input: told.append(previous_input[0]) or 0)
    for previous in (-2.5, 0.6):
        first_inputs(sticky(), method, previous_input=[previous])
    assert_allclose(told, [-1.5, 0], atol=1e-9)


@pytest.mark.parametrize("most", [1.5, 0.5])
def test_a_constraint_on_the_raw_input_is_kept(most):
    problem = sticky(constraints=lambda x, u: -u - most, start=[2])
    episode = fh.simulate(problem, fh.Compensated(fh.NMPC()))
    assert episode.violation == 0
    assert episode.states[1, 0] == pytest.approx(2 - max(most - 1, 0), abs=1e-3)


def test_a_small_output_is_not_put_off_where_a_limit_needs_it():
    problem = sticky(
        lambda u, p: deadzone(u, 1) + 0.02,
        states=[fh.State("x", limits=(-3, 0))],
        cost=lambda x, u: x**2 + ca.fabs(u),
        start=[0],
    )
    assert fh.simulate(problem, fh.Compensated(fh.NMPC())).violation == 0


def cart(actuator=deadzone, max_change=0.5):
    """Its load takes it past its speed limit, unless the force is on the far side of a deadzone."""
    return fh.Problem(
        states=[fh.State("position", span=(-3, 3)), fh.State("speed", limits=(-1, 1))],
        inputs=[fh.Input("force", -3, 3, max_change=max_change)],
        ode=lambda x, u, p: [x[1], 3 * actuator(u, p["width"]) + p["load"]],
        dt=0.1,
        substeps=1,
        cost=lambda x, u: (x[0] - 3) ** 2 + 0.01 * u**2,
        parameters={"width": 1, "load": 1.5},
        discount=0.95,
        steps=30,
    )


@pytest.mark.parametrize(("width", "load"), [(1, 1.5), (1, 0.4)])
def test_a_limit_is_kept_though_crossing_the_deadzone_takes_time(width, load):
    problem = cart().replace(parameters={"width": width, "load": load})
    ours, plain = (fh.simulate(problem, m) for m in (fh.Compensated(fh.NMPC()), fh.NMPC()))
    assert (ours.violation, set(ours.statuses)) == (0, {"ok"})
    assert ours.discounted_return > 1.02 * plain.discounted_return


def test_a_copy_goes_on_as_the_controller_does_where_it_asks_the_plain_method():
    problem = cart()
    controller = fh.Compensated(fh.NMPC()).build(problem)
    first = controller.plan(problem.start).inputs
    later = {"x": problem.transition(problem.start, first[0])[0], "previous_input": first[0]}
    copy = pickle.loads(pickle.dumps(controller))
    assert_allclose(copy.plan(**later).inputs, controller.plan(**later).inputs)
    controller.reset()
    assert_allclose(controller.plan(problem.start).inputs, first)


def test_the_status_is_that_of_the_true_inputs():
    # These outputs would just hold the speed, but from 1 the force is four steps from braking.
    controller = asking(-0.5, -0.5).build(cart())
    assert controller.plan([0, 0.9], previous_input=[1]).status == "infeasible"
    assert controller.plan([0, 0.9], previous_input=[-1.5]).status == "ok"


def test_an_output_in_a_jump_goes_to_the_side_that_keeps_a_limit():
    problem = cart(lambda u, width: ca.if_else(ca.fabs(u) > width, u, 0), max_change=None)
    plan = asking(-0.4).build(problem).plan([0, 0.98])
    assert (plan.inputs[0, 0], plan.status) == (pytest.approx(-1), "ok")


@pytest.mark.parametrize("width", [1e-6, 1e-3, 0.03, 2])
def test_lqr_has_the_gain_of_the_plant_without_the_deadzone(width):
    (cost,) = solve_discrete_are(0.9**0.5, 0.9**0.5, 1, 1)[0]
    gain = 0.9 * cost / (1 + 0.9 * cost)
    problem = sticky(
        width=width, inputs=[fh.Input("u", -2.3, 3)], cost=lambda x, u: x**2 + u**2, start=[-1]
    )
    assert first_inputs(problem, fh.Compensated(fh.LQR())) - width == pytest.approx(gain, rel=1e-3)


def test_a_width_that_the_filter_estimates_is_inverted():
    problem = sticky(lambda u, p: deadzone(u, p["width"]) + 0.25, width=0.3, steps=20)
    plant = fh.Plant(problem, parameters={"width": 1}, measurement_noise=1e-4)
    estimator = fh.EKF(parameters=["width"])
    episode = fh.simulate(problem, fh.Compensated(fh.NMPC()), plant=plant, estimator=estimator)
    assert_allclose([episode.states[-1, 0], episode.inputs[-1, 0]], [0, -1.25], atol=5e-3)


def test_a_failed_plan_stays_failed():
    assert asking(np.nan).build(sticky()).plan([0]).status == "failed"


def test_a_study_sees_the_method_inside():
    method, problem = pickle.loads(pickle.dumps(fh.Compensated(fh.NMPC()))), sticky()
    assert (method.label, method.effort, method.spare) == (
        "NMPC compensated",
        "horizon",
        "restarts",
    )
    assert method.tunable(problem) == fh.NMPC().tunable(fh.Compensated.model(problem))
    assert method.replace(horizon=7) == lookup.method("Compensated(NMPC(horizon=7))")


def test_a_model_of_its_own_goes_outside():
    believed = sticky(width=0.5)
    assert_allclose(first_inputs(sticky(), fh.OnModel(asking(1), believed)), [1.5])
    with pytest.raises(TypeError, match=r"write fh.OnModel\(fh.Compensated"):
        fh.Compensated(fh.OnModel(fh.NMPC(), believed))


def test_an_actuator_is_found_in_an_algebraic_equation():
    problem = sticky(
        states=[fh.State("x", limits=(-0.1, 3)), fh.State("flow", algebraic=True)],
        step=None,
        ode=lambda x, u: [x[1], x[1] + x[1] ** 3 - deadzone(u, 1)],
        dt=0.5,
        cost=lambda x, u: x[0] ** 2 + 1e-3 * u**2,
        start=[1.2, 0],
    )
    episode = fh.simulate(problem, fh.Compensated(fh.NMPC()))
    assert_allclose(episode.states[:3, 0], [1.2, 0.7, 0.2], atol=1e-3)
    assert (abs(episode.states[-1, 0]) < 0.05, episode.violation) == (True, 0)
