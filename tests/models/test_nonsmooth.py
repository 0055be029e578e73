"""The helpers with a memory, and the quantiser, against closed forms."""

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.models import bouc_wen, play, quantise, relay, stiction


def response(inputs, start, **dynamics):
    """The states after each of the `inputs`."""
    problem = fh.Problem(
        states=[fh.State(f"x{n}", span=(-1, 1)) for n in range(len(start))],
        inputs=[fh.Input("u", -100, 100)],
        cost=lambda x, u: 0,
        discount=0.9,
        **dynamics,
    )
    states = [start]
    for u in inputs:
        states.append(problem.transition(states[-1], [u])[0])
    return np.squeeze(states[1:])


def test_a_quantiser_takes_the_nearest_multiple_and_the_higher_of_two():
    u = ca.DM([-0.76, -0.25, 0.24, 0.25, 1.3])
    assert quantise(u, 0.5).nonzeros() == [-1, 0, 0, 0.5, 1.5]


def test_play_has_the_describing_function_of_backlash():
    phase = np.linspace(0, 4 * np.pi, 800, endpoint=False)
    output = response(np.sin(phase), [0], step=lambda x, u: play(u, x, 0.3))
    harmonic = 2j * np.mean((output * np.exp(-1j * phase))[400:])
    rest = 1 - 2 * 0.3
    in_phase = 0.5 + (np.arcsin(rest) + rest * np.sqrt(1 - rest**2)) / np.pi
    assert harmonic == pytest.approx(in_phase - 4j * 0.3 * (1 - 0.3) / np.pi, abs=1e-4)


def test_play_behind_a_lag_settles_a_width_short():
    def ode(x, u):
        return (play(u, x, 0.25) - x) / 0.5

    output = response([1, 1, 0.7], [0], ode=ode, dt=0.5, substeps=20)
    first, second = 0.75 * (1 - np.exp([-1, -2]))
    assert_allclose(output, [first, second, second], rtol=1e-6)


def test_weighted_plays_close_a_minor_loop_as_prandtl_and_ishlinskii_do():
    widths, weights = ca.DM([0, 1, 2]), [0.5, 0.3, 0.2]
    plays = response([5, 2, 5, 6], [0, 0, 0], step=lambda x, u: play(u, x, widths))
    assert_allclose(plays @ weights, [4.3, 4.3 - 0.5 * 3 - 0.3 * 1, 4.3, 5.3])


def test_a_relay_switches_only_beyond_its_thresholds():
    inputs = [20, 21, 21.1, 20, 19, 18.9, 20]
    output = response(inputs, [0], step=lambda x, u: relay(u, x, 19, 21))
    assert output.tolist() == [0, 0, 1, 1, 1, 0, 0]


def test_a_sticky_stem_climbs_a_ramp_in_jumps():
    # It breaks free 9 behind a ramp of whole numbers, and stops 3 behind: a jump of 6.
    ramp = np.arange(40)
    stairs = 6 * np.maximum((ramp - 3) // 6, 0)
    for side in (1, -1):
        output = response(side * ramp, [0], step=lambda x, u: stiction(u, x, 8, 3))
        assert_allclose(output, side * stairs)


@pytest.mark.parametrize("speed", [0.5, 20])
def test_bouc_wen_has_its_closed_form_at_any_speed(speed):
    def loop(moves, **shape):
        def ode(x, u):
            return bouc_wen(u, x, 2, **shape)

        return response(speed * np.array(moves), [0], ode=ode, dt=1 / speed, substeps=20)

    top = 1 - np.exp(-1.5)
    assert_allclose(loop([3, -1]), [top, top - 0.5], rtol=1e-5)
    assert_allclose(loop([3, -1], beta=1), [top, (top + 1) * np.exp(-0.5) - 1], rtol=1e-5)
    assert_allclose(loop([-1, -2], n=2), np.tanh([-0.5, -1.5]), rtol=1e-5)


def test_a_relay_in_an_ode_is_two_events():
    events = [
        fh.Event(lambda x, u: 0.5 - x[0], lambda x, u: [x[0], 1]),
        fh.Event(lambda x, u: x[0] + 0.5, lambda x, u: [x[0], 0]),
    ]
    states = response([0] * 10, [0, 0], ode=lambda x, u: [1 - 2 * x[1], 0], events=events, dt=0.3)
    times = 0.3 * np.arange(1, 11)
    assert_allclose(states[:, 0], np.arcsin(np.sin(np.pi * times)) / np.pi, atol=1e-6)
