"""Turn a user's callable into a CasADi graph, once, and explain what goes wrong."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import casadi as ca
import numpy as np

Expression: TypeAlias = Any
"""A CasADi value: SX, MX or DM."""

Equation: TypeAlias = Callable[..., Any]
"""A function of CasADi symbols, or a `casadi.Function`."""


@dataclass(frozen=True, eq=False)
class Traced:
    """A traced callable. It pickles, and is called like the one it came from.

    Attributes:
        function: an SX function of the arguments, then of each parameter that it reads.
        reads: the names of those parameters.
    """

    function: ca.Function
    reads: tuple[str, ...]

    def __call__(self, *arguments: Any) -> Expression:
        fixed = self.function.n_in() - len(self.reads)
        return self.function(*arguments[:fixed], *(arguments[fixed][name] for name in self.reads))


class _Symbols(dict[str, Expression]):
    """The `p` that a callable receives."""

    def __missing__(self, name: str) -> Expression:
        raise LookupError(f"it reads p[{name!r}], but parameters has only {list(self)}")


def trace(
    name: str, equation: Equation, arguments: Mapping[str, int], parameters: Mapping[str, int]
) -> Traced:
    """Trace `equation` with a symbol for each of `arguments`; both mappings give sizes by name.

    The result is always an SX graph. What CasADi cannot expand stays in it as a call.
    """
    if isinstance(equation, Traced):
        sizes = [*arguments.values(), *(parameters.get(read) for read in equation.reads)]
        if _input_sizes(equation.function) != sizes:
            raise ValueError(
                f"{name} was written for other states, inputs or parameters: give {name} again"
            )
        return equation
    call = _with_parameters(name, equation, arguments, parameters)
    try:
        traced = _record(ca.SX, call, arguments, parameters)
    except Exception as error:
        try:
            traced = _record(ca.MX, call, arguments, parameters)
        except Exception:
            raise ValueError(f"{name} could not be traced: {_explain(error, arguments)}") from error
    if _has_nan(traced.function):
        raise ValueError(
            f"{name} contains NaN. Python's math functions and float() turn a symbol into NaN: "
            "write casadi.sin for math.sin, casadi.sqrt for math.sqrt, and so on"
        )
    return traced


def _input_sizes(function: ca.Function) -> list[int]:
    return [function.numel_in(index) for index in range(function.n_in())]


def _with_parameters(
    name: str, equation: Equation, arguments: Mapping[str, int], parameters: Mapping[str, int]
) -> Equation:
    """Return `equation` as a function of the arguments and `p`, whether or not it takes `p`."""
    listed = ", ".join(arguments)
    wanted = f"({listed}) or ({listed}, p)"
    if isinstance(equation, ca.Function):
        sizes, plain = _input_sizes(equation), list(arguments.values())
        if sizes not in (plain, [*plain, sum(parameters.values())]) or equation.n_out() != 1:
            raise ValueError(
                f"{name} is a casadi.Function with inputs of sizes {sizes} and "
                f"{equation.n_out()} outputs. It must take {wanted}, of sizes "
                f"{[*plain, sum(parameters.values())]}, and have one output"
            )
        return lambda *given: equation(
            *[*given[:-1], ca.vertcat(*given[-1].values())][: len(sizes)]
        )
    if not callable(equation):
        raise TypeError(f"{name} must be a function of {wanted}, not {equation!r}")
    signature = inspect.signature(equation)
    # A further argument with a default is the user's own, unless it is called p.
    takes_p = any(
        n in ("p", "parameters") for n in list(signature.parameters)[len(arguments) :][:1]
    )
    for size in sorted((len(arguments), len(arguments) + 1), reverse=takes_p):
        try:
            signature.bind(*range(size))
        except TypeError:
            continue
        return lambda *given: equation(*given[:size])
    raise TypeError(f"{name} must take {wanted}, but it takes {signature}")


def _record(
    kind: Any, call: Equation, arguments: Mapping[str, int], parameters: Mapping[str, int]
) -> Traced:
    symbols = [kind.sym(argument, size) for argument, size in arguments.items()]
    named = _Symbols({name: kind.sym("p", size) for name, size in parameters.items()})
    value = kind(ca.densify(_column(call(*symbols, named))))
    reads = tuple(name for name, symbol in named.items() if ca.depends_on(value, symbol))
    value = ca.substitute(
        [value],
        [s for n, s in named.items() if n not in reads],
        [kind.zeros(s.shape) for n, s in named.items() if n not in reads],
    )[0]
    function = ca.Function("traced", [*symbols, *(named[name] for name in reads)], [value])
    return Traced(function if kind is ca.SX else _as_sx(function), reads)


def _column(value: object) -> Expression:
    if isinstance(value, np.ndarray):
        value = value.reshape(-1).tolist()
    if isinstance(value, list | tuple):
        return ca.vertcat(*map(_column, value))
    if not isinstance(value, ca.SX | ca.MX | ca.DM | float | int | np.number):
        raise TypeError(f"it returned {value!r}, not a CasADi value or a list of them")
    return ca.vec(value)


def _as_sx(function: ca.Function) -> ca.Function:
    try:
        return function.expand()
    except RuntimeError:
        inputs = function.mx_in()
        whole = ca.Function("whole", inputs, function.call(inputs), {"never_inline": True})
        symbols = whole.sx_in()
        return ca.Function("traced", symbols, whole.call(symbols))


def _has_nan(function: ca.Function) -> bool:
    return any(
        function.instruction_id(index) == ca.OP_CONST
        and math.isnan(function.instruction_constant(index))
        for index in range(function.n_instructions())
    )


def _explain(error: Exception, arguments: Mapping[str, int]) -> str:
    message = str(error)
    if "truth value" in message:
        return (
            "it uses a Python if, and, or, min or max on a symbol. Write "
            "casadi.if_else(condition, a, b), casadi.logic_and, casadi.fmin or casadi.fmax"
        )
    if "out of bounds" in message.lower():
        sizes = " and ".join(f"{argument} has {size}" for argument, size in arguments.items())
        return f"an index is out of bounds ({sizes} elements): check it, and states and inputs"
    if "not iterable" in message or "has no len" in message:
        return "CasADi vectors cannot be unpacked: index them (x[0]) or use casadi.vertsplit(x)"
    if "are free" in message:
        return "it uses a CasADi symbol that is not one of its arguments: put that in parameters"
    return f"{type(error).__name__}: {message}"
