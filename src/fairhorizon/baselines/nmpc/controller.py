"""One NMPC step: guess, solve, fall back if need be, and say truthfully how it went."""

import math
import time

import numpy as np

from fairhorizon.baselines.nmpc.program import Program
from fairhorizon.baselines.nmpc.rollout import Outcome, Rollout
from fairhorizon.baselines.nmpc.scales import scales
from fairhorizon.baselines.nmpc.solver import Settings, Solution, Solver
from fairhorizon.checks import Array
from fairhorizon.controller import FEASIBLE, Controller, Plan, Situation, Status
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.columns import remembered

_CANDIDATES = 8
"""How many sequences are simulated for each first guess that is solved."""
_KNOT = 8
_FAR = 1.0


class Shooting(Controller):
    """Keeps the last solution as a path: a row for each stage, of its node and input."""

    def __init__(self, problem: Problem, horizon: int, discount: float, settings: Settings) -> None:
        super().__init__(problem)
        self._horizon, self._settings = horizon, settings
        self._sizes = scales(problem)
        self._solvers = [
            Solver(Program(problem, self._sizes, horizon, discount, soft), settings)
            for soft in (False, True)[: 1 + problem.constrained]
        ]
        self._rollout = Rollout(problem, horizon, discount)
        states = len(problem.states)
        self._in_node = np.array([*range(states), *(states + i for i in remembered(problem))])
        self._periods = [
            (index, state.periodic[1] - state.periodic[0])
            for index, state in enumerate(problem.states)
            if state.periodic
        ]
        self._parameters = problem.parameters
        self._candidates = _candidates(problem, horizon, _CANDIDATES * settings.guesses)
        self.reset()

    def reset(self, seed: int | None = 0) -> None:
        self._path: Array | None = None
        self._step = 0
        self._infeasible = False
        for solver in self._solvers:
            solver.reset()

    def solve(self, now: Situation) -> Plan:
        self._due = math.inf if self.deadline is None else time.perf_counter() + self.deadline
        self._load(now)
        result = None
        if self._path is not None:
            result = self._improve(self._shifted(self._path, now.step - self._step))
        if result is None:
            result = self._start()
        if result is None:
            self.reset()
            resting = self._rollout(self.problem.rest)
            return Plan(resting.inputs, status=Status.FAILED)
        solution, outcome = result
        status = _status(solution, outcome)
        self._path, self._step = solution.path, now.step
        self._infeasible = status is Status.INFEASIBLE and solution.slack > FEASIBLE
        value = outcome.value if math.isfinite(outcome.value) else None
        return Plan(outcome.inputs, value, status=status)

    def _load(self, now: Situation) -> None:
        states = len(now.state)
        self._rollout.origin[:states] = now.state
        self._rollout.origin[states:] = now.previous_input
        if now.parameters.signals or now.parameters is not self._parameters:
            self._parameters = now.parameters
            forecast = now.parameters.forecast(now.step, self._horizon + 1)
            self._rollout.parameters[:] = forecast
            for solver in self._solvers:
                solver.program.data[:, : forecast.shape[1]] = forecast

    def _improve(self, guess: Array) -> tuple[Solution, Outcome] | None:
        """Solve with hard constraints, then with slack if they were not met. None on failure."""
        found = []
        # Proving a program infeasible is slow, so do not do it again at each step of a recovery.
        for solver in self._solvers[self._infeasible :]:
            solver.clock.start(self._due)
            solution = solver.solve(guess)
            if solution.residual == math.inf:
                continue
            outcome = self._simulate(solution.path)
            if solution.converged and (solver.program.soft or outcome.first_violation <= FEASIBLE):
                return solution, outcome
            if math.isfinite(outcome.value):
                found.append((solution, outcome))
                if outcome.violation <= FEASIBLE or time.perf_counter() > self._due:
                    break
        if not found:
            return None
        solution, outcome = min(found, key=lambda pair: pair[1].rank)
        # An unfinished solve can be worse than where it began.
        if not self._settings.real_time and (began := self._simulate(guess)).rank < outcome.rank:
            return solution._replace(path=guess), began
        if solution.residual > _FAR:
            return solution._replace(path=self._through(outcome)), outcome
        return solution, outcome

    def _simulate(self, path: Array) -> Outcome:
        return self._rollout(path[:-1, len(self._in_node) :])

    def _shifted(self, path: Array, steps: int) -> Array:
        """The last solution, moved on to the present."""
        steps = min(max(steps, 1), self._horizon)
        guess = np.empty_like(path)
        guess[:-steps], guess[-steps:] = path[steps:], path[-1]
        node = self._rollout.origin[self._in_node]
        for index, period in self._periods:
            if turns := round((node[index] - guess[0, index]) / period):
                guess[:, index] += turns * period
        guess[0, : len(node)] = node
        return guess

    def _start(self) -> tuple[Solution, Outcome] | None:
        """With no plan to go on, solve from the most promising of some varied input sequences."""
        guesses, previous = self._settings.guesses, self._rollout.origin[len(self.problem.states) :]
        # The nudge is there because an exact equilibrium is a stationary point.
        held = previous + 0.01 * (self._candidates[0] - self._candidates[1])
        varied = sorted(map(self._rollout, self._candidates), key=lambda outcome: outcome.rank)
        found = []
        for outcome in [self._rollout(held), *varied][:guesses]:
            began = time.perf_counter()
            self.reset()
            if result := self._improve(self._through(outcome)):
                found.append(result)
            if found and 2 * time.perf_counter() - began > self._due:
                break
        self.reset()
        return min(found, key=lambda pair: pair[1].rank, default=None)

    def _through(self, best: Outcome) -> Array:
        """The path of a rollout."""
        origin = self._rollout.origin
        visited = np.vstack([origin, np.hstack([best.states, best.inputs])])
        for index, period in self._periods:
            visited[:, index] = np.unwrap(visited[:, index], period=period)
        nodes = visited[:, self._in_node]
        # An unstable plant runs away in open loop. Staying put is then the better guess.
        if not (np.abs(nodes - nodes[0]) < 10 * self._sizes.variables[: nodes.shape[1]]).all():
            nodes[:] = nodes[0]
        return np.hstack([nodes, np.vstack([best.inputs, best.inputs[-1]])])


def _status(solution: Solution, outcome: Outcome) -> Status:
    if not solution.converged:
        return Status.INFEASIBLE if outcome.violation > FEASIBLE else Status.UNCONVERGED
    # The far end of a rollout magnifies the solver's tolerance, so it counts only with slack.
    slack = solution.slack > 0 and outcome.violation > FEASIBLE
    return Status.INFEASIBLE if slack or outcome.first_violation > FEASIBLE else Status.OK


def _candidates(problem: Problem, horizon: int, count: int) -> Array:
    """Piecewise linear sequences in opposite pairs, the same in every run."""
    inputs, knots = len(problem.inputs), np.arange(0, horizon + _KNOT, _KNOT)
    random = np.random.default_rng(0)
    shares = random.uniform(-1, 1, (count // 2, inputs, len(knots)))
    lines = np.apply_along_axis(lambda at: np.interp(np.arange(horizon), knots, at), 2, shares)
    pairs = np.stack([lines, -lines], axis=1).reshape(count, inputs, horizon).transpose(0, 2, 1)
    return np.ascontiguousarray(problem.low + (1 + pairs) / 2 * (problem.high - problem.low))
