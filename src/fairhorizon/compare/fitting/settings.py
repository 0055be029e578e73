"""Reading and changing a method's settings by name."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from fairhorizon.controller import Method

_NO_DEFAULT = inspect.Parameter.empty


def changed(method: Method, changes: Mapping[str, Any]) -> Method | None:
    """`method` with those settings, or None if it refuses them."""
    try:
        return method.replace(**changes)
    except ValueError:
        return None


def untouched(method: Method, name: str) -> bool:
    """Whether the user has left this setting at its default, so that a study may change it."""
    default, value = _default(method, name), method.settings[name]
    return default is _NO_DEFAULT or bool(np.array_equal(default, value))


def _default(owner: object, name: str) -> Any:
    """A setting's default, looking inside a method that wraps another."""
    if name in (arguments := inspect.signature(type(owner)).parameters):
        return arguments[name].default
    for inner in getattr(owner, "__dict__", {}).values():
        if hasattr(inner, "build"):
            return _default(inner, name)
    return getattr(type(owner), name, _NO_DEFAULT)
