"""A stand-in for hardware: a plant that runs on the wall clock."""

import math
import time

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.loop.plant import deviations
from fairhorizon.models.equations import runge_kutta
from fairhorizon.models.problem import Problem


class SimulatedRig:
    """`problem` as a rig. It waits at `start` until the first `write`, and runs from then on.

    An `ode` is integrated over the time that really passed, so that an input written late acts
    late. A discrete plant takes its step in the middle of each period.

    Args:
        measurement_noise: the standard deviation added to each state that is read.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        start: ArrayLike | None = None,
        measurement_noise: ArrayLike = 0.0,
        seed: int = 0,
    ) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"SimulatedRig needs an fh.Problem, not {problem!r}")
        if problem.dt is None:
            raise ValueError("running in real time needs the problem's dt, the period in seconds")
        size = len(problem.states)
        start = problem.start if start is None else start
        self._problem, self._period, self._move = problem, problem.dt, _mover(problem)
        self._state, self._input = checks.vector("start", start, size, "state"), problem.rest
        self._noise = deviations("measurement_noise", measurement_noise, size)
        self._random = np.random.default_rng(seed)
        self._origin: float | None = None
        self._elapsed = 0.0

    def read(self) -> Array:
        """The present state."""
        self._catch_up()
        seen: Array = self._state + self._noise * self._random.standard_normal(self._state.size)
        return seen

    def write(self, u: ArrayLike) -> None:
        """Apply `u`, within its bounds, from now on."""
        problem = self._problem
        self._catch_up()
        if self._origin is None:
            self._origin = time.perf_counter()
        wanted = checks.vector("u", u, len(problem.inputs), "input")
        self._input = np.clip(wanted, problem.low, problem.high)

    def _catch_up(self) -> None:
        if self._origin is None:
            return
        then, now = self._elapsed, time.perf_counter() - self._origin
        if self._problem.ode is None:
            moments = np.arange(round(then / self._period), round(now / self._period)) + 0.5
            duration = self._period
        else:
            count = max(1, math.ceil((now - then) / self._period * self._problem.substeps))
            duration = (now - then) / count
            moments = (then + duration * (np.arange(count) + 0.5)) / self._period
        for moment in moments:
            p = self._problem.parameters.at(int(moment))
            self._state = self._move(self._state, self._input, p, duration).full().reshape(-1)
        self._elapsed = now


def _mover(problem: Problem) -> ca.Function:
    """(x, u, p, duration) -> the state after one RK4 substep, or after one discrete step."""
    equations, rate = problem.equations, problem.equations.rate
    (x, u, p), duration = equations.advance.sx_in(), ca.SX.sym("duration")
    if rate is None:
        moved = equations.advance(x, u, p)
    else:
        moved = runge_kutta(lambda at: rate(at, u, p), x, duration, 1)
    return ca.Function("move", [x, u, p, duration], [equations.saturate(equations.wrap(moved))])
