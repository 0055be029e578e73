"""Figure 6: MPC at each horizon, against SOPC with the same mean time.

Fatrop and IPOPT stand in for the paper's ACADO. The paper's MPC is the undiscounted one.
"""

from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairhorizon.baselines.nmpc import NMPC
from fairhorizon.compare.study import Study
from fairhorizon.figures import style
from fairhorizon.figures.paper import drawing, episodes
from fairhorizon.figures.paper.claims import Claim, Finding, judge
from fairhorizon.models import rotary_pendulum
from fairhorizon.planners.sopc import SOPC

SOLVERS = {"fatrop": "Fatrop", "ipopt": "IPOPT"}
MISMATCH = 1.25
"""Times that differ by more than this factor are not the same time."""

_OBJECTIVES = {"undiscounted": "NMPC undiscounted", "discounted": "NMPC"}
_LONG = 1.5  # s
_CASE = ["solver", "objective", "horizon_seconds"]


def measure(quick: bool) -> pd.DataFrame:
    """A row for each solver, objective, horizon and start: one of MPC, and one of SOPC."""
    problem, methods, facts = rotary_pendulum(), {}, {}
    solvers, horizons = (["fatrop"], [5, 15, 30]) if quick else (list(SOLVERS), range(5, 41, 5))
    for solver, objective, horizon in product(solvers, _OBJECTIVES, horizons):
        label = f"{solver}, {objective}, {horizon} steps"
        methods[label] = NMPC(horizon, solver, discounted=objective == "discounted")
        facts[label] = dict(zip(_CASE, (solver, objective, horizon / 20), strict=True))
    starts = episodes.starts(problem, quick)
    results = Study(problem, [SOPC()], match=methods, starts=starts, trials=0).run()
    return episodes.matched(results, facts)


def plot(table: pd.DataFrame) -> Figure:
    """A row of panels for each solver: both returns, and the time."""
    solvers = [solver for solver in SOLVERS if (table["solver"] == solver).any()]
    size = 10, 1.1 + 2.7 * len(solvers)
    figure, axes = style.new_figure(len(solvers), 3, size, sharex=True, sharey="col")
    for row, solver in enumerate(solvers):
        for objective, name in _OBJECTIVES.items():
            rows = table[(table["solver"] == solver) & (table["objective"] == objective)]
            ours = drawing.look(name, label=f"NMPC, {objective}")
            theirs = drawing.look("SOPC", label=f"SOPC in the time of {objective} NMPC")
            if objective == "discounted":
                theirs |= {"linestyle": "--", "markerfacecolor": "white"}
            _draw(axes[3 * row : 3 * row + 3], rows[rows["method"] == "NMPC"], ours)
            _draw(axes[3 * row : 3 * row + 3], rows[rows["method"] == "SOPC"], theirs)
    measures = drawing.RETURN, "undiscounted return", "mean time a step (ms)"
    for number, ax in enumerate(axes):
        style.dress(ax, "MPC's horizon (s)" * (number >= len(axes) - 3), measures[number % 3])
    axes[2].set_ylim(0)
    shown = "discounted score", "undiscounted score", "time"
    drawing.titles(axes, *(f"{SOLVERS[solver]}: {what}" for solver in solvers for what in shown))
    idle = table[table["method"] == "Idle"].iloc[0]
    scale = f"Doing nothing scores {idle['discounted_return']:.3f} discounted"
    note = f"{scale}, {idle['undiscounted_return']:.1f} undiscounted"
    drawing.legend(figure, loc="outside lower center", ncols=4, title=note, title_fontsize="small")
    return figure


def _draw(axes: list[Axes], rows: pd.DataFrame, options: dict[str, Any]) -> None:
    drawing.curve(axes[0], rows, "horizon_seconds", "discounted_return", options)
    drawing.curve(axes[1], rows, "horizon_seconds", "undiscounted_return", options)
    axes[2].plot(1e3 * rows.groupby("horizon_seconds")["seconds"].mean(), **options)


def claims(table: pd.DataFrame) -> list[Claim]:
    """What the paper says of this figure, and whether it survives a discounted MPC."""
    table = table[table["method"] != "Idle"]
    table = table.assign(seconds=table.groupby(["method", *_CASE])["seconds"].transform("mean"))
    found = []
    for solver, name in SOLVERS.items():
        if (rows := table[table["solver"] == solver]).empty:
            continue
        plain, discounted = (rows[rows["objective"] == objective] for objective in _OBJECTIVES)
        long = plain[plain["horizon_seconds"] >= _LONG]
        ours = partial(_wins, "SOPC", "NMPC", "discounted_return")
        theirs = partial(_wins, "NMPC", "SOPC", "undiscounted_return")
        ahead = "SOPC has the better discounted return at every horizon, against"
        behind = f"From {_LONG} s, undiscounted MPC has the better undiscounted return"
        found += [
            judge(f"{ahead} undiscounted MPC ({name})", plain, ours),
            judge(f"{behind} ({name})", long, theirs),
            judge(f"{ahead} discounted MPC ({name})", discounted, ours, in_paper=False),
        ]
    return found


def _wins(winner: str, loser: str, score: str, rows: pd.DataFrame) -> Finding:
    """Whether `winner` leads at every horizon. A lead gained with more time shows nothing."""
    returns, times = (
        rows.pivot(index="horizon_seconds", columns="method", values=column)
        for column in (score, "seconds")
    )
    lead, share = returns[winner] - returns[loser], times[winner] / times[loser]
    found = f"at {(lead > 0).sum()} of {len(lead)}; leads of {lead.min():+.4f} to {lead.max():+.4f}"
    if ((lead <= 0) & (share >= 1 / MISMATCH)).any():
        return False, found
    return True if ((lead > 0) & (share <= MISMATCH)).all() else None, found
