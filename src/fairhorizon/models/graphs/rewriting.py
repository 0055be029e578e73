"""Copy an SX function one operation at a time, changing some on the way."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import casadi as ca

from fairhorizon.models.tracing import Expression


class Instruction(NamedTuple):
    """One of an SX function's instructions.

    Attributes:
        number: its place in the function.
        code: such as `casadi.OP_SIN`.
        reads: work slots; for `OP_INPUT`, the number of the input and of its nonzero.
        writes: work slots; for `OP_OUTPUT`, the number of the output and of its nonzero.
        callee: for `OP_CALL`, the function. It reads and writes that function's nonzeros.
    """

    number: int
    code: int
    reads: list[int]
    writes: list[int]
    callee: ca.Function | None


def instructions(function: ca.Function) -> Iterator[Instruction]:
    """Those of an SX function, in order."""
    nodes = None
    for number in range(function.n_instructions()):
        if (code := function.instruction_id(number)) == ca.OP_CALL and nodes is None:
            nodes = function.instructions_sx()
        callee = nodes[number].which_function() if code == ca.OP_CALL else None  # type: ignore[index]
        reads, writes = function.instruction_input(number), function.instruction_output(number)
        yield Instruction(number, code, reads, writes, callee)


def apply(instruction: Instruction, operands: Sequence[Expression]) -> list[Expression]:
    """What an operation or a call gives for these operands."""
    if instruction.callee is not None:
        return call_on_nonzeros(instruction.callee, operands)
    return [(ca.SX.binary if len(operands) == 2 else ca.SX.unary)(instruction.code, *operands)]


Rule: TypeAlias = Callable[[Instruction, Sequence[Expression]], list[Expression]]


def rewrite(function: ca.Function, arguments: Sequence[Expression], rule: Rule) -> Expression:
    """The nonzeros of all that `function` gives at `arguments`, with `rule` in place of `apply`."""
    work: dict[int, Expression] = {}
    firsts = [0, *accumulate(map(function.nnz_out, range(function.n_out())))]
    results = [ca.SX(0)] * firsts[-1]
    for each in instructions(function):
        if each.code == ca.OP_CONST:
            work[each.writes[0]] = ca.SX(function.instruction_constant(each.number))
        elif each.code == ca.OP_INPUT:
            work[each.writes[0]] = arguments[each.reads[0]][each.reads[1]]
        elif each.code == ca.OP_OUTPUT:
            results[firsts[each.writes[0]] + each.writes[1]] = work[each.reads[0]]
        else:
            work.update(zip(each.writes, rule(each, [work[at] for at in each.reads]), strict=True))
    return ca.vertcat(ca.SX(0, 1), *results)


def call_on_nonzeros(callee: ca.Function, nonzeros: Sequence[Expression]) -> list[Expression]:
    """The nonzeros of a function's outputs, from those of its inputs."""
    offsets = [0, *accumulate(map(callee.nnz_in, range(callee.n_in())))]
    pieces = ca.vertsplit(ca.vertcat(*nonzeros), offsets)
    arguments = [ca.SX(callee.sparsity_in(index), piece) for index, piece in enumerate(pieces)]
    return [value for result in callee.call(arguments) for value in result.nonzeros()]
