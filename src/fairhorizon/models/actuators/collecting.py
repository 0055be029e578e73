"""Collect the terms in one input, so that a map that was spread over a sum becomes one node.

`x + fmax(u - 1, 0) + fmin(u + 1, 0)` has no node that is the deadzone, nor has an `if_else` with a
state in its branches. Multiplied out, each is a polynomial in *atoms*: the nodes that are no sums
or products. It is written again as

    A + B_1 g_1(u) + B_2 g_2(u) + ...,

with a term for each product B of the other variables' atoms. Each g has lost its common factors,
so those that are in proportion are the same node. All of this is algebra, and changes no value.
"""

import math
from collections import Counter
from itertools import product
from typing import TypeAlias

import casadi as ca

from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.graphs.rewriting import apply
from fairhorizon.models.tracing import TRUTH_VALUES, Expression

Monomial: TypeAlias = tuple[int, ...]
"""The sorted numbers of the nodes that are multiplied. ~n stands for 1 / node n."""

Polynomial: TypeAlias = dict[Monomial, float]

_MOST_TERMS = 64  # A node with more is an atom.
_DIGITS = 12  # to which two coefficients must agree, since CasADi has rounded products of constants


def collected(graph: Graph, variable: int) -> Expression:
    """The graph's expression, with its terms in `variable` collected."""
    collector = _Collector(graph, variable)
    return ca.vertcat(*map(collector.value, graph.outputs))


class _Collector:
    def __init__(self, graph: Graph, variable: int) -> None:
        self._graph, self._nodes, self._variable = graph, graph.nodes, variable
        self._polynomials: list[Polynomial] = []
        self._values = list(graph.values)
        self._maps: dict[object, Expression] = {}
        self._unwritten: set[int] = set()
        for number, node in enumerate(graph.nodes):
            polynomial = self._expanded(number)
            mixed = variable in node.variables and len(node.variables) > 1
            if polynomial is None or len(polynomial) > _MOST_TERMS:
                polynomial = {(number,): 1.0}
                if mixed:
                    instruction, which = node.detail
                    operands = [self.value(n) for n in node.operands]
                    self._values[number] = apply(instruction, operands)[which]
            elif variable in node.variables:
                self._unwritten.add(number)
            self._polynomials.append(polynomial)

    def _expanded(self, number: int) -> Polynomial | None:
        """A node in terms of its operands' atoms; None if it is an atom itself."""
        operation, operands, _, detail = self._nodes[number]
        parts = [self._polynomials[n] for n in operands]
        branches = self._graph.branches(number)
        if branches and self._is_condition(min(condition for condition, _ in branches)):
            return _chosen({condition: self._polynomials[n] for condition, n in branches})
        match operation:
            case ca.OP_CONST:
                return _sum({}, {(): float(detail)})
            case ca.OP_ADD:
                return _sum(*parts)
            case ca.OP_SUB:
                return _sum(parts[0], _product({(): -1}, parts[1]))
            case ca.OP_NEG | ca.OP_TWICE:
                return _product({(): -1 if operation == ca.OP_NEG else 2}, parts[0])
            case ca.OP_MUL if len(parts[0]) * len(parts[1]) <= _MOST_TERMS:
                return _product(*parts)
            case ca.OP_DIV if list(parts[1]) == [()]:
                return _product(parts[0], {(): 1 / parts[1][()]})
            case ca.OP_DIV:
                return _product(parts[0], {(~operands[1],): 1})
        return None

    def _is_condition(self, number: int) -> bool:
        """Whether a node is 0 or 1 by the input alone. Any other guards its branch as it did."""
        node = self._nodes[number]
        return node.operation in TRUTH_VALUES and node.variables == {self._variable}

    def value(self, number: int) -> Expression:
        """A node with its terms collected."""
        if number in self._unwritten:
            self._unwritten.remove(number)
            self._values[number] = self._written(self._polynomials[number])
        return self._values[number]

    def _written(self, polynomial: Polynomial) -> Expression:
        alone, total = {self._variable}, ca.SX(0)
        groups: dict[Monomial, Polynomial] = {}
        for monomial, coefficient in sorted(polynomial.items()):
            read = [self._nodes[max(n, ~n)].variables for n in monomial]
            if alone not in read:
                total += self._term(monomial, coefficient)
                continue
            own = tuple(n for n, each in zip(monomial, read, strict=True) if each <= alone)
            others = tuple(n for n in monomial if n not in own)
            groups.setdefault(others, {})[own] = coefficient
        for others, terms in groups.items():
            total += self._term(others, self._factored(terms))
        return total

    def _factored(self, terms: Polynomial) -> Expression:
        """A polynomial in the input and the parameters, as a factor times a map g."""
        shared = Counter(n for n in next(iter(terms)) if not self._nodes[max(n, ~n)].variables)
        for monomial in terms:
            shared &= Counter(monomial)
        left = sorted((tuple((Counter(m) - shared).elements()), c) for m, c in terms.items())
        scale = left[0][1]
        key = tuple((monomial, f"{c / scale:.{_DIGITS}g}") for monomial, c in left)
        if key not in self._maps:
            self._maps[key] = sum(self._term(monomial, c / scale) for monomial, c in left)
        return self._term(tuple(shared.elements()), scale) * self._maps[key]

    def _term(self, monomial: Monomial, factor: Expression) -> Expression:
        conditions = [n for n in monomial if n >= 0 and self._is_condition(n)]
        for n in monomial:
            if n not in conditions:
                factor = factor * self.value(n) if n >= 0 else factor / self.value(~n)
        for n in conditions:
            factor = ca.if_else(self.value(n), factor, 0)
        return factor


def _chosen(branches: dict[int, Polynomial]) -> Polynomial:
    """An `if_else`, from its branches by their conditions. A term that both have needs neither."""
    first, *others = branches.values()
    shared = dict(first.items() & others[0].items()) if others else {}
    total = shared
    for condition, branch in branches.items():
        own = {monomial: c for monomial, c in branch.items() if monomial not in shared}
        total = _sum(total, _product({(condition,): 1}, own))
    return total


def _sum(first: Polynomial, second: Polynomial) -> Polynomial:
    total = dict(first)
    for monomial, coefficient in second.items():
        before = total.pop(monomial, 0.0)
        if not math.isclose(before, -coefficient, rel_tol=10**-_DIGITS):
            total[monomial] = before + coefficient
    return total


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for (one, a), (other, b) in product(first.items(), second.items()):
        total = _sum(total, {tuple(sorted(one + other)): a * b})
    return total
