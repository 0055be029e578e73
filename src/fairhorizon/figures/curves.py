"""Return against computation time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fairhorizon.compare.results import Results
from fairhorizon.compare.standings import SCORES, Score
from fairhorizon.figures import style

# A reference line this many times the curves' spread away would flatten them.
_REACH = 2.0


def plot_returns(results: Results) -> Figure:
    """Discounted and undiscounted return against time, side by side, with paired intervals."""
    figure, axes = style.new_figure(1, 2, size=(11, 4.2))
    handles: dict[str, Artist] = {}
    for ax, score in zip(axes, SCORES, strict=True):
        handles |= _draw(ax, results.summary(score), score)
    style.legend(figure, handles, loc="outside right upper")
    count = len(results.manifest["starts"])
    title = f"{results.manifest['problem']['name']}: mean of {count} start{'s' * (count > 1)}"
    figure.suptitle(title, parse_math=False, fontsize="medium")
    return figure


def plot_return_against_time(
    summary: pd.DataFrame, score: Score = "discounted", ax: Axes | None = None
) -> Figure:
    """One panel of `plot_returns`, from the table `Results.summary(score)`."""
    figure, ax = style.figure_of(ax)
    style.legend(ax, _draw(ax, summary, score))
    return figure


def time_axis(ax: Axes) -> None:
    """Make the x axis logarithmic, with plain numbers."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ticks = (1, 2, 3, 5, 7) if high < 5 * low else (1, 2, 5) if high < 300 * low else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=ticks))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def _draw(ax: Axes, summary: pd.DataFrame, score: Score) -> dict[str, Artist]:
    table = summary.assign(x=1e3 * summary["mean_seconds"], y=summary[f"{score}_return"])
    table = table[np.isfinite(table["x"]) & np.isfinite(table["y"])]
    timed = summary["target_seconds"].notna().any()
    level = table["role"].isin(["idle", "fixed"] if timed else ["idle"])
    looks = style.styles(summary["method"])
    handles: dict[str, Artist] = {}
    for label, rows in table[~level].groupby("method", sort=False):
        handles[str(label)] = _curve(ax, rows, looks[str(label)])
    low, high = _range(table[~level]["y"], table[level]["y"])
    beyond = []
    for label, y in zip(table[level]["method"], table[level]["y"], strict=True):
        look = looks[label]
        dashes: Any = "--" if look.linestyle == "-" else look.linestyle
        handles[label] = Line2D([], [], color=look.color, linestyle=dashes)
        if low <= y <= high:
            ax.axhline(y, color=look.color, linestyle=dashes, linewidth=1.2)
        else:
            beyond.append(f"{label}: {y:.5g}")
    if beyond:
        note = f"off the scale: {', '.join(beyond)}"
        ax.set_title(note, loc="right", fontsize="small", color="#555555", parse_math=False)
    if not table[~level]["ranked"].all():
        handles["not ranked"] = Line2D([], [], color="#555555", marker="o", mfc="white", ls="")
    if level.all():
        ax.set_xlim(0.1, 10)
    time_axis(ax)
    ax.ticklabel_format(axis="y", useOffset=False)
    style.dress(ax, "mean time per step (ms)", f"{score} return")
    return handles


def _curve(ax: Axes, rows: pd.DataFrame, look: style.Style) -> Line2D:
    rows = rows.sort_values(["target_seconds", "x"])
    x, y = rows["x"], rows["y"]
    # The interval is that of the gap to the best, start by start, so what starts share drops out.
    low, high = (y + rows["gap"] - rows[end] for end in ("gap_high", "gap_low"))
    ax.vlines(x, low, high, color=look.color, linewidth=1.2, alpha=0.45)
    (line,) = ax.plot(x, y, **look._asdict(), linewidth=1.5, markersize=6)
    barred = ~rows["ranked"]
    ax.plot(x[barred], y[barred], color=look.color, marker=look.marker, mfc="white", ls="", ms=6)
    return line


def _range(curves: "pd.Series[float]", levels: "pd.Series[float]") -> tuple[float, float]:
    """Where a reference line must lie to be drawn. One above the curves always is."""
    spread = curves.max() - curves.min()
    if not spread > 0 or len(curves) + len(levels) <= 3:
        return -np.inf, np.inf
    return curves.min() - _REACH * spread, np.inf
