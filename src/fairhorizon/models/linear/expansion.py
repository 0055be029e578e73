"""The dynamics to first order and the cost to second, about one state and input."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.equations import short_way
from fairhorizon.models.graphs.kinks import split_hinges
from fairhorizon.models.problem import Problem
from fairhorizon.models.tracing import Expression

_ON_KINK = 1e-9  # of the cost's size


class Point(NamedTuple):
    """A state, and an input that is held there."""

    state: Array
    input: Array


class Expansion(NamedTuple):
    """A step near a point, in z = (x, previous input, u), measured from it in typical sizes.

        next (x, previous input) = drift + dynamics z
        cost = level + gradient z + z' hessian z / 2

    The previous input is a state here, so that the cost of a change is a cost like any other.
    """

    drift: Array
    dynamics: Array
    level: float
    gradient: Array
    hessian: Array


class Expander:
    """Expands one problem at any point. Scaling makes tests of rank and sign fit any units.

    Attributes:
        sizes: the unit of each element of z.
        cost_size: the unit of the cost.
    """

    def __init__(self, problem: Problem) -> None:
        scales, equations = problem.scales, problem.equations
        states, inputs = np.ptp(scales.states, axis=0), np.ptp(scales.inputs, axis=0)
        self.sizes, self.cost_size = np.concatenate([states, inputs, inputs]), scales.reward
        x, u, previous, p = equations.transition.sx_in()
        z = ca.vertcat(x, previous, u)
        moved, jacobian = problem.model.linearised_freely(x, u, p)
        following = ca.vertcat(moved, u)
        dynamics = ca.vertcat(jacobian @ ca.jacobian(ca.vertcat(x, u), z), ca.jacobian(u, z))
        drift = ca.vertcat(short_way(problem.states, following[: x.numel()] - x), u - previous)
        cost = plain_cost(problem, x, u, previous, p) / self.cost_size
        hessian, gradient = ca.hessian(cost, z)[0], _least_gradient(cost, z)
        grow, shrink = ca.diag(self.sizes), ca.diag(1 / self.sizes[: following.numel()])
        terms = [shrink @ drift, shrink @ dynamics @ grow]
        terms += [cost, grow @ gradient, grow @ hessian @ grow]
        self._terms = ca.Function("expansion", [z, p], terms)
        node, grow = ca.vertcat(x, previous), ca.diag(self.sizes[: following.numel()])
        cost = -equations.terminal_reward(x, p) / self.cost_size if problem.finite else ca.SX(0)
        hessian, gradient = ca.hessian(cost, node)
        self._ending = ca.Function("ending", [node, p], [grow @ gradient, grow @ hessian @ grow])

    def ending(self, point: Point, p: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of a `finite` problem's terminal cost, by (x, previous u)."""
        gradient, hessian = (term.full() for term in self._ending(np.concatenate(point), p))
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise ValueError(f"the terminal cost has no finite derivatives at {describe(point)}")
        return gradient.reshape(-1), hessian

    def __call__(self, point: Point, p: Array) -> Expansion:
        """Raises `ValueError` where the model has no derivatives."""
        terms = [term.full() for term in self._terms(np.concatenate([*point, point.input]), p)]
        if not all(np.isfinite(term).all() for term in terms):
            raise ValueError(
                f"the dynamics or the cost have no finite derivatives at {describe(point)}"
            )
        drift, dynamics, level, gradient, hessian = terms
        return Expansion(drift.reshape(-1), dynamics, level.item(), gradient.reshape(-1), hessian)


def _least_gradient(cost: Expression, z: Expression) -> Expression:
    """The gradient; on a convex kink, the subgradient nearest to 0.

    A cost is often least on its kink. The gradient of one side would push a regulator off it.
    """
    smooth, hinges = split_hinges(cost, z)
    gradient = ca.gradient(smooth, z)
    for hinge in hinges:
        gradient += ca.if_else(hinge > _ON_KINK, ca.gradient(hinge, z), 0)
    for hinge in hinges:
        normal = ca.gradient(hinge, z)
        share = ca.fmin(ca.fmax(-ca.dot(gradient, normal) / ca.sumsqr(normal), 0), 1)
        gradient += ca.if_else(ca.fabs(hinge) <= _ON_KINK, share * normal, 0)
    return gradient


def plain_cost(
    problem: Problem, x: Expression, u: Expression, previous: Expression, p: Expression
) -> Expression:
    """The cost of a step without its penalties, which belong to the constraints."""
    return -(problem.equations.reward(x, u, previous, p) + problem.equations.penalty(x, u, p))


def describe(point: Point) -> str:
    """`point` for a message."""
    state, held = (", ".join(f"{value + 0:.6g}" for value in values) for values in point)
    return f"state [{state}] with input [{held}]"
