"""An SX function as a list of instructions, for `c/tape.h` to run over many lanes at a time.

A tape takes no time to compile, and gives the same results as straight-line code at about half its
speed. So it serves what is too large to compile quickly, and what mostly calls other functions.

Each instruction is its code, and then:

    an elementary operation    the slot of its result, and those of its operands
    CONSTANT                   a slot. Constants are taken in turn from a list of their own
    READ, WRITE                a slot, a table and a row
    SUM                        two slots, for the result and its first term; a count n; n slots,
                               each with a constant factor. This is a row of a matrix product
    CALL                       the callee's number, a count of tables, and each one's first slot
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import casadi as ca

from fairhorizon.codegen.emit import OPERATIONS
from fairhorizon.models.graphs.rewriting import instructions

# After CasADi's own codes, which the elementary operations keep.
CODES = dict(
    zip(("HALT", "CONSTANT", "READ", "WRITE", "SUM", "CALL"), range(200, 206), strict=True)
)
HALT, CONSTANT, READ, WRITE, SUM, CALL = CODES.values()


@dataclass(eq=False, slots=True)
class _Node:
    """A value; or a call, whose `results` are values."""

    code: int
    operands: list["_Node"]
    constants: list[float] = field(default_factory=list)
    place: tuple[int, ...] = ()  # the table and row, or a callee's number and its tables' rows
    results: list["_Node"] = field(default_factory=list)


class Tape:
    """The instructions of `function`. `number` gives a callee's place in the list of callees."""

    def __init__(self, function: ca.Function, number: Callable[[ca.Function], int]) -> None:
        self.code: list[int] = []
        self.constants: list[float] = []
        self.operations: set[int] = set()
        self._write(_with_sums(_nodes(function, number)))

    def _write(self, nodes: list[_Node]) -> None:
        """Give each value a slot, which is free again after its last use."""
        uses = Counter(operand for node in nodes for operand in node.operands)
        # The first slots are where calls get their tables.
        self.slots = max((sum(node.place[1:]) for node in nodes if node.code == CALL), default=0)
        slot: dict[_Node, int] = {}
        free: list[int] = []

        def take(node: _Node) -> int:
            slot[node] = free.pop() if free else self.slots
            self.slots = max(self.slots, slot[node] + 1)
            return slot[node]

        for node in nodes:
            reads = [slot[operand] for operand in node.operands]
            uses.subtract(node.operands)
            free += [slot[each] for each in dict.fromkeys(node.operands) if not uses[each]]
            self.constants += node.constants
            if node.code == CALL:
                firsts = [0, *accumulate(node.place[1:-1])]
                self.code += [n for row, at in enumerate(reads) for n in (ca.OP_ASSIGN, row, at)]
                self.code += [CALL, node.place[0], len(firsts), *firsts]
                for row, result in enumerate(node.results, len(reads)):
                    self.code += [ca.OP_ASSIGN, take(result), row] if uses[result] else []
                self.operations.add(ca.OP_ASSIGN)
            elif node.code == WRITE:
                self.code += [WRITE, *reads, *node.place]
            elif node.code == SUM:
                self.code += [SUM, take(node), reads[0], len(reads) - 1, *reads[1:]]
            else:
                self.code += [node.code, take(node), *reads, *node.place]
                self.operations |= {node.code} & OPERATIONS
        self.code.append(HALT)


def _nodes(function: ca.Function, number: Callable[[ca.Function], int]) -> list[_Node]:
    nodes: list[_Node] = []
    held: dict[int, _Node] = {}
    for index, code, reads, writes, callee in instructions(function):
        if code == ca.OP_CONST:
            node = _Node(CONSTANT, [], [function.instruction_constant(index)])
        elif code == ca.OP_INPUT:
            node = _Node(READ, [], place=tuple(reads))
        elif code == ca.OP_OUTPUT:
            nodes.append(
                _Node(WRITE, [held[reads[0]]], place=(function.n_in() + writes[0], writes[1]))
            )
            continue
        elif code in OPERATIONS:
            node = _Node(code, [held[at] for at in reads])
        else:
            callee = callee or _as_function(code, len(reads))
            rows = [
                *map(callee.nnz_in, range(callee.n_in())),
                *map(callee.nnz_out, range(callee.n_out())),
            ]
            results = [_Node(CALL, []) for _ in writes]
            operands = [held[at] for at in reads]
            nodes.append(_Node(CALL, operands, place=(number(callee), *rows), results=results))
            held.update(zip(writes, results, strict=True))
            continue
        nodes.append(node)
        held[writes[0]] = node
    return nodes


def _as_function(code: int, count: int) -> ca.Function:
    """An operation with no vector form, such as erfinv, as a function that only CasADi can run."""
    x = ca.MX.sym("x", count)
    value = ca.MX.binary(code, x[0], x[1]) if count == 2 else ca.MX.unary(code, x)
    return ca.Function("operation", [x], [value])


def _with_sums(nodes: list[_Node]) -> list[_Node]:
    """Join each run of `total + constant * value` into one SUM, and drop what is then unused."""
    uses = Counter(operand for node in nodes for operand in node.operands)
    for node in nodes:
        if node.code not in (ca.OP_ADD, ca.OP_SUB):
            continue
        sides = [(0, 1), (1, 0)] if node.code == ca.OP_ADD else [(0, 1)]
        for total, term in ((node.operands[a], node.operands[b]) for a, b in sides):
            if term.code != ca.OP_MUL or uses[term] > 1:
                continue
            factor, value = sorted(term.operands, key=lambda each: each.code != CONSTANT)
            if factor.code == CONSTANT:
                sign = 1 if node.code == ca.OP_ADD else -1
                longer = total.code == SUM and uses[total] == 1
                node.operands, node.constants = (
                    (total.operands, total.constants) if longer else ([total], [])
                )
                node.code = SUM
                node.operands.append(value)
                node.constants.append(sign * factor.constants[0])
                break
    needed: set[_Node] = set()
    kept = []
    for node in reversed(nodes):
        if node.code in (WRITE, CALL) or node in needed:
            kept.append(node)
            needed.update(node.operands)
    return kept[::-1]
