"""What the tree planners reach, and how they behave at their limits."""

import os

import numpy as np
import pytest

import fairhorizon as fh
from small_problems import integrator, linear

PENDULUM = fh.models.rotary_pendulum()


def test_sopc_approaches_the_lqr_cost():
    budgets = 30, 300, 3000, 300_000
    costs = [-fh.simulate(linear(), fh.SOPC(budget)).discounted_return for budget in budgets]
    assert costs == sorted(costs, reverse=True)
    assert 1.351202 - 1e-6 < costs[-1] < 1.351202 * 1.002


@pytest.mark.parametrize(
    ("method", "expected", "tolerance"),
    [
        *((fh.SOPC(n), r, 0.002) for n, r in [(100, 6.2089), (500, 6.2115), (2000, 6.2216)]),
        *((fh.SOPC(n), r, 0.002) for n, r in [(5000, 6.2232), (10_000, 6.2257)]),
        *((fh.OPC(n), r, 0.002) for n, r in [(500, 6.2066), (2000, 6.2101), (10_000, 6.2129)]),
        *((fh.SOOP(n), r, 0.005) for n, r in [(500, 6.2022), (2000, 6.2114), (5000, 6.2191)]),
    ],
    ids=lambda value: f"{value.label}-{value.budget}" if isinstance(value, fh.Method) else "",
)
def test_returns_on_the_pendulum_are_those_of_an_independent_prototype(method, expected, tolerance):
    assert fh.simulate(PENDULUM, method).discounted_return == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("budget", [3000, 5000, 10_000])
def test_sopc_swings_the_deadzone_pendulum_up_and_holds_it(budget):
    episode = fh.simulate(fh.models.deadzone_pendulum(), fh.SOPC(budget))
    assert 6.262 < episode.discounted_return < 6.274
    assert np.abs(episode.states[-15:, 2]).max() < 0.5


def test_ties_go_to_the_middle_child():
    plan = fh.SOPC(10_000).build(integrator(discount=0.9)).plan([1])
    assert -1.1 < plan.value <= -1


@pytest.mark.parametrize("problem", [PENDULUM, fh.models.path_vehicle()], ids=["plain", "preview"])
@pytest.mark.parametrize(("budget", "threads"), [(50, 2), (4000, 2), (60_000, 2), (60_000, 3)])
def test_threads_change_nothing(problem, budget, threads, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: threads)
    alone, together = (fh.SOPC(budget, threads=count).build(problem) for count in (1, threads))
    for step in range(3):
        one, other = (c.plan(problem.start + 0.1 * step, step=step) for c in (alone, together))
        np.testing.assert_array_equal(one.inputs, other.inputs)
        np.testing.assert_array_equal(alone.boxes["value"], together.boxes["value"])


@pytest.mark.parametrize("kind", [fh.SOPC, fh.SOOP, fh.OPC, fh.LP, fh.OPD])
def test_a_cost_past_its_range_is_reported_and_scored_unclipped(kind):
    problem = integrator(cost_range=(0, 1), start=[5], steps=1)
    with pytest.warns(RuntimeWarning, match="cost_range"):
        assert fh.simulate(problem, kind(200)).discounted_return == -25


@pytest.mark.parametrize("kind", [fh.OPC, fh.LP, fh.OPD])
def test_planners_with_bounds_say_what_they_need(kind):
    with pytest.raises(fh.Unsupported, match="cost_range"):
        kind().build(integrator())
    with pytest.raises(fh.Unsupported, match=r"discount=0\.95"):
        kind().build(integrator(cost_range=(0, 9), discount=1))


@pytest.mark.parametrize(("lipschitz", "expected"), [(0.7, 6.161), (0.9, 6.161), (2, 6.133)])
def test_lp_returns_what_hrens_own_program_does_on_the_pendulum(lipschitz, expected):
    episode = fh.simulate(PENDULUM, fh.LP(2000, lipschitz))
    assert episode.discounted_return == pytest.approx(expected, abs=0.001)


def test_an_unknown_tie_rule_is_named():
    with pytest.raises(ValueError, match=r"ties must be one of .*'first'"):
        fh.OPC(ties="last")


def test_sopc_is_sound_at_discount_one():
    episode = fh.simulate(integrator(discount=1, steps=10), fh.SOPC())
    assert -1.3 < episode.discounted_return <= -1


@pytest.mark.parametrize("kind", [fh.SOPC, fh.SOOP, fh.OPC, fh.LP, fh.OPD, fh.RefinedSOPC])
def test_a_huge_budget_is_refused_with_its_memory(kind):
    with pytest.raises(ValueError, match="GiB"):
        kind(10**12).build(PENDULUM)


@pytest.mark.parametrize(
    "settings",
    [{"splits": 4}, {"splits": 1}, {"budget": 2}, {"budget": 1.5}, {"epsilon": 0}, {"threads": 0}],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        fh.SOPC(**settings)
