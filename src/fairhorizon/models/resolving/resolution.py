"""All that probing has decided about a problem, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fairhorizon.checks import Array


@dataclass(frozen=True, eq=False)
class Resolution:
    """With its problem, this fixes a `Model`. So a process that is given both probes nothing.

    Attributes:
        fingerprint: that of the problem which it belongs to.
        origin: that of the problem which was probed. It differs for a derived model.
        dynamics: a hash of that problem's ode and `dt`.
        integrator: its name.
        steps: the length of episode for which the integration was probed.
        motion: the most that each state moved in a step of the probes, as a column. Errors of
            integration are measured against it.
        visited: rows low and high of the states that the probes reached.
        state_ranges, input_ranges: rows low and high of where each usually lies. None until they
            are needed, since a plant with many inputs takes long to measure.
        chosen_parameters: those whose values the user did not write, so that a study may tune them.
    """

    fingerprint: str
    origin: str
    dynamics: str
    integrator: str
    substeps: int
    steps: int
    motion: Array
    visited: Array
    state_ranges: Array | None = None
    input_ranges: Array | None = None
    chosen_parameters: tuple[str, ...] = ()

    def record(self) -> dict[str, Any]:
        """As JSON can hold it."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(value).tolist() for name, value in values.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Resolution":
        """The inverse of `record`."""
        values = dict(record)
        for name in ("motion", "visited", "state_ranges", "input_ranges"):
            if values[name] is not None:
                values[name] = np.array(values[name], dtype=np.float64)
        values["chosen_parameters"] = tuple(values["chosen_parameters"])
        return cls(**values)
