"""A black box against its twin in symbols."""

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from small_problems import built_in, integrator


def boxed(problem, seen=None):
    """`problem`, with its step hidden in a batched function, which adds its inputs to `seen`."""
    advance = problem.equations.advance

    def step(x, u, p):
        if seen is not None:
            seen.append(u)
        columns = [np.reshape(value, (len(x), -1)) for value in p.values()]
        return advance(x.T, u.T, np.hstack([np.zeros((len(x), 0)), *columns]).T).full().T

    return problem.replace(ode=None, substeps=None, step=fh.BlackBox(step, batched=True))


def pendulum(**changes):
    def step(x, u, p):
        speed = x[1] + 0.05 * (p["gravity"] * ca.sin(x[0]) + u[0])
        return [x[0] + 0.05 * speed, speed]

    arguments = {
        "states": [fh.State("angle", periodic=(-np.pi, np.pi)), fh.State("speed", limits=(-1, 1))],
        "inputs": [fh.Input("torque", -6, 6)],
        "step": step,
        "cost": lambda x, u: x[0] ** 2 + 0.001 * u**2,
        "parameters": {"gravity": 9.8},
        "cost_range": (0, 10),
        "discount": 0.9,
        "start": [0.5, 0],
        "steps": 8,
    }
    return fh.Problem(**(arguments | changes))


PENDULUM = pendulum()
BOXED = boxed(PENDULUM)


@pytest.mark.parametrize(
    "method",
    [fh.SOPC(400), fh.SOOP(400), fh.OPD(400), fh.CEM(6000), fh.MPPI(6000), fh.CEM(900, hold=2)],
    ids=repr,
)
def test_searches_are_the_same(method):
    ours, exact = (fh.simulate(problem, method, steps=3) for problem in (BOXED, PENDULUM))
    np.testing.assert_allclose(ours.inputs, exact.inputs, rtol=1e-9)
    assert ours.model_calls.tolist() == exact.model_calls.tolist()


@pytest.mark.parametrize(
    "method",
    [
        fh.NMPC(),
        fh.NMPC(solver="ipopt"),
        fh.NMPC(hold=(1, 2), back_off=0.1, terminal_cost="lqr"),
        fh.ILQR(5000),
        fh.LQR(),
        fh.ValueIteration(points=15),
    ],
    ids=repr,
)
def test_other_methods_earn_the_same(method):
    ours, exact = (fh.simulate(problem, method) for problem in (BOXED, PENDULUM))
    assert ours.discounted_return == pytest.approx(exact.discounted_return, rel=1e-4)
    assert ours.violation == pytest.approx(exact.violation, abs=1e-5)


@pytest.mark.parametrize("name", ["dc-motor", "cart-pole", "stirred-tank"])
def test_nmpc_earns_within_a_hundredth(name):
    problem = built_in(name)
    ours, exact = (fh.simulate(each, fh.NMPC(), steps=30) for each in (boxed(problem), problem))
    assert ours.discounted_return == pytest.approx(exact.discounted_return, rel=0.01)
    assert ours.violation <= exact.violation + 1e-5


def test_hindsight_and_the_filter_on_a_late_finite_noisy_plant():
    problem = pendulum(finite=True, delay=1, outputs=lambda x: x[0], steps=6)
    found = []
    for each in (boxed(problem), problem):
        plant = fh.Plant(each, process_noise=0.01, parameters={"gravity": 8})
        filtered = fh.simulate(each, fh.SOPC(200), plant=plant, estimator=fh.EKF(["gravity"]))
        best = fh.simulate(each, fh.Hindsight(1, 1000), plant=plant)
        found.append([best.discounted_return, *filtered.estimates.ravel()])
    assert found[0] == pytest.approx(found[1], rel=1e-3, abs=1e-6)


def test_an_actuator_outside_it_is_compensated():
    inner = integrator(step=fh.BlackBox(np.add))
    problem = inner.replace(step=lambda x, u: inner.step(x, fh.models.deadzone(u, 0.5)))
    assert fh.simulate(problem, fh.Compensated(fh.NMPC(3))).states[2] == pytest.approx(0, abs=1e-3)
    with pytest.raises(fh.Unsupported, match="Write the actuator outside the box"):
        fh.Compensated(fh.NMPC()).build(inner)


def test_it_can_be_the_true_plant_of_a_model_in_symbols():
    ours, exact = (fh.simulate(PENDULUM, fh.NMPC(), plant=each) for each in (BOXED, None))
    np.testing.assert_allclose(ours.states, exact.states, rtol=1e-12)


def test_the_gradients_of_rollouts_are_the_same():
    inputs = np.random.default_rng(0).uniform(-6, 6, (5, 6, 1))
    ours, exact = (fh.Rollouts(p, 6, gradients=True)(p.start, inputs) for p in (BOXED, PENDULUM))
    np.testing.assert_allclose(ours.gradients, exact.gradients, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_differences_follow_the_scale_of_a_state_with_no_span(unit):
    box = fh.BlackBox(lambda x, u: unit * (np.sin(x / unit) + u**3))
    problem = integrator(step=box, cost=lambda x, u: (x / unit) ** 2, start=[0])
    _, jacobian = problem.model.linearised(0.3 * unit, 0.5, [])
    assert jacobian.full()[0] == pytest.approx([np.cos(0.3), 0.75 * unit], rel=1e-5)


def test_casadis_solvers_pay_one_batch_for_a_derivative_and_none_for_a_hessian():
    seen, z = [], ca.SX.sym("z", 3)
    models = boxed(PENDULUM, seen).model, PENDULUM.model
    ours, exact = (model.differentiable_advance(z[:2], z[2], 9.8) for model in models)

    def at_a_point(expression):
        seen.clear()
        return ca.Function("f", [z], [expression])([0.3, 0.5, 0.7]).full()

    for derive in (lambda f: f, lambda f: ca.jacobian(f, z), lambda f: ca.gradient(f[0], z)):
        np.testing.assert_allclose(at_a_point(derive(exact)), at_a_point(derive(ours)), rtol=1e-5)
        assert len(seen) == 4
    assert not at_a_point(ca.hessian(ours[0], z)[0]).any()
    assert not seen


def test_single_precision_gets_a_longer_step():
    problem = integrator(step=fh.BlackBox(lambda x, u: np.float32(np.sin(x) + u)))
    _, jacobian = problem.model.linearised(0.3, 0.5, [])
    assert jacobian.full()[0] == pytest.approx([np.cos(0.3), 1], rel=1e-3)


def test_an_angle_that_the_function_wraps_has_no_jump():
    box = fh.BlackBox(lambda x, u: (x + u) % 2)
    problem = integrator(step=box, states=[fh.State("x", periodic=(0, 2))])
    _, jacobian = problem.model.linearised(1.5 - 1e-8, 0.5, [])
    assert jacobian.full()[0] == pytest.approx([1, 1])


@pytest.mark.parametrize("method", [fh.NMPC(), fh.ILQR(3000)], ids=repr)
def test_differences_come_in_batches_and_keep_the_inputs_bounds(method):
    seen = []
    problem = pendulum(inputs=[fh.Input("torque", 1, 2)], start=[-0.3, 0])
    controller = method.build(boxed(problem, seen))
    seen.clear()
    assert controller.plan(problem.start).inputs[0, 0] == pytest.approx(2, abs=1e-4)
    assert max(map(len, seen)) >= 8  # two steps or more, each with three differences
    assert 1 <= np.concatenate(seen).min() <= np.concatenate(seen).max() <= 2


def test_a_whole_population_is_one_batch():
    seen = []
    controller = fh.CEM(5000, 5, iterations=2).build(boxed(PENDULUM, seen))
    seen.clear()
    controller.plan([0.5, 0])
    assert list(map(len, seen)) == [500] * 10
