"""What one step of a problem is. Every method and every simulated plant takes it from here.

From the state x, after the input `previous`, a step

1. takes an input u between the ends that `allowed` gives, and one of its `values` if it has any.
   An input that is locked, by its minimum on or off time, does not switch;
2. earns reward(x, u), less the cost of changing the input and the `penalties` at (x, u);
3. leads to the following state, wrapped and then clipped to its stops;
4. has a margin g / size for each row g <= 0: a row with an input at (x, u), and one without at
   the following state. Its violation is the largest margin, or 0 if that is negative;
5. ends the episode if `terminated` or `failed` holds at (x, u).

A `finite` problem whose last step does not end it in that way is then scored by `ending`.

One sequence of steps is better than another if its violations have the smaller sum, and if those
are equal, the larger discounted reward. A sequence with a step that is not `defined` is the worst.
"""

from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from fairhorizon.checks import Array, Interval
from fairhorizon.models.constraints import FAILED, Row
from fairhorizon.models.equations import Equations, positive_part
from fairhorizon.models.tracing import Expression

FEASIBLE = 1e-6
"""A constraint that is broken by no more than this share of its size is kept."""

FAILURE = 1.0
"""The violation of the step that fails, and of each later one that the failure cuts off. So
failing later is better, and failing never ends a violation cheaply."""

TERMINAL_SHARE = 0.01
"""What an excess of a terminal constraint counts for, beside one of a constraint that is scored.
It is small so that a terminal set out of reach does not talk a method into breaking a limit."""

# A guard keeps this share of its size away from failing, where a solver's tolerance could tip it.
_GUARD_DISTANCE = 1e-3


class Step(NamedTuple):
    """One step, as CasADi expressions.

    Attributes:
        following: the next state.
        margins: g / size for each of `Stage.rows`.
        violation: the largest margin, or `FAILURE` if that is more and the step fails, or 0.
            Infinite if a margin is NaN.
        excesses: for each of `Stage.names`, by how much it is broken in its own unit; 0 if it is
            kept to within `FEASIBLE`. Infinite if it is NaN.
        ended: 1 if the episode ends with this step, by `terminated` or by `failed`.
        failed: 1 if it ends badly.
        defined: 1 if the following state, the reward and the violation are all finite.
        guards: g / size for each of `Stage.guard_rows`. They are not scored.
        terminal_reward: minus the terminal cost, if a method's horizon ends with this step.
        terminal_margins: likewise, g / size for each of `Stage.terminal_rows`.
        terminal_violation: what those add to the violation: `TERMINAL_SHARE` of their excesses.
    """

    following: Expression
    reward: Expression
    margins: Expression
    violation: Expression
    excesses: Expression
    ended: Expression
    failed: Expression
    defined: Expression
    guards: Expression
    terminal_reward: Expression
    terminal_margins: Expression
    terminal_violation: Expression


class Stage:
    """A problem's step, in pieces that take and give CasADi expressions.

    What a step must know of earlier inputs is its *past*: the previous input, and then the lock of
    each `timed` one. So with no timed input, the past is the previous input. A method's own state
    is a *node*: the plant's state, and then the rows of the past that are `carried`.

    Attributes:
        rows: the hard limits, constraints and equalities; those on the state alone come first.
        guard_rows: margins from the comparisons in `failed`, for methods that follow gradients.
        terminal_rows: the terminal constraints.
        names: of all that an episode reports on: hard constraints, the terminal ones of a `finite`
            problem, `FAILED`, and then soft ones.
        soft: the names that have a penalty. Their excess is a cost, and no violation.
        remembered: the numbers of the inputs whose previous value matters.
        choices: of each discrete input, by its number.
        timed: the numbers of those with a minimum on or off time.
        carried: the rows of the past that matter: the `remembered` inputs, and the locks.
    """

    def __init__(self, equations: Equations, *, finite: bool) -> None:
        self._equations = equations
        self.rows, self.guard_rows = equations.hard.rows, equations.guards.rows
        self.terminal_rows = equations.terminal.rows
        self.soft = _names(equations.soft.rows)
        failure = (FAILED,) if equations.can_fail else ()
        terminal = _names(self.terminal_rows) if finite else ()
        self.names = (*_names(self.rows), *terminal, *failure, *self.soft)
        self.remembered = [n for n, channel in enumerate(equations.inputs) if channel.remembered]
        self.choices = {n: c.choice for n, c in enumerate(equations.inputs) if c.choice}
        self.timed = [n for n, channel in enumerate(equations.inputs) if channel.timed]
        self._lock_rows = {n: row for row, n in enumerate(self.timed, len(equations.inputs))}
        self.carried = [*self.remembered, *self._lock_rows.values()]
        self.past_size = len(equations.inputs) + len(self.timed)
        self.node_size = len(equations.states) + len(self.carried)

    def past(self, previous: Array, locked: Array | None) -> Array:
        """The past as numbers, given each input's lock; None is no lock."""
        if not self.timed:
            return previous
        locks = np.zeros(len(self.timed)) if locked is None else locked[self.timed]
        return np.concatenate([previous, locks])

    def past_after(self, u: Expression, past: Expression) -> Expression:
        """The past of the step after the one that takes `u`."""
        locks = [
            self.choices[index].locked_after(u[index], past[index], past[row])
            for index, row in self._lock_rows.items()
        ]
        return ca.vertcat(u, *locks)

    def _locked(self, past: Expression, index: int) -> Expression:
        return past[self._lock_rows[index]] if index in self._lock_rows else 0

    def node(self, x: Expression, past: Expression) -> Expression:
        """The node of a state and the past that led to it."""
        return ca.vertcat(x, *(past[index] for index in self.carried))

    def split(self, node: Expression) -> tuple[Expression, Expression]:
        """A node's state and past. An input that is not remembered is at rest."""
        count = len(self._equations.states)
        past = [channel.rest for channel in self._equations.inputs] + [0.0] * len(self.timed)
        for row, index in enumerate(self.carried, count):
            past[index] = node[row]
        return node[:count], ca.vertcat(*past)

    def allowed(
        self, previous: Expression, within: list[Interval] | None = None
    ) -> tuple[Expression, Expression]:
        """The least and greatest inputs after `previous`. The bounds come before `max_change`.

        Args:
            within: narrower ends to use for each input, in place of its bounds.
        """
        ends = []
        for index, channel in enumerate(self._equations.inputs):
            low, high = within[index] if within else (channel.low, channel.high)
            if change := channel.max_change:
                reach = previous[index] - change, previous[index] + change
                low, high = (ca.fmin(ca.fmax(end, low), high) for end in reach)
            ends.append((low, high))
        return ca.vertcat(*(low for low, _ in ends)), ca.vertcat(*(high for _, high in ends))

    def admit(self, wanted: Expression, past: Expression) -> Expression:
        """The allowed input that is nearest to `wanted`. `Problem.admissible` is it for numbers."""
        low, high = self.allowed(past)
        u = ca.fmin(ca.fmax(wanted, low), high)
        for index, choice in self.choices.items():
            u[index] = choice.nearest(wanted[index], past[index], self._locked(past, index))
        return u

    def input_for(
        self, action: Expression, past: Expression, within: list[Interval] | None = None
    ) -> Expression:
        """The input for an *action* in [-1, 1], which spans what is allowed inside its region.

        So a box of actions keeps `max_change`, and 0 is exactly the centre. The allowed values
        of a discrete input have equal shares of the actions.
        """
        regions = within or [channel.region for channel in self._equations.inputs]
        low, high = self.allowed(past, regions)
        u = 0.5 * (low + high) + 0.5 * (high - low) * action
        for index, choice in self.choices.items():
            u[index] = choice.for_action(action[index], past[index], self._locked(past, index))
        return u

    def settle(self, moved: Expression) -> Expression:
        """The state that the dynamics gave, wrapped and clipped to its stops."""
        return self._equations.settle(moved)

    def step(
        self,
        x: Expression,
        u: Expression,
        previous: Expression,
        p: Expression,
        next_p: Expression,
        weights: Expression,
        moved: Expression | None = None,
    ) -> Step:
        """The step from `x`, which is wrapped already, by the allowed input `u`.

        Args:
            previous: the previous input, or the whole past.
            p, next_p: the stacked parameters at this step and at the next.
            weights: `Problem.weights`, or a symbol for them. They follow the parameters'
                values, so code that takes them as an argument need not be compiled again.
            moved: where the dynamics lead before `settle`, if the caller integrates them or adds
                noise.
        """
        following = self.settle(self._equations.advance(x, u, p) if moved is None else moved)
        return self.judge(x, u, previous, p, following, next_p, weights)

    def judge(
        self,
        x: Expression,
        u: Expression,
        previous: Expression,
        p: Expression,
        following: Expression,
        next_p: Expression,
        weights: Expression,
    ) -> Step:
        """`step`, for a caller that has the following state, as multiple shooting does."""
        equations = self._equations
        if self.timed:
            previous = previous[: len(equations.inputs)]
        point = x, u, p, following, next_p
        hard, guards, terminal, soft = (group.at(*point) for group in equations.groups)
        on_hard, on_guards, on_terminal, on_soft = self._split_weights(weights)
        margins, terminal_margins = hard * on_hard, terminal * on_terminal
        reward, failed = equations.reward(x, u, previous, p), equations.failed(x, u, p)

        excess = _undefined_as_infinite(positive_part(margins))
        violation = ca.mmax(ca.vertcat(FAILURE * failed, excess))
        by_name = {FAILED: failed} | _excesses(self.rows, hard, on_hard)
        by_name |= _excesses(equations.soft.rows, soft, on_soft)
        return Step(
            following=following,
            reward=reward,
            margins=margins,
            violation=violation,
            excesses=self._in_order(by_name),
            ended=equations.terminated(x, u, p),
            failed=failed,
            defined=ca.fabs(reward + violation + ca.sum1(following)) < ca.inf,
            guards=guards * on_guards + _GUARD_DISTANCE,
            terminal_reward=equations.terminal_reward(following, next_p),
            terminal_margins=terminal_margins,
            terminal_violation=TERMINAL_SHARE
            * ca.densify(ca.sum1(positive_part(terminal_margins))),
        )

    def start_excesses(self, x: Expression, p: Expression, weights: Expression) -> Expression:
        """As `Step.excesses`, for an episode's first state: only hard rows on the state count."""
        g = self._equations.state_constraints(x, p)
        return self._in_order(_excesses(self.rows[: g.numel()], g, weights))

    def ending(
        self, x: Expression, p: Expression, weights: Expression
    ) -> tuple[Expression, Expression, Expression]:
        """The reward, excesses and violation of the state at which a `finite` problem ends.

        They are as in a `Step`, but of the terminal cost and the terminal constraints.
        """
        g = self._equations.terminal.on_state(x, p)
        _, _, on_terminal, _ = self._split_weights(weights)
        excesses = self._in_order(_excesses(self.terminal_rows, g, on_terminal))
        violation = ca.mmax(ca.vertcat(0, _undefined_as_infinite(positive_part(g * on_terminal))))
        return self._equations.terminal_reward(x, p), excesses, violation

    def _in_order(self, excesses: dict[str, Expression]) -> Expression:
        """A column with a row for each of `names`; 0 for those that are not given."""
        return ca.vertcat(ca.DM(0, 1), *(excesses.get(name, 0) for name in self.names))

    @cached_property
    def weight_count(self) -> int:
        """How many `weights` a step takes."""
        return sum(len(group.rows) for group in self._equations.groups)

    def _split_weights(self, weights: Expression) -> list[Expression]:
        parts, first = [], 0
        for group in self._equations.groups:
            end = first + len(group.rows)
            parts.append(ca.vertcat(ca.DM(0, 1), *(weights[place] for place in range(first, end))))
            first = end
        return parts


def _names(rows: tuple[Row, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(row.name for row in rows))


def _undefined_as_infinite(excess: Expression) -> Expression:
    """A maximum would drop NaN."""
    return ca.if_else(excess < ca.inf, excess, ca.inf) if excess.numel() else excess


def _excesses(rows: tuple[Row, ...], g: Expression, weights: Expression) -> dict[str, Expression]:
    found: dict[str, Expression] = {}
    for index, row in enumerate(rows):
        excess = ca.if_else(g[index] * weights[index] <= FEASIBLE, 0, g[index])
        excess = _undefined_as_infinite(excess)
        found[row.name] = ca.fmax(found[row.name], excess) if row.name in found else excess
    return found
