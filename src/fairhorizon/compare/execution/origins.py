"""Where code and data come from: this package, an installed library, or the user's own files."""

import functools
import hashlib
import importlib.util
import os
import sys
import sysconfig
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from fairhorizon.codegen.cache import cache_folder

_PACKAGE = Path(__file__).parents[2]
_SYSTEM = ("/proc", "/sys", "/dev", sysconfig.get_path("stdlib"), str(_PACKAGE))


def digest(*parts: object) -> str:
    """A hash of plain values: those whose `repr` says all there is to say."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def file_digest(path: str | Path) -> str:
    """A hash of a file's contents; empty if there is no such file."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""


@functools.cache
def package_digest() -> str:
    """A hash of the part of this package that decides what an episode gives."""
    files = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".h"))
    outer = ("figures", "cli", "__main__.py")
    return digest([f.read_bytes() for f in files if f.relative_to(_PACKAGE).parts[0] not in outer])


@functools.cache
def libraries_digest() -> str:
    """A hash of the name and version of every installed library."""
    found = (library.metadata for library in metadata.distributions())
    return digest(sorted({f"{library['Name']} {library['Version']}" for library in found}))


@functools.cache
def is_users_file(path: str) -> bool:
    """Whether this file can change while no version number does."""
    installed = {"site-packages", "dist-packages"}.intersection(Path(path).parts)
    return not (installed or any(map(Path(path).is_relative_to, _SYSTEM)))


def is_users_module(name: str) -> bool:
    """Whether the module of this name, which need not be importable, is the user's own code."""
    top = name.partition(".")[0]
    if top == "__main__":
        return True
    files = (getattr(sys.modules.get(each), "__file__", None) for each in (name, top))
    if file := next(filter(None, files), None):
        return is_users_file(file)
    folders = getattr(sys.modules.get(top), "__path__", ())  # of a namespace package
    return top not in sys.stdlib_module_names and all(map(is_users_file, folders))


class FileWatch:
    """Notes the user's files that this process reads: modules, data and shared libraries.

    It listens to Python's audit events, so it misses a file that C code opens by itself.

    Attributes:
        active: whether it is taking notes.
    """

    def __init__(self) -> None:
        self.active = False
        self._unhashed: set[str] = set()
        self._written: set[str] = set()
        self._digests: dict[str, str] = {}
        sys.addaudithook(self._hear)

    def files(self) -> dict[str, str]:
        """The hash of each file read so far, by path. Those that it also wrote are its output.

        A module is imported only once, so any later method may depend on what an earlier one read.
        """
        if not self.active:
            return {}
        self.active = False  # Hashing opens files too.
        new = {_source(path) for path in self._unhashed if is_users_file(path)}
        self._unhashed.clear()
        if new := new - self._digests.keys():
            ours = cache_folder()
            self._digests |= {p: file_digest(p) for p in new if not Path(p).is_relative_to(ours)}
        self.active = True
        return {path: found for path, found in self._digests.items() if path not in self._written}

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.active or event not in ("open", "import", "ctypes.dlopen"):
            return
        path = arguments[event == "import"]  # An import has a path only for an extension module.
        if isinstance(path, str | bytes | os.PathLike):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            with suppress(OSError):  # The working directory may be gone.
                absolute = str(Path(os.fsdecode(path)).absolute())
                (self._written if writes else self._unhashed).add(absolute)


def _source(path: str) -> str:
    """The .py file for one in __pycache__, and any other as it is."""
    with suppress(ValueError):
        if path.endswith(".pyc"):
            return importlib.util.source_from_cache(path)
    return path
