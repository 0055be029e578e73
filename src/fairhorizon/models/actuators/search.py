"""Find an input's actuator in the dynamics, however it was written.

Take a node N by which the input u reaches all that it moves, or failing that the whole right-hand
side. N hides an actuator g if, for the states and other inputs z,

    N(z, u) = A(z) + B(z) g(u),    with g monotone.

Usually N is simply g. But `x + fmax(u - 1, 0) + fmin(u + 1, 0)` has no node that is g, nor has an
`if_else` with a state in its branches. So the form is tested on samples, and not by patterns. Where
it holds, N is linear in the *level* s = (g(u) - g(low)) / (g(high) - g(low)):

    N = N(z, low) + s (N(z, high) - N(z, low)),

which has no kink, needs no formula for g, and stays true whatever the parameters are.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array, Interval
from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.tracing import Expression

# The operations that deadzones, gains and saturations are written with. A call may be a table.
_SHAPING = {ca.OP_FABS, ca.OP_SIGN, ca.OP_COPYSIGN, ca.OP_FMIN, ca.OP_FMAX, ca.OP_LT, ca.OP_LE}
_SHAPING |= {ca.OP_TANH, ca.OP_ERF, ca.OP_ATAN, ca.OP_CALL}
_POINTS, _SAMPLES = 257, 8
_ROUNDING = 1e-7  # of a level
# A map with none of those operations counts if its slope falls to this share of its steepest.
_NEARLY_FLAT = 0.1

NOT_MONOTONE = "goes through a map that is not monotone, and so has no inverse"


class NoActuator(Exception):
    """Why an input has none, as the end of a sentence that begins with its name."""


class Probe(NamedTuple):
    """One input among the symbols, and values at which to try expressions of them.

    Attributes:
        index: of the input in `variables`.
        ends: the least and the greatest input.
        samples: values of the variables, as columns.
        settings: values of the parameters: the problem's, and then some that differ, so that
            nothing is concluded from a coincidence such as a width of 0.
    """

    variables: Expression
    parameters: Expression
    index: int  # type: ignore[assignment]
    ends: Interval
    samples: Array
    settings: tuple[Array, Array]

    @property
    def symbol(self) -> Expression:
        return self.variables[self.index]

    def sweep(self, expression: Expression, sample: int = 0) -> Array:
        """`expression` from one end of the input to the other: (settings, elements, points)."""
        function = ca.Function("sweep", [self.variables, self.parameters], [expression])
        points = np.tile(self.samples[:, [sample]], _POINTS)
        points[self.index] = np.linspace(*self.ends, _POINTS)
        try:
            return np.array([function(points, ca.DM(p)).full() for p in self.settings])
        except RuntimeError:
            raise NoActuator("goes through a solver that fails between its bounds") from None

    def straightened(self, expression: Expression, level: Expression) -> Expression:
        """`expression`, which is linear in the actuator's output, in terms of its `level`."""
        ends = (ca.substitute(expression, self.symbol, ca.SX(end)) for end in self.ends)
        # CasADi folds constants, but not through the call of a table.
        low, high = (end if ca.symvar(end) else ca.evalf(end) for end in ends)
        return low + level * (high - low)


class Found(NamedTuple):
    """An actuator.

    Attributes:
        nodes: those of the dynamics that are linear in its output.
        output: an expression of the input and the parameters.
        explicit: whether `output` is a node of the dynamics. If not, its scale is arbitrary.
    """

    nodes: list[int]
    output: Expression
    explicit: bool


def find(dynamics: Graph, probe: Probe) -> Found:
    """The actuator of the probe's input. Raises `NoActuator`."""
    nodes, alone = dynamics.nodes, {probe.index}
    if not (bottlenecks := dynamics.bottlenecks(probe.index)):
        raise NoActuator("does not move the state")
    shaping = [n for n, node in enumerate(nodes) if node.operation in _SHAPING]
    if not (own := [n for n in shaping if nodes[n].variables == alone]):
        last = [n for n in bottlenecks if nodes[n].variables == alone][-1]
        if _is_nearly_flat_somewhere(probe.sweep(dynamics.values[last])[0, 0]):
            return _examine(dynamics, [last], probe)
        if met := {nodes[n].operation for n in shaping if probe.index in nodes[n].variables}:
            what = "a table or other call" if met == {ca.OP_CALL} else "a kink"
            raise NoActuator(f"meets {what} only together with a state or another input")
        raise NoActuator("has no deadzone, change of gain or saturation")

    # The first node past all the shaping is the actuator and no more. Failing that, a part of the
    # shaping may be one, as the deadzone is in fabs(deadzone(u)).
    past = [n for n in bottlenecks if n >= own[-1]]
    within = [n for n in reversed(bottlenecks) if own[0] <= n < own[-1]]
    moved = sorted({n for n in dynamics.outputs if probe.index in nodes[n].variables})
    reasons = []
    for group in (*([n] for n in (*past, *within)), moved):
        try:
            return _examine(dynamics, group, probe)
        except NoActuator as reason:
            reasons.append(reason)
    raise reasons[0]


def repeats(graph: Graph, found: Found, probe: Probe) -> list[int]:
    """The nodes of another equation that are the same actuator again, to an offset and a factor."""
    alone = [n for n, node in enumerate(graph.nodes) if node.variables == {probe.index}]
    swept = _levels(probe.sweep(ca.vertcat(found.output, *(graph.values[n] for n in alone))))
    errors = np.abs(swept[:, 1:] - swept[:, :1]).max(axis=(0, 2))
    return [n for n, error in zip(alone, errors, strict=True) if error < _ROUNDING]


def _examine(dynamics: Graph, group: list[int], probe: Probe) -> Found:
    """The actuator in which the nodes of `group` are linear."""
    values = ca.vertcat(*(dynamics.values[n] for n in group))
    explicit = len(group) == 1 and dynamics.nodes[group[0]].variables == {probe.index}
    samples = range(1 if explicit else _SAMPLES)
    swept = np.concatenate([probe.sweep(values, sample) for sample in samples], axis=1)
    # Each row is one element at one sample. Those that are undefined or hardly move say nothing.
    movement = np.nan_to_num(np.ptp(swept, axis=2) / (np.abs(swept).max(axis=2) + 1e-300))
    telling = movement > 1e-6
    if not telling[0].any():
        raise NoActuator("has no effect, or an undefined one, between its bounds")
    best = int(movement[0].argmax())
    levels = _levels(swept)
    telling &= telling[:, [best]]
    if not explicit and (np.abs(levels - levels[:, [best]])[telling] > _ROUNDING).any():
        raise NoActuator("acts through more than one map, or one whose shape follows the state")
    if not (np.diff(levels[0, best]) > -_ROUNDING).all():
        raise NoActuator(NOT_MONOTONE)
    sample, element = divmod(best, len(group))
    point = ca.SX(probe.samples[:, sample])
    point[probe.index] = probe.symbol
    return Found(group, ca.substitute(values[element], probe.variables, point), explicit)


def _levels(swept: Array) -> Array:
    """Each sweep scaled to run from 0 to 1; not finite if it ends where it began."""
    levels: Array = (swept - swept[..., :1]) / (swept[..., -1:] - swept[..., :1])
    return levels


def _is_nearly_flat_somewhere(swept: Array) -> bool:
    slopes = np.abs(np.diff(swept))
    return bool(slopes.min() < _NEARLY_FLAT * slopes.max())
