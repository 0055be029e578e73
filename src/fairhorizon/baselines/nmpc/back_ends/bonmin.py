"""Bonmin: branch and bound over the discrete inputs of the soft program, with IPOPT at each node.

The answer is the global optimum where the relaxed program is convex. Elsewhere a node's bound is
only a local optimum, and a better sequence may be cut off.
"""

import io
from contextlib import redirect_stdout
from dataclasses import replace

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.back_ends.transcription import Transcription, parameter_values
from fairhorizon.checks import Array
from fairhorizon.controller import Plan, Situation, Status
from fairhorizon.memory import CompiledController
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression
from fairhorizon.solvers.horizon import NO_END
from fairhorizon.solvers.sqp.solver import Settings

_COST_SIZE = 100.0  # Bonmin ignores gains under 1e-5, whatever the size of the cost.
_OPTIONS = {
    "print_time": False,
    "error_on_fail": False,
    "show_eval_warnings": False,
    "calc_lam_x": False,
    "calc_lam_p": False,
    "calc_multipliers": False,
    "bonmin": {
        "print_level": 0,
        "bb_log_level": 0,
        "nlp_log_level": 0,
        "sb": "yes",
        "node_limit": 20_000,  # some minutes; a plan that needs more is "unconverged"
        "nlp_failure_behavior": "fathom",
    },
}


class _MinimumTimes:
    """`min_on` and `min_off` as linear rows, on the first bit of an input: 1 where it is on.

    A switch into a mode at step k holds at each step j within its time: m_k - m_(k-1) - m_j <= 0.
    """

    def __init__(self, problem: Problem, program: Transcription) -> None:
        self.previous = ca.SX.sym("previous", len(problem.inputs))
        self.rows: list[Expression] = []
        self._last_steps: list[int] = []  # each row's j
        self._bits: dict[int, list[int]] = {}  # an input's variable at each step
        self._choices, self._bounds = problem.stage.choices, program.bounds()
        names = [entry.name for entry in program.variables]
        for index in problem.stage.timed:
            choice = self._choices[index]
            self._bits[index] = [n for n, name in enumerate(names) if name == f"bit {index} 1"]
            on = ca.vertcat(choice.is_on(self.previous[index]), program.x[self._bits[index]])
            for mode, least in ((on, choice.min_on), (1 - on, choice.min_off)):
                for k in range(program.horizon):
                    for j in range(k + 1, min(k + least, program.horizon)):
                        self.rows.append(mode[k + 1] - mode[k] - mode[j + 1])
                        self._last_steps.append(j)

    def bounds(self, now: Situation) -> dict[str, Array]:
        """The program's, with locked bits fixed, and then those of `rows` up to any end."""
        bounds = {name: values.copy() for name, values in self._bounds.items()}
        for index, bits in self._bits.items():
            fixed = bits[: 0 if now.locked is None else int(now.locked[index])]
            was_on = self._choices[index].is_on(now.previous_input[index])
            bounds["lbx"][fixed] = bounds["ubx"][fixed] = was_on
        live = np.array(self._last_steps) < (now.left or NO_END)
        bounds["lbg"] = np.append(bounds["lbg"], np.full(len(live), -np.inf))
        bounds["ubg"] = np.append(bounds["ubg"], np.where(live, 0, np.inf))
        return bounds


class Bonmin(CompiledController):
    """From CasADi's wheel. It starts afresh for each plan, and cannot be interrupted."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem)
        untimed = problem
        if problem.stage.timed:
            channels = [replace(channel, min_on=1, min_off=1) for channel in problem.inputs]
            untimed = problem.model.derive(inputs=channels)
        program = Transcription(untimed, settings.horizon, settings.discount, soft=True)
        self._stage, self._times = untimed.stage, _MinimumTimes(problem, program)
        states, inputs = len(problem.states), len(problem.inputs)
        ends = [0, states, states + inputs, program.points.size1()]
        advance = problem.model.differentiable_advance
        moved = advance.map(program.horizon)(*ca.vertsplit(program.points, ends))
        g = ca.substitute(program.g, program.moved, moved)
        g, p = ca.vertcat(g, *self._times.rows), ca.vertcat(program.p, self._times.previous)
        nlp = {"x": program.x, "p": p, "f": _COST_SIZE * program.cost, "g": g}
        discrete = [entry.name.startswith("bit") for entry in program.variables]
        self._solve = ca.nlpsol("nmpc", "bonmin", nlp, _OPTIONS | {"discrete": discrete})
        self._horizon, self._guess = program.horizon, program.guess
        self._inputs = ca.Function("inputs", [program.x], [program.inputs.T])

    def solve(self, now: Situation) -> Plan:
        given = np.concatenate([parameter_values(now, self._horizon), now.previous_input])
        node = self._stage.node(now.state, now.previous_input)
        guess = self._guess(node, now.previous_input)  # CasADi repeats a column for each step.
        failure = Plan(now.previous_input[None], status=Status.FAILED)
        try:
            with redirect_stdout(io.StringIO()):  # It logs its nodes, whatever its options say.
                found = self._solve(x0=guess, p=given, **self._times.bounds(now))
        except RuntimeError:  # Bonmin throws where the model is undefined at its first point.
            return failure
        inputs = self._inputs(found["x"]).full()[: now.left]
        if not (np.isfinite(inputs).all() and float(found["f"]) < 1e50):  # It found no sequence.
            return failure
        status = Status.OK if self._solve.stats()["success"] else Status.UNCONVERGED
        return Plan(inputs, status=status)
