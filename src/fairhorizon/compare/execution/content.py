"""Objects by their content: a hash that is the same in every process, and bytes for a worker."""

import functools
import hashlib
import io
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import casadi as ca
import cloudpickle
import numpy as np

from fairhorizon.loop.plant import Plant
from fairhorizon.models.problem import Problem

_PACKAGE = Path(__file__).parents[2]
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# What Python and dataclasses derive from the rest of a class, and caches.
_DERIVED = {"_abc_impl", "__dict__", "__weakref__", "__slotnames__", "__module__", "__doc__"}
_DERIVED |= {"__dataclass_fields__", "__dataclass_params__", "__annotations__", "__firstlineno__"}


def digest(*parts: object) -> str:
    """A hash of plain values: those whose `repr` says all there is to say."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def fingerprint(value: object) -> str:
    """A hash of `value`, with the user's code that it refers to and that code's globals.

    Installed libraries count by name and version.
    """
    return digest(_Walk().describe(value))


@functools.cache
def package_digest() -> str:
    """A hash of the part of this package that decides what an episode gives."""
    files = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".h"))
    outer = ("figures", "cli", "__main__.py")
    return digest([f.read_bytes() for f in files if f.relative_to(_PACKAGE).parts[0] not in outer])


def dumps(value: object) -> bytes:
    """`value` pickled, with the code of any module that another process could not import."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    finally:
        for module in pickler.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.by_value: list[ModuleType] = []

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            known = name in cloudpickle.list_registry_pickle_by_value()
            if not known and _is_users(name) and name in sys.modules and not _importable(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.by_value.append(sys.modules[name])
        return super().reducer_override(value)


def _importable(name: str) -> bool:
    top = name.partition(".")[0]
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    loaded = getattr(sys.modules.get(top), "__file__", None)
    return found is not None and found.origin == loaded


def _is_users(module: str | None) -> bool:
    """Whether this module's code can change while no version number does."""
    top = (module or "").partition(".")[0]
    if top == "fairhorizon" or (top in sys.stdlib_module_names and top != "__main__"):
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    if file is None or top == "__main__":
        return True
    path = Path(file)
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return not (installed or path.is_relative_to(sysconfig.get_path("stdlib")))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _library(module: str, name: str = "") -> object:
    top = sys.modules.get(module.partition(".")[0])
    return module, name, str(getattr(top, "__dict__", {}).get("__version__"))


class _Walk:
    """Turns an object into nested plain values.

    A pickle's bytes would not serve: they vary with paths, line numbers and the order of sets.
    """

    def __init__(self) -> None:
        self._open: list[int] = []
        # Each value is kept beside its description, so that its id is not used again.
        self._done: dict[int, tuple[object, str]] = {}

    def describe(self, value: Any) -> object:
        if type(value) in _PLAIN:
            return value
        if id(value) in self._open:
            return "cycle", self._open[::-1].index(id(value))
        if id(value) not in self._done:
            self._open.append(id(value))
            self._done[id(value)] = value, digest(self._parts(value))
            self._open.pop()
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> object:
        if isinstance(value, Problem | Plant):
            return value.fingerprint
        if isinstance(value, ca.Function):
            return value.serialize()
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if type(value) in (list, tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if type(value) is dict:
            return [(self.describe(key), self.describe(item)) for key, item in value.items()]
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, self.describe(value.co_consts)
        if isinstance(value, ModuleType):
            return value.__name__ if _is_users(value.__name__) else _library(value.__name__)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return self._instance(value)

    def _function(self, function: FunctionType) -> object:
        closure = [cell.cell_contents for cell in function.__closure__ or () if _filled(cell)]
        held = [closure, function.__defaults__, function.__kwdefaults__]
        if not _is_users(function.__module__):
            local = "<locals>" in function.__qualname__
            name = _library(function.__module__, function.__qualname__)
            return name, local and self.describe(held)
        names = sorted(set(_names(function.__code__)) - {"__file__", "__name__"})
        own = [sys.modules[name] for name in names if name in sys.modules and _is_users(name)]
        reached = _reached(function.__globals__, names, [*closure, *own])
        return self.describe([function.__code__, held, reached, vars(function)])

    def _class(self, kind: type) -> object:
        if not _is_users(kind.__module__):
            return _library(kind.__module__, kind.__qualname__)
        members = {name: item for name, item in sorted(vars(kind).items()) if name not in _DERIVED}
        return kind.__name__, self.describe([kind.__bases__, members])

    def _instance(self, value: Any) -> object:
        # Wrappers of a function: methods, properties, and what numba and functools make.
        for wrapped in ("py_func", "__wrapped__", "fget"):
            if isinstance(inner := getattr(value, wrapped, None), FunctionType):
                return self.describe([inner, getattr(value, "__self__", None)])
        if isinstance(value, functools.cached_property):
            return self.describe(value.func)
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # A lock, a file or a device handle: only its kind can be told.
            return self.describe(type(value))
        if isinstance(recipe, str):
            return recipe
        return self.describe([list(p) if isinstance(p, Iterator) else p for p in recipe])


def _filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _reached(scope: Mapping[str, Any], names: list[str], others: list[Any]) -> list[object]:
    """What `names` stand for in `scope`, and in the user's modules among those and `others`."""
    found = [scope[name] for name in names if name in scope]
    modules: list[ModuleType] = []
    waiting = [*found, *others]
    for item in waiting:
        if isinstance(item, ModuleType) and item not in modules and _is_users(item.__name__):
            modules.append(item)
            members = [vars(item)[name] for name in names if name in vars(item)]
            found += members
            waiting += members
    return found
