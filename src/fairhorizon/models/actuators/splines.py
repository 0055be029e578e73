"""Short formulas for tabulated functions on [0, 1], in a form that NMPC solves exactly.

    f(s) = a + b s + c s^2 + sum_j w_j max(s - k_j, 0) + sum_j q_j max(s - m_j, 0)^2

The first sum has the *corners*, each a hinge for `graphs.kinks`. The second has the *bends*, where
only the curvature changes.
"""

from bisect import bisect_left
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy.optimize import isotonic_regression, lsq_linear

from fairhorizon.checks import Array
from fairhorizon.models.tracing import Expression

MOST_KNOTS = 12
_TOLERANCE = 1e-5  # at first, as a share of the function's range. It grows until the knots suffice.
_CORNER = 0.02  # the least change of slope that makes one, as a share of the mean slope


class Form(NamedTuple):
    """How many terms a formula has room for. Its numbers are a, b, c, then k, w, m and q."""

    corners: int
    bends: int

    @property
    def size(self) -> int:
        return 3 + 2 * (self.corners + self.bends)

    def at(self, level: Expression, numbers: Expression) -> Expression:
        """The formula as an expression."""
        sizes = [0, 3, self.corners, self.corners, self.bends, self.bends]
        (a, b, c), k, w, m, q = map(ca.vertsplit, ca.vertsplit(numbers, np.cumsum(sizes).tolist()))
        value = a + (b + c * level) * level
        for corner, weight in zip(k, w, strict=True):
            value += weight * ca.fmax(level - corner, 0)
        for bend, weight in zip(m, q, strict=True):
            value += weight * ca.fmax(level - bend, 0) ** 2
        return value


class Spline(NamedTuple):
    """A formula's numbers. `corners` and `bends` each have a row of places and one of weights."""

    polynomial: Array
    corners: Array
    bends: Array

    @property
    def form(self) -> Form:
        """The least that holds it."""
        return Form(self.corners.shape[1], self.bends.shape[1])

    def at(self, levels: Array) -> Array:
        """The formula's values."""
        weights = np.concatenate([self.polynomial, self.corners[1], self.bends[1]])
        return _basis(levels, self.corners[0], self.bends[0]) @ weights

    def numbers(self, form: Form) -> Array:
        """For `form.at`. Terms to spare have no weight."""
        pairs = zip((self.corners, self.bends), form, strict=True)
        padded = [np.pad(terms, [(0, 0), (0, room - terms.shape[1])]) for terms, room in pairs]
        return np.concatenate([self.polynomial, *map(np.ravel, padded)])


def convex_envelope(levels: Array, values: Array) -> Array:
    """The greatest convex function below `values`, at the same increasing `levels`."""
    widths = np.diff(levels)
    slopes = isotonic_regression(np.diff(values) / widths, weights=widths).x
    return np.concatenate([values[:1], values[0] + np.cumsum(slopes * widths)])


def polyline(levels: Array, values: Array) -> Spline:
    """Straight lines through some of the points."""
    kept = _knots(levels, values, np.full(len(levels), np.ptp(values)), 1, [])
    slopes = np.diff(values[kept]) / np.diff(levels[kept])
    line = np.array([values[0] - slopes[0] * levels[0], slopes[0], 0])
    return Spline(line, np.array([levels[kept[1:-1]], np.diff(slopes)]), np.empty((2, 0)))


def convex_spline(levels: Array, values: Array, exact: list[float], most_corners: int) -> Spline:
    """The fit to a convex function, which is likely to have corners at the `exact` levels."""
    # An error counts by its share of the height above the minimum, near which plans spend longest.
    scales = values - values.min() + (0.01 * np.ptp(values) or 1.0)
    forced = np.searchsorted(levels, exact).tolist()[:MOST_KNOTS]
    knots = np.array(_knots(levels, values, scales, 2, forced)[1:-1], dtype=int)
    slopes = np.diff(values) / np.diff(levels)
    # Take slopes a little way off, since a corner is only known to within a few points.
    sides = np.searchsorted(levels, levels[knots] + np.array([[-2e-5], [2e-5]])) - 1
    before, after = slopes[np.clip(sides, 0, len(slopes) - 1)]
    sharpness = (after - before) / (np.abs(before) + np.abs(after) + np.ptp(values) + 1e-300)
    sharpest = np.argsort(-sharpness)[:most_corners]
    corners, bends = levels[knots[sharpest[sharpness[sharpest] > _CORNER]]], levels[knots]

    # The unknowns are the corners' weights and the pieces' own curvatures, none of them negative.
    size = 3 + len(corners) + len(bends)
    pieces, to_terms = [2, *range(3 + len(corners), size)], np.eye(size)
    to_terms[pieces[1:], pieces[:-1]] = -1
    matrix = _basis(levels, corners, bends) @ to_terms / scales[:, None]
    norms = np.linalg.norm(matrix, axis=0)
    least = np.r_[-np.inf, -np.inf, np.zeros(size - 2)]
    found = lsq_linear(matrix / norms, values / scales, (least, np.inf), method="bvls").x
    fitted = to_terms @ (np.where(np.abs(found) < 1e-8, 0, found) / norms)
    polynomial, weights, curvatures = np.split(fitted, [3, 3 + len(corners)])
    return Spline(polynomial, np.array([corners, weights]), np.array([bends, curvatures]))


def _basis(levels: Array, corners: Array, bends: Array) -> Array:
    hinges, arcs = (np.maximum(levels[:, None] - places, 0) for places in (corners, bends))
    return np.hstack([np.vander(levels, 3, increasing=True), hinges, arcs**2])


def _knots(
    levels: Array, values: Array, scales: Array, degree: int, forced: list[int]
) -> list[int]:
    """The ends of pieces, each as long as a polynomial of `degree` can follow the points."""
    last, tolerance = len(levels) - 1, _TOLERANCE

    def strays(first: int, end: int) -> bool:
        piece = slice(first, end + 1)
        share = (levels[piece] - levels[first]) / (levels[end] - levels[first])
        error = values[piece] - values[first] - share * (values[end] - values[first])
        if degree == 2 and end > first + 1:
            arch = share * (1 - share)
            error -= arch * (arch @ error) / (arch @ arch)
        return bool((np.abs(error) > tolerance * scales[piece]).any())

    while True:
        knots = [0]
        while (first := knots[-1]) < last and len(knots) <= MOST_KNOTS + 1:
            ends = range(first + 1, min(n for n in (*forced, last) if n > first) + 1)
            knots.append(first + max(1, bisect_left(ends, True, key=lambda n: strays(first, n))))
        if knots[-1] == last:
            return knots
        tolerance *= 3
