"""Seeded random plants with one discrete input, and a plain dynamic programme for them.

Seeds from 0 are for scoring. Settings were chosen on seeds from 1000.
"""

from dataclasses import replace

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


def timed_problem(seed, longest=6):
    """`on_off_problem(seed)` with minimum on and off times. Its limit leaves room for one run."""
    problem = on_off_problem(seed)
    min_on, min_off = np.random.default_rng([seed, 1]).integers(2, longest + 1, 2).tolist()
    (channel,) = problem.inputs
    values = [-1, 1] if problem.name == "thrusters" else channel.values
    channel = replace(channel, values=values, rest=None, min_on=min_on, min_off=min_off)
    first, *others = problem.states
    if first.limits:
        first = replace(first, limits=(None, first.limits[1] + 0.03 * min_on))
    return problem.replace(states=[first, *others], inputs=[channel])


def locked_by_hand(problem, form):
    """The same problem with its minimum times as states and constraints, in one of two forms."""
    (channel,), size = problem.inputs, len(problem.states)
    low, high = channel.values
    longest = max(channel.min_on, channel.min_off)

    def on_and_switch(x, u):
        on, was = (u[0] - low) / (high - low), x[size]
        return on, ca.fabs(on - was) if form == "age" else on * (1 - was) + was * (1 - on)

    def step(x, u):
        (on, switch), count = on_and_switch(x, u), x[size + 1]
        if form == "age":  # the steps since the last switch
            count = 1 + (1 - switch) * ca.fmin(count, longest)
        else:  # the steps still to wait
            begun = on * channel.min_on + (1 - on) * channel.min_off - 1
            count = switch * begun + (1 - switch) * ca.fmax(count - 1, 0)
        return ca.vertcat(problem.step(x[:size], u, {}), on, count)

    def constraints(x, u):
        (on, switch), was, count = on_and_switch(x, u), x[size], x[size + 1]
        if form == "age":
            return [(was - on) * channel.min_on - count, (on - was) * channel.min_off - count]
        return [switch * count]

    counters = [fh.State("was on", span=(0, 1)), fh.State("count", span=(0, longest))]
    return problem.replace(
        states=[*problem.states, *counters],
        inputs=[replace(channel, min_on=1, min_off=1)],
        step=step,
        cost=lambda x, u: problem.cost(x[:size], u, {}),
        constraints=constraints,
        start=[*problem.start, 0, longest if form == "age" else 0],
    )


def shortest_runs(inputs, off):
    """The fewest steps on, and off, between two switches of an input that begins `off`."""
    on = np.r_[False, np.ravel(inputs) != off]
    lengths = np.diff(np.flatnonzero(on[1:] != on[:-1]))
    return min(lengths[::2], default=np.inf), min(lengths[1::2], default=np.inf)


def _modes(channel):
    """Each (last value's number, steps on or off so far), and where each value leads from it.

    An early switch leads to -1.
    """
    longest = max(channel.min_on, channel.min_off)
    modes = [(last, age) for last in range(len(channel.values)) for age in range(1, longest + 1)]
    following = np.full((len(modes), len(channel.values)), -1)
    for row, (last, age) in enumerate(modes):
        for number in range(len(channel.values)):
            if (number > 0) == (last > 0):
                following[row, number] = modes.index((number, min(age + 1, longest)))
            elif age >= (channel.min_on if last else channel.min_off):
                following[row, number] = modes.index((number, 1))
    return modes, following, modes.index((channel.values.index(channel.rest), longest))


def dynamic_programme(problem, points):
    """Backward induction over the episode, on a grid of so many `points` in all.

    Returns the least cost by its tables, and the cost of following them on the plant.
    """
    (channel,), size = problem.inputs, len(problem.states)
    values, p = np.array(channel.values), problem.parameters.at(0)
    count, (low, high) = round(points ** (1 / size)), np.transpose([s.span for s in problem.states])
    limit = (problem.states[0].limits or (None, np.inf))[1]
    modes, following, mode = _modes(channel)
    lasts = [last for last, _ in modes]
    switches = channel.change_cost * (values[lasts, None] - values) ** 2  # [mode, next value]
    switches[following < 0] = np.inf

    def steps(x):
        """For each value: where the columns of x lead, that place on the grid, and the cost."""
        for u in values:
            after, reward = (v.full() for v in problem.equations.transition(x, u, u, p))
            place = (after - low[:, None]) / (high - low)[:, None] * (count - 1)
            yield after, place, 1e3 * (after[0] > limit) - reward[0]

    def costs(moves, future):
        """An array (mode, value, point)."""
        ahead = []
        for last, table in zip(lasts, future, strict=True):
            _, place, cost = moves[last]
            later = map_coordinates(table, place, order=1, mode="nearest")
            ahead.append(cost + problem.discount * later)
        return switches[:, :, None] + np.array(ahead)[following]

    grid = np.meshgrid(*np.linspace(low, high, count).T, indexing="ij")
    moves = list(steps(np.reshape(grid, (size, -1))))
    tables = [np.zeros((len(modes), *[count] * size))]
    for _ in range(problem.steps - 1):
        tables.append(costs(moves, tables[-1]).min(axis=1).reshape(tables[0].shape))

    x, expected, total = problem.start[:, None], None, 0
    for step, future in enumerate(reversed(tables)):
        moves = list(steps(x))
        ahead = costs(moves, future)[mode, :, 0]
        best, expected = ahead.argmin(), expected or ahead.min()
        total += problem.discount**step * (moves[best][2][0] + switches[mode, best])
        x, mode = moves[best][0], following[mode, best]
    return expected, total
