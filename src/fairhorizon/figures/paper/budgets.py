"""Figure 3: return against budget, with value iteration on as many samples.

The settings that the paper found best need not be the best for a reconstruction. So each method
runs both at the paper's settings and at its best here, and OPC under both tie rules.
"""

from dataclasses import replace
from functools import partial
from itertools import count

import pandas as pd
from matplotlib.figure import Figure

from fairhorizon.baselines.idle import Idle
from fairhorizon.baselines.value_iteration import ValueIteration
from fairhorizon.controller import Method
from fairhorizon.figures import style
from fairhorizon.figures.paper import drawing, episodes, tuning
from fairhorizon.figures.paper.claims import Claim, Finding, Test, combine, judge, judge_by, listing
from fairhorizon.models import Problem, rotary_pendulum

_LARGE = 5000
_RISING = 0.7
_ROUNDING = 0.002  # Returns move by this much when near-ties in a search fall the other way.
_GOOD = ["SOPC", "SOOP", "OPC"]
_GRIDS = {"paper": "value iteration", "best": "value iteration, improved"}


def grid_points(budget: int) -> int:
    """The paper's rule: the smallest N with N^5 samples for the planners' 50 steps."""
    return next(points for points in count(2) if points**5 >= 50 * budget)


def measure(quick: bool) -> pd.DataFrame:
    """A row for each choice of settings, method, budget and start."""
    problem, budgets = rotary_pendulum(), episodes.QUICK_BUDGETS if quick else episodes.BUDGETS
    given: list[Method] = [*episodes.PLANNERS, episodes.LITERAL_OPC]
    choices = {"paper": given, "best": tuning.best_planners(problem)}
    measured: dict[str, list[episodes.Row]] = {}
    rows: list[episodes.Row] = []
    for settings, planners in choices.items():
        for planner in planners:
            if (label := tuning.describe(planner)) not in measured:
                measured[label] = list(episodes.over_budgets(problem, planner, quick))
            rows += [{**row, "settings": settings, "label": label} for row in measured[label]]
        for budget in budgets:
            points = grid_points(budget)
            gridded, method = _grid(problem, points, settings)
            facts = {"settings": settings, "label": _GRIDS[settings], "points": points}
            rows += episodes.scored(gridded, method, quick, budget=budget, **facts)
    return pd.DataFrame([*rows, *episodes.scored(problem, Idle(), quick)])


def _grid(problem: Problem, points: int, settings: str) -> tuple[Problem, ValueIteration]:
    """The paper's grid has speeds up to 100 rad/s, and its policy applies the grid's inputs.

    The improved one spans only the speeds of a swing-up, and looks one true step ahead.
    """
    if settings == "best":
        return problem, ValueIteration(points=points)
    whole = problem.replace(states=[replace(state, span=None) for state in problem.states])
    return whole, ValueIteration(points=points, lookahead=False)


def plot(table: pd.DataFrame) -> Figure:
    """A panel for each choice of settings."""
    figure, axes = style.new_figure(1, 2, (9, 4.6), sharey=True)
    for ax, settings in zip(axes, _GRIDS, strict=True):
        chosen = table[table["settings"] == settings]
        for label, rows in chosen.groupby("label", sort=False):
            look = drawing.planner_look(rows, label=label)
            drawing.curve(ax, rows, "budget", "discounted_return", look)
        drawing.idle_line(ax, table)
        style.dress(ax, drawing.BUDGET, drawing.RETURN * (ax is axes[0]))
        drawing.log_axis(ax, [100, 300, 1000, 3000, 10_000])
        drawing.legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)
    drawing.titles(axes, "At the paper's settings", "At the settings that are best here")
    return figure


def claims(table: pd.DataFrame) -> list[Claim]:
    """What the paper says of this figure, and whether its ranking survives other settings."""
    large = f"From n = {_LARGE:,}"
    drops = "swings it up and drops it at some budget, and holds it at none"
    ranking: dict[str, Test] = {
        "LP is the worst of the four planners": _lp_last,
        "SOPC is best, SOOP next, then OPC": _order,
        "value iteration is worse than all planners but LP, at every budget": _grids_lose,
    }
    tests: dict[str, Test] = {
        **{f"At the paper's settings, {text}": test for text, test in ranking.items()},
        f"SOPC, SOOP and OPC gain reliably with n (rank correlation {_RISING} or more)": _rising,
        f"{large}, SOPC holds the pendulum up": partial(_large, "SOPC", episodes.holds),
        f"{large}, SOOP {drops}": partial(_large, "SOOP", episodes.drops),
        f"{large}, OPC {drops}": partial(_large, "OPC", episodes.drops),
    }
    paper, best = (table[table["settings"] == settings] for settings in _GRIDS)
    # At the paper's L our LP does not look ahead, so that L alone would be no test of this claim.
    erratic = f"LP is unpredictable (a larger budget loses over {_ROUNDING})"
    lp = table[table["method"] == "LP"].drop_duplicates(["label", "budget", "start"])
    cases = {str(label): judge(erratic, rows, _lp_erratic) for label, rows in lp.groupby("label")}
    return [
        *(judge_by("ties", statement, paper, test) for statement, test in tests.items()),
        combine(cases),
        *(
            judge_by(
                "ties", f"At the settings that are best here, {text}", best, test, in_paper=False
            )
            for text, test in ranking.items()
        ),
    ]


def _returns(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.pivot(index="budget", columns="method", values="discounted_return")


def _lp_last(rows: pd.DataFrame) -> Finding:
    means = _returns(rows).mean()
    shown = listing(means[["LP", str(means[_GOOD].idxmin())]])
    return means["LP"] < means[_GOOD].min(), f"mean over budgets: {shown}"


def _lp_erratic(rows: pd.DataFrame) -> Finding:
    returns = _returns(rows)["LP"]
    loss = (returns.cummax() - returns).max()
    return loss > _ROUNDING, f"{returns.min():.4f} to {returns.max():.4f}; largest loss {loss:.4f}"


def _rising(rows: pd.DataFrame) -> Finding:
    ranks = _returns(rows).reset_index().corr(method="spearman")["budget"][_GOOD]
    return bool((ranks >= _RISING).all()), listing(ranks, 2)


def _order(rows: pd.DataFrame) -> Finding:
    means = _returns(rows).mean()[_GOOD]
    return means["SOPC"] > means["SOOP"] > means["OPC"], f"mean over budgets: {listing(means)}"


def _grids_lose(rows: pd.DataFrame) -> Finding:
    returns = _returns(rows)
    grids = returns["ValueIteration"]
    worse = grids < returns[_GOOD].min(axis=1)
    found = (
        f"{grids.min():.4f} to {grids.max():.4f}; worse at {worse.sum()} of {len(worse)} budgets"
    )
    return bool(worse.all()), found


def _large(method: str, test: Test, rows: pd.DataFrame) -> Finding:
    return test(rows[(rows["method"] == method) & (rows["budget"] >= _LARGE)])
