"""Seeded random plants with one discrete input, and a plain dynamic programme for them.

Seeds from 0 are for scoring. Settings were chosen on seeds from 1000.
"""

import casadi as ca
import numpy as np
from scipy.linalg import expm
from scipy.ndimage import map_coordinates

import fairhorizon as fh

KINDS = ("heater", "limited heater", "tank", "two lags", "spring", "thrusters")


def on_off_problem(seed):
    """A plant of the kind `KINDS[seed % 6]`. On about half of them a switch has a cost."""
    uniform, kind = np.random.default_rng(seed).uniform, KINDS[seed % len(KINDS)]
    target, rate, energy = uniform(0.25, 0.75), uniform(0.05, 0.25), uniform(0, 0.005)
    switch = uniform(0.002, 0.03) if uniform() < 0.5 else 0
    values, limits, spans = [0, 1], None, [(0, 1)]
    start = [target - uniform(0.05, 0.2)]
    if kind == "tank":  # Its pump has two speeds.
        values = [0, 0.3, 1]

        def step(x, u):
            return x + rate * (u - ca.sqrt(ca.fmax(x, 1e-4)))
    elif "heater" in kind:
        limits = (None, target + uniform(0.01, 0.05)) if kind == "limited heater" else None

        def step(x, u):
            return x + rate * (u - x)
    else:
        fast = uniform(0.3, 0.6)
        if kind == "two lags":
            rates, spans = [[-rate, rate, 0], [0, -fast, fast]], [(0, 1), (0, 1)]
        elif kind == "spring":
            rates, spans = [[0, fast, 0], [-fast, -rate, fast]], [(-0.5, 1.5), (-1, 1)]
        else:
            rates, spans = [[0, rate, 0], [0, 0, rate]], [(-0.25, 1.25), (-1, 1)]
            values = [-1, 0, 1]
        start.append(uniform(0, 0.3))
        matrix = ca.DM(expm(np.vstack([rates, np.zeros(3)]))[:2])

        def step(x, u):
            return matrix @ ca.vertcat(x, u)

    return fh.Problem(
        name=kind,
        states=[
            fh.State(f"x{n}", span=span, limits=None if n else limits)
            for n, span in enumerate(spans)
        ],
        inputs=[fh.Input("u", values[0], 1, values=values, change_cost=switch)],
        step=step,
        cost=lambda x, u: (x[0] - target) ** 2 + energy * u**2,
        discount=uniform(0.85, 0.95),
        start=start,
        steps=100,
    )


def dynamic_programme(problem, points):
    """Backward induction over the episode, on a grid of so many `points` in all.

    Returns the least cost by its tables, and the cost of following them on the plant.
    """
    (channel,), size = problem.inputs, len(problem.states)
    values, p = np.array(channel.values), problem.parameters.at(0)
    count, (low, high) = round(points ** (1 / size)), np.transpose([s.span for s in problem.states])
    limit = (problem.states[0].limits or (None, np.inf))[1]
    switches = channel.change_cost * (values[:, None] - values) ** 2  # [previous, next]

    def steps(x):
        """For each value: where the columns of x lead, that place on the grid, and the cost."""
        for u in values:
            after, reward = (v.full() for v in problem.equations.transition(x, u, u, p))
            place = (after - low[:, None]) / (high - low)[:, None] * (count - 1)
            yield after, place, 1e3 * (after[0] > limit) - reward[0]

    def costs(moves, future):
        """An array (previous value, value, point)."""
        return switches[:, :, None] + [
            cost + problem.discount * map_coordinates(table, place, order=1, mode="nearest")
            for (_, place, cost), table in zip(moves, future, strict=True)
        ]

    grid = np.meshgrid(*np.linspace(low, high, count).T, indexing="ij")
    moves = list(steps(np.reshape(grid, (size, -1))))
    tables = [np.zeros((len(values), *[count] * size))]
    for _ in range(problem.steps - 1):
        tables.append(costs(moves, tables[-1]).min(axis=1).reshape(tables[0].shape))

    x, last, expected, total = problem.start[:, None], channel.values.index(channel.rest), None, 0
    for step, future in enumerate(reversed(tables)):
        moves = list(steps(x))
        ahead = costs(moves, future)[last, :, 0]
        best, expected = ahead.argmin(), expected or ahead.min()
        total += problem.discount**step * (moves[best][2][0] + switches[last, best])
        x, last = moves[best][0], best
    return expected, total
