"""An object as it stands in this process: bytes for a worker, and a hash of the same.

Both are made by cloudpickle, so the hash covers just what a worker gets. The user's functions,
classes and modules go *by value*, with the globals that they use: a worker that imported them would
miss every value set at run time, and would see edits that this process has not loaded. Installed
libraries go by name.

Not everything can be pickled, so there are two fallbacks. A module's global such as a solver's
handle is left for the worker to import. Failing that, the worker imports the user's modules, and
sets every global that can be pickled to its value here. Either way `Snapshot.unsent` says so.

This is the only file that relies on cloudpickle's inner workings: `globals_ref`, and the layout of
what it reduces a function and a class to.
"""

import ctypes
import dis
import functools
import hashlib
import importlib
import importlib.util
import io
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import casadi as ca
import cloudpickle

from fairhorizon.compare.execution.origins import is_users_file, is_users_module
from fairhorizon.loop.plants.plant import Plant
from fairhorizon.models.problem import Problem

# The machine's description has the versions of these, or they decide nothing.
_KNOWN = {"fairhorizon", "casadi", "numpy", "cloudpickle", *sys.stdlib_module_names} - {"__main__"}
_LOCKS = type(threading.Lock()), type(threading.RLock())
_CACHED_FUNCTION = type(functools.cache(abs))
_IMPORT_SYSTEM = {"__builtins__", "__loader__", "__spec__", "__cached__", "__warningregistry__"}
# What Python derives from a class's place in its file, or adds to it when it is first pickled.
_INCIDENTAL = {"__doc__", "__firstlineno__", "__slotnames__", "__annotations_cache__"}


class Snapshot(NamedTuple):
    """A pickled object.

    Attributes:
        digest: its hash, which is the same in any process and ignores comments and layout.
        foreign: whether it has code from outside this package: the user's, or a library's.
        unsent: names of the user's objects that cannot be pickled, which workers import.
    """

    data: bytes
    digest: str
    foreign: bool
    unsent: list[str]


def take(value: object) -> Snapshot:
    """Pickle `value`, with as much of the user's code by value as can be."""
    with suppress(Exception):
        return _take(value)
    with suppress(Exception):  # Perhaps a module has a global such as a solver's handle.
        return _take(value, handles_by_name=True)
    return _take(value, modules_by_name=True)


def restore(data: bytes) -> Any:
    """The object of a snapshot. The modules that its code imports go into `sys.modules`."""
    unpickler = _Unpickler(io.BytesIO(data))
    value = unpickler.load()
    while unpickler.load() is not None:
        pass
    return value


def _take(value: object, **options: bool) -> Snapshot:
    sent, hashed = io.BytesIO(), io.BytesIO()
    (pickler := _Pickler(sent, **options)).dump_with_imports(value)
    _Normaliser(hashed, **options).dump_with_imports(value)
    digest = hashlib.sha256(hashed.getbuffer()).hexdigest()[:32]
    return Snapshot(sent.getvalue(), digest, pickler.foreign, sorted(pickler.unsent))


class _Call:
    """Is unpickled as what the call returns, once however often it is referred to."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's code by value, apart from what the options leave to be imported."""

    def __init__(
        self, file: io.BytesIO, *, handles_by_name: bool = False, modules_by_name: bool = False
    ) -> None:
        super().__init__(file)
        self._handles_by_name, self._modules_by_name = handles_by_name, modules_by_name
        self._handles: dict[int, tuple[str, str]] = {}
        self._copies: dict[str, _Call] = {}
        self._imported: list[str] = []
        self.foreign = False
        self.unsent: set[str] = set()

    def dump_with_imports(self, value: object) -> None:
        """Write `value`, then each loaded module that its code would import, and then None."""
        self.dump(value)
        for name in self._imported:  # It grows as modules are written.
            if name not in sys.modules:
                self._note_imports(*_unloaded_code(name))
            elif self._goes_by_value(name):
                self.dump(sys.modules[name])
            elif name in self.unsent:
                members = _members(sys.modules[name]).items()
                self.dump(_Call(_import_with, name, {k: v for k, v in members if _can_be_set(v)}))
        self.dump(None)

    def persistent_id(self, value: object) -> Any:
        if (place := self._handles.get(id(value))) and not isinstance(value, _LOCKS):
            self.unsent.add(".".join(place))
        return place

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ca.Function):
            _require_no_callback(value)
        elif isinstance(value, ctypes.CDLL):  # It would be written, but could not be read.
            raise pickle.PicklingError("it has a shared library open")
        elif isinstance(value, functools.cached_property):  # It has a lock before Python 3.12.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        elif isinstance(value, _CACHED_FUNCTION) and self._goes_by_value(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif isinstance(value, ModuleType) and self._goes_by_value(value.__name__):
            return _same, (self._copy(value),), _members(value), None, None, _install
        elif isinstance(value, type | FunctionType) and self._goes_by_value(value.__module__):
            return self._by_value(value)
        return super().reducer_override(value)

    def _goes_by_value(self, name: str | None) -> bool:
        name = name or "__main__"
        self.foreign |= name.partition(".")[0] not in _KNOWN
        file = getattr(sys.modules.get(name), "__file__", None) or ".py"
        if not is_users_module(name) or (_importable(name) and not file.endswith(".py")):
            return False
        if self._modules_by_name and _importable(name):
            self.unsent.add(name)
            self._imported += [name] * (name not in self._imported)
            return False
        return True

    def _by_value(self, value: type | FunctionType) -> Any:
        module = sys.modules.get(value.__module__)
        if isinstance(value, FunctionType):
            self._note_imports(value.__code__, value.__globals__.get("__package__"))
            if module and value.__globals__ is vars(module):
                # So that the function and its module still share their globals in the worker.
                self.globals_ref.setdefault(id(vars(module)), _Call(vars, self._copy(module)))
        if module is None or value.__module__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(value)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(module)

    def _copy(self, module: ModuleType) -> _Call:
        """What stands for `module` in a worker. It starts empty."""
        name = module.__name__
        if name not in self._copies:
            file, folders = getattr(module, "__file__", None), getattr(module, "__path__", None)
            self._copies[name] = _Call(_empty_module, name, file, folders and list(folders))
            if self._handles_by_name and _importable(name):
                members = vars(module).items()
                self._handles |= {id(v): (name, k) for k, v in members if not _can_be_pickled(v)}
        return self._copies[name]

    def _note_imports(self, code: CodeType | None, package: str | None) -> None:
        for imported in _imports(code, package) if code else ():
            parts = imported.split(".")
            for name in (".".join(parts[: count + 1]) for count in range(len(parts))):
                if name not in (*self._imported, "__main__"):
                    self._imported.append(name)


class _Normaliser(_Pickler):
    """Writes a pickle to be hashed, and never read.

    A plain one varies with paths and line numbers, the order of sets, which equal strings are one
    object, and a random name for each class.
    """

    def __init__(self, file: io.BytesIO, **options: bool) -> None:
        super().__init__(file, **options)
        self._texts: dict[str | bytes, str | bytes] = {}

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is str and value.isupper() and value in os.environ:
            return f"{value}={os.environ[value]}"  # The code may well read this variable.
        if kind in (str, bytes):
            return self._texts.setdefault(value, value)
        if kind in (tuple, set, frozenset) and id(value) not in self._handles:
            return [kind.__name__, *(value if kind is tuple else sorted(value, key=repr))]
        if kind is CodeType:
            names = value.co_names, value.co_varnames, value.co_freevars
            counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            return [value.co_code, value.co_exceptiontable, value.co_consts, names, counts]
        if isinstance(value, Problem):
            return [value.fingerprint]
        if isinstance(value, Plant):
            return [value.fingerprint, value.simulator]
        if kind.__module__.startswith("numba.") and hasattr(value, "py_func"):
            return [value.py_func, value.targetoptions]
        return super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if not isinstance(value, type | FunctionType) or reduced is NotImplemented:
            return reduced
        if len(reduced) == 2:  # one of Python's own types
            return reduced
        make, arguments, (members, slots), *_ = reduced
        if isinstance(value, FunctionType):
            # That entry lists whichever submodules of a library happen to be loaded.
            used = sorted(slots["__globals__"].items())
            slots = {**slots, "_cloudpickle_submodules": None, "__globals__": used}
            return make, (value.__code__,), (members, slots)
        kept = sorted(item for item in members.items() if item[0] not in _INCIDENTAL)
        return make, arguments[:-2], kept


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, place: tuple[str, str]) -> Any:
        return getattr(importlib.import_module(place[0]), place[1])


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    """The names of the modules that `code` may import when it runs."""
    by_text = not {"import_module", "__import__"}.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant, package)
        elif by_text and isinstance(constant, str):
            yield constant
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # An import is compiled to: load the number of leading dots, load the names wanted, import.
    for dots, _, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield importlib.util.resolve_name("." * dots.argval + step.argval, package)


def _unloaded_code(name: str) -> tuple[CodeType | None, str | None]:
    """The code and package of a module of the user's that a worker will import from its file."""
    spec, folders = None, None
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None, None
        folders = list(spec.submodule_search_locations or ())
    if spec and isinstance(spec.loader, SourceFileLoader) and is_users_file(spec.loader.path):
        with suppress(SyntaxError):  # The worker will report it.
            return spec.loader.get_code(spec.name), name if folders else name.rpartition(".")[0]
    return None, None


def _importable(name: str) -> bool:
    """Whether another process that imports `name` gets the file that this one has loaded."""
    top = name.partition(".")[0]
    return top != "__main__" and _finds(top, getattr(sys.modules.get(top), "__file__", None))


@functools.cache
def _finds(name: str, file: str | None) -> bool:
    found = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    return found is not None and found.origin == file


def _members(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _IMPORT_SYSTEM}


def _can_be_set(value: object) -> bool:
    """Whether a copy serves as well. A bare object is a sentinel, which is known by identity."""
    return type(value) is not object and _can_be_pickled(value)


def _can_be_pickled(value: object) -> bool:
    try:
        _Pickler(io.BytesIO(), modules_by_name=True).dump(value)
    except Exception:
        return False
    return True


def _require_no_callback(function: ca.Function) -> None:
    """CasADi writes a function that calls back into Python, but cannot read it again."""
    try:
        ca.Function.deserialize(function.serialize())
    except RuntimeError as error:
        if "Callback" in str(error):
            raise pickle.PicklingError("it calls a casadi.Callback") from None
        raise


def _same(value: Any) -> Any:
    return value


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _empty_module(name: str, file: str | None, folders: list[str] | None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=folders)
    return importlib.util.module_from_spec(spec) if spec else ModuleType(name)


def _import_with(name: str, members: dict[str, Any]) -> ModuleType:
    module = importlib.import_module(name)
    vars(module).update(members)
    return module


def _install(module: ModuleType, members: dict[str, Any]) -> None:
    vars(module).update(members)
    if module.__name__ != "__main__":
        sys.modules[module.__name__] = module
