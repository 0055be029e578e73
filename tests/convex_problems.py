"""A seeded family of random convex problems, each with its optimum by IPOPT.

A plant is linear, with 2 to 8 states and 1 to 3 inputs, and its cost is quadratic about a goal.
It has input bounds, limits on some states, and linear and quadratic constraints. Each is put
between what a gentle regulator needs and what the unconstrained optimum would take: so the problem
is feasible, and most of them bind. The methods see it in random units, from 1e-3 to 1e3.
The reference is solved without units, and shares nothing with the package.

The tests use seeds from 0, and so does benchmarks/random_convex.py. Tune on seeds from 1000.
"""

from dataclasses import dataclass
from functools import cache

import casadi as ca
import numpy as np
from scipy import linalg

import fairhorizon as fh

STEPS = 30
_REFERENCE_STEPS = 150  # long enough that its first STEPS are those of the endless optimum


@dataclass(frozen=True)
class Case:
    """A problem, with the discounted costs of its optimum and of doing nothing."""

    problem: fh.Problem
    optimum: float
    idle: float
    units: np.ndarray  # of the states and then the inputs
    rows: ca.Function  # (x, u, next x) without units -> every g <= 0

    def regret(self, episode):
        return (-episode.discounted_return - self.optimum) / (self.idle - self.optimum)

    def excess(self, episode):
        """The most by which the episode breaks a constraint, where states are of size 1."""
        x, u = np.split(self.units, [len(self.problem.states)])
        states, inputs = (episode.states / x).T, (episode.inputs / u).T
        return max(0.0, float(self.rows(states[:, :-1], inputs, states[:, 1:]).full().max()))

    def solved_by(self, episode):
        return self.regret(episode) <= 0.01 and self.excess(episode) <= 1e-5


@dataclass(frozen=True)
class _Plant:
    a: np.ndarray
    b: np.ndarray
    q: np.ndarray
    r: np.ndarray
    discount: float
    start: np.ndarray
    goal: np.ndarray

    def step(self, x, u):
        return ca.DM(self.a) @ x + ca.DM(self.b) @ u

    def cost(self, x, u):
        return ca.bilin(ca.DM(self.q), x - self.goal, x - self.goal) + ca.bilin(ca.DM(self.r), u, u)

    def regulated(self, reluctance, goal):
        """The states and inputs, as columns, under an LQR whose inputs cost so much more."""
        r = reluctance * self.r
        p = linalg.solve_discrete_are(self.a, self.b, self.q, r)
        gain = np.linalg.solve(r + self.b.T @ p @ self.b, self.b.T @ p @ self.a)
        states, inputs = [self.start], []
        for _ in range(_REFERENCE_STEPS):
            inputs.append(-gain @ (states[-1] - goal))
            states.append(self.a @ states[-1] + self.b @ inputs[-1])
        return np.transpose(states[:-1]), np.transpose(inputs)


@cache
def convex_case(seed):
    """The problem of a seed. One where control gains under a fifth of the cost is drawn again."""
    random = np.random.default_rng([seed, 12])
    n, m = int(random.integers(2, 9)), int(random.integers(1, 4))
    while True:
        case = _draw(random, _plant(random, n, m), f"convex-{seed}")
        if case.optimum < 0.8 * case.idle:
            return case


def _plant(random, n, m):
    a = linalg.expm(random.uniform(0.1, 0.5) * random.standard_normal((n, n)) / n**0.5)
    a *= random.uniform(0.9, 1.03) / np.abs(np.linalg.eigvals(a)).max()
    b = random.uniform(0.1, 0.5) * random.standard_normal((n, m))
    root = random.standard_normal((n, n))
    q, r = root @ root.T / n + 0.1 * np.eye(n), np.diag(10 ** random.uniform(-2, 0, m))
    # A goal away from the origin may lie beyond a constraint, which then binds for good.
    goal = 0.5 * random.standard_normal(n) * (random.random() < 0.5)
    return _Plant(a, b, q, r, random.uniform(0.85, 0.98), random.standard_normal(n), goal)


def _draw(random, plant, name):
    n, m = plant.b.shape
    gentle, eager = plant.regulated(300, np.zeros(n)), plant.regulated(1, plant.goal)
    x, u, following = ca.SX.sym("x", n), ca.SX.sym("u", m), ca.SX.sym("following", n)

    def level(value):
        """A bound on `value` that the gentle path keeps, with room to spare."""
        along = ca.Function("along", [x, u], [value])
        needed, taken = (along(*path).full().max() for path in (gentle, eager))
        return max(needed, 0) + max(random.uniform(0.1, 0.7) * (taken - max(needed, 0)), 0.05)

    bounds = np.array([[-level(-u[i]), level(u[i])] for i in range(m)])
    limited = random.permutation(n)[: random.integers(1, min(n, 3) + 1)]
    limits = {int(i): np.array([-level(-x[i]), level(x[i])]) for i in limited}
    values = [ca.dot(random.standard_normal(n), x) for _ in range(random.integers(0, 3))]
    if random.random() < 0.5:
        values.append(ca.dot(random.standard_normal(n + m), ca.vertcat(x, u)))
    if random.random() < 0.6 or not values:
        values.append(ca.sumsqr(ca.DM(random.standard_normal((2, n)) / n**0.5) @ x))
    if m > 1 and random.random() < 0.4:
        values.append(ca.sumsqr(u))
    given = [value - level(value) for value in values]
    constraints = ca.Function("constraints", [x, u], [ca.vertcat(*given)])

    rows = [g if ca.depends_on(g, u) else ca.substitute(g, x, following) for g in given]
    for value, (low, high) in [
        *((following[i], ends) for i, ends in limits.items()),
        *zip(ca.vertsplit(u), bounds, strict=True),
    ]:
        rows += [low - value, value - high]
    rows = ca.Function("rows", [x, u, following], [ca.vertcat(*rows)])

    x_unit, u_unit, g_unit, cost_unit = (
        10 ** random.uniform(-3, 3, k) for k in (n, m, len(given), 1)
    )
    spanned = random.random() < 0.5
    problem = fh.Problem(
        name=name,
        states=[
            fh.State(
                f"x{i}",
                limits=tuple(unit * limits[i]) if i in limits else None,
                span=(-2 * unit, 2 * unit) if spanned else None,
            )
            for i, unit in enumerate(x_unit)
        ],
        inputs=[fh.Input(f"u{i}", *(unit * bounds[i])) for i, unit in enumerate(u_unit)],
        step=lambda x, u: x_unit * plant.step(x / x_unit, u / u_unit),
        cost=lambda x, u: cost_unit * plant.cost(x / x_unit, u / u_unit),
        constraints=lambda x, u: g_unit * constraints(x / x_unit, u / u_unit),
        discount=plant.discount,
        start=x_unit * plant.start,
        steps=STEPS,
    )
    costs = (
        _cost(plant, inputs) for inputs in (_optimal_inputs(plant, rows), np.zeros((m, STEPS)))
    )
    return Case(problem, *(cost_unit[0] * cost for cost in costs), np.r_[x_unit, u_unit], rows)


def _optimal_inputs(plant, rows):
    (n, m), steps = plant.b.shape, _REFERENCE_STEPS
    x, u = ca.SX.sym("x", n), ca.SX.sym("u", m)
    stage = ca.Function("stage", [x, u], [plant.step(x, u), plant.cost(x, u)])
    after, inputs = ca.MX.sym("after", n, steps), ca.MX.sym("inputs", m, steps)
    before = ca.horzcat(plant.start, after[:, :-1])
    moved, costs = stage.map(steps)(before, inputs)
    g = ca.vec(rows.map(steps)(before, inputs, after))
    program = {
        "x": ca.veccat(inputs, after),
        "f": costs @ plant.discount ** np.arange(steps),
        "g": ca.vertcat(ca.vec(moved - after), g),
    }
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 300}}
    solver = ca.nlpsol("reference", "ipopt", program, quiet)
    found = solver(lbg=np.r_[np.zeros(n * steps), np.full(g.numel(), -np.inf)], ubg=0)
    assert solver.stats()["success"]
    return found["x"].full()[: m * STEPS, 0].reshape(STEPS, m).T


def _cost(plant, inputs):
    x, total = ca.DM(plant.start), 0.0
    for step, u in enumerate(inputs.T):
        total += plant.discount**step * float(plant.cost(x, ca.DM(u)))
        x = plant.step(x, ca.DM(u))
    return total
