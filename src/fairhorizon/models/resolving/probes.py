"""The steps on which an integration is chosen, each with the place where it truly ends.

A *probe* is an episode under random inputs. Several run side by side, and every few steps the worse
half gives way to the better. So they go where a controller would, as to the low speed at which its
tyres make a car stiff, and not merely where the plant starts.
"""

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.equations import Equations
from fairhorizon.models.integrators.accuracy import Judge, Steps
from fairhorizon.models.parameters import Parameters

MOST_STEPS = 1000
"""Of a probe. Signals are covered to their end, however long they are."""

_PROBES = 16
_HOLD = 5  # steps for which an input is held
_PATIENCE = 5  # times that the whole ladder is climbed in vain, as where a model is undefined
_SIGNAL_ROWS = 64  # evenly spaced values of the signals that the probes did not reach


class Probes:
    """Simulations of an ode, with inputs between the rows of `input_ranges`."""

    def __init__(
        self, equations: Equations, judge: Judge, parameters: Parameters, input_ranges: Array
    ) -> None:
        self._equations, self._judge, self._parameters = equations, judge, parameters
        self._input_ranges = input_ranges
        self._rest = np.array([[channel.rest] for channel in equations.inputs])

    def episodes(self, start: Array, length: int, *, spans: bool) -> Steps:
        """The steps of probes from `start`. With `spans`, half begin anywhere in the states'."""
        random = np.random.default_rng(0)
        x = np.tile(start[:, None], _PROBES)
        for row, state in zip(x, self._equations.states, strict=True):
            declared = state.span or state.periodic
            if spans and declared and not state.algebraic:
                row[_PROBES // 2 :] = random.uniform(*declared, _PROBES // 2)
        with np.errstate(all="ignore"):
            found = self._run(self._consistent(x), min(length, MOST_STEPS), random)
            reached = Steps.joined(found)
            return Steps.joined([reached, self._under_later_signals(reached, len(found), random)])

    def first_steps(self, starts: Array, motion: Array) -> Steps:
        """A few steps from each row of `starts`, under the resting and the extreme inputs."""
        judge, found = self._judge, []
        x = self._consistent(np.repeat(starts.T, 3, axis=1))
        u = np.tile(np.hstack([self._rest, self._input_ranges.T]), len(starts))
        p = np.tile(self._parameters.at(0)[:, None], x.shape[1])
        for step in range(_HOLD):
            # An episode is sure to meet its start, however hard that is to integrate.
            steps = judge.true_steps(x, u, p, motion, thorough=step == 0)
            found.append(steps)
            if not steps.x.size:  # The solution leaves the domain, which no substeps would mend.
                break
            x, u, p = self._equations.settle(steps.moved).full(), steps.u, steps.p
        return Steps.joined(found)

    def _consistent(self, x: Array) -> Array:
        p = ca.DM(self._parameters.at(0))
        solved: Array = self._judge.ode.consistent(x, self._rest, p).full()
        return solved

    def _run(self, x: Array, length: int, random: np.random.Generator) -> list[Steps]:
        """For each step, those of the probes that are still where an episode might be."""
        equations, judge = self._equations, self._judge
        limits = np.transpose([state.limits or (-np.inf, np.inf) for state in equations.states])
        low, high = self._input_ranges[:, :, None]
        rungs, rung, patience = judge.ladder(), 0, _PATIENCE
        found, returns, motion, floor = [], np.zeros(_PROBES), np.zeros((len(x), 1)), -np.inf
        for step, row in enumerate(self._parameters.trajectory(length)):
            if step % _HOLD == 0:
                # Half of the inputs are at an end of their range, where the extremes usually are.
                shares = np.clip(random.uniform(-0.5, 1.5, (len(low), _PROBES)), 0, 1)
                u = low + shares * (high - low)
            p = np.tile(row[:, None], _PROBES)
            alive = np.flatnonzero(np.isfinite(returns))
            given = x[:, alive], u[:, alive], p[:, alive]
            tried = rungs[rung:] if patience else rungs[rung : rung + 1]
            moved, higher = judge.reference(tried, *given, motion)
            known = np.isfinite(moved).all(axis=0)
            rung += higher
            if patience and not known.all():
                patience -= 1
            steps = Steps(*given, moved).only(known)
            found.append(steps)
            if not steps.x.size:
                break
            motion = np.maximum(motion, steps.motion)

            x = np.full(x.shape, np.nan)
            # A controller would keep the limits, so the probes are held to them.
            settled = equations.settle(steps.moved).full()
            x[:, alive[known]] = np.clip(settled, *limits[:, :, None])
            rewards = equations.reward(x, u, u, ca.DM(p)).full()[0]

            # A probe that does far worse than any did at first has run away.
            finite = rewards[np.isfinite(rewards)]
            if step == _HOLD - 1 and finite.size:
                floor = finite.min() - 3 * np.ptp(finite)
            going = (rewards >= floor) & np.isfinite(x).all(axis=0)
            returns = np.where(going, returns + rewards, -np.inf)
            survivors = np.isfinite(returns).sum()
            if not survivors:
                break
            if step % _HOLD == _HOLD - 1:
                best = np.argsort(-returns, kind="stable")[: min(_PROBES // 2, survivors)]
                x, returns = x[:, np.resize(best, _PROBES)], np.zeros(_PROBES)
        return found

    def _under_later_signals(self, steps: Steps, first: int, random: np.random.Generator) -> Steps:
        """Some of `steps` again, with the values that the ode's signals take from step `first`."""
        later = self._parameters.trajectory(self._parameters.length)[first:]
        read = self._judge.ode.function.jac_sparsity(0, 2).get_col()
        if not (steps.x.size and later.size and read):
            return steps.only([])
        extremes = np.concatenate([later[:, read].argmin(axis=0), later[:, read].argmax(axis=0)])
        spaced = np.linspace(0, len(later) - 1, _SIGNAL_ROWS).astype(int)
        rows = np.unique(later[np.concatenate([extremes, spaced])], axis=0)
        some = steps.only(random.integers(steps.x.shape[1], size=_PROBES * len(rows)))
        p = np.repeat(rows.T, _PROBES, axis=1)
        return self._judge.true_steps(some.x, some.u, p, steps.motion)
