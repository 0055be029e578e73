"""A spline's grid as a constraint."""

import pickle

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.graphs.intervals import Bounds
from small_problems import integrator

GRID = np.linspace(-2, 2, 9)
DRAG = ca.interpolant("drag", "bspline", [GRID], GRID**3 / 4)
MAP = ca.interpolant("map", "bspline", [GRID, GRID / 4], np.add.outer(GRID / 4, GRID).ravel())


def boat(drag=DRAG, **changes):
    """It would like a speed of 3, and its table of drag ends at 2."""
    arguments = {
        "states": [fh.State("speed", span=(-4, 4))],
        "inputs": [fh.Input("thrust", -3, 3)],
        "ode": lambda x, u: u - drag(x),
        "dt": 0.1,
        "cost": lambda x, u: (x - 3) ** 2 + 0.01 * u**2,
        "discount": 0.95,
        "steps": 30,
    }
    return fh.Problem(**arguments | changes)


def rows(problem, x, u=0):
    named = {name: ca.DM(value) for name, value in problem.parameters.items()}
    found = problem.traced.get("constraints")
    return found(x, u, named).nonzeros() if found else []


@pytest.mark.parametrize("start", [0, 2, 2.5])
def test_nmpc_does_what_it_would_with_the_formula_and_limits(start):
    episode = fh.simulate(boat(), fh.NMPC(), start=[start])
    assert_allclose([episode.states[-1, 0], episode.inputs[-1, 0]], [2, 2], atol=1e-4)
    if start <= 2:
        formula = boat(lambda x: x**3 / 4, states=[fh.State("speed", limits=(-2, 2))])
        wanted = fh.simulate(formula, fh.NMPC(), start=[start])
        assert_allclose(episode.states, wanted.states, atol=1e-4)
        assert (episode.violation, set(episode.statuses)) == (0, {"ok"})


def test_a_spline_that_stays_a_call_holds_its_edge_and_has_the_constraint():
    given = ca.interpolant("drag", "bspline", [GRID])
    problem = integrator(step=lambda x, u, p: given(x, p["c"]), parameters={"c": GRID**2})
    assert problem.slow_calls == ["drag"]
    assert_allclose([problem.transition([x], [0])[0][0] for x in (-3, 1, 2.1)], [4, 1, 4])
    assert rows(problem, 3) == [-5, 1]


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        (lambda x, u: DRAG(x) + DRAG(x) ** 2, [-5, 1]),
        (lambda x, u: DRAG(x + u), [-5.5, 1.5]),
        (lambda x, u: DRAG(4 * u), [-4, 0]),
        (lambda x, u: MAP(ca.vertcat(x, u)), [-5, 1, -1, 0]),
        (lambda x, u: DRAG(ca.sqrt(x**2 + u**2 - 0.25)), [1]),
        (lambda x, u: DRAG(ca.fmin(x, 2)), [-4]),
        (lambda x, u: ca.if_else(x > 0, DRAG(x), 0), [1]),
        (lambda x, u: ca.if_else(u > 0, DRAG(x), 0), [-5, 1]),
        (lambda x, u: ca.if_else(u < 0, DRAG(x), 0), [-4, -4]),
        (lambda x, u: DRAG(2 * u), []),
        (lambda x, u: DRAG(2 * ca.sin(x) * u), []),
        (lambda x, u: DRAG(ca.fmin(ca.fmax(x, -2), 2)), []),
        (lambda x, u: DRAG(ca.if_else(x > 2, 2, ca.if_else(x < -2, -2, x))), []),
        (lambda x, u: ca.if_else(ca.fabs(x - 1) < 1, DRAG(x), 1), []),
        (lambda x, u: ca.if_else(ca.logic_or(x < -2, x > 2), 1, DRAG(x)), []),
        (lambda x, u: (x >= -2) * (x <= 2) * DRAG(x), []),
        (lambda x, u: ca.interpolant("line", "linear", [[0, 1]], [0, 1])(x), []),
    ],
)
@pytest.mark.parametrize("where", ["step", "cost"])
def test_there_is_a_row_for_each_end_that_can_be_passed(term, wanted, where):
    assert_allclose(rows(integrator(**{where: term}), 3, 0.5), wanted)


@pytest.mark.parametrize("kept", ["saturate", "periodic", "limits"])
def test_a_state_that_is_kept_inside_needs_no_row(kept):
    assert rows(boat(states=[fh.State("speed", **{kept: (-2, 2)})]), 0) == []


def test_a_soft_limit_keeps_nothing():
    problem = boat(states=[fh.State("speed", limits=(-1, 1))], penalties={"speed": 1})
    assert rows(problem, 0) == [-2, -2]


def test_rows_are_named_after_their_tables_and_follow_the_users_own():
    problem = integrator(
        step=lambda x, u: MAP(ca.vertcat(x, u)),
        constraints=lambda x, u: [DRAG(x)],
        terminal_cost=lambda x: DRAG(x),
        finite=True,
    )
    assert set(problem.stage.names) == {
        "constraint 1",
        "grid of drag",
        "grid of map, axis 1",
        "grid of map, axis 2",
        "grid of drag at the end",
    }


def test_a_table_of_parameters_is_checked_once():
    problem = integrator(step=lambda x, u, p: x + u * DRAG(p["a"]), parameters={"a": 2})
    assert not problem.constrained
    with pytest.raises(ValueError, match=r"outside the grid of drag, by 0\.5"):
        problem.replace(parameters={"a": fh.Signal([1, 2.5, 0])})


def test_the_rows_go_with_the_table():
    problem = boat()
    assert rows(pickle.loads(pickle.dumps(problem.model)), 3) == [-5, 1]
    assert rows(problem.model.replace(discount=0.5), 3) == [-5, 1]
    assert rows(problem.model.replace(ode=lambda x, u: u), 3) == []
    assert rows(problem.replace(keep_grids=False), 3) == []


def test_a_derived_model_has_the_rows_of_its_problem_and_no_others():
    problem = boat()
    assert rows(fh.linearise(problem, state=[0], input=[0]), 3) == [-5, 1]
    assert rows(pickle.loads(pickle.dumps(problem.tightened({"grid of drag": 0.5}))), 3) == [
        -4.5,
        1.5,
    ]
    assert not fh.smooth(boat(lambda x: DRAG(ca.fmin(ca.fmax(x, -2), 2)))).constrained


def test_a_penalty_makes_it_soft():
    soft, free = boat(penalties={"grid of drag": 10}), boat(keep_grids=False)
    assert not soft.constrained
    assert free.transition([2.5], [0])[1] - soft.transition([2.5], [0])[1] == pytest.approx(5)


def test_a_method_backs_off_from_both_ends():
    problem = boat(cost=lambda x, u, p: (x - p["goal"]) ** 2, parameters={"goal": 3})
    for sign in (1, -1):
        aimed = problem.replace(parameters={"goal": 3 * sign})
        episode = fh.simulate(aimed, fh.NMPC(5, back_off={"grid of drag": 0.5}))
        assert episode.states[-1, 0] == pytest.approx(1.5 * sign, abs=1e-4)


def test_a_stored_verdict_names_the_grid(tmp_path):
    methods = {"full": lambda x: 3.0, "half": lambda x: 1.5}
    fh.Study(boat(), methods, starts=[[0], [1]], trials=0).run(out=tmp_path / "study", workers=1)
    assert "grid of drag" in str(fh.Results.load(tmp_path / "study").verdict())


def test_bounds_hold_on_random_expressions():
    random, z = np.random.default_rng(0), ca.SX.sym("z", 2)
    operations = [
        *(ca.plus, ca.minus, ca.times, ca.rdivide, ca.fmin, ca.fmax, ca.atan2),
        lambda a, b: ca.fabs(a) + ca.sin(b),
        lambda a, b: ca.tanh(a) - b**2,
        lambda a, b: ca.if_else(a < 0.3, a, b),
        lambda a, b: ca.if_else(ca.fabs(a - 0.5) > 1, b, a),
    ]
    points = random.uniform(-1, 2, (2, 300))
    for _ in range(40):
        values = [z[0], z[1], ca.SX(0.7)]
        for _ in range(6):
            operands = (values[n] for n in random.integers(len(values), size=2))
            values.append(random.choice(operations)(*operands))
        graph = Graph(ca.vertcat(*values), z, ca.SX(0, 1))
        bounds = Bounds(graph, dict.fromkeys(graph.outputs[:2], (-1, 2)))
        found = ca.Function("f", [z], [ca.vertcat(*values)])(points).full()
        for number, row in zip(graph.outputs, found, strict=True):
            low, high = bounds.of(number)
            assert not ((row < low - 1e-9) | (row > high + 1e-9)).any()
