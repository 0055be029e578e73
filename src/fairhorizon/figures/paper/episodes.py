"""What the experiments share: the paper's settings, and episodes as tables."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fairhorizon.checks import Array
from fairhorizon.compare.results.results import Results
from fairhorizon.controller import Method, Status
from fairhorizon.figures.paper.claims import Finding
from fairhorizon.loop.episode import Episode, run_episode
from fairhorizon.loop.realtime import RealtimeRun
from fairhorizon.models.problem import Problem
from fairhorizon.planners.lp import LP
from fairhorizon.planners.opc import OPC
from fairhorizon.planners.opd import OPD
from fairhorizon.planners.soop import SOOP
from fairhorizon.planners.sopc import SOPC

Row: TypeAlias = dict[str, Any]

BUDGETS = (100, 200, 500, 1000, 1500, 2000, 3000, 5000, 10_000)
QUICK_BUDGETS = (100, 500, 2000, 3000, 5000)
PLANNERS = (SOPC(epsilon=0.45), SOOP(alpha=0.8), OPC(lipschitz=1.1), LP(lipschitz=1.0), OPD())
"""At the settings that the paper found best. OPD, with three inputs, is not in the paper."""
LITERAL_OPC = OPC(lipschitz=1.1, ties="first")
"""Under the other tie rule. The paper does not say which it used, so OPC is judged under both."""

NUDGE = 0.01  # rad
UPRIGHT = 0.5  # rad
HOLDING = 10  # steps
HELD, DROPPED, UNSETTLED, DOWN = "held", "dropped", "up too late to tell", "never up"


def starts(problem: Problem, quick: bool) -> Array:
    """The paper's start, and others with both angles moved by up to `NUDGE`."""
    nudges = np.random.default_rng(0).uniform(0, NUDGE, (2 if quick else 5, 4)) * [1, 0, 1, 0]
    nudges[0] = 0
    return problem.start + nudges


def swing_up(angles: Array, speeds: Array) -> tuple[str, int]:
    """What became of the rod, and how often it turned back before it first stood upright."""
    up = np.abs(angles) < UPRIGHT
    arrival = int(up.argmax()) if up.any() else len(up)
    # Slower than this it is at rest, and its direction is noise.
    directions = np.sign(speeds[:arrival][np.abs(speeds[:arrival]) > 0.1])
    swings = int(np.count_nonzero(np.diff(directions)))
    if not up.any():
        return DOWN, swings
    if not up[arrival:].all():
        return DROPPED, swings
    return HELD if len(up) - arrival > HOLDING else UNSETTLED, swings


def holds(rows: pd.DataFrame) -> Finding:
    """Whether the rod is held at every budget of `rows`."""
    outcomes = set(rows["outcome"])
    truth = False if outcomes - {HELD, UNSETTLED} else True if outcomes == {HELD} else None
    return truth, _outcomes(rows)


def drops(rows: pd.DataFrame) -> Finding:
    """Whether the rod is swung up and dropped at some budget of `rows`, and held at none."""
    outcomes = set(rows["outcome"])
    truth = False if HELD in outcomes else None if UNSETTLED in outcomes else DROPPED in outcomes
    return truth if outcomes else None, _outcomes(rows)


def _outcomes(rows: pd.DataFrame) -> str:
    pairs = zip(rows["budget"], rows["outcome"], strict=True)
    return "; ".join(f"{budget:,.0f}: {outcome}" for budget, outcome in pairs)


def scores(episode: Episode | None) -> Row:
    """One row's worth of a pendulum's episode. A lost episode has none."""
    if episode is None:
        return {"discounted_return": np.nan, "undiscounted_return": np.nan, "outcome": "lost"}
    outcome, swings = swing_up(episode.states[:, 2], episode.states[:, 3])
    return {
        "discounted_return": episode.discounted_return,
        "undiscounted_return": episode.undiscounted_return,
        "seconds": episode.seconds.mean(),
        "median_seconds": np.median(episode.seconds),
        "converged": np.mean(episode.statuses == Status.OK.value),
        "outcome": outcome,
        "swings": swings,
    }


def scored(problem: Problem, method: Method, quick: bool, **labels: Any) -> Iterator[Row]:
    """A row for each of the `starts`, run in this process."""
    controller, labels = method.build(problem), {**labels, "ties": method.settings.get("ties")}
    for number, start in enumerate(starts(problem, quick)):
        episode = run_episode(problem, controller, start=start)
        yield {"method": method.label, **labels, "start": number, **scores(episode)}


def over_budgets(problem: Problem, planner: Method, quick: bool) -> Iterator[Row]:
    """`scored`, at each of the paper's budgets."""
    for budget in QUICK_BUDGETS if quick else BUDGETS:
        yield from scored(problem, planner.replace(budget=budget), quick, budget=budget)


def studied(results: Results) -> pd.DataFrame:
    """A row for each episode of a study, with the budget of its method and its time to match."""
    entries = results.manifest["entries"]
    if unbuilt := [entry for entry in entries if entry["unavailable"]]:
        raise RuntimeError(f"{unbuilt[0]['method']} cannot run: {unbuilt[0]['unavailable']}")
    table = results.episodes[["method", "target_seconds", "start"]]
    budgets = [entries[n]["settings"].get("budget", np.nan) for n in results.episodes["entry"]]
    table = table.assign(budget=budgets, busy=results.busy)
    return table.join(pd.DataFrame(map(scores, results.trajectories)))


def matched(results: Results, references: dict[str, Row]) -> pd.DataFrame:
    """`studied`, with the columns of each reference copied to the rows that got its time."""
    table = studied(results)
    timed = table[table["method"].isin(list(references))].drop_duplicates("method")
    facts = pd.DataFrame([references[label] for label in timed["method"]])
    facts["target_seconds"] = timed["target_seconds"].to_numpy()
    table.loc[table["method"].isin(list(references)), "method"] = "NMPC"
    return table.merge(facts, on="target_seconds", how="left")


def history(problem: Problem, run: Episode | RealtimeRun) -> pd.DataFrame:
    """A row for each step: its time, state, input and reward."""
    steps = len(run.rewards)
    states = {state.name: run.states[:steps, i] for i, state in enumerate(problem.states)}
    inputs = {channel.name: run.inputs[:, i] for i, channel in enumerate(problem.inputs)}
    times = np.arange(steps) * (problem.dt or 1)
    return pd.DataFrame({"time": times, **states, **inputs, "reward": run.rewards})
