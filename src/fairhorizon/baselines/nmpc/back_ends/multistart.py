"""NMPC on Fatrop or IPOPT: which guesses to solve from, which answer to keep, and its status."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon import checks
from fairhorizon.baselines.nmpc.back_ends.base import BackEnd, BackEndSolver, Iterate
from fairhorizon.baselines.nmpc.back_ends.dynamics import Dynamics
from fairhorizon.baselines.nmpc.back_ends.rollout import MOST_SEQUENCES, HorizonRollout, Simulated
from fairhorizon.baselines.nmpc.back_ends.transcription import (
    Transcription,
    half_ranges,
    parameter_values,
)
from fairhorizon.baselines.nmpc.controller import NMPCController
from fairhorizon.checks import Array
from fairhorizon.controller import Plan, Situation, Status
from fairhorizon.memory import CompiledController, Memory
from fairhorizon.models.problem import Problem
from fairhorizon.models.smoothing import has_kinks
from fairhorizon.models.stage import FEASIBLE
from fairhorizon.solvers.horizon import futile_steps
from fairhorizon.solvers.sqp.solver import Settings

_USUAL_HORIZON = 20
_RUN_AWAY = 30  # sizes of a state, past which a rollout is a worse guess than staying put
_ON_PATH = 1e-3  # sizes of a state, within which a rollout has followed a solution
_GRAPH_BYTES = 1000  # roughly, in CasADi and the solver, for each element of a step's Hessian


class _Candidate(NamedTuple):
    simulated: Simulated
    converged: bool = False
    blind: bool = False


class _Seeds:
    """A stream of generators, whose whole state is the seed and a count."""

    def reset(self, seed: int | None) -> None:
        self._state: NDArray[Any] = np.random.SeedSequence(seed).generate_state(2, np.uint64)

    def pack(self) -> NDArray[np.uint64]:
        return self._state.copy()

    def unpack(self, packed: NDArray[np.uint64]) -> None:
        self._state = packed.copy()

    def generator(self) -> np.random.Generator:
        self._state[1:] += 1
        return np.random.default_rng(self._state)


class Multistart(CompiledController):
    """Solves from the last plan a step on, or from first guesses, and then from restarts.

    The program with hard constraints is tried first, since these solvers do best on it. The soft
    one is for when that has no solution.

    They cannot leave a flat zone, and seldom converge on a kink. So on a plant that has those, the
    plan of our SQP, which searches across them, is the guess in place of the last plan.
    """

    def __init__(self, problem: Problem, settings: Settings, back_end: BackEnd) -> None:
        super().__init__(problem)
        self._settings, horizon = settings, settings.horizon
        variables = len(problem.states) + len(problem.inputs)
        size = _GRAPH_BYTES * horizon * (variables + 4) ** 2
        checks.fits_memory(f"a horizon of {horizon:,}", size, "choose a shorter one")
        self._given = np.zeros(variables + (horizon + 1) * problem.parameters.size + 1)
        self._futile = futile_steps(problem)
        self._dynamics = Dynamics(problem, horizon)
        self._solvers = []
        for soft in (False, True) if problem.constrained else (False,):
            program = Transcription(problem, horizon, settings.discount, soft=soft)
            self._solvers.append(BackEndSolver(program, back_end, self._dynamics, self._given))
        self._rollout = HorizonRollout(problem, horizon, settings.discount)
        self._shorter = None
        if horizon > _USUAL_HORIZON:
            shorter = settings._replace(horizon=_USUAL_HORIZON, restarts=0)
            self._shorter = Multistart(problem, shorter, back_end)
        self._sqp = None
        if has_kinks(problem):
            self._sqp = NMPCController(problem, settings._replace(restarts=0))
        self._state_sizes, self._input_sizes = half_ranges(problem)
        self._periodic = np.array([bool(state.periodic) for state in problem.states])

        self._nodes = np.zeros((horizon + 1, problem.stage.node_size))
        self._inputs = np.zeros((horizon, len(problem.inputs)))
        self._step, self._seeds = np.zeros((), np.int64), _Seeds()
        self._warm, self._was_feasible, self._recovering = (np.zeros((), bool) for _ in range(3))
        last_plan = self._nodes, self._inputs, self._step, self._warm, self._was_feasible
        multipliers = tuple(solver.multipliers for solver in self._solvers)
        self.memory: Memory = (last_plan, self._recovering, multipliers, self._seeds)
        if self._sqp:
            self.memory = (self.memory, self._sqp.memory)
        self.reset()

    def solve(self, now: Situation) -> Plan:
        self._due = math.inf if self.deadline is None else time.perf_counter() + self.deadline
        self._advanced = now.advanced
        self._given[:] = parameter_values(now, len(self._inputs))
        self._rollout.place(now)
        self._node = np.concatenate([now.state, now.previous_input[self.problem.stage.remembered]])
        best = self._across_kinks(now)
        if best:
            best = self._attempt(best.simulated.nodes, best.simulated.inputs, best)
        elif self._warm:
            shift = min(now.steps_since(self._step.item()), len(self._inputs))
            best = self._attempt(*self._continued(self._nodes, self._inputs, shift), best)
            # Before the limits are given up, see if it is only this optimum that cannot keep them.
            if best and self._was_feasible and best.simulated.violation:
                best = self._restart(self._settings.guesses - 1, best)
        if best is None:
            best = self._first_plan(now)
        best = self._restart(self._settings.restarts, best)

        self._step[()], self._warm[()] = now.step, best is not None
        if best is None:
            resting = self.problem.admissible(self.problem.rest, now.previous_input)
            return Plan(resting[None], status=Status.FAILED)
        plan = best.simulated
        self._nodes[:], self._inputs[:] = plan.nodes, plan.inputs
        self._was_feasible[()] = not plan.violation
        return Plan(plan.inputs[: now.left], plan.value, None, self._status(best, now))

    def _status(self, best: _Candidate, now: Situation) -> Status:
        if best.simulated.violation:
            return Status.INFEASIBLE
        futile = now.left is not None and now.left <= self._futile
        if best.blind and not futile:
            return Status.BLIND
        return Status.OK if best.converged else Status.UNCONVERGED

    def _across_kinks(self, now: Situation) -> _Candidate | None:
        """The SQP's plan, in half of the time. None on a smooth plant, or if it has none."""
        if self._sqp is None:
            return None
        self._sqp.deadline = None if self.deadline is None else self.deadline / 2
        status = self._sqp.solve(now).status
        if status is Status.FAILED:
            return None
        simulated = self._rollout.best(self._sqp.solver.inputs[None])
        return _Candidate(simulated, status in (Status.OK, Status.BLIND), status is Status.BLIND)

    def _first_plan(self, now: Situation) -> _Candidate | None:
        """A long horizon has more poor optima, so its first guess is the plan of a shorter one."""
        best, guesses, shorter = None, self._settings.guesses, self._shorter
        if shorter:
            shorter.reset(int(self._seeds.generator().integers(2**63)))
            shorter.deadline = None if self.deadline is None else self.deadline / 2
            if shorter.solve(now).status is not Status.FAILED:
                best = self._attempt(*self._continued(shorter._nodes, shorter._inputs, 0), best)
        if best:
            return self._restart(guesses // 2, best)
        best = self._attempt(*self._still(now.previous_input), best)
        return self._restart(guesses - 1, best)

    def _continued(self, nodes: Array, inputs: Array, shift: int) -> tuple[Array, Array]:
        """A plan `shift` steps on, from the present node, and lengthened by its last step."""
        later = np.arange(len(self._nodes)) + shift
        nodes = nodes.take(later, axis=0, mode="clip")
        nodes[0] = self._node
        return nodes, inputs.take(later[:-1], axis=0, mode="clip")

    def _still(self, previous: Array) -> tuple[Array, Array]:
        """Nothing moves. An exact equilibrium is a stationary point, so the input is nudged."""
        middle = self.problem.scales.inputs.mean(axis=0)
        held = previous + np.where(previous > middle, -0.01, 0.01) * self._input_sizes
        return np.tile(self._node, (len(self._nodes), 1)), np.tile(held, (len(self._inputs), 1))

    def _random(self) -> tuple[Array, Array]:
        """The best of some piecewise linear sequences."""
        random, (horizon, count) = self._seeds.generator(), self._inputs.shape
        low, high = self.problem.scales.inputs
        spacing = random.integers(2, 9)
        knot, past = np.divmod(np.arange(horizon), spacing)
        knots = low + (high - low) * random.uniform(
            -0.2, 1.2, (MOST_SEQUENCES, knot[-1] + 2, count)
        )
        sequences = knots[:, knot] + np.diff(knots, axis=1)[:, knot] * past[:, None] / spacing
        best = self._rollout.best(sequences)
        if self._distance(best.nodes[-1], self._node) < _RUN_AWAY:
            return best.nodes, best.inputs
        return np.tile(self._node, (horizon + 1, 1)), best.inputs

    def _restart(self, count: int, best: _Candidate | None) -> _Candidate | None:
        for _ in range(count):
            if best and time.perf_counter() > self._due:
                break
            best = self._attempt(*self._random(), best)
        return best

    def _attempt(self, nodes: Array, inputs: Array, best: _Candidate | None) -> _Candidate | None:
        """The better of `best` and a solve from this guess; None if neither is a plan."""
        solution = None
        # Proving a program infeasible is slow, so do not do it again at each step of a recovery.
        for solver in self._solvers[int(self._recovering) :]:
            solution = solver.solve(nodes, inputs, self._due, advanced=self._advanced)
            if (solution and solution.converged) or time.perf_counter() > self._due:
                break
        if solution and solution.converged:
            self._recovering[()] = solution.violation > FEASIBLE
            found = _Candidate(self._follow(solution), converged=True, blind=solution.blind)
        else:  # An unfinished solve can be worse than where it began.
            self._recovering[()] = False
            sequences = [solution.inputs, inputs] if solution else [inputs]
            found = _Candidate(self._rollout.best(np.array(sequences)))
        if found.simulated.value == -math.inf:
            return best
        if best is None:
            return found
        # A gain within the tolerance would only swap an optimum for its twin.
        margin = 1e-7 * self.problem.scales.reward
        if found.converged and not best.converged:
            margin = -margin
        return found if found.simulated.beats(best.simulated, margin) else best

    def _follow(self, solution: Iterate) -> Simulated:
        """Simulate it. Where the gaps that the tolerance allows would grow, feedback holds them."""
        plain = self._rollout.best(solution.inputs[None])
        strayed = not self._distance(plain.nodes[-1], solution.nodes[-1]) < _ON_PATH
        if not strayed and (not plain.violation or solution.violation > FEASIBLE):
            return plain
        self._dynamics.riccati()
        path = solution.nodes[:-1, : len(self._state_sizes)]
        return self._rollout.steered(solution.inputs, path, self._dynamics.gains)

    def _distance(self, node: Array, other: Array) -> float:
        """The largest difference of a state that is not periodic, in its sizes."""
        difference = np.abs(node - other)[: len(self._state_sizes)] / self._state_sizes
        return float(difference[~self._periodic].max(initial=0))
