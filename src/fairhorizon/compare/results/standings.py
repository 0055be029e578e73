"""Returns by entry and start, on the scale that runs from the best to doing nothing."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.compare.fitting.bench import as_safe, excess
from fairhorizon.compare.results import statistics
from fairhorizon.compare.results.statistics import Estimate

if TYPE_CHECKING:
    from fairhorizon.compare.results.results import Results

Score: TypeAlias = Literal["discounted", "undiscounted"]
SCORES: tuple[Score, ...] = ("discounted", "undiscounted")

MARGIN = 0.01
"""Differences within this share of the scale are ties."""

TOO_SLOW = 1.25
"""A mean time past this multiple of the target is not ranked."""

# Doing nothing diverges if it takes a state this many times as far as the best method does.
_BLOWN_UP = 30
_SHORT_HORIZON = 3


class Standings:
    """One score of a study. Entries are numbered as in the manifest.

    Attributes:
        returns: an array (entries, starts), averaged over seeds. A lost episode has the worst
            return that any entry got from its start. NaN for an entry that could not be built.
        best: each start's best return among those that keep the constraints.
        scale: each start's best less its idle return; None where doing nothing diverges or wins.
        margin: `MARGIN` of the mean scale, or of the best return's size if that is less.
        objections: why each entry is not ranked; empty if it is.
    """

    def __init__(self, results: "Results", score: Score, best_known: ArrayLike | None) -> None:
        if score not in SCORES:
            raise ValueError(f"score must be 'discounted' or 'undiscounted', not {score!r}")
        self._results, self._entries = results, results.manifest["entries"]
        raw, self._violations = self._cube(f"{score}_return"), self._cube("violation")
        self._ran = np.array([not entry["unavailable"] for entry in self._entries])
        self._lost = np.isnan(raw) & self._ran[:, None, None]
        worst = np.fmin.reduce(raw, axis=(0, 2), keepdims=True)
        self.returns: Array = np.where(self._lost, worst, raw).mean(axis=2)
        self.best = self._best(best_known)
        # A start from which everything diverges tells no method from another.
        self._telling = np.isfinite(self.best)
        self.scale = self._scale()
        sizes = [np.abs(self.best[self._telling]), *([] if self.scale is None else [self.scale])]
        self.margin = MARGIN * float(min(map(np.mean, sizes))) if self._telling.any() else 0.0
        totals = [excess(violations) for violations in self._violations]
        whole = self._ran & ~self._lost.any(axis=(1, 2))
        least = min(np.compress(whole, totals), default=0.0)
        self.objections = [self._objections(n, t, least) for n, t in enumerate(totals)]

    def gap(self, entry: int) -> Estimate:
        """How far the entry's mean return is below the best."""
        return statistics.mean(self._shortfall(entry))

    def regret(self, entry: int) -> Estimate:
        """(best - return) / (best - idle), each summed over starts."""
        if self.scale is None:
            return Estimate(np.nan)
        return statistics.ratio(self._shortfall(entry), self.scale)

    def difference(self, entry: int, other: int, margin: float | None = None) -> dict[str, Any]:
        """How much better `entry` is than `other`, start by start."""
        margin = self.margin if margin is None else checks.number("margin", margin, 0)
        ours, theirs = self.returns[[entry, other]][:, self._telling]
        with np.errstate(invalid="ignore"):
            gains = np.where(ours == theirs, 0.0, ours - theirs)
        estimate = statistics.mean(gains)
        ranked = not (self.objections[entry] or self.objections[other])
        return {
            **dict(zip(("difference", "low", "high"), estimate, strict=True)),
            "wins": int((gains > margin).sum()),
            "ties": int((np.abs(gains) <= margin).sum()),
            "losses": int((gains < -margin).sum()),
            "verdict": statistics.verdict(gains, estimate, margin) if ranked else "not ranked",
        }

    def group(self, target: float | None) -> list[int]:
        """The entries that ran at `target`, with those run as set that are fast enough for it.

        The ranked ones come first, and the best of them first of all.
        """

        def belongs(number: int) -> bool:
            entry = self._entries[number]
            if target is None or entry["role"] == "idle" or entry["target_seconds"] == target:
                return True
            fast = self._results.seconds(number).mean() <= TOO_SLOW * target
            return entry["role"] == "fixed" and bool(fast)

        members = [n for n in np.flatnonzero(self._ran).tolist() if belongs(n)]
        return sorted(members, key=lambda n: (bool(self.objections[n]), self._shortfall(n).sum()))

    def remarks(self, number: int) -> list[str]:
        """What a reader should know of a ranked entry: time left unused, or that it did harm."""
        ours, found = self._entries[number], []
        if ours["role"] != "timed":
            return []
        target = ours["target_seconds"]
        share = self._results.seconds(number).mean() / target
        scaled = ours["effort"] not in (None, "horizon") and not self._results.manifest["deadline"]
        if scaled and share < 1 / TOO_SLOW:
            found.append(f"uses only {share:.0%} of the time")
        if ours["effort"] == "horizon" and ours["settings"]["horizon"] <= _SHORT_HORIZON:
            found.append(f"its horizon is only {ours['settings']['horizon']}")
        for other, theirs in enumerate(self._entries):
            sooner = theirs["method"] == ours["method"] and theirs["target_seconds"] < target
            if sooner and self.difference(number, other)["verdict"] == "worse":
                return [*found, f"worse than with {1e3 * theirs['target_seconds']:.3g} ms"]
        return found

    def _shortfall(self, entry: int) -> Array:
        shortfall: Array = self.best[self._telling] - self.returns[entry, self._telling]
        return shortfall

    def _cube(self, column: str) -> Array:
        """A column of the episodes as an array (entries, starts, seeds)."""
        manifest, table = self._results.manifest, self._results.episodes
        seeds = table["seed"].map({seed: index for index, seed in enumerate(manifest["seeds"])})
        cube = np.full(
            (len(self._entries), len(manifest["starts"]), len(manifest["seeds"])), np.nan
        )
        cube[table["entry"], table["start"], seeds] = table[column]
        return cube

    def _best(self, known: ArrayLike | None) -> Array:
        whole = self._ran[:, None] & ~self._lost.any(axis=2)
        broken = np.where(whole, self._violations.max(axis=2), np.inf)
        kept = whole & (broken <= 1.05 * broken.min(axis=0))
        best: Array = np.where(kept, self.returns, -np.inf).max(axis=0)
        if known is None:
            return best
        values = np.asarray(known, dtype=np.float64).reshape(-1)
        if values.shape != best.shape:
            raise ValueError(
                f"best_known has {values.size} values but needs {best.size}, one for each start "
                "(NaN where none is known)"
            )
        return np.fmax(best, values)

    def _scale(self) -> Array | None:
        idle = next(n for n, entry in enumerate(self._entries) if entry["role"] == "idle")
        if any(episode.diverged for episode in self._results.episodes_of(idle)):
            return None
        leader = int(np.argmax(np.nan_to_num(self.returns[:, self._telling].sum(1), nan=-np.inf)))
        ours, theirs = self._reach(idle), self._reach(leader)
        if ((ours > _BLOWN_UP * theirs) & (theirs > 0)).any():
            return None
        scale = self._shortfall(idle)
        return scale if 1e-9 * np.abs(self.best[self._telling]).sum() < scale.sum() else None

    def _reach(self, entry: int) -> Array:
        """The largest size of each state in an entry's episodes."""
        sizes = [np.abs(episode.states).max(axis=0) for episode in self._results.episodes_of(entry)]
        return np.array(np.fmax.reduce(sizes, initial=0.0))

    def _objections(self, number: int, violation: float, least: float) -> list[str]:
        entry, lost = self._entries[number], self._lost[number]
        if entry["unavailable"]:
            return [entry["unavailable"]]
        found = []
        if lost.any():
            found.append(f"lost {lost.sum()} of {lost.size} episodes")
        seconds, target = self._results.seconds(number), entry["target_seconds"]
        if target and seconds.size and seconds.mean() > TOO_SLOW * target:
            found.append(f"too slow: takes {seconds.mean() / target:.2g} times the target")
        if not as_safe(violation, least):
            count = (self._violations[number] > 0).sum()
            found.append(f"breaks constraints in {count} of {lost.size} episodes")
        if not self._telling.any():
            found.append("diverges from every start")
        if count := (np.isinf(self._shortfall(number)) & ~lost.any(axis=1)[self._telling]).sum():
            found.append(f"diverges from {count} of {len(lost)} starts")
        return found
