"""Seeded plants with friction, switches and impacts, each with its true step from `solve_ivp`.

The oracles name every mode by hand, and share nothing with the package's own integration.
"""

from itertools import product
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy.integrate import solve_ivp

import fairhorizon as fh

DT = 0.1


class Case(NamedTuple):
    problem: fh.Problem
    true_step: object  # (x, u) -> the next state


def plant(ode, start, inputs=1, **more):
    given = {
        "states": [fh.State(f"x{n}") for n in range(len(start))],
        "inputs": [fh.Input(f"u{n}", -3, 3) for n in range(inputs)],
        "ode": ode,
        "dt": DT,
        "cost": lambda x, u: ca.sumsqr(x),
        "discount": 0.95,
        "start": start,
        "steps": 30,
    }
    return fh.Problem(**given | more)


def until(rate, x, left, gaps):
    """Integrate until a gap falls through 0. Gives the state, and the time left."""
    events = [lambda _, y, gap=gap: gap(y) for gap in gaps]
    for event in events:
        event.terminal, event.direction = True, -1
    # A short first step, since a gap may start at 0 and come back at once.
    steps = {"first_step": min(left, 1e-7), "max_step": DT / 8}
    found = solve_ivp(
        lambda _, y: rate(y), (0, left), x, events=events, rtol=1e-10, atol=1e-12, **steps
    )
    return found.y[:, -1].copy(), left - found.t[-1]


FRICTIONS = {
    "helper": lambda v, force, sliding, static: fh.models.coulomb_friction(v, sliding, static),
    "three ways": lambda v, force, sliding, static: ca.if_else(
        v > 0, -sliding, ca.if_else(v < 0, sliding, ca.fmin(ca.fmax(-force, -static), static))
    ),
    "test for rest": lambda v, force, sliding, static: ca.if_else(
        v == 0, ca.fmin(ca.fmax(-force, -static), static), -sliding * ca.sign(v)
    ),
}


def block_on_a_belt(seed):
    """Stick-slip: a spring holds a block on a moving belt, with static above sliding friction."""
    random = np.random.default_rng(seed)
    mass, spring, sliding = random.uniform([0.3, 2, 0.5], [2, 30, 2])
    static, belt = sliding * random.uniform(1, 1.8), random.choice([0, 0.3])
    friction = list(FRICTIONS.values())[seed % len(FRICTIONS)]

    def force(x, u):
        return u[0] - spring * x[0] - 5 * x[0] ** 3

    def ode(x, u):
        return [x[1], (force(x, u) + friction(x[1] - belt, force(x, u), sliding, static)) / mass]

    def true_step(x, u):
        left, side = DT, np.sign(x[1] - belt) * (abs(x[1] - belt) > 1e-11)
        while left > 0:
            if not side and abs(force(x, u)) > static:
                side = np.sign(force(x, u))
            if side:
                x, left = until(
                    lambda y, side=side: [y[1], (force(y, u) - side * sliding) / mass],
                    x,
                    left,
                    [lambda y, side=side: side * (y[1] - belt)],
                )
                side = 0
            else:
                gaps = [lambda y: static - abs(force(y, u))]
                x, left = until(lambda _: [belt, 0], [x[0], belt], left, gaps)
                side = np.sign(force(x, u))
        return x

    return Case(plant(ode, [random.uniform(-0.2, 0.2), belt]), true_step)


def coupled_joints(seed):
    """Two or three joints with dry friction in each, and a full mass matrix."""
    random = np.random.default_rng(seed)
    n = 2 + seed % 2
    root = random.normal(size=(n, n))
    inverse = np.linalg.inv(root @ root.T / n + 0.3 * np.eye(n))
    frictions, springs = random.uniform(0.5, 2.5, n), random.uniform(0, 8, n)

    def ode(x, u):
        forces = u - springs * ca.sin(x[:n]) - frictions * ca.sign(x[n:])
        return [x[n:], inverse @ forces]

    def solved(x, u, sides):
        """The accelerations, and each friction as a share of its most, if those `sides` hold."""
        shares, stuck = np.array(sides, float), np.flatnonzero(np.equal(sides, 0))
        free = inverse @ (u - springs * np.sin(x[:n]) - frictions * shares)
        shares[stuck] = np.linalg.solve(inverse[np.ix_(stuck, stuck)], free[stuck])
        shares[stuck] /= frictions[stuck]
        accelerations = inverse @ (u - springs * np.sin(x[:n]) - frictions * shares)
        accelerations[stuck] = 0
        return accelerations, shares

    def mode(x, u):
        """The one choice of sides that is consistent, found by trying them all."""
        for sides in product(*([np.sign(v)] if v else [0, 1, -1] for v in x[n:])):
            accelerations, shares = solved(x, u, sides)
            if (abs(shares) <= 1).all() and (accelerations * sides >= 0)[x[n:] == 0].all():
                return sides
        raise AssertionError("no mode is consistent")

    def true_step(x, u):
        left = DT
        while left > 0:
            x = np.r_[x[:n], np.where(abs(x[n:]) < 1e-11, 0, x[n:])]
            sides = mode(x, u)

            def gap(y, i, sides=sides):
                return (
                    sides[i] * y[n + i] if sides[i] else 1 + 1e-8 - abs(solved(y, u, sides)[1][i])
                )

            gaps = [lambda y, i=i: gap(y, i) for i in range(n)]
            x, left = until(lambda y, s=sides: np.r_[y[n:], solved(y, u, s)[0]], x, left, gaps)
        return x

    return Case(plant(ode, np.r_[random.uniform(-0.5, 0.5, n), np.zeros(n)], n), true_step)


def pendulum_at_a_wall(seed):
    """A pendulum that bounces off a wall, comes to rest on it, and is pulled off again."""
    random = np.random.default_rng(seed)
    wall, gravity = random.uniform([0.05, 5], [0.4, 15])
    restitution = [0, 0.5, 0.8][seed % 3]

    def acceleration(x, u):
        return 2 * u[0] - gravity * np.sin(x[0]) - 0.2 * x[1]

    def ode(x, u):
        return [x[1], 2 * u[0] - gravity * ca.sin(x[0]) - 0.2 * x[1]]

    def true_step(x, u):
        left = DT
        while left > 0:
            if x[0] <= wall + 1e-11 and x[1] < 1e-6:
                x = [wall, -restitution * x[1] * (x[1] < -1e-6)]
                if not x[1] and acceleration(x, u) <= 0:
                    return np.array(x)
            x, left = until(lambda y: [y[1], acceleration(y, u)], x, left, [lambda y: y[0] - wall])
        return x

    # The gap is a distance, and so is not linear in the angle.
    bounce = fh.Event(lambda x, u: ca.sin(x[0] - wall), lambda x, u: [x[0], -restitution * x[1]])
    return Case(plant(ode, [wall + 0.3, 0], events=[bounce]), true_step)


def valve_between_stops(seed):
    """Friction and two hard stops act on one speed, so either may be what holds the stem."""
    random = np.random.default_rng(seed)
    travel, sliding, restitution = random.uniform([0.02, 0.3, 0], [0.1, 1, 0.6])
    static = sliding * random.uniform(1, 2)

    def ode(x, u):
        return [x[1], u[0] + fh.models.coulomb_friction(x[1], sliding, static)]

    def true_step(x, u):
        left = DT
        while left > 0:
            inward = int(x[0] < 1e-11) - int(x[0] > travel - 1e-11)
            speed = -restitution * x[1] if inward * x[1] < 0 else x[1]
            speed *= abs(speed) > 1e-7
            if not speed and (abs(u[0]) <= static or inward * u[0] < 0):
                return np.array([x[0], 0])
            side = np.sign(speed or u[0])
            gaps = [lambda y: y[0] + 1e-13, lambda y: travel + 1e-13 - y[0]]
            gaps.append(lambda y, side=side: side * y[1])
            x, left = until(
                lambda y, side=side: [y[1], u[0] - side * sliding], [x[0], speed], left, gaps
            )
        return x

    stops = fh.models.hard_stop(0, 1, low=0, high=travel, restitution=restitution)
    return Case(plant(ode, [travel / 2, 0], events=stops), true_step)


def stepped_force(seed):
    """A force that jumps at several positions, written by `floor`, by a band, or by `if_else`."""
    random = np.random.default_rng(seed)
    width, jump = random.uniform([0.01, 1], [0.1, 4])
    edges, forces = width * np.array([-1, 1]), jump * np.array([0, 1, 0])
    if seed % 3 == 0:
        edges, forces = width * np.arange(-200, 201), -0.1 * jump * np.arange(-201, 201)
    written = [
        lambda x: -0.1 * jump * ca.floor(x / width),
        lambda x: jump * (ca.fabs(x) < width),
        lambda x: ca.if_else(x > width, 0, ca.if_else(2 * x + 2 * width <= 0, 0, jump)),
    ][seed % 3]

    def true_step(x, u):
        left = DT
        while left > 0:
            cell = np.searchsorted(edges, x[0] + 1e-9 * x[1])
            low, high = np.r_[-1e9, edges, 1e9][cell : cell + 2]
            x, left = until(
                lambda y, cell=cell: [y[1], u[0] - 20 * y[0] + forces[cell]],
                x,
                left,
                [lambda y, low=low: y[0] - low, lambda y, high=high: high - y[0]],
            )
        return x

    return Case(plant(lambda x, u: [x[1], u[0] - 20 * x[0] + written(x[0])], [0.33, 0]), true_step)


def relay_on_a_curve(seed):
    """A relay inside the plant drives the state onto a curve, along which it then slides."""
    random = np.random.default_rng(seed)
    gain, bend = random.uniform([1.5, 0.2], [3, 1])

    def gap(x):
        return x[1] + x[0] + bend * x[0] ** 3

    def needed(x, u):
        """The relay's mean value that keeps the state on the curve."""
        return (u[0] + (1 + 3 * bend * x[0] ** 2) * x[1]) / gain

    def true_step(x, u):
        left, side = DT, np.sign(gap(x)) * (abs(gap(x)) > 1e-8)
        while left > 0:
            if not side and abs(needed(x, u)) > 1:
                side = np.sign(needed(x, u))
            if side:
                gaps = [lambda y, side=side: side * gap(y)]
                x, left = until(lambda y, side=side: [y[1], u[0] - gain * side], x, left, gaps)
                side = 0
            else:
                gaps = [lambda y: 1 - abs(needed(y, u))]
                x, left = until(lambda y: [y[1], u[0] - gain * needed(y, u)], x, left, gaps)
                side = np.sign(needed(x, u))
        return x

    def ode(x, u):
        return [x[1], u[0] + ca.if_else(gap(x) > 0, -gain, gain)]

    return Case(plant(ode, [random.uniform(0.3, 1), -0.5]), true_step)


def soft_floor(seed):
    """A ball on a stiff floor that pushes and never pulls, with Hertz's or a linear spring."""
    random = np.random.default_rng(seed)
    stiffness, damping = 10 ** random.uniform(3, 5), random.uniform(0, 10)
    power = [1, 1.5][seed % 2]

    def push(x):
        return ca.fmax(stiffness * (-x[0]) ** power - damping * x[1], 0)

    def true_step(x, u):
        left = DT
        while left > 0:
            touching = x[0] + 1e-9 * x[1] < 0
            x, left = until(
                lambda y, on=touching: [y[1], u[0] - 9.81 + on * push([min(y[0], 0), y[1]])],
                x,
                left,
                [lambda y, on=touching: -y[0] if on else y[0]],
            )
        return x

    def ode(x, u):
        return [x[1], u[0] - 9.81 + ca.if_else(x[0] < 0, push(x), 0)]

    return Case(plant(ode, [0.2, 0]), true_step)


FAMILIES = [
    block_on_a_belt,
    coupled_joints,
    pendulum_at_a_wall,
    valve_between_stops,
    stepped_force,
    relay_on_a_curve,
    soft_floor,
]


def errors(case, seed):
    """Along a random episode, each step's error as a share of the motion: the scored plant's, and
    the model's."""
    problem = case.problem
    random = np.random.default_rng(seed)
    inputs = np.repeat(random.uniform(-3, 3, (problem.steps // 2, len(problem.inputs))), 2, axis=0)
    held = iter(inputs)
    states = fh.simulate(problem, lambda _: next(held)).states
    true = np.array([case.true_step(x, u) for x, u in zip(states, inputs, strict=False)])
    planned = problem.equations.advance(states[:-1].T, inputs.T, []).full().T
    motion = np.abs(np.diff(states, axis=0)).max(axis=0) + 1e-12
    return [(np.abs(found - true) / motion).max(axis=1) for found in (states[1:], planned)]
