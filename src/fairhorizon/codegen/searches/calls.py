"""How search loops call compiled C: by its address, so that one loop serves every model."""

import ctypes
from typing import Any

import numba
from llvmlite import ir

from fairhorizon.checks import Array
from fairhorizon.codegen.searches.jit import lowered
from fairhorizon.codegen.searches.layout import native_array
from fairhorizon.codegen.table import Evaluate, Table, as_tables

_WORD = ir.IntType(64)
_TABLE_WORDS = ctypes.sizeof(Table) // 8


def _call_kernel(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kinds = signature.args[2]
    with builder.goto_entry_block():  # Stack that is taken inside a loop would add up.
        words = builder.alloca(_WORD, _TABLE_WORDS * len(kinds))
    for index, kind in enumerate(kinds):
        table = builder.extract_value(arguments[2], index)
        array = native_array(context, builder, kind, table)
        data = builder.ptrtoint(array.data, _WORD)
        stride = builder.ashr(builder.extract_value(array.strides, 0), _WORD(3))  # in doubles
        for field, value in ((Table.data, data), (Table.stride, stride)):
            word = _TABLE_WORDS * index + field.offset // 8
            builder.store(value, builder.gep(words, [_WORD(word)]))
    kernel = ir.FunctionType(ir.VoidType(), [_WORD, words.type]).as_pointer()
    builder.call(builder.inttoptr(arguments[0], kernel), [arguments[1], words])
    return context.get_dummy_value()


@lowered(lambda address, count, tables: numba.void(numba.int64, numba.int64, tables), _call_kernel)
def evaluate(address: int, count: int, tables: tuple[Array, ...]) -> None:
    """Run the `Kernel` at `address` on `count` columns of its tables: inputs, then outputs.

    Each table is a float array (rows, columns) with contiguous rows and `PAD` spare columns.
    Outputs must not overlap the first `count` columns of the inputs.
    """
    if not address or any(table.shape[1] < count for table in tables):
        raise ValueError(f"evaluate needs a kernel's address, and tables of {count} columns")
    Evaluate(int(address))(int(count), as_tables(tables))


def _call_clock(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    clock = ir.FunctionType(ir.DoubleType(), []).as_pointer()
    return builder.call(builder.inttoptr(arguments[0], clock), [])


@lowered(lambda address: numba.float64(numba.int64), _call_clock)
def read_clock(address: int) -> float:
    """Seconds, by the compiled `clock.h` at `address`."""
    if not address:
        raise ValueError("read_clock needs the address of a clock")
    return float(ctypes.CFUNCTYPE(ctypes.c_double)(int(address))())
