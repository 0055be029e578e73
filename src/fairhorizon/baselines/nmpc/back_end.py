"""One of CasADi's solvers in place of our SQP, with the same guesses, derivatives and statuses."""

import ctypes
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.oracle import Oracle, PythonFunction
from fairhorizon.baselines.nmpc.transcription import Transcription
from fairhorizon.checks import Array
from fairhorizon.codegen.buffered import Buffered
from fairhorizon.controller import Status
from fairhorizon.memory import Memory
from fairhorizon.models.stage import FEASIBLE
from fairhorizon.solvers.sqp.solver import Solver

_ERROR, _STOPPED, _CONVERGED = range(3)  # as in oracle.h
# No tolerance can be met this many sizes out, and Fatrop's restoration may never return.
_FARTHEST = 1e9
# The solvers relax bounds by 1e-8, so they cannot be held to a tighter tolerance than this.
_TIGHTEST = 1e-7


@dataclass(frozen=True)
class BackEnd(ABC):
    """A plug-in of `casadi.nlpsol`, and its settings; `NMPC` documents those.

    Attributes:
        name: the plug-in's.
        anytime: whether it calls back between iterations, so that a deadline can stop it.
        functions: the functions that it asks for, each with the names of its outputs.
    """

    max_iterations: int
    tolerance: float
    barrier: float

    name: ClassVar[str]
    anytime: ClassVar[bool]
    functions: ClassVar[Mapping[str, tuple[str, ...]]]

    @abstractmethod
    def options(self, program: Transcription) -> dict[str, Any]:
        """Its options, for `casadi.nlpsol`."""

    def interior_options(self) -> dict[str, Any]:
        """Those that the interior-point solvers share."""
        return {
            "print_level": 0,
            "max_iter": self.max_iterations,
            "tol": self.tolerance,
            "constr_viol_tol": self.tolerance,
            "mu_init": self.barrier,
            "barrier_tol_factor": 100.0,
        }


class Link:
    """Lets the compiled plan call a back end for each of its solves.

    The program with hard constraints is tried first, since these solvers do best on it. The one
    with slack is for when that has no solution.
    """

    def __init__(self, solver: Solver, back_end: BackEnd) -> None:
        self._solver = solver
        kinds = (False, True)[: 1 + solver.compiled.program.problem.constrained]
        self._programs = [_Solve(Transcription(solver, soft), back_end) for soft in kinds]
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int)(self._improve)
        solver.io.back_end = ctypes.cast(self._callback, ctypes.c_void_p)
        self._error: BaseException | None = None
        self._due = math.inf
        self._infeasible = np.zeros((), dtype=bool)
        self.memory: Memory = (
            self._infeasible,
            *(program.multipliers for program in self._programs),
        )

    def plan(self, shift: int, deadline: float | None) -> Status:
        """`Solver.plan`."""
        self._due = math.inf if deadline is None else time.perf_counter() + deadline
        status = self._solver.plan(shift)
        if error := self._error:
            self._error = None
            raise error
        return status

    def _improve(self) -> int:
        try:
            return _ERROR if self._error else self._solve()
        except BaseException as error:  # It cannot pass through the C, so `plan` raises it.
            self._error = error
            return _ERROR

    def _solve(self) -> int:
        guess, outcome = self._programs[0].program.read_path(), _ERROR
        # Proving a program infeasible is slow, so do not do it again at each step of a recovery.
        for program in self._programs[int(self._infeasible) :]:
            outcome = program.run(guess, self._due)
            if outcome == _CONVERGED or time.perf_counter() > self._due:
                break
        self._infeasible[()] = outcome == _CONVERGED and program.slack > FEASIBLE
        return outcome


class _Solve:
    """A back end on one program, called through fixed buffers."""

    def __init__(self, program: Transcription, back_end: BackEnd) -> None:
        self.program, self._oracle = program, Oracle(program)
        self._tolerance, self.slack = max(back_end.tolerance, _TIGHTEST), 0.0
        functions = {n: self._oracle.function(n, outs) for n, outs in back_end.functions.items()}
        functions["nlp_grad"] = self._oracle.unused_gradient()
        options = {"cache": functions, **back_end.options(program)}
        for option in ("calc_lam_x", "calc_lam_p", "print_time", "show_eval_warnings"):
            options[option] = False
        rows, size = len(program.bounds["lbg"]), len(program.bounds["lbx"])
        if back_end.anytime:
            sizes = {"x": size, "f": 1, "g": rows, "lam_x": size, "lam_g": rows, "lam_p": 0}
            stop = {"stop": ca.Sparsity.scalar()}
            options["iteration_callback"] = self._clock = PythonFunction(sizes, stop, self._check)
        self._start = {"x0": np.zeros(size), "lam_x0": np.zeros(size), "lam_g0": np.zeros(rows)}
        self.multipliers = self._start["lam_x0"], self._start["lam_g0"]
        nlp = self._oracle.function("nlp", ("f", "g"))
        solver = ca.nlpsol("nmpc", back_end.name, nlp, {**options, "error_on_fail": False})
        self._solve = Buffered(solver, **self._start, **program.bounds)

    def forget(self) -> None:
        self._start["lam_x0"][:] = self._start["lam_g0"][:] = 0

    def run(self, path: Array, due: float) -> int:
        """Solve from `path`, and leave the answer as the solver's path."""
        program, results, guess = self.program, self._solve.results, self._start["x0"]
        guess[:] = program.begin_at(path)
        if not np.abs(guess).max() < _FARTHEST:
            return _ERROR
        self._due, self._last, self._longest = due, time.perf_counter(), 0.0
        self._oracle.forget()
        with np.errstate(all="ignore"):  # A trial point may be anywhere.
            self._solve.run()
        x, on_bounds, on_rows = results["x"], results["lam_x"], results["lam_g"]
        if self._solve.failed() or not np.isfinite(x).all():
            self.forget()
            return _ERROR
        residual, optimality = self._oracle.residuals(x, on_bounds, on_rows)
        self.slack = float(x[program.shared_slacks].max(initial=0))
        if not (residual <= 10 * self._tolerance and optimality <= 100 * self._tolerance):
            self.forget()
            return _STOPPED
        self._start["lam_x0"][:] = on_bounds[program.later_columns]
        self._start["lam_g0"][:] = on_rows[program.later_rows]
        return _CONVERGED

    def _check(self, _: list[Array], results: list[Array]) -> None:
        """Between iterations: stop if one more might end too late."""
        now = time.perf_counter()
        self._longest, self._last = max(self._longest, now - self._last), now
        results[0][0] = now + 2 * self._longest > self._due
