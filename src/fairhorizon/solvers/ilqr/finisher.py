"""The SQP beside the lanes: it follows one optimum, and finishes any better sequence.

iLQR's lanes are good at finding basins, and slow to reach the bottom of one where constraints bind
or the plant is large. NMPC's solver is the reverse. So it keeps a plan of its own, with that plan's
multipliers, and takes up the lanes' answer only if that is better. Where `shares` says so, the
rest of its share goes to NMPC's search across kinks.
"""

import math

from fairhorizon.checks import Array
from fairhorizon.controller import Situation, Status
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ilqr.shares import Shares, sqp_iteration_calls
from fairhorizon.solvers.ranking import better
from fairhorizon.solvers.rollouts import Predictor, overdue, time_left
from fairhorizon.solvers.shooting import Result
from fairhorizon.solvers.sqp.solver import Settings, Solver
from fairhorizon.solvers.sqp.source import MOVES_PER_GUESS

_MOST_ITERATIONS = 100  # of one solve, as for NMPC
_MOST_GUESSES = 4  # which size a round of moves, as for NMPC
# Restarts gain three points on the two-link arm. With fewer iterations left than these, a random
# guess would seldom get to an optimum.
_RESTART_ITERATIONS = 16
_NEGLIGIBLE = 1e-6  # typical rewards: a gain no larger is no sign of another optimum
_SCREENING_ITERATIONS = 2  # what rolling out the guesses of a restart is charged as


class Finisher:
    """The SQP, with the iterations and the time that `shares` gives it for each plan.

    Attributes:
        solver: its `inputs`, `io.value` and `io.violation` are its answer so far.
    """

    def __init__(self, problem: Problem, discount: float, shares: Shares) -> None:
        self.solver = Solver(problem, Settings(shares.shape.horizon, discount))
        self._searches = shares.search
        self._shares, self._margin = shares, _NEGLIGIBLE * problem.scales.reward
        self._price = sqp_iteration_calls(problem)
        self._status, self._left = Status.FAILED, 0

    @property
    def blind(self) -> bool:
        """Whether its last plan had no gradient to follow."""
        return self._status is Status.BLIND

    def follow(self, predictor: Predictor, now: Situation, *, forget: bool) -> None:
        """Begin a plan, from the last one."""
        if forget:
            self.solver.reset(now.step)
        self.solver.place(now, self._shares.follow_time * time_left(predictor))
        self._left = self._shares.sqp_iterations
        self.solver.io.most_iterations = min(self._left, _MOST_ITERATIONS)
        self._note(self.solver.follow(int(now.advanced)))

    def finish(self, predictor: Predictor, sequence: Array, found: Result) -> Result:
        """End a plan in which the lanes `found` this `sequence`, and leave the best plan in it."""
        value, violation, calls, unresolved = found
        solver, io = self.solver, self.solver.io
        steps = min(len(sequence), predictor.left)
        if value > -math.inf and better(value - self._margin, violation, io.value, io.violation):
            solver.inputs[:] = sequence
            calls += steps  # The solver first simulates it.
            self._allow(predictor)
            self._note(solver.finish(against_last=True))
        if not self._shares.iterate:
            # The lanes have only screened sequences, so they vouch for nothing.
            unresolved = True
            # In a flat zone, the bounds are better guesses.
            if not (self._searches and self.blind):
                self._restart(predictor)
        if self._searches and self._status is not Status.FAILED:
            self._search(predictor)
        if self._status is not Status.FAILED and better(io.value, io.violation, value, violation):
            sequence[:] = solver.inputs
            value, violation = io.value, io.violation
        calls += (self._shares.sqp_iterations - self._left) * self._price * steps
        return value, violation, calls, unresolved and self._status is not Status.OK

    def _search(self, predictor: Predictor) -> None:
        """Spend the iterations that are left on NMPC's search across kinks."""
        bounds = 2 * self.solver.inputs.shape[1]
        rollouts = math.ceil(bounds / self._price)
        if self._left >= rollouts + bounds:
            self._left -= rollouts
            self._allow(predictor, max(bounds, self._left // 2))
            self._note(self.solver.try_bounds())
        price = MOVES_PER_GUESS / self._price
        while self._left > price + 1 and not overdue(predictor):
            guesses = min(int((self._left - 1) / price), _MOST_GUESSES)
            self.solver.io.guesses = guesses
            self._left -= math.ceil(guesses * price)
            self._allow(predictor)
            self._note(self.solver.vary())

    def _restart(self, predictor: Predictor) -> None:
        """Spend the iterations that are left on random guesses, as NMPC does."""
        while self._left > _RESTART_ITERATIONS and not overdue(predictor):
            self._left -= _SCREENING_ITERATIONS
            self._allow(predictor)
            self._note(self.solver.try_random())

    def _allow(self, predictor: Predictor, most: int = _MOST_ITERATIONS) -> None:
        """Give the next solve the time that is left, and up to so many of the iterations."""
        io = self.solver.io
        io.deadline = time_left(predictor)
        io.most_iterations = min(self._left, most) if io.deadline > 0 else 0

    def _note(self, status: Status) -> None:
        """Take the status of a solve, and charge its iterations."""
        self._status = status
        self._left -= min(self.solver.io.iterations, self.solver.io.most_iterations)
