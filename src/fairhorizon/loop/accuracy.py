"""Telling the user where a model's integration does not follow its ode."""

import warnings
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.loop.plants.plant import Plant
from fairhorizon.models.model import Model

_MOST_CHECKED = 4096  # steps, evenly spaced among those that were taken


class Path(Protocol):
    """As much of an episode as is checked."""

    @property
    def states(self) -> Array: ...
    @property
    def inputs(self) -> Array: ...
    @property
    def diverged(self) -> bool: ...


def warn_if_coarse(model: Model, plant: Plant, starts: Array) -> None:
    """Before a run: warn where the user gave `model` or `plant` too few substeps."""
    judged = [(model, starts)]
    true = plant.problem.model
    integrated = not plant.adaptive and plant.simulator is None
    if integrated and true.fingerprint != model.fingerprint:
        judged.append((true, true.start[None]))
    for each, rows in judged:
        if each.chosen:
            continue
        needed = each.substeps_from(rows)
        if needed == each.substeps:
            continue
        located = ", and its switches are located" if each.switches.each else ""
        warnings.warn(
            f"substeps={each.substeps} is too coarse for {each.name!r}: "
            f"{each.integrator.name} does not follow its ode. {_remedy(needed)}. If they are "
            f"left out, they and the integrator are chosen{located}",
            stacklevel=3,
        )


def unforeseen(model: Model, episodes: Iterable[Path]) -> str:
    """After a run: a warning if `episodes` went where the chosen integration fails, or else ""."""
    finished = [episode for episode in episodes if not episode.diverged]
    if not model.chosen or not finished:
        return ""
    x = np.vstack([episode.states[:-1] for episode in finished])
    u = np.vstack([episode.inputs for episode in finished])
    p = np.vstack([model.parameters.trajectory(len(episode.inputs)) for episode in finished])
    some = slice(None, None, 1 + len(x) // _MOST_CHECKED)
    needed = model.substeps_along(x[some].T, u[some].T, p[some].T)
    if needed == model.substeps:
        return ""
    return (
        f"{model.name!r} went where {model.integrator.name} with the {model.substeps} substeps "
        "that were chosen does not follow its ode, so plans there were made on a poor model. "
        f"{_remedy(needed)}, or give its states spans that reach where it went"
    )


def _remedy(substeps: int | None) -> str:
    return f"Set substeps={substeps}" if substeps else "No practical number would do"
