"""The base of every method that hands its work to another."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from fairhorizon.controller import Method, Tunable
from fairhorizon.models.problem import Problem


@dataclass(frozen=True)
class Wrapper(Method):
    """Shows a study the `method` inside it, so that this is timed and tuned as it would be alone.

    A subclass gives `build`, and overrides only what it changes.

    Attributes:
        method: a `Method`, or a user's object with `build`, which may lack the optional parts.
    """

    method: Any

    @property
    def effort(self) -> str | None:  # type: ignore[override]
        return getattr(self.method, "effort", None)

    @property
    def spare(self) -> str | None:  # type: ignore[override]
        return getattr(self.method, "spare", None)

    @property
    def anytime(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.method, "anytime", False))

    def tunable(self, problem: Problem) -> Tunable:
        return dict(self.method.tunable(problem)) if hasattr(self.method, "tunable") else {}

    @property
    def label(self) -> str:
        return str(getattr(self.method, "label", type(self.method).__name__))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.method.settings)

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the wrapper's own fields changed, or of the inner settings."""
        names = changes.keys() & {field.name for field in dataclasses.fields(self)}
        outer = dataclasses.replace(self, **{name: changes.pop(name) for name in names})
        return dataclasses.replace(outer, method=outer.method.replace(**changes))
