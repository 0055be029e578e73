"""The closed loop: one controller, one plant, one clock."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.controller import Controller, Plan, Status
from fairhorizon.loop.adapt import as_controller, as_method, planned_inputs
from fairhorizon.loop.plant import Plant, warn_if_coarse
from fairhorizon.loop.simulation import Simulation
from fairhorizon.models.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """What happened in one run. Each array has a row per step, and the states one more.

    Attributes:
        states: the true states, in the model's coordinates and without measurement noise.
        inputs: what the loop sent to the plant.
        seconds: the time of each `plan` call.
        statuses: each plan's `Status`, as a string.
        violations: the most by which a step's input, or the state it led to, broke a constraint.
        violation: the largest of those and of the start's; 0 if none.
        model_calls: what each plan reported; NaN where it did not.
        plant_states: the plant's own states, hidden ones included.
        terminated: whether the problem's `terminated` ended the episode.
        diverged: whether the state or reward stopped being finite. That ends the episode, and
            its last reward and both returns are minus infinity.
    """

    states: Array
    inputs: Array
    rewards: Array
    seconds: Array
    statuses: NDArray[np.str_]
    violations: Array
    model_calls: Array
    plant_states: Array
    discounted_return: float
    undiscounted_return: float
    violation: float
    terminated: bool
    diverged: bool

    @property
    def failures(self) -> int:
        """The steps whose plan was not applied."""
        return int(np.isin(self.statuses, [Status.FAILED.value, Status.LATE.value]).sum())

    def __repr__(self) -> str:
        return (
            f"Episode(steps={len(self.rewards)}, discounted_return={self.discounted_return:.6g}, "
            f"undiscounted_return={self.undiscounted_return:.6g}, violation={self.violation:.3g}, "
            f"failures={self.failures}{', diverged=True' if self.diverged else ''})"
        )


class Actuator:
    """Turns plans into inputs. Where a plan is not applied, the rest of the last good one is.

    Attributes:
        applied: the latest input; `rest` before the first.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._ahead: Array = np.empty((0, len(problem.inputs)))
        self.applied = problem.rest

    def offer(self, plan: Plan) -> Status:
        """Take up `plan` for this step if it can be applied, and return its status."""
        if not isinstance(plan, Plan):
            raise TypeError(f"a Controller must return an fh.Plan, not {plan!r}")
        if not (status := Status(plan.status)).applied:
            return status
        inputs = planned_inputs(plan.inputs, self._problem)
        if not np.isfinite(inputs).all():
            return Status.FAILED
        self._ahead = inputs
        return status

    def advance(self) -> Array:
        """The input for this step, within its bounds and `max_change`."""
        wanted = self._ahead[0] if len(self._ahead) else self._problem.rest
        self._ahead = self._ahead[1:]
        self.applied = self._problem.admissible(wanted, self.applied)
        return self.applied


def simulate(
    problem: Problem,
    method: object,
    *,
    start: ArrayLike | None = None,
    steps: int | None = None,
    seed: int = 0,
    plant: Plant | Problem | None = None,
) -> Episode:
    """Build `method` for `problem` and run one episode, in this process.

    Args:
        method: a `Method`, your own object with `build`, or a function from state to input.
        start: the first state; by default the problem's, as is `steps`.
        seed: with `start`, it fixes the controller's random numbers and the plant's noise.
        plant: the true system, where it differs from the model. Its reward is the one scored.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be an fh.Problem, not {problem!r}")
    # Mistakes in the arguments should not wait for a build that may take minutes.
    episode_length(problem, steps)
    Simulation(problem, plant, start, checks.count("seed", seed, 0))
    warn_if_coarse(problem, plant)
    controller = as_method(method).build(problem)
    return run_episode(problem, controller, start=start, steps=steps, seed=seed, plant=plant)


def run_episode(
    problem: Problem,
    controller: Controller,
    *,
    start: ArrayLike | None = None,
    steps: int | None = None,
    seed: int = 0,
    plant: Plant | Problem | None = None,
    deadline: float | None = None,
) -> Episode:
    """Reset a built `controller` and run one episode, as `simulate` does.

    With a `deadline`, in seconds, a plan that takes longer is "late" and is not applied.
    """
    steps, seed = episode_length(problem, steps), checks.count("seed", seed, 0)
    controller = as_controller(controller, problem)
    simulation = Simulation(problem, plant, start, seed)
    before = controller.deadline
    if deadline is not None:
        controller.deadline = checks.positive("deadline", deadline)
    try:
        controller.reset(simulation.method_seed)
        return _loop(problem, controller, simulation, steps, deadline or np.inf)
    finally:
        controller.deadline = before


def episode_length(problem: Problem, steps: int | None) -> int:
    """A checked number of steps; the problem's if it is not given."""
    steps = problem.steps if steps is None else checks.count("steps", steps)
    size = 8 * steps * (2 * len(problem.states) + len(problem.inputs) + 16)
    checks.fits_memory(f"an episode of {steps:,} steps", size, "run fewer steps")
    return steps


def _loop(
    problem: Problem, controller: Controller, simulation: Simulation, steps: int, deadline: float
) -> Episode:
    actuator = Actuator(problem)
    states = np.empty((steps + 1, len(problem.states)))
    plant_states = np.empty((steps + 1, simulation.plant_state.size))
    inputs, numbers = np.empty((steps, len(problem.inputs))), np.empty((steps, 4))
    states[0], plant_states[0] = simulation.state, simulation.plant_state
    statuses = []
    for step in range(steps):
        x, previous = simulation.measure(), actuator.applied.copy()
        began = time.perf_counter()
        plan = controller.plan(x, step=step, previous_input=previous)
        seconds = time.perf_counter() - began
        statuses.append((Status.LATE if seconds > deadline else actuator.offer(plan)).value)
        inputs[step] = actuator.advance()
        outcome = simulation.advance(actuator.applied)
        states[step + 1], plant_states[step + 1] = simulation.state, simulation.plant_state
        numbers[step] = outcome.reward, outcome.violation, seconds, plan.model_calls
        if outcome.terminated or outcome.diverged:
            break
    done = len(statuses)
    rewards, violations, times, model_calls = numbers[:done].T.copy()
    return Episode(
        states=states[: done + 1],
        inputs=inputs[:done],
        rewards=rewards,
        seconds=times,
        statuses=np.array(statuses),
        violations=violations,
        model_calls=model_calls,
        plant_states=plant_states[: done + 1],
        discounted_return=_total(rewards, problem.discount),
        undiscounted_return=_total(rewards, 1.0),
        violation=max(simulation.start_violation, float(violations.max())),
        terminated=outcome.terminated,
        diverged=outcome.diverged,
    )


def _total(rewards: Array, discount: float) -> float:
    if rewards[-1] == -np.inf:  # Its weight may have underflowed to 0, and the product be NaN.
        return -np.inf
    with np.errstate(over="ignore"):
        return float(rewards @ discount ** np.arange(len(rewards)))
