"""Control on the wall clock: one thread applies inputs each period, and another plans ahead."""

import math
import queue
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.controller import Controller, Plan, Status
from fairhorizon.loop.adapt import as_method
from fairhorizon.loop.episode import Actuator, episode_length
from fairhorizon.loop.rig import SimulatedRig
from fairhorizon.models.problem import Problem

__all__ = ["RealtimeRun", "Rig", "SimulatedRig", "run_realtime"]

_PLANNING_SHARE = 0.8
"""The share of a period that an anytime method is told it has."""


class Rig(Protocol):
    """What hardware must offer. Both calls come from one thread, and should return at once."""

    def read(self) -> ArrayLike:
        """The present state, in the problem's order and units."""

    def write(self, u: Array, /) -> None:
        """Apply the input `u`, and hold it until the next call."""


@dataclass(frozen=True, eq=False, repr=False)
class RealtimeRun:
    """What happened on the rig. Each array has a row per step, and the states one more.

    Attributes:
        states: as they were read.
        rewards: the problem's, at those states.
        seconds: the time of each step's `plan` call; NaN for a late one.
        jitter: the seconds by which each input was written after its time.
    """

    states: Array
    inputs: Array
    rewards: Array
    seconds: Array
    statuses: NDArray[np.str_]
    jitter: Array
    discounted_return: float
    undiscounted_return: float

    @property
    def late_steps(self) -> int:
        """The steps whose plan was not ready in time."""
        return int((self.statuses == Status.LATE.value).sum())

    def __repr__(self) -> str:
        return (
            f"RealtimeRun(steps={len(self.rewards)}, discounted_return={self.discounted_return:.6g}"
            f", late_steps={self.late_steps}, worst_jitter={1e3 * self.jitter.max():.3g} ms)"
        )


def run_realtime(
    problem: Problem, method: object, rig: Rig, *, steps: int | None = None, seed: int = 0
) -> RealtimeRun:
    """Control `rig` for `steps` periods of `problem.dt`.

    While one input is held, the next is planned from the state that the model predicts for the
    end of the period. A plan that is not ready by then is "late", and the last good one carries on.
    However the run ends, by an exception or Ctrl-C too, the last input written is `rest`.
    """
    if not all(callable(getattr(rig, name, None)) for name in ("read", "write")):
        raise TypeError(f"rig must have the methods read() and write(u), but it is {rig!r}")
    if problem.dt is None:
        raise ValueError("running in real time needs the problem's dt, the period in seconds")
    steps, planner = episode_length(problem, steps), None
    try:
        controller = as_method(method).build(problem)
        # A first call may load code: keep that out of the run.
        controller.reset(seed)
        controller.plan(_read(rig, problem))
        controller.reset(seed)
        controller.deadline = _PLANNING_SHARE * problem.dt
        planner = _Planner(controller, problem.dt)
        return _apply(problem, planner, rig, steps, problem.dt)
    finally:
        rig.write(problem.rest.copy())
        if planner:
            planner.close()


class _Job(NamedTuple):
    step: int
    state: Array
    previous_input: Array
    due: float


class _Planner:
    """Plans in a daemon thread, so that a solver that hangs holds up neither the rig nor exit."""

    def __init__(self, controller: Controller, period: float) -> None:
        self._controller, self._period = controller, period
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[int, Plan, float] | BaseException]
        self._answers = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="planner", daemon=True)
        self._thread.start()

    def ask(self, job: _Job) -> None:
        self._jobs.put(job)

    def answer(self, job: _Job) -> tuple[Plan, float]:
        """Wait until `job` is due at most, for its plan and the seconds that it took."""
        while True:
            try:
                answer = self._answers.get(timeout=max(0.0, job.due - time.perf_counter()))
            except queue.Empty:
                return Plan(np.empty((0, 0)), status=Status.LATE), math.nan
            if isinstance(answer, BaseException):
                raise answer
            if answer[0] == job.step:
                return answer[1:]

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(timeout=1)

    def _work(self) -> None:
        quickest = math.inf
        while job := self._jobs.get():
            began = time.perf_counter()
            # After an overrun, starting what cannot finish would make the next plan late too.
            if began + min(quickest, self._period / 2) > job.due:
                continue
            try:
                plan = self._controller.plan(
                    job.state, step=job.step, previous_input=job.previous_input
                )
            except BaseException as error:
                self._answers.put(error)
                return
            ended = time.perf_counter()
            quickest = min(quickest, ended - began)
            if ended <= job.due:
                self._answers.put((job.step, plan, ended - began))


def _read(rig: Rig, problem: Problem) -> Array:
    return checks.vector("the state read from the rig", rig.read(), len(problem.states), "state")


def _apply(problem: Problem, planner: _Planner, rig: Rig, steps: int, period: float) -> RealtimeRun:
    actuator, equations, records = Actuator(problem), problem.equations, []
    state = _read(rig, problem)
    origin = time.perf_counter() + period
    planner.ask(job := _Job(0, state, problem.rest.copy(), origin))
    for step in range(steps):
        plan, seconds = planner.answer(job)
        previous, status, u = actuator.applied, actuator.offer(plan), actuator.advance()
        _sleep_until(job.due)
        jitter = time.perf_counter() - job.due
        rig.write(u.copy())
        state = _read(rig, problem)
        predicted, reward = problem.transition(state, u, step=step, previous_input=previous)
        records.append((state, u, reward, seconds, status.value, jitter))
        # Times count from the origin, so that the period does not drift.
        job = _Job(step + 1, predicted, u.copy(), origin + (step + 1) * period)
        if problem.terminated and equations.terminated(state, u, problem.parameters.at(step)):
            break
        if job.step < steps:
            planner.ask(job)
    _sleep_until(job.due)
    states, inputs, rewards, times, statuses, jitters = map(np.array, zip(*records, strict=True))
    return RealtimeRun(
        states=np.vstack([states, _read(rig, problem)]),
        inputs=inputs,
        rewards=rewards,
        seconds=times,
        statuses=statuses,
        jitter=jitters,
        discounted_return=float(rewards @ problem.discount ** np.arange(len(rewards))),
        undiscounted_return=float(rewards.sum()),
    )


def _sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.perf_counter()))
