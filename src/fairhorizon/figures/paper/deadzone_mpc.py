"""The deadzone as a full comparison: SOPC against NMPC on the raw and on a smoothed model.

All are scored on the true plant. MPC gets the smoothing width that was best in hindsight, on the
very starts that it is scored on.
"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairhorizon.baselines.nmpc import NMPC
from fairhorizon.checks import Array
from fairhorizon.compare.results import statistics
from fairhorizon.compare.starts import draw_starts
from fairhorizon.compare.study import Study
from fairhorizon.figures import style
from fairhorizon.figures.paper import drawing, episodes
from fairhorizon.figures.paper.claims import FAILS, HOLDS, UNTOLD, Claim
from fairhorizon.figures.paper.mpc import MISMATCH
from fairhorizon.loop.on_model import OnModel
from fairhorizon.models import rotary_pendulum
from fairhorizon.models.smoothing import smooth
from fairhorizon.planners.sopc import SOPC

_MODELS = ("raw", "smoothed")


def measure(quick: bool) -> pd.DataFrame:
    """A row for each method and start, and before them the rows of the sweep over widths."""
    problem, method = rotary_pendulum(deadzone=True), NMPC(10 if quick else 20)
    starts = np.vstack([problem.start, draw_starts(problem, 1 if quick else 11)])
    widths = (0.1, 1.0) if quick else (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
    smoothed = {str(width): OnModel(method, smooth(problem, width)) for width in widths}
    sweep = episodes.studied(Study(problem, smoothed, starts=starts, trials=0).run())
    sweep = sweep[sweep["method"] != "Idle"]
    means = sweep.fillna({"discounted_return": -np.inf}).groupby("method")["discounted_return"]
    best = str(means.mean().idxmax())
    references = {"raw": method, "smoothed": smoothed[best]}
    results = Study(problem, [SOPC()], match=references, starts=starts, trials=0).run()
    facts: dict[str, episodes.Row] = {model: {"model": model} for model in _MODELS}
    facts["smoothed"]["width"] = float(best)
    sweep = sweep.assign(width=sweep["method"].astype(float), method="NMPC", model="sweep")
    return pd.concat([sweep, episodes.matched(results, facts)])


def plot(table: pd.DataFrame) -> Figure:
    """The sweep over widths, and each start's lead of MPC over SOPC in the same time."""
    figure, axes = style.new_figure(1, 3, (10.5, 4))
    sweep = table[table["model"] == "sweep"].groupby("width")["discounted_return"].mean()
    axes[0].plot(sweep, **drawing.look("NMPC", label="NMPC, smoothed"))
    for method, model, label, dashes in (
        ("NMPC", "raw", "NMPC, raw", "--"),
        ("SOPC", "smoothed", "SOPC in smoothed NMPC's time", "-"),
        ("SOPC", "raw", "SOPC in raw NMPC's time", "--"),
    ):
        level = _rows(table, method, model)["discounted_return"].mean()
        axes[0].axhline(level, **drawing.look(method, label=label, marker=None, linestyle=dashes))
    style.dress(axes[0], "smoothing width (V)", "mean discounted return")
    drawing.log_axis(axes[0], sweep.index[:: 1 + len(sweep) // 5])
    for ax, score in zip(axes[1:], ("discounted", "undiscounted"), strict=True):
        _draw_leads(ax, table, f"{score}_return")
        style.dress(ax, "NMPC's model, and its time a step", "NMPC's lead over SOPC")
    drawing.legend(figure, loc="outside lower center", ncols=4)
    first = f"Mean of {table['start'].nunique()} starts"
    drawing.titles(axes, first, "Discounted return", "Undiscounted return")
    return figure


def _rows(table: pd.DataFrame, method: str, model: str) -> pd.DataFrame:
    return table[(table["method"] == method) & (table["model"] == model)].sort_values("start")


def _leads(table: pd.DataFrame, model: str, score: str) -> Array:
    mpc, sopc = (_rows(table, method, model)[score].to_numpy() for method in ("NMPC", "SOPC"))
    return np.asarray(mpc - sopc)


def _draw_leads(ax: Axes, table: pd.DataFrame, score: str) -> None:
    colour, names = style.STYLES["NMPC"].color, []
    for place, model in enumerate(_MODELS):
        leads = _leads(table, model, score)
        spread = place + np.linspace(-0.25, 0, len(leads))
        ax.plot(spread[0], leads[0], "*", color=colour, markersize=9, label="from hanging")
        ax.plot(spread[1:], leads[1:], ".", color=colour, alpha=0.6, label="random start")
        mean, low, high = statistics.mean(leads)
        ax.vlines(place + 0.15, low, high, color="black", linewidth=1.2)
        ax.plot(place + 0.15, mean, "s", color="black", markersize=4, label="mean, 95% interval")
        names.append(f"{model}\n{1e3 * _rows(table, 'NMPC', model)['seconds'].mean():.3g} ms")
    ax.axhline(0, color="black", linewidth=0.7)
    ax.set_xticks([0, 1], names)
    ax.set_xlim(-0.55, 1.45)


def claims(table: pd.DataFrame) -> list[Claim]:
    """Whether the kinks decide the comparison. The paper does not run MPC on this plant."""
    return [_sopc_leads(table, model) for model in _MODELS]


def _sopc_leads(table: pd.DataFrame, model: str) -> Claim:
    """These starts are random, so the verdict is that of a paired interval."""
    mpc, sopc = _rows(table, "NMPC", model), _rows(table, "SOPC", model)
    leads = -_leads(table, model, "discounted_return")
    mean, low, high = statistics.mean(leads)
    share = sopc["seconds"].mean() / mpc["seconds"].mean()
    wins, loses = low > 0 and share <= MISMATCH, high < 0 and share >= 1 / MISMATCH
    interval = "no interval" if np.isnan(low) else f"95%: {low:+.4f} to {high:+.4f}"
    measured = (
        f"mean lead {mean:+.4f} ({interval}) in {1e3 * mpc['seconds'].mean():.3g} ms; "
        f"MPC converged at {mpc['converged'].mean():.0%} of steps"
    )
    if model == "smoothed":
        measured += f"; width {mpc['width'].iloc[0]:g} V, the best in hindsight"
    return Claim(
        f"With the deadzone, SOPC beats discounted MPC on the {model} model in the same time",
        measured,
        f"{(leads > 0).sum()} of {len(leads)}",
        HOLDS if wins else FAILS if loses else UNTOLD,
        in_paper=False,
    )
