"""Named tuples that compiled loops take by reference.

numba passes a tuple by value: some eight words for each array in it, unpacked from Python at each
call and copied again into each callee. With dozens of arrays, that takes as long as a small search.
A pinned tuple is unpacked once, and is a single pointer after that.
"""

import math
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from fairhorizon.codegen.searches.jit import jit, lowered
from fairhorizon.codegen.searches.layout import size_of

_Tuple = TypeVar("_Tuple", bound=tuple[Any, ...])


def pinned(fields: _Tuple) -> _Tuple:
    """An object with the same attributes, in Python and in compiled code. Arrays are shared."""
    return fields if numba.config.DISABLE_JIT else cast(_Tuple, _Pinned(fields))


class _Pinned:
    def __init__(self, fields: Any) -> None:
        vars(self).update(fields._asdict())  # This also keeps the arrays alive.
        self._asdict = fields._asdict
        kind = numba.typeof(fields)
        self._numba_type_ = _PinnedType(kind)
        self._memory = np.zeros(math.ceil(size_of(kind) / 8), np.int64)
        self._address = self._memory.ctypes.data
        _pin(fields, self._address)


class _PinnedType(numba.types.Type):  # type: ignore[misc]
    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"Pinned({fields})")


register_model(_PinnedType)(models.OpaqueModel)


def _generate_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = builder.inttoptr(arguments[1], arguments[0].type.as_pointer())
    builder.store(arguments[0], pointer)
    return context.get_dummy_value()


@lowered(lambda fields, address: numba.void(fields, numba.int64), _generate_store)
def _store(fields: Any, address: int) -> None:
    raise TypeError("only compiled code has a native form of a tuple to store")


@jit
def _pin(fields: Any, address: int) -> None:
    _store(fields, address)


def _unbox(kind: _PinnedType, value: Any, c: Any) -> Any:
    number = c.pyapi.object_getattr_string(value, "_address")
    pointer = c.pyapi.long_as_voidptr(number)
    c.pyapi.decref(number)
    return NativeValue(pointer)


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = _PinnedType

    def generic_resolve(self, kind: _PinnedType, name: str) -> Any:
        return dict(zip(kind.fields.fields, kind.fields.types, strict=True)).get(name)


def _load_field(context: Any, builder: Any, kind: _PinnedType, pointer: Any, name: str) -> Any:
    fields = builder.bitcast(pointer, context.get_value_type(kind.fields).as_pointer())
    return builder.load(cgutils.gep_inbounds(builder, fields, 0, kind.fields.fields.index(name)))


unbox(_PinnedType)(_unbox)
infer_getattr(_Attributes)
lower_getattr_generic(_PinnedType)(_load_field)
