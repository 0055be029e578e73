"""RefinedSOPC with continuous inputs, composed of its parts."""

import numpy as np

from fairhorizon.controller import Situation
from fairhorizon.models.problem import Problem
from fairhorizon.planners.refined.tree import TreeGuess
from fairhorizon.planners.sopc import SOPC, SOPCController
from fairhorizon.solvers.ilqr.controller import MultiStartController
from fairhorizon.solvers.ilqr.finisher import Finisher
from fairhorizon.solvers.ilqr.shares import share_out
from fairhorizon.solvers.rollouts import Predictor, limit_time, restore_time
from fairhorizon.solvers.shooting import Result, ShootingMethod


class RefinedController(MultiStartController):
    """`RefinedSOPC` documents the settings."""

    def __init__(
        self,
        method: ShootingMethod,
        problem: Problem,
        tree: SOPC | None,
        *,
        memory: bool,
        derivatives: bool,
    ) -> None:
        sopc = SOPCController(tree, problem) if tree else None
        spent = tree.budget if tree else 0
        longest = len(sopc.sequence) if sopc else 1
        shares = share_out(method, problem, spent, longest, derivatives=derivatives)
        super().__init__(
            method, problem, shares.shape, shares.calls, derivatives=shares.iterate, kicks=True
        )
        self._forgets, self._search_time = not memory, shares.search_time
        self._searches = shares.search
        self._tree = self._sqp = None
        if sopc:
            # A call takes longer in the tree than in a lane, so it has twice its share of the time.
            self._tree = TreeGuess(sopc, shares.shape.horizon, 2 * spent / method.budget)
        if shares.sqp_iterations:
            self._sqp = Finisher(problem, method.discount or problem.discount, shares)
            self.memory = (self.memory, self._sqp.solver)

    def blind(self) -> bool:
        return super().blind() and (self._sqp is None or self._sqp.blind)

    def search(self, predictor: Predictor, now: Situation) -> Result:
        tree, sqp = self._tree, self._sqp
        # 1. The SQP moves its own last optimum a step on.
        if sqp:
            sqp.follow(predictor, now, forget=self._forgets)
            stop = limit_time(predictor, self._search_time)
        # 2. The tree searches broadly, from nothing.
        guesses, tree_calls = self.no_guesses, 0
        if tree:
            tree_calls = tree.search(predictor)
            guesses = tree.guesses
        if not self._searches and len(self.at_bounds):  # The SQP's search tries these itself.
            guesses = np.concatenate([guesses, self.at_bounds])
        # 3. iLQR refines the tree's answer, the last plan's best candidates and random sequences.
        found = self.refine(predictor, guesses, self.fresh or self._forgets, now.advanced)
        # 4. If that beats its own optimum, the SQP finishes it, and then searches across any kinks.
        #    The better of the two is the plan.
        if sqp:
            restore_time(predictor, stop)
            found = sqp.finish(predictor, self.best, found)
        value, violation, calls, unresolved = found
        return value, violation, tree_calls + calls, unresolved
