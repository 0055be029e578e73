"""Marks that several of the paper's figures share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from fairhorizon.figures import style

PAIR = (style.STYLES["SOPC"].color, style.STYLES["NMPC"].color)
"""For two signals on one axis."""

RETURN, BUDGET, TIME = "discounted return", "budget n (model calls a step)", "time (s)"
_NAMES = {"Idle": "doing nothing", "ValueIteration": "value iteration"}


def look(method: str, **changes: Any) -> dict[str, Any]:
    """Keyword arguments for `Axes.plot`."""
    own = {**style.STYLES[method]._asdict(), "label": _NAMES.get(method, method)}
    return {**own, "markersize": 4.5, "linewidth": 1.3, **changes}


def planner_look(rows: pd.DataFrame, **changes: Any) -> dict[str, Any]:
    """`look` for the rows of one planner. OPC's other tie rule is dashed and hollow."""
    first = rows.iloc[0]
    if first["ties"] == "first":
        changes |= {"linestyle": "--", "markerfacecolor": "white"}
    return look(first["method"], **changes)


def curve(ax: Axes, rows: pd.DataFrame, x: str, y: str, options: dict[str, Any]) -> None:
    """A line for the paper's start, in a band that covers the nudged ones."""
    values = rows.pivot(index=x, columns="start", values=y)
    ax.plot(values.index, values[0], **options)
    low, high = values.min(axis=1), values.max(axis=1)
    ax.fill_between(values.index, low, high, color=options["color"], alpha=0.15, linewidth=0)


def idle_line(ax: Axes, table: pd.DataFrame, **changes: Any) -> None:
    """The discounted return of doing nothing."""
    idle = table[table["method"] == "Idle"]["discounted_return"].iloc[0]
    ax.axhline(idle, **look("Idle", marker=None, **changes), zorder=1)


def idle_note(table: pd.DataFrame) -> dict[str, str]:
    """The same as a legend's title, where the line would squeeze the rest of the figure."""
    idle = table[table["method"] == "Idle"]["discounted_return"].iloc[0]
    title = f"Doing nothing scores {idle:.4g}".replace("-", "\N{MINUS SIGN}")
    return {"title": title, "title_fontsize": "small", "alignment": "left"}


def log_axis(ax: Axes, ticks: Any) -> None:
    """A logarithmic x axis, with those of these ticks that are in view written out."""
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(FixedLocator(ticks))
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.xaxis.set_minor_locator(NullLocator())


def legend(owner: Axes | Figure, **options: Any) -> None:
    """A legend of the labelled marks, each label once."""
    axes = [owner] if isinstance(owner, Axes) else owner.axes
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in axes)
    style.legend(owner, {label: mark for each in pairs for mark, label in each}, **options)


def titles(axes: list[Axes], *texts: str) -> None:
    """Letter the panels, and say what each shows."""
    for ax, letter, text in zip(axes, "abcdefghi", texts, strict=False):
        ax.set_title(f"({letter}) {text}", loc="left", fontsize="medium")


def angle(ax: Axes, times: Any, angles: Any, **options: Any) -> None:
    """An angle. Where it wraps, the line leaves by one edge and enters by the other."""
    whole = np.unwrap(angles)
    turns = np.unique(np.round((whole - angles) / (2 * np.pi)))
    copies = [np.append(whole - 2 * np.pi * turn, np.nan) for turn in turns]
    ax.plot(np.tile(np.append(times, np.nan), len(turns)), np.concatenate(copies), **options)
    ax.set_ylim(-np.pi, np.pi)
    ax.set_yticks([-np.pi, 0, np.pi], ["\N{MINUS SIGN}π", "0", "π"])
