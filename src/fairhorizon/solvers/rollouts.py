"""A compiled problem, as compiled search loops see it."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.codegen import build, emit
from fairhorizon.codegen.kernel import Kernel, tables
from fairhorizon.codegen.progress import reporting
from fairhorizon.codegen.searches.calls import evaluate, read_clock
from fairhorizon.codegen.searches.jit import inline, jit
from fairhorizon.controller import Plan, Situation, Status
from fairhorizon.models.problem import Problem
from fairhorizon.models.stage import FEASIBLE
from fairhorizon.solvers.columns import (
    ABSENT,
    STATE,
    WEIGHT,
    carrying,
    context_rows,
    decoding,
    layout,
)

CHUNK = 48
"""Rollouts that advance together: enough to fill the lanes, and few enough to stay in cache."""

# A search stops this long before its deadline, which leaves time to finish and to answer.
_DEADLINE_SHARE, _DEADLINE_SECONDS = 0.1, 30e-6


class Model(NamedTuple):
    """What a compiled loop needs for one `plan` call.

    Attributes:
        address, decoder: of the kernels `columns.carrying` and `columns.decoding`.
        root: the column at which every rollout starts.
        contexts: a row for each step; the last one holds on.
        previous: the input that was applied last.
        scratch: the decoder's three tables.
        score, violation: those rows of `columns.Layout`.
        low, high: the declared range of the reward; infinite if there is none.
        stop: its one element is when to stop, by the `clock` at this address.
    """

    address: int
    decoder: int
    root: Array
    contexts: Array
    previous: Array
    scratch: Array
    score: int
    violation: int
    low: float
    high: float
    clock: int
    stop: Array


class Simulator:
    """Compiles a problem, and places its `Model` at each state to plan from.

    Args:
        graphs: of the model's two kernels, for a search whose sequences are not of actions.
    """

    def __init__(
        self,
        problem: Problem,
        discount: float,
        horizon: int,
        graphs: Sequence[Callable[[Problem], ca.Function]] = (carrying, decoding),
    ) -> None:
        self.problem, self.discount, self.horizon = problem, discount, horizon
        self._kernels = [kernel_of(problem, graph) for graph in graphs]
        self._remembered = problem.stage.remembered
        self._states = slice(STATE, STATE + len(problem.states))
        rows = layout(problem)
        root = np.zeros(rows.rows)
        root[WEIGHT] = 1
        self.model = Model(
            self._kernels[0].address,
            self._kernels[1].address,
            root,
            self._contexts(Situation(problem.start, 0, problem.rest, problem.parameters)),
            problem.rest.copy(),
            tables(3, len(problem.inputs), 1),
            rows.score,
            rows.violation,
            *(problem.reward_bounds or (-math.inf, math.inf)),
            ctypes.cast(_clock(), ctypes.c_void_p).value or 0,
            np.array([math.inf]),
        )

    def place(self, now: Situation, deadline: float | None) -> Model:
        """The model at `now`, which stops in time for a `deadline` in seconds from this call."""
        model = self.model
        if deadline is None:
            model.stop[0] = math.inf
        else:
            model.stop[0] = _clock()() + (1 - _DEADLINE_SHARE) * deadline - _DEADLINE_SECONDS
        model.root[self._states] = now.state
        if kept := self._remembered:
            model.previous[:] = now.previous_input
            model.root[self._states.stop :][: len(kept)] = now.previous_input[kept]
        if now.parameters.signals or now.parameters is not self.problem.parameters:
            return model._replace(contexts=self._contexts(now))
        return model

    def _contexts(self, now: Situation) -> Array:
        previewed = any(signal.preview for signal in now.parameters.signals.values())
        forecast = now.parameters.forecast(now.step, (self.horizon if previewed else 1) + 1)
        return context_rows(self.problem, self.discount, forecast)

    def answer(
        self,
        inputs: Array,
        value: float,
        violation: float,
        calls: int,
        certificate: float | None = None,
    ) -> Plan:
        """The plan for a rollout's outcome. It has failed if no rollout stayed finite."""
        if value == -math.inf:
            held = self.problem.admissible(self.problem.rest, self.model.previous)
            return Plan(held[None], None, calls, Status.FAILED)
        status = Status.INFEASIBLE if violation > FEASIBLE else Status.OK
        return Plan(inputs, value, calls, status, certificate)


@lru_cache(maxsize=64)
def kernel_of(problem: Problem, graph: Callable[[Problem], ca.Function]) -> Kernel:
    """`graph(problem)` compiled. Remembered, since a study builds many controllers of a problem."""
    with reporting(f"Compiling {problem.name!r} for a search"):
        return Kernel(graph(problem))


@cache
def _clock() -> Any:
    library = ctypes.CDLL(str(build.library(emit.header("clock.h"))))
    return ctypes.CFUNCTYPE(ctypes.c_double)(("fh_now", library))


@inline
def time_left(model: Model) -> float:
    """Seconds until the search must stop; infinite, at no cost, if there is no deadline."""
    stop: float = model.stop[0]
    return stop if stop == math.inf else stop - read_clock(model.clock)


@inline
def load_context(model: Model, step: int, contexts: Array, lane: int) -> None:
    """Write the context of `step` into one column of the table `contexts`."""
    row = min(step, len(model.contexts) - 1)
    for index in range(model.contexts.shape[1]):
        contexts[index, lane] = model.contexts[row, index]


@inline
def outcome(model: Model, columns: Array, column: int) -> tuple[float, float]:
    """The value, with the terminal reward, and the violation of the rollout in a column."""
    value = columns[model.score, column]
    if value == -math.inf:
        return value, math.inf
    return value, columns[model.violation, column] if model.violation != ABSENT else 0.0


@jit
def decode(model: Model, sequence: Array) -> None:
    """Turn a sequence (steps, inputs) of actions into the inputs that they stand for."""
    previous, action, applied = model.scratch[0], model.scratch[1], model.scratch[2]
    for step in range(len(sequence)):
        for index in range(sequence.shape[1]):
            previous[index, 0] = sequence[step - 1, index] if step else model.previous[index]
            action[index, 0] = sequence[step, index]
        evaluate(model.decoder, 1, (previous, action, applied))
        for index in range(sequence.shape[1]):
            sequence[step, index] = applied[index, 0]
