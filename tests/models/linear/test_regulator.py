import casadi as ca
import numpy as np
import pytest
from scipy.optimize import minimize

import fairhorizon as fh
from small_problems import built_in, integrator


def linear(a, **changes):
    defaults = {"step": lambda x, u: a * x + u, "cost": lambda x, u: x**2 + u**2, "discount": 0.9}
    return integrator(**{**defaults, **changes})


@pytest.mark.parametrize(
    ("a", "discount", "weight"), [(0.8, 0.9, 1.351202), (2, 0.9, 4.156225), (1, 1, 1.618034)]
)
def test_known_riccati_solutions(a, discount, weight):
    problem = linear(a, discount=discount)
    problem = problem.replace(terminal_cost=fh.lqr_terminal_cost(problem))
    assert float(problem.equations.terminal_reward(2, [])) == pytest.approx(-4 * weight, rel=1e-6)


@pytest.mark.parametrize("change_cost", [0, 2])
def test_offsets_cross_terms_and_changes_match_direct_optimisation(change_cost):
    def cost(x, u):
        return 3 + (x - 1) ** 2 + u**2 + 0.5 * x * u

    def total(inputs):
        x, previous, result = 0.3, inputs[0], 0
        for k, u in enumerate(inputs[1:]):
            result += 0.6**k * (cost(x, u) + change_cost * (u - previous) ** 2)
            x, previous = 0.5 * x + u, u
        return result

    inputs = [fh.Input("u", -9, 9, change_cost=change_cost)]
    problem = linear(0.5, cost=cost, discount=0.6, inputs=inputs)
    terminal = fh.lqr_terminal_cost(problem, state=[2], input=[1])
    assert float(terminal(0.3)) == pytest.approx(minimize(total, np.zeros(32)).fun, rel=1e-5)


def test_the_goal_is_found_where_it_is_not_zero():
    terminal = fh.lqr_terminal_cost(linear(1, cost=lambda x, u: (x - 3) ** 2 + u**2, discount=1))
    assert float(terminal(5)) == pytest.approx(4 * 1.618034, rel=1e-6)


def test_angles_are_measured_the_short_way_round():
    terminal = fh.lqr_terminal_cost(fh.models.rotary_pendulum())
    assert float(terminal([0, 0, 0, 0])) == pytest.approx(-1 / 0.15)
    assert float(terminal([0, 0, 0.1, 0])) > float(terminal([0, 0, 0, 0]))
    assert float(terminal([0, 1, 2 * np.pi - 0.1, 0])) == pytest.approx(
        float(terminal([0, 1, -0.1, 0]))
    )


@pytest.mark.parametrize("name", ["dc-motor", "two-link-arm", "cart-pole", "acrobot"])
def test_it_grows_away_from_the_goal_of_catalogue_plants(name):
    problem = built_in(name)
    terminal = fh.lqr_terminal_cost(problem)
    assert all(float(terminal(x)) > 0 for x in 0.1 * np.eye(len(problem.states)))


@pytest.mark.parametrize(
    ("problem", "point", "message"),
    [
        (linear(2), {"state": [1], "input": [0]}, "no equilibrium: 'x' moves by 1"),
        (linear(2), {"state": [5], "input": [-5]}, "outside its bounds"),
        (linear(2, step=lambda x, u: 2 * x), {}, "not stabilisable"),
        (linear(2, cost=lambda x, u: ca.cos(x)), {}, "does not curve upward"),
        (linear(2, step=lambda x, u: ca.sqrt(x) + u), {}, "no finite derivatives"),
    ],
)
def test_unsuitable_points_are_refused(problem, point, message):
    with pytest.raises(ValueError, match=message):
        fh.lqr_terminal_cost(problem, **point)
