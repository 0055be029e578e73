"""By how much a step may break each constraint at no cost to a method's rank.

On an exact plant, a method can keep every limit that it knows of, so the default allows only for a
solver's accuracy. On any other, the best controllers ride their limits and are pushed over them by
whatever they could not foresee. That is measured, before any method runs and in the same way for
all: the plant and the model are given the same inputs, and their constraints' values are compared.
"""

from collections.abc import Mapping
from typing import TypeAlias

import casadi as ca
import numpy as np

from fairhorizon import checks
from fairhorizon.checks import Array
from fairhorizon.compare.storage.manifest import ConstraintRecord
from fairhorizon.controller import Controller, Plan, Situation
from fairhorizon.estimators.contract import Observer
from fairhorizon.loop.episode import run_episode
from fairhorizon.loop.plants.plant import Plant, as_plant
from fairhorizon.models.constraints import FAILED
from fairhorizon.models.problem import Problem

Tolerance: TypeAlias = float | dict[str, float] | None

# Shares of a constraint's size. The first is ten times NMPC's default accuracy. The other two are
# floors, for what a short trial cannot show, such as a disturbance that comes late in an episode.
_EXACT, _NOISY, _MISMATCHED = 1e-4, 0.01, 0.05
# Normal noise passes five deviations once in three million steps; the rest covers their estimate.
_DEVIATIONS = 5.5
# Mismatch is allowed this many times its 90th percentile, up to this share of the size. However
# poor the model, a method that goes further than that is not keeping the limit in any sense.
_MISMATCH_FACTOR, _MOST_MISMATCH = 1.5, 0.5
_SEEDS, _STEPS, _NEWTON_STEPS = 8, 2, 25
_LEAD_IN = 15  # steps for an estimator to settle, before its errors count
_POINT = ("states", "inputs", "states")  # of a step: where it starts, its input, and where it ends


def checked(given: object, plant: Problem) -> Tolerance:
    """The argument `tolerance` of a study that is scored on `plant`."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        return checks.number("tolerance", given, 0)
    known = [name for name in plant.stage.names if name not in (FAILED, *plant.stage.soft)]
    if unknown := [name for name in given if name not in known]:
        raise ValueError(
            f"tolerance has {unknown[0]!r}, which is no hard limit or constraint: there are {known}"
        )
    return {name: checks.number(f"the tolerance of {name!r}", given[name], 0) for name in given}


def constraint_records(
    problem: Problem, plant: Plant, observer: Observer | None, given: Tolerance, starts: Array
) -> list[ConstraintRecord]:
    """The true plant's constraints, each with its tolerance. Defaults are tried from `starts`."""
    stage = plant.problem.stage
    if not stage.names:
        return []
    sizes = plant.problem.scales.constraints
    hard = {name: sizes[name] for name in stage.names if name not in (FAILED, *stage.soft)}
    if isinstance(given, float):
        amounts = {name: given * size for name, size in hard.items()}
    else:
        amounts = _defaults(problem, plant, observer, hard, starts) | (given or {})
    return [
        ConstraintRecord(
            name=name, size=sizes[name], tolerance=amounts.get(name, 0.0), soft=name in stage.soft
        )
        for name in stage.names
    ]


def _defaults(
    problem: Problem,
    plant: Plant,
    observer: Observer | None,
    sizes: dict[str, float],
    starts: Array,
) -> dict[str, float]:
    unforeseen = any(not signal.preview for signal in problem.parameters.signals.values())
    unforeseen |= observer is not None or plant.simulator is not None or bool(plant.draws)
    if plant.fingerprint == as_plant(None, problem).fingerprint and not unforeseen:
        return {name: _EXACT * size for name, size in sizes.items()}
    mismatched = plant.problem.fingerprint != problem.fingerprint or plant.delay or unforeseen
    floors = {name: (_MISMATCHED if mismatched else _NOISY) * size for name, size in sizes.items()}
    if not problem.stage.rows:
        return floors
    errors = _prediction_errors(problem, plant, observer, starts)
    # Noise is what varies with the seed, and mismatch is what does not.
    noise = _at_first_sight(np.median(errors.std(axis=1, ddof=1), axis=0))
    mismatch = _at_first_sight(np.quantile(np.abs(errors.mean(axis=1)), 0.9, axis=0))
    found = dict(floors)
    for row, deviation, bias in zip(problem.stage.rows, noise, mismatch, strict=True):
        if (name := row.name) in sizes:
            steady = min(_MISMATCH_FACTOR * bias, _MOST_MISMATCH * sizes[name]) if mismatched else 0
            chance = _DEVIATIONS * deviation
            if plant.draws or plant.own_starts:  # Then mismatch varies with the seed too.
                chance, steady = min(chance + steady, _MOST_MISMATCH * sizes[name]), 0
            found[name] = max(found[name], float(floors[name] + chance + steady))
    return found


def _at_first_sight(errors: Array) -> Array:
    """Of errors after one step and after two, those that a controller has no time to correct.

    An error that acts on a limited state directly at most doubles in the second step, and is
    corrected after the first. One that acts through another state, as a force does on a position,
    grows faster, and the input is as slow to act on it.
    """
    first, second = errors
    found: Array = np.where(second > 2.2 * first, second, first)
    return found


def _prediction_errors(
    problem: Problem, plant: Plant, observer: Observer | None, starts: Array
) -> Array:
    """Each row's g on the plant less what the model foresaw: (starts, seeds, steps, rows)."""
    lead = 0 if observer is None else _LEAD_IN
    random, p = np.random.default_rng(0), problem.parameters.trajectory(lead + _STEPS + 1)[lead:]
    sizes = np.ptp(np.hstack([getattr(problem.scales, n) for n in _POINT]), axis=0)
    points = np.full((2, len(starts), _SEEDS, _STEPS, len(sizes)), np.nan)
    for number, start in enumerate(starts):
        controller = _OpenLoop(problem, np.asarray(random.uniform(*problem.scales.inputs)), lead)
        for seed in range(_SEEDS):
            episode = run_episode(
                problem,
                controller,
                start=start,
                steps=lead + _STEPS,
                seed=seed,
                plant=plant,
                observer=observer,
            )
            (x, _, _, told), states = controller.told, episode.states[lead:]
            for k, u in enumerate(episode.inputs[lead:]):
                following, _ = problem.transition(x, u, step=lead + k, parameters=told)
                points[:, number, seed, k] = (
                    np.r_[x, u, following],
                    np.r_[states[k], u, states[k + 1]],
                )
                if not np.isfinite(x := following).all():
                    break
    foreseen, true = (each.reshape(-1, len(sizes)).T for each in points)
    given = ca.DM(np.tile(np.hstack([p[:-1], p[1:]]).T, len(starts) * _SEEDS))
    with np.errstate(all="ignore"):
        found = [_where_it_binds(row, foreseen, true, given, sizes) for row in _rows(problem)]
    errors = np.transpose(found).reshape(*points.shape[1:4], -1)
    return np.where(np.isfinite(errors), errors, 0.0)


def _where_it_binds(
    row: ca.Function, foreseen: Array, true: Array, given: ca.DM, sizes: Array
) -> Array:
    """What the difference of two points does to a row, once both are moved to where it is 0.

    The trials seldom reach a constraint, and one such as v^2 <= 1 is far less steep where they are.
    """
    moved = foreseen
    for _ in range(_NEWTON_STEPS):
        g, slope = (value.full() for value in row(moved, given))
        direction = sizes[:, None] ** 2 * slope
        moved = moved - g * direction / (slope * direction).sum(axis=0)
    there, here = (
        (row(at + true - foreseen, given)[0] - row(at, given)[0]).full()[0]
        for at in (moved, foreseen)
    )
    found: Array = np.where(np.abs(g[0]) <= np.abs(there), there, here)
    return found


def _rows(problem: Problem) -> list[ca.Function]:
    """For each of the stage's rows: (a point, p and the next p) -> g and its gradient."""
    states, size = len(problem.states), problem.parameters.size
    symbols = [ca.SX.sym("v", n) for n in (states, len(problem.inputs), states, size, size)]
    x, u, following, p, next_p = symbols
    unweighted = ca.DM.ones(problem.stage.weight_count)
    margins = problem.stage.judge(x, u, u, p, following, next_p, unweighted).margins
    point, given = ca.vertcat(x, u, following), ca.vertcat(p, next_p)
    return [
        ca.Function("row", [point, given], [g, ca.densify(ca.gradient(g, point))])
        for g in ca.vertsplit(margins)
    ]


class _OpenLoop(Controller):
    """Rests for `lead` steps, notes what it is `told` then, and holds one input from there."""

    told: Situation

    def __init__(self, problem: Problem, held: Array, lead: int) -> None:
        super().__init__(problem)
        self._held, self._lead = held, lead

    def solve(self, now: Situation) -> Plan:
        if now.step <= self._lead:
            self.told = now
        return Plan((self.problem.rest if now.step < self._lead else self._held)[None])
