"""Compiled searches on disk. This takes the place of numba's own cache, for three reasons.

numba checks only the file that defines a function, so it misses a change to a callee or a constant
elsewhere. Its key leaves out whether bounds are checked. And it trusts a damaged file.
"""

import os
import pickle
import sys
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize

from fairhorizon.codegen.cache import CacheError, cache_folder, load, store
from fairhorizon.hashing import digest

SOURCES = (
    "models/stage.py",
    "codegen/**/*.py",
    "solvers/**/*.py",
    "planners/**/*.py",
    "baselines/**/*.py",
    "wrappers/compensated/*.py",
)
"""The files whose functions and constants a search may use. A test holds the searches to that."""

_PACKAGE = Path(__file__).parents[2]


class StoredSearch(caching.NullCache):  # type: ignore[misc]
    """The cache of one function, as numba's dispatcher calls it: an entry for each signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        file = Path(function.__code__.co_filename)
        # Source does not show what a closure holds, and a notebook's may not be in a file.
        self._can_be_kept = file.is_file() and not function.__closure__
        source = file.read_bytes() if self._can_be_kept else None
        name = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        self._key = digest(_version(), source, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = load(self._path(signature, context.codegen()))
        if content is None:
            return None
        # Another program's named tuple may have the same name, and so the same entry.
        try:
            stored_signature, reduced = pickle.loads(content)
        except (ImportError, AttributeError):
            return None
        if stored_signature != signature:
            return None
        return compiler.CompileResult._rebuild(context, *reduced)

    def save_overload(self, signature: Any, result: Any) -> None:
        # A dynamic global is an address, which holds in this process alone.
        if not self._can_be_kept or result.library.has_dynamic_globals:
            return
        content = serialize.dumps((signature, result._reduce()))
        try:
            store(self._path(signature, result.codegen), content)
        except CacheError as error:  # It is compiled by now, so it can run.
            warnings.warn(str(error), stacklevel=1)

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = digest(self._key, str(signature), codegen.magic_tuple())
        return Path(os.environ.get("NUMBA_CACHE_DIR") or cache_folder()) / f"fh_{key}.nbc"


@cache
def _version() -> str:
    """All that a search's machine code depends on, besides its own file, types and CPU."""
    paths = [path for pattern in SOURCES for path in sorted(_PACKAGE.glob(pattern))]
    tools = sys.version, numba.__version__, np.__version__, bool(numba.config.BOUNDSCHECK)
    return digest([path.read_bytes() for path in paths], tools)
