"""One figure and one table for studies of many problems."""

import math
import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from fairhorizon.compare.results import store
from fairhorizon.compare.results.results import Results
from fairhorizon.compare.results.suite import suite_table
from fairhorizon.figures import style, tables

SUITE_FILES = ("suite.csv", "suite.md", "suite.tex", "suite.pdf", "suite.png")
_KEY = (
    "Regret in %: 0 is the best return found, 100 is doing nothing.  * Doing nothing diverges or "
    "wins: gap in % of the best return.\n( ) Not ranked: too slow, lost episodes, broke "
    f"constraints or diverged.  {tables.NOTHING} Cannot run the problem."
)
_MARKDOWN = str.maketrans({char: f"\\{char}" for char in "\\|*_`[]<>&$"} | {"\n": " "})


def write_suite(studies: Mapping[str, Results], out: str | PathLike[str]) -> pd.DataFrame:
    """Write suite.csv, .md, .tex, .pdf and .png to `out`, and return the table."""
    folder, table = Path(out), suite_table(studies)
    check_suite_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
        store.write_csv(table, new := Path(scratch, "suite.csv"))
        store.set_aside_if_changed(folder, new, SUITE_FILES)
        new.replace(folder / new.name)
    style.save(plot_suite(table), folder / "suite")
    groups = suite_cells(table)
    (folder / "suite.tex").write_text(tables.tabular(groups, _KEY), encoding="utf-8")
    head = list(groups[0][0])
    rows = [head, ["---"] * len(head), *(list(row.values()) for rows in groups for row in rows)]
    lines = [f"| {' | '.join(cell.translate(_MARKDOWN) for cell in row)} |\n" for row in rows]
    (folder / "suite.md").write_text(f"{''.join(lines)}\n{_KEY.translate(_MARKDOWN)}\n", "utf-8")
    return table


def check_suite_folder(folder: Path) -> None:
    """Refuse a folder in which the suite's files would replace somebody else's."""
    found, marker = [name for name in SUITE_FILES if (folder / name).exists()], folder / "suite.csv"
    if found and not (marker.exists() and marker.read_bytes().startswith(b'"problem","method"')):
        raise ValueError(f"{folder / found[0]} would be overwritten: choose another folder")


def plot_suite(table: pd.DataFrame) -> Figure:
    """A grid of regrets, problems by methods, for each time. `table` is that of `suite_table`."""
    grids = _grids(table)
    problems, methods = next(iter(grids.values()))[0].shape
    size = (max(8.5, 2.4 + 0.62 * methods), 1.5 + len(grids) * (0.45 + 0.24 * problems))
    figure, axes = style.new_figure(len(grids), 1, size=size, sharex=True)
    for ax, (target, (values, text)) in zip(axes, grids.items(), strict=True):
        _draw(ax, values, text)
        ax.set_title(f"{1e3 * target:.3g} ms a step", loc="left", fontsize="medium")
    figure.supxlabel(_KEY, fontsize="x-small", color="#444444")
    return figure


def suite_cells(table: pd.DataFrame) -> list[list[dict[str, str]]]:
    """The grids of `plot_suite` as rows of text."""
    return [
        [
            {
                "problem": str(name),
                "ms": f"{1e3 * target:.3g}",
                **dict(zip(text.columns, row, strict=True)),
            }
            for name, row in zip(text.index, text.to_numpy(), strict=True)
        ]
        for target, (_, text) in _grids(table).items()
    ]


def _grids(table: pd.DataFrame) -> dict[float, tuple[pd.DataFrame, pd.DataFrame]]:
    """For each time, the regrets that are ranked, and every cell's text."""
    unscaled = table["regret"].isna().groupby(table["problem"]).transform("all")
    best = (table["discounted_return"] + table["gap"]).abs()
    percent = 100 * table["regret"].mask(unscaled, table["gap"] / best)
    percent = percent.mask(table["gap"] == 0, 0.0).mask(np.isinf(table["gap"]), np.inf)
    rows = table.assign(
        problem=table["problem"].mask(unscaled, table["problem"] + " *"),
        value=percent.where(table["ranked"]),
        text=[_cell(value, ranked) for value, ranked in zip(percent, table["ranked"], strict=True)],
    )[table["role"] != "idle"]
    order = {"index": rows["problem"].unique(), "columns": rows["method"].unique()}
    grids = {}
    for target in sorted(rows["target_seconds"].dropna().unique()):
        here = rows[rows["target_seconds"].fillna(target) == target]
        values, text = (
            here.pivot(index="problem", columns="method", values=name).reindex(**order)
            for name in ("value", "text")
        )
        grids[float(target)] = values, text.fillna(tables.NOTHING)
    if not grids:
        raise ValueError("a suite needs target times, and a method with an effort to fit to them")
    return grids


def _cell(percent: float, ranked: bool) -> str:
    if math.isnan(percent):
        return tables.NOTHING
    text = ">999" if percent >= 999.5 else f"{percent:.{int(abs(percent) < 9.95)}f}"
    return text if ranked else f"({text})"


def _draw(ax: Axes, values: pd.DataFrame, text: pd.DataFrame) -> None:
    norm = SymLogNorm(1, vmin=0, vmax=100, linscale=0.5, clip=True)
    colours = mpl.colormaps["YlGnBu_r"].with_extremes(bad="#EEEEEE")
    grid = values.to_numpy(dtype=np.float64)
    ax.imshow(np.minimum(grid, 100), cmap=colours, norm=norm, aspect="auto")
    for (row, column), value in np.ndenumerate(grid):
        colour = "#666666" if math.isnan(value) else "white" if value < 5 else "black"
        ax.text(column, row, str(text.iat[row, column]), ha="center", va="center", c=colour, size=8)
    plain: dict[str, Any] = {"parse_math": False, "fontsize": "small"}
    ax.set_xticks(range(grid.shape[1]), values.columns, rotation=30, ha="right", **plain)
    ax.set_yticks(range(grid.shape[0]), values.index, **plain)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
