"""A true plant as it runs, one step at a time and with little overhead."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from fairhorizon.checks import Array
from fairhorizon.codegen.buffered import Buffered
from fairhorizon.controller import FEASIBLE
from fairhorizon.loop.chance import chance
from fairhorizon.loop.plant import Plant, as_plant
from fairhorizon.models.accuracy import accurate_flow, has_jumps
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression


class Outcome(NamedTuple):
    """What one step of a plant gave. If it `diverged`, the reward is minus infinity."""

    reward: float
    violation: float
    terminated: bool
    diverged: bool


class Simulation:
    """A plant as it runs.

    Attributes:
        plant_state: its whole state, which the next step overwrites.
        state: the same in the model's states, without measurement noise.
        start_violation: by how much the first state breaks its limits and constraints.
        method_seed: what a controller is reset with, for this start and seed.
    """

    def __init__(
        self, model: Problem, plant: Plant | Problem | None, start: ArrayLike | None, seed: Any
    ) -> None:
        self._plant = plant = as_plant(model if plant is None else plant)
        problem = plant.problem
        opening, stepper = _functions(plant, model)
        self._table = problem.parameters.trajectory(
            max((len(signal.values) for signal in problem.parameters.signals.values()), default=1)
        )
        self._process_noise = np.asarray(plant.process_noise)
        self._sensor_noise = np.asarray(plant.measurement_noise)
        self._disturbed, self._noisy = self._process_noise.any(), self._sensor_noise.any()
        self._queue = deque([problem.rest] * plant.delay)
        self._clips = problem is not model
        self._step = 0

        given = {name: np.zeros(stepper.nnz_in(name)) for name in stepper.name_in()}
        self._stepper = Buffered(stepper, **given)
        self._arguments, self._results = [*given.values()], [*self._stepper.results.values()]
        self.plant_state, self.state = self._arguments[0], self._results[1]
        self.plant_state[:] = plant.initial(model, start)
        self._arguments[2][:] = problem.rest
        given_start = np.ravel(model.start if start is None else start).astype(np.float64)
        owner = model if given_start.size == len(model.states) else problem
        self.method_seed, self._process, self._sensor = chance(owner, given_start, seed)
        state, violation = opening(self.plant_state, self._table[0])
        self.state[:] = state.full().reshape(-1)
        self.start_violation = float(violation)

    def measure(self) -> Array:
        """What a controller is told of the state. Each call draws new noise."""
        seen = self.state.copy()
        if self._noisy:
            seen += self._sensor_noise * self._sensor.standard_normal(seen.size)
        return seen

    def advance(self, command: Array) -> Outcome:
        """Hold the input `command` for one step."""
        x, u, previous, p, next_p, noise = self._arguments
        following, _, scores = self._results
        self._queue.append(command.copy())
        arrived = self._queue.popleft()
        u[:] = self._plant.problem.admissible(arrived, previous) if self._clips else arrived
        last = len(self._table) - 1
        p[:], next_p[:] = self._table[min(self._step, last)], self._table[min(self._step + 1, last)]
        if self._disturbed:
            noise[:] = self._process_noise * self._process.standard_normal(x.size)
        try:
            self._stepper.run()
            failed = self._stepper.failed()
        except RuntimeError:  # CVODES raises where the solution does not exist.
            failed = True
        if failed and self._plant.integrator == "cvodes" and has_jumps(self._plant.problem):
            raise ValueError(
                f"CVODES could not integrate step {self._step}. It stalls where the state sticks "
                "to a jump in the ode, as in dry friction: use integrator='rk4' with more "
                "substeps, or fh.smooth(problem, width) with a small width"
            )
        if failed:
            following[:] = self.state[:] = scores[:] = np.nan
        x[:], previous[:] = following, u
        self._step += 1
        reward, violation, terminated, finite = scores.tolist()
        if finite == 1:
            return Outcome(reward, violation, bool(terminated), False)
        return Outcome(-np.inf, np.inf if self._plant.problem.constrained else 0.0, False, True)


@lru_cache(maxsize=32)
def _functions(plant: Plant, model: Problem) -> tuple[ca.Function, ca.Function]:
    """What is known of the first state, and a whole step in one call."""
    problem, equations, view = plant.problem, plant.problem.equations, plant.view(model)
    kind = ca.MX if plant.integrator == "cvodes" else ca.SX
    states, inputs, size = len(problem.states), len(problem.inputs), problem.parameters.size
    symbols = [kind.sym("v", n) for n in (states, inputs, inputs, size, size, states)]
    x, u, previous, p, next_p, noise = symbols
    moved = (accurate_flow(problem) if plant.integrator == "cvodes" else equations.advance)(x, u, p)
    following = equations.saturate(equations.wrap(moved + noise))
    reward, seen = equations.reward(x, u, previous, p), view(following)
    excess = equations.excess(x, u, p, following, next_p)
    finite = ca.mmin(ca.fabs(ca.vertcat(following, seen, reward)) < ca.inf)
    scores = ca.vertcat(reward, _largest(excess, problem), equations.terminated(x, u, p), finite)
    broken = _largest(equations.state_constraints(x, p), problem)
    results: Sequence[Expression] = [ca.densify(value) for value in (following, seen, scores)]
    return ca.Function("opening", [x, p], [view(x), broken]), ca.Function("run", symbols, results)


def _largest(excess: Expression, problem: Problem) -> Expression:
    """The largest of `excess` that counts, or 0. One that is NaN is broken without bound."""
    tolerance = FEASIBLE * problem.constraint_units[: excess.numel(), :]
    excess = ca.if_else(excess <= tolerance, 0, excess)
    return ca.mmax(ca.vertcat(0, ca.if_else(excess < ca.inf, excess, ca.inf)))
