"""Constraints as engineers write them, against values worked out by hand."""

import pickle

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.models.graphs.kinks import split_hinges
from small_problems import integrator, slide

LIMITED = integrator(
    states=[fh.State("x", limits=(-1, 1.5))],
    constraints=lambda x, u: {"power": x * u - 1, "walls": [x - 2, -x - 2]},
)


def test_each_constraint_is_reported_by_its_name_and_in_its_unit():
    episode = fh.simulate(LIMITED, lambda x: 1, steps=2)
    assert LIMITED.stage.names == ("x", "walls", "power")
    assert episode.excesses.tolist() == [[0.5, 0, 0], [1.5, 1, 1]]


def test_a_penalty_is_a_cost_and_no_violation():
    soft = LIMITED.replace(penalties={"x": 10, "walls": 2, "power": 1})
    episode = fh.simulate(soft, lambda x: 1, steps=3)
    assert episode.rewards.tolist() == [-1, -4 - 5 - 1, -9 - 15 - 2 - 2]
    assert (episode.violation, soft.constrained) == (0, False)


def test_an_equality_is_broken_on_both_sides():
    problem = integrator(equalities=lambda x, u: u - 0.25)
    broken = [fh.simulate(problem, lambda x, u=u: u).violation for u in (0, 0.25, 1)]
    assert broken == [0.25, 0, 0.75]


def test_tightening_moves_limits_bounds_and_constraints_inward():
    tight = LIMITED.tightened({"x": 0.25, "u": 0.5, "walls": 1})
    assert (tight.states[0].limits, tight.low[0], tight.high[0]) == ((-0.75, 1.25), -0.5, 0.5)
    assert fh.simulate(tight, lambda x: 1, steps=1).excesses.tolist() == [[0.25, 0.5, 0]]


def test_each_new_argument_is_in_the_fingerprint_and_survives_pickling():
    problems = [
        LIMITED,
        LIMITED.replace(penalties={"x": 1}),
        LIMITED.replace(penalties={"x": 2}),
        LIMITED.replace(failed=lambda x, u: x > 3),
        LIMITED.replace(equalities=lambda x, u: u),
        LIMITED.replace(terminal_constraints=lambda x: x),
        LIMITED.replace(inputs=[fh.Input("u", -1, 1, span=(0, 1))]),
        LIMITED.replace(constraints=lambda x, u: {"other": x * u - 1, "walls": [x - 2, -x - 2]}),
    ]
    prints = [problem.fingerprint for problem in problems]
    assert len(set(prints)) == len(problems)
    assert [pickle.loads(pickle.dumps(problem)).fingerprint for problem in problems] == prints


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LIMITED.replace(penalties={"speed": 1}), "'speed', which is no limit"),
        (lambda: LIMITED.replace(penalties={"x": -1}), "penalty of 'x' must be above 0"),
        (lambda: LIMITED.replace(penalties=[1]), "penalties must be a dict"),
        (lambda: LIMITED.replace(equalities=lambda x, u: {"walls": u}), "'walls', which is taken"),
        (lambda: LIMITED.replace(equalities=lambda x, u: u == 1), "h = 0"),
        (lambda: LIMITED.replace(failed=lambda x, u: x - 3), "failed returns a number"),
        (lambda: LIMITED.replace(cost=lambda x, u: {"a": x}), "cost returns a dict"),
        (lambda: LIMITED.replace(terminal_constraints=lambda x, u: x), "terminal_constraints must"),
        (lambda: LIMITED.tightened({"speed": 1}), "no limit to tighten"),
        (lambda: LIMITED.tightened({"x": 2}), "leaves nothing"),
        (lambda: fh.Input("u", 0, 1, span=(0, 2)), "within its bounds"),
        (lambda: slide(integrator="leapfrog"), "integrator must be one of"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(("unit", "zero", "bound"), [(1e-6, 0, 1e4), (1e5, 3e7, 1e9)])
def test_sizes_follow_units_and_ignore_offsets_and_wide_bounds(unit, zero, bound):
    def scales(unit, zero, bound):
        return integrator(
            states=[fh.State("x", limits=(None, zero + 2 * unit))],
            inputs=[fh.Input("u", -bound, bound)],
            step=lambda x, u: x + unit * u,
            cost=lambda x, u: ((x - zero) / unit) ** 2 + u**2 + zero,
            start=[zero + unit],
        ).scales

    plain, odd = scales(1, 0, 1e6), scales(unit, zero, bound)
    assert 1 < plain.inputs[1, 0] < 30
    np.testing.assert_allclose(odd.inputs, plain.inputs, rtol=0.2)
    np.testing.assert_allclose([odd.rows[0] / unit], plain.rows, rtol=0.2)


def test_a_cost_is_its_smooth_part_and_its_hinges():
    z, p = ca.SX.sym("z", 2), ca.SX.sym("p")
    cost = 3 * (ca.fabs(z[0]) - ca.fmin(z[1], 1)) / 2 + p * ca.fmax(0, z[0] - z[1]) - ca.fabs(z[1])
    smooth, hinges = split_hinges(cost + ca.fabs(z[0] - 1) ** 2, z)
    assert len(hinges) == 3
    rebuilt = smooth + sum(ca.fmax(hinge, 0) for hinge in hinges) - ca.fabs(z[0] - 1) ** 2
    points = np.random.default_rng(0).normal(size=(3, 50)) * 2
    error = ca.Function("error", [z, p], [rebuilt - cost])(points[:2], points[2:])
    np.testing.assert_allclose(error.full(), 0, atol=1e-12)
