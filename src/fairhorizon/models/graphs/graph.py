"""An expression as a list of operations, so that a part of it can be examined or replaced."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import casadi as ca

from fairhorizon.models.graphs.rewriting import apply, instructions
from fairhorizon.models.tracing import Expression


class Node(NamedTuple):
    """One value of a graph.

    Attributes:
        operands: the numbers of earlier nodes.
        variables: the numbers of the variables that it depends on.
        detail: a leaf's own value; or else the instruction, and which of its results this is.
    """

    operation: int
    operands: tuple[int, ...]
    variables: frozenset[int]
    detail: Any = None


class Graph:
    """The column `expression` of the symbols `variables` and `parameters`.

    Attributes:
        function: of the variables and the parameters. The nodes are its instructions' results.
        nodes: each after its operands.
        outputs: the node of each element of the expression.
        values: each node as an expression.
    """

    def __init__(self, expression: Expression, variables: Expression, parameters: Expression):
        symbols = [variables, parameters]
        function = ca.Function("graph", symbols, [ca.densify(expression)], {"cse": True})
        self.function = function
        self.nodes: list[Node] = []
        self.outputs = [0] * expression.numel()
        held: dict[int, int] = {}  # The node in each of CasADi's work slots.
        for each in instructions(function):
            if each.code == ca.OP_OUTPUT:
                self.outputs[each.writes[1]] = held[each.reads[0]]
                continue
            if each.code == ca.OP_CONST:
                constant = ca.SX(function.instruction_constant(each.number))
                new = [Node(each.code, (), frozenset(), constant)]
            elif each.code == ca.OP_INPUT:
                argument, element = each.reads
                own = frozenset([] if argument else [element])
                new = [Node(each.code, (), own, symbols[argument][element])]
            else:
                operands = tuple(held[slot] for slot in each.reads)
                own = frozenset().union(*(self.nodes[n].variables for n in operands))
                new = [Node(each.code, operands, own, (each, n)) for n in range(len(each.writes))]
            held |= {slot: number for number, slot in enumerate(each.writes, len(self.nodes))}
            self.nodes += new
        self.values = self.evaluate({})

    def replaced(self, changes: Mapping[int, Expression]) -> Expression:
        """The expression with other values for some nodes."""
        values = self.evaluate(changes)
        return ca.vertcat(*(values[n] for n in self.outputs))

    def evaluate(self, changes: Mapping[int, Expression]) -> list[Expression]:
        """Each node as an expression, with other values for some."""
        values: list[Expression] = []
        results: list[Expression] = []
        for number, (_, operands, _, value) in enumerate(self.nodes):
            if operands:
                instruction, which = value  # The results of one call are in succession.
                results = results if which else apply(instruction, [values[n] for n in operands])
                value = results[which]
            values.append(changes.get(number, value))
        return values

    def upstream(self, ends: Iterable[int]) -> set[int]:
        """`ends` and the nodes that they are made of."""
        found = set(ends)
        for number in reversed(range(len(self.nodes))):
            if number in found:
                found.update(self.nodes[number].operands)
        return found

    def bottlenecks(self, variable: int, ends: list[int]) -> list[int]:
        """The nodes by which every path from `variable` to the nodes `ends` goes, in order."""
        live = self.upstream(ends)
        reached = [n for n in sorted(live) if variable in self.nodes[n].variables]
        last_use = {operand: n for n in reached for operand in self.nodes[n].operands}
        last_use |= dict.fromkeys(ends, len(self.nodes))
        found, furthest = [], -1
        for number in reached:
            if furthest <= number:  # No edge from an earlier node leaps over this one.
                found.append(number)
            furthest = max(furthest, last_use[number])
        return found

    def branches(self, number: int) -> list[tuple[int, ...]]:
        """(condition, value) for each side of an `if_else`, which CasADi writes as their sum."""
        nodes = self.nodes
        if nodes[number].operation == ca.OP_IF_ELSE_ZERO:
            return [nodes[number].operands]
        if nodes[number].operation == ca.OP_ADD:
            sides = [nodes[n] for n in nodes[number].operands]
            if all(side.operation == ca.OP_IF_ELSE_ZERO for side in sides):
                first, second = sorted(side.operands[0] for side in sides)
                if nodes[second].operation == ca.OP_NOT and nodes[second].operands == (first,):
                    return [side.operands for side in sides]
        return []

    def terms_in(self, variable: int) -> tuple[Expression, Expression]:
        """A scalar expression as a sum: the terms in `variable` alone, and the others."""
        own: list[Expression] = []
        others: list[Expression] = []
        for node, value in zip(self.nodes, self.values, strict=True):
            if node.variables == {variable}:
                pair = [value, ca.SX(0)]
            elif variable in node.variables and (factors := self._factors(node)) is not None:
                pair = [
                    apply(node.detail[0], [factors.get(n, parts[n]) for n in node.operands])[0]
                    for parts in (own, others)
                ]
            else:
                pair = [ca.SX(0), value]
            own.append(pair[0])
            others.append(pair[1])
        return own[self.outputs[0]], others[self.outputs[0]]

    def _factors(self, node: Node) -> dict[int, Expression] | None:
        """If `node` is linear in its other operands, those that are fixed factors."""
        if node.operation in (ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE):
            return {}
        possible = {ca.OP_MUL: node.operands, ca.OP_DIV: node.operands[1:]}.get(node.operation, ())
        return {n: self.values[n] for n in possible if not self.nodes[n].variables} or None
