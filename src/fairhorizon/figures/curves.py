"""Return against computation time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from fairhorizon.compare.results.results import Results
from fairhorizon.compare.results.standings import SCORES, Score
from fairhorizon.figures import style

# A reference line this many times the curves' spread away would flatten them.
_REACH = 2.0
_TIME = "mean time per step (ms)"


def plot_returns(results: Results) -> Figure:
    """Both returns against time, with paired intervals, and regret or the relative gap."""
    figure, axes = style.new_figure(1, 3, size=(11, 4.4), sharex=True)
    handles: dict[str, Artist] = {}
    _draw_regret(axes[2], results.summary())
    for ax, score in zip(axes, SCORES, strict=False):
        handles |= _draw(ax, results.summary(score), score)
    columns = max(1, min(6, 100 // (max(map(len, handles), default=0) + 3)))
    style.legend(figure, handles, loc="outside lower center", ncols=columns)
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
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _draw(ax: Axes, summary: pd.DataFrame, score: Score) -> dict[str, Artist]:
    y = summary[f"{score}_return"]
    # The interval is that of the gap to the best, start by start, so what starts share drops out.
    low, high = (y + summary["gap"] - summary[end] for end in ("gap_high", "gap_low"))
    handles = _draw_methods(ax, summary.assign(y=y, low=low, high=high), _REACH)
    ax.ticklabel_format(axis="y", useOffset=False)
    style.dress(ax, _TIME, f"{score} return")
    return handles


def _draw_regret(ax: Axes, summary: pd.DataFrame) -> None:
    """On a scale that parts the good methods, whose returns are drawn on top of each other."""
    name = "regret" if summary["regret"].notna().any() else "relative_gap"
    y, low, high = (100 * summary[f"{name}{end}"] for end in ("", "_low", "_high"))
    ax.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    _draw_methods(ax, summary.assign(y=y, low=low, high=high), np.inf)
    ax.set_ylim(min(-0.02, 1.5 * y[np.isfinite(y)].min()), None)
    ax.yaxis.set_major_formatter("{x:g}")
    style.dress(ax, _TIME, f"discounted {name.replace('_', ' ')} (%)")


def _draw_methods(ax: Axes, summary: pd.DataFrame, reach: float) -> dict[str, Artist]:
    """Draw `y`, with bars from `low` to `high`: a curve for each method, or a level line."""
    table = summary.assign(x=1e3 * summary["mean_seconds"])
    table = table[np.isfinite(table["x"]) & np.isfinite(table["y"])]
    timed = summary["target_seconds"].notna().any()
    level = table["role"].isin(["idle", "fixed"] if timed else ["idle"])
    looks = style.styles(summary["method"])
    handles: dict[str, Artist] = {}
    for label, rows in table[~level].groupby("method", sort=False):
        handles[str(label)] = _curve(ax, rows, looks[str(label)])
    floor = _floor(table[~level]["y"], table[level]["y"], reach)
    beyond = []
    for name, y, ranked in table.loc[level, ["method", "y", "ranked"]].to_numpy():
        look, label = looks[name], name if ranked else f"{name} (not ranked)"
        dashes: Any = "--" if look.linestyle == "-" else look.linestyle
        handles[label] = Line2D([], [], color=look.color, linestyle=dashes)
        if y >= floor:
            ax.axhline(y, color=look.color, linestyle=dashes, linewidth=1.2)
        else:
            beyond.append(f"{name}: {y:.5g}")
    if beyond:
        note = f"off the scale: {', '.join(beyond)}"
        ax.set_title(note, loc="right", fontsize="small", color="#555555", parse_math=False)
    if not table[~level]["ranked"].all():
        handles["not ranked"] = Line2D([], [], color="#555555", marker="o", mfc="white", ls="")
    if level.all():
        ax.set_xlim(0.1, 10)
    time_axis(ax)
    return handles


def _curve(ax: Axes, rows: pd.DataFrame, look: style.Style) -> Line2D:
    rows = rows.sort_values(["target_seconds", "x"])
    x, y = rows["x"], rows["y"]
    ax.vlines(x, rows["low"], rows["high"], color=look.color, linewidth=1.2, alpha=0.45)
    (line,) = ax.plot(x, y, **look._asdict(), linewidth=1.5, markersize=6)
    barred = ~rows["ranked"]
    ax.plot(x[barred], y[barred], color=look.color, marker=look.marker, mfc="white", ls="", ms=6)
    return line


def _floor(curves: "pd.Series[float]", levels: "pd.Series[float]", reach: float) -> float:
    """The lowest that a reference line may lie and still be drawn."""
    spread = curves.max() - curves.min()
    if not spread > 0 or len(curves) + len(levels) <= 3:
        return -np.inf
    return curves.min() - reach * spread
