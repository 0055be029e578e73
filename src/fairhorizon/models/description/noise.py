"""Standard deviations as users give them: one for all, one for each, or some by name."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fairhorizon import checks
from fairhorizon.checks import Array

Noise: TypeAlias = ArrayLike | Mapping[str, float]


def checked(argument: str, given: Noise) -> Array | dict[str, float]:
    """`given`, before it is known what it is the noise of."""
    if isinstance(given, Mapping):
        return {
            checks.text(f"each name in {argument}", name): checks.number(
                f"{argument} of {name!r}", value, 0
            )
            for name, value in given.items()
        }
    if ((array := checks.numbers(argument, given)) < 0).any():
        raise ValueError(f"{argument} is a standard deviation, so it cannot be negative: {given!r}")
    return array.reshape(-1)


def deviations(
    argument: str, given: Noise, names: Sequence[str], each: str, otherwise: ArrayLike = 0.0
) -> Array:
    """One for each of `names`, which are of an `each`. Those that a dict omits get `otherwise`."""
    found = checked(argument, given)
    if not isinstance(found, dict):
        whole = np.full(len(names), found) if found.size == 1 else found
        return checks.vector(argument, whole, len(names), each)
    if unknown := [name for name in found if name not in names]:
        raise ValueError(
            f"{argument} has {unknown[0]!r}, which is no {each}: "
            f"there are {list(dict.fromkeys(names))}"
        )
    usual = np.broadcast_to(otherwise, len(names))
    return np.array([found.get(*pair) for pair in zip(names, usual, strict=True)], dtype=np.float64)
