"""Each mistake is refused when the problem is built, by a message with its cause or remedy."""

import math

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from small_problems import slide


def unpacking(x, u):
    _, speed = x
    return [speed, u]


def filling(x, u):
    rate = np.zeros(2)
    rate[0] = x[1]
    return rate


MISTAKES = [
    ({"ode": lambda x, u: [x[1]]}, "ode returns 1 values but there are 2 states"),
    ({"cost": lambda x, u: x**2}, "cost returns 2 values"),
    ({"start": [1, 2, 3]}, "start has 3 values but needs 2"),
    ({"start": [math.nan, 0]}, "start must hold finite"),
    ({"start": {"position": 1}}, "start must hold numbers"),
    ({"reward": lambda x, u: 0}, "both cost and reward"),
    ({"cost": None}, "neither cost nor reward"),
    ({"step": lambda x, u: x}, "both ode and step"),
    ({"dt": None}, "ode needs dt"),
    ({"dt": -1}, "dt must be above 0"),
    ({"discount": 1.1}, "discount must be above 0 and at most 1"),
    ({"steps": 2.5}, "steps must be a whole number"),
    ({"substeps": 10**9}, "substeps must be at most 4096"),
    ({"reward_range": (0, 1)}, "give cost_range"),
    ({"cost_range": (1, 0)}, "cost_range must have low below high"),
    ({"states": ["a", "b"]}, "states must be a list of fh.State"),
    ({"inputs": []}, "inputs is empty"),
    ({"inputs": [fh.Input("speed", 0, 1)]}, "'speed' repeats"),
    ({"ode": lambda x, u: [x[1], math.sin(x[0])]}, "ode .*casadi.sin"),
    ({"cost": lambda x, u: 1 if math.fabs(x[0]) > 1 else 0}, "cost .*casadi.sin"),
    ({"cost": lambda x, u: ca.fmax(math.exp(x[0]), 0)}, "cost .*casadi.sin"),
    ({"cost": lambda x, u: x[0] * math.nan}, "cost contains NaN"),
    ({"ode": filling}, "return a list"),
    ({"cost": lambda x, u: 1 if x[0] > 0 else 0}, "cost .*casadi.if_else"),
    ({"cost": lambda x, u: max(x[0], 0)}, "casadi.fmax"),
    ({"terminated": lambda x, u: (x[0] > 1) | (x[1] > 1)}, "casadi.logic_or"),
    ({"ode": unpacking}, "casadi.vertsplit"),
    ({"ode": lambda x, u: [x[2], u]}, "x has 2 and u has 1"),
    ({"ode": lambda x, u: [x["speed"], u]}, "by position"),
    ({"ode": lambda x, u: None}, "it returned None"),
    ({"cost": lambda x, u: x @ ca.DM.eye(2) @ x}, "x.T @ Q @ x"),
    ({"ode": lambda t, x, u: [x[1], u]}, "in that order"),
    ({"cost": lambda u, x: u[0]}, "in that order"),
    ({"cost": lambda x: x[0]}, r"cost must take \(x, u\)"),
    ({"terminal_cost": lambda x, u: x[0]}, r"terminal_cost must take \(x\)"),
    ({"cost": 3}, "cost must be a function"),
    ({"cost": ca.SX.sym("x")}, r'write cost=casadi.Function\("cost", \[x, u\], \[expression\]\)$'),
    ({"ode": [0, ca.MX.sym("x")]}, "ode is a CasADi expression"),
    ({"cost": lambda x, u: x[0] * ca.SX.sym("k")}, "put that in parameters"),
    ({"cost": ca.Function("f", [ca.SX.sym("x", 3)], [0])}, r"inputs of sizes \[3\]"),
    ({"constraints": lambda x, u: [x[0] - 1, x[1] <= 1]}, r"return x\[0\] - 1"),
    ({"cost": lambda x, u, p: p["mass"]}, r"it reads p\['mass'\]"),
    ({"cost": lambda x, u, p: p.mass, "parameters": {"mass": 1}}, "read by name"),
    ({"parameters": [1, 2]}, "parameters must be a dict"),
    ({"parameters": {"gain": np.ones((2, 2, 2))}}, "parameter 'gain' has shape"),
    ({"parameters": {"gain": math.inf}}, "parameter 'gain' must hold finite"),
]


@pytest.mark.parametrize(("changes", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_mistakes_in_a_problem(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        slide(**changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fh.Input("u", 1, -1), "input 'u' must have low below high"),
        (lambda: fh.Input("u", 0, math.inf), "input 'u' must have finite bounds, or else a span"),
        (lambda: fh.Input("u", 0, 1, rest=2), "rest of input 'u'"),
        (lambda: fh.Input("u", 0, 1, change_cost=-1), "change_cost"),
        (lambda: fh.Input("u", 0, 1, max_change=0), "max_change"),
        (lambda: fh.State("x", limits=(2, 1)), "limits of state 'x'"),
        (lambda: fh.State("x", periodic=True), "must be a pair"),
        (lambda: fh.State("x", periodic=(0, 1), saturate=(0, 1)), "keep one"),
        (lambda: fh.State(""), "must not be empty"),
        (lambda: fh.Signal([]), "for each step"),
        (lambda: slide().replace(parameters={"typo": 1}), "no equation reads"),
        (lambda: slide().replace(states=[fh.State("x")], start=[0]), "give ode again"),
        (lambda: slide().transition([0], [0]), "x has 1 values"),
        (lambda: slide().transition([0, 0], [0], step=-1), "step must be at least 0"),
        (lambda: slide().transition([0, 0], [0], parameters={"a": 1}), "parameters has 'a'"),
    ],
)
def test_other_mistakes(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_tracing_leaves_casadi_as_it_was():
    before = ca.SX.__float__, ca.MX.__float__
    with pytest.raises(ValueError, match=r"casadi\.sin"):
        slide(cost=lambda x, u: math.sin(x[0]))
    assert before == (ca.SX.__float__, ca.MX.__float__)


def test_a_margin_is_not_taken_for_a_truth_value():
    with pytest.raises(ValueError, match="must be a comparison"):
        fh.models.mountain_car().replace(terminated=lambda x, u: x[0] - 5)
