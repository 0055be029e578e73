"""A folder to which one run writes at a time: a study, a sweep, a suite or the paper."""

import itertools
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fairhorizon import files

LOCK = ".fairhorizon.lock"


class OutputFolder:
    """A folder to write to. It is created at once, and locked inside a `with` block.

    Args:
        foreign: names that will be written, and that no earlier run accounts for. If such a file
            exists it is someone else's, and the folder is refused untouched.
    """

    def __init__(self, path: Path, foreign: Iterable[str] = ()) -> None:
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path} is a file: out must be a folder")
        if taken := [name for name in foreign if (path / name).exists()]:
            raise ValueError(f"{path / taken[0]} would be overwritten: choose another folder")
        self.path, self._lock = path, FileLock(path / LOCK, timeout=0)
        with files.writing_to(self.path):
            path.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        with files.writing_to(self.path):
            try:
                self._lock.acquire()
            except Timeout:
                raise ValueError(
                    f"another run is writing to {self.path}: wait for it, or choose another folder"
                ) from None
        for left in self.path.glob(f"{files.SCRATCH}*"):  # by a run that was killed
            shutil.rmtree(left, ignore_errors=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def writing(self, last: str = "") -> AbstractContextManager[Path]:
        """A scratch folder, whose files move into this one: see `files.saving`."""
        return files.saving(self.path, last)

    def differs(self, new: Path) -> bool:
        """Whether the folder has a file of the same name as `new`, with other contents."""
        old = self.path / new.name
        return old.exists() and old.read_bytes() != new.read_bytes()

    def set_aside(self, names: Iterable[str]) -> Path:
        """Move those of `names` that exist to the next of earlier/1, 2, ..., and return that."""
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        with files.writing_to(self.path):
            place.mkdir(parents=True)
            for name in names:
                if (self.path / name).exists():
                    (self.path / name).rename(place / name)
        return place
