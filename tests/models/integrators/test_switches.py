"""Switches in an ode are located, and the state sticks or slides where it should."""

import casadi as ca
import numpy as np
import pytest
from hybrid_problems import FAMILIES, coupled_joints, errors, plant, soft_floor, valve_between_stops
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.codegen.kernel import Kernel
from fairhorizon.loop.plants import rig
from fairhorizon.models import coulomb_friction

pytestmark = pytest.mark.filterwarnings("error")


def block(friction=lambda v: coulomb_friction(v, 2), **changes):
    return plant(lambda x, u: [x[1], u[0] + friction(x[1])], [0, 0], **changes)


def last(problem, u, **more):
    return fh.simulate(problem, lambda _: u, **more).states[-1]


BLOCK = block()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@pytest.mark.parametrize("seed", range(3))
def test_random_plants_follow_solve_ivp_with_events(family, seed):
    scored, planned = errors(family(seed), seed)
    assert scored.max() < 1e-5
    assert planned.max() < 1e-2


@pytest.mark.parametrize(
    "friction",
    [
        lambda v: -2 * ca.sign(v),
        lambda v: ca.if_else(v >= 0, -2, 2),
        lambda v: ca.copysign(2, -v),
        lambda v: 2.0 * (v / 3 < 0) - ca.sign(5 * v) - (0 < v),  # noqa: SIM300
        lambda v: -(1 + ca.exp(-((v / 0.05) ** 2))) * ca.sign(v),
    ],
)
def test_a_stuck_body_does_not_move_however_its_friction_is_written(friction):
    problem = block(friction)
    for force in (-2, 1, 1.999):
        assert last(problem, force).tolist() == [0, 0]
        assert problem.equations.advance([0.3, 0], force, []).full().ravel().tolist() == [0.3, 0]
    assert last(problem, 2.5)[0] > 1


def test_a_block_stops_and_turns_round_as_the_closed_form_says():
    # It stops after 0.01 s and 0.25 mm, and then gains 1 m/s^2 the other way.
    expected = [0.00025 - 0.09**2 / 2, -0.09]
    assert_allclose(BLOCK.transition([0, 0.05], [-3])[0], expected)
    assert_allclose(BLOCK.equations.advance([0, 0.05], -3, []).full()[:, 0], expected)


def test_static_friction_holds_more_than_sliding_friction_does():
    problem = block(lambda v: coulomb_friction(v, 1, static=2))
    assert last(problem, 1.9).tolist() == [0, 0]
    assert last(problem, 1.9, start=[0, 0.01])[1] == pytest.approx(0.01 + 0.9 * 3)
    assert last(problem, 2.1)[1] == pytest.approx(1.1 * 3)


def test_two_bodies_that_stick_together_stay_so_from_step_to_step():
    def ode(x, u):
        friction = coulomb_friction(x[0] - x[1], 0.3, static=0.9)
        return [u[0] + friction, -friction / 3]

    assert_allclose(last(plant(ode, [0.1, 0.1]), 1), 0.1 + 3 / 4)


def test_given_substeps_define_the_plant_and_a_creeping_body_is_warned_of():
    x, h = np.zeros(2), 0.1 / 4
    for _ in range(4):
        rates = []
        for share in (0, 0.5, 0.5, 1):
            y = x + share * h * rates[-1] if rates else x
            rates.append(np.array([y[1], 1 - 2 * np.sign(y[1])]))
        x = x + h / 6 * np.dot([1, 2, 2, 1], rates)
    with pytest.warns(UserWarning, match="its switches are located"):
        assert_allclose(last(block(substeps=4), 1, steps=1), x)


@pytest.mark.parametrize(
    ("force", "thresholds"),
    [
        (lambda x, u: ca.sign(x[1]) + (2 * x[1] > 1) + (ca.fabs(x[1]) < 3), [(-3, 0, 0.5, 3)]),
        (lambda x, u: ca.sign(x[0] - x[1]) + (x[1] < x[0]) + ca.sign(x[1]), [(0,), (0,)]),
        (lambda x, u: ca.sign(u[0]) + ca.fmax(x[0], 0), []),
        (lambda x, u: ca.if_else(x[0] < x[1], 9 * (x[1] - x[0]), 0), []),
        (lambda x, u: ca.sign(x[1]) * x[1] ** 2, []),
        (lambda x, u: ca.sign(x[1]) * (x[1] > 0), [(0,)]),
        (lambda x, u: ca.interpolant("map", "linear", [[0, 1, 3]], [0, 2, 1])(x[0]), []),
    ],
)
def test_the_graph_says_which_tests_are_one_switch_and_which_make_no_jump(force, thresholds):
    problem = plant(lambda x, u: [x[1], force(x, u)], [0, 0])
    assert [each.thresholds for each in problem.switches.each] == thresholds


def test_a_lossless_floor_keeps_the_energy_however_stiff():
    ball = plant(lambda x, u: [x[1], -9.81 + 1e7 * ca.fmax(-x[0], 0)], [0.3, 0], steps=10)
    height, speed = fh.simulate(ball, fh.Idle()).states.T
    assert_allclose(height + (speed**2 + 1e7 * height.clip(max=0) ** 2) / 19.62, 0.3, rtol=1e-5)


def test_a_preloaded_spring_with_friction_comes_to_rest_at_its_centre():
    problem = plant(lambda x, u: [x[1], u[0] - 4 * ca.sign(x[0]) - 1.5 * ca.sign(x[1])], [0.1, 0])
    assert_allclose(last(problem, 0), 0, atol=1e-10)


def test_a_tank_runs_dry_though_its_branch_has_no_value_below_the_switch():
    tank = plant(lambda x, u: 0.1 * u[0] - ca.if_else(x > 0, 0.3 + ca.sqrt(x), 0), [1])
    assert last(tank, 1).tolist() == [0]
    assert np.isfinite(tank.model.linearised(0.01, 1, [])[1].full()).all()


def test_a_stiff_plant_and_an_algebraic_friction_stick_too():
    def motor(x, u):
        return [x[1], 5 * x[2] + coulomb_friction(x[1], 1), 1e4 * (u[0] - x[2])]

    stiff = plant(motor, [0, 0.3, 0.1], steps=10)
    assert stiff.integrator.name == "implicit"
    assert_allclose(last(stiff, 0.1), [0.09, 0, 0.1], atol=1e-7)

    states = [fh.State("x"), fh.State("v"), fh.State("friction", algebraic=True)]
    residual = plant(
        lambda x, u: [x[1], u[0] + x[2], x[2] - coulomb_friction(x[1], 2)],
        [0, 0.3, 0],
        states=states,
        steps=10,
    )
    assert_allclose(last(residual, 1), [0.045, 0, -1], atol=1e-7)


@pytest.mark.parametrize("family", [coupled_joints, valve_between_stops, soft_floor])
def test_the_compiled_jacobian_is_that_of_the_step(family):
    problem, random = family(0 if family is coupled_joints else 1).problem, np.random.default_rng(0)
    count, advance = len(problem.states), problem.equations.advance
    inputs = random.uniform(-3, 3, (30, len(problem.inputs)))
    held = iter(inputs)
    states = fh.simulate(problem, lambda _: next(held)).states[:-1]
    # A little off the surfaces, on which the step has only one-sided derivatives.
    points = np.hstack([states + random.uniform(1e-4, 1e-3, states.shape), inputs]).T
    kernel = Kernel(problem.model.linearised)
    moved, jacobians = kernel(points[:count], points[count:], np.zeros((0, 1)))

    def step(z):
        return advance(z[:count], z[count:], []).full()

    shifts = 1e-7 * np.eye(len(points))[:, :, None]
    differences = np.vstack([step(points + d) - step(points - d) for d in shifts]) / 2e-7
    assert kernel.in_lanes
    assert_allclose(moved, step(points), atol=1e-12)
    assert_allclose(jacobians, differences, atol=1e-5, rtol=1e-5)


def test_a_linear_design_leaves_the_friction_out():
    linear = fh.linearise(BLOCK, state=[0, 0], input=[0])
    assert_allclose(linear.transition([0, 0], [1])[0], [0.005, 0.1])


def test_the_filter_learns_a_friction_by_which_its_first_guess_would_stick():
    problem = plant(
        lambda x, u, p: [x[1], u[0] + coulomb_friction(x[1], p["friction"])],
        [0, 0],
        parameters={"friction": 2.0},
        outputs=lambda x: x[0],
        steps=60,
    )
    true = fh.Plant(problem, parameters={"friction": 1.0}, measurement_noise=1e-3)
    pushes = iter(1.8 * np.sign(np.sin(0.4 * np.arange(60) + 0.1)))
    filtered = fh.EKF(parameters=["friction"])
    episode = fh.simulate(problem, lambda _: next(pushes), plant=true, estimator=filtered)
    assert episode.estimated_parameters["friction"][-1] == pytest.approx(1, abs=0.05)


def test_the_rig_sticks(monkeypatch):
    class Clock:
        now = 0.0
        perf_counter = classmethod(lambda cls: cls.now)

    monkeypatch.setattr(rig, "time", Clock)
    simulated = fh.SimulatedRig(BLOCK, start=[0, 0.3])
    simulated.write([1])
    Clock.now = 0.13
    assert_allclose(simulated.read(), [0.3 * 0.13 - 0.13**2 / 2, 0.17])
    Clock.now = 1.0
    assert_allclose(simulated.read(), [0.045, 0])
