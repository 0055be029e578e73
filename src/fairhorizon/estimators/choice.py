"""The argument `estimator`, checked and built."""

from typing import Any

from fairhorizon.estimators.contract import Conditions, Observer
from fairhorizon.estimators.ekf import EKF
from fairhorizon.models.problem import Problem


def chosen(problem: Problem, estimator: object) -> Any:
    """The estimator that is meant; None where controllers are to get the measured state."""
    if estimator is None:
        return EKF() if problem.outputs else None
    if isinstance(estimator, type):
        kind = estimator.__name__
        raise TypeError(f"estimator must be an instance, not a class: write {kind}() for {kind}")
    if not callable(getattr(estimator, "build", None)):
        _require_observer("estimator must be one such as fh.EKF(), or an object", estimator)
    return estimator


def observer_for(problem: Problem, estimator: object, conditions: Conditions) -> Observer | None:
    """The `chosen` estimator, built. One that has no `build` is its own observer."""
    own = chosen(problem, estimator)
    if own is None:
        return None
    observer: Observer = own.build(problem, conditions) if hasattr(own, "build") else own
    _require_observer("an estimator's build must return itself, or another object", observer)
    return observer


def _require_observer(demand: str, found: object) -> None:
    if not all(callable(getattr(found, name, None)) for name in ("reset", "update")):
        raise TypeError(f"{demand} with reset() and update(y, u, step), not {found!r}")
