"""The `Judge` of an ode that is not smooth.

Two numbers of substeps can agree and both miss a brief contact, so its reference is `Reference`.
"""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.integrators.accuracy import Integration, Judge
from fairhorizon.models.integrators.hybrid.flow import PLANNED
from fairhorizon.models.integrators.hybrid.reference import Accuracy
from fairhorizon.models.integrators.hybrid.system import Hybrid
from fairhorizon.models.integrators.implicit import Implicit
from fairhorizon.models.integrators.rk4 import RK4

# No number of substeps changes when the model puts a state to rest, so that is not held against it.
# Nor is a step that takes thousands of turns, which no model could follow.
_PROBED = Accuracy(1e-5, PLANNED, slowest=0.5)

# A step jumps where an impact falls on its very end, or a body just breaks away. There no number of
# substeps is right, so a few steps may be missed.
_EXCUSED = 0.005


class HybridJudge(Judge):
    """Its two rungs stand for the reference's explicit and implicit methods."""

    def __init__(self, hybrid: Hybrid) -> None:
        super().__init__(hybrid.ode, hybrid.dt)
        self._hybrid = hybrid
        self.excused = _EXCUSED if hybrid.loops else 0.0

    def _built(self, how: Integration, *, graded: bool) -> ca.Function:
        if not self._hybrid.loops:
            return super()._built(how, graded=graded)
        symbols = self.ode.function.sx_in()
        return ca.Function("step", symbols, [self._hybrid.advance(how, *symbols)])

    def ladder(self, *, thorough: bool = False) -> list[Integration]:
        return [Integration(RK4(), 1), Integration(Implicit(), 1)]

    def reference(
        self, rungs: Sequence[Integration], x: Array, u: Array, p: Array, motion: Array
    ) -> tuple[Array, int]:
        moved, stiff = np.empty(x.shape), rungs[0].integrator.implicit
        for n in range(x.shape[1]):
            moved[:, n], stiff = self._hybrid.reference.step(
                x[:, n], u[:, n], p[:, n], motion[:, 0], accuracy=_PROBED, stiff=stiff
            )
        return moved, len(rungs) - 1 if stiff else 0

    def checked(self, advance: ca.Function, how: Integration, motion: Array) -> ca.Function:
        """No step is trusted, since the reference costs little."""
        symbols = advance.sx_in()
        return ca.Function("checked", symbols, [advance(*symbols), 0], *self.CHECKED_NAMES)
