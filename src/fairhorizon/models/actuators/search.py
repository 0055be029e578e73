"""Prove an input's actuator from the graph of the dynamics.

An actuator is a node that depends on the input and the parameters alone, and by which every path
from the input to the dynamics goes. So the dynamics are f(x, g(u)), whatever the state. Only the
shape of g, which is a function of one bounded variable, is then judged from its values.
"""

from collections.abc import Iterator
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array, Interval
from fairhorizon.models.actuators.collecting import collected
from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.graphs.tables import with_tables_lowered
from fairhorizon.models.tracing import Expression, Traced

# The operations that deadzones, gains and saturations are written with. A call may be a table.
_SHAPING = {ca.OP_FABS, ca.OP_SIGN, ca.OP_COPYSIGN, ca.OP_FMIN, ca.OP_FMAX, ca.OP_LT, ca.OP_LE}
_SHAPING |= {ca.OP_TANH, ca.OP_ERF, ca.OP_ATAN, ca.OP_CALL}
_POINTS = 257
_ROUNDING = 1e-7  # of the output's range
# A map with none of those operations counts if its slope falls to this share of its steepest.
_NEARLY_FLAT = 0.1

NOT_MONOTONE = "goes through a map that is not monotone, and so has no inverse"


class NoActuator(Exception):
    """Why an input has none, as the end of a sentence that begins with its name."""


class Channel(NamedTuple):
    """One input among the symbols of a graph.

    Attributes:
        place: of the input in `variables`.
        ends: the least and the greatest input.
        nominal: the problem's own values of the `parameters`.
    """

    variables: Expression
    parameters: Expression
    place: int
    ends: Interval
    nominal: Array

    @property
    def symbol(self) -> Expression:
        return self.variables[self.place]

    def function(self, expression: Expression) -> ca.Function:
        """(input, parameters) -> `expression`, with its tables as the plant has them."""
        function = ca.Function("traced", [self.symbol, self.parameters], [expression])
        return with_tables_lowered(Traced(function, ())).function

    def sweep(self, expression: Expression) -> Array:
        """A scalar `expression` of the input, from one end to the other."""
        inputs = np.linspace(*self.ends, _POINTS)[None]
        try:
            values: Array = self.function(expression)(inputs, ca.DM(self.nominal)).full()[0]
        except RuntimeError:
            raise NoActuator("goes through a solver that fails between its bounds") from None
        return values


class Found(NamedTuple):
    """An actuator: the `node` of a `graph`. If that was `rewritten`, its scale is arbitrary."""

    graph: Graph
    node: int
    rewritten: bool


def find(equations: Expression, moving: int, channel: Channel) -> Found:
    """The actuator of an input. Raises `NoActuator`.

    Args:
        equations: a column of all that reads the input.
        moving: how many of its first elements are the dynamics.
    """
    reasons = []
    for found in _candidates(equations, moving, channel):
        swept = channel.sweep(found.graph.values[found.node])
        size = np.ptp(swept)
        if not size > 1e-12 * np.abs(swept).max():
            reasons.append("has no effect, or an undefined one, between its bounds")
        elif (np.diff(swept) * np.sign(swept[-1] - swept[0] or 1) < -_ROUNDING * size).any():
            reasons.append(NOT_MONOTONE)
        else:
            return found
    reasons.append("acts through more than one map, or one whose shape follows the state")
    raise NoActuator(reasons[0])


def _candidates(equations: Expression, moving: int, channel: Channel) -> Iterator[Found]:
    """Nodes of the input alone through which it has all its effect, the likeliest first."""
    graph = Graph(equations, channel.variables, channel.parameters)
    cuts, shaping = _cuts_and_shaping(graph, moving, channel.place)
    if not cuts:
        raise NoActuator("does not move the state")
    own = [n for n in shaping if graph.nodes[n].variables == {channel.place}]
    if not own:
        slopes = np.abs(np.diff(channel.sweep(graph.values[cuts[-1]])))
        if slopes.min() < _NEARLY_FLAT * slopes.max():
            yield Found(graph, cuts[-1], rewritten=False)
        elif shaping:
            calls = all(graph.nodes[n].operation == ca.OP_CALL for n in shaping)
            what = "a table or other call" if calls else "a kink"
            raise NoActuator(f"meets {what} only together with a state or another input")
        else:
            raise NoActuator("has no deadzone, change of gain or saturation")
        return

    # The first node past all the shaping is the actuator and no more.
    yield from (Found(graph, n, rewritten=False) for n in cuts if n >= own[-1])
    if cuts[-1] < own[-1]:
        other = Graph(collected(graph, channel.place), channel.variables, channel.parameters)
        gathered, shaped = _cuts_and_shaping(other, moving, channel.place)
        last = max((n for n in shaped if other.nodes[n].variables == {channel.place}), default=0)
        yield from (Found(other, n, rewritten=True) for n in gathered if n >= last)
    # Failing that, a part of the shaping may be one, as the deadzone is in fabs(deadzone(u)).
    yield from (Found(graph, n, rewritten=False) for n in reversed(cuts) if own[0] <= n < own[-1])


def _cuts_and_shaping(graph: Graph, moving: int, variable: int) -> tuple[list[int], list[int]]:
    """Of the dynamics: the bottlenecks that read `variable` alone, and the shaping it meets."""
    ends, nodes = graph.outputs[:moving], graph.nodes
    cuts = [n for n in graph.bottlenecks(variable, ends) if nodes[n].variables == {variable}]
    reached = (n for n in sorted(graph.upstream(ends)) if variable in nodes[n].variables)
    return cuts, [n for n in reached if nodes[n].operation in _SHAPING]
