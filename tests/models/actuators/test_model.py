"""The model of a problem in its actuators' outputs, against the problem itself."""

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull

import fairhorizon as fh
from fairhorizon.models import asymmetric_gain, deadzone
from fairhorizon.models.graphs.kinks import split_hinges
from fairhorizon.models.tracing import operations
from fairhorizon.wrappers.compensated.model import compensate
from small_problems import integrator, slide

TABLE = ca.interpolant("valve", "linear", [[-4, -1, 0.5, 2, 4]], [-6, 0, 0, 1, 5])
MAPS = {
    "helper": lambda u: deadzone(u, 1),
    "helpers in a row": lambda u: asymmetric_gain(deadzone(u, 1), 2, 0.5),
    "gain": lambda u: asymmetric_gain(u, 1, 3),
    "if_else": lambda u: ca.if_else(u > 1, u - 1, ca.if_else(u < -0.5, u + 0.5, 0)),
    "masks": lambda u: (u > 1) * (u - 1) + (u < -1) * (u + 1),
    "sign": lambda u: ca.sign(u) * ca.fmax(ca.fabs(u) - 1, 0),
    "less its clip": lambda u: u - ca.fmin(ca.fmax(u, -1), 1),
    "saturation": lambda u: ca.fmin(ca.fmax(u, -1), 2),
    "both": lambda u: ca.fmin(deadzone(u, 1), 1.5),
    "tanh": lambda u: ca.tanh(u),
    "tanh deadzone": lambda u: u - ca.tanh(u),
    "softplus": lambda u: ca.log(1 + ca.exp(4 * u - 4)) - ca.log(1 + ca.exp(-4 * u - 4)),
    "cube": lambda u: u**3,
    "falling": lambda u: asymmetric_gain(deadzone(u, 1), -1, -2),
    "table": TABLE,
    "with jumps": lambda u: ca.if_else(ca.fabs(u) > 1, u, 0),
}
KINKS = {ca.OP_FABS, ca.OP_FMIN, ca.OP_FMAX, ca.OP_SIGN, ca.OP_LT, ca.OP_LE, ca.OP_TANH, ca.OP_CALL}
INPUTS = np.linspace(-3, 3, 25)


def behind(step, **changes):
    return integrator(**{"inputs": [fh.Input("u", -3, 3)], "step": step, **changes})


def costs(model, outputs):
    return np.array([-model.transition([0], [v])[1] for v in outputs])


@pytest.mark.parametrize("name", MAPS)
def test_the_models_input_is_the_output_of_the_map(name):
    g = MAPS[name]
    problem = behind(lambda x, u: ca.sin(x + g(u)) + x * ca.cos(g(u)))
    model = fh.Compensated.model(problem)
    assert not operations(model.step.function) & KINKS
    assert_allclose([*model.low, *model.high], sorted(float(g(ca.DM(u))) for u in (-3, 3)))
    for u in INPUTS:
        ours, theirs = model.transition([0.4], [float(g(ca.DM(u)))]), problem.transition([0.4], [u])
        assert_allclose(ours[0], theirs[0], atol=1e-9)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, u: x + ca.fmax(u - 1, 0) + ca.fmin(u + 1, 0),
        lambda x, u: ca.if_else(u > 1, x + u - 1, ca.if_else(u < -1, x + u + 1, x)),
        lambda x, u: ca.exp(x) * ca.sign(u) * ca.fmax(ca.fabs(u) - 1, 0),
        lambda x, u: ca.sin(x + ca.fmax(u - 1, 0) + ca.fmin(u + 1, 0)),
        lambda x, u: x + ca.fabs(deadzone(u, 1)),
        lambda x, u: (
            (x + 3 * ca.cos(x) * ca.fmax(u - 1, 0) + ca.fmin(3 * u + 3, 0) * ca.cos(x)) / x
        ),
    ],
)
def test_a_deadzone_is_found_where_no_one_operation_gives_it(step):
    problem = behind(step)
    model = fh.Compensated.model(problem)
    for u in INPUTS:
        found = model.transition([0.4], [float(deadzone(u, 1))])[0]
        assert_allclose(found, problem.transition([0.4], [u])[0], atol=1e-6)


def test_a_branch_that_is_not_taken_may_be_undefined():
    problem = behind(lambda x, u: ca.if_else(u > 0, x + ca.sqrt(u), x - ca.sqrt(-u)))
    plan = fh.Compensated(lambda x: fh.Compensated.model(problem).high / 2).build(problem).plan([0])
    assert plan.inputs[0, 0] == pytest.approx(0.75, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_random_actuators_against_the_plant_and_a_convex_hull(seed):
    random = np.random.default_rng(seed)
    unit = 10 ** random.uniform(-3, 3)
    low, left, high = unit * random.uniform([-4, -1, 2], [-2, 0, 4])
    below, above, *gains = random.uniform(0.3, 3, 4)

    def g(u, right):
        return below * ca.fmin(u - left, 0) + above * ca.fmax(u - right, 0)

    def step(x, u, p):
        drift, right = ca.sin(x[::-1]), p["right"]
        push = ca.vertcat(gains[0] * ca.cos(x[1]), gains[1] / p["mass"]) / unit
        lower, upper = push * below * (u - left), push * above * (u - right)
        return [
            drift + push * g(u, right),
            drift + push * below * ca.fmin(u - left, 0) + push * above * ca.fmax(u - right, 0),
            ca.if_else(u > right, drift + upper, ca.if_else(u < left, drift + lower, drift)),
        ][seed % 3]

    def effort(u):
        return ca.fabs(u / unit) if seed % 2 else (u / unit - 0.2) ** 2

    problem = behind(
        step,
        states=[fh.State("x", span=(-1, 1)), fh.State("y", span=(-1, 1))],
        inputs=[fh.Input("u", low, high)],
        parameters={"right": unit / 2, "mass": 2},
        cost=lambda x, u: effort(u),
        start=[0, 0],
    )
    model, (actuator,), _ = compensate(problem.model)
    for level, right in random.uniform(size=(10, 2)):
        x, told = random.normal(0, 30, 2), {"right": unit * right, "mass": 1 + right}
        u = actuator.curve_at((told["right"],)).inverse(np.array([level]), 0.5)
        found = model.transition(x, [actuator.output(level)], parameters=told)[0]
        assert_allclose(found, problem.transition(x, u, parameters=told)[0], atol=1e-4)

    inputs = ca.DM(np.r_[np.linspace(low, high, 4001), 0, 0.2 * unit])
    outputs, efforts = g(inputs, unit / 2).full(), effort(inputs).full()
    faces = ConvexHull(np.c_[(outputs - outputs.min()) / np.ptp(outputs), efforts]).equations
    faces, levels = faces[faces[:, 1] < -1e-9], np.linspace(0, 1, 41)
    envelope = (-(np.outer(levels, faces[:, 0]) + faces[:, 2]) / faces[:, 1]).max(axis=1)
    found = [-model.transition([0, 0], [actuator.output(level)])[1] for level in levels]
    assert_allclose(found, envelope, atol=1e-3 * np.ptp(envelope))


def test_an_event_sees_the_output_or_else_there_is_no_actuator():
    def ball(kick):
        bounce = fh.Event(lambda x, u: x[0], lambda x, u: [x[0], kick(u) - 0.5 * x[1]])
        return slide(ode=lambda x, u: [x[1], deadzone(u, 0.5) - 10], events=[bounce])

    problem = ball(lambda u: deadzone(u, 0.5))
    found = fh.Compensated.model(problem).transition([0.1, -2], [0.3])[0]
    assert_allclose(found, problem.transition([0.1, -2], [0.8])[0], atol=1e-6)
    with pytest.raises(fh.Unsupported, match="more than one map"):
        fh.Compensated.model(ball(lambda u: u))


def test_each_input_has_its_own_actuator_or_none():
    def step(x, u):
        return [x[1] + ca.fmax(u[0] - 1, 0) + ca.fmin(u[0] + 1, 0), u[1] * ca.tanh(u[2]) + x[0]]

    inputs = [fh.Input(name, -3, 3) for name in "abc"]
    problem = behind(
        step, inputs=inputs, states=[*map(fh.State, "xy")], start=[1, 1], cost=lambda x, u: 0
    )
    model, actuators, reasons = compensate(problem.model)
    assert ([each.index for each in actuators], len(reasons)) == ([0, 2], 1)
    assert_allclose(model.transition([1, 2], [0.5, 2, 0.25])[0], [2.5, 1.5], atol=1e-6)


@pytest.mark.parametrize(
    ("cost", "envelope"),
    [
        # The chord from no output to the whole of it.
        (lambda u: ca.fabs(u), lambda v: 1.5 * abs(v)),
        # (|v| + 1)^2, and up to |v| = 1 its tangent through the origin.
        (lambda u: u**2, lambda v: np.where(abs(v) < 1, 4 * abs(v), (abs(v) + 1) ** 2)),
        # A cost of the output is kept as it is, convex or not.
        (lambda u: ca.cos(deadzone(u, 1)), np.cos),
        (lambda u: 2 * (u != 0), abs),
    ],
)
def test_the_cost_of_an_input_becomes_its_convex_envelope(cost, envelope):
    outputs = np.linspace(-2, 2, 41)
    for form in (
        {"cost": lambda x, u: 3 * (x**2 + cost(u)) / 3},
        {"cost": None, "reward": lambda x, u: -(x**2 + cost(u))},
    ):
        model = fh.Compensated.model(behind(lambda x, u: x + deadzone(u, 1), **form))
        assert_allclose(costs(model, outputs), envelope(outputs), atol=3e-3)


def test_the_envelopes_corner_is_a_hinge_that_nmpc_solves_exactly():
    model = fh.Compensated.model(fh.models.deadzone_pendulum())
    x, u = model.reward.function.sx_in()
    smooth, hinges = split_hinges(-model.reward.function(x, u), ca.vertcat(x, u))
    assert len(hinges) == 1
    assert not operations(ca.Function("smooth", [x, u], [smooth])) & KINKS


def test_the_cost_behind_a_smooth_map_is_convex_and_near_the_true_one():
    model = fh.Compensated.model(behind(lambda x, u: x + ca.tanh(u), cost=lambda x, u: u**2))
    outputs = np.linspace(-0.99, 0.99, 199)
    found = costs(model, outputs)
    assert_allclose(found, np.arctanh(outputs) ** 2, rtol=0.03, atol=2e-3)
    assert np.diff(found, 2).min() > -1e-12


def test_other_uses_of_the_input_see_its_inverse_and_keep_their_names():
    problem = behind(
        lambda x, u: x + deadzone(u, 1),
        cost=lambda x, u: x * u,
        constraints=lambda x, u: {"supply": u - x, "force": deadzone(u, 1) - x},
    )
    model = fh.Compensated.model(problem)
    assert model.stage.names == ("supply", "force")
    for v, u in [(-1.5, -2.5), (0, 0), (0.5, 1.5)]:
        assert_allclose(model.constraints(2, v, {}).nonzeros(), [u - 2, v - 2], atol=1e-4)
        assert model.transition([2], [v])[1] == pytest.approx(-2 * u, abs=1e-4)


def test_limits_and_costs_of_a_change_follow_the_gain():
    channel = fh.Input("u", -3, 3, rest=2, max_change=0.5, change_cost=8)
    problem = behind(lambda x, u: x + ca.fmax(2 * u - 2, -4), inputs=[channel])
    (planned,) = fh.Compensated.model(problem).inputs
    assert_allclose([planned.rest, planned.max_change, planned.change_cost], [2, 1, 2], rtol=1e-6)


def test_a_missing_bound_gives_way_to_the_saturation():
    channel = fh.Input("u", -np.inf, np.inf, span=(-1, 1))
    problem = behind(lambda x, u: x + ca.fmin(ca.fmax(u, -2), 5), inputs=[channel])
    (planned,) = fh.Compensated.model(problem).inputs
    assert_allclose([planned.low, planned.high, *planned.span], [-2, 5, -1, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x, u: x + 2 * u, "'u' has no deadzone"),
        (lambda x, u: x + ca.sin(u / 3) + ca.sign(x), "'u' has no deadzone"),
        (lambda x, u: x / 2, "does not move the state"),
        (lambda x, u: x + deadzone(u - x, 1), "together with a state"),
        (lambda x, u: x + ca.fabs(u - 1), "not monotone"),
        (lambda x, u: x + deadzone(u, 1) + x * u, "more than one map"),
        (lambda x, u: x * ca.fmax(u, 0) + ca.fmin(u, 0), "more than one map"),
        # These differ from an actuator only far outside the usual states, or by very little.
        (lambda x, u: x + ca.fmin(ca.fmax(u, 0), 1e4 / (1 + x**2)) + ca.fmin(u, 0), "follows the"),
        (lambda x, u: x + deadzone(u, 1) + u * ca.fmax(x - 1e6, 0), "more than one map"),
        (lambda x, u: x + deadzone(u, 1) + 1e-15 * x * u, "more than one map"),
        (lambda x, u: x + ca.if_else(x < 1e3, deadzone(u, 1), u), "more than one map"),
        (lambda x, u: x + ca.sign(u), "a switch"),
        (lambda x, u: x + ca.floor(4 * u), "a switch"),
        (lambda x, u: x + ca.fmax(u + 1e-3 * ca.sin(900 * u), -2), "too many steps"),
        (lambda x, u: x + deadzone(u, 4), "no effect"),
    ],
)
def test_a_refusal_says_why(step, reason):
    with pytest.raises(fh.Unsupported, match=reason):
        fh.Compensated(fh.Idle()).build(behind(step))
