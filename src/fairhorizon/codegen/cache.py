"""The folder that holds machine code: the models' libraries and numba's searches.

An entry is all that is named `fh_<key>.*`: the code, its checksum, and while it is being compiled
a lock and a scratch folder. Nothing else in the folder is touched, since it may be the user's own.
"""

import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from fairhorizon.files import SCRATCH, saving
from fairhorizon.hashing import digest

DEFAULT_MEGABYTES = 1000

_IN_USE = 3600  # seconds since its last use. No compiler may run as long: see `build._TIMEOUT`.
_TRIM_EVERY = 60  # seconds; listing a full cache takes a good part of one
_OURS = (
    "fh_" + "[0-9a-f]" * 32 + ".*",
    f"{SCRATCH}*",
    "fairhorizon-loops/*",  # Earlier releases keep their searches there, a folder for each version.
)


class CacheError(RuntimeError):
    """Compiled code cannot be kept. The message names the folder."""


def cache_folder() -> Path:
    """`$FAIRHORIZON_CACHE`, else the user's cache. Safe to delete."""
    chosen = os.environ.get("FAIRHORIZON_CACHE")
    return Path(chosen).resolve() if chosen else platformdirs.user_cache_path("fairhorizon")


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make `folder`, and name it if the block finds it read-only or full."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error  # of `saving`
        raise CacheError(
            f"compiled code cannot be kept in {folder} ({cause.strerror or cause}): "
            "make room there, or set FAIRHORIZON_CACHE to a folder that you can write to"
        ) from error


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """A folder to work in. It is part of the entry `path`, so it goes even after a crash."""
    with (
        writing_in(path.parent),
        tempfile.TemporaryDirectory(
            prefix=f"{path.stem}.", dir=path.parent, ignore_cleanup_errors=True
        ) as folder,
    ):
        yield Path(folder)


def load(path: Path) -> bytes | None:
    """What was stored at `path`; None if it is missing or damaged. It counts as used now."""
    checksum = path.with_suffix(".sum")
    with suppress(OSError), _lock(path.parent):  # A cache that is read-only can still be read.
        os.utime(checksum)
    try:
        content, expected = path.read_bytes(), checksum.read_bytes()
    except OSError:
        return None
    return content if expected == _checksum(path, content) else None


def store(path: Path, content: bytes) -> None:
    """Keep `content` at `path`, and make room for it."""
    folder = path.parent
    with writing_in(folder):
        trimmed = folder / "fh_trimmed"
        if time.time() - _last_used([trimmed]) > _TRIM_EVERY:
            trim(folder)
            trimmed.touch()
        with saving(folder) as new:
            (new / path.name).write_bytes(content)
            (new / path.with_suffix(".sum").name).write_bytes(_checksum(path, content))


def trim(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest are within the limit.

    Those that may be in use stay, whatever their size.
    """
    room = _limit()
    with _lock(folder):
        entries = defaultdict(list)
        for pattern in _OURS:
            for path in folder.glob(pattern):
                entries[path.stem].append(path)
        for paths in sorted(entries.values(), key=_last_used, reverse=True):
            room -= _size(paths)
            if room < 0 and time.time() - _last_used(paths) > _IN_USE:
                _delete(paths)


def _limit() -> int:
    """In bytes."""
    megabytes = os.environ.get("FAIRHORIZON_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise CacheError(f"FAIRHORIZON_CACHE_MB must be a whole number, not {megabytes!r}")
    return int(megabytes) * 10**6


def _lock(folder: Path) -> FileLock:
    """So that no entry is taken into use between being found old and being deleted."""
    return FileLock(folder / "fh_trim.lock")


def _checksum(path: Path, content: bytes) -> bytes:
    return digest(path.name, content).encode()


def _last_used(paths: list[Path]) -> float:
    return max((status.st_mtime for status in _statuses(paths)), default=0.0)


def _size(paths: list[Path]) -> int:
    everything = list(paths)
    for path in paths:
        for parent, _, names in os.walk(path):
            everything += [Path(parent, name) for name in names]
    return sum(status.st_size for status in _statuses(everything))


def _statuses(paths: list[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with suppress(FileNotFoundError):  # Scratch files come and go.
            yield path.stat()


def _delete(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows keeps a library that is loaded.
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
