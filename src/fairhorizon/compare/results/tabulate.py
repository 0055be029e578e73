"""Turn the outcomes of a study into its manifest and tables."""

import itertools
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairhorizon.compare.execution.jobs import Outcome
from fairhorizon.compare.fitting.matching import Entry
from fairhorizon.compare.results.results import Results
from fairhorizon.compare.results.store import EPISODE_COLUMNS, FORMAT, VERSION
from fairhorizon.models.problem import Problem

if TYPE_CHECKING:
    from fairhorizon.compare.study import Study


def results(
    study: "Study",
    entries: Sequence[Entry],
    outcomes: Sequence[Sequence[Outcome]],
    machine: Mapping[str, object],
    warnings: Sequence[tuple[str, str]],
) -> Results:
    """`outcomes` has a list for each entry, in which starts vary faster than seeds."""
    rows, trajectories, described, trouble = [], [], [], []
    places = list(itertools.product(study.seeds, range(len(study.starts))))
    for number, (entry, ran) in enumerate(zip(entries, outcomes, strict=True)):
        described.append(_entry(entry, ran))
        if message := _trouble(entry.label, ran):
            trouble.append(("RuntimeWarning", message))
        if described[-1]["unavailable"]:
            continue
        for (seed, start), outcome in zip(places, ran, strict=True):
            head = number, entry.label, entry.target or math.nan, start, seed
            rows.append((*head, *_scores(outcome, study.steps)))
            trajectories.append(outcome.episode)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "problem": _problem(study.problem),
        "plant": study.plant and study.plant.fingerprint,
        "starts": study.starts.tolist(),
        "seeds": list(study.seeds),
        "steps": study.steps,
        "deadline": study.deadline,
        "timeout": study.timeout,
        "trials": study.trials,
        "machine": dict(machine),
        "analysis": {name: metadata.version(name) for name in ("pandas", "scipy")},
        "entries": described,
        "warnings": [list(warning) for warning in dict.fromkeys([*warnings, *trouble])],
    }
    table = pd.DataFrame(rows, columns=list(EPISODE_COLUMNS)).astype(EPISODE_COLUMNS)
    return Results(manifest, table, trajectories)


def _scores(outcome: Outcome, steps: int) -> tuple[Any, ...]:
    if (episode := outcome.episode) is None:
        return math.nan, math.nan, math.nan, 0, steps, math.nan, _one_line(outcome.reason)
    returns = episode.discounted_return, episode.undiscounted_return
    counts = len(episode.rewards), episode.failures
    return *returns, episode.violation, *counts, episode.seconds.mean(), ""


def _entry(entry: Entry, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    unbuilt = not any(outcome.built for outcome in outcomes)
    return {
        "method": entry.label,
        "kind": entry.method.label,
        "role": entry.role,
        "target_seconds": entry.target,
        "effort": entry.method.effort,
        "settings": {name: _plain(value) for name, value in entry.method.settings.items()},
        "tuned": list(entry.tuned),
        "build_seconds": max(entry.build_seconds, *(o.build_seconds for o in outcomes)),
        "tuning_seconds": entry.tuning_seconds,
        "unavailable": _one_line(outcomes[0].reason) if unbuilt else "",
    }


def _trouble(label: str, outcomes: Sequence[Outcome]) -> str:
    """What the user should hear of at once. A method that is unsupported is no surprise."""
    if not (lost := [o for o in outcomes if o.fault not in ("", "unsupported")]):
        return ""
    if not any(outcome.built for outcome in outcomes):
        return f"{label} could not be built: {lost[0].reason}"
    return f"{label} lost {len(lost)} of {len(outcomes)} episodes: {lost[0].reason}"


def _problem(problem: Problem) -> dict[str, Any]:
    return {
        "name": problem.name,
        "fingerprint": problem.fingerprint,
        "discount": problem.discount,
        "dt": problem.dt,
        "states": [{"name": state.name, "unit": state.unit} for state in problem.states],
        "inputs": [{"name": channel.name, "unit": channel.unit} for channel in problem.inputs],
    }


def _plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= 1000:
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return getattr(value, "__qualname__", None) or repr(value)[:200]


def _one_line(reason: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in reason[:1000])
    return " ".join(printable.split()) or "no reason was given"
