import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.loop.streams import random_streams


def walk(unit=1.0, origin=0.0, *, span=True):
    """A plant whose next state is its noise, in any unit and from any origin."""
    return fh.Problem(
        states=[fh.State("x", span=(origin - unit, origin + unit) if span else None)],
        inputs=[fh.Input("u", -1, 1)],
        step=lambda x, u: origin + 0 * x,
        cost=lambda x, u: u**2,
        discount=0.9,
        start=[origin + 0.3 * unit],
        steps=4,
    )


class Dice:
    """Applies its own random numbers."""

    def build(self, problem):
        return self

    def reset(self, seed):
        self.random = np.random.RandomState(seed)  # What numpy.random.seed accepts.

    def plan(self, x):
        return self.random.uniform(-1, 1)


def run(start, seed, method=None):
    problem = walk()
    plant = fh.Plant(problem, process_noise=1.0)
    return fh.simulate(problem, method or Dice(), start=[start], seed=seed, plant=plant)


def test_a_start_and_a_seed_repeat_and_all_methods_meet_the_same_noise():
    first, again, idle = run(0.2, 7), run(0.2, 7), run(0.2, 7, fh.Idle())
    np.testing.assert_array_equal(first.inputs, again.inputs)
    np.testing.assert_array_equal(first.states, idle.states)


@pytest.mark.parametrize(("start", "seed"), [(0.2 + 1e-8, 7), (-0.2, 7), (0.2, 8), (0.2, 2**70)])
def test_another_start_or_seed_has_other_noise_and_other_dice(start, seed):
    first, other = run(0.2, 7), run(start, seed)
    assert (first.states[1:] != other.states[1:]).all()
    assert (first.inputs != other.inputs).all()


def test_streams_are_uncorrelated_with_each_other_and_between_neighbouring_starts():
    problem, draws = walk(), []
    for start in np.linspace(-1, 1, 2000):
        method_seed, process, sensor, *_ = random_streams(problem, np.array([start]), 0)
        draws.append([r.normal() for r in (np.random.default_rng(method_seed), process, sensor)])
    draws = np.array(draws)
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(6)
    assert abs(correlations).max() < 4 / np.sqrt(2000)
    assert abs(draws.mean(axis=0)).max() < 4 / np.sqrt(2000)


@pytest.mark.parametrize(
    ("unit", "origin", "span"),
    [(1e-7, 0, True), (180 / np.pi, 0, True), (1.8, 273.15, True), (25.4, 0, False)],
)
def test_streams_do_not_depend_on_units(unit, origin, span):
    plain, converted = walk(span=span), walk(unit, origin, span=span)
    for start in [0.0, -0.0, 0.5, -1.0, *np.random.default_rng(0).uniform(-1, 1, 50)]:
        here = random_streams(plain, np.array([start]), 3)
        there = random_streams(converted, np.array([origin + unit * start]), 3)
        assert here.method_seed == there.method_seed
        assert here.process.normal() == there.process.normal()
