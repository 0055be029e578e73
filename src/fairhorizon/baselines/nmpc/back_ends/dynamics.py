"""The dynamics of every step of a horizon, and their derivatives by the step's (x, u).

CasADi differentiates one substep, so the code does not grow with their number. With A_j the
Jacobian of substep j, and H_j the Hessian of (its adjoint . that substep), `dynamics.h` applies

    T_j = A_j T_{j-1},    Jacobian = the last T,    Hessian = sum_j T_{j-1}' H_j T_{j-1}.
"""

import ctypes
from functools import partial
from importlib.resources import files
from typing import Any

import casadi as ca
import numpy as np

from fairhorizon.baselines.nmpc.back_ends.transcription import half_ranges
from fairhorizon.checks import Array
from fairhorizon.codegen import emit, kernel, structs
from fairhorizon.codegen.progress import reporting
from fairhorizon.codegen.unit import Unit
from fairhorizon.hashing import is_interpreted
from fairhorizon.models.integrators.accuracy import Integration
from fairhorizon.models.integrators.ode import Ode
from fairhorizon.models.integrators.sensitivity import linearised
from fairhorizon.models.problem import Problem, per_problem
from fairhorizon.models.tracing import Expression

HUGE = 1e12
"""A solver is shown no value past this, and no NaN, on which Fatrop can loop for ever."""

# Of the model, times its states and inputs. Past this the Hessian is too slow to build, and is left
# out (Gauss-Newton).
_MOST_OPERATIONS = 100_000
# Lines of C. A tape takes five times as long to run, and this many take 3 s to compile.
_MOST_STRAIGHT = 12_000


class _Code:
    """A problem's library, which serves every horizon, and the patterns of its derivatives."""

    def __init__(self, problem: Problem) -> None:
        advance, ode = problem.equations.advance, problem.equations.ode
        x, u, p = symbols = advance.sx_in()
        point, adjoint = ca.vertcat(x, u, p), ca.SX.sym("adjoint", x.numel())
        size, substeps, duration = x.numel() + u.numel(), 1, None
        moved, solutions = advance(x, u, p), ca.SX(0, 1)
        if ode and problem.dt and not problem.model.locates:
            substeps, duration = problem.substeps, problem.dt / problem.substeps
            solving = _RecordedOde(ode, solving=True)
            moved = problem.integrator.substep(solving.held(u, p), x, duration)
            solutions = solving.solutions
        substep, solved = ca.Function("substep", symbols, [moved]), ca.SX.sym("y", solutions.shape)
        operations = (ode.function if ode else advance).n_instructions()
        if problem.model.first_order:
            _, a = problem.model.linearised(x, u, p)
            h = ca.SX(size, size)
        elif size * operations > _MOST_OPERATIONS or is_interpreted(substep):
            _, a = linearised(substep, ode, Integration(problem.integrator, 1), duration)(x, u, p)
            h = ca.SX(size, size)
        else:
            a, h = _derivatives(problem)(x, u, p, solved, adjoint)

        self._unit = Unit(batched=False, most_straight=_MOST_STRAIGHT)
        for name, arguments, results in (
            ("fh_moved", [point], [ca.densify(moved), solutions]),
            ("fh_jacobian", [point, solved], [ca.vec(a.nz[:])]),
            ("fh_hessian", [point, solved, adjoint], [ca.vec(h.nz[:])]),
        ):
            self._unit.inline(ca.Function(name, arguments, results, {"cse": True}))
        self.jacobian, self.hessian = _chained(a.sparsity(), h.sparsity(), substeps)
        macros: dict[str, Any] = {"STATES": x.numel(), "SIZE": size, "POINT": point.numel()}
        macros |= {"SUBSTEPS": substeps, "SOLUTIONS": solutions.numel(), "HUGE_VALUE": HUGE}
        patterns = {"A": a.sparsity(), "H": h.sparsity()}
        patterns |= {"JACOBIAN": self.jacobian, "HESSIAN": self.hessian}
        for name, pattern in patterns.items():
            macros[f"{name}_COUNT"] = pattern.nnz()
            macros[f"{name}_AT"] = zip(*pattern.get_triplet(), strict=True)
        source = [self._unit.source, *(emit.macro(name, value) for name, value in macros.items())]
        source.append(files(__package__).joinpath("dynamics.h").read_text("utf-8"))
        self.library = self._unit.load("\n".join(source))
        self.library.fh_work_bytes.restype = ctypes.c_size_t
        self.library.fh_lqr.restype = ctypes.c_double


@per_problem
def _compiled(problem: Problem) -> _Code:
    with reporting(f"Compiling the derivatives of {problem.name!r}"):
        return _Code(problem)


def _derivatives(problem: Problem) -> ca.Function:
    """(x, u, p, implicit solutions, adjoint) -> a substep's Jacobian and lower Hessian."""
    advance, ode = problem.equations.advance, problem.equations.ode
    x, u, p = advance.sx_in()
    variables, adjoint = ca.vertcat(x, u), ca.SX.sym("adjoint", x.numel())
    function = ode.function if ode else advance
    hessian, _ = ca.hessian(ca.dot(adjoint, function(x, u, p)), variables)
    if not (ode and problem.dt):
        results = [ca.jacobian(advance(x, u, p), variables), ca.tril(hessian)]
        return ca.Function("derivatives", [x, u, p, ca.SX(0, 1), adjoint], results)

    # A sum over the evaluations has far fewer operations than the Hessian of the whole substep.
    of_ode = ca.Function("hessian", [x, u, p, adjoint], [hessian])
    recorded = _RecordedOde(ode, solving=False)
    moved = problem.integrator.substep(recorded.held(u, p), x, problem.dt / problem.substeps)
    states, added = map(list, zip(*recorded.evaluations, strict=True))
    adjoints = ca.vertsplit_n(ca.gradient(ca.dot(adjoint, moved), ca.vertcat(*added)), len(added))
    total = ca.SX(*hessian.shape)
    for state, its_adjoint in zip(states, adjoints, strict=True):
        tangent = ca.jacobian(ca.vertcat(state, u), variables)
        total += tangent.T @ (of_ode(state, u, p, its_adjoint) @ tangent)
    results = [ca.jacobian(moved, variables), ca.tril(total)]
    results = ca.substitute(results, added, [ca.SX.zeros(x.numel())] * len(added))
    return ca.Function("derivatives", [x, u, p, recorded.solutions, adjoint], results)


def _chained(a: ca.Sparsity, h: ca.Sparsity, substeps: int) -> tuple[ca.Sparsity, ca.Sparsity]:
    """The patterns of a step's Jacobian and lower Hessian, from those of a substep."""
    states, size = a.shape
    substep = ca.vertcat(ca.DM.ones(a), ca.DM.eye(size)[states:, :])
    tangent, hessian = substep, ca.DM.ones(h + h.T)
    for _ in range(min(substeps - 1, size)):  # By then the patterns have filled in.
        hessian = hessian + tangent.T @ ca.DM.ones(h + h.T) @ tangent
        tangent = tangent + substep @ tangent
    return tangent[:states, :].sparsity(), ca.tril(hessian).sparsity()


class _Remembered:
    """A function of `dynamics.h`, which does not run again for the arguments of the last call."""

    def __init__(self, function: Any, work: Array, steps: int, widths: list[int]) -> None:
        *self._arguments, self.result = (np.zeros((steps, width)) for width in widths)
        pointers = map(structs.pointer, (*self._arguments, self.result))
        self._run = partial(function, structs.pointer(work), steps, *pointers)
        self._last: list[bytes] = []

    def __call__(self, *arguments: Array) -> Array:
        given = [argument.tobytes() for argument in arguments]
        if given != self._last:
            for kept, argument in zip(self._arguments, arguments, strict=True):
                kept[:] = argument
            self._run()
            self._last = given
        return self.result


class Dynamics:
    """Functions of *points* (x, u, p). All arrays have a row for each step.

    Attributes:
        moved: points -> where they lead, before `Stage.settle`.
        jacobians: points -> the nonzeros of `jacobian_pattern`.
        hessians: (points, adjoints) -> those of `hessian_pattern`, which is a lower triangle.
        gains: (steps, inputs, states), which `riccati` fills.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        code = _compiled(problem)
        library, (states, size) = code.library, code.jacobian.shape
        self.jacobian_pattern, self.hessian_pattern = code.jacobian, code.hessian
        work, point = kernel.table(1, library.fh_work_bytes() // 8), size + problem.parameters.size
        self.moved = _Remembered(library.fh_all_moved, work, steps, [point, states])
        widths = [point, code.jacobian.nnz()]
        self.jacobians = _Remembered(library.fh_all_jacobians, work, steps, widths)
        widths = [point, states, code.hessian.nnz()]
        self.hessians = _Remembered(library.fh_all_hessians, work, steps, widths)
        self.gains = np.zeros((steps, size - states, states))
        arrays = self.jacobians.result, np.concatenate(half_ranges(problem)), self.gains
        self._lqr = partial(library.fh_lqr, steps, *map(structs.pointer, arrays))

    def riccati(self) -> float:
        """`fh_lqr` along the last `jacobians`: fill `gains`, and return the growth."""
        return float(self._lqr())


class _RecordedOde(Ode):
    """An ode that lists its uses in a substep, which is linear apart from those.

    An implicit equation's solution becomes a symbol, followed by one Newton step. That leaves its
    value as it is, and gives it its derivative, with no need to differentiate the iterations.

    Attributes:
        evaluations: the state of each, and a symbol that is added to f there. It stands for 0, and
            the derivative by it is the evaluation's adjoint.
        solutions: the symbols for those, or with `solving`, their values.
    """

    def __init__(self, ode: Ode, *, solving: bool) -> None:
        super().__init__(ode.function, ode.algebraic, ode.usual)
        self._plain, self._solving = ode, solving
        self.evaluations: list[tuple[Expression, Expression]] = []
        self.solutions = ca.SX(0, 1)

    def called(self, x: Expression, u: Expression, p: Expression) -> Expression:
        if self._solving:
            return self._plain.called(x, u, p)
        added = ca.SX.sym("added", x.numel())
        self.evaluations.append((x, added))
        return self.function(x, u, p) + added

    def solve(
        self, base: Expression, guess: Expression, u: Expression, p: Expression, h: Expression
    ) -> Expression:
        if self._solving:
            y = self._plain.solve(base, guess, u, p, h)
            self.solutions = ca.vertcat(self.solutions, y)
            return y
        y, added = ca.SX.sym("solution", base.numel()), ca.SX.sym("added", base.numel())
        self.solutions = ca.vertcat(self.solutions, y)
        mass, rate = self.differential, self.function(y, u, p) + added
        residual = mass * (y - base) - (h * mass + (1 - mass)) * rate
        solved = y - self.newton_matrix(self.jacobian(y, u, p), h).solve(residual)
        self.evaluations.append((solved, added))
        return solved
