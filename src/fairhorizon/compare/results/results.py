"""What a study found: tables, trajectories, and a manifest of how it was run."""

import itertools
import json
import math
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairhorizon.checks import Array
from fairhorizon.compare.results import store
from fairhorizon.compare.results.standings import SCORES, Score, Standings
from fairhorizon.compare.results.verdict import verdict
from fairhorizon.controller import Status
from fairhorizon.loop.episode import Episode


class Results:
    """The results of a `Study`. An entry is one method at one time: a row of the summary.

    Attributes:
        manifest: the problem, the starts and seeds, each entry's settings, and the machine.
        episodes: a table with a row for each entry, start and seed.
        trajectories: the `Episode` of each of those rows; None if it was lost.
    """

    def __init__(
        self,
        manifest: dict[str, Any],
        episodes: pd.DataFrame,
        trajectories: Sequence[Episode | None],
    ) -> None:
        self.manifest, self.episodes, self.trajectories = manifest, episodes, trajectories
        self._summaries: dict[Score, pd.DataFrame] = {}

    @classmethod
    def load(cls, out: str | PathLike[str]) -> "Results":
        """Read the results that a study wrote to the folder `out`."""
        return cls(*store.read(Path(out)))

    def save(self, out: str | PathLike[str]) -> None:
        """Write to the folder `out`, as `Study.run(out=)` does."""
        store.save(Path(out), self)

    def __repr__(self) -> str:
        name, entries = self.manifest["problem"]["name"], len(self.manifest["entries"])
        return f"Results(problem={name!r}, entries={entries}, episodes={len(self.episodes)})"

    @property
    def targets(self) -> list[float]:
        """The target times, in order."""
        return sorted({entry["target_seconds"] for entry in self.manifest["entries"]} - {None})

    def summary(
        self, score: Score = "discounted", *, best_known: ArrayLike | None = None
    ) -> pd.DataFrame:
        """A row for each method and time. Regret and gap are those of `score`.

        Args:
            best_known: for each start, the best return known from elsewhere, or NaN.
        """
        if best_known is not None:
            return self._summarise(score, best_known)
        if score not in self._summaries:
            self._summaries[score] = self._summarise(score, None)
        return self._summaries[score].copy()

    def differences(
        self, score: Score = "discounted", *, margin: float | None = None
    ) -> pd.DataFrame:
        """Every pair of methods at each time: the paired difference, and what it allows one to say.

        Args:
            margin: the difference in return that counts as none. By default 1% of the distance
                from doing nothing to the best, or of the best return if that is less.
        """
        standings, entries = Standings(self, score, None), self.manifest["entries"]
        rows = [
            {
                "target_seconds": target or math.nan,
                "method": entries[entry]["method"],
                "versus": entries[other]["method"],
                **standings.difference(entry, other, margin),
            }
            for target in self.targets or [None]  # type: ignore[list-item]
            for entry, other in itertools.combinations(standings.group(target), 2)
        ]
        return pd.DataFrame(rows)

    def verdict(self, score: Score = "discounted") -> list[str]:
        """What the study shows, in plain words: a few sentences for each time."""
        standings = Standings(self, score, None)
        return [verdict(self, standings, t) for t in self.targets or [None]]  # type: ignore[list-item]

    def settings(self, method: str, target_seconds: float | None = None) -> dict[str, Any]:
        """The settings with which a method was scored. They repeat its episodes."""
        return dict(self.manifest["entries"][self._entry(method, target_seconds)]["settings"])

    def episode(
        self,
        method: str,
        target_seconds: float | None = None,
        *,
        start: int = 0,
        seed: int | None = None,
    ) -> Episode:
        """One trajectory: from the start with this number, and by default with the first seed."""
        seed = self.manifest["seeds"][0] if seed is None else seed
        entry = self._entry(method, target_seconds)
        if reason := self.manifest["entries"][entry]["unavailable"]:
            raise ValueError(f"{method} did not run: {reason}")
        table = self.episodes.iloc[self._rows[entry]]
        found = table[(table["start"] == start) & (table["seed"] == seed)]
        if found.empty:
            raise ValueError(f"{method} has no episode with start {start} and seed {seed}")
        episode: Episode | None = self.trajectories[found.index[0]]
        if episode is None:
            raise ValueError(f"that episode of {method} was lost: {found['lost'].iloc[0]}")
        return episode

    def episodes_of(self, entry: int) -> list[Episode]:
        """The episodes that the entry with this number finished."""
        return [episode for row in self._rows[entry] if (episode := self.trajectories[row])]

    def seconds(self, entry: int) -> Array:
        """The time of every step of the entry with this number."""
        return self._seconds[entry]

    @cached_property
    def _rows(self) -> list[list[int]]:
        numbers = self.episodes["entry"].to_numpy()
        return [np.flatnonzero(numbers == n).tolist() for n in range(len(self.manifest["entries"]))]

    @cached_property
    def _seconds(self) -> list[Array]:
        ran = map(self.episodes_of, range(len(self._rows)))
        return [np.concatenate([[], *(e.seconds for e in episodes)]) for episodes in ran]

    def _entry(self, method: str, target: float | None) -> int:
        entries = self.manifest["entries"]
        times = {n: e["target_seconds"] for n, e in enumerate(entries) if e["method"] == method}
        if not times:
            labels = list(dict.fromkeys(entry["method"] for entry in entries))
            raise ValueError(f"there is no method {method!r}: the study has {labels}")
        errors = {n: abs(t / target - 1) if t and target else 0 for n, t in times.items()}
        # A matched time may be typed as a table printed it.
        found = [n for n, error in errors.items() if error <= min(5e-3, *errors.values())]
        if len(found) != 1:
            raise ValueError(f"target_seconds for {method} must be one of {list(times.values())}")
        return found[0]

    def _summarise(self, score: Score, best_known: ArrayLike | None) -> pd.DataFrame:
        standings = Standings(self, score, best_known)
        both = {name: Standings(self, name, None).returns.mean(axis=1) for name in SCORES}
        rows = []
        for number, entry in enumerate(self.manifest["entries"]):
            table = self.episodes.iloc[self._rows[number]]
            regret, gap = standings.regret(number), standings.gap(number)
            times = self._times(number)
            rows.append(
                {
                    "method": entry["method"],
                    "target_seconds": entry["target_seconds"] or math.nan,
                    "mean_seconds": times.pop("mean_seconds"),
                    **{f"{name}_return": both[name][number] for name in SCORES},
                    **dict(zip(("regret", "regret_low", "regret_high"), regret, strict=True)),
                    **dict(zip(("gap", "gap_low", "gap_high"), gap, strict=True)),
                    **times,
                    "build_seconds": entry["build_seconds"],
                    "tuning_seconds": entry["tuning_seconds"],
                    "offline_seconds": entry["build_seconds"] + entry["tuning_seconds"],
                    "role": entry["role"],
                    "effort": entry["settings"].get(entry["effort"], math.nan),
                    "settings": json.dumps(entry["settings"]),
                    **self._statuses(number),
                    "lost_episodes": int((table["lost"] != "").sum()),
                    "violation": table["violation"].max(),
                    "failures": int(table["failures"].sum()),
                    "ranked": not standings.objections[number],
                    "note": "; ".join(standings.objections[number] or standings.remarks(number)),
                }
            )
        return pd.DataFrame(rows)

    def _times(self, number: int) -> dict[str, float]:
        seconds, target = self.seconds(number), self.manifest["entries"][number]["target_seconds"]
        known = seconds if seconds.size else np.array([math.nan])
        return {
            "mean_seconds": float(known.mean()),
            "p95_seconds": float(np.quantile(known, 0.95)),
            "max_seconds": float(known.max()),
            "overruns": int((seconds > (target or math.inf)).sum()),
        }

    def _statuses(self, number: int) -> dict[str, int]:
        ran = self.episodes_of(number)
        return {s.value: sum(int((e.statuses == s.value).sum()) for e in ran) for s in Status}
