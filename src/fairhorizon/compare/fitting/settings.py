"""Changing a method's settings by name."""

from collections.abc import Mapping
from typing import Any

from fairhorizon.controller import Method


def changed(method: Method, changes: Mapping[str, Any]) -> Method | None:
    """`method` with those settings, or None if it refuses them."""
    try:
        return method.replace(**changes)
    except ValueError:
        return None
