"""The true plant, where it differs from the model that methods plan on."""

import hashlib
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.models.equations import positive_part
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Equation, Expression, Traced, trace

_CVODES = {"abstol": 1e-10, "reltol": 1e-10, "disable_internal_warnings": True}


@dataclass(frozen=True, eq=False)
class Plant:
    """The system that is controlled and scored. Methods never see it, only their model.

    Attributes:
        problem: its dynamics, reward, constraints and parameters.
        observe: its state -> the model's, written with CasADi. By default the states that have
            the model's names; the others are hidden.
        embed: a start in the model's states -> its own. By default states of the same name take
            the start's values, and hidden ones keep those of `problem.start`.
        integrator: "rk4" as in the model, or "cvodes": adaptive and accurate, for stiff systems.
        process_noise: the standard deviation added to each of its states at every step.
        measurement_noise: that added to each of the model's states, as the controller sees them.
        delay: the whole steps that an input takes to arrive. Until the first does, `rest` acts.
    """

    problem: Problem
    _: KW_ONLY
    observe: Equation | None = None
    embed: Equation | None = None
    integrator: Literal["rk4", "cvodes"] = "rk4"
    process_noise: ArrayLike = 0.0
    measurement_noise: ArrayLike = 0.0
    delay: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.problem, Problem):
            raise TypeError(f"a plant must be an fh.Problem or an fh.Plant, not {self.problem!r}")
        if self.integrator not in ("rk4", "cvodes"):
            raise ValueError(f"integrator must be 'rk4' or 'cvodes', not {self.integrator!r}")
        if self.integrator == "cvodes" and self.problem.ode is None:
            raise ValueError("integrator 'cvodes' needs a problem with an ode, not a step")
        size = len(self.problem.states)
        checks.settle(
            self,
            delay=checks.count("delay", self.delay, 0),
            process_noise=_deviations("process_noise", self.process_noise, size),
            measurement_noise=_deviations("measurement_noise", self.measurement_noise),
        )
        if self.observe is not None:
            checks.settle(self, observe=self._trace("observe", self.observe, size))
        if self.embed is not None:
            if self.observe is None:
                raise ValueError("embed goes with observe, of which it is the inverse: give both")
            seen = self.observe.function.numel_out(0)  # type: ignore[attr-defined]
            embed = self._trace("embed", self.embed, seen)
            if (given := embed.function.numel_out(0)) != size:
                raise ValueError(f"embed returns {given} values but the plant has {size} states")
            checks.settle(self, embed=embed)

    def _trace(self, name: str, equation: Equation, size: int) -> Traced:
        return trace(name, equation, {"x": size}, {})

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the plant says: equal in every process for the same definition."""
        maps = [m.function.serialize() for m in (self.observe, self.embed) if isinstance(m, Traced)]
        noise = [np.asarray(n).tolist() for n in (self.process_noise, self.measurement_noise)]
        content = self.problem.fingerprint, maps, noise, self.integrator, self.delay
        return hashlib.sha256(repr(content).encode()).hexdigest()

    def view(self, model: Problem) -> ca.Function:
        """The map from its state to that of `model`. Raises `ValueError` if the two do not fit."""
        return _view(self, model)

    def initial(self, model: Problem, start: ArrayLike | None) -> Array:
        """Its first state, for a `start` in the model's states or, if they are more, its own."""
        own, seen = len(self.problem.states), len(model.states)
        start = checks.numbers("start", model.start if start is None else start).reshape(-1)
        if start.size == own != seen:
            return start
        start = checks.vector("start", start, seen, "state")
        if self.embed is not None:
            return np.array(self.embed(start), dtype=np.float64).reshape(-1)
        state = self.problem.start.copy()
        if (places := _places(self.problem, model)) is not None:
            state[places] = start
        elif not np.allclose(self.view(model)(state).full().reshape(-1), start):
            raise ValueError(
                "the plant does not have all of the model's state names, so start cannot be "
                "placed in it: use the same names, or give Plant(embed=...), from the model's "
                "state to the plant's"
            )
        return state


def as_plant(plant: Plant | Problem) -> Plant:
    """`plant` as a `Plant`."""
    return plant if isinstance(plant, Plant) else _exact(plant)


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
        # Streams of their own: the noise is the same whatever a controller draws from the seed.
        self._process, self._sensor = np.random.default_rng(seed).spawn(2)
        self._process_noise = np.asarray(plant.process_noise)
        self._sensor_noise = np.asarray(plant.measurement_noise)
        self._disturbed, self._noisy = self._process_noise.any(), self._sensor_noise.any()
        self._queue = deque([problem.rest] * plant.delay)
        self._clips = problem is not model
        self._step = 0

        self._buffer, self._evaluate = stepper.buffer()
        self._arguments = [np.zeros(stepper.nnz_in(index)) for index in range(stepper.n_in())]
        self._results = [np.zeros(stepper.nnz_out(index)) for index in range(stepper.n_out())]
        for index, array in enumerate(self._arguments):
            self._buffer.set_arg(index, array.data)
        for index, array in enumerate(self._results):
            self._buffer.set_res(index, array.data)
        self.plant_state, self.state = self._arguments[0], self._results[1]
        self.plant_state[:] = plant.initial(model, start)
        self._arguments[2][:] = problem.rest
        state, violation = opening(self.plant_state, self._table[0])
        self.state[:] = state.full().reshape(-1)
        self.start_violation = float(np.nan_to_num(float(violation), nan=np.inf))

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
            self._evaluate()
            failed = self._buffer.ret()
        except RuntimeError:  # CVODES raises where the solution does not exist.
            failed = True
        if failed:
            following[:] = self.state[:] = scores[:] = np.nan
        x[:], previous[:] = following, u
        self._step += 1
        reward, violation, terminated, finite = scores.tolist()
        if finite == 1:
            return Outcome(reward, violation, bool(terminated), False)
        return Outcome(-np.inf, np.inf if self._plant.problem.constrained else 0.0, False, True)


def _exact(problem: Problem) -> Plant:
    return _exact_once(problem) if isinstance(problem, Problem) else Plant(problem)


_exact_once = lru_cache(maxsize=32)(Plant)


def _deviations(name: str, value: ArrayLike, size: int | None = None) -> Array:
    array = checks.numbers(name, value)
    if (array < 0).any():
        raise ValueError(f"{name} is a standard deviation, so it cannot be negative: {value!r}")
    if array.size == 1 or size is None:
        return array.reshape(-1)
    return checks.vector(name, array, size, "state")


def _places(plant: Problem, model: Problem) -> list[int] | None:
    """Where each of the model's states is in the plant's: by name, else in order."""
    names = [state.name for state in plant.states]
    if all(state.name in names for state in model.states):
        return [names.index(state.name) for state in model.states]
    return list(range(len(names))) if len(names) == len(model.states) else None


def _view(plant: Plant, model: Problem) -> ca.Function:
    problem, size = plant.problem, len(model.states)
    if len(problem.inputs) != len(model.inputs):
        raise ValueError(
            f"the plant has {len(problem.inputs)} inputs and the model {len(model.inputs)}: "
            "they must have the same"
        )
    if problem.dt and model.dt and not np.isclose(problem.dt, model.dt, rtol=1e-9, atol=0):
        raise ValueError(
            f"the plant has dt {problem.dt:g} and the model {model.dt:g}: they must step together. "
            "For a finer plant, raise its substeps"
        )
    _deviations("measurement_noise", plant.measurement_noise, size)
    x = ca.SX.sym("x", len(problem.states))
    if plant.observe is not None:
        seen = plant.observe(x)
    elif (places := _places(problem, model)) is not None:
        seen = x[places]
    else:
        raise ValueError(
            f"the plant has {x.numel()} states and the model {size}, with other names: "
            "give Plant(observe=...), from the plant's state to the model's"
        )
    if seen.numel() != size:
        raise ValueError(f"observe returns {seen.numel()} values but the model has {size} states")
    return ca.Function("view", [x], [seen])


@lru_cache(maxsize=32)
def _functions(plant: Plant, model: Problem) -> tuple[ca.Function, ca.Function]:
    """What is known of the first state, and a whole step in one call."""
    problem, equations, view = plant.problem, plant.problem.equations, plant.view(model)
    kind = ca.MX if plant.integrator == "cvodes" else ca.SX
    states, inputs, size = len(problem.states), len(problem.inputs), problem.parameters.size
    symbols = [kind.sym("v", n) for n in (states, inputs, inputs, size, size, states)]
    x, u, previous, p, next_p, noise = symbols
    if plant.integrator == "cvodes":
        dae = {"x": x, "p": ca.vertcat(u, p), "ode": equations.rate(x, u, p)}  # type: ignore[misc]
        moved = ca.integrator("flow", "cvodes", dae, 0, problem.dt, _CVODES)(x0=x, p=dae["p"])["xf"]
    else:
        moved = equations.advance(x, u, p)
    following = equations.saturate(equations.wrap(moved + noise))
    reward, seen = equations.reward(x, u, previous, p), view(following)
    excess = equations.excess(x, u, p, following, next_p)
    finite = ca.mmin(ca.fabs(ca.vertcat(following, seen, reward)) < ca.inf)
    scores = ca.vertcat(reward, _largest(excess), equations.terminated(x, u, p), finite)
    broken = _largest(positive_part(equations.state_constraints(x, p)))
    results: Sequence[Expression] = [ca.densify(value) for value in (following, seen, scores)]
    return ca.Function("opening", [x, p], [view(x), broken]), ca.Function("run", symbols, results)


def _largest(excess: Expression) -> Expression:
    """The largest of `excess`, or 0. A constraint that is NaN is broken without bound."""
    return ca.mmax(ca.vertcat(0, ca.if_else(excess == excess, excess, ca.inf)))
