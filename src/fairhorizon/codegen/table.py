"""How generated code takes its arguments: a table for each, with a column for each evaluation."""

import ctypes
from collections.abc import Sequence
from typing import Any

from fairhorizon.checks import Array
from fairhorizon.codegen import emit, structs


class Table(ctypes.Structure):
    """Row r, column c is `data[r * stride + c]`."""

    _fields_ = (("data", structs.Doubles), ("stride", ctypes.c_int64))


Evaluate = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(Table))
"""`fh_function` of c/table.h."""


def as_tables(arrays: Sequence[Array]) -> Any:
    """The second argument of an `Evaluate`, for arrays with contiguous rows. It keeps them."""
    tables = [Table(structs.pointer(array), array.strides[0] // 8) for array in arrays]
    argument: Any = (Table * len(tables))(*tables)
    argument.arrays = arrays
    return argument


def preamble() -> str:
    """The C that all generated code begins with."""
    parts = emit.header("vector.h"), structs.declaration("fh_table", Table), emit.header("table.h")
    return "\n".join(parts)
