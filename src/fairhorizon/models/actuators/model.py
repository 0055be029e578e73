"""A problem written again in terms of its actuators' outputs.

For an input u with an actuator, the model's input is the output v, and

- the dynamics take v directly, as does any other equation that repeats the actuator;
- the terms of the cost in u alone become their convex envelope in v;
- wherever else u appears, as in a constraint, it is the `ramped` inverse of v;
- `change_cost` and `max_change` are converted by the actuator's slope. So the model does not know
  that crossing a flat takes time and has a cost.

The bounds of v are the outputs at the problem's own parameter values. With other values, v is
stretched to cover what the actuator then gives. The formulas' numbers are then a parameter too.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array, Interval
from fairhorizon.models.actuators import search
from fairhorizon.models.actuators.curve import Curve
from fairhorizon.models.actuators.search import Found, NoActuator, Probe
from fairhorizon.models.actuators.splines import MOST_KNOTS, Form
from fairhorizon.models.graphs.graph import Graph
from fairhorizon.models.model import Model
from fairhorizon.models.parameters import Parameters, Signal
from fairhorizon.models.problem import Problem, per_problem
from fairhorizon.models.tracing import Expression, Traced
from fairhorizon.models.variables import Input

_REACH = 10  # A missing bound is taken to be this many spans beyond the span.
_KEPT_CURVES = 4096


class Actuator:
    """The actuator of one input, at any values of the parameters.

    Attributes:
        index: the input's number.
        curve: at the problem's own values, at step 0.
        outputs: the model's input at levels 0 and 1.
        reads: the parameters that the curve depends on.
        forms: of the cost and of the inverse.
    """

    def __init__(self, problem: Problem, probe: Probe, found: Found, cost: Expression) -> None:
        self.index = probe.index - len(problem.states)
        self.channel, self._ends = problem.inputs[self.index], probe.ends
        values = ca.vertcat(found.output, cost)
        self._table = ca.Function("table", [probe.symbol, probe.parameters], [values])
        used = {hash(symbol) for symbol in ca.symvar(values)}
        self._read = np.array([hash(s) in used for s in probe.parameters.nonzeros()], dtype=bool)
        owners = np.repeat(list(problem.parameters), list(problem.parameters.sizes.values()))
        self.reads: set[str] = set(owners[self._read].tolist())
        self._curves = lru_cache(_KEPT_CURVES)(self._tabulate)
        self._numbers = lru_cache(_KEPT_CURVES)(self._fit)

        self.curve = curve = self.at(probe.settings[0])
        self.outputs = curve.outputs
        if not found.explicit:  # Give it a gain of 1, and let it pass the input at rest.
            rest = self.channel.rest
            low, high = (rest + (end - self.level(rest)) / curve.usual_slope for end in (0, 1))
            self.outputs = low, high
        self.forms = curve.cost().form, curve.ramped.form
        if self.reads:  # Leave room for what other values need.
            corners = max(self.forms[0].corners, 1)
            self.forms = Form(corners, MOST_KNOTS), Form(MOST_KNOTS, 0)

    def at(self, p: Array) -> Curve:
        """The curve at the stacked parameters `p`."""
        return self._curves(tuple(p[self._read].tolist()))

    def _tabulate(self, read: tuple[float, ...]) -> Curve:
        p = np.zeros(len(self._read))
        p[self._read] = read

        def evaluate(inputs: Array) -> Array:
            values: Array = self._table(inputs[None], ca.DM(p)).full()
            return values

        return Curve(evaluate, self._ends, self.channel.rest)

    def _fit(self, curve: Curve) -> Array:
        cost, inverse = self.forms
        return np.concatenate(
            [curve.cost(cost.corners).numbers(cost), curve.ramped.numbers(inverse)]
        )

    def numbers(self, parameters: Parameters) -> Array | Signal:
        """Those of both `forms`, for each step if the curve follows a `Signal`."""
        signals = [s for name, s in parameters.signals.items() if name in self.reads]
        if not signals:
            return self._numbers(self.at(parameters.at(0)))
        steps = parameters.trajectory(max(len(signal.values) for signal in signals))
        rows = [self._numbers(self.at(p)) for p in steps]
        return Signal(rows, preview=all(signal.preview for signal in signals))

    @property
    def parameter(self) -> str:
        """The model's parameter that holds `numbers`, if there are any `reads`."""
        return f"compensation of {self.channel.name}"

    def level(self, u: float) -> float:
        """The level that `u` gives, at the problem's own parameter values."""
        return float(np.interp(u, self.curve.inputs, self.curve.levels))

    def output(self, level: float) -> float:
        """The model's input at `level`."""
        first, last = self.outputs
        return min(max(first + level * (last - first), min(first, last)), max(first, last))

    def planned_input(self) -> Input:
        """The model's input."""
        channel, (low, high) = self.channel, sorted(self.outputs)
        rest, *span = (self.output(self.level(u)) for u in (channel.rest, *channel.region))
        span.sort()
        change = channel.max_change
        return replace(
            channel,
            low=low,
            high=high,
            rest=rest,
            span=(span[0], span[1]) if channel.span and span[0] < span[1] else None,
            change_cost=channel.change_cost / (self.curve.usual_slope * (high - low)) ** 2,
            max_change=change and change * self.curve.slow_slope * (high - low),
        )


class Compensation(NamedTuple):
    """What `compensate` gives.

    Attributes:
        model: the problem itself, if there are no `actuators`.
        reasons: for each input that has none, a sentence that says why.
    """

    model: Model
    actuators: list[Actuator]
    reasons: list[str]


@per_problem
def compensate(problem: Model) -> Compensation:
    """Find the actuators of `problem`, and write the model whose inputs are their outputs."""
    rewriter, actuators, reasons = _Rewriter(problem), [], []
    inputs, parameters = list(problem.inputs), dict(problem.parameters)
    ranges = problem.scales.inputs.copy()
    for index, channel in enumerate(problem.inputs):
        try:
            with np.errstate(all="ignore"):
                actuator = rewriter.take_out(index)
        except NoActuator as reason:
            reasons.append(f"{channel.name!r} {reason}")
            continue
        actuators.append(actuator)
        inputs[index] = actuator.planned_input()
        ranges[:, index] = sorted(actuator.output(actuator.level(u)) for u in ranges[:, index])
        if actuator.reads:
            parameters[actuator.parameter] = actuator.numbers(problem.parameters)
    if not actuators:
        return Compensation(problem, [], reasons)
    changes = {"inputs": inputs, "parameters": parameters, **rewriter.equations()}
    return Compensation(problem.derive(input_ranges=ranges, **changes), actuators, reasons)


class _Rewriter:
    """The equations that take an input, as expressions, with one actuator after another taken out.

    The variables are the states, the inputs, and then a level for each input. Until `equations`,
    what is left of an input stays as it is, and the envelopes are kept apart.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, sizes = problem, problem.parameters.sizes
        self._x, self._u, self._levels = (
            ca.SX.sym("z", len(group)) for group in (problem.states, problem.inputs, problem.inputs)
        )
        self._variables = ca.vertcat(self._x, self._u, self._levels)
        self._named = {name: ca.SX.sym("p", size) for name, size in sizes.items()}
        self._p = ca.vertcat(ca.SX(0, 1), *self._named.values())
        self._expressions = {
            name: traced(self._x, self._u, self._named)
            for name, traced in problem.traced.items()
            if traced.function.n_in() - len(traced.reads) == 2  # It takes x and u.
        }
        self._dynamics = "ode" if problem.ode else "step"
        self._objective, self._sign = ("cost", 1) if problem.cost else ("reward", -1)
        self._actuators: list[Actuator] = []

    def _probe(self, index: int) -> Probe:
        problem, random = self._problem, np.random.default_rng(0)
        channel, (x, u) = problem.inputs[index], problem.scales.samples()
        beyond = _REACH * float(np.ptp(channel.region))
        ends: Interval = (
            channel.low
            if np.isfinite(channel.low)
            else min(channel.region[0] - beyond, channel.rest),
            channel.high
            if np.isfinite(channel.high)
            else max(channel.region[1] + beyond, channel.rest),
        )
        own = problem.parameters.at(0)
        other = np.where(own, own, 0.1 * np.ptp(channel.region)) * random.uniform(0.7, 1, own.size)
        samples = np.vstack([x, u, random.uniform(size=u.shape)])
        return Probe(self._variables, self._p, len(x) + index, ends, samples, (own, other))

    def take_out(self, index: int) -> Actuator:
        """Put the level of an input's actuator in its place. Raises `NoActuator`."""
        if self._problem.inputs[index].values:
            raise NoActuator("is discrete, so its values are planned as they are")
        probe = self._probe(index)
        dynamics = Graph(self._expressions[self._dynamics], self._variables, self._p)
        found, changed = search.find(dynamics, probe), {}
        for name, given in self._expressions.items():
            graph = dynamics if name == self._dynamics else Graph(given, self._variables, self._p)
            nodes = found.nodes if name == self._dynamics else search.repeats(graph, found, probe)
            level = self._levels[index]
            changed[name] = graph.replaced(
                {n: probe.straightened(graph.values[n], level) for n in nodes}
            )
        objective = Graph(changed[self._objective], self._variables, self._p)
        own, changed[self._objective] = objective.terms_in(probe.index)
        self._actuators.append(Actuator(self._problem, probe, found, self._sign * own))
        self._expressions = changed
        return self._actuators[-1]

    def equations(self) -> dict[str, Traced]:
        """The model's, in which `u` holds the actuators' outputs."""
        raw, levels, envelopes, named = ca.SX(self._u), ca.SX(self._u), 0, dict(self._named)
        for actuator in self._actuators:
            (first, last), (cost, inverse) = actuator.outputs, actuator.forms
            levels[actuator.index] = level = (self._u[actuator.index] - first) / (last - first)
            if actuator.reads:
                named[actuator.parameter] = numbers = ca.SX.sym("numbers", cost.size + inverse.size)
            else:
                numbers = ca.SX(actuator.numbers(self._problem.parameters))
            envelopes += cost.at(level, numbers[: cost.size])
            raw[actuator.index] = inverse.at(level, numbers[cost.size :])

        def rewritten(name: str) -> Traced:
            final = ca.vertcat(self._x, raw, levels)
            value = ca.substitute(self._expressions[name], self._variables, final)
            value += self._sign * envelopes if name == self._objective else 0
            used = {hash(symbol) for symbol in ca.symvar(value)}
            reads = tuple(
                n for n, s in named.items() if not used.isdisjoint(map(hash, s.nonzeros()))
            )
            function = ca.Function("traced", [self._x, self._u, *map(named.get, reads)], [value])
            return replace(self._problem.traced[name], function=function, reads=reads)

        return {name: rewritten(name) for name in self._expressions}
