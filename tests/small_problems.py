"""Small problems for the tests of the models and of the closed loop."""

from functools import cache

import fairhorizon as fh

# For the tests that compile each plant, which takes seconds. benchmarks/hard.py runs the others.
COMPILED_PLANTS = [name for name in fh.models.CATALOGUE if name not in fh.models.BEST_KNOWN]


@cache
def built_in(name, **options):
    """A plant of the catalogue. A problem is a value, so tests can share what it has resolved."""
    return fh.models.CATALOGUE[name](**options)


def integrator(**changes):
    """x+ = x + u, with the cost x^2."""
    arguments = {
        "states": [fh.State("x")],
        "inputs": [fh.Input("u", -1, 1)],
        "step": lambda x, u: x + u,
        "cost": lambda x, u: x**2,
        "discount": 0.5,
        "start": [1],
        "steps": 4,
    }
    return fh.Problem(**{**arguments, **changes})


def slide(**changes):
    """A unit mass pushed by a force."""
    arguments = {
        "states": [fh.State("position"), fh.State("speed")],
        "inputs": [fh.Input("force", -1, 1)],
        "ode": lambda x, u: [x[1], u[0]],
        "dt": 0.1,
        "cost": lambda x, u: x[0] ** 2,
        "discount": 0.9,
        "start": [1, 0],
        "steps": 5,
    }
    return fh.Problem(**{**arguments, **changes})


def linear(a=0.8, limit=1, **changes):
    """x+ = a x + u, with the cost x^2 + u^2. From 1 the optimum is 1.351202 at the default."""
    arguments = {
        "inputs": [fh.Input("u", -limit, limit)],
        "states": [fh.State("x", span=(-1.5, 1.5))],
        "step": lambda x, u, p: p["a"] * x + u,
        "cost": lambda x, u: x**2 + u**2,
        "parameters": {"a": a},
        "discount": 0.9,
        "steps": 40,
    }
    return integrator(**{**arguments, **changes})


def replay(problem, inputs, start=None, discount=None):
    """The discounted reward of a sequence, one `transition` at a time."""
    x, previous, value = problem.start if start is None else start, None, 0
    for step, u in enumerate(inputs):
        x, reward = problem.transition(x, u, step=step, previous_input=previous)
        value, previous = value + (discount or problem.discount) ** step * reward, u
    return value
