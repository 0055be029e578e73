"""Write a CasADi SX graph as straight-line C over vectors. No user's text reaches the source."""

import math
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from numbers import Integral
from typing import Any

import casadi as ca

from fairhorizon.models.graphs.rewriting import instructions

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
"""The operations that run in lanes."""


def header(name: str) -> str:
    """One of the C files that ship with the package."""
    return files("fairhorizon.codegen").joinpath("c", name).read_text(encoding="utf-8")


def macro(name: str, value: Any) -> str:
    """A `#define` of a `constant`."""
    return f"#define {name} {constant(value)}"


def constant(value: Any) -> str:
    """A number, or the initialiser of an array of numbers or of arrays."""
    if isinstance(value, Iterable):
        return f"{{{','.join(map(constant, value)) or 0}}}"  # C has no empty initialiser.
    if isinstance(value, Integral):
        return str(int(value))
    if math.isfinite(value):
        return f"({float(value).hex()})"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "(-INFINITY)"


def size(lines: list[str]) -> int:
    """How long `statements` are to the compiler, for which an inlined function is forty lines."""
    inlined = [f"fh_{name}(" for name in ("sincos", "exp", "log", "tanh", "atan", "fetch")]
    return len(lines) + 40 * sum(any(name in line for name in inlined) for line in lines)


def body(name: str, operations: list[str], tables: int, blocks: int) -> str:
    """An `fh_body` of lanes.h, for so many interleaved vectors."""
    lines = ["fh_mask huge@ = {0};", "const int64_t live@ = live - @ * FH_LANES; (void)live@;"]
    lines += [*operations, "huge[@] = huge@;"]
    return "\n".join(
        [
            f"FH_UNUSED __attribute__((noinline)) void {name}"
            "(const fh_table *tables, int64_t first, int64_t live, fh_mask *huge) {",
            *(f"const fh_table t{i} = tables[{i}]; (void)t{i};" for i in range(tables)),
            *(line.replace("@", str(block)) for line in lines for block in range(blocks)),
            "}",
        ]
    )


def cases(operations: Iterable[int]) -> str:
    """A `CASE` of tape.h for each operation, of the operands `a` and `b`."""
    truths = [f"(fh_mask)({name} != 0.0)" for name in "ab"]
    masks = {code: f"(fh_mask)(a {sign} b)" for code, sign in _COMPARISONS.items()}
    masks |= {code: template.format(*truths) for code, template in _LOGIC.items()}
    values = {
        code: template.format("a", "b").replace("@", "") for code, template in _VALUES.items()
    }
    values |= {code: template.format("fh_any_sincos(a)") for code, template in _CIRCULAR.items()}
    values |= {code: f"fh_keep({mask}, fh_all(1))" for code, mask in masks.items()}
    values[ca.OP_IF_ELSE_ZERO] = f"fh_keep({truths[0]}, b)"
    binary = {*_COMPARISONS, ca.OP_IF_ELSE_ZERO}
    binary |= {code for code, template in (_VALUES | _LOGIC).items() if "{1}" in template}
    return " ".join(f"CASE({c}, {1 + (c in binary)}, ({values[c]}))" for c in sorted(operations))


def statements(function: ca.Function, table: Callable[[ca.Function], str]) -> Iterator[str]:
    """A line of C for each operation. `@` stands for the number of the interleaved vector.

    The only calls may be fetches from lookup tables, and `table` gives each one's C arguments.
    """
    names: dict[int, str] = {}  # CasADi's work slot -> the variable that it holds now
    truths: dict[str, str] = {}  # variable -> its mask, if a comparison made it
    angles: set[str] = set()
    for index, operation, reads, writes, callee in instructions(function):
        name = f"v{index}_@"
        if callee:
            fetch = f"fh_fetch({names[reads[0]]}, {table(callee)}, {name});"
            yield f"fh_vec {name}[{len(writes)}]; {fetch}"
            for row, slot in enumerate(writes):
                names[slot] = f"v{index}_{row}_@"
                yield f"fh_vec {names[slot]} = {name}[{row}]; (void){names[slot]};"
            continue
        if operation == ca.OP_OUTPUT:
            yield f"{_cell(function.n_in() + writes[0], writes[1])} = {names[reads[0]]};"
            continue
        operands = [] if operation == ca.OP_INPUT else [names[slot] for slot in reads]
        masks = [truths.get(operand, f"(fh_mask)({operand} != 0.0)") for operand in operands]
        if operation == ca.OP_INPUT:
            value = _cell(*reads)
        elif operation == ca.OP_CONST:
            value = f"fh_all({constant(function.instruction_constant(index))})"
        elif operation == ca.OP_IF_ELSE_ZERO:
            value = f"fh_keep({masks[0]}, {operands[1]})"
        elif operation in _VALUES:
            value = _VALUES[operation].format(*operands)
        elif operation in _CIRCULAR:
            angle = operands[0]
            if angle not in angles:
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
        line = f"fh_vec {name} = {value};"
        if name in truths:  # Often only a comparison's mask is read.
            line += f" (void){name};"
        yield line
        names[writes[0]] = name


def _cell(table: int, row: int) -> str:
    return f"FH_CELL(t{table}, {row}, first + @ * FH_LANES)"
