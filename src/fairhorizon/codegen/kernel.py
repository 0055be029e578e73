"""A CasADi function, compiled to run over many columns at once."""

import ctypes
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from fairhorizon.checks import Array
from fairhorizon.codegen import build, emit

PAD = 8
"""Compiled code works on whole vectors, so it may touch up to this many columns past the last."""


class _Table(ctypes.Structure):
    _fields_ = (("data", ctypes.POINTER(ctypes.c_double)), ("stride", ctypes.c_int64))


_Evaluate = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(_Table))


class Kernel:
    """An SX function of vectors, evaluated for each column of a table per argument.

    It runs in SIMD lanes where every operation allows; else column by column, in CasADi's
    scalar C or, for what has none (an integrator, a callback), in CasADi itself. A column's
    result does not depend on its place.

    Attributes:
        address: of the compiled code, for `calls.evaluate`. Valid while this object lives.
        in_lanes: whether it is vector code.
    """

    def __init__(self, function: ca.Function) -> None:
        inputs = function.sx_in()
        outputs = [ca.vec(ca.densify(value)) for value in function.call(inputs)]
        self.function = ca.Function("fh_function", inputs, outputs, {"cse": True})
        self.in_lanes = emit.in_lanes(self.function)
        self._evaluate = self._compiled() or _Evaluate(_interpreter(self.function))
        self.address = ctypes.cast(self._evaluate, ctypes.c_void_p).value or 0

    def __call__(self, *arguments: ArrayLike) -> list[Array]:
        """Evaluate for arrays (rows, columns); an array with one column serves for all."""
        given = [np.asarray(argument, dtype=np.float64) for argument in arguments]
        count = max(argument.shape[1] for argument in given)
        function = self.function
        inputs = [table(function.numel_in(i), count) for i in range(function.n_in())]
        outputs = [table(function.numel_out(i), count) for i in range(function.n_out())]
        for padded, argument in zip(inputs, given, strict=True):
            padded[:, :count] = argument
        pointer = ctypes.POINTER(ctypes.c_double)
        given_tables = [_Table(t.ctypes.data_as(pointer), t.shape[1]) for t in (*inputs, *outputs)]
        self._evaluate(count, (_Table * len(given_tables))(*given_tables))
        return [output[:, :count] for output in outputs]

    def _compiled(self) -> Any:
        if (source := emit.source(self.function)) is None:
            return None
        build.toolchain()  # A missing compiler is an error, never a reason to run slowly.
        try:
            path = build.library(source, interleave=self.in_lanes)
            return _Evaluate(("fh_evaluate", ctypes.CDLL(str(path))))
        except (build.CompileError, OSError):
            # CasADi's C for a nested solver or an external function needs other libraries.
            if self.in_lanes:
                raise
            return None


def table(rows: int, columns: int) -> Array:
    """Zeros with room for `columns` and the padding, each row starting on a cache line."""
    # An odd number of lines, so that rows do not compete for one set of the cache.
    width = PAD * ((columns + 2 * PAD - 1) // PAD | 1)
    memory = np.zeros(rows * width + PAD)
    skip = -memory.ctypes.data // 8 % PAD
    return memory[skip : skip + rows * width].reshape(rows, width)


def tables(count: int, rows: int, columns: int) -> Array:
    """An array (count, rows, columns and padding): a `table` for each step."""
    flat = table(count * rows, columns)
    return flat.reshape(count, rows, flat.shape[1])


def _interpreter(function: ca.Function) -> Callable[[int, Any], None]:
    def evaluate(count: int, tables: Any) -> None:
        for column in range(count):
            arguments = [
                [tables[i].data[row * tables[i].stride + column] for row in range(rows)]
                for i, rows in enumerate(map(function.numel_in, range(function.n_in())))
            ]
            try:
                results = [value.nonzeros() for value in function.call(arguments)]
            except RuntimeError:  # An integrator gave up: such a rollout loses.
                results = [[np.nan] * function.numel_out(i) for i in range(function.n_out())]
            for i, values in enumerate(results, function.n_in()):
                for row, value in enumerate(values):
                    tables[i].data[row * tables[i].stride + column] = value

    return evaluate
