"""The hard plants against closed forms and first principles, and their best known returns."""

from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import fairhorizon as fh
from exact_juggler import exact_juggler
from fairhorizon.models.description.starts import scored_starts

STORED = Path(__file__).parents[2] / "benchmarks" / "hard_best"


def rate(problem, x, u):
    return problem.equations.rate(x, u, problem.parameters.at(0)).full().ravel()


@pytest.mark.parametrize("name", fh.models.BEST_KNOWN)
def test_the_stored_inputs_earn_the_best_known_returns(name):
    problem, stored = fh.models.CATALOGUE[name](), np.load(STORED / f"{name}.npz")
    assert_allclose(stored["starts"], scored_starts(problem, 32))
    assert stored["returns"][0] == pytest.approx(fh.models.BEST_KNOWN[name], rel=1e-5)
    for n in (0, 1, 31):
        inputs, start = stored["inputs"][n], stored["starts"][n]
        episode = fh.simulate(problem, lambda x, step, inputs=inputs: inputs[step], start=start)
        assert episode.violation == 0
        assert episode.discounted_return == pytest.approx(stored["returns"][n], rel=1e-6)


@pytest.mark.parametrize(
    ("stem", "command", "moved"),
    [(40, 48, 40), (40, 48.1, 46), (40, 31.9, 34), (40.7, 45, 40.7), (40.7, 60.5, 58), (40, 0, 4)],
)
def test_the_valve_sticks_or_slips_to_an_even_number(stem, command, moved):
    state, reward = fh.models.sticky_valve().transition([0.8, stem], [command])
    tank = solve_ivp(lambda t, h: 0.0004 * moved - 0.0204 * np.sqrt(h), (0, 5), [0.8], rtol=1e-10)
    assert_allclose(state, [tank.y[0, -1], moved], rtol=1e-7)
    assert reward == pytest.approx(-4 - 0.01 * abs(moved - stem))


def test_the_jugglers_ball_keeps_half_its_height_and_comes_to_rest_on_a_still_paddle():
    states = fh.simulate(fh.models.juggler(), fh.Idle()).states
    apexes = states[:, 0] + states[:, 1] ** 2 / (2 * 9.81)
    # The sixth rebound would be at 0.285 m/s, so that impact is plastic.
    assert_allclose(np.unique(apexes.round(9)), [0, *0.3 * 0.49 ** np.arange(5, -1, -1)], atol=1e-9)


@pytest.mark.parametrize("reach", [3, 12, 25])
def test_the_jugglers_events_follow_the_closed_form(reach):
    random, exact = np.random.default_rng(reach), exact_juggler()
    episode = fh.simulate(fh.models.juggler(), lambda x: random.uniform(-reach, reach))
    steps = zip(episode.states, episode.inputs, strict=False)
    assert_allclose(episode.states[1:], [exact.transition(x, u)[0] for x, u in steps], atol=1e-9)


def test_the_pusher_keeps_coulombs_law_and_its_limit_surface():
    problem, random = fh.models.pusher(), np.random.default_rng(0)
    modes = set()
    for _ in range(60):
        heading, contact = random.uniform([-1, -0.04], [1, 0.04])
        u = random.uniform(problem.low, problem.high)
        vx, vy, turning, slip = rate(problem, [0, 0, heading, contact], u)
        # On an ellipsoidal limit surface, the force is parallel to the block's velocity.
        force = (vx + 1j * vy) * np.exp(-1j * heading)
        lever = -0.045 + 1j * contact
        assert 0.0344**2 * turning == pytest.approx((lever.conjugate() * force).imag)
        assert force + 1j * turning * lever + 1j * slip == pytest.approx(u[0] + 1j * u[1])
        assert abs(force.imag) <= 0.3 * force.real + 1e-12
        if slip:
            assert force.imag == pytest.approx(0.3 * force.real * np.sign(slip))
        modes.add(np.sign(slip))
    assert modes == {-1, 0, 1}


@pytest.mark.parametrize(
    ("x", "push"),
    [
        ([0.1, 0.2, 0.5, -1], 0),
        ([0.6, 0, 0.5, 0.2], -100 * 0.1 * 1.3),
        ([0.6, 0, -2, 0], 0),
        ([-0.1, np.pi / 6, 0, 0], 100 * 0.1),
    ],
)
def test_the_pole_between_walls_follows_lagranges_equations(x, push):
    q, v = ca.SX.sym("q", 2), ca.SX.sym("v", 2)
    tip = ca.vertcat(q[0] - ca.sin(q[1]), ca.cos(q[1]))
    energy = (v[0] ** 2 + ca.sumsqr(ca.jtimes(tip, q, v))) / 2
    mass, momentum = ca.hessian(energy, v)
    work = 0.7 * q[0] + push * tip[0] - 10 * tip[1]
    force = ca.gradient(energy + work, q) - ca.jtimes(momentum, q, v)
    expected = ca.Function("expected", [q, v], [ca.solve(mass, force)])(x[:2], x[2:]).nonzeros()
    assert_allclose(rate(fh.models.pole_between_walls(), x, [0.7]), [*x[2:], *expected], atol=1e-12)


def test_the_best_known_way_to_stop_the_pole_bounces_off_a_wall():
    inputs = np.load(STORED / "pole-between-walls.npz")["inputs"][0]
    states = fh.simulate(fh.models.pole_between_walls(), lambda x, step: inputs[step]).states
    assert (states[:, 0] - np.sin(states[:, 1])).max() > 0.52
    assert abs(states[:, 1]).max() < 0.3


def test_the_wire_holds_its_stroke_while_it_first_cools():
    problem = fh.models.shape_memory_wire()
    episode = fh.simulate(problem, lambda x, step: float(step < 9), steps=11)
    temperature, hysteresis = episode.states[9:].T
    hottest = 120 - 100 * np.exp(-0.9)
    assert_allclose(temperature, 20 + (hottest - 20) * np.exp([0, -0.1, -0.2]), rtol=1e-7)
    # From -1, the state takes 10 K to reach 0, and then nears 1 exponentially.
    top = 1 - np.exp(-(hottest - 30) / 10)
    assert_allclose(hysteresis[:2], top - (hottest - temperature[:2]) / 10, atol=1e-4)
    stroke = 4 * (hottest - 10 * top - 50) / 30
    assert_allclose(episode.rewards[9:], -((stroke - 2.5) ** 2), atol=1e-4)


@pytest.mark.parametrize("overlap", [0.3, 0.45])
def test_the_cylinder_waits_until_its_spool_has_crossed_the_overlap(overlap):
    problem = fh.models.hydraulic_cylinder().replace(parameters={"overlap": overlap})
    positions = fh.simulate(problem, lambda x: -1, steps=15).states[:, 0]
    moving = np.maximum(0.02 * np.arange(16) + 0.2 * np.log(1 - overlap), 0)
    travel = 200 * (1 - overlap) * (moving - 0.2 * (1 - np.exp(-moving / 0.2)))
    assert_allclose(positions, 10 - travel, atol=1e-3)
