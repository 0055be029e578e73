"""Where a problem's cost wants each state to be.

A state's *reference* is the value at which the cost is least, wherever the states that have none
may be: a set point, or a signal to follow. It is found from the cost alone. Guesses
come from a Newton step, which is exact for a quadratic, and from the numbers that the cost holds.
One is kept only if the cost rises on both sides of it at every one of some random points. So
`fmax(x - 5, 0) ** 2` gives x no reference, and nor does `(x - y) ** 2`.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.problem import Problem

_POINTS = 8
_MOST_CONSTANTS = 30
_NUDGES = np.array([-0.3, -1e-3, 1e-3, 0.3])  # as shares of a state's region


class References(Mapping[str, Array]):
    """By a state's name, its reference at each step; the last one holds on. Found at first use."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self._problem, self._steps = problem, steps

    @cached_property
    def _found(self) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            return _ReferenceFinder(self._problem, self._steps).references()

    def __getitem__(self, name: str) -> Array:
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)


class _ReferenceFinder:
    """Points are rows z = (x, u). Penalties and the cost of changing an input play no part."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self._states, size, given = problem.states, len(problem.states), problem.parameters
        z, p = ca.SX.sym("z", size + len(problem.inputs)), ca.SX.sym("p", given.size)
        named = dict(
            zip(given, ca.vertsplit(p, np.cumsum([0, *given.sizes.values()]).tolist()), strict=True)
        )
        traced = problem.cost or problem.reward
        assert traced is not None
        cost = (1 if problem.cost else -1) * traced(z[:size], z[size:], named)
        self._cost = ca.Function("cost", [z, p], [ca.densify(cost)])
        self._values = given.trajectory(steps + 1 if {*traced.reads} & {*given.signals} else 1)
        self._read = sorted(set(self._cost.jac_sparsity(0, 1).get_col()))
        regions = [
            state.region or (x - max(1, abs(x)), x + max(1, abs(x)))
            for state, x in zip(problem.states, problem.start, strict=True)
        ]
        low, high = np.transpose([*regions, *(channel.region for channel in problem.inputs)])
        self._widths = high - low
        self._points = np.random.default_rng(0).uniform(low, high, (_POINTS, len(low)))
        # The steps at which guesses are tried: spread out, and wherever a signal jumps most.
        jumps = np.abs(np.diff(self._values, axis=0, prepend=self._values[:1])).argmax(axis=0)
        spread = np.linspace(0, len(self._values) - 1, _POINTS).astype(int)
        self._tried = np.unique([*spread, *jumps[self._read]]).repeat(_POINTS)

    def references(self) -> dict[str, Array]:
        first, second = (self._newton(point) for point in self._points[:2])
        agreed = (np.abs(first - second) <= 1e-7 * self._widths).all(axis=0)
        # In a quadratic with cross terms, one state is at its best only if the others are.
        points = np.where(
            agreed, first[self._tried], np.resize(self._points, first[self._tried].shape)
        )
        numbers = [np.full(len(first), number) for number in (0.0, *self._constants())]
        guesses = [numbers[0], *self._values.T[self._read], *numbers[1:]]
        found = {}
        for index, state in enumerate(self._states):
            if not self._cost.jac_sparsity(0, 0).has_nz(0, index):
                continue
            for guess in [*guesses, first[:, index]]:
                # Of a Newton step and an exact number that both pass, the number is taken.
                if agreed[index] and np.abs(guess - first[:, index]).max() > (
                    1e-7 * self._widths[index]
                ):
                    continue
                if self._is_least(points, index, guess[self._tried]):
                    found[state.name] = guess if np.ptp(guess) else guess[:1]
                    break
        return found

    def _newton(self, point: Array) -> Array:
        """Where a Newton step from `point` leads, at each step; NaN without derivatives."""
        z, p = self._cost.sx_in()
        try:
            hessian, gradient = ca.hessian(self._cost(z, p), z)
        except RuntimeError:  # The cost calls something that CasADi cannot differentiate twice.
            return np.full((len(self._values), len(point)), np.nan)
        derivatives = ca.Function("derivatives", [z, p], [hessian, gradient])
        reached = []
        for values in self._values:
            curvature, slope = (np.nan_to_num(d.full()) for d in derivatives(point, values))
            # With a unit diagonal, the states' units do not decide what counts as singular.
            sizes = np.sqrt(np.abs(curvature.diagonal()))
            sizes[sizes == 0] = 1
            scaled = np.nan_to_num(curvature / np.outer(sizes, sizes))
            step = np.linalg.lstsq(scaled, np.nan_to_num(slope[:, 0] / sizes), rcond=1e-10)[0]
            reached.append(point - step / sizes)
        return np.array(reached)

    def _constants(self) -> list[float]:
        cost = self._cost
        places = (k for k in range(cost.n_instructions()) if cost.instruction_id(k) == ca.OP_CONST)
        sizes = list(dict.fromkeys(abs(cost.instruction_constant(k)) for k in places))
        return [sign * size for size in sizes[:_MOST_CONSTANTS] for sign in (1, -1)]

    def _is_least(self, points: Array, index: int, guess: Array) -> bool:
        def cost(values: Array) -> Array:
            moved = points.copy()
            moved[:, index] = values
            found: Array = self._cost(moved.T, self._values[self._tried].T).full()[0]
            return found

        least = cost(guess)
        if not (defined := np.isfinite(least)).any():
            return False
        # NaN, as outside a logarithm's domain, counts as worse.
        nearby = (cost(guess + nudge * self._widths[index]) for nudge in _NUDGES)
        if any((other <= least)[defined].any() for other in nearby):
            return False
        return not (cost(np.resize(self._points[:, index], len(points))) < least).any()
