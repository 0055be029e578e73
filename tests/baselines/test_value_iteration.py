"""Value iteration against closed forms and a plain transcription."""

import casadi as ca
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import fairhorizon as fh
from small_problems import integrator, linear


def test_it_approaches_the_lqr_cost():
    methods = [fh.ValueIteration(points) for points in (3, 9, 101)]
    costs = [-fh.simulate(linear(), method).discounted_return for method in methods]
    assert costs == sorted(costs, reverse=True)
    assert costs[-1] == pytest.approx(1.351202, abs=5e-4)


def test_it_is_plain_fuzzy_q_iteration():
    problem = fh.Problem(
        states=[fh.State("angle", periodic=(-np.pi, np.pi)), fh.State("speed", saturate=(-2, 2))],
        inputs=[fh.Input("u", -1, 1)],
        step=lambda x, u: [x[0] + 0.6 * x[1], x[1] + 0.4 * ca.sin(x[0]) + 0.5 * u],
        reward=lambda x, u: ca.cos(x[0] - 0.3) - 0.1 * u**2,
        discount=0.7,
    )
    axes, inputs = (np.linspace(-np.pi, np.pi, 6), np.linspace(-2, 2, 6)), np.linspace(-1, 1, 6)
    steps = [problem.transition([a, s], [u]) for a in axes[0] for s in axes[1] for u in inputs]
    following, rewards = map(np.array, zip(*steps, strict=True))
    q = np.zeros((6, 6, 6))
    for _ in range(80):
        future = RegularGridInterpolator(axes, q)(following).max(axis=1)
        q = (rewards + 0.7 * future).reshape(q.shape)
    controller = fh.ValueIteration(6, lookahead=False).build(problem)
    for x in np.random.default_rng(0).uniform(-2, 2, (20, 2)):
        plan, row = controller.plan(x), RegularGridInterpolator(axes, q)(x)[0]
        assert plan.value == pytest.approx(row.max(), abs=1e-4)
        assert plan.inputs[0, 0] == pytest.approx(inputs[row.argmax()])


def test_the_edge_of_the_grid_is_no_free_brake():
    # Were the state clipped to the grid, staying put at the edge would seem cheaper than acting.
    problem = linear(a=1.5, limit=2, cost=lambda x, u: 0.01 * x**2 + u**2, start=[1.4], steps=10)
    assert abs(fh.simulate(problem, fh.ValueIteration()).states[-1, 0]) < 0.2


def test_it_foresees_a_previewed_reference():
    problem = integrator(
        states=[fh.State("x", span=(-1, 4))],
        cost=lambda x, u, p: (x - p["goal"]) ** 2,
        parameters={"goal": fh.Signal([0, 0, 0, 3])},
        start=[0],
        discount=0.9,
    )
    ours, optimal = (fh.simulate(problem, method) for method in (fh.ValueIteration(), fh.NMPC()))
    assert optimal.states[2, 0] > 0.5
    assert ours.states == pytest.approx(optimal.states, abs=0.05)


def wide(states, inputs):
    return integrator(
        states=[fh.State(f"x{i}", span=(-1, 1)) for i in range(states)],
        inputs=[fh.Input(f"u{i}", -1, 1) for i in range(inputs)],
        step=lambda x, u: x / 2 + u[0],
        cost=lambda x, u: x[0] ** 2,
        start=None,
    )


@pytest.mark.parametrize(
    ("method", "problem", "message"),
    [
        (fh.ValueIteration(), integrator(), "span"),
        (fh.ValueIteration(), linear(discount=1), "discount below 1"),
        (fh.ValueIteration(1000), fh.models.rotary_pendulum(), "1,000,000,000,000,000 cells"),
        (fh.ValueIteration(), fh.models.path_vehicle(), "leaves"),
        (fh.ValueIteration(), wide(states=300, inputs=200), r"about 10\^\d+ cells"),
        (fh.ValueIteration(5), wide(states=2, inputs=500), r"about 10\^\d+ actions"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_reason(method, problem, message):
    with pytest.raises(fh.Unsupported, match=message):
        method.build(problem)
