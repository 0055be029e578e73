"""How numba lays values out in memory, for the LLVM code that we write by hand."""

from functools import cache
from typing import Any

import numba
from numba.core.registry import cpu_target


@cache
def size_of(kind: Any) -> int:
    """The bytes that compiled code takes for a value of a numba type."""
    context = cpu_target.target_context
    return int(context.get_abi_sizeof(context.get_value_type(kind)))


def native_array(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An array in compiled code, as a struct that has its `data` and its `strides` in bytes."""
    check_array(context.data_model_manager[kind])
    return context.make_array(kind)(context, builder, value)


def check_array(model: Any) -> None:
    """Refuse a data model of an array that is not what `native_array` promises."""
    kind = model.fe_type
    expected = {
        "data": numba.types.CPointer(kind.dtype),
        "strides": numba.types.UniTuple(numba.int64, kind.ndim),
    }
    found = dict(zip(model._fields, model._members, strict=True))
    for name, member in expected.items():
        if found.get(name) != member:
            raise RuntimeError(
                f"fairhorizon needs an array's {name} to be {member}, but in numba "
                f"{numba.__version__} it is {found.get(name)}: use a 64-bit Python, and a release "
                "of numba that fairhorizon's requirements allow"
            )
