"""The Jacobian of a step that has no derivatives, by forward differences.

That takes a call for each variable, as the methods count it. All are turns of one loop, which
compiled code hands to a black box as one batch.
"""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.black_box.node import nodes_in
from fairhorizon.models.equations import short_way
from fairhorizon.models.graphs.loops import each
from fairhorizon.models.tracing import without_derivative
from fairhorizon.models.variables import State

_LEAST_STEP = 1e-10  # of the variable itself, so that a step is not lost in its rounding


def differenced(
    advance: ca.Function, states: Sequence[State], widths: Array, highs: Array
) -> ca.Function:
    """(x, u, p) -> where `advance` leads, and its Jacobian by (x, u).

    Args:
        widths: of the usual range of each state and input.
        highs: each input's upper bound. At that, or at a state's stop, the step is downward.
    """
    x, u, p = symbols = advance.sx_in()
    point, size = ca.vertcat(x, u), x.numel() + u.numel()
    share = max(node.difference for node in nodes_in(advance))
    # Powers of two add exactly, and let a small change of the scales compile nothing anew.
    usual = 2.0 ** np.round(np.log2(share * widths / 2))
    steps = ca.fmax(usual, _LEAST_STEP * ca.fabs(point))
    stops = [state.saturate[1] if state.saturate else np.inf for state in states]
    steps = ca.if_else(point + steps > np.concatenate([stops, highs]), -steps, steps)

    points = ca.repmat(point, 1, 1 + size) + ca.horzcat(ca.SX(size, 1), ca.diag(steps))
    loop = each([point], [p], advance(*symbols), 1 + size)
    moved, *others = ca.vertsplit_n(loop(ca.vec(points), p), 1 + size)
    # The function may wrap an angle itself.
    columns = [short_way(states, other - moved) / steps[n] for n, other in enumerate(others)]
    return ca.Function("linearised", symbols, [moved, ca.horzcat(*columns)])


def to_first_order(linearised: ca.Function) -> ca.Function:
    """(x, u, p) -> where a step leads, with the Jacobian that is `linearised`'s, and no Hessian.

    It is for CasADi's solvers, whose own differences of differences take thousands of calls.
    """
    symbols = linearised.sx_in()
    point = ca.vertcat(*symbols[:2])
    # The expansion is a constant: in reverse mode by this option, and in forward mode as below.
    options = {"never_inline": True, "is_diff_in": [False] * 3}
    expansion = ca.Function("expansion", symbols, [point, *linearised(*symbols)], options)
    centre, moved, jacobian = map(without_derivative, expansion(*symbols))
    return ca.Function("advance", symbols, [moved + jacobian @ (point - centre)])
