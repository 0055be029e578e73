"""The C of the solver for one program: its sizes and patterns, its functions, and the headers."""

from importlib.resources import files
from typing import Any

from fairhorizon.codegen import emit
from fairhorizon.codegen.unit import Unit
from fairhorizon.models.stage import FAILURE, FEASIBLE, TERMINAL_SHARE
from fairhorizon.solvers.sqp.program import PRICE, Program

_HEADERS = ("workspace", "flow", "linearise", "riccati", "qp", "rollout", "sqp", "plan", "oracle")


def source(program: Program, functions: Unit) -> str:
    """One translation unit, for Python to load."""
    return "\n".join([core(program, functions, emit.header("clock.h")), _header("warm_start")])


def core(program: Program, functions: Unit, clock: str) -> str:
    """The solver, with `clock` as the C of its `fh_now`. `workspace.h` explains the macros."""
    return "\n".join([*_defined(program), functions.source, clock, *map(_header, _HEADERS)])


def layout_source(program: Program) -> str:
    """Only as much as `fh_bytes` needs, which compiles at once."""
    return "\n".join([*_defined(program), Unit(batched=False).source, _header("workspace")])


def _header(name: str) -> str:
    return files(__package__).joinpath(f"{name}.h").read_text("utf-8")


def _defined(program: Program) -> list[str]:
    return [emit.macro(f"FH_{name}", value) for name, value in _macros(program).items()]


def _macros(program: Program) -> dict[str, object]:
    problem, flow, places = program.problem, program.flow, program.places
    entry = {place: number for number, place in enumerate(places["hessian"])}
    normals: dict[int, list[tuple[int, int]]] = {}
    for number, (row, column) in enumerate(places["rows"]):
        normals.setdefault(row, []).append((number, column))
    products = [
        (entry[i, j], row, first, second)
        for row, nonzeros in normals.items()
        for first, i in nonzeros
        for second, j in nonzeros
        if i >= j
    ]
    curved = sorted({variable for place in places["bends"] for variable in place})
    tables: dict[str, list[Any]] = {
        "SLOPES": sorted((*at, n, program.unit_slopes[n]) for n, at in enumerate(places["slopes"])),
        "BENDS": [(curved.index(i), curved.index(j)) for i, j in places["bends"]],
        "CURVED": curved,
        "NORMALS": places["rows"],
        "ENTRIES": places["hessian"],
        "PRODUCTS": products,
        "REMEMBERED": problem.stage.remembered,
    }
    return {
        "STATES": len(problem.states),
        "INPUTS": len(problem.inputs),
        "PARAMETERS": problem.parameters.size,
        "STAGE_WEIGHTS": problem.stage.weight_count,
        "PERIODS": [s.periodic[1] - s.periodic[0] if s.periodic else 0 for s in problem.states],
        **{name.upper(): count for name, count in program.counts._asdict().items()},
        **{name: len(table) for name, table in tables.items()},
        **{f"{name}_AT": table for name, table in tables.items()},
        "DIAGONAL_AT": [number for (i, j), number in entry.items() if i == j],
        "EVALUATIONS": len(flow.b),
        **{name.upper(): getattr(flow, name) for name in ("a", "b", "carry", "substeps")},
        "FACTORS": program.factor_count,
        "MASS": [not state.algebraic for state in problem.states],
        "CURVED_ROWS": program.curved_rows,
        "MAY_BE_BLIND": program.may_be_blind,
        "PRICE": PRICE,
        "FEASIBLE": FEASIBLE,
        "FAILURE": FAILURE,
        "TERMINAL_SHARE": TERMINAL_SHARE,
    }
