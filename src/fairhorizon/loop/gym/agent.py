"""A policy that was trained in an `Environment`, as a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairhorizon.controller import Controller, Method, Plan, Situation, Status, Unsupported
from fairhorizon.loop.gym.interface import Interface, shape_of
from fairhorizon.models.problem import Problem
from fairhorizon.wrappers.own import planned_inputs


@dataclass(frozen=True, eq=False)
class Agent(Method):
    """`policy`, from an observation to an action, behind the `interface` that it was trained on."""

    policy: Callable[[Any], Any]
    interface: Interface
    training_seconds: float

    def build(self, problem: Problem) -> Controller:
        for name, own in shape_of(problem).items():
            trained = self.interface.shape[name]
            if own != trained:
                raise Unsupported(
                    f"the policy was trained with the {name} {trained}, and {problem.name!r} has "
                    f"{own}: train it on this problem"
                )
        return _AgentController(self.model_for(problem), self.policy, self.interface)

    @property
    def settings(self) -> dict[str, Any]:
        return {}


class _AgentController(Controller):
    def __init__(
        self, problem: Problem, policy: Callable[[Any], Any], interface: Interface
    ) -> None:
        super().__init__(problem, delay=0)  # It sees the inputs in transit, and no prediction.
        self._policy, self._interface = policy, interface
        self._sent, self._step = np.tile(problem.rest, (interface.depth, 1)), -1

    def reset(self, seed: int | None = 0) -> None:
        super().reset(seed)
        self._sent[:], self._step = self.problem.rest, -1
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def solve(self, now: Situation) -> Plan:
        if now.present is not None:
            raise ValueError(
                "the policy was trained on the present state and the inputs in transit, so it "
                "cannot run inside a wrapper that predicts across the delay"
            )
        # The last input was held over any steps that a loop in real time has skipped.
        passed = now.steps_since(self._step)
        kept = max(len(self._sent) - passed, 0)
        self._sent[:kept] = self._sent[passed:]
        self._sent[kept:], self._step = now.previous_input, now.step
        observation = self._interface.observation(
            now.state, self._sent, now.locked, now.step, now.parameters
        )
        inputs = self._interface.input(planned_inputs(self._policy(observation), self.problem))
        return Plan(inputs, status=Status.OK if np.isfinite(inputs).all() else Status.FAILED)
