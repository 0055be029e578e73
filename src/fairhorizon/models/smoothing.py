"""Round off a problem's kinks and jumps, for the methods that follow gradients."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import casadi as ca

from fairhorizon import checks
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression, Traced, operations

WIDTH = "smoothing_width"
"""The parameter that holds the width in a smoothed problem."""

_SMOOTHED: dict[int, Callable[..., Expression]] = {
    ca.OP_FABS: lambda width, a: _size(a, width),
    ca.OP_SIGN: lambda width, a: a / _size(a, width),
    ca.OP_FMAX: lambda width, a, b: (a + b + _size(a - b, width)) / 2,
    ca.OP_FMIN: lambda width, a, b: (a + b - _size(a - b, width)) / 2,
}


def smooth(problem: Problem, width: float) -> Problem:
    """`problem` with `fabs`, `fmin`, `fmax` and `sign` made smooth, to give to `OnModel`.

    Each is written with |a|, which becomes sqrt(a^2 + width^2): `width` has the unit of the
    argument. It is the parameter "smoothing_width", so another width compiles nothing.
    `if_else`, wrapping and `saturate` stay as they are.
    """
    parameters = {**problem.parameters, WIDTH: checks.positive("width", width)}
    changed = {name: _smoothed(name, traced) for name, traced in problem.traced.items()}
    return Problem(**{**problem.arguments, **changed, "parameters": parameters})


def _size(value: Expression, width: Expression) -> Expression:
    return ca.sqrt(value**2 + width**2)


def _smoothed(name: str, traced: Traced) -> Traced:
    if not operations(traced.function) & _SMOOTHED.keys():
        return traced
    symbols, width = traced.function.sx_in(), ca.SX.sym("width")
    values = _replay(name, traced.function, symbols, width)
    function = ca.Function("traced", [*symbols, width], [ca.vertcat(*values)])
    return Traced(function, (*traced.reads, WIDTH), traced.names)


def _replay(
    name: str, function: ca.Function, arguments: Sequence[Expression], width: Expression
) -> list[Expression]:
    """The nonzeros of the one output of `function`, with its non-smooth operations replaced."""
    work: dict[int, Expression] = {}
    values = [ca.SX(0)] * function.nnz_out(0)
    nodes = function.instructions_sx()
    for index in range(function.n_instructions()):
        operation = function.instruction_id(index)
        reads, writes = function.instruction_input(index), function.instruction_output(index)
        if operation == ca.OP_CONST:
            work[writes[0]] = ca.SX(function.instruction_constant(index))
        elif operation == ca.OP_INPUT:
            work[writes[0]] = arguments[reads[0]][reads[1]]
        elif operation == ca.OP_OUTPUT:
            values[writes[1]] = work[reads[0]]
        elif operation == ca.OP_CALL:
            results = _call(name, nodes[index].which_function(), [work[at] for at in reads])
            work.update(zip(writes, results, strict=True))
        elif operation in _SMOOTHED:
            work[writes[0]] = _SMOOTHED[operation](width, *(work[at] for at in reads))
        else:
            apply = ca.SX.binary if len(reads) == 2 else ca.SX.unary
            work[writes[0]] = apply(operation, *(work[at] for at in reads))
    return values


def _call(name: str, callee: ca.Function, nonzeros: list[Expression]) -> list[Expression]:
    if operations(callee) & _SMOOTHED.keys():
        raise ValueError(
            f"{name} has fabs, fmin, fmax or sign inside a function that CasADi cannot expand, "
            "where smooth cannot reach: write the smooth form there yourself"
        )
    offsets = [0, *accumulate(map(callee.nnz_in, range(callee.n_in())))]
    pieces = ca.vertsplit(ca.vertcat(*nonzeros), offsets)
    arguments = [ca.SX(callee.sparsity_in(index), piece) for index, piece in enumerate(pieces)]
    return [value for result in callee.call(arguments) for value in result.nonzeros()]
