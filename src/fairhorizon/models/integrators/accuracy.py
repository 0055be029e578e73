"""Whether an integrator follows an ode, and the fewest substeps with which it does.

A step is judged against a *reference*: substeps are doubled until two results agree. Its error is
measured, state by state, against how far that state moves in this step and in a usual one. So no
unit or offset matters.

Across a jump, as in dry friction, no step is accurate, and more substeps are no remedy. So only the
smooth part is judged: each comparison and `sign` is frozen as it is where the step begins.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.graphs.rewriting import Instruction, apply, rewrite
from fairhorizon.models.integrators.base import Integrator
from fairhorizon.models.integrators.implicit import Implicit
from fairhorizon.models.integrators.ode import Ode
from fairhorizon.models.integrators.rk4 import RK4
from fairhorizon.models.tracing import Expression

MOST_SUBSTEPS = 4096
JUMPS = {ca.OP_SIGN, ca.OP_LT, ca.OP_LE, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_FMOD, ca.OP_COPYSIGN}
"""The operations that are not continuous."""

_REFERENCE = 2e-4  # how well two results must agree: a tenth of the tightest that is asked for
_MOST_EXPLICIT, _MOST_IMPLICIT = 128, 64  # substeps of a reference, unless it is to be `thorough`


class Integration(NamedTuple):
    """How a step is integrated."""

    integrator: Integrator
    substeps: int

    def doubled(self) -> "Integration":
        """The same with steps half as long."""
        return Integration(self.integrator, 2 * self.substeps)


class Steps(NamedTuple):
    """Steps as columns: where each starts, its input and parameters, and where it truly ends."""

    x: Array
    u: Array
    p: Array
    moved: Array

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        """All the columns of the `parts`."""
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    def only(self, columns: Any) -> "Steps":
        """Some of the columns, by a mask or by their numbers."""
        return Steps(*(part[:, columns] for part in self))

    @property
    def motion(self) -> Array:
        """The most that each state moves in one of them, as a column."""
        most: Array = np.abs(self.moved - self.x).max(axis=1, keepdims=True, initial=0)
        return most


def error(x: Array, moved: Array, right: Array, motion: Array) -> Array:
    """For each column, the largest error of a state as a share of its motion. NaN if undefined."""
    with np.errstate(all="ignore"):
        size = (
            motion + np.abs(right - x) + 1e-10 * np.abs(right) + 1e-13 * np.abs(right).max(axis=0)
        )
        worst: Array = (np.abs(moved - right) / (size + 1e-300)).max(axis=0)
    return worst


class Judge:
    """Integrates an ode over `dt` in any way, for columns of states."""

    def __init__(self, ode: Ode, dt: float) -> None:
        self.ode, self._dt = ode, dt
        self._substeps: dict[tuple[Integrator, bool], ca.Function] = {}
        self._steps: dict[tuple[Integration, bool], ca.Function] = {}

    @cached_property
    def _frozen(self) -> Ode:
        """The ode with its jumps as they are at a state that follows its parameters."""
        function, ode = self.ode.function, self.ode
        x, u, p = function.sx_in()
        began, held = ca.SX.sym("began", x.numel()), {}

        def note(instruction: Instruction, operands: Sequence[Expression]) -> list[Expression]:
            values = apply(instruction, operands)
            if instruction.code in (ca.OP_SIGN, ca.OP_LT, ca.OP_LE):
                held[instruction.number] = values
            return values

        rewrite(function, [began, u, p], note)
        rate = rewrite(
            function, [x, u, p], lambda i, values: held.get(i.number) or apply(i, values)
        )
        frozen = ca.Function("frozen", [x, u, ca.vertcat(p, began)], [rate])
        return Ode(frozen, ode.algebraic, [*ode.usual[:2], np.r_[ode.usual[2], ode.usual[0]]])

    @cached_property
    def jumps(self) -> bool:
        """Whether the frozen ode differs from the true one."""
        function = self.ode.function
        codes = {function.instruction_id(n) for n in range(function.n_instructions())}
        return not codes.isdisjoint((ca.OP_SIGN, ca.OP_LT, ca.OP_LE))

    def step(self, how: Integration, *, frozen: bool = True) -> ca.Function:
        """(x, u, p) -> where the step ends."""
        frozen = frozen and self.jumps
        if (how, frozen) not in self._steps:
            x, u, p = self.ode.function.mx_in()
            fixed = ca.vertcat(u, p, *[x] * frozen, self._dt / how.substeps)
            folded = self._substep(how.integrator, frozen).fold(how.substeps)
            moved = folded(x, ca.repmat(fixed, 1, how.substeps))
            self._steps[how, frozen] = ca.Function("step", [x, u, p], [moved])
        return self._steps[how, frozen]

    def _substep(self, integrator: Integrator, frozen: bool) -> ca.Function:
        if (integrator, frozen) not in self._substeps:
            ode = self._frozen if frozen else self.ode
            (x, u, p), h = ode.function.sx_in(), ca.SX.sym("h")
            moved = integrator.substep(ode.held(u, p), x, h)
            self._substeps[integrator, frozen] = ca.Function(
                "substep", [x, ca.vertcat(u, p, h)], [moved]
            )
        return self._substeps[integrator, frozen]

    def run(self, how: Integration, x: Array, u: Array, p: Array, *, frozen: bool = True) -> Array:
        """Where the steps end. NaN if a solver inside the model gives up."""
        try:
            moved: Array = self.step(how, frozen=frozen)(x, u, ca.DM(p)).full()
        except RuntimeError:
            return np.full(x.shape, np.nan)
        return moved

    def ladder(self, *, thorough: bool = False) -> list[Integration]:
        """Ever more able ways to integrate: explicit ones while they are cheap, then implicit."""

        def doubling(integrator: Integrator, substeps: int, most: int) -> Iterator[Integration]:
            while substeps <= most:
                yield Integration(integrator, substeps)
                substeps *= 2

        explicit = not self.ode.algebraic
        rungs = [*doubling(RK4(), 4, _MOST_EXPLICIT * explicit)]
        rungs += doubling(Implicit(), 2, MOST_SUBSTEPS // 4 if thorough else _MOST_IMPLICIT)
        return [*rungs, *doubling(RK4(), 2 * _MOST_EXPLICIT, MOST_SUBSTEPS * explicit * thorough)]

    def reference(
        self, rungs: Sequence[Integration], x: Array, u: Array, p: Array, motion: Array
    ) -> tuple[Array, int]:
        """Where the steps truly end, or NaN where no rung can tell; and the highest rung of use."""
        moved, open_, highest = np.full(x.shape, np.nan), np.arange(x.shape[1]), 0
        for number, how in enumerate(rungs):
            given = x[:, open_], u[:, open_], p[:, open_]
            coarse, fine = self.run(how, *given), self.run(how.doubled(), *given)
            if (agree := error(given[0], coarse, fine, motion) <= _REFERENCE).any():
                moved[:, open_[agree]], highest = fine[:, agree], number
            if not (open_ := open_[~agree]).size:
                break
        return moved, highest

    def fewest(self, least: Integration, steps: Steps, tolerance: float, most: int) -> int | None:
        """The fewest substeps, from `least`, that follow all `steps`; None if `most` do not."""
        motion, count, suspects = steps.motion, least.substeps, steps

        def failing(steps: Steps) -> Steps:
            moved = self.run(Integration(least.integrator, count), *steps[:3])
            return steps.only(~(error(steps.x, moved, steps.moved, motion) <= tolerance))

        while steps.x.size and count <= most:
            # Most steps are easy, so try those that failed last before trying them all.
            found = failing(suspects)
            if not found.x.size and (suspects is steps or not (found := failing(steps)).x.size):
                return count
            suspects = found.only(np.arange(min(found.x.shape[1], 16)))
            count = most + 1 if count == most else min(count + max(1, count // 4), most)
        return None if steps.x.size else count
