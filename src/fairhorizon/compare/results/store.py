"""A folder of results: what it holds, who may write to it, and how it is read back."""

import csv
import itertools
import json
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fairhorizon.compare.execution.journal import Journal
from fairhorizon.compare.results import packing
from fairhorizon.loop.episode import Episode

if TYPE_CHECKING:
    from fairhorizon.compare.results.results import Results

# Every later release must read this version. Fields may be added, if readers can do without them.
FORMAT, VERSION = "fairhorizon results", 1
MANIFEST, EPISODES, STEPS, JOURNAL = "manifest.json", "episodes.csv", "steps.npz", "journal.sqlite"
FILES = (
    *(MANIFEST, EPISODES, STEPS, "summary.csv", "differences.csv", "summary.tex", "report.html"),
    *(f"{name}.{kind}" for name in ("returns", "trajectories") for kind in ("pdf", "png")),
)
"""All that a study and its report write, besides the journal."""

EPISODE_COLUMNS: dict[str, Any] = {
    "entry": int,
    "method": str,
    "target_seconds": float,
    "start": int,
    "seed": int,
    "discounted_return": float,
    "undiscounted_return": float,
    "violation": float,
    "steps": int,
    "failures": int,
    "mean_seconds": float,
    "lost": str,
}
_TEXT = ("method", "versus", "problem", "lost", "note", "settings", "verdict")


def claim(folder: Path | None, problem: str) -> Journal:
    """Lock `folder` for results of the problem with this fingerprint, or refuse it untouched."""
    if folder is None:
        return Journal(None)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: out must be a folder")
    if (folder / MANIFEST).exists():
        _same_problem(folder, _manifest(folder)["problem"]["fingerprint"], problem)
    elif not (folder / JOURNAL).exists() and (found := [n for n in FILES if (folder / n).exists()]):
        raise ValueError(f"{folder / found[0]} would be overwritten: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(folder / JOURNAL)
    try:
        _same_problem(folder, journal.recall("problem") or problem, problem)
    except ValueError:
        journal.close()
        raise
    journal.note("problem", problem)
    return journal


def save(folder: Path, results: "Results") -> None:
    """Claim `folder` and write `results` to it."""
    with closing(claim(folder, results.manifest["problem"]["fingerprint"])):
        write(folder, results)


def write(folder: Path, results: "Results") -> None:
    """Write to a claimed folder. Different results that it holds move to earlier/1, 2, ..."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as name:
        scratch = Path(name)
        write_csv(results.episodes, scratch / EPISODES)
        write_csv(results.summary(), scratch / "summary.csv")
        packing.write_episodes(scratch / STEPS, [e for e in results.trajectories if e])
        text = json.dumps(results.manifest, indent=1, allow_nan=False)
        (scratch / MANIFEST).write_text(text + "\n", encoding="utf-8")
        set_aside_if_changed(folder, scratch / EPISODES, FILES)
        # The manifest goes last: where it is present, the rest is whole.
        for file in (EPISODES, STEPS, "summary.csv", MANIFEST):
            (scratch / file).replace(folder / file)


def set_aside_if_changed(folder: Path, new: Path, files: Iterable[str]) -> None:
    """Move `files` to earlier/1, 2, ... if `folder` has a different file of the name of `new`."""
    if not (old := folder / new.name).exists() or old.read_bytes() == new.read_bytes():
        return
    places = (folder / "earlier" / str(number) for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    place.mkdir(parents=True)
    for file in files:
        if (folder / file).exists():
            (folder / file).rename(place / file)


def read(folder: Path) -> tuple[dict[str, Any], pd.DataFrame, list[Episode | None]]:
    """The manifest, the table of episodes, and each row's trajectory."""
    if not (folder / MANIFEST).exists():
        if (folder / JOURNAL).exists():
            raise ValueError(f"the study in {folder} did not finish: run it again, and it resumes")
        raise FileNotFoundError(f"{folder} holds no results: it has no {MANIFEST}")
    manifest = _manifest(folder)
    try:
        table = read_csv(folder / EPISODES).astype(EPISODE_COLUMNS)
        with (folder / STEPS).open("rb") as file:
            stored = packing.read_episodes(file)
        ran = sum(not entry["unavailable"] for entry in manifest["entries"])
        expected = ran * len(manifest["starts"]) * len(manifest["seeds"])
        if len(table) != expected or len(stored) != (table["lost"] == "").sum():
            raise ValueError("episodes are missing")
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"the results in {folder} are damaged ({error}): run the study again to rewrite them"
        ) from error
    episodes = iter(stored)
    return manifest, table, [None if lost else next(episodes) for lost in table["lost"]]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` with an apostrophe before any text that a spreadsheet would evaluate."""
    text = {name: table[name].map(_guard) for name in _TEXT if name in table}
    table.assign(**text).to_csv(
        path, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


def read_csv(path: str | Path) -> pd.DataFrame:
    """A table that `write_csv` wrote. Labels such as "NA", "1" and "=x" come back as they were."""
    table, cells = pd.read_csv(path), pd.read_csv(path, dtype=str, keep_default_na=False)
    for name in table.columns:
        if name in _TEXT:
            table[name] = cells[name].str.removeprefix("'")
        elif table[name].dtype == float:  # By default, pandas need not read the last bit right.
            table[name] = [float(cell or "nan") for cell in cells[name]]
    return table


def _guard(cell: str) -> str:
    return f"'{cell}" if cell[:1].isspace() or cell.startswith(tuple("=+-@'")) else cell


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except ValueError:
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{folder / MANIFEST} is not a study's manifest: choose another folder")
    if manifest.get("version") != VERSION:
        raise ValueError(
            f"{folder} holds results of format version {manifest.get('version')}, and this "
            f"release reads version {VERSION}: upgrade fairhorizon"
        )
    return manifest


def _same_problem(folder: Path, held: str, problem: str) -> None:
    if held != problem:
        raise ValueError(
            f"{folder} holds results of another problem, or of this one before it was changed: "
            "choose another folder"
        )
