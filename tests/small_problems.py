"""Small problems for the tests of the models and of the closed loop."""

import fairhorizon as fh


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
