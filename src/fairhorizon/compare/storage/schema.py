"""Checks what was read from JSON against the annotations of its record."""

import math
import types
import typing
from typing import Any, Literal


def require(kind: Any, value: Any, place: str) -> None:
    """Raise a `ValueError` that names the `place` in which `value` is not of this `kind`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        # Our only unions are of one kind and None.
        if value is not None:
            require(arguments[0], value, place)
    elif typing.is_typeddict(kind) and isinstance(value, dict):
        for name, field in typing.get_type_hints(kind).items():
            if name in value:
                require(field, value[name], f"{place}.{name}")
            elif name in kind.__required_keys__:
                raise ValueError(f"{place} has no {name}")
    elif origin is dict and isinstance(value, dict):
        for name, item in value.items():
            require(arguments[1], item, f"{place}.{name}")
    elif origin is list and isinstance(value, list):
        for number, item in enumerate(value):
            require(arguments[0], item, f"{place}[{number}]")
    elif not _is_plain(kind, value):
        raise ValueError(f"{place} cannot be {value!r:.40}")


def _is_plain(kind: Any, value: Any) -> bool:
    if typing.get_origin(kind) is Literal:
        return value in typing.get_args(kind)
    if kind is float:
        return type(value) is int or (type(value) is float and math.isfinite(value))
    return kind is Any or type(value) is kind
