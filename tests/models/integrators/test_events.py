"""Impacts and other resets, in the scored plant, the model, and all that is built on them."""

import pickle
import shutil

import casadi as ca
import numpy as np
import pytest
from exported import GCC, ZIG, build, loop_in_c, loop_in_python
from hybrid_problems import DT, plant
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.compare.storage.recipe import method_of, recipe_of
from fairhorizon.models import hard_stop

pytestmark = pytest.mark.filterwarnings("error")

G = 9.81


def ball(then=lambda x, u, p: [x[0], -p["restitution"] * x[1]], restitution=0.7, **changes):
    given = {
        "events": [fh.Event(lambda x, u: x[0], then)],
        "start": [0.3, 0],
        "parameters": {"restitution": restitution},
        "cost": lambda x, u: (x[0] + x[1] ** 2 / (2 * G) - 0.5) ** 2 + 1e-4 * u[0] ** 2,
    }
    return plant(lambda x, u: [x[1], u[0] - G], **given | changes)


def dropped(restitution, time):
    """The height and speed of a ball that was let go at 0.3."""
    speed = np.sqrt(2 * G * 0.3)
    time += speed / G  # since it would have left the floor
    while speed > 1e-9 and time > 2 * speed / G:
        time, speed = time - 2 * speed / G, restitution * speed
    return [speed * time - G * time**2 / 2, speed - G * time] if speed > 1e-9 else [0, 0]


BALL = ball()


@pytest.mark.parametrize(("restitution", "substeps"), [(0, None), (0.7, 1), (0.8, None), (1, None)])
def test_a_ball_bounces_as_the_closed_form_says_and_comes_to_rest(restitution, substeps):
    problem = ball(restitution=restitution, substeps=substeps)
    states = fh.simulate(problem, fh.Idle()).states
    expected = np.array([dropped(restitution, DT * step) for step in range(31)])
    assert_allclose(states, expected, atol=1e-8 if substeps is None else 5e-3)
    assert_allclose(
        problem.equations.advance(states[:-1].T, 0, restitution).T, states[1:], atol=0.02
    )
    assert (states[-1, 1] == 0) == (restitution < 1)


def test_a_body_at_rest_lifts_off_when_the_forces_turn():
    # The push grows as 30 t, and passes the weight at t = 0.327.
    problem = plant(lambda x, u: [x[1], 30 * x[2] - G, 1], [0, 0, 0], events=hard_stop(0, 1, low=0))
    flown = 1 - G / 30
    found = fh.simulate(problem, fh.Idle(), steps=10).states[-1]
    assert_allclose(found, [5 * flown**3, 15 * flown**2, 1], rtol=1e-7)


def test_a_ball_that_noise_puts_under_the_floor_does_not_fall_on():
    noisy = fh.Plant(BALL, process_noise=[1e-3, 0])
    assert fh.simulate(BALL, fh.Idle(), plant=noisy, steps=100).states[:, 0].min() > -0.03


@pytest.mark.parametrize("friction", [0, 1])
def test_a_pressed_body_stays_at_its_stop_under_noise_and_when_that_moves(friction):
    door = plant(
        lambda x, u: [x[1], u[0] + fh.models.coulomb_friction(x[1], friction)],
        [0.9, 0],
        events=hard_stop(0, 1, high="frame"),
        parameters={"frame": fh.Signal([1] * 99 + [0.8])},
        steps=100,
    )
    noisy = fh.Plant(door, process_noise=[0.005, 0])
    position = fh.simulate(door, lambda _: 3, plant=noisy).states[:, 0]
    assert_allclose(position[10:], [1] * 90 + [0.8], atol=0.02)


def test_a_start_behind_a_surface_is_warned_of():
    wrong_way = fh.Event(lambda x, u: x[0] - 1, lambda x, u: [x[0], -x[1]])
    with pytest.warns(UserWarning, match=r"lies behind the surface of events\[0\]"):
        fh.simulate(ball(events=[wrong_way]), fh.Idle(), steps=1)


@pytest.mark.parametrize("mark", [0.1, 6.2, 2 * np.pi])
def test_a_surface_beside_the_end_of_a_period_is_met_on_each_turn(mark):
    cam = plant(
        lambda x, u: [5, 0, ca.logic_and(x[0] > 0.05, x[0] < 0.15)],
        [3, 0, 0],
        states=[fh.State("angle", periodic=(0, 2 * np.pi)), fh.State("turns"), fh.State("open")],
        events=[fh.Event(lambda x, u: mark - x[0], lambda x, u: [x[0], x[1] + 1, x[2]])],
        steps=125,
    )
    assert_allclose(fh.simulate(cam, fh.Idle()).states[-1, 1:], [10, 10 * 0.1 / 5])


def test_impacts_at_one_instant_pass_along_a_row_of_balls():
    def hit(n):
        order = [0, 1, 2, 3, 4, 5]
        order[3 + n], order[4 + n] = 4 + n, 3 + n
        return fh.Event(lambda x, u: x[n + 1] - x[n], lambda x, u: x[order])

    row = plant(lambda x, u: [x[3:], 0, 0, u], [-0.25, 0, 0, 1, 0, 0], events=[hit(0), hit(1)])
    assert_allclose(fh.simulate(row, fh.Idle()).states[-1], [0, 0, 2.75, 0, 0, 1], atol=1e-9)


def test_one_ball_comes_to_rest_on_another():
    def hit(x, u):
        return [x[0], 0.25 * x[1] + 0.75 * x[3], x[2], 0.75 * x[1] + 0.25 * x[3]]

    events = [*hard_stop(0, 1, low=0, restitution=0.5), fh.Event(lambda x, u: x[2] - x[0], hit)]
    pile = plant(lambda x, u: [x[1], -G, x[3], u - G], [0.1, 0, 0.3, 0], events=events)
    assert_allclose(fh.simulate(pile, fh.Idle()).states[-1], 0, atol=1e-9)


def test_a_timer_fires_once_a_period_though_that_ends_with_a_step():
    tick = fh.Event(lambda x, u: 0.3 - x[0], lambda x, u: [0, x[1] + 1])
    timer = plant(lambda x, u: [1, 0], [0, 0], events=[tick], steps=31)
    assert timer.substeps == 2
    assert_allclose(fh.simulate(timer, fh.Idle()).states[-1], [0.1, 10])


def test_a_counter_counts_each_crossing_downward_once():
    count = fh.Event(lambda x, u: x[0] + x[0] ** 3, lambda x, u: [x[0], x[1], x[2] + 1])
    swing = plant(lambda x, u: [x[1], u - 100 * x[0], 0], [1, 0, 0], events=[count])
    states = fh.simulate(swing, fh.Idle()).states
    expected = np.floor((10 * DT * np.arange(31) + 1.5 * np.pi) / (2 * np.pi))
    assert_allclose(states[:, 2], expected)
    assert_allclose(swing.equations.advance(states[:-1].T, 0, []).full()[2], expected[1:])


def test_a_thermostat_switches_within_a_step():
    flip = fh.Event(
        lambda x, u: ca.if_else(x[1], 1.2 - x[0], x[0] - 1), lambda x, u: [x[0], 1 - x[1]]
    )
    room = plant(lambda x, u: [3 * x[1] - x[0], 0], [1.2, 0], events=[flip])
    into_last_cycle = 3 % (np.log(1.2) + np.log(2 / 1.8))
    expected = [1.2 * np.exp(-into_last_cycle), 0]
    assert_allclose(fh.simulate(room, fh.Idle()).states[-1], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "then",
    [
        lambda x, u: x,
        lambda x, u: [0, x[1]],
        lambda x, u: [1e-14, x[1]],
        lambda x, u: [x[0], 0.3 * x[1]],
    ],
)
@pytest.mark.parametrize("substeps", [None, 2])
def test_a_reset_that_fires_again_at_once_is_an_error(then, substeps):
    with pytest.raises(ValueError, match=r"events\[0\] fires again and again with no time passing"):
        fh.simulate(ball(then, substeps=substeps, start=[9, 0]), fh.Idle())


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (fh.Event(lambda x, u: x[0], lambda x, u: x), "must be a list of fh.Event"),
        ([fh.Event(lambda x, u: x[0] < 0, lambda x, u: x)], "returns a comparison"),
        ([fh.Event(lambda x, u: x, lambda x, u: x)], "when returns 2 values"),
        ([fh.Event(lambda x, u: u, lambda x, u: x)], "reads no state"),
        ([fh.Event(lambda x, u: x[0], lambda x, u: -x[1])], "then returns 1 values"),
        ([hard_stop(0, 5, low=0)], "hard_stop has state 5, but the 2 states"),
    ],
)
def test_a_mistake_is_named_when_the_problem_is_built(events, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ball(events=events)


def test_events_need_an_ode_and_a_stop_needs_a_place():
    with pytest.raises(ValueError, match="need an ode"):
        BALL.replace(ode=None, step=lambda x, u: x)
    with pytest.raises(ValueError, match="needs low or high"):
        hard_stop(0, 1)


def test_events_are_part_of_the_value_and_of_a_stored_method():
    assert pickle.loads(pickle.dumps(BALL)) == ball() != ball(events=hard_stop(0, 1, low=0))
    entry = {"method": "on", "recipe": recipe_of(fh.OnModel(fh.Idle(), BALL))}
    moved, _ = method_of(entry).model.transition(dropped(0.7, 0.2), [0])
    assert_allclose(moved, dropped(0.7, 0.3))


def test_a_held_plan_is_valued_as_the_plant_scores_it():
    plan = fh.NMPC(horizon=12, hold=3).build(BALL).plan(BALL.start)
    held = iter(plan.inputs)
    states = fh.simulate(BALL, lambda _: next(held), steps=12).states
    rewards = [
        BALL.transition(x, u)[1] for x, u in zip(states[::3], plan.inputs[::3], strict=False)
    ]
    assert plan.value == pytest.approx(sum(0.95 ** np.arange(12) * np.repeat(rewards, 3)), rel=1e-4)


def test_gradients_sampling_and_the_exported_solver_pump_the_ball_up(tmp_path):
    idle = fh.simulate(BALL, fh.Idle()).discounted_return
    for method in (fh.NMPC(horizon=10), fh.NMPC(horizon=10, solver="ipopt"), fh.MPPI(2000)):
        assert fh.simulate(BALL, method).discounted_return > 0.7 * idle
    method = fh.NMPC(horizon=10)
    compiler = GCC if shutil.which("gcc") else ZIG
    program = build(fh.export(method, BALL, tmp_path), compiler, "-O0", "-fno-sanitize=undefined")
    assert_allclose(loop_in_c(program, BALL, 8)[0], loop_in_python(method, BALL, 8)[0], atol=1e-6)


def test_the_filter_follows_the_bounces_and_learns_the_restitution():
    problem = ball(restitution=0.7, outputs=lambda x: x[0])
    true = fh.Plant(problem, parameters={"restitution": 0.9}, measurement_noise=1e-3)
    episode = fh.simulate(
        problem, fh.Idle(), plant=true, estimator=fh.EKF(parameters=["restitution"])
    )
    assert episode.estimated_parameters["restitution"][-1] == pytest.approx(0.9, abs=0.01)


def test_hindsight_plans_through_the_bounces_of_a_disturbed_plant():
    noisy = {"plant": fh.Plant(BALL, process_noise=[0, 0.05]), "steps": 10}
    best = fh.simulate(BALL, fh.Hindsight(), **noisy).discounted_return
    assert best >= fh.simulate(BALL, fh.NMPC(horizon=10), **noisy).discounted_return - 1e-6
