"""States and inputs over an episode, for every method."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from fairhorizon.compare.results.results import Results
from fairhorizon.figures import style
from fairhorizon.loop.episode import Episode

_MOST_STATES, _MOST_INPUTS = 12, 6


def plot_trajectories(
    results: Results, target_seconds: float | None = None, start: int = 0
) -> Figure:
    """Each method's episode from the start with this number; by default at the longest time."""
    problem = results.manifest["problem"]
    target = target_seconds or max(results.targets, default=None)
    if target and not any(math.isclose(target, known) for known in results.targets):
        raise ValueError(f"target_seconds must be one of {results.targets}, not {target}")
    if start not in range(count := len(results.manifest["starts"])):
        raise ValueError(f"start must be a start's number, from 0 to {count - 1}, not {start}")
    states, inputs = problem["states"][:_MOST_STATES], problem["inputs"][:_MOST_INPUTS]
    panels = len(states) + len(inputs)
    columns = 2 if panels in (2, 4) else 3
    rows = math.ceil(panels / columns)
    figure, axes = style.new_figure(rows, columns, size=(11, 0.8 + 2.2 * rows))
    looks = style.styles(entry["method"] for entry in results.manifest["entries"])
    handles: dict[str, Artist] = {}
    for label, episode in _episodes(results, target, start).items():
        times = np.arange(len(episode.states)) * (problem["dt"] or 1)
        look = {**looks[label]._asdict(), "lw": 1.1, "ms": 4, "markevery": max(1, len(times) // 8)}
        held = np.vstack([episode.inputs, episode.inputs[-1:]])
        for ax, values in zip(axes, episode.states.T[: len(states)], strict=False):
            # Past this, matplotlib overflows in placing its ticks.
            (handles[label],) = ax.plot(
                times, np.where(abs(values) < 1e100, values, np.nan), **look
            )
        for ax, values in zip(axes[len(states) : panels], held.T, strict=False):
            ax.plot(times, values, drawstyle="steps-post", **look)
    for ax, variable in zip(axes, [*states, *inputs], strict=False):
        unit = f" ({variable['unit']})" if variable["unit"] else ""
        style.dress(ax, "time (s)" if problem["dt"] else "step", variable["name"] + unit)
    for ax in axes[panels:]:
        ax.remove()
    style.legend(figure, handles, loc="outside right upper")
    title = f"{problem['name']}: start {start}" + (
        f", {1e3 * target:.3g} ms a step" if target else ""
    )
    figure.suptitle(title, parse_math=False, fontsize="medium")
    return figure


def _episodes(results: Results, target: float | None, start: int) -> dict[str, Episode]:
    table = results.episodes
    times = table["target_seconds"]
    wanted = (table["start"] == start) & (table["seed"] == results.manifest["seeds"][0])
    rows = table[wanted & (times.isna() | np.isclose(times, target or np.nan, atol=0))]
    found = zip(rows["method"], (results.trajectories[row] for row in rows.index), strict=True)
    return {label: episode for label, episode in found if episode}
