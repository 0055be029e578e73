"""The program of `solvers/sqp/program.py`, as one vector of variables and one of rows.

Both are in the order of the stages, as Fatrop needs them. Stage k has

    variables:  node, [carried slack], input, the slacks of single rows, [shared slack]
    rows:       gap to the next node = 0, [next carried slack - shared slack = 0], g - slack <= 0

The first stage also has rows that pin its node to the present one. A row on the following state
belongs to the next stage, which is why the slack that it shares with its step is carried there. The
parts in brackets are only in the `soft` program, which also has the slacks of the terminal
constraints. Variables and gaps are divided by their sizes.

Every value and derivative is a sum of numbers that the compiled code leaves in its memory. So each
is described here by `Terms`, and evaluated by one sparse product.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.solvers.sqp.program import PRICE
from fairhorizon.solvers.sqp.solver import Solver

Indices = NDArray[np.int64]
NONE = -1
"""The number of a variable or row that a program does not have."""

# The size of the cost: above the first barrier, yet not so far that Fatrop runs out of digits.
_COST_SIZE = 10.0


class Terms(NamedTuple):
    """Entry (row, column) of a matrix gets factor x memory[source]; or just factor, for `NONE`."""

    rows: Indices
    columns: Indices
    sources: Indices
    factors: Array


class Transcription:
    """Where each variable and row is, in the vectors and in the solver's memory.

    Attributes:
        bounds: `lbx`, `ubx`, `lbg` and `ubg`.
        structure: the size of each stage, for Fatrop.
        later_columns, later_rows: each one's counterpart a stage later, for a warm start.
    """

    def __init__(self, solver: Solver, soft: bool) -> None:
        self.solver, self._program, self._at = solver, solver.compiled.program, solver.layout()
        problem, horizon = self._program.problem, len(solver.inputs)
        self._node, self._sizes = problem.stage.node_size, solver.compiled.sizes
        self._own = self._node + len(problem.inputs)
        self._steps = np.arange(horizon)[:, None]
        self._number(soft)
        self._periods = [(n, *s.periodic) for n, s in enumerate(problem.states) if s.periodic]
        self._path = self._table(self._at.path, self._own, horizon + 1)
        self._costates = self._in_step(self._at.costate, self._node)
        self._multipliers = self._table(self._at.multipliers, self._lines.shape[1])
        self._own_sizes, self._applies = self._sizes[: self._own], self._lines != NONE

    def _number(self, soft: bool) -> None:
        """Choose the variables and rows of each stage, from tables with a line for each stage."""
        program, node, own, horizon = self._program, self._node, self._own, len(self._steps)
        problem, counts, stage = program.problem, program.counts, program.problem.stage
        ends = np.cumsum(counts)
        rows, first_single, carry = int(ends[-1]), int(ends[1]), int(soft and counts.shared > 0)
        nonzeros = np.array(program.places["rows"], int).reshape(-1, 2)
        ahead = np.isin(np.arange(rows), nonzeros[nonzeros[:, 1] >= own, 0])
        applies = np.ones((horizon, rows), bool)
        applies[:-1, ends[2] :] = False
        # An input's bounds are bounds of its variable, and an equality is one row.
        applies[:, : counts.bounds] = (
            np.bincount(nonzeros[:, 0], minlength=rows)[: counts.bounds] > 1
        )
        pairs = [n for n, row in enumerate(stage.rows, counts.bounds) if row.kind == "equality"]
        applies[:, pairs[1::2]] &= soft
        has_slack = applies[:, first_single:].copy()
        has_slack[:, ends[3] - first_single :] &= soft

        def staged(by_step: NDArray[np.bool_], later: NDArray[np.bool_]) -> NDArray[np.bool_]:
            table = np.zeros((horizon + 1, by_step.shape[1]), bool)
            table[self._steps + later, np.arange(by_step.shape[1])] = by_step
            return table

        every, running = np.ones((horizon + 1, 1), bool), np.arange(horizon + 1)[:, None] < horizon
        states = np.tile(every, node + carry)
        controls = np.tile(running, own - node), staged(has_slack, ahead[first_single:])
        present = np.hstack([states, *controls, np.tile(running, carry)])
        used = np.hstack([np.tile(running, node + carry), staged(applies, ahead), states])
        used[1:, -states.shape[1] :] = False
        column, line = (np.where(t, t.cumsum().reshape(t.shape) - 1, NONE) for t in (present, used))
        self.later_columns, self.later_rows = _later(column), _later(line)
        self.structure: dict[str, Any] = {
            "N": horizon,
            "nx": [node + carry] * (horizon + 1),
            "nu": present[:, node + carry :].sum(axis=1).tolist(),
            "ng": used[:, node + carry :].sum(axis=1).tolist(),
        }

        # From here on, tables have a line for each step, as the compiled code's do.
        self._variables = np.hstack([column[:, :node], column[:, node + carry : own + carry]])
        self._columns = np.hstack([self._variables[:-1], column[1:, : len(problem.states)]])
        self._gaps, self._carrying = line[:-1, :node], line[:-1, node : node + carry]
        self._lines = line[self._steps + ahead, node + carry + np.arange(rows)]
        singles = np.arange(first_single, rows)
        self._slacks = np.full((horizon, rows), NONE)
        self._slacks[:, singles] = column[
            self._steps + ahead[singles], own + carry + singles - first_single
        ]
        self._shared, self._carried = (
            column[:-1, present.shape[1] - carry :],
            column[1:, node : node + carry],
        )
        if carry:
            shared = slice(counts.bounds, first_single)
            self._slacks[:, shared] = np.where(ahead[shared], self._carried, self._shared)
        terminal = self._slacks[:, ends[3] :]
        self.shared_slacks = np.r_[self._shared.ravel(), terminal[terminal != NONE]]

        low, high = np.full(present.sum(), -np.inf), np.full(present.sum(), np.inf)
        inputs, sizes = self._variables[:-1, node:], self._sizes[node:own]
        low[inputs], high[inputs] = problem.low / sizes, problem.high / sizes
        own_slacks = self._slacks[:, first_single:]
        low[np.r_[self._shared.ravel(), own_slacks[own_slacks != NONE]]] = 0
        self._first, self._pins = column[0, : node + carry], line[0, node + carry + rows :]
        lower = np.zeros(used.sum())
        lower[self._lines[applies]] = -np.inf
        lower[self._lines[:, [] if soft else pairs[::2]]] = 0
        self.bounds = {"lbx": low, "ubx": high, "lbg": lower, "ubg": np.zeros(used.sum())}

    def _table(self, first: int, rows: int, steps: int | None = None) -> Indices:
        """Where a table's elements are in memory: an array (steps, rows)."""
        places: Indices = np.arange(steps or len(self._steps))[:, None] + first
        return places + self._at.stride * np.arange(rows)

    def _in_step(self, first: int, count: int) -> Indices:
        """The same for a row of each `fh_step`."""
        places: Indices = first + self._at.step_size * self._steps + np.arange(count)
        return places

    def read_path(self) -> Array:
        """The solver's path: a line for each stage, of its node and input."""
        return self.solver.memory[self._path]

    def begin_at(self, path: Array) -> Array:
        """The variables for `path`, whose first node they must keep."""
        x, has = np.zeros(len(self.bounds["lbx"])), self._variables != NONE
        x[self._variables[has]] = (path / self._own_sizes)[has]
        self.bounds["lbg"][self._pins] = self.bounds["ubg"][self._pins] = x[self._first]
        return x

    def write_path(self, x: Array) -> None:
        """Make the variables `x` the solver's path. Angles are wrapped there, and not here."""
        path = x[self._variables] * self._own_sizes
        for index, low, high in self._periods:
            angles = path[:, index]
            angles -= (angles - low) // (high - low) * (high - low)
        self.solver.memory[self._path] = path

    def write_multipliers(self, on_rows: Array) -> None:
        """Give the compiled code the weights of the second derivatives."""
        self.solver.memory[self._costates] = on_rows[self._gaps] / -self._sizes[: self._node]
        self.solver.memory[self._multipliers] = on_rows[self._lines] * self._applies

    def cost(self) -> Terms:
        """The cost, apart from that of the slacks."""
        return joined((0, 0, self._table(self._at.cost, 1), _COST_SIZE))

    def prices(self) -> Array:
        """The cost's slope by the slacks."""
        counts, prices = self._program.counts, np.zeros(len(self.bounds["lbx"]))
        slacks = self._slacks[:, counts.bounds + counts.shared :]
        known = self.solver.memory[self._table(self._at.prices, slacks.shape[1])]
        prices[slacks[slacks != NONE]], prices[self._shared] = known[slacks != NONE], PRICE
        return _COST_SIZE * prices

    def gradient(self) -> Terms:
        """Of `cost`."""
        sources = self._table(self._at.gradient, len(self._sizes))
        return joined((self._columns, 0, sources, _COST_SIZE * self._sizes))

    def rows(self) -> Terms:
        """The rows, apart from `linear_jacobian`. A gap is the next node less the step's end."""
        gaps = self._in_step(self._at.gap, self._node)
        return joined(
            (self._gaps, 0, gaps, -1 / self._sizes[: self._node]),
            (self._lines, 0, self._table(self._at.rows, self._lines.shape[1]), 1),
        )

    def linear_jacobian(self) -> Terms:
        """The rest of the rows, which is linear: their slacks, and the first node."""
        return joined(
            (self._pins, self._first, NONE, 1),
            (self._lines, self._slacks, NONE, -1),
            (self._carrying, self._carried, NONE, 1),
            (self._carrying, self._shared, NONE, -1),
        )

    def jacobian(self) -> Terms:
        """Of `rows`."""
        node, own, sizes = self._node, self._own, self._sizes
        row, variable = np.array(self._program.places["rows"], int).reshape(-1, 2).T
        i, j = np.indices((node, own)).reshape(2, -1)
        dynamics = self._in_step(self._at.dynamics, 1) + self._at.row_size * i + j
        normals = self._table(self._at.normals, len(row))
        return joined(
            (self._gaps, self._variables[1:, :node], NONE, 1),
            (self._gaps[:, i], self._columns[:, j], dynamics, -sizes[j] / sizes[i]),
            (self._lines[:, row], self._columns[:, variable], normals, sizes[variable]),
        )

    def hessians(self) -> tuple[Terms, Terms]:
        """Of the cost, and of multipliers . rows."""
        states, sizes = len(self._program.problem.states), self._sizes

        def symmetric(first: int, i: Indices, j: Indices, factor: float) -> list[tuple[Any, ...]]:
            sources, columns = self._table(first, len(i)), self._columns
            factors = factor * sizes[i] * sizes[j] / np.where(i == j, 2, 1)
            return [(columns[:, a], columns[:, b], sources, factors) for a, b in ((i, j), (j, i))]

        entries = np.transpose(self._program.places["hessian"])
        point = np.r_[:states, self._node : self._own]
        below = (point[index] for index in np.tril_indices(len(point)))
        curvature = symmetric(self._at.row_curvature, entries[0], entries[1], 1)
        if self._program.places["bends"]:
            curvature += symmetric(self._at.flow_curvature, next(below), next(below), 1)
        cost = symmetric(self._at.hessian, entries[0], entries[1], _COST_SIZE)
        return joined(*cost), joined(*curvature)


def joined(*parts: tuple[Any, ...]) -> Terms:
    """Terms from arrays that broadcast together, less those of a row or column that is `NONE`."""
    flat = [[array.ravel() for array in np.broadcast_arrays(*part)] for part in parts]
    rows, columns, sources, factors = map(np.concatenate, zip(*flat, strict=True))
    kept = (rows != NONE) & (columns != NONE)
    return Terms(rows[kept], columns[kept], sources[kept], factors[kept].astype(float))


def _later(numbers: Indices) -> Indices:
    later = numbers.copy()
    later[:-1] = np.where(numbers[1:] != NONE, numbers[1:], numbers[:-1])
    kept: Indices = later[numbers != NONE]
    return kept
