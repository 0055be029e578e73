"""Users' own controllers, as methods that run on the same clock as the built-in ones."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fairhorizon.checks import Array
from fairhorizon.controller import Controller, Method, Plan, Situation, Status
from fairhorizon.models.parameters import ParameterValues
from fairhorizon.models.problem import Problem
from fairhorizon.wrappers.wrapper import Wrapper

_CONTEXT = ("step", "previous_input", "parameters")


def as_method(candidate: object) -> Method:
    """`candidate` as a `Method`: it may be one, an object with `build`, or a function of x."""
    if isinstance(candidate, Method):
        return candidate
    if isinstance(candidate, type):
        kind = candidate.__name__
        raise TypeError(f"a method must be an instance, not a class: write {kind}() for {kind}")
    if _builds_controllers(candidate):
        for role in ("effort", "spare"):
            name = getattr(candidate, role, None)
            if name is not None and not (isinstance(name, str) and hasattr(candidate, name)):
                raise ValueError(
                    f"{role} must be the name of a setting of {type(candidate).__name__}, "
                    f"such as 'budget', not {name!r}"
                )
        return _OwnMethod(candidate)
    if hasattr(candidate, "plan"):
        raise TypeError(
            f"{type(candidate).__name__} is a controller, not a method: give what builds it, "
            "or add `def build(self, problem): return self` to your own class"
        )
    if callable(candidate):
        _context_taken(candidate)
        return _FunctionMethod(candidate)
    raise TypeError(
        "a method must be one such as fh.SOPC(), an object with build(problem), "
        f"or a function from state to input, not {candidate!r}"
    )


def _builds_controllers(candidate: Any) -> bool:
    """Whether it has our `build`. One that can be called may have its own, as a Keras model has."""
    build = getattr(candidate, "build", None)
    if not callable(build):
        return False
    if not callable(candidate) or any(hasattr(candidate, n) for n in ("plan", "effort", "tunable")):
        return True
    return "problem" in _signature(build).parameters


def as_controller(candidate: object, problem: Problem) -> Controller:
    """`candidate` as a `Controller`: it may be one, an object with `plan`, or a function of x."""
    if isinstance(candidate, Controller):
        require_same_end(candidate, problem)
        return candidate
    plan = getattr(candidate, "plan", candidate)
    if not callable(plan):
        raise TypeError(
            "a controller, which is what build(problem) returns, must have plan(x) or be a "
            f"function of the state, and {candidate!r} is neither"
        )
    return _OwnController(problem, plan, getattr(candidate, "reset", None), candidate)


def require_same_end(controller: Controller, problem: Problem) -> None:
    """Refuse a `controller` that plans for another end than that of `problem`."""
    own = controller.problem
    if own.finite and problem.finite and own.steps != problem.steps:
        raise ValueError(
            f"the controller was built for an end after {own.steps} steps, but this episode ends "
            f"after {problem.steps}: build it on problem.replace(steps={problem.steps})"
        )


def planned_inputs(inputs: Any, problem: Problem) -> Array:
    """A controller's answer as an array (horizon, inputs). It may hold NaN."""
    size = len(problem.inputs)
    if inputs is None:
        raise TypeError("the controller returned None: it must return the input to apply")
    try:
        rows = np.array(inputs, dtype=np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"the controller must return numbers, not {inputs!r}") from None
    if rows.size == size:
        return rows.reshape(1, size)
    if rows.ndim != 2 or rows.shape[1] != size or not rows.size:
        raise ValueError(
            f"the controller returned shape {rows.shape}, but the inputs are "
            f"{[channel.name for channel in problem.inputs]}: return one value for each, "
            f"or an array (horizon, {size})"
        )
    return rows


@dataclass(frozen=True)
class _FunctionMethod(Method):
    """A user's function from state to input."""

    function: Callable[..., Any]

    def build(self, problem: Problem) -> Controller:
        model = self.model_for(problem)
        return _OwnController(model, self.function, getattr(self.function, "reset", None))

    @property
    def training_seconds(self) -> float:  # type: ignore[override]
        return getattr(self.function, "training_seconds", 0.0)

    @property
    def label(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return "policy" if name == "<lambda>" else str(name)

    @property
    def settings(self) -> dict[str, Any]:
        return {}


class _OwnMethod(Wrapper):
    """A user's object with `build`. Its settings are its fields, or else its plain attributes."""

    def build(self, problem: Problem) -> Controller:
        model = self.model_for(problem)
        return as_controller(self.method.build(model), model)

    def __getattr__(self, name: str) -> Any:
        """A setting, so that what a study gives back reads as the user's object does."""
        if name.startswith("_") or name in ("method", "settings") or name not in self.settings:
            raise AttributeError(name)
        return self.settings[name]

    @property
    def settings(self) -> dict[str, Any]:
        own = self.method
        if dataclasses.is_dataclass(own):
            return {f.name: getattr(own, f.name) for f in dataclasses.fields(own) if f.init}
        found = {
            name: value
            for name, value in getattr(own, "__dict__", {}).items()
            if not name.startswith("_") and isinstance(value, int | float | str)
        }
        return found | {name: getattr(own, name) for name in (self.effort, self.spare) if name}

    @property
    def written(self) -> frozenset[str]:
        """A plain object does not say what it was given, so whatever is not its default."""
        kind, found = type(self.method), set(self._written - {"method"})
        arguments = inspect.signature(kind).parameters
        for name, value in self.settings.items():
            default = arguments[name].default if name in arguments else getattr(kind, name, value)
            if default is not inspect.Parameter.empty and not np.array_equal(default, value):
                found.add(name)
        return frozenset(found)

    def replace(self, **changes: Any) -> Self:
        if dataclasses.is_dataclass(self.method) and changes.keys() <= self.settings.keys():
            changed = dataclasses.replace(self.method, **changes)  # type: ignore[type-var]
        else:
            changed = copy.copy(self.method)
            for name, value in changes.items():
                if not hasattr(changed, name):
                    raise TypeError(f"{self.label} has no setting {name!r}")
                object.__setattr__(changed, name, value)
        return self.noting(method=changed, _written=self._written.union(changes))


class _OwnController(Controller):
    """Calls a user's `plan` with only the arguments that it names, and reads its answer."""

    def __init__(
        self,
        problem: Problem,
        plan: Callable[..., Any],
        reset: Callable[..., Any] | None,
        owner: Any = None,
    ) -> None:
        super().__init__(problem)
        self._plan, self._reset, self._owner = plan, reset, owner
        self._context = _context_taken(plan, timed=self.locks is not None)

    def reset(self, seed: int | None = 0) -> None:
        super().reset(seed)
        if not callable(self._reset):
            return
        arguments = _signature(self._reset).parameters
        if "seed" in arguments and arguments["seed"].kind is not inspect.Parameter.POSITIONAL_ONLY:
            self._reset(seed=seed)
        elif any(_needs_position(argument) for argument in arguments.values()):
            self._reset(seed)
        else:
            self._reset()

    def solve(self, now: Situation) -> Plan:
        if hasattr(self._owner, "deadline"):
            self._owner.deadline = self.deadline
        context = {name: self._told(name, now) for name in self._context}
        answer = self._plan(now.state, **context)
        if isinstance(answer, Plan):
            return dataclasses.replace(answer, inputs=planned_inputs(answer.inputs, self.problem))
        inputs = planned_inputs(answer, self.problem)
        return Plan(inputs, status=Status.OK if np.isfinite(inputs).all() else Status.FAILED)

    def _told(self, name: str, now: Situation) -> int | ArrayLike | ParameterValues | None:
        if name == "steps_left":
            return now.left
        if name == "locked":
            return np.zeros(len(now.previous_input)) if now.locked is None else now.locked.copy()
        if name != "parameters":
            return now.step if name == "step" else now.previous_input.copy()
        return now.parameters.known(now.step)


def _signature(
    function: Callable[..., Any], assumed: Callable[..., Any] = lambda: None
) -> inspect.Signature:
    """That of `function`; or the `assumed` one's, if it is in C and does not tell its own."""
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(assumed)


def _needs_position(argument: inspect.Parameter) -> bool:
    """Whether the seed may go here. An optional argument of another name is for something else."""
    if argument.kind is argument.VAR_POSITIONAL:
        return True
    positional = argument.kind in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD)
    return positional and (argument.default is argument.empty or argument.name == "seed")


def _context_taken(plan: Callable[..., Any], *, timed: bool = False) -> tuple[str, ...]:
    """Which of the keyword arguments of `Controller.plan` this function takes, and `steps_left`."""
    signature = _signature(plan, lambda x: None)
    named: Mapping[str, inspect.Parameter] = signature.parameters
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in named.values())
    forwards = any(argument.kind is argument.VAR_POSITIONAL for argument in named.values())
    # (*args, **kwargs) stands for some other signature, as in a casadi.Function.
    context = tuple(name for name in _CONTEXT if name in named or (takes_any and not forwards))
    if "locked" in named or (timed and takes_any and not forwards):
        context += ("locked",)
    if "steps_left" in named:  # Not for **kwargs, which may be passed on to a `Controller.plan`.
        context += ("steps_left",)
    try:
        signature.bind(None, **dict.fromkeys(context))
    except TypeError:
        raise TypeError(
            f"a controller must take the state, and may take {', '.join(_CONTEXT)}, locked or "
            f"steps_left by name; this one takes {signature}"
        ) from None
    return context
