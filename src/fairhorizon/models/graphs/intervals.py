"""Bounds on the nodes of a `Graph`, by interval arithmetic. They may be wide, but they hold."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import product

import casadi as ca
import numpy as np

from fairhorizon.checks import Interval
from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.tracing import TRUTH_VALUES

ANYTHING = -math.inf, math.inf

_DEEPEST = 40  # operations that are followed back. Python's stack is finite.
_RANGES: dict[int, Interval] = {
    **dict.fromkeys(TRUTH_VALUES, (0, 1)),
    **dict.fromkeys([ca.OP_SIN, ca.OP_COS, ca.OP_SIGN], (-1, 1)),
    ca.OP_ATAN2: (-math.pi, math.pi),
    ca.OP_HYPOT: (0, math.inf),
}
# These are monotone in each operand on either side of 0. So they are extreme at the ends, or at 0.
_MONOTONE: dict[int, Callable[..., float]] = {
    ca.OP_ADD: np.add,
    ca.OP_SUB: np.subtract,
    ca.OP_MUL: lambda a, b: a * b if a and b else 0.0,
    ca.OP_DIV: np.divide,
    ca.OP_NEG: np.negative,
    ca.OP_TWICE: lambda a: 2 * a,
    ca.OP_SQ: np.square,
    ca.OP_SQRT: lambda a: math.sqrt(max(a, 0)),
    ca.OP_FABS: abs,
    ca.OP_FMIN: min,
    ca.OP_FMAX: max,
    ca.OP_EXP: np.exp,
    ca.OP_TANH: math.tanh,
    ca.OP_ATAN: math.atan,
}


class Bounds:
    """Bounds on any node, given the bounds of some `known` nodes and `conditions` that are true."""

    def __init__(
        self, graph: Graph, known: Mapping[int, Interval], conditions: Iterable[int] = ()
    ) -> None:
        self._graph, self._known = graph, dict(known)
        self._found: dict[int, Interval] = {}
        for condition in conditions:
            self._assume(condition, true=True)

    def of(self, number: int, depth: int = _DEEPEST) -> Interval:
        """The least and the greatest value of a node."""
        if number not in self._found:
            found = self._from_operands(number, depth - 1) if depth > 0 else ANYTHING
            self._found[number] = _common(found, self._known.get(number, ANYTHING))
        return self._found[number]

    def _from_operands(self, number: int, depth: int) -> Interval:
        operation, operands, _, detail = self._graph.nodes[number]
        if operation == ca.OP_CONST:
            return float(detail), float(detail)
        branches = self._graph.branches(number)
        if branches:
            # Each branch is examined anew, so nested ones must run out of depth sooner.
            ends = [
                end
                for condition, value in branches
                for end in Bounds(self._graph, self._known, [condition]).of(value, depth - 4)
            ]
            if len(branches) == 1:
                ends.append(0.0)
            return min(ends), max(ends)
        if operation not in _MONOTONE:
            return _RANGES.get(operation, ANYTHING)
        ranges = [self.of(operand, depth) for operand in operands]
        if operation == ca.OP_DIV and ranges[1][0] <= 0 <= ranges[1][1]:
            return ANYTHING
        points = [(low, min(max(0.0, low), high), high) for low, high in ranges]
        with np.errstate(all="ignore"):
            values = [_MONOTONE[operation](*corner) for corner in product(*points)]
        # NaN, as from inf - inf, lies between other corners' values.
        return float(np.nanmin(values)), float(np.nanmax(values))

    def _assume(self, condition: int, *, true: bool) -> None:
        operation, operands, *_ = self._graph.nodes[condition]
        if operation == ca.OP_NOT:
            self._assume(operands[0], true=not true)
        elif operation in ((ca.OP_AND, ca.OP_MUL) if true else (ca.OP_OR,)):
            for operand in operands:
                self._assume(operand, true=true)
        elif operation in (ca.OP_LT, ca.OP_LE):
            lesser, greater = operands if true else operands[::-1]
            self._narrow(lesser, (-math.inf, self._constant(greater, math.inf)))
            self._narrow(greater, (self._constant(lesser, -math.inf), math.inf))

    def _narrow(self, number: int, ends: Interval) -> None:
        self._known[number] = low, high = _common(ends, self._known.get(number, ANYTHING))
        operation, operands, *_ = self._graph.nodes[number]
        if operation == ca.OP_FABS:
            self._narrow(operands[0], (-high, high))
        elif operation in (ca.OP_ADD, ca.OP_SUB):
            shift = self._constant(operands[1], math.nan) * (1 if operation == ca.OP_SUB else -1)
            if not math.isnan(shift):
                self._narrow(operands[0], (low + shift, high + shift))

    def _constant(self, number: int, otherwise: float) -> float:
        node = self._graph.nodes[number]
        return float(node.detail) if node.operation == ca.OP_CONST else otherwise


def _common(first: Interval, second: Interval) -> Interval:
    return max(first[0], second[0]), min(first[1], second[1])
