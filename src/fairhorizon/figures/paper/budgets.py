"""Figure 3: return against budget, with value iteration on as many samples."""

from dataclasses import replace
from itertools import count

import pandas as pd
from matplotlib.figure import Figure

from fairhorizon.baselines.idle import Idle
from fairhorizon.baselines.value_iteration import ValueIteration
from fairhorizon.figures import style
from fairhorizon.figures.paper import drawing, episodes
from fairhorizon.figures.paper.claims import Claim, Finding, judge, listing
from fairhorizon.models import rotary_pendulum

_LARGE = 5000
_RISING = 0.7
_GOOD = ["SOPC", "SOOP", "OPC"]


def grid_points(budget: int) -> int:
    """The paper's rule: the smallest N with N^5 samples for the planners' 50 steps."""
    return next(points for points in count(2) if points**5 >= 50 * budget)


def measure(quick: bool) -> pd.DataFrame:
    """A row for each method, budget and start."""
    problem = rotary_pendulum()
    rows: list[episodes.Row] = []
    # The paper's grids cover the whole domain, with speeds up to 100 rad/s.
    whole = problem.replace(states=[replace(state, span=None) for state in problem.states])
    for budget in episodes.QUICK_BUDGETS if quick else episodes.BUDGETS:
        for planner in episodes.PLANNERS:
            rows += episodes.scored(problem, planner.replace(budget=budget), quick, budget=budget)
        points = grid_points(budget)
        grid = ValueIteration(points=points)
        rows += episodes.scored(whole, grid, quick, budget=budget, points=points)
    return pd.DataFrame([*rows, *episodes.scored(problem, Idle(), quick)])


def plot(table: pd.DataFrame) -> Figure:
    """All the methods, and the best of them from closer up."""
    figure, axes = style.new_figure(1, 2, (8.5, 3.7))
    everyone = [*_GOOD, "OPD", "LP", "ValueIteration"]
    for ax, methods in zip(axes, (everyone, everyone[:4]), strict=True):
        for method in methods:
            rows = table[table["method"] == method]
            drawing.curve(ax, rows, "budget", "discounted_return", drawing.look(method))
        style.dress(ax, drawing.BUDGET, drawing.RETURN)
        drawing.log_axis(ax, [100, 300, 1000, 3000, 10_000])
    drawing.idle_line(axes[0], table)
    axes[1].set_ylim(table[table["method"].isin(_GOOD)]["discounted_return"].min() - 0.004)
    drawing.legend(figure, loc="outside lower center", ncols=7)
    drawing.titles(axes, "All methods", "The best four, enlarged")
    return figure


def claims(table: pd.DataFrame) -> list[Claim]:
    """What the paper says of this figure."""
    large = f"From n = {_LARGE:,}"
    tests = {
        "LP is the worst of the four planners": _lp_last,
        "SOPC, SOOP and OPC gain reliably with the budget (rank correlation 0.7 or more)": _rising,
        "SOPC is best, SOOP next, then OPC": _order,
        "Value iteration is worse than all planners but LP, at every budget": _grids_lose,
        f"{large}, SOPC holds the pendulum up": lambda rows: _fate(rows, "SOPC", episodes.HELD),
        f"{large}, SOOP swings it up and drops it": lambda r: _fate(r, "SOOP", episodes.DROPPED),
        f"{large}, OPC swings it up and drops it": lambda r: _fate(r, "OPC", episodes.DROPPED),
    }
    timed = table[table["method"] != "Idle"]
    return [judge(statement, timed, test) for statement, test in tests.items()]


def _returns(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.pivot(index="budget", columns="method", values="discounted_return")


def _lp_last(rows: pd.DataFrame) -> Finding:
    means = _returns(rows).mean()
    return means["LP"] < means[_GOOD].min(), f"mean over budgets: {listing(means[['LP']])}"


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


def _fate(rows: pd.DataFrame, method: str, claimed: str) -> Finding:
    large = rows[(rows["method"] == method) & (rows["budget"] >= _LARGE)]
    outcomes = large["outcome"]
    found = "; ".join(f"{n:,.0f}: {o}" for n, o in zip(large["budget"], outcomes, strict=True))
    if not outcomes.isin([claimed, episodes.UNSETTLED]).all():
        return False, found
    return True if (outcomes == claimed).all() else None, found
