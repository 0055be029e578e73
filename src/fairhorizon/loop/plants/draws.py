"""Parameters of a true plant that are drawn anew for each episode, from scipy's distributions."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.loop.streams import stream_key
from fairhorizon.models.parameters import Parameters

_HASHED = 1000  # draws
_TAILS = (1e-12, 1e-9, 1e-6, 1e-4, 1 - 1e-4, 1 - 1e-6, 1 - 1e-9, 1 - 1e-12)


def is_distribution(value: object) -> bool:
    """Whether `value` draws as scipy's frozen distributions do, or as its newer ones.

    So does a list with one of those for any of its elements.
    """
    if isinstance(value, list | tuple):
        return any(map(is_distribution, value))
    return any(callable(getattr(value, name, None)) for name in ("rvs", "sample"))


class Draws:
    """A distribution for each of some `parameters`. Raises if one does not fit its parameter.

    A distribution of single numbers serves a vector or a matrix too, with a draw for each element.
    """

    def __init__(self, distributions: Mapping[str, Any], parameters: Parameters) -> None:
        self._distributions = {n: distributions[n] for n in parameters if n in distributions}
        self._shapes = {name: np.shape(parameters[name]) for name in distributions}
        if signals := [name for name in distributions if name in parameters.signals]:
            raise ValueError(
                f"parameter {signals[0]!r} is a Signal, which cannot be drawn: draw another "
                "parameter that scales it or is added to it"
            )
        self.draw(np.random.SeedSequence(0))

    def __bool__(self) -> bool:
        return bool(self._distributions)

    def draw(self, seed: np.random.SeedSequence) -> dict[str, Array]:
        """A value for each. Each has a stream by its name, so adding one leaves the others."""
        found = {}
        for name in self._distributions:
            key = [*seed.spawn_key, *stream_key(name.encode())]
            stream = np.random.SeedSequence(seed.entropy, spawn_key=key)
            found[name] = self._value(name, np.random.default_rng(stream))
        return found

    def _value(self, name: str, random: np.random.Generator) -> Array:
        shape = self._shapes[name]
        value, size = self._sample(name, self._distributions[name], random), int(np.prod(shape))
        if value.size == 1 < size:
            more = [self._sample(name, self._distributions[name], random) for _ in range(size - 1)]
            value = np.array([value, *more])
        elif np.squeeze(value).shape != np.squeeze(np.empty(shape)).shape:
            raise ValueError(
                f"the distribution of {name!r} draws values of shape {value.shape}, but the "
                f"parameter has shape {shape}"
            )
        return value.reshape(shape)

    def _sample(self, name: str, given: Any, random: np.random.Generator) -> Array:
        if not is_distribution(given):
            return checks.numbers(f"parameter {name!r}", given)
        if isinstance(given, list | tuple):
            return checks.numbers(
                f"each draw of {name!r}", [self._sample(name, each, random) for each in given]
            )
        # SciPy's families, such as `norm`, are of these classes. They would draw the standard one.
        if type(given).__module__.startswith("scipy.") and type(given).__name__.endswith("_gen"):
            raise ValueError(
                f"the distribution of {name!r} is a whole family: give one with its arguments, "
                "such as scipy.stats.norm(1, 0.1)"
            )
        try:
            frozen = hasattr(given, "rvs")
            value = given.rvs(random_state=random) if frozen else given.sample(rng=random)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the distribution of {name!r} cannot be drawn from ({error}): give one with its "
                "arguments, such as scipy.stats.uniform(0.8, 0.4)"
            ) from None
        return checks.numbers(f"each draw of {name!r}", value)

    @cached_property
    def canonical(self) -> object:
        """What is hashed: what the distributions draw, and their tails, which draws seldom reach.

        Their pickles would not serve, since those hold the state of NumPy's global generator.
        """
        found = {}
        for name, given in self._distributions.items():
            random = np.random.default_rng(0)
            draws = [self._sample(name, given, random) for _ in range(_HASHED)]
            found[name] = np.array(draws), _tails(given)
        return found


def _tails(given: Any) -> list[float]:
    """The far quantiles of each distribution in `given` that has any."""
    if isinstance(given, list | tuple):
        return [value for each in given for value in _tails(each)]
    quantile = getattr(given, "ppf", None) or getattr(given, "icdf", None)
    return np.ravel([quantile(share) for share in _TAILS]).tolist() if quantile else []
