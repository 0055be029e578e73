"""Gymnasium both ways: a problem as an environment, and a controller as a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.controller import Controller
from fairhorizon.loop.closed_loop import Feedback, Transition, closed_loop
from fairhorizon.loop.plants.plant import Plant, as_plant, warn_if_coarse
from fairhorizon.loop.plants.simulation import Simulation
from fairhorizon.models.problem import Problem

try:
    import gymnasium
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fh.gym needs Gymnasium: run `pip install gymnasium`") from error


class Environment(gymnasium.Env[Array, Array]):
    """A problem as an environment: the observation is its state, and the action its input.

    An episode is truncated after `problem.steps`. `reset(options={"start": x})` chooses the first
    state. `info` has the step's "violation", "failed", and "diverged": that terminates the episode
    with a reward of minus infinity and the last finite observation.

    The action space is a box. A discrete input takes the value that is nearest to its action.

    Args:
        plant: the true system, where it differs from the problem.
        random_start: draw each start uniformly from the states' regions.
    """

    def __init__(
        self, problem: Problem, *, plant: Plant | Problem | None = None, random_start: bool = False
    ) -> None:
        self.problem, self._plant = problem, as_plant(problem if plant is None else plant)
        if random_start and (free := [s.name for s in problem.states if not s.region]):
            raise ValueError(f"random_start needs a span for the state {free[0]!r}")
        self._regions = np.array([s.region for s in problem.states]).T if random_start else None
        self._plant.view(problem)
        warn_if_coarse(problem, plant)
        self.action_space = gymnasium.spaces.Box(problem.low, problem.high, dtype=np.float64)
        # Another plant, or a noisy sensor, can give any value.
        bounds = [(plant is None and (s.periodic or s.saturate)) or _ANY for s in problem.states]
        low, high = np.array(bounds).T
        self.observation_space = gymnasium.spaces.Box(
            np.minimum(low, problem.start), np.maximum(high, problem.start), dtype=np.float64
        )
        self._simulation: Simulation | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        start = (options or {}).get("start")
        if start is None and self._regions is not None:
            start = self.np_random.uniform(*self._regions)
        noise_seed = int(self.np_random.integers(2**63)) if seed is None else seed
        self._simulation = Simulation(self.problem, self._plant, start, noise_seed)
        self._step, self._applied, self._seen = 0, self.problem.rest, self._simulation.measure()
        return self._seen.copy(), _info(self._simulation.start)

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._simulation is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        wanted = checks.vector("action", action, len(self.problem.inputs), "input")
        self._applied = self.problem.admissible(wanted, self._applied)
        step = self._simulation.advance(self._applied)
        self._step += 1
        if not step.diverged:
            self._seen = self._simulation.measure()
        ended, truncated = step.terminated or step.diverged, self._step >= self.problem.steps
        return self._seen.copy(), step.reward, ended, truncated, _info(step)


def _info(step: Transition) -> dict[str, Any]:
    return {"violation": step.violation, "failed": step.failed, "diverged": step.diverged}


_ANY = (-np.inf, np.inf)


class Policy(Feedback):
    """A built controller as a function from observation to action. Reset it with the environment.

    Args:
        to_state: observation -> the state of the controller's problem, where the two differ.

    Attributes:
        statuses: of each plan since the last reset. Failed plans are treated as `simulate` does.
    """

    def __init__(
        self, controller: Controller, to_state: Callable[[Any], ArrayLike] | None = None
    ) -> None:
        if not isinstance(controller, Controller):
            raise TypeError(
                f"Policy needs a controller, such as method.build(problem), not {controller!r}"
            )
        super().__init__(controller.problem, controller)
        self._to_state = to_state
        self.reset()

    def __call__(self, observation: Any) -> Array:
        x = self._to_state(observation) if self._to_state else observation
        if np.size(x) != len(self.controller.problem.states):
            raise ValueError(
                f"the observation gives {np.size(x)} values for {self.controller.problem!r}: "
                "give Policy a to_state that returns one for each state"
            )
        return super().__call__(x)


def episode_return(environment: gymnasium.Env[Any, Any], policy: Policy, seed: int = 0) -> float:
    """Reset both with `seed`, run until the environment ends the episode, and sum the rewards."""
    plant = _EnvironmentPlant(environment, seed)
    policy.reset(seed)
    return sum(step.reward for step in closed_loop(policy, plant))


class _EnvironmentPlant:
    """One episode of an environment, as a `TruePlant` of which only observations are known."""

    def __init__(self, environment: gymnasium.Env[Any, Any], seed: int) -> None:
        self._environment = environment
        self._observation, _ = environment.reset(seed=seed)

    def measure(self) -> Any:
        return self._observation

    def advance(self, u: Array) -> Transition:
        space = self._environment.action_space  # A `Discrete` one takes a number, not a vector.
        action = u.astype(space.dtype).reshape(space.shape or ())[()]
        seen, reward, terminated, truncated, _ = self._environment.step(action)
        self._observation = seen
        return Transition(seen, seen, float(reward), terminated=terminated or truncated)


def pendulum_state(observation: Any) -> ArrayLike:
    """The `to_state` from Pendulum-v1's (cos, sin, speed) to `gym_pendulum`'s (angle, speed)."""
    cos, sin, speed = np.asarray(observation, dtype=np.float64)
    return [np.arctan2(sin, cos), speed]
