"""A CasADi solver for a `Program`, called through fixed buffers."""

import math
import time
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.program import Program
from fairhorizon.baselines.nmpc.stages import HUGE
from fairhorizon.checks import Array
from fairhorizon.codegen.buffered import Buffered

_SEPARATE = {"nlp_f": ["f"], "nlp_g": ["g"], "nlp_jac_g": ["g", "jac_g_x"]}
_FUNCTIONS = {
    "fatrop": {
        **_SEPARATE,
        "nlp_grad_f": ["grad_f_x"],
        "nlp_jac_g": ["g", "tame_jac_g_x"],
        "nlp_hess_l": ["grad_gamma_x", "hess_gamma_x_x"],
    },
    "ipopt": {**_SEPARATE, "nlp_grad_f": ["f", "grad_f_x"], "nlp_hess_l": ["triu_hess_gamma_x_x"]},
    "sqp": {
        "nlp_fg": ["f", "g"],
        "nlp_jac_fg": ["f", "grad_f_x", "g", "jac_g_x"],
        "nlp_hess_l": ["hess_gamma_x_x"],
    },
}
# CasADi evaluates this at the answer. `_residuals` does that job, so it is left empty.
_AT_THE_END = {"nlp_grad": ["f", "g", "grad_gamma_x", "grad_gamma_p"]}
SOLVERS = tuple(_FUNCTIONS)
# No tolerance can be met this many scales out, and Fatrop's restoration may never return.
_FARTHEST = 1e9


class Settings(NamedTuple):
    """How to solve; `NMPC` documents each."""

    solver: str
    max_iterations: int
    tolerance: float
    barrier: float
    real_time: bool
    guesses: int


class Solution(NamedTuple):
    """A solver's last iterate.

    Attributes:
        path: a row for each stage, of its node and input, in the user's units.
        converged: the optimality conditions hold, by our own check.
        residual: the largest broken row or bound, scaled. Infinite if the model is undefined.
        slack: the largest slack, scaled.
    """

    path: Array
    converged: bool
    residual: float
    slack: float


class Solver:
    """Solves one `Program` from a guess, and keeps its multipliers for the next step."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self._settings = program, settings
        self._bounds = bounds = program.bounds
        self._guess = np.zeros_like(bounds["lbx"])
        self._on_bounds, self._on_rows = np.zeros_like(self._guess), np.zeros_like(bounds["lbg"])
        self._scale = program.scale.reshape(-1)[: len(program.columns)]
        self.clock = _Clock(len(self._guess), len(self._on_rows), program.data.size)
        plugin, options = _options(settings, program, self.clock)
        functions = (_FUNCTIONS[settings.solver] | _AT_THE_END).items()
        options |= {
            "cache": {name: program.function(name, outputs) for name, outputs in functions},
            "calc_lam_x": False,
            "calc_lam_p": False,
            "print_time": False,
            "show_eval_warnings": False,
            "error_on_fail": False,
        }
        nlp = program.function("nlp", ["f", "g"])
        self._solve = Buffered(
            ca.nlpsol("nmpc", plugin, nlp, options),
            x0=self._guess,
            p=program.data,
            lam_x0=self._on_bounds,
            lam_g0=self._on_rows,
            **bounds,
        )
        answer = {name: self._solve.results[name] for name in ("x", "lam_x", "lam_g")}
        self._check = Buffered(_residuals(program), p=program.data, **answer)

    def reset(self) -> None:
        """Forget the multipliers."""
        self._on_bounds[:] = self._on_rows[:] = 0

    def solve(self, guess: Array) -> Solution:
        """Improve `guess`, a path whose first node is the present one."""
        program, results = self.program, self._solve.results
        self._guess[program.columns] = guess.reshape(-1)[: len(self._scale)] / self._scale
        if not np.abs(self._guess).max() < _FARTHEST:
            return Solution(guess, False, math.inf, 0.0)
        present = slice(program.node)
        self._bounds["lbx"][present] = self._bounds["ubx"][present] = self._guess[present]
        self._solve.run()
        self._check.run()
        residual, optimality, slack = self._check.results["residuals"].tolist()
        residual = residual if residual < HUGE / 2 else math.inf
        tolerance = self._settings.tolerance
        converged = residual <= 10 * tolerance and optimality <= 100 * tolerance
        if self._settings.solver != "fatrop":  # Fatrop takes no multipliers.
            if converged or (self._settings.solver == "sqp" and residual < 1):
                results["lam_x"].take(program.earlier_columns, out=self._on_bounds)
                results["lam_g"].take(program.earlier_rows, out=self._on_rows)
            else:
                self.reset()
        path = np.empty(guess.shape)
        path.reshape(-1)[: len(self._scale)] = results["x"][program.columns] * self._scale
        path[-1, program.node :] = path[-2, program.node :]
        return Solution(path, converged, residual, slack)


def _residuals(program: Program) -> ca.Function:
    """The largest residual, optimality error and slack. A solver's word on these is not taken."""
    x, p, on_rows = (program.arguments[name] for name in ("x", "p", "lam_g"))
    f, g, gradient, jacobian = (program.functions[n] for n in ("f", "g", "grad_f_x", "jac_g_x"))
    on_bounds, bounds = ca.MX.sym("lam_x", x.numel()), program.bounds
    free = slice(program.node, None)
    values, multipliers = ca.vertcat(x[free], g), ca.vertcat(on_bounds[free], on_rows)
    above = values - np.r_[bounds["ubx"][free], bounds["ubg"]]
    below = np.r_[bounds["lbx"][free], bounds["lbg"]] - values
    distance = ca.fmin(ca.fabs(ca.if_else(multipliers > 0, above, below)), 1)
    stationarity = (gradient + jacobian.T @ on_rows + on_bounds)[free]
    error = ca.norm_inf(ca.vertcat(stationarity, multipliers * distance))
    # As in IPOPT, large multipliers loosen the test.
    error /= ca.fmax(1, ca.norm_1(multipliers) / (100 * multipliers.numel()))
    defined = ca.logic_and(f < HUGE / 2, ca.norm_1(x) + ca.norm_1(multipliers) < ca.inf)
    residual = ca.if_else(defined, ca.mmax(ca.fmax(above, below)), HUGE)
    slack = ca.mmax(x[program.slacks.tolist()]) if program.slacks.size else 0
    residuals = ca.densify(ca.vertcat(residual, error, slack))
    names = ["x", "p", "lam_x", "lam_g"], ["residuals"]
    return ca.Function("residuals", [x, p, on_bounds, on_rows], [residuals], *names)


def _options(settings: Settings, program: Program, clock: "_Clock") -> tuple[str, dict[str, Any]]:
    interior = {
        "print_level": 0,
        "max_iter": settings.max_iterations,
        "tol": settings.tolerance,
        "constr_viol_tol": settings.tolerance,
        "mu_init": settings.barrier,
        "barrier_tol_factor": 100.0,
    }
    if settings.solver == "fatrop":
        equality = (program.bounds["lbg"] == program.bounds["ubg"]).tolist()
        structure = {"structure_detection": "manual", "equality": equality, **program.structure}
        return "fatrop", {**structure, "fatrop": interior}
    if settings.solver == "ipopt":
        warm = {
            "sb": "yes",
            "warm_start_init_point": "yes",
            "bound_relax_factor": 0,
        }
        return "ipopt", {"iteration_callback": clock, "ipopt": interior | warm}
    return "sqpmethod", {
        "iteration_callback": clock,
        # Active-set methods cycle where a bound and a max_change bind together.
        "qpsol": "piqp",
        "qpsol_options": {"error_on_fail": False, "piqp": {"verbose": False}},
        "convexify_strategy": "eigen-reflect",
        "max_iter_eig": 1000,
        "max_iter": 1 if settings.real_time else settings.max_iterations,
        "max_iter_ls": 0 if settings.real_time else 8,
        "tol_pr": settings.tolerance,
        "tol_du": settings.tolerance,
        "print_header": False,
        "print_iteration": False,
        "print_status": False,
    }


class _Clock(ca.Callback):  # type: ignore[misc]
    """Called between iterations: stops the solver if one more would end after `due`."""

    def __init__(self, variables: int, rows: int, parameters: int) -> None:
        super().__init__()
        self._sizes = {"x": variables, "f": 1, "g": rows, "lam_x": variables, "lam_g": rows}
        self._sizes["lam_p"] = parameters
        self.start(math.inf)
        self.construct("clock", {})

    def start(self, due: float) -> None:
        self._due, self._last, self._longest = due, time.perf_counter(), 0.0

    def get_n_in(self) -> int:
        return len(self._sizes)

    def get_sparsity_in(self, index: int) -> ca.Sparsity:
        return ca.Sparsity.dense(self._sizes[ca.nlpsol_out(index)])

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: list[memoryview], results: list[memoryview]) -> int:
        now = time.perf_counter()
        self._longest, self._last = max(self._longest, now - self._last), now
        np.frombuffer(results[0])[0] = now + 2 * self._longest > self._due
        return 0
