"""Find where an ode jumps, from its graph, and write it so that each jump can be frozen.

A *switch* is an argument a(x) that the ode compares with some thresholds. All tests of one argument
belong to one switch, however they are written: `sign(v)`, `2 * v > 1` and `fabs(v) < 3` give the
argument v with the thresholds -3, 0, 0.5 and 3. `floor` has one at each whole number.

The frozen ode does not test the argument. It is told the switch's *level*, in which the thresholds
are numbered 0, 1, 2 and so on:

    j          on threshold j, with the values that the user's tests have there
    j +- 1/4   on it as well, but with the values of one side. Only `==` sees that it is on it
    j +- 1/2   in the cell above or below it

With its levels held, the ode is smooth on both sides of each threshold, so a substep may overshoot.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import casadi as ca

from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.graphs.kinks import DISCONTINUOUS, KINKS
from fairhorizon.models.graphs.rewriting import Instruction, apply, rewrite
from fairhorizon.models.graphs.tables import with_tables_lowered
from fairhorizon.models.tracing import Expression, Traced, operations

LEVELS = "levels of the switches"
"""The name by which the frozen ode reads the levels, as if they were a parameter."""

_TESTS = (ca.OP_SIGN, ca.OP_LT, ca.OP_LE)
_EQUALITIES = (ca.OP_EQ, ca.OP_NE)
_PARTIAL = (ca.OP_SQRT, ca.OP_LOG, ca.OP_POW, ca.OP_CONSTPOW, ca.OP_ASIN, ca.OP_ACOS)
_DIGITS = 12  # to which two thresholds, or the factors in two arguments, must agree to be the same


class Switch(NamedTuple):
    """One switch.

    Attributes:
        thresholds: in rising order. Empty for a `floor`.
        own_value: whether the ode may have a value on a threshold that neither side has, as a
            friction has that is written with `if_else(v > 0, ..., if_else(v < 0, ..., ...))`.
    """

    thresholds: tuple[float, ...]
    own_value: bool


class Switches(NamedTuple):
    """All that keeps an ode from being smooth in its states.

    Attributes:
        frozen: (x, u, p) -> the ode and then each switch's argument. It also reads `LEVELS`.
        each: the switches.
        kinked: whether it has any switch or kink.
    """

    frozen: Traced | None = None
    each: tuple[Switch, ...] = ()
    kinked: bool = False


@lru_cache(16)  # Models that are derived from a problem mostly share its ode.
def find_switches(ode: Traced) -> Switches:
    """Those of `ode`, whose lookup tables must still be calls: a table's cells are no switches."""
    if operations(ode.function).isdisjoint({*KINKS, *DISCONTINUOUS} - {*_EQUALITIES}):
        return Switches()
    symbols = ode.function.sx_in()
    written = ode.function(*symbols)
    # A state whose rate is 0, such as a flag, changes only at an event.
    moving, constant = ca.SX(0, 1), ca.vertcat(*symbols[1:])
    for state, its_rate in zip(ca.vertsplit(symbols[0]), ca.vertsplit(written), strict=True):
        if its_rate.is_zero():
            constant = ca.vertcat(constant, state)
        else:
            moving = ca.vertcat(moving, state)
    graph = Graph(written, moving, constant)
    freezer = _Freezer(graph, moving)
    rate = rewrite(graph.function, [moving, constant], freezer.rule)
    found = [each for each in freezer.found.values() if each.jumps]
    if not found:
        return Switches(kinked=freezer.kinked)

    if not operations(graph.function).isdisjoint(
        _PARTIAL
    ):  # Where the ode has no value, nor has this.
        rate = ca.if_else(ca.fabs(written) <= ca.inf, rate, math.nan)
    levels = ca.SX.sym("levels", len(found))
    result = ca.vertcat(rate, *(each.argument for each in found))
    for each in freezer.found.values():
        for number, threshold in enumerate(sorted(each.offsets)):
            if each.jumps:
                offset = levels[found.index(each)] - number
            else:  # Only `==` tests it, which holds for no length of time.
                offset = each.argument != threshold
            result = ca.substitute(result, each.offsets[threshold], offset)
    frozen = ca.Function("traced", [*symbols, levels], [result])
    traced = replace(ode, function=frozen, reads=(*ode.reads, LEVELS))
    return Switches(with_tables_lowered(traced), tuple(each.switch() for each in found), True)


@dataclass(eq=False)
class _Found:
    """A switch while the graph is read. `offsets` stand for its level less each threshold's."""

    argument: Expression
    whole_numbers: bool = False
    jumps: bool = False
    offsets: dict[float, Expression] = field(default_factory=dict)
    tested: list[float] = field(default_factory=list)

    def switch(self) -> Switch:
        thresholds = () if self.whole_numbers else tuple(sorted(self.offsets))
        return Switch(thresholds, own_value=len(self.tested) > len(self.offsets))


class _Freezer:
    """The rule that rewrites each test of a moving state as a test of a level."""

    def __init__(self, graph: Graph, moving: Expression) -> None:
        self._moving = moving
        self._continuous = {
            node.detail[0].number
            for number, node in enumerate(graph.nodes)
            if node.operation in _TESTS and node.variables and _is_continuous(graph, number)
        }
        self.found: dict[object, _Found] = {}
        self.kinked = False
        self._places: dict[int, int] = {}  # Terms are ordered as they were first met.
        self._terms: list[Expression] = []  # They are kept alive, so that their hashes stay unique.

    def rule(self, instruction: Instruction, operands: Sequence[Expression]) -> list[Expression]:
        code = instruction.code
        if code in _PARTIAL:
            # A branch such as sqrt(x) for x > 0 needs a value where a substep overshoots.
            (value,) = apply(instruction, operands)
            return [ca.if_else(ca.fabs(value) <= ca.inf, value, 0)]
        if code not in (*KINKS, *DISCONTINUOUS) or not self._moves(ca.vertcat(*operands)):
            return apply(instruction, operands)
        first, last = operands[0], operands[-1]
        if code in _EQUALITIES:
            on = ca.fabs(self._offset(first - last, jumps=False)) < 0.4
            return [on if code == ca.OP_EQ else ca.logic_not(on)]
        self.kinked = True
        if code in KINKS or instruction.number in self._continuous:
            return apply(instruction, operands)
        if code in _TESTS:
            offset = self._offset(first if code == ca.OP_SIGN else last - first)
            return apply(instruction, [offset] if code == ca.OP_SIGN else [ca.SX(0), offset])
        if code == ca.OP_COPYSIGN:
            return [ca.copysign(first, self._offset(last))]
        if code == ca.OP_FLOOR:
            return [self._floor(first)]
        if code == ca.OP_CEIL:
            return [-self._floor(-first)]
        if code == ca.OP_REMAINDER:
            return [first - last * self._floor(first / last + 0.5)]
        whole = self._floor(first / last)  # What is left is `fmod`, which rounds towards 0.
        return [first - last * (whole + (whole < 0))]

    def _moves(self, value: Expression) -> bool:
        return bool(ca.depends_on(value, self._moving))

    def _floor(self, argument: Expression) -> Expression:
        found = _Found(argument, whole_numbers=True, jumps=True, offsets={0: ca.SX.sym("level")})
        return ca.floor(self.found.setdefault(hash(argument), found).offsets[0])

    def _offset(self, value: Expression, *, jumps: bool = True) -> Expression:
        """What stands for `value` in a test against 0. It has the sign that `value` is given."""
        terms, constant = self._linear_form(value)
        moving = [place for place in terms if self._moves(self._terms[place])]
        if not moving:
            return value
        kinks = [place for place in moving if self._terms[place].op() in KINKS]
        if len(kinks) == 1:
            return self._either_branch(terms, constant, kinks[0], jumps=jumps)

        lead = terms[min(moving)]
        shares = {place: _rounded(terms[place] / lead) for place in sorted(terms)}
        argument = sum(terms[place] / lead * self._terms[place] for place in shares)
        found = self.found.setdefault(tuple(shares.items()), _Found(argument))
        threshold = _rounded(-constant / lead)
        found.jumps |= jumps
        found.tested.append(threshold)
        offset: Expression = found.offsets.setdefault(threshold, ca.SX.sym("offset"))
        return offset if lead > 0 else -offset

    def _either_branch(
        self, terms: dict[int, float], constant: float, place: int, *, jumps: bool
    ) -> Expression:
        """The offset of a sum with a kink in it: fmax(a, b) is positive where a or b is.

        So a narrow band, as of `fabs(v) < 0.01`, has two edges, which no substep can leap unseen.
        """
        kink: Expression = self._terms[place]
        factor = terms.pop(place)
        rest = sum((share * self._terms[other] for other, share in terms.items()), constant)
        first = kink.dep(0)
        second = -first if kink.op() == ca.OP_FABS else kink.dep(1)
        offsets = [self._offset(factor * each + rest, jumps=jumps) for each in (first, second)]
        larger = (factor > 0) != (kink.op() == ca.OP_FMIN)
        return ca.fmax(*offsets) if larger else ca.fmin(*offsets)

    def _linear_form(self, value: Expression) -> tuple[dict[int, float], float]:
        """`value` as a sum of terms, each by its place and with its factor, and a constant."""
        terms: dict[int, float] = {}
        constant, waiting = 0.0, [(value, 1.0)]
        while waiting:
            node, factor = waiting.pop()
            parts = _linear_parts(node)
            if node.is_constant():
                constant += factor * float(node)
            elif parts:
                waiting += [(part, factor * share) for part, share in reversed(parts)]
            else:
                place = self._places.setdefault(hash(node), len(self._terms))
                if place == len(self._terms):
                    self._terms.append(node)
                terms[place] = terms.get(place, 0) + factor
        return {place: factor for place, factor in terms.items() if factor}, constant


def _linear_parts(node: Expression) -> list[tuple[Expression, float]]:
    """If `node` is a sum of its operands with constant factors, each operand and its factor."""
    code = node.op()
    if code in (ca.OP_ADD, ca.OP_SUB):
        return [(node.dep(0), 1), (node.dep(1), 1 if code == ca.OP_ADD else -1)]
    if code in (ca.OP_NEG, ca.OP_TWICE):
        return [(node.dep(0), -1 if code == ca.OP_NEG else 2)]
    if code == ca.OP_MUL and node.dep(0).is_constant():
        return [(node.dep(1), float(node.dep(0)))]
    if code in (ca.OP_MUL, ca.OP_DIV) and node.dep(1).is_constant():
        factor = float(node.dep(1))
        return [(node.dep(0), factor if code == ca.OP_MUL else 1 / factor)]
    return []


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}") + 0.0


def _is_continuous(graph: Graph, test: int) -> bool:
    """Whether the graph proves that the ode has no jump at `test`, as in if_else(x < 0, -k * x, 0).

    Such a test is a kink, which costs less to step across than to locate. The proof puts one side
    of the comparison in place of the other. Both outcomes must then give the very same graph,
    whatever the other tests say.
    """
    jumps = [n for n, node in enumerate(graph.nodes) if node.operation in DISCONTINUOUS]
    unknown = {n: ca.SX.sym("outcome") for n in jumps}
    tested = [operand for n in jumps if n != test for operand in graph.nodes[n].operands]
    operation, operands, *_ = graph.nodes[test]
    replaced = ca.SX.sym("replaced")
    for side, operand in enumerate(operands):
        if not graph.nodes[operand].variables:
            continue
        values = graph.evaluate({**unknown, operand: replaced})
        equal = ca.SX(0) if operation == ca.OP_SIGN else values[operands[1 - side]]
        result = ca.vertcat(*(values[n] for n in (*graph.outputs, *tested)))
        result = ca.substitute(result, replaced, equal)
        outcomes = (1, -1) if operation == ca.OP_SIGN else (1, 0)
        both = ca.cse(ca.horzcat(*(ca.substitute(result, unknown[test], n) for n in outcomes)))
        if (both[:, 0] - both[:, 1]).is_zero():
            return True
    return False
