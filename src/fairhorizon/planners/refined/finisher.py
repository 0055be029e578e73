"""RefinedSOPC's SQP: it follows one optimum from step to step, and finishes any better sequence.

iLQR's lanes are good at finding basins, and slow to reach the bottom of one where constraints bind
or the plant is large. NMPC's solver is the reverse. So each plan has three parts:

1. The SQP solves from its own last plan, with that plan's multipliers.
2. The lanes search, knowing nothing of it.
3. If they did better, the SQP solves from their answer, and follows that from now on.

Where the lanes take no derivatives, the iterations that are left go to restarts, as in NMPC.
"""

import math

from fairhorizon.checks import Array
from fairhorizon.controller import Situation, Status
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ilqr.candidates import TOLERANCE
from fairhorizon.solvers.sqp.solver import Settings, Solver

_STEP_SIZES = 8  # that the line search tries at once, in the widest vector
_MOST_ITERATIONS = 100  # of one solve, as for NMPC
_RESTART_ITERATIONS = 16  # With fewer left, a random guess would seldom get to an optimum.
_NEGLIGIBLE = 1e-6  # typical rewards: a gain no larger is not a sign of another optimum


def iteration_calls(problem: Problem) -> int:
    """For each step of the horizon: a call for each state and input, and the line search."""
    return problem.stage.node_size + len(problem.inputs) + _STEP_SIZES


class Finisher:
    """The SQP, with so many `iterations` for each plan.

    Attributes:
        solver: its `inputs`, `io.value` and `io.violation` are its answer so far.
        status: of that answer.
        calls: of the model, in this plan. Simulating a sequence to finish costs one more horizon.
    """

    def __init__(self, problem: Problem, horizon: int, discount: float, iterations: int) -> None:
        self.solver = Solver(problem, Settings(horizon, discount))
        self._iterations, self._price = iterations, iteration_calls(problem) * horizon
        self._margin = _NEGLIGIBLE * problem.scales.reward
        self.status, self.calls, self._left = Status.FAILED, 0, 0

    def follow(self, now: Situation, seconds: float | None) -> None:
        """Begin a plan. A quarter of the iterations is kept back, for `finish`."""
        self.solver.place(now, seconds)
        self.calls, self._left = 0, self._iterations
        self.solver.io.most_iterations = min(self._left - self._left // 4, _MOST_ITERATIONS)
        self.status = self.solver.follow()
        self._charge()

    def finish(self, sequence: Array, value: float, violation: float, seconds: float) -> None:
        """Solve from `sequence`, whose outcome this is, if it promises more than the answer."""
        io = self.solver.io
        gains = value > io.value + self._margin
        # A plan that is still converging may break a constraint, and yet be the one to follow.
        stuck = self.status is Status.FAILED or io.iterations < io.most_iterations
        if violation > io.violation + TOLERANCE or value == -math.inf:
            return
        if gains or (stuck and violation < io.violation - TOLERANCE):
            self.solver.inputs[:], io.deadline = sequence, seconds
            io.most_iterations = min(self._left, _MOST_ITERATIONS) if seconds > 0 else 0
            self.status = self.solver.finish(against_last=True)
            self.calls += len(sequence)
            self._charge()

    def restart(self, seconds: float) -> bool:
        """Solve from a random guess, if the iterations and the `seconds` allow; or else False."""
        if self._left <= _RESTART_ITERATIONS or seconds <= 0:
            return False
        self._left -= 2  # for the screening of guesses
        self.calls += 2 * self._price
        self.solver.io.most_iterations = min(self._left, _MOST_ITERATIONS)
        self.solver.io.deadline = seconds
        self.status = self.solver.try_random()
        self._charge()
        return True

    def beats(self, value: float, violation: float) -> bool:
        """Whether its answer is better than this outcome: less violation, then more value."""
        io = self.solver.io
        if self.status is Status.FAILED or abs(io.violation - violation) > TOLERANCE:
            return bool(io.violation < violation)
        return bool(io.value > value)

    def _charge(self) -> None:
        made = min(self.solver.io.iterations, self.solver.io.most_iterations)
        self._left -= made
        self.calls += made * self._price
