"""Atomic operations on the elements of an int64 array, for compiled loops on several threads."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _load(_: Any, array: Any, index: Any) -> Any:
    """`load(array, index)`: the element, and all that was written before it was stored."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_element(context, builder, signature, arguments), "acquire", 8)

    return numba.int64(array, numba.int64), generate


def _exchange(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """`exchange(array, index, old, new)`: store `new` if the element is `old`; say if it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = _element(context, builder, signature, arguments)
        result = builder.cmpxchg(element, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(result, 1)

    return numba.boolean(array, numba.int64, numba.int64, numba.int64), generate


load: Callable[[Any, int], int] = intrinsic(_load)
exchange: Callable[[Any, int, int, int], bool] = intrinsic(_exchange)
