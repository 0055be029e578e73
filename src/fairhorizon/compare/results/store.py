"""A study's folder: what it holds, who may write to it, and how it is read back."""

import csv
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd

from fairhorizon.compare.analysis.dataset import Dataset, EpisodeKey, episode_keys
from fairhorizon.compare.storage import packing
from fairhorizon.compare.storage.folder import OutputFolder
from fairhorizon.compare.storage.journal import Journal
from fairhorizon.compare.storage.manifest import FORMAT, VERSION, Manifest, completed
from fairhorizon.compare.storage.spreadsheet import read_cells, write_csv
from fairhorizon.loop.episode import Episode

MANIFEST, EPISODES, STEPS, SUMMARY = "manifest.json", "episodes.csv", "steps.npz", "summary.csv"
JOURNAL = "journal.sqlite"
FILES = (
    *(MANIFEST, EPISODES, STEPS, SUMMARY),
    *("differences.csv", "constraints.csv", "summary.tex", "report.html"),
    *(f"{name}.{kind}" for name in ("returns", "trajectories") for kind in ("pdf", "png")),
)
"""All that a study and its report write, besides the journal."""


@contextmanager
def claim(path: Path, problem: str) -> Iterator[tuple[OutputFolder, Journal]]:
    """Lock `path` for results of the problem with this fingerprint, or refuse it untouched."""
    if manifest := _manifest(path):
        _require_same_problem(path, manifest["problem"]["fingerprint"], problem)
    # A journal vouches for the files beside it, where a kill or damage has left no manifest.
    folder = OutputFolder(path, foreign=() if manifest or (path / JOURNAL).exists() else FILES)
    with closing(Journal(path / JOURNAL)) as journal:
        _require_same_problem(path, journal.recall("problem") or problem, problem)
        with folder:
            journal.note("problem", problem)
            yield folder, journal


def write(folder: OutputFolder, dataset: Dataset, summary: pd.DataFrame) -> None:
    """Write to a claimed folder. Different results that it holds move to earlier/1, 2, ..."""
    with folder.writing(last=MANIFEST) as scratch:
        write_csv(dataset.episodes, scratch / EPISODES)
        write_csv(summary, scratch / SUMMARY)
        with (scratch / STEPS).open("wb") as file:
            packing.write_episodes(file, [episode for episode in dataset.trajectories if episode])
        text = json.dumps(dataset.manifest, indent=1, allow_nan=False)
        (scratch / MANIFEST).write_text(text + "\n", encoding="utf-8")
        if folder.differs(scratch / EPISODES) or _judged_otherwise(folder.path, dataset.manifest):
            folder.set_aside(FILES)


def read(path: Path) -> tuple[Manifest, list[Episode | str]]:
    """The arguments of a `Dataset`.

    A spreadsheet may have sorted episodes.csv and rounded its numbers. So its rows are matched by
    key, and say only which episodes were lost and why: every number comes from steps.npz.
    """
    if not (path / MANIFEST).exists():
        if (path / JOURNAL).exists():
            raise ValueError(f"the study in {path} did not finish: run it again, and it resumes")
        raise FileNotFoundError(f"{path} holds no results: it has no {MANIFEST}")
    manifest = _manifest(path)
    with _reporting_damage(path / MANIFEST):
        if manifest is None:
            raise ValueError("it is cut short, or is not a study's manifest")
        keys = episode_keys(manifest)
    with _reporting_damage(path / STEPS), (path / STEPS).open("rb") as file:
        stored = packing.read_episodes(file)
    with _reporting_damage(path / EPISODES):
        reasons = _reasons(path / EPISODES, keys)
        if (whole := reasons.count("")) != len(stored):
            raise ValueError(f"{whole} of its episodes are not lost, but {STEPS} has {len(stored)}")
    episodes = iter(stored)
    return manifest, [reason or next(episodes) for reason in reasons]


def _judged_otherwise(folder: Path, new: Manifest) -> bool:
    """Whether the folder's manifest could give the same episodes another verdict, or is damaged."""
    if (old := _manifest(folder)) is None:
        return (folder / MANIFEST).exists()
    return (old["constraints"], old["targets"]) != (new["constraints"], new["targets"])


def _reasons(path: Path, keys: list[EpisodeKey]) -> list[str]:
    """The column `lost`, in the order of `keys`."""
    cells = read_cells(path)
    if missing := [name for name in (*EpisodeKey._fields, "lost") if name not in cells]:
        raise ValueError(f"its first line names no column {missing[0]!r}")
    columns = (pd.to_numeric(cells[name]).tolist() for name in EpisodeKey._fields)
    found = dict(zip(zip(*columns, strict=True), cells["lost"].str.strip(), strict=True))
    if absent := [key for key in keys if key not in found]:
        raise ValueError("it has no row with entry {}, start {} and seed {}".format(*absent[0]))
    if len(cells) != len(keys):
        raise ValueError(f"it has {len(cells)} rows for {len(keys)} episodes")
    return [found[key] for key in keys]


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*packing.DAMAGE, csv.Error) as error:
        raise ValueError(
            f"{path} is damaged ({error}): run the study again to rewrite it"
        ) from error


def _manifest(folder: Path) -> Manifest | None:
    """The folder's manifest; None if it has none that can be read."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(f"{folder / MANIFEST} is not a study's manifest: choose another folder")
    if stored.get("version") != VERSION:
        raise ValueError(
            f"{folder} holds results of format version {stored.get('version')}, and this "
            f"release reads version {VERSION}: upgrade fairhorizon"
        )
    try:
        return completed(stored)
    except KeyError:
        return None


def _require_same_problem(folder: Path, held: str, problem: str) -> None:
    if held != problem:
        raise ValueError(
            f"{folder} holds results of another problem, or of this one before it was changed: "
            "choose another folder"
        )
