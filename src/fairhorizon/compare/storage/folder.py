"""The one way in which results are written to a folder: by a study, a suite or the paper.

One run writes at a time. Files are made in a scratch folder and then renamed into place, so a full
disk or a kill never leaves one cut short, and never damages the one that it was to replace.
"""

import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

LOCK = ".fairhorizon.lock"
_SCRATCH = ".writing-"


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
        with self._naming_the_folder():
            path.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        with self._naming_the_folder():
            try:
                self._lock.acquire()
            except Timeout:
                raise ValueError(
                    f"another run is writing to {self.path}: wait for it, or choose another folder"
                ) from None
        for left in self.path.glob(f"{_SCRATCH}*"):  # by a run that was killed
            shutil.rmtree(left, ignore_errors=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def writing(self, last: str = "") -> Iterator[Path]:
        """A scratch folder, whose files move into this one if the block ends without an error.

        Args:
            last: the file to move last, so that where it is present the rest are too.
        """
        with (
            self._naming_the_folder(),
            tempfile.TemporaryDirectory(dir=self.path, prefix=_SCRATCH) as scratch,
        ):
            yield Path(scratch)
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == last):
                file.replace(self.path / file.name)

    def differs(self, new: Path) -> bool:
        """Whether the folder has a file of the same name as `new`, with other contents."""
        old = self.path / new.name
        return old.exists() and old.read_bytes() != new.read_bytes()

    def set_aside(self, names: Iterable[str]) -> None:
        """Move these files, where they exist, to the next of earlier/1, earlier/2, ..."""
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir(parents=True)
        for name in names:
            if (self.path / name).exists():
                (self.path / name).rename(place / name)

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        """A full disk's error has no path, and others have only the scratch folder's."""
        try:
            yield
        except OSError as error:
            message = f"cannot write to {self.path} ({error.strerror or error})"
            raise type(error)(f"{message}: all that it held is still there") from error
