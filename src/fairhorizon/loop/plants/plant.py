"""The true plant, where it differs from the model that methods plan on."""

import hashlib
import warnings
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from typing import Literal

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.models.integrators import INTEGRATORS
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Equation, Traced, trace


@dataclass(frozen=True, eq=False)
class Plant:
    """The system that is controlled and scored. Methods never see it, only their model.

    Attributes:
        problem: its dynamics, reward, constraints and parameters.
        observe: its state -> the model's, written with CasADi. By default the states that have
            the model's names; the others are hidden.
        embed: a start in the model's states -> its own. By default states of the same name take
            the start's values, and hidden ones keep those of `problem.start`.
        integrator: by default the problem's own; "rk4" or "implicit"; or "cvodes", which is
            adaptive and accurate to 1e-10. With algebraic states, that means IDAS.
        process_noise: the standard deviation added to each of its states at every step.
        measurement_noise: that added to each of the model's states, as the controller sees them.
        delay: the whole steps that an input takes to arrive. Until the first does, `rest` acts.
    """

    problem: Problem
    _: KW_ONLY
    observe: Equation | None = None
    embed: Equation | None = None
    integrator: Literal["rk4", "implicit", "cvodes"] | None = None
    process_noise: ArrayLike = 0.0
    measurement_noise: ArrayLike = 0.0
    delay: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.problem, Problem):
            raise TypeError(f"a plant must be an fh.Problem or an fh.Plant, not {self.problem!r}")
        if self.integrator not in (None, "rk4", "implicit", "cvodes"):
            raise ValueError(
                f"integrator must be 'rk4', 'implicit' or 'cvodes', not {self.integrator!r}"
            )
        if self.adaptive and self.problem.ode is None:
            raise ValueError("integrator 'cvodes' needs a problem with an ode, not a step")
        if self.integrator in INTEGRATORS and self.integrator != self.problem.integrator.name:
            checks.settle(self, problem=self.problem.replace(integrator=self.integrator))
        size = len(self.problem.states)
        checks.settle(
            self,
            delay=checks.count("delay", self.delay, 0),
            process_noise=deviations("process_noise", self.process_noise, size),
            measurement_noise=deviations("measurement_noise", self.measurement_noise),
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

    @property
    def adaptive(self) -> bool:
        """Whether CVODES integrates it, in place of its problem's integrator."""
        return self.integrator == "cvodes"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the plant says: equal in every process for the same definition."""
        maps = [m.function.serialize() for m in (self.observe, self.embed) if isinstance(m, Traced)]
        noise = [np.asarray(n).tolist() for n in (self.process_noise, self.measurement_noise)]
        integrator = self.integrator or self.problem.integrator.name
        content = self.problem.fingerprint, maps, noise, integrator, self.delay
        return hashlib.sha256(repr(content).encode()).hexdigest()

    def view(self, model: Problem) -> ca.Function:
        """The map from its state to that of `model`. Raises `ValueError` if the two do not fit."""
        problem, size = self.problem, len(model.states)
        require_same_steps(problem, model, "plant")
        deviations("measurement_noise", self.measurement_noise, size)
        x = ca.SX.sym("x", len(problem.states))
        if self.observe is not None:
            seen = self.observe(x)
        elif (shared := places(problem, model)) is not None:
            seen = x[shared]
        else:
            raise ValueError(
                f"the plant has {x.numel()} states and the model {size}, with other names: "
                "give Plant(observe=...), from the plant's state to the model's"
            )
        if seen.numel() != size:
            raise ValueError(f"observe returns {seen.numel()} values for the model's {size} states")
        return ca.Function("view", [x], [seen])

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
        if (shared := places(self.problem, model)) is not None:
            state[shared] = start
        elif not np.allclose(self.view(model)(state).full().reshape(-1), start):
            raise ValueError(
                "the plant does not have all of the model's state names, so start cannot be "
                "placed in it: use the same names, or give Plant(embed=...), from the model's "
                "state to the plant's"
            )
        return state


def as_plant(plant: Plant | Problem) -> Plant:
    """`plant` as a `Plant`."""
    if isinstance(plant, Problem):
        return _exact(plant)
    return plant if isinstance(plant, Plant) else Plant(plant)


# The same Plant each time, so that its functions are built once for all episodes.
_exact = lru_cache(maxsize=32)(Plant)


def warn_if_coarse(problem: Problem, plant: Plant | Problem | None = None) -> None:
    """Warn, with the `substeps` that would do, where `problem` or `plant` has too few."""
    true = as_plant(problem if plant is None else plant)
    for each in dict.fromkeys([problem, problem if true.adaptive else true.problem]):
        if (enough := each.discretisation.enough_substeps) != each.substeps:
            remedy = f"Set substeps={enough}" if enough else "No practical number would do"
            warnings.warn(
                f"substeps={each.substeps} is too coarse for {each.name!r}: "
                f"{each.integrator.name} does not follow its ode. {remedy}. If they are "
                "left out, they and the integrator are chosen",
                stacklevel=3,
            )


def deviations(name: str, value: ArrayLike, size: int | None = None) -> Array:
    """Standard deviations: one for all states, or one for each."""
    array = checks.numbers(name, value)
    if (array < 0).any():
        raise ValueError(f"{name} is a standard deviation, so it cannot be negative: {value!r}")
    if array.size == 1 or size is None:
        return array.reshape(-1)
    return checks.vector(name, array, size, "state")


def places(plant: Problem, model: Problem) -> list[int] | None:
    """Where each of the model's states is in the plant's: by name, else in order."""
    names = [state.name for state in plant.states]
    if all(state.name in names for state in model.states):
        return [names.index(state.name) for state in model.states]
    return list(range(len(names))) if len(names) == len(model.states) else None


def require_same_steps(problem: Problem, model: Problem, role: str) -> None:
    """Refuse a `model` whose inputs or sampling time are not those of `problem`, the `role`."""
    ours, theirs = ([channel.name for channel in p.inputs] for p in (problem, model))
    if len(ours) != len(theirs) or (ours != theirs and set(ours) == set(theirs)):
        raise ValueError(
            f"the {role} has the inputs {ours} and the model {theirs}: "
            "they must have as many, in the same order"
        )
    first, second = problem.dt, model.dt
    if problem.dt_seconds and model.dt_seconds:
        first, second = problem.dt_seconds, model.dt_seconds
    if first and second and not np.isclose(first, second, rtol=1e-9, atol=0):
        steps = [f"{each.dt:g} {each.time_unit}" for each in (problem, model)]
        raise ValueError(
            f"the {role} has dt {steps[0]} and the model {steps[1]}: they must step "
            "together. To integrate more finely, raise substeps"
        )
