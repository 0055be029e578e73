"""Plan on one problem and be scored on another."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.controller import Controller, Method, Plan, Range, Situation, Tunable
from fairhorizon.models.description.matching import places, require_same_steps
from fairhorizon.models.parameters import ParameterValues
from fairhorizon.models.problem import Problem
from fairhorizon.models.smoothing import WIDTH, is_smoothed
from fairhorizon.wrappers.own import as_method
from fairhorizon.wrappers.wrapper import Wrapper


@dataclass(frozen=True)
class OnModel(Wrapper):
    """`method`, planning on `model` (smoothed, simplified) and not on the problem that is scored.

    Its settings are those of `method`, and "smoothing_width" if `model` came from `smooth`.
    The model may leave states out, if those it keeps have the problem's names.
    """

    method: Method
    model: Problem

    def __post_init__(self) -> None:
        if not isinstance(self.model, Problem):
            raise TypeError(f"model must be an fh.Problem, not {self.model!r}")
        checks.settle(self, method=as_method(self.method))

    def build(self, problem: Problem) -> Controller:
        kept = kept_states(problem, self.model)
        return _ModelController(problem, self.method.build(self.model), self.model, kept)

    def tunable(self, problem: Problem) -> Tunable:
        widths = {name: Range(w / 10, w * 10, log=True) for name, w in self._width.items()}
        return {**self.method.tunable(self.model), **(widths if is_smoothed(self.model) else {})}

    @property
    def label(self) -> str:
        model = "smoothed model" if is_smoothed(self.model) else self.model.name
        return f"{self.method.label} on {model}"

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.method.settings, **self._width}

    def replace(self, **changes: Any) -> Self:
        if self._width and WIDTH in changes:
            width = {WIDTH: checks.positive(WIDTH, changes.pop(WIDTH))}
            changes["model"] = changes.get("model", self.model).replace(parameters=width)
        return super().replace(**changes)

    @property
    def _width(self) -> dict[str, float]:
        return {WIDTH: self.model.parameters[WIDTH]} if WIDTH in self.model.parameters else {}


def kept_states(problem: Problem, model: Problem) -> list[int]:
    """The number in `problem` of each of the model's states. Raises if it does not fit."""
    require_same_steps(problem, model, "problem")
    if (kept := places(problem, model)) is None:
        raise ValueError(
            "the model must have as many states as the problem, or some of them by name: "
            f"{model!r} does not fit {problem!r}"
        )
    return kept


class _ModelController(Controller):
    """Tells `inner` the states that the model `kept`, and holds its plans to the true bounds."""

    def __init__(
        self, problem: Problem, inner: Controller, model: Problem, kept: list[int]
    ) -> None:
        super().__init__(problem)
        self._inner, self._model = inner, model
        self._kept = None if kept == list(range(len(problem.states))) else kept
        self._wider = bool((model.low < problem.low).any() or (model.high > problem.high).any())
        self._other_values = any(
            problem.inputs[index].choice != model.inputs[index].choice for index in problem.discrete
        )

    def reset(self, seed: int | None = 0) -> None:
        self._inner.reset(seed)

    def plan(
        self,
        x: ArrayLike,
        *,
        step: int = 0,
        previous_input: ArrayLike | None = None,
        parameters: ParameterValues | None = None,
    ) -> Plan:
        # Only values given in this call pass through: the model's own may differ on purpose.
        if parameters:
            self.problem.parameters.updated(parameters)
            parameters = {n: v for n, v in parameters.items() if n in self._model.parameters}
        if self._kept:
            x = checks.vector("x", x, len(self.problem.states), "state")[self._kept]
        previous = self.problem.rest if previous_input is None else previous_input
        self._inner.deadline = self.deadline
        plan = self._inner.plan(x, step=step, previous_input=previous, parameters=parameters)
        if self._other_values:
            before = self.problem.previous(previous_input)
            rows = [before := self.problem.admissible(u, before) for u in plan.inputs]
            return dataclasses.replace(plan, inputs=np.array(rows))
        if not self._wider:
            return plan
        inside = np.clip(plan.inputs, self.problem.low, self.problem.high)
        return dataclasses.replace(plan, inputs=inside)

    def solve(self, now: Situation) -> Plan:
        given = None if now.parameters is self.problem.parameters else now.parameters
        return self.plan(
            now.state, step=now.step, previous_input=now.previous_input, parameters=given
        )
