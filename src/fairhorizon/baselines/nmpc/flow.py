"""An ODE's step and its derivatives over a whole horizon, in SIMD lanes. `flow.h` does the work."""

from importlib.resources import files

import casadi as ca

from fairhorizon.codegen import build, emit
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression


def compile_flow(problem: Problem) -> list[ca.Function] | None:
    """A function for each order of derivative: 0, 1 and 2. None for a plant with no ODE in C.

    Each takes points (x, u, p) as columns, and gives the next states, then their Jacobians by
    (x, u), row after row. The last also takes multipliers, and gives the Hessians of their
    products with the next states.
    """
    if problem.equations.rate is None or problem.dt is None:
        return None
    x, u, p = symbols = problem.equations.rate.sx_in()
    rate, variables = problem.equations.rate(*symbols), ca.vertcat(x, u)
    first = _entries(ca.jacobian(rate, variables))
    second = {
        (row, *place): value
        for row in range(x.numel())
        for place, value in _entries(ca.hessian(rate[row], variables)[0]).items()
    }
    # C has no empty arrays.
    first, second = first or {(0, 0): 0}, second or {(0, 0, 0): 0}
    # An infinite slope, as of sqrt at 0, would spread NaN through the chain to every derivative.
    slopes = [ca.SX(ca.vertcat(*entries.values())) for entries in (first, second)]
    slopes = [ca.densify(ca.if_else(ca.fabs(slope) < ca.inf, slope, 0)) for slope in slopes]
    function = ca.Function("fh_function", [ca.vertcat(*symbols)], [rate, *slopes], {"cse": True})
    if (source := emit.source(function)) is None:
        return None
    macros = {
        "FH_X": x.numel(),
        "FH_U": u.numel(),
        "FH_P": p.numel(),
        "FH_SUBSTEPS": problem.substeps,
        "FH_H": (problem.dt / problem.substeps).hex(),
        "FH_FIRST": ", ".join("{{{}, {}}}".format(*place) for place in first),
        "FH_SECOND": ", ".join("{{{}, {}, {}}}".format(*place) for place in second),
    }
    driver = files("fairhorizon.baselines.nmpc").joinpath("flow.h").read_text(encoding="utf-8")
    lines = [source, *(f"#define {name} {value}" for name, value in macros.items()), driver]
    importer = ca.Importer(str(build.library("\n".join(lines))), "dll")
    return [ca.external(f"fh_flow{order}", importer) for order in range(3)]


def over_columns(function: ca.Function, *arguments: Expression) -> list[Expression]:
    """Call one of those functions for any number of columns; the last pads its block."""
    count, block = arguments[0].size2(), function.size2_in(0)
    blocks = -(-count // block)
    padded = [min(column, count - 1) for column in range(blocks * block)]
    results = function.map(blocks).call([argument[:, padded] for argument in arguments])
    return [result[:, :count] for result in results]


def _entries(matrix: Expression) -> dict[tuple[int, ...], Expression]:
    places = zip(*matrix.sparsity().get_triplet(), strict=True)
    return dict(zip(places, matrix.nonzeros(), strict=True))
