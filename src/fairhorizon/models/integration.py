"""Choose a problem's integrator and substeps, and check them as its episodes run.

The choice is made on the steps of *probes*: episodes under random inputs, of which the worse half
gives way to the better every few steps. So they go where a controller would, as to the low speed
at which its tyres make a car stiff, and not merely where the plant starts.

A probe can miss a place. So the plant that is scored also checks each step that it takes, and
integrates it again, more finely, if it was not accurate.
"""

import math
from collections.abc import Callable
from functools import cached_property

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.models.equations import Equations
from fairhorizon.models.integrators import RK4, Implicit, Integrator
from fairhorizon.models.integrators.accuracy import MOST_SUBSTEPS, Integration, Judge, Steps, error
from fairhorizon.models.integrators.sensitivity import linearised
from fairhorizon.models.parameters import Parameters
from fairhorizon.models.scaling import Scales, measure_scales

USUAL_SUBSTEPS = 4
"""The fewest that are chosen for an explicit integrator."""

# Errors of a step, as shares of the state's motion.
_CHOSEN = 2e-3  # what a choice must meet
_TRUSTED = 5e-3  # what a scored step must: looser, so that it is nearly always the model's own
_WARNED = 2e-2  # past this, substeps that the user gave are warned of

_PROBES, _MOST_STEPS, _HOLD = 16, 80, 5
_PATIENCE = 5  # times that the whole ladder is climbed in vain, as where a model is undefined
_MOST_CHOSEN = 256  # substeps, unless the user insists on an explicit method
_WORTH_IMPLICIT = 12  # With fewer substeps than this, no implicit method is cheaper.
_NEWTON_TURNS = 2.5  # for each stage, on average


class Discretisation:
    """A problem's integration, and its equations with that.

    Args:
        describe: gives the equations, for any integration.
        integrator, substeps: what the user has said. Without substeps, they are chosen.
        starts: a row for each; the first is the problem's own.
        length: of an episode.

    Attributes:
        chosen: whether the integration was chosen here, so that scored steps are checked too.
    """

    def __init__(
        self,
        describe: Callable[[Integration], Equations],
        integrator: Integrator | None,
        substeps: int | None,
        algebraic: bool,
        dt: float | None,
        parameters: Parameters,
        starts: Array,
        length: int,
    ) -> None:
        self._dt, self._parameters, self._starts = dt, parameters, starts
        usual = integrator or (Implicit() if algebraic else RK4())
        self.integration = Integration(usual, substeps or (1 if usual.implicit else USUAL_SUBSTEPS))
        self.equations = describe(self.integration)
        self.chosen = self.equations.ode is not None and substeps is None
        self._motion = np.zeros((starts.shape[1], 1))
        if not self.chosen:
            return
        path = parameters.trajectory(length)
        with np.errstate(all="ignore"):
            steps = _probe(self.equations, self._judge, path, self.scales.inputs, starts)
        self._motion = steps.motion
        best = self._cheapest(steps, free=not (integrator or algebraic))
        if best != self.integration:
            self.integration, self.equations = best, describe(best)
            del self.scales

    @cached_property
    def scales(self) -> Scales:
        """Typical sizes, from simulations with this integration."""
        start = self.consistent(self._starts[0])
        return measure_scales(self.equations, start, self._parameters)

    @cached_property
    def linearised(self) -> ca.Function:
        """(x, u, p) -> `equations.advance`, and its Jacobian by (x, u)."""
        return linearised(self.equations.advance, self.equations.ode, self.integration, self._dt)

    @cached_property
    def _judge(self) -> Judge:
        assert self.equations.ode is not None
        assert self._dt is not None
        return Judge(self.equations.ode, self._dt)

    def consistent(self, x: Array, p: Array | None = None) -> Array:
        """A first state, with its algebraic states solved for while the inputs rest."""
        if not (ode := self.equations.ode) or not ode.algebraic:
            return x
        solved: Array = ode.consistent(x, ode.usual[1], ode.usual[2] if p is None else p).full()[
            :, 0
        ]
        if not np.isfinite(solved).all():
            names = [self.equations.states[n].name for n in ode.algebraic]
            raise ValueError(
                f"Newton's method finds no values of the algebraic states {names} from the start "
                f"{x.tolist()}, with the inputs at rest: give a better guess of them in the start"
            )
        return solved

    def _cheapest(self, steps: Steps, *, free: bool) -> Integration:
        """What follows the `steps` at least cost. Unless it is `free`, the integrator stays."""
        usual = self.integration
        most = _MOST_CHOSEN if free or usual.integrator.implicit else MOST_SUBSTEPS
        count = self._judge.fewest(usual, steps, _CHOSEN, most)
        if free and (count is None or count > _WORTH_IMPLICIT):
            implicit = self._judge.fewest(Integration(Implicit(), 1), steps, _CHOSEN, most)
            if implicit and (count is None or implicit * self._implicit_price() < count):
                return Integration(Implicit(), implicit)
        count = count or most
        if count > usual.substeps and not usual.integrator.implicit:
            # An explicit method fails suddenly, past its limit of stability, so it gets a margin.
            count = min(math.ceil(1.2 * count), MOST_SUBSTEPS)
        return Integration(usual.integrator, count)

    def _implicit_price(self) -> float:
        """An implicit substep's operations, in those of a substep of RK4."""
        ode = self._judge.ode
        turn = max(f.n_instructions() for f in ode.solve.find_functions() if f.name() == "fh_body")
        explicit = 4 * ode.function.n_instructions() + 10 * ode.function.numel_in(0)
        return float(len(Implicit.b) * _NEWTON_TURNS * turn / explicit)

    @cached_property
    def checked(self) -> ca.Function:
        """(x, u, p) -> (where a step leads, whether that is to be trusted)."""
        advance = self.equations.advance
        x, u, p = advance.mx_in() if self.chosen else advance.sx_in()
        moved, trusted = advance(x, u, p), 1
        if self.chosen:
            judge = self._judge
            coarse = judge.step(self.integration)(x, u, p) if judge.jumps else moved
            fine = judge.step(self.integration.doubled())(x, u, p)
            size = self._motion + ca.fabs(fine - x) + 1e-10 * ca.fabs(fine)
            size += 1e-13 * ca.norm_inf(fine)
            trusted = ca.mmin(
                ca.logic_and(ca.fabs(coarse - fine) <= _TRUSTED * size, size < ca.inf)
            )
        return ca.Function("checked", [x, u, p], [moved, trusted], [*"xup"], ["moved", "trusted"])

    def refined(self, x: Array, u: Array, p: Array) -> Array | None:
        """Where a step that was not trusted leads. None if no number of substeps can tell."""
        judge, given = self._judge, (x[:, None], u[:, None], p[:, None])
        rungs = judge.ladder(thorough=True)
        moved, rung = judge.reference(rungs, *given, self._motion)
        if np.isnan(moved).any():
            return None
        return judge.run(rungs[rung].doubled(), *given, frozen=False)[:, 0]

    def serves(self, start: Array) -> bool:
        """Whether the integration follows the first steps from another start."""
        steps = self._first_steps(start)
        moved = self._judge.run(self.integration, *steps[:3]) if steps.x.size else steps.x
        motion = np.maximum(self._motion, steps.motion)
        return bool((error(steps.x, moved, steps.moved, motion) <= _TRUSTED).all())

    @cached_property
    def enough_substeps(self) -> int | None:
        """The substeps in use, if they follow the first steps from each start well enough not to
        be warned of. Otherwise enough to, or None if there is no such number."""
        if self.chosen or self.equations.ode is None:
            return self.integration.substeps
        steps = Steps.joined([self._first_steps(start) for start in self._starts])
        return self._judge.fewest(self.integration, steps, _WARNED, MOST_SUBSTEPS)

    def _first_steps(self, start: Array) -> Steps:
        """Those from `start`, under the resting and the extreme inputs."""
        judge, found, motion = self._judge, [], np.zeros((len(start), 1))
        u = np.array([[channel.rest, *channel.region] for channel in self.equations.inputs])
        x, p = (np.tile(v[:, None], 3) for v in (self.consistent(start), self._parameters.at(0)))
        for _ in range(_HOLD):
            steps = Steps(x, u, p, judge.reference(judge.ladder(), x, u, p, motion)[0])
            found.append(steps := steps.only(np.isfinite(steps.moved).all(axis=0)))
            if not steps.x.size:  # The solution leaves the domain, which no substeps would mend.
                break
            x, u, p = self.equations.settle(steps.moved).full(), steps.u, steps.p
            motion = np.maximum(motion, steps.motion)
        return Steps.joined(found)


def _probe(
    equations: Equations, judge: Judge, parameters: Array, inputs: Array, starts: Array
) -> Steps:
    """The steps of the probes that stay where an episode might, with their true ends."""
    random, states, count = np.random.default_rng(0), equations.states, _PROBES + len(starts) - 1
    x = np.hstack([np.tile(starts[:1].T, _PROBES), starts[1:].T])
    for row, state in zip(x, states, strict=True):
        if (declared := state.span or state.periodic) and not state.algebraic:
            row[_PROBES // 2 : _PROBES] = random.uniform(*declared, _PROBES - _PROBES // 2)
    limits = np.transpose([state.limits or (-np.inf, np.inf) for state in states])[:, :, None]
    rest = np.array([[channel.rest] for channel in equations.inputs])
    x = judge.ode.consistent(x, rest, ca.DM(parameters[0])).full()

    rungs, rung, patience = judge.ladder(), 0, _PATIENCE
    found, returns, motion, floor = [], np.zeros(count), np.zeros((len(states), 1)), -np.inf
    for step, row in enumerate(parameters[:_MOST_STEPS]):
        if step % _HOLD == 0:
            # Half of the inputs are at an end of their range, where the extremes usually are.
            shares = np.clip(random.uniform(-0.5, 1.5, (len(rest), count)), 0, 1)
            u = inputs[0][:, None] + shares * np.ptp(inputs, axis=0)[:, None]
        p, alive = np.tile(row[:, None], count), np.flatnonzero(np.isfinite(returns))
        tried = rungs[rung:] if patience else rungs[rung : rung + 1]
        moved, higher = judge.reference(tried, x[:, alive], u[:, alive], p[:, alive], motion)
        known = np.isfinite(moved).all(axis=0)
        rung, patience = rung + higher, max(0, patience - (not known.all()))
        found.append(steps := Steps(x[:, alive], u[:, alive], p[:, alive], moved).only(known))
        if not steps.x.size:
            break
        if judge.jumps:
            steps = steps._replace(moved=judge.run(rungs[rung], *steps[:3], frozen=False))
        motion, following = np.maximum(motion, found[-1].motion), np.full(x.shape, np.nan)
        # A controller would keep the limits, so the probes are held to them.
        following[:, alive[known]] = np.clip(equations.settle(steps.moved).full(), *limits)
        x, rewards = following, equations.reward(following, u, u, ca.DM(p)).full()[0]

        # A probe that does far worse than any did at first has run away, as an unstable plant does.
        if step == _HOLD - 1 and (finite := rewards[np.isfinite(rewards)]).size:
            floor = finite.min() - 3 * np.ptp(finite)
        going = (rewards >= floor) & np.isfinite(x).all(axis=0)
        returns = np.where(going, returns + rewards, -np.inf)
        if not np.isfinite(returns).any():
            break
        if step % _HOLD == _HOLD - 1:
            order = np.argsort(-returns, kind="stable")
            kept = order[: min(_PROBES // 2, np.isfinite(returns).sum())]
            count = _PROBES
            x, returns = x[:, np.resize(kept, count)], np.zeros(count)
    return Steps.joined(found)
