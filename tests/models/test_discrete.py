import pickle

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from small_problems import integrator


def switch(values=(0, 1), **options):
    return fh.Input("u", -10, 10, values=values, **options)


def random_inputs():
    random = np.random.default_rng(0)
    for count in (2, 3, 4, 5, 8, 13):
        values = np.sort(random.uniform(-5, 9, count))
        yield from (switch(values, max_change=c) for c in (None, np.diff(values).max()))


def allowed(channel, previous):
    return [
        v for v in channel.values if abs(v - previous) <= (channel.max_change or np.inf) + 1e-12
    ]


def test_values_are_sorted_and_set_the_bounds_and_the_rest():
    channel = switch([3, -2, 1, 3])
    assert (channel.values, channel.low, channel.high, channel.rest) == ((-2, 1, 3), -2, 3, 1)
    assert fh.Input("u", -np.inf, np.inf, values=range(2, 5), rest=4).region == (2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": [1, 1]}, "two or more"),
        ({"values": []}, "two or more"),
        ({"values": 3}, "two or more"),
        ({"values": [[0, 1], [2, 3]]}, "two or more"),
        ({"values": [0, np.nan]}, "finite"),
        ({"values": ["off", "on"]}, "must hold numbers"),
        ({"values": [0, 11]}, "11, outside its bounds"),
        ({"rest": 0.5}, r"rest of input 'u' must be one of \[0.0, 1.0\]"),
        ({"span": (0, 1)}, "no span"),
        ({"values": [0, 1, 3], "max_change": 1}, "from 1 to 3: make it at least 2"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        switch(**options)


@pytest.mark.parametrize("channel", list(random_inputs()))
def test_numbers_and_symbols_admit_the_nearest_allowed_value(channel):
    problem, (wanted, previous) = integrator(inputs=[channel]), map(ca.SX.sym, "wp")
    admit = ca.Function("admit", [wanted, previous], [problem.stage.admit(wanted, previous)])
    for before in channel.values:
        for u in np.linspace(-7, 11, 23):
            nearest = min(allowed(channel, before), key=lambda value: abs(value - u))
            assert problem.admissible(np.array([u]), np.array([before])) == float(admit(u, before))
            assert float(admit(u, before)) == nearest
    assert float(admit(0, -100)) in channel.values
    assert float(admit(0, 100)) in channel.values


@pytest.mark.parametrize("channel", list(random_inputs()))
def test_actions_stand_for_just_the_allowed_values(channel):
    stage, choice = integrator(inputs=[channel]).stage, channel.choice
    for before in channel.values:
        for actions in (choice.actions, np.linspace(-1, 1, 41)):
            found = {float(stage.input_for(ca.DM(a), ca.DM(before))) for a in actions}
            assert found == set(allowed(channel, before))
        assert float(stage.input_for(ca.DM(choice.action_for(before)), ca.DM(before))) == before


def test_a_max_change_of_one_gap_is_not_lost_to_rounding():
    problem = integrator(inputs=[switch([0.1, 0.2, 0.3, 0.4], max_change=0.1)])
    episode = fh.simulate(problem, lambda x: 9)
    assert episode.inputs.ravel().tolist() == [0.2, 0.3, 0.4, 0.4]


def test_tightening_drops_values():
    problem = integrator(inputs=[switch([0, 0.1, 0.2, 0.3])])
    (channel,) = problem.tightened({"u": 0.1}).inputs
    assert (channel.values, channel.low, channel.rest) == ((0.1, 0.2), 0.1, 0.1)
    assert problem.tightened({}).inputs == problem.inputs
    with pytest.raises(ValueError, match="leaves no choice"):
        problem.tightened({"u": 0.11})


def test_copies_keep_the_values_and_the_fingerprint_tells_them_apart():
    problem = integrator(inputs=[switch([-1, 0, 1])], step=lambda x, u: x + ca.fabs(u) * u)
    copies = fh.smooth(problem, 0.1), fh.linearise(problem, state=[0], input=[1])
    assert all(copy.inputs == problem.inputs for copy in copies)
    assert pickle.loads(pickle.dumps(problem)).fingerprint == problem.fingerprint
    others = [switch([-1, 0.5, 0, 1])], [fh.Input("u", -1, 1)], problem.relaxed.inputs
    prints = {problem.replace(inputs=inputs).fingerprint for inputs in others}
    assert len(prints | {problem.fingerprint}) == 4
    assert problem.relaxed.relaxed is problem.relaxed
