"""Telling the user where a model's integration does not follow its ode."""

import warnings
from collections.abc import Iterable, Iterator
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
    """Before a run: warn where `model` or `plant` has too few substeps, or starts in a wall."""
    judged = [(model, starts)]
    true = plant.problem.model
    integrated = not plant.adaptive and plant.simulator is None
    if integrated and true.fingerprint != model.fingerprint:
        judged.append((true, true.start[None]))
    for each, rows in judged:
        for sentence in _doubts(each, rows):
            warnings.warn(sentence, stacklevel=3)


def _doubts(model: Model, starts: Array) -> Iterator[str]:
    hybrid, name = model.equations.hybrid, model.name
    for start in starts:
        buried = hybrid.buried(start, model.rest, model.parameters.at(0)) if hybrid else []
        if buried:
            yield (
                f"the start {start.tolist()} of {name!r} lies behind the surface of "
                f"events[{buried[0]}]. Its `when` must be positive where the state is free: for a "
                "stop above, write high - x[0]"
            )
            break
    if model.chosen:
        return
    faults, needed = [], model.substeps_from(starts)
    if hybrid and hybrid.creeps:
        faults.append(
            "Given substeps step over the ode's switches, so a body that should stick creeps or "
            "slides. Leave them out, and its switches are located."
        )
    if needed != model.substeps:
        faults.append(
            f"With them {model.integrator.name} does not follow its ode. {_remedy(needed)}. "
            "If they are left out, they and the integrator are chosen."
        )
    if faults:
        yield f"substeps={model.substeps} is too coarse for {name!r}. {' '.join(faults)}"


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
