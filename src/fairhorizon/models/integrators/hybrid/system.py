"""An ode together with its kinks, switches and events, and the steps that are made of them."""

from collections.abc import Sequence
from functools import cached_property

import casadi as ca

from fairhorizon.checks import Array
from fairhorizon.models.integrators.accuracy import Integration
from fairhorizon.models.integrators.base import Integrator
from fairhorizon.models.integrators.hybrid.flow import Flow
from fairhorizon.models.integrators.hybrid.reference import Reference
from fairhorizon.models.integrators.hybrid.sliding import Sliding
from fairhorizon.models.integrators.hybrid.switches import Switch
from fairhorizon.models.integrators.ode import Ode
from fairhorizon.models.tracing import Expression

_BEHIND = 1e6  # times the rounding of a gap


class Hybrid:
    """A hybrid system. Each part is built when it is first needed.

    Args:
        switches, frozen, events: as for `Sliding`.
        located: whether the model locates the switches. Events are always located.

    Attributes:
        loops: whether the model's step is a `Flow`, and not plain substeps.
    """

    def __init__(
        self,
        ode: Ode,
        dt: float,
        switches: Sequence[Switch],
        frozen: ca.Function,
        events: ca.Function,
        *,
        located: bool,
    ) -> None:
        self.ode, self.dt = ode, dt
        self._switches, self._frozen, self._events = switches, frozen, events
        self.has_events = events.numel_out(0) > 0
        self.locates_switches = located and bool(switches)
        self.loops = self.has_events or self.locates_switches
        self._flows: dict[tuple[Integrator, bool], Flow] = {}

    @cached_property
    def _whole(self) -> Sliding:
        return Sliding(self.ode, self.dt, self._switches, self._frozen, self._events)

    @cached_property
    def _events_alone(self) -> Sliding:
        if not self._switches:
            return self._whole
        symbols, nothing = self.ode.function.sx_in(), ca.SX(0, 1)
        plain = ca.Function("plain", [*symbols, nothing], [self.ode.function(*symbols), nothing])
        return Sliding(self.ode, self.dt, (), plain, self._events)

    @cached_property
    def reference(self) -> Reference:
        """The true step."""
        return Reference(self._whole)

    @property
    def creeps(self) -> bool:
        """Whether the state can stick on a switch that the model steps over."""
        return not self.locates_switches and 1 in self._whole.orders

    def buried(self, x: Array, u: Array, p: Array) -> list[int]:
        """The numbers of the impacts whose surfaces `x` lies behind."""
        found = []
        for number, event in enumerate(self._events_alone.events if self.has_events else ()):
            gap = event.gap(x, u, p)
            if event.reset(x, u, p, 0).bounces and gap.value < -_BEHIND * gap.noise:
                found.append(number)
        return found

    def flow(self, integrator: Integrator, *, switches: bool = True) -> Flow:
        """The model's step. Without `switches`, it only locates the events."""
        key = integrator, switches and self.locates_switches
        if key not in self._flows:
            self._flows[key] = Flow(self._whole if key[1] else self._events_alone, integrator)
        return self._flows[key]

    def advance(self, how: Integration, x: Expression, u: Expression, p: Expression) -> Expression:
        """Where the model's step leads, if it `loops`."""
        return self.flow(how.integrator).advance(x, u, p, self.dt, how.substeps)
