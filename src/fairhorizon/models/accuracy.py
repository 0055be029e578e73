"""Whether a problem's integrator, with its `substeps`, follows its differential equation."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import lru_cache

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.equations import MOST_SUBSTEPS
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
    """`problem.substeps` if they are enough near the start; else enough, or None past 4,096."""
    if (rate := problem.equations.rate) is None:
        return problem.substeps
    held = [problem.rest, *np.transpose([channel.region for channel in problem.inputs])]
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
    """The integrator against CVODES, along the first steps under each of the `held` inputs."""
    p, equations, flow = problem.parameters.at(0), problem.equations, accurate_flow(problem)
    probes = []
    for u in held:
        x = ca.DM(problem.start)
        for _ in range(5):
            try:
                with redirect_stderr(io.StringIO()):  # CasADi prints the arguments on failure.
                    following = flow(x, u, p)
            except RuntimeError:  # The solution leaves the domain, which no substeps would mend.
                break
            probes.append((x, u, following))
            x = equations.saturate(equations.wrap(following))
    if not probes:
        return lambda substeps: 0.0
    before, inputs, after = (ca.horzcat(*column).full() for column in zip(*probes, strict=True))
    scale = (abs(after - before) + 1e-6 * (1 + abs(after))).max(axis=1, keepdims=True)
    (x, u, q), h = rate.sx_in(), ca.SX.sym("h")
    moved = problem.integrator.substep(lambda at: rate(at, u, q), x, h)
    substep = ca.Function("substep", [x, ca.vertcat(u, h)], [ca.substitute(moved, q, ca.SX(p))])

    def error(substeps: int) -> float:
        ends = [
            substep.fold(substeps)(x, np.r_[u, (problem.dt or 0) / substeps])
            for x, u in zip(before.T, inputs.T, strict=True)
        ]
        return float((abs(ca.horzcat(*ends).full() - after) / scale).max())

    return error


def _linear_error(problem: Problem, rate: ca.Function, held: list[Array]) -> Callable[[int], float]:
    """The integrator against the exponential, for each mode of the plant at its start."""
    symbols = rate.sx_in()
    jacobian = ca.Function("jacobian", symbols, [ca.jacobian(rate(*symbols), symbols[0])])
    matrices = [jacobian(problem.start, u, problem.parameters.at(0)).full() for u in held]
    modes = np.linalg.eigvals(np.nan_to_num(matrices, posinf=0, neginf=0)) * problem.dt
    # The mode a + bi, as a real system that turns the vector (1, 0).
    z, (a, b) = ca.SX.sym("z", 2), ca.vertsplit(mode := ca.SX.sym("mode", 2))
    turned = problem.integrator.substep(lambda at: ca.blockcat([[a, -b], [b, a]]) @ at, z, 1.0)
    substep = ca.Function("substep", [z, mode], [turned])
    modes = modes.reshape(-1)

    def error(substeps: int) -> float:
        real, imaginary = substep([1, 0], np.array([modes.real, modes.imag]) / substeps).full()
        with np.errstate(all="ignore"):
            exact, growth = np.exp(modes), (real + 1j * imaginary) ** substeps
            return float((abs(growth - exact) / np.maximum(1, abs(exact))).max())

    return error
