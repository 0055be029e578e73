"""Whether RK4 with a problem's `substeps` follows its differential equation."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import lru_cache, partial

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.equations import MOST_SUBSTEPS, runge_kutta
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import operations

_TOLERANCE = 0.02
"""The error allowed in a step, as a share of the most that the state moves in one."""

_JUMPS = {ca.OP_SIGN, ca.OP_LT, ca.OP_LE, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_FMOD, ca.OP_COPYSIGN}
_CVODES = {
    "abstol": 1e-10,
    "reltol": 1e-10,
    "max_num_steps": 100_000,
    "disable_internal_warnings": True,
    "show_eval_warnings": False,
}


def accurate_flow(problem: Problem) -> ca.Function:
    """`problem.equations.advance` by CVODES: (x, u, p) -> the next state. It raises on failure."""
    if (rate := problem.equations.rate) is None:
        raise ValueError("integrator 'cvodes' needs a problem with an ode, not a step")
    x, u, p = rate.mx_in()
    ode = {"x": x, "p": ca.vertcat(u, p), "ode": rate(x, u, p)}
    flow = ca.integrator("flow", "cvodes", ode, 0, problem.dt, _CVODES)
    return ca.Function("accurate", [x, u, p], [flow(x0=x, p=ode["p"])["xf"]])


def has_jumps(problem: Problem) -> bool:
    """Whether the ode has an operation that is not continuous, such as `sign` or `if_else`."""
    return problem.ode is not None and bool(operations(problem.ode.function) & _JUMPS)


@lru_cache(maxsize=32)
def enough_substeps(problem: Problem) -> int | None:
    """`problem.substeps` if RK4 is accurate near the start; else enough, or None past 4,096."""
    if (rate := problem.equations.rate) is None:
        return problem.substeps
    held = [problem.rest, problem.low, problem.high]
    # Across a jump such as dry friction no step is accurate, so judge the smooth part alone.
    measure = _linear_error if has_jumps(problem) else _measured_error
    error = measure(problem, rate, held)
    substeps = problem.substeps
    while not error(substeps) <= _TOLERANCE:
        if substeps >= MOST_SUBSTEPS:
            return None
        substeps = min(substeps + max(1, substeps // 4), MOST_SUBSTEPS)
    return substeps


def _measured_error(
    problem: Problem, rate: ca.Function, held: list[Array]
) -> Callable[[int], float]:
    """RK4 against CVODES, along the first steps under each of the `held` inputs."""
    p, equations, flow = problem.parameters.at(0), problem.equations, accurate_flow(problem)
    probes = []
    for u in held:
        x = ca.DM(problem.start)
        for _ in range(5):
            try:
                with redirect_stderr(io.StringIO()):  # CasADi prints the arguments on failure.
                    following = flow(x, u, p)
            except RuntimeError:  # The solution leaves the domain, which is no fault of RK4.
                break
            probes.append((x, u, following))
            x = equations.saturate(equations.wrap(following))
    if not probes:
        return lambda substeps: 0.0
    before, inputs, after = (ca.horzcat(*column).full() for column in zip(*probes, strict=True))
    scale = (abs(after - before) + 1e-6 * (1 + abs(after))).max(axis=1, keepdims=True)
    (x, u, q), h = rate.sx_in(), ca.SX.sym("h")
    moved = runge_kutta(lambda at: rate(at, u, q), x, h, 1)
    substep = ca.Function("substep", [x, ca.vertcat(u, h)], [ca.substitute(moved, q, ca.SX(p))])

    def error(substeps: int) -> float:
        ends = [
            substep.fold(substeps)(x, np.r_[u, (problem.dt or 0) / substeps])
            for x, u in zip(before.T, inputs.T, strict=True)
        ]
        return float((abs(ca.horzcat(*ends).full() - after) / scale).max())

    return error


def _linear_error(problem: Problem, rate: ca.Function, held: list[Array]) -> Callable[[int], float]:
    """RK4 against the exponential, for each mode of the plant linearised at its start."""
    symbols = rate.sx_in()
    jacobian = ca.Function("jacobian", symbols, [ca.jacobian(rate(*symbols), symbols[0])])
    matrices = [jacobian(problem.start, u, problem.parameters.at(0)).full() for u in held]
    modes = np.linalg.eigvals(np.nan_to_num(matrices, posinf=0, neginf=0)) * problem.dt
    return partial(_mode_error, modes)


def _mode_error(modes: Array, substeps: int) -> float:
    with np.errstate(all="ignore"):
        exact, growth = np.exp(modes), runge_kutta(lambda x: modes * x, 1, 1 / substeps, 1)
        return float((abs(growth**substeps - exact) / np.maximum(1, abs(exact))).max())
