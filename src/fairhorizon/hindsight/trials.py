"""Runs of one episode on the true plant. Only what a run has attained counts.

A start and a seed fix the plant's noise, so the same inputs give the same episode to the last bit,
however unstable the plant is. An engine rounds otherwise than the plant does, and its plan would
drift if it were replayed. So engines *steer*, in closed loop, and what they applied is replayed.
"""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from fairhorizon.checks import Array
from fairhorizon.controller import Controller, Plan, Situation
from fairhorizon.hindsight.known import DISTURBANCE, as_scored, known_model
from fairhorizon.loop.episode import Episode, run_episode
from fairhorizon.loop.plants.simulation import Simulation
from fairhorizon.loop.reference import Future
from fairhorizon.models.equations import short_way
from fairhorizon.models.model import Model
from fairhorizon.models.parameters import Signal
from fairhorizon.models.problem import Problem
from fairhorizon.solvers.ranking import TOLERANCE

_EXACT = 1e-9  # of a state's range: an error of a step that is far below what breaks a constraint


class Replay(Controller):
    """Plans the rows of `inputs` that are not yet used, whatever it is told. The last holds on."""

    def __init__(self, problem: Problem, inputs: Array) -> None:
        super().__init__(problem, delay=0)
        self._inputs, self._used = inputs, 0

    def reset(self, seed: int | None = 0) -> None:
        self._used = 0

    def solve(self, now: Situation) -> Plan:
        first = min(self._used, len(self._inputs) - 1)
        self._used += 1
        return Plan(self._inputs[first:].copy())


class Trials:
    """The runs so far.

    The engines' time is the plant's: they plan the input that arrives at each step, from the first
    step at which any can. That input is sent as many steps earlier as the plant's delay.

    Attributes:
        guiding: the plant as a model, for the usual receding horizon.
        scored: the same as a finite problem, with only what is scored.
        horizon: the steps at which a chosen input acts.
        method_seed: the episode's seed for a method's random numbers.
    """

    def __init__(self, model: Model, future: Future) -> None:
        self._model, self._future = model, future
        plant, true = future.plant, future.plant.problem.model
        self._delay = plant.true_delay
        self._prompt = replace(plant, delay=0) if self._delay else plant
        self._episodes: list[Episode] = []
        self._steps = min(future.steps, true.steps) if true.finite else future.steps
        self.horizon = self._steps - self._delay

        simulation = self._simulation()
        noise, self.method_seed = simulation.coming_noise(self._steps), simulation.method_seed
        # Where substeps were chosen, the plant integrates more finely any step that needs it.
        self._disturbed = bool(noise.any() or plant.adaptive or true.chosen)
        self.guiding = known_model(model, true, self._steps, self._disturbed)
        self.scored = as_scored(self.guiding)
        known = {name: Signal(signal.values) for name, signal in true.parameters.signals.items()}
        if self._disturbed:
            known[DISTURBANCE] = Signal(noise)
        self._parameters = self.guiding.parameters.updated({**simulation.drawn, **known})

    def replay(self, inputs: Array) -> Episode:
        """Run the episode in which these inputs are sent."""
        plant, start, steps, seed = self._future
        replay, blind = Replay(self._model, inputs), _Blind(self._model)
        episode = run_episode(
            self._model, replay, start=start, steps=steps, seed=seed, plant=plant, observer=blind
        )
        self._episodes.append(episode)
        return episode

    def steer(self, controller: Controller, seed: int) -> Episode:
        """Run it under a `controller` of `guiding` or `scored`, which sees the plant's state."""
        plant = self._simulation()
        last, received = plant.start, self._future.plant.problem.rest
        for _ in range(self._delay):
            last = plant.advance(received)
        controller.reset(seed)
        inputs, sent, locks = [], self._model.rest, self.scored.new_locks()
        for step in range(self._delay, self._steps):
            if last.terminated or last.diverged:
                break
            state = self._known_states(last.plant_state)
            left = controller.problem.steps_left(step)
            locked = locks.at(step, received)
            now = Situation(state, step, received, self._parameters, left, locked=locked)
            received = sent = self._model.admissible(controller.solve(now).inputs[0], sent, locked)
            inputs.append(sent)
            last = plant.advance(sent)
        return self.replay(np.array(inputs or [sent]))

    def best(self, count: int) -> list[Episode]:
        """The best runs, no two the same: by least violation, and then by most return."""
        by_rank = {_rank(episode): episode for episode in reversed(self._episodes)}
        return [by_rank[rank] for rank in sorted(by_rank)[:count]]

    def path(self, episode: Episode) -> tuple[Array, Array]:
        """Its states and inputs over the `horizon`. If it ended early, its last ones hold on."""
        steps = np.arange(self.horizon + 1)
        defined = episode.plant_states[:-1] if episode.diverged else episode.plant_states
        states = defined[np.minimum(steps + self._delay, len(defined) - 1)]
        inputs = episode.inputs[np.minimum(steps[:-1], len(episode.inputs) - 1)]
        return self._known_states(states), inputs

    def correct(self, episode: Episode) -> bool:
        """Make the models exact along `episode`, through their disturbance. False if they were."""
        count = len(episode.inputs) - self._delay
        if not self._disturbed or episode.diverged or count < 1:
            return False
        model, taken = self.scored, slice(self._delay, self._delay + count)
        states, inputs = self.path(episode)
        p = self._parameters.forecast(self._delay, count)
        moved = model.equations.advance(states[:count].T, inputs[:count].T, p.T)
        errors = ca.DM(states[1 : count + 1].T) - model.stage.settle(moved)
        errors = np.hstack([short_way(model.states, e).full() for e in ca.horzsplit(errors)]).T
        errors[~np.isfinite(errors)] = 0
        if (np.abs(errors) <= _EXACT * np.ptp(model.scales.states, axis=0)).all():
            return False
        disturbance = self._parameters[DISTURBANCE].values.copy()
        disturbance[taken] += errors[:, : disturbance.shape[1]]
        self._parameters = self._parameters.updated({DISTURBANCE: Signal(disturbance)})
        return True

    def _simulation(self) -> Simulation:
        """The plant, with no delay."""
        return Simulation(self._model, self._prompt, self._future.start, self._future.seed)

    def _known_states(self, states: Array) -> Array:
        """The plant's state, or rows of them, with a 0 for any further state of the models."""
        known = np.zeros((*states.shape[:-1], len(self.scored.states)))
        known[..., : states.shape[-1]] = states
        return known


def _rank(episode: Episode) -> tuple[float, float]:
    """Lower is better. It is the order of `solvers.ranking`."""
    if episode.diverged:
        return math.inf, math.inf
    return float(np.floor(episode.total_violation / TOLERANCE)), -episode.discounted_return


class _Blind:
    """In place of an estimator, whose estimates a replay has no use for."""

    def __init__(self, problem: Problem) -> None:
        self._state = problem.start

    def reset(self) -> None:
        pass

    def update(self, y: Array, u: Array, step: int, /) -> Array:
        return self._state
