"""The one folder that holds all machine code: the models' libraries and numba's search loops."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parents[1]

KEPT_VERSIONS = 12
"""Of the search loops, at some 10 MB each: enough for the installs and branches of one user."""


def cache_folder() -> Path:
    """`$FAIRHORIZON_CACHE`, else the user's cache. Safe to delete."""
    chosen = os.environ.get("FAIRHORIZON_CACHE")
    return Path(chosen).resolve() if chosen else platformdirs.user_cache_path("fairhorizon")


def loops_folder(options: object) -> Path:
    """Make the folder for numba's code, for this source of the package and these `options`.

    numba checks only the file that defines a function. It would miss a change to a callee or a
    constant in another file, so each version of the whole package gets a folder of its own.
    Those that have gone unused for longest are deleted.
    """
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))]
    version = hashlib.sha256(repr((sources, options)).encode()).hexdigest()[:12]
    parent = Path(os.environ.get("NUMBA_CACHE_DIR") or cache_folder()) / "fairhorizon-loops"
    folder = parent / version
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # If this fails, numba would fall back to another.
    folder.touch()
    for stale in sorted(parent.iterdir(), key=_last_used)[:-KEPT_VERSIONS]:
        shutil.rmtree(stale, ignore_errors=True)
    return folder


def _last_used(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except OSError:  # Another process has deleted it.
        return 0.0
