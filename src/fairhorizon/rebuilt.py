"""How a controller that holds compiled code is pickled and copied.

Machine code and its addresses mean nothing in another process. So such a controller is stored as
the arguments of its constructor and what it remembers between plans. Loading constructs it again,
which compiles for the CPU that it is then on, and puts that memory back.
"""

import copy
from collections.abc import Iterator
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from fairhorizon.controller import Controller


class Rebuilt(Controller):
    """A controller that pickles, if the arguments of its constructor do.

    A controller among those arguments comes with its own memory, so do not reset it there.

    Attributes:
        remembered: the attributes, which may be dotted, that one plan leaves for the next. An array
            is refilled in place, since compiled code may know its address. So are the arrays in a
            named tuple, whose other fields are left as constructed. Anything else is assigned.
            A dotted path through a part that is None is skipped.
    """

    remembered: ClassVar[tuple[str, ...]] = ()
    _constructed_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        controller = super().__new__(cls)
        controller._constructed_with = arguments, named
        return controller

    def warm_up(self) -> Controller:
        """Load or compile what the first plan would otherwise wait for."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _construct, (type(self), *self._constructed_with), self.__getstate__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A problem is immutable, and its compiled code is found by its identity.
        memo.setdefault(id(self.problem), self.problem)
        twin: Self = _construct(type(self), *copy.deepcopy(self._constructed_with, memo))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {path: getattr(owner, name) for path, owner, name in self._places()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.warm_up()
        if _shapes(state) != _shapes(self.__getstate__()):
            raise ValueError(
                "this controller was pickled by another release of fairhorizon: build it again"
            )
        for path, owner, name in self._places():
            if not isinstance(held := getattr(owner, name), np.ndarray):
                setattr(owner, name, state[path])
            elif held.flags.writeable:
                held[...] = state[path]

    def _places(self) -> Iterator[tuple[str, Any, str]]:
        """The path, the owner and the name of each thing that is remembered."""
        for path in ("deadline", *self.remembered):
            *owners, name = path.split(".")
            owner = reduce(lambda part, inner: part and getattr(part, inner), owners, self)
            if owner is None:
                continue
            if hasattr(value := getattr(owner, name), "_asdict"):
                yield from _arrays(path, value)
            else:
                yield path, owner, name


def _construct(kind: type, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return kind(*arguments, **named)


def _arrays(path: str, fields: Any) -> Iterator[tuple[str, Any, str]]:
    for name, value in fields._asdict().items():
        if isinstance(value, np.ndarray):
            yield f"{path}.{name}", fields, name
        elif hasattr(value, "_asdict"):
            yield from _arrays(f"{path}.{name}", value)


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {
        path: (value.shape, value.dtype) if isinstance(value, np.ndarray) else None
        for path, value in state.items()
    }
