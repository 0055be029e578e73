"""Gaussian elimination on a sparse matrix of symbols, so that it becomes straight-line code."""

from collections.abc import Callable, Sequence

import casadi as ca

from fairhorizon.models.tracing import Expression


class SparseLU:
    """A = L U, with pivot n at (rows[n], columns[n]). The order is fixed, so nothing branches.

    Args:
        invert: (n, pivot) -> 1 / pivot. It may give 0, which leaves that row and column out.

    Attributes:
        entries: by (n, m) in that order: L's below the diagonal, U's above it, and 1 / pivot on it.
            They may be replaced by symbols, to solve in another function than the one that factors.
    """

    def __init__(
        self,
        matrix: Expression,
        rows: Sequence[int],
        columns: Sequence[int],
        invert: Callable[[int, Expression], Expression] = lambda _, pivot: 1 / pivot,
    ) -> None:
        self._rows, self._columns = list(rows), list(columns)
        ordered = ca.SX(matrix)[self._rows, self._columns]
        lines: list[dict[int, Expression]] = [{} for _ in rows]
        for n, m, value in zip(*ordered.sparsity().get_triplet(), ordered.nonzeros(), strict=True):
            lines[n][m] = value
        for n, line in enumerate(lines):
            line[n] = invert(n, line.get(n, ca.SX(0)))
            right = [(m, value) for m, value in line.items() if m > n]
            for below in (other for other in lines[n + 1 :] if n in other):
                below[n] *= line[n]
                for m, value in right:
                    below[m] = below.get(m, 0) - below[n] * value
        self.entries = {(n, m): line[m] for n, line in enumerate(lines) for m in sorted(line)}

    def solve(self, right: Expression, *, transposed: bool = False) -> Expression:
        """The x with A x = right; or with A' x = right."""
        taken, given = (self._columns, self._rows) if transposed else (self._rows, self._columns)
        x = [right[index] for index in taken]
        lines: list[dict[int, Expression]] = [{} for _ in x]
        for (n, m), value in self.entries.items():
            lines[m if transposed else n][n if transposed else m] = value
        # U has the pivots. It comes second, but first when transposed.
        for n, line in enumerate(lines):
            x[n] -= sum(value * x[m] for m, value in line.items() if m < n)
            x[n] *= line[n] if transposed else 1
        for n, line in reversed(list(enumerate(lines))):
            x[n] -= sum(value * x[m] for m, value in line.items() if m > n)
            x[n] *= 1 if transposed else line[n]
        by_place = dict(zip(given, x, strict=True))
        return ca.vertcat(*(by_place[index] for index in range(len(x))))
