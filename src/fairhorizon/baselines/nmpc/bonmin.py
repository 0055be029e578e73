"""Bonmin: branch and bound over the discrete inputs, with IPOPT at each node.

The program is that of `solvers/sqp/program.py`. An input with the values v_0 < v_1 < ... is

    u = v_0 + sum_j b_j (v_j - v_{j-1}),    b_j in {0, 1},    b_1 >= b_2 >= ...

The answer is the global optimum where the relaxed program is convex. Elsewhere a node's bound is
only a local optimum, and a better sequence may be cut off.
"""

import io
import math
from contextlib import redirect_stdout
from itertools import pairwise

import casadi as ca
import numpy as np

from fairhorizon.controller import Plan, Situation, Status
from fairhorizon.memory import CompiledController
from fairhorizon.models.equations import short_way
from fairhorizon.models.graphs.kinks import split_hinges
from fairhorizon.models.problem import Problem
from fairhorizon.models.stage import TERMINAL_SHARE
from fairhorizon.models.tracing import Expression
from fairhorizon.solvers.size import require_moderate_size
from fairhorizon.solvers.sqp.program import PRICE
from fairhorizon.solvers.sqp.solver import Settings

_MOST_NODES = 20_000  # some minutes; a plan that needs more is "unconverged"
_COST_SIZE = 100.0  # Bonmin ignores gains under 1e-5, whatever the size of the cost.


class Bonmin(CompiledController):
    """From CasADi's wheel. It starts afresh for each plan, and cannot be interrupted."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem)
        require_moderate_size(problem)
        self._horizon = settings.horizon
        start = ca.SX.sym("start", len(problem.states) + len(problem.inputs))
        forecast = ca.SX.sym("forecast", problem.parameters.size, settings.horizon + 1)
        program = _Program(problem, start)
        for step in range(settings.horizon):
            last = settings.discount if step == settings.horizon - 1 else 0
            program.add_step(
                forecast[:, step], forecast[:, step + 1], settings.discount**step, last
            )
        variables, low, high, discrete, guess = zip(*program.variables, strict=True)
        rows, floors = zip(*program.rows, strict=True)
        nlp = {"x": ca.vertcat(*variables), "p": ca.veccat(start, forecast)}
        nlp |= {"f": _COST_SIZE * program.cost, "g": ca.vertcat(*rows)}
        quiet = dict.fromkeys(("print_level", "bb_log_level", "nlp_log_level"), 0) | {"sb": "yes"}
        own = quiet | {"node_limit": _MOST_NODES, "nlp_failure_behavior": "fathom"}
        options = dict.fromkeys(("print_time", "error_on_fail", "show_eval_warnings"), False)
        options |= dict.fromkeys(("calc_lam_x", "calc_lam_p", "calc_multipliers"), False)
        self._solve = ca.nlpsol(
            "nmpc", "bonmin", nlp, {**options, "discrete": discrete, "bonmin": own}
        )
        self._bounds = {"lbx": low, "ubx": high, "lbg": floors, "ubg": 0}
        self._guess = ca.Function("guess", [start], [ca.vertcat(*guess)])
        self._inputs = ca.Function("inputs", [nlp["x"]], [ca.horzcat(*program.inputs).T])

    def solve(self, now: Situation) -> Plan:
        start = np.r_[now.state, now.previous_input]
        forecast = now.parameters.forecast(now.step, self._horizon + 1)
        given = np.r_[start, forecast.ravel()]
        failure = Plan(now.previous_input[None], status=Status.FAILED)
        try:
            with redirect_stdout(io.StringIO()):  # It logs its nodes, whatever its options say.
                found = self._solve(x0=self._guess(start), p=given, **self._bounds)
        except RuntimeError:  # Bonmin throws where the model is undefined at its first point.
            return failure
        inputs = self._inputs(found["x"]).full()
        if not (np.isfinite(inputs).all() and float(found["f"]) < 1e50):  # It found no sequence.
            return failure
        return Plan(
            inputs, status=Status.OK if self._solve.stats()["success"] else Status.UNCONVERGED
        )


class _Program:
    """The program, built a step at a time. Variables and rows are divided by their sizes.

    Attributes:
        variables: for each, its symbol, its bounds, whether it is binary, and its first guess.
        rows: each is at most 0, and at least the number beside it.
    """

    def __init__(self, problem: Problem, start: Expression) -> None:
        self._problem, count = problem, len(problem.states)
        self._start = self._x = start[:count]
        self._first = self._previous = start[count:]
        self._state_sizes = np.ptp(problem.scales.states, axis=0) / 2
        self._input_sizes = np.ptp(problem.scales.inputs, axis=0) / 2
        self.variables: list[tuple[Expression, float, float, bool, Expression]] = []
        self.rows: list[tuple[Expression, float]] = []
        self.inputs: list[Expression] = []
        self.cost: Expression = 0

    def add_step(self, p: Expression, next_p: Expression, weight: float, onward: float) -> None:
        """A step whose cost has this `weight`. The last has `onward`, the discount to its end."""
        problem, x, previous = self._problem, self._x, self._previous
        u = ca.vertcat(*map(self._input, range(len(problem.inputs))))
        guesses = zip(self._state_sizes, ca.vertsplit(self._start), strict=True)
        following = ca.vertcat(*(size * self._variable(guess=at / size) for size, at in guesses))
        moved = problem.stage.settle(problem.equations.advance(x, u, p))
        gaps = short_way(problem.states, following - moved) / self._state_sizes
        self.rows += [(gap, 0) for gap in ca.vertsplit(gaps)]

        step = problem.stage.judge(x, u, previous, p, following, next_p, problem.weights)
        reward = step.reward + (onward * step.terminal_reward if onward else 0)
        smooth, hinges = split_hinges(-reward, ca.vertcat(*(each[0] for each in self.variables)))
        size = problem.scales.reward
        self.cost += weight * (smooth / size + sum(self._slack(hinge / size) for hinge in hinges))
        self.cost += PRICE * self._slack(ca.vertcat(step.margins, step.guards))
        if onward:
            excess = sum(map(self._slack, ca.vertsplit(step.terminal_margins)))
            self.cost += PRICE * TERMINAL_SHARE * excess
        self.inputs.append(u)
        self._x, self._previous = following, u

    def _input(self, index: int) -> Expression:
        channel, size = self._problem.inputs[index], self._input_sizes[index]
        if channel.values:
            bits = [self._variable(0, 1, binary=True) for _ in channel.values[1:]]
            self.rows += [(above - below, -math.inf) for below, above in pairwise(bits)]
            u = channel.low + ca.dot(ca.vertcat(*bits), np.diff(channel.values))
        else:
            guess = self._first[index] / size
            u = size * self._variable(channel.low / size, channel.high / size, guess=guess)
        if change := channel.max_change:
            # Only the caller's previous input can be so far out that no bound is in reach.
            previous = self._previous[index]
            if not self.inputs:
                previous = ca.fmin(ca.fmax(previous, channel.low - change), channel.high + change)
            self.rows += [((sign * (u - previous) - change) / size, -math.inf) for sign in (-1, 1)]
        return u

    def _slack(self, rows: Expression) -> Expression:
        """A variable that is at least 0 and all of `rows`."""
        if not rows.numel():
            return 0
        slack = self._variable(0)
        self.rows += [(row - slack, -math.inf) for row in ca.vertsplit(rows)]
        return slack

    def _variable(
        self,
        low: float = -math.inf,
        high: float = math.inf,
        *,
        binary: bool = False,
        guess: Expression = 0,
    ) -> Expression:
        self.variables.append((symbol := ca.SX.sym("variable"), low, high, binary, guess))
        return symbol
