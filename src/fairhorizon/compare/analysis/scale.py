"""The sizes against which differences in return are read: for regret, and for ties.

Each is a difference of returns, so a change of the cost's unit scales it with everything else, and
a constant added to the cost drops out.

- The *idle distance* is the best return less that of doing nothing. Regret is a share of it.
- The *best cost* is how far the best return falls short of earning, at every step, the highest
  reward that the best episodes ever earn. In regulation to a cost of 0 it is minus the best return.
  It serves where doing nothing gives no scale, and keeps ties narrow where doing nothing is dire.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fairhorizon.checks import Array
from fairhorizon.loop.episode import Episode

MARGIN = 0.01
"""Differences within this share of the scale are ties."""

# Doing nothing diverges if it both moves a state this many times as far as the best episodes do,
# and loses this many times the best cost. Regrets would then all round to a few percent or less.
_BLOWN_UP = 30
_ROUNDING = 1e-13  # of a sum of some hundreds of rewards, as a share of its size

IdleFlaw: TypeAlias = Literal["", "diverges", "wins"]


class Scale(NamedTuple):
    """Sizes with a value for each start.

    Attributes:
        idle_flaw: why the idle distance is no scale for regret; empty if it is one.
        best_cost: or, where that is 0, the widest gap between the best and any method.
        margin: the largest mean difference in return that is a tie.
    """

    idle_distance: Array
    idle_flaw: IdleFlaw
    best_cost: Array
    margin: float


def measure(
    best: Sequence[Sequence[Episode]],
    idle: Sequence[Episode],
    gaps: Array,
    idle_distance: Array,
    idle_leads: bool,
    weights: Array,
) -> Scale:
    """The scale of one score.

    Args:
        best: for each start, the episodes of the entry that does best from it.
        gaps: an array (entries, starts) of how far each return is below the best.
        idle_leads: whether no method that keeps the constraints beats doing nothing on average.
        weights: what the score multiplies each step's reward by.
    """
    if not best:
        return Scale(idle_distance, "diverges", np.empty(0), 0.0)
    # Rewards after an early end are 0.
    rewards = np.zeros((len(best), len(best[0]), len(weights)))
    for table, episodes in zip(rewards, best, strict=True):
        for row, episode in zip(table, episodes, strict=True):
            row[: len(episode.rewards)] = episode.rewards
    best_cost = ((rewards.max() - rewards) @ weights).mean(axis=1)
    rounding = _ROUNDING * float(np.abs(rewards @ weights).mean())

    flaw: IdleFlaw = ""
    dire = idle_distance.mean() > _BLOWN_UP * best_cost.mean()
    if not np.isfinite(idle_distance).all() or (dire and _runs_away(idle, best)):
        flaw = "diverges"
    elif idle_leads or idle_distance.mean() <= rounding:
        flaw = "wins"
    sizes = [] if flaw else [idle_distance.mean()]
    if best_cost.mean() > rounding:
        sizes.append(best_cost.mean())
    else:  # The best episodes earn the same at every step, as with a bonus for staying alive.
        best_cost = np.abs(np.where(np.isfinite(gaps), gaps, 0)).max(axis=0)
    return Scale(idle_distance, flaw, best_cost, MARGIN * float(min(sizes, default=0.0)))


def _runs_away(idle: Sequence[Episode], best: Sequence[Sequence[Episode]]) -> bool:
    ours, theirs = _extent(idle), _extent([episode for episodes in best for episode in episodes])
    return bool(np.any((ours > _BLOWN_UP * theirs) & (theirs > 0)))


def _extent(episodes: Sequence[Episode]) -> Array | float:
    """The width of the range that each state covers."""
    return np.ptp(np.vstack([e.states for e in episodes]), axis=0) if episodes else 0.0
