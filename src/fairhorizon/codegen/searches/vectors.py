"""Copying lanes between tables a vector at a time, which numba's own loops do not achieve."""

from typing import Any

import numba
from llvmlite import ir

from fairhorizon.checks import Array
from fairhorizon.codegen.kernel import PAD
from fairhorizon.codegen.searches.jit import compact, lowered
from fairhorizon.codegen.searches.layout import native_array

ALL = -1
"""The mask of every lane."""

_VECTOR = ir.VectorType(ir.DoubleType(), PAD)


def _vector_at(context: Any, builder: Any, kind: Any, row: Any) -> Any:
    return builder.bitcast(native_array(context, builder, kind, row).data, _VECTOR.as_pointer())


def _select(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source = _vector_at(context, builder, signature.args[0], arguments[0])
    target = _vector_at(context, builder, signature.args[1], arguments[1])
    bits = builder.trunc(arguments[2], ir.IntType(PAD))
    mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), PAD))
    new, old = builder.load(source, align=8), builder.load(target, align=8)
    builder.store(builder.select(mask, new, old), target, align=8)
    return context.get_dummy_value()


@lowered(lambda source, target, mask: numba.void(source, target, numba.int64), _select)
def _copy_vector(source: Array, target: Array, mask: int) -> None:
    lanes = [lane for lane in range(PAD) if mask >> lane & 1]
    target[lanes] = source[lanes]


@compact
def copy_lanes(source: Array, target: Array, count: int, mask: int) -> None:
    """Between two `kernel.tables`, copy each of `count` lanes whose bit is set in `mask`.

    The rest of their last vector counts as lanes too. The source may lie later in the target.
    """
    for first in range(0, count, PAD):
        if (mask >> first) % (1 << PAD):
            for step in range(len(source)):
                for row in range(source.shape[1]):
                    _copy_vector(
                        source[step, row, first:], target[step, row, first:], mask >> first
                    )
