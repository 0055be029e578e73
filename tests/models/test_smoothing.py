import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.models.tracing import operations
from small_problems import built_in, integrator

KINKS = {ca.OP_FABS, ca.OP_FMIN, ca.OP_FMAX, ca.OP_SIGN}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda x, u: ca.fabs(x), 0.5),
        (lambda x, u: ca.sign(x), -0.6),
        (lambda x, u: ca.fmax(x, u), 0.1),
        (lambda x, u: ca.fmin(x, u), -0.4),
    ],
)
def test_each_operation_has_its_smooth_form(step, expected):
    smoothed = fh.smooth(integrator(step=step), 0.4)
    assert smoothed.transition([-0.3], [0])[0][0] == pytest.approx(expected)


@pytest.mark.parametrize("name", fh.models.CATALOGUE)
def test_a_narrow_width_gives_the_problem_back_without_its_kinks(name):
    problem = built_in(name)
    smoothed = fh.smooth(problem, 1e-9)
    equations = smoothed.equations
    assert (
        not (operations(equations.rate or equations.advance) | operations(equations.reward)) & KINKS
    )
    x, u = problem.start + 0.013, 0.7 * problem.high
    assert_allclose(np.hstack(smoothed.transition(x, u)), np.hstack(problem.transition(x, u)), 1e-6)


def test_the_deadzone_gains_a_gradient():
    smoothed = fh.smooth(fh.models.deadzone_pendulum(), 0.5)
    assert smoothed.transition([0] * 4, [0.2])[0][1] > smoothed.transition([0] * 4, [0])[0][1]


def test_the_width_is_a_parameter_beside_the_problems_own():
    problem = integrator(step=lambda x, u, p: p["gain"] * ca.fabs(x), parameters={"gain": 2})
    narrow, wide = fh.smooth(problem, 1), fh.smooth(problem, 4)
    assert narrow.equations.transition.serialize() == wide.equations.transition.serialize()
    assert narrow.transition([3], [0], parameters={"smoothing_width": 4})[0][0] == 10
    assert fh.smooth(narrow, 4).fingerprint == wide.fingerprint


def test_constraints_terminal_costs_and_tables_come_through():
    table = ca.interpolant("table", "linear", [[0, 10]], [0, 20])
    problem = integrator(
        step=lambda x, u: table(ca.fabs(x)),
        constraints=lambda x, u: [ca.fabs(x) - 1, -x],
        terminal_cost=lambda x: ca.fabs(x),
    )
    equations = fh.smooth(problem, 4).equations
    assert float(equations.advance(3, 0, 4)) == 10
    assert equations.state_constraints(3, 4).nonzeros() == [4, -3]
    assert float(equations.terminal_reward(3, 4)) == -5


def test_what_cannot_be_smoothed_is_refused():
    a = ca.MX.sym("a")
    sealed = ca.Function("sealed", [a], [ca.fabs(a)], {"never_inline": True})
    with pytest.raises(ValueError, match="cannot reach"):
        fh.smooth(integrator(step=lambda x, u: sealed(x)), 1)
    with pytest.raises(ValueError, match="width must be above 0"):
        fh.smooth(integrator(), 0)


def weight(margin, width=0.4):
    return (1 + np.tanh(margin / width)) / 2


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda x, u: x > 0, weight(-0.3)),
        (lambda x, u: 3 * (x <= u), 3 * weight(0.5)),
        (lambda x, u: ca.if_else(x < 0, 2, u), 2 * weight(0.3) + 0.2 * weight(-0.3)),
        (lambda x, u: ca.logic_and(x < 0, u > 1), weight(0.3) * weight(-0.8)),
        (lambda x, u: ca.logic_or(x < 0, u > 1), 1 - weight(-0.3) * weight(0.8)),
        (lambda x, u: ca.logic_and(x < 0, u), weight(0.3)),
        (lambda x, u: ca.if_else(x < 0, 1 / u, 0), 5 * weight(0.3)),
        (lambda x, u: (lambda slip: ca.if_else(slip < 0, slip, 0))(x / u), -1.5 * weight(1.5)),
    ],
)
def test_a_comparison_becomes_a_weight(step, expected):
    smoothed = fh.smooth(integrator(step=step, cost=step), 0.4)
    assert_allclose(np.hstack(smoothed.transition([-0.3], [0.2])), [expected, -expected])


def test_a_kink_that_is_written_as_if_else_becomes_the_softplus():
    smoothed = fh.smooth(integrator(step=lambda x, u: ca.if_else(x > 2 * u, x, 2 * u)), 0.4)
    for x in (-50, -0.3, 0.4, 1, 50):
        expected = 0.2 * np.logaddexp(x / 0.2, 0.4 / 0.2)
        assert smoothed.transition([x], [0.2])[0] == pytest.approx(expected)


@pytest.mark.parametrize("width", [0.1, 0.3, 1])
@pytest.mark.parametrize(
    "deadzone",
    [
        lambda u: ca.if_else(u > 0.3, u - 0.3, ca.if_else(u < -0.3, u + 0.3, 0)),
        lambda u: ca.if_else(u >= 0.3, u - 0.3, 0) + ca.if_else(u <= -0.3, u + 0.3, 0),
        lambda u: (u > 0.3) * (u - 0.3) + (u + 0.3) * (u < -0.3),
    ],
)
def test_a_deadzone_that_is_written_as_if_else_only_rises(deadzone, width):
    advance = fh.smooth(integrator(step=lambda x, u: deadzone(u)), width).equations.advance
    felt = advance(0, np.linspace(-2, 2, 401)[None], width).full().ravel()
    assert (np.diff(felt) > 0).all()
    x, u, p = advance.sx_in()
    curvature = ca.Function("curvature", [x, u, p], [ca.hessian(advance(x, u, p), u)[0]])
    assert np.isfinite(curvature(0, ca.DM([[-1e3, -0.3, 0, 0.3, 1e3]]), width).full()).all()


@pytest.mark.parametrize(
    "step",
    [
        lambda x, u, p: ca.if_else(x > 0, ca.sqrt(x), 7 + u),
        lambda x, u, p: ca.if_else(ca.fabs(x) < 1e-6, 1, ca.sin(x) / x),
        lambda x, u, p: ca.if_else(ca.logic_and(x > 0, u > 0), ca.log(x), 1),
        lambda x, u, p: ca.if_else(p["mode"] > 0.5, x, ca.fabs(p["mode"]) * u),
        lambda x, u, p: ca.if_else(ca.sign(x) == 1, 2, 3),
    ],
)
def test_guards_modes_and_equalities_stay_exact(step):
    problem = integrator(step=step, parameters={"mode": 0.4})
    smoothed = fh.smooth(problem, 0.4)
    for x in (-0.3, 0, 0.3):
        assert smoothed.transition([x], [0.2])[0] == problem.transition([x], [0.2])[0]


def test_the_end_of_an_episode_stays_a_true_comparison():
    problem = integrator(terminated=lambda x, u: ca.fabs(x) < 0.1)
    episode = fh.simulate(fh.smooth(problem, 1), lambda x: -0.5)
    assert (episode.terminated, len(episode.rewards)) == (True, 3)


def test_a_row_says_smoothed_only_if_something_was():
    relay = integrator(step=lambda x, u: x + (u > 0))
    assert fh.OnModel(fh.Idle(), fh.smooth(relay, 1)).label == "Idle on smoothed model"
    unchanged = fh.OnModel(fh.Idle(), fh.smooth(integrator(name="line"), 1))
    assert (unchanged.label, unchanged.tunable(integrator())) == ("Idle on line", {})
    assert unchanged.replace(smoothing_width=2).settings["smoothing_width"] == 2


def test_with_no_width_each_kink_is_rounded_in_its_own_unit():
    def smoothed(metre, volt):
        def step(x, u):
            force = fh.models.deadzone(u, 0.3 * volt) / volt
            return x + metre * (force - 0.1 * ca.sign(x) + ca.if_else(x > metre, 1 - x / metre, 0))

        states, inputs = [fh.State("x", span=(-2 * metre, 2 * metre))], [fh.Input("u", -volt, volt)]
        return fh.smooth(integrator(states=states, inputs=inputs, step=step, start=[metre]))

    plain, scaled = smoothed(1, 1), smoothed(1e3, 1e-4)
    for x, u in [(0.01, 0), (1, 0.3), (-1.5, 0.8)]:
        found = scaled.transition([1e3 * x], [1e-4 * u])[0]
        assert_allclose(found, 1e3 * plain.transition([x], [u])[0])
    assert 0.005 < plain.transition([0], [0.3])[0][0] < 0.03
