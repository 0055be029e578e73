"""A chain of masses on springs, whose free end is moved to calm it without touching a wall.

fairhorizon compare examples/chain.py:chain

This is the scalable benchmark of Kouzoupis et al. (2018): one end is fixed, and the velocity of
the other is the input. The resting place of that end, the weights and the spans are our own.
"""

import casadi as ca
import numpy as np

import fairhorizon as fh

MASS, STIFFNESS, LENGTH = 0.033, 1.0, 0.033  # kg, N/m, m
GRAVITY = ca.DM([0, 0, -9.81])  # m/s^2
WALL = -0.05  # m: the least y


def ode(x, u):
    """The positions of all masses but the fixed one come first, then the inner ones' velocities."""
    vectors = ca.vertsplit(x, 3)
    inner = len(vectors) // 2
    positions, velocities = vectors[: inner + 1], vectors[inner + 1 :]
    springs = [b - a for a, b in zip([0, *positions], positions, strict=False)]
    pulls = [STIFFNESS * (1 - LENGTH / ca.norm_2(spring)) * spring for spring in springs]
    accelerations = [(pulls[n + 1] - pulls[n]) / MASS + GRAVITY for n in range(inner)]
    return ca.vertcat(*velocities, u, *accelerations)


def hanging(inner, end):
    """The state in which the chain is at rest, with its free end at `end`."""
    positions = ca.SX.sym("positions", 3 * inner)
    x = ca.vertcat(positions, end, np.zeros(3 * inner))
    balance = {"x": positions, "g": ode(x, np.zeros(3))[-3 * inner :]}
    straight = np.linspace([0, 0, 0], end, inner + 2)[1:-1].ravel()
    found = ca.rootfinder("hanging", "newton", balance)(x0=straight)["x"].full().ravel()
    return np.r_[found, end, np.zeros(3 * inner)]


def chain(masses=5):
    """The chain of so many masses, both ends included. It has 6 * masses - 9 states."""
    if masses < 3:
        raise ValueError(f"a chain needs at least 3 masses, not {masses}")
    inner, end = masses - 2, np.array([6 * LENGTH * (masses - 1), 0, 0])
    at_rest = hanging(inner, end)
    names = [f"{axis}{n}" for n in range(1, masses) for axis in "xyz"]
    states = [
        fh.State(name, span=(at, at + 1), limits=(WALL, None), unit="m")
        if name.startswith("y")
        else fh.State(name, span=(at - 0.5, at + 0.5), unit="m")
        for name, at in zip(names, at_rest, strict=False)
    ]
    states += [fh.State(f"v{name}", span=(-1, 1), unit="m/s") for name in names[:-3]]

    def cost(x, u):
        free_end, velocities = x[3 * inner : 3 * inner + 3], x[3 * inner + 3 :]
        return 25 * ca.sumsqr(free_end - end) + ca.sumsqr(velocities) + 0.01 * ca.sumsqr(u)

    problem = fh.Problem(
        name=f"chain of {masses} masses",
        states=states,
        inputs=[fh.Input(f"u{axis}", -1, 1, unit="m/s") for axis in "xyz"],
        ode=ode,
        dt=0.2,
        substeps=2,
        cost=cost,
        discount=1,
        steps=25,
    )
    disturbed = at_rest
    for _ in range(5):
        disturbed, _ = problem.transition(disturbed, [-1, 1, 1])
    return problem.replace(start=disturbed)
