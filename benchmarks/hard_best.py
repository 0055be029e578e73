"""The best known returns on the hard plants, by searches that use none of the toolbox's solvers.

    python benchmarks/hard_best.py [PLANT ...]

Each search chooses the inputs of a whole episode, from each of a study's first 32 starts. The
starts, the best inputs and their returns go to hard_best/PLANT.npz, which hard.py reads. Inputs
that are there already stay if they earn more. All six plants take about eight minutes of one core.
"""

import sys
from functools import partial
from pathlib import Path

import casadi as ca
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.optimize import minimize

import fairhorizon as fh

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from exact_juggler import exact_juggler

FOLDER = Path(__file__).with_suffix("")
STARTS = 32
BATCH = 1024  # steps in one compiled call
POPULATION = 60  # of the evolution strategy
PENALTY, MARGIN = 1e6, 1e-4  # on the square of a state's excess over its limit less the margin


def compiled(arguments, result):
    """A CasADi expression as a function of NumPy arrays, whose rows are CasADi's columns."""
    options = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O2"]}}
    function = ca.Function("f", arguments, [ca.densify(result)], options)
    buffer, evaluate = function.buffer()

    def call(*arrays):
        arrays = [np.ascontiguousarray(array, float) for array in arrays]
        answer = np.empty(result.shape[::-1])
        for number, array in enumerate(arrays):
            buffer.set_arg(number, memoryview(array))
        buffer.set_res(0, memoryview(answer))
        evaluate()
        return answer

    call.function = function  # The buffer does not keep it alive.
    return call


class Searches:
    """Ways to find a sequence of inputs for one problem: an array (steps, inputs) each."""

    def __init__(self, problem):
        self.problem, self.random = problem, np.random.default_rng(0)
        self.shape = problem.steps, len(problem.inputs)
        self.weights = problem.discount ** np.arange(problem.steps)

        x, u = ca.SX.sym("x", len(problem.states)), ca.SX.sym("u", len(problem.inputs))
        parameters = [problem.parameters.at(0)] if problem.parameters else []
        step = ca.Function("step", [x, u], problem.function(x, u, *parameters))

        x, u = ca.MX.sym("x", len(problem.states), BATCH), ca.MX.sym("u", self.shape[1], BATCH)
        self.batch = compiled([x, u], ca.vertcat(*step.map(BATCH)(x, u)))

        # The local searches move each input's share of its range.
        start, shares = ca.MX.sym("x", len(problem.states)), ca.MX.sym("z", np.prod(self.shape))
        inputs = problem.low + (problem.high - problem.low) * ca.reshape(shares, self.shape[::-1])
        states, rewards = step.mapaccum(problem.steps)(start, inputs)
        cost = -rewards @ self.weights
        for row, state in enumerate(problem.states):
            if state.limits:
                excess = ca.fmax(state.limits[0] - states[row, :], states[row, :] - state.limits[1])
                cost += PENALTY * ca.sumsqr(ca.fmax(excess + MARGIN, 0))
        # Costs differ a hundredfold between guesses, and the logarithm evens out their gradients.
        objective = ca.log(cost)
        gradient = ca.gradient(objective, shares)
        self.with_gradient = compiled([start, shares], ca.vertcat(objective, gradient))
        self.hessian = ca.Function("hessian", [start, shares], [ca.jacobian(gradient, shares)])
        many = ca.MX.sym("z", shares.numel(), POPULATION)
        each = ca.Function("objective", [start, shares], [objective]).map(POPULATION)
        self.objectives = compiled([start, many], each(start, many))

    def step(self, x, u):
        """The next state and the cost, for each row of `x` and `u`."""
        count = len(x)
        padding = (0, -count % BATCH), (0, 0)
        x, u = np.pad(x, padding, "edge"), np.pad(u, padding, "edge")
        parts = [self.batch(x[n : n + BATCH], u[n : n + BATCH]) for n in range(0, count, BATCH)]
        found = np.vstack(parts)[:count]
        return found[:, :-1], -found[:, -1]

    def on_a_grid(self, starts, axes, inputs):
        """A sequence for each start, by backward dynamic programming, for one input.

        Values are interpolated between the nodes of `axes`, where each of `inputs` is tried.
        """

        def choices(x):
            following, costs = self.step(
                np.repeat(x, len(inputs), axis=0), np.tile(inputs, len(x))[:, None]
            )
            places = [np.interp(following[:, n], a, range(len(a))) for n, a in enumerate(axes)]
            return following, np.array(places), costs

        def totals(places, costs, later):
            to_go = map_coordinates(later, places, order=1, mode="nearest")
            return (costs + self.problem.discount * to_go).reshape(-1, len(inputs))

        nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        _, places, costs = choices(nodes.reshape(-1, len(axes)))
        values = [np.zeros(nodes.shape[:-1])]
        while len(values) < self.problem.steps:
            values.append(totals(places, costs, values[-1]).min(axis=1).reshape(values[0].shape))

        x, chosen = starts, []
        for later in reversed(values):
            following, places, costs = choices(x)
            best = totals(places, costs, later).argmin(axis=1)
            x = following[len(inputs) * np.arange(len(x)) + best]
            chosen.append(inputs[best])
        return np.transpose(chosen)[:, :, None]

    def by_beam(self, start, cells, width=6000):
        """Forward dynamic programming with random inputs, small ones and large.

        A state's span has `cells` cells. Each step keeps the cheapest path into each cell, and the
        `width` best of those.
        """
        problem = self.problem
        cell = np.array([np.ptp(state.region) for state in problem.states]) / cells
        x, costs, history = start[None], np.zeros(1), []
        for weight in self.weights:
            parents = self.random.integers(len(x), size=8 * width)
            spreads = self.random.choice([0.06, 0.5], (len(parents), 1))
            u = self.inputs(self.random.normal(0.5, spreads, (len(parents), self.shape[1])))
            x, cost = self.step(x[parents], u)
            costs = costs[parents] + weight * cost
            order = np.argsort(costs)
            keys = np.floor(x[order] / cell).astype(int) @ 1000 ** np.arange(len(cell))
            firsts = np.unique(keys, return_index=True)[1]
            kept = order[np.sort(firsts)[:width]]
            x, costs = x[kept], costs[kept]
            history.append((parents[kept], u[kept]))
        path, sequence = 0, []
        for parents, u in reversed(history):
            sequence.append(u[path])
            path = parents[path]
        return np.array(sequence[::-1])

    def at_random(self, count):
        """`count` sequences of uniform inputs, each input held for five steps."""
        shares = self.random.uniform(size=(count, self.shape[0] // 5, self.shape[1]))
        return self.inputs(np.repeat(shares, 5, axis=1))

    def descended(self, start, guess, method="SLSQP", iterations=250):
        """`guess` improved by one of SciPy's methods."""

        def objective(shares):
            found = self.with_gradient(start, shares)[0]
            return found[0], found[1:]

        found = minimize(
            objective,
            self.shares(guess),
            jac=True,
            method=method,
            bounds=[(0, 1)] * guess.size,
            options={"maxiter": iterations, "ftol": 1e-8},
        )
        return self.inputs(found.x.reshape(self.shape))

    def hopped(self, start, guesses, hops):
        """The best descent from `guesses`, shaken and descended `hops` times more.

        A descent can stall at a kink, a little short of the optimum beside it.
        """
        objective = partial(self.objective, start)
        best = min((self.descended(start, guess) for guess in guesses), key=objective)
        for _ in range(hops):
            shaken = self.inputs(self.random.normal(self.shares(best), 0.02).reshape(self.shape))
            best = min(best, self.descended(start, shaken), key=objective)
        return best

    def evolved(self, start, guess, generations=1000):
        """`guess` improved by Beyer and Sendhoff's MA-ES, which jumps in the cost do not stop."""
        mean, size = self.shares(guess), guess.size
        weights = np.log((POPULATION + 1) / 2 / np.arange(1, POPULATION // 2 + 1))
        weights /= weights.sum()
        effective = 1 / (weights @ weights)
        path_rate = (effective + 2) / (effective + size + 5)
        rank_one = 2 / ((size + 1.3) ** 2 + effective)
        rank_many = 2 * (effective + 1 / effective - 2) / ((size + 2) ** 2 + effective)

        curvatures, directions = np.linalg.eigh(self.hessian(start, mean).full())
        matrix = directions / np.sqrt(np.abs(curvatures) + 1e-2)
        sigma, path, identity = 0.01, np.zeros(size), np.eye(size)
        best, least = mean, np.inf
        for _ in range(generations):
            normal = self.random.standard_normal((POPULATION, size))
            tried = mean + sigma * normal @ matrix.T
            inside = np.clip(tried, 0, 1)
            objectives = self.objectives(start, inside)[:, 0] + ((tried - inside) ** 2).sum(axis=1)
            elite = np.argsort(objectives)[: len(weights)]
            if objectives[elite[0]] < least:
                best, least = inside[elite[0]], objectives[elite[0]]
            mean = weights @ tried[elite]
            path *= 1 - path_rate
            path += np.sqrt(effective * path_rate * (2 - path_rate)) * weights @ normal[elite]
            spread = (normal[elite].T * weights) @ normal[elite]
            change = rank_one * (np.outer(path, path) - identity) + rank_many * (spread - identity)
            matrix += matrix @ change / 2
            sigma *= np.exp(path_rate / 2 * (path @ path / size - 1))
        return self.inputs(best.reshape(self.shape))

    def objective(self, start, inputs):
        return self.with_gradient(start, self.shares(inputs))[0, 0]

    def inputs(self, shares):
        low, high = self.problem.low, self.problem.high
        return np.clip(low + (high - low) * shares, low, high)

    def shares(self, inputs):
        return ((inputs - self.problem.low) / (self.problem.high - self.problem.low)).ravel()


def sticky_valve(searches, starts):
    evens = np.arange(0, 101, 2)
    # These are all the places that the stem can have, so only the level is interpolated.
    stems = np.union1d(evens, starts[:, 1])
    # The commands that put the stem in one place reach from one even number to the next.
    commands = np.unique(np.clip([evens - 1e-6, evens + 1e-6], 0, 100))
    return searches.on_a_grid(starts, [np.linspace(0.65, 1.35, 501), stems], commands)


def hydraulic_cylinder(searches, starts):
    axes = [np.linspace(-30, 30, 301), np.linspace(-1, 1, 101)]
    guesses = searches.on_a_grid(starts, axes, np.linspace(-1, 1, 41))
    return [searches.hopped(x, [guess], 4) for x, guess in zip(starts, guesses, strict=True)]


def shape_memory_wire(searches, starts):
    axes = [np.linspace(20, 120, 401), np.linspace(-1, 1, 81)]
    guesses = searches.on_a_grid(starts, axes, np.linspace(0, 1, 81))
    return [searches.hopped(x, [guess], 8) for x, guess in zip(starts, guesses, strict=True)]


def pusher(searches, starts):
    # The best pushes zigzag between the edges of the motion cone, and no descent begins a zigzag.
    # So some steps of the push get a tangential speed at either bound, before a quick descent.
    random, found = searches.random, []
    for x in starts:
        objective = partial(searches.objective, x)
        best = searches.hopped(x, searches.at_random(2), 0)
        for _ in range(200):
            guess, first, count = best.copy(), random.integers(12), random.integers(2, 10)
            guess[first : first + count, 1] = random.choice([-0.05, 0.05], count)
            best = min(best, searches.descended(x, guess, "L-BFGS-B", 60), key=objective)
        found.append(searches.hopped(x, [best], 1))
    return found


def pole_between_walls(searches, starts):
    return [searches.hopped(x, searches.at_random(40), 2) for x in starts]


def juggler(searches, starts):
    best = []
    for x in starts:
        found = [searches.evolved(x, searches.by_beam(x, cells)) for cells in (6, 12, 18)]
        best.append(min(found, key=partial(searches.objective, x)))
    return best


SEARCHES = {
    "hydraulic-cylinder": hydraulic_cylinder,
    "juggler": juggler,
    "pole-between-walls": pole_between_walls,
    "pusher": pusher,
    "shape-memory-wire": shape_memory_wire,
    "sticky-valve": sticky_valve,
}


def replayed(problem, start, inputs):
    episode = fh.simulate(problem, lambda x, step: inputs[step], start=start)
    assert episode.violation == 0
    return episode.discounted_return


def main(name):
    problem = exact_juggler() if name == "juggler" else fh.models.CATALOGUE[name]()
    starts = fh.Study(problem, [fh.Idle()], starts=STARTS).starts
    inputs = SEARCHES[name](Searches(problem), starts)
    returns = [replayed(problem, *each) for each in zip(starts, inputs, strict=True)]
    file = FOLDER / f"{name}.npz"
    if file.exists():
        for n, stored in enumerate(np.load(file)["inputs"]):
            earned = replayed(problem, starts[n], stored)
            if earned > returns[n]:
                inputs[n], returns[n] = stored, earned
    np.savez_compressed(file, starts=starts, inputs=inputs, returns=returns)
    print(f"{name}: {returns[0]:.6g} from its own start, and a mean of {np.mean(returns):.6g}")


if __name__ == "__main__":
    for name in sys.argv[1:] or SEARCHES:
        main(name)
