"""CasADi functions as static C functions of one vector, for a solver written in C to call.

Each becomes `name(calls, table, table, ...)`, with a table for each input and then each output.
It evaluates the first `FH_LANES` columns. One that cannot run in lanes is left to a `Kernel`,
whose address the solver passes in `calls`.
"""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import casadi as ca

from fairhorizon.codegen import emit
from fairhorizon.codegen.kernel import Kernel

# Past this many lines, a copy at each call would cost more to compile than it saves.
_MOST_INLINED = 400


class Inlined:
    """The C of some SX functions.

    Attributes:
        source: it comes after `vector.h` and `inline.h`.
        kernels: those that run outside it, in the order of `calls`.
    """

    def __init__(self, functions: Sequence[ca.Function]) -> None:
        self.kernels: list[Kernel] = []
        self.source = "\n".join(map(self._define, functions))

    def _define(self, function: ca.Function) -> str:
        tables = [f"t{number}" for number in range(function.n_in() + function.n_out())]
        if emit.in_lanes(function):
            # Nothing here redoes the lanes with huge angles, which merely lose digits.
            lines = [line for line in emit.statements(function) if not line.startswith("huge")]
            lines = ["const int64_t first = 0, live@ = FH_LANES;", *lines]
        else:
            call = f"calls[{len(self.kernels)}](FH_LANES, (fh_table[]){{{', '.join(tables)}}});"
            lines = [call]
            self.kernels.append(Kernel(function))
        kind = "FH_INLINE" if len(lines) <= _MOST_INLINED else "static"
        arguments = ", ".join(["const fh_call *calls", *(f"fh_table {name}" for name in tables)])
        body = "\n".join(lines).replace("@", "0")
        return f"{kind} void {function.name()}({arguments}) {{\n{body}\n}}"


def macro(name: str, value: Any) -> str:
    """A `#define` of a number, or of the initialiser of an array of numbers or of arrays."""
    return f"#define {name} {_constant(value)}"


def _constant(value: Any) -> str:
    if isinstance(value, Iterable):
        return f"{{{', '.join(map(_constant, value)) or 0}}}"  # C has no empty initialiser.
    return str(int(value)) if isinstance(value, Integral) else f"({float(value).hex()})"
