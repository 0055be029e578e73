"""Plan an actuator's output, and apply the input that gives it.

`models.actuators` finds each actuator in the graph. `curve` tabulates it, by the loops in `table`,
and `formulas` fits its cost and its inverse. `model` writes the problem again in the actuators'
outputs, and `controller` turns a plan of those into inputs, which `violations` checks.
"""

from fairhorizon.wrappers.compensated.method import Compensated

__all__ = ["Compensated"]
