"""Cached numba functions, and how they call a `Kernel`."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PACKAGE = Path(__file__).parents[1]


def jit(function: _Function) -> _Function:
    """Compile `function` with numba on first use, for all plants, and cache it on disk.

    It releases the GIL and keeps no reference counts, which would cost more than most of these
    loops do. So it cannot allocate or return an array: pass it the arrays that it fills.
    """
    return _compiled(function, forceinline=True)


def inner(function: _Function) -> _Function:
    """As `jit`, in half the time, for compiled callers alone: a call from Python would crash."""
    return _compiled(function, no_cpython_wrapper=True)


def inline(function: _Function) -> _Function:
    """As `inner`, for a small function in a hot loop."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True)


def specialised(function: _Function, *arguments: Any) -> _Function:
    """A `jit` function for just the types of these arguments. Not checking them saves 4 µs."""
    dispatcher: Any = function
    return cast(_Function, dispatcher.compile(tuple(map(numba.typeof, arguments))))


def _compiled(function: _Function, **options: bool) -> _Function:
    # numba names its cache by the function, and would miss a change to a callee or a
    # constant in another file.
    function.__qualname__ += "_" + _package_digest()
    options |= {"cache": True, "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options, error_model="numpy")(function)
    # Left alone, numba compiles a function anew for each width of integer and for each literal.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(_widened, args)), kws)
    return cast(_Function, dispatcher)


def _widened(kind: Any) -> Any:
    return numba.int64 if isinstance(kind, numba.types.Integer) else numba.types.unliteral(kind)


@cache
def _package_digest() -> str:
    """A hash of all the package's Python source."""
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))]
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:12]


@inline
def at(array: Any, index: int) -> Any:
    """`array[index]`, without the test for a negative index."""
    return array[numba.uint64(index)]


def _evaluate(_: Any, address: Any, count: Any, tables: Any) -> Any:
    """`evaluate(kernel.address, count, (inputs..., outputs...))`, in a compiled function.

    Each table is a float array (rows, columns) with contiguous rows and `PAD` spare columns.
    Outputs must not overlap the first `count` columns of the inputs.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        word = ir.IntType(64)
        words = cgutils.alloca_once(builder, word, size=2 * len(tables))
        for index, kind in enumerate(tables):
            array = context.make_array(kind)(
                context, builder, builder.extract_value(arguments[2], index)
            )
            stride = builder.ashr(builder.extract_value(array.strides, 0), word(3))
            for offset, value in enumerate((builder.ptrtoint(array.data, word), stride)):
                builder.store(value, builder.gep(words, [word(2 * index + offset)]))
        signature = ir.FunctionType(ir.VoidType(), [word, words.type])
        builder.call(builder.inttoptr(arguments[0], signature.as_pointer()), [arguments[1], words])

    return numba.void(numba.int64, numba.int64, tables), generate


evaluate: Callable[[int, int, tuple[Any, ...]], None] = intrinsic(_evaluate)


def _read_clock(_: Any, address: Any) -> Any:
    """`read_clock(address)`: seconds, by the compiled `clock.h`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(ir.DoubleType(), [])
        return builder.call(builder.inttoptr(arguments[0], signature.as_pointer()), [])

    return numba.float64(numba.int64), generate


read_clock: Callable[[int], float] = intrinsic(_read_clock)
