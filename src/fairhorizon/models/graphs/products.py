"""Matrix products in an SX graph: written out while they are small, and otherwise looped."""

import casadi as ca

from fairhorizon.models.graphs.loops import each
from fairhorizon.models.tracing import Expression

_MOST_WRITTEN_OUT = 2500  # multiplications
_TILE = 4  # sums at a time, since one would wait on the latency of each addition


def transposed_product(left: Expression, right: Expression) -> Expression:
    """left' right."""
    rows = [ca.sum2(ca.DM.ones(matrix.sparsity())) for matrix in (left, right)]
    if float(ca.dot(*map(ca.densify, rows))) <= _MOST_WRITTEN_OUT:
        return left.T @ right
    length, width = left.shape
    tiles = -(-width // _TILE)
    tile, column = ca.SX.sym("tile", length, _TILE), ca.SX.sym("column", length)
    sums = ca.DM.zeros(_TILE)
    for row in range(length):
        sums = sums + tile[row, :].T * column[row]
    by_tiles, whole = (
        each([ca.vec(tile)], [column], sums, tiles),
        ca.SX.sym("left", tile.numel() * tiles),
    )
    by_columns = each([column], [whole], by_tiles(whole, column), right.size2())
    padded = ca.horzcat(left, ca.SX(length, tiles * _TILE - width))
    found = by_columns(*(ca.vec(ca.densify(matrix)) for matrix in (right, padded)))
    return ca.reshape(found, -1, right.size2())[:width, :]
