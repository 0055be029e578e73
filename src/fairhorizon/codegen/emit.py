"""Write a CasADi SX graph as straight-line C over vectors. No user's text reaches the source."""

import math
from collections.abc import Iterator
from importlib.resources import files

import casadi as ca

from fairhorizon.codegen.build import scalar_source

# In these templates {0} and {1} are the operands, and @ is the number of the interleaved vector.
_ARITHMETIC = {
    ca.OP_ASSIGN: "{0}",
    ca.OP_ADD: "{0} + {1}",
    ca.OP_SUB: "{0} - {1}",
    ca.OP_MUL: "{0} * {1}",
    ca.OP_DIV: "{0} / {1}",
    ca.OP_NEG: "-{0}",
    ca.OP_SQ: "{0} * {0}",
    ca.OP_TWICE: "{0} + {0}",
    ca.OP_INV: "1.0 / {0}",
}
_INLINED = {
    getattr(ca, f"OP_{name.upper()}"): f"fh_{name}({operands})"
    for names, operands in (
        ("fabs sign floor ceil sqrt exp log tanh atan", "{0}"),
        ("fmin fmax copysign", "{0}, {1}"),
    )
    for name in names.split()
}
_LANE_BY_LANE = {
    getattr(ca, f"OP_{name.upper()}"): call.replace("$", name.removeprefix("const"))
    for names, call in (
        ("asin acos sinh cosh asinh acosh atanh erf log1p expm1", "fh_each($, {0}, live@)"),
        ("pow constpow atan2 fmod remainder hypot", "fh_each_pair($, {0}, {1}, live@)"),
    )
    for name in names.split()
}
_VALUES = _ARITHMETIC | _INLINED | _LANE_BY_LANE
_CIRCULAR = {ca.OP_SIN: "{0}.sin", ca.OP_COS: "{0}.cos", ca.OP_TAN: "{0}.sin / {0}.cos"}
_COMPARISONS = {ca.OP_LT: "<", ca.OP_LE: "<=", ca.OP_EQ: "==", ca.OP_NE: "!="}
_LOGIC = {ca.OP_NOT: "~{0}", ca.OP_AND: "{0} & {1}", ca.OP_OR: "{0} | {1}"}

OPERATIONS = frozenset({*_VALUES, *_CIRCULAR, *_COMPARISONS, *_LOGIC, ca.OP_IF_ELSE_ZERO})
"""The operations that run in lanes. A graph with any other uses CasADi's scalar C."""

# Interleaving multiplies the time to compile, and a large graph has parallel work of its own.
_MOST_BLOCKS = 3
_MOST_INTERLEAVED_LINES = 5000

# The scalar code only redoes lanes with huge angles, so it is not worth optimising.
_UNOPTIMISED = """
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC push_options
#pragma GCC optimize("O0")
#endif
{}
#ifdef __clang__
#pragma clang optimize on
#else
#pragma GCC pop_options
#endif
"""


def in_lanes(function: ca.Function) -> bool:
    """Whether every operation of the SX `function` has a vector form."""
    used = {function.instruction_id(index) for index in range(function.n_instructions())}
    return used <= OPERATIONS | {ca.OP_INPUT, ca.OP_OUTPUT, ca.OP_CONST}


def source(function: ca.Function) -> str | None:
    """C that exports `fh_evaluate` for `fh_function`, or None if CasADi can write none."""
    if (scalar := scalar_source([function])) is None:
        return None
    sizes = [function.nnz_in(i) for i in range(function.n_in())]
    sizes += [function.nnz_out(i) for i in range(function.n_out())]
    macros = {
        "CASADI_SYMBOL_EXPORT": "",
        "FH_INPUTS": function.n_in(),
        "FH_OUTPUTS": function.n_out(),
        "FH_SIZES": ", ".join(map(str, sizes)),
        "FH_ROWS": sum(sizes),
        "FH_WORK_ARGUMENTS": function.sz_arg(),
        "FH_WORK_RESULTS": function.sz_res(),
        "FH_WORK_INTEGERS": function.sz_iw(),
        "FH_WORK_REALS": function.sz_w(),
    }
    head = [f"#define {name} {value}" for name, value in macros.items()]
    if not in_lanes(function):
        return "\n".join([*head, scalar, header("scalar.h")])
    lines = list(statements(function))
    # A call of an inlined function is some forty lines to the compiler.
    size = len(lines) + 40 * sum(
        any(f"fh_{name}(" in line for name in ("sincos", "exp", "log", "tanh", "atan"))
        for line in lines
    )
    blocks = range(1, min(max(_MOST_INTERLEAVED_LINES // size, 1), _MOST_BLOCKS) + 1)
    return "\n".join(
        [
            *head,
            f"#define FH_BLOCKS {blocks[-1]}",
            f"#define FH_LINES {size}",
            header("vector.h"),
            _UNOPTIMISED.format(scalar),
            header("scalar.h"),
            *(_body(lines, len(sizes), count) for count in blocks),
            header("lanes.h"),
        ]
    )


def header(name: str) -> str:
    """One of the C files that ship with the package."""
    return files("fairhorizon.codegen").joinpath(name).read_text(encoding="utf-8")


def _body(operations: list[str], tables: int, blocks: int) -> str:
    lines = ["fh_mask huge@ = {0};", "const int64_t live@ = live - @ * FH_LANES;"]
    lines += [*operations, "huge[@] = huge@;"]
    return "\n".join(
        [
            f"static void fh_body{blocks}"
            "(const fh_table *tables, int64_t first, int64_t live, fh_mask *huge) {",
            *(f"const fh_table t{i} = tables[{i}];" for i in range(tables)),
            *(line.replace("@", str(block)) for line in lines for block in range(blocks)),
            "}",
        ]
    )


def statements(function: ca.Function) -> Iterator[str]:
    """A line of C for each operation. `@` stands for the number of the interleaved vector."""
    names: dict[int, str] = {}  # CasADi's work slot -> the variable that it holds now
    truths: dict[str, str] = {}  # variable -> its mask, if a comparison made it
    angles: set[str] = set()
    for index in range(function.n_instructions()):
        operation, name = function.instruction_id(index), f"v{index}_@"
        reads, writes = function.instruction_input(index), function.instruction_output(index)
        if operation == ca.OP_OUTPUT:
            yield f"{_cell(function.n_in() + writes[0], writes[1])} = {names[reads[0]]};"
            continue
        operands = [] if operation == ca.OP_INPUT else [names[slot] for slot in reads]
        masks = [truths.get(operand, f"(fh_mask)({operand} != 0.0)") for operand in operands]
        if operation == ca.OP_INPUT:
            value = _cell(*reads)
        elif operation == ca.OP_CONST:
            value = f"fh_all({_literal(function.instruction_constant(index))})"
        elif operation == ca.OP_IF_ELSE_ZERO:
            value = f"fh_keep({masks[0]}, {operands[1]})"
        elif operation in _VALUES:
            value = _VALUES[operation].format(*operands)
        elif operation in _CIRCULAR:
            if (angle := operands[0]) not in angles:
                angles.add(angle)
                yield f"fh_circle c{angle} = fh_sincos({angle});"
                yield f"huge@ |= (fh_mask)(fh_fabs({angle}) > FH_LARGEST_ANGLE);"
            value = _CIRCULAR[operation].format(f"c{angle}")
        else:
            truths[name] = f"m{name}"
            if operation in _LOGIC:
                yield f"fh_mask m{name} = {_LOGIC[operation].format(*masks)};"
            else:
                yield f"fh_mask m{name} = (fh_mask)({_COMPARISONS[operation].join(operands)});"
            value = f"fh_keep(m{name}, fh_all(1))"
        yield f"fh_vec {name} = {value};"
        names[writes[0]] = name


def _cell(table: int, row: int) -> str:
    return f"*(fh_unaligned *)(t{table}.data + {row} * t{table}.stride + first + @ * FH_LANES)"


def _literal(value: float) -> str:
    if math.isfinite(value):
        return value.hex()
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
