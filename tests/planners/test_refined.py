"""RefinedSOPC against its own tree, and against known optima."""

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
import oracles
from fairhorizon.solvers.size import is_large
from small_problems import built_in, integrator, replay


def continued(plan, problem, steps):
    """The tree's sample goes on at the centre of the inputs, as a box's does."""
    centre = np.tile((problem.low + problem.high) / 2, (steps - len(plan.inputs), 1))
    return np.vstack([plan.inputs, centre])


@pytest.mark.parametrize("seed", range(60))
def test_it_is_never_worse_than_its_tree(seed):
    problem, random = oracles.random_case(seed, seed % 5 > 0).problem, np.random.default_rng(seed)
    method = fh.RefinedSOPC(
        int(10 ** random.uniform(2.5, 4.3)),
        tree_share=random.uniform(0.05, 0.5),
        epsilon=random.uniform(0.2, 0.45),
        memory=seed % 4 > 0,
        derivatives=seed % 7 > 0,
    )
    controller, tree = method.build(problem), method.tree.build(problem)
    for start in random.uniform(-2, 2, (3, 2)):
        plan = controller.plan(start)
        own = continued(tree.plan(start), problem, len(plan.inputs))
        assert replay(problem, plan.inputs, start) >= replay(problem, own, start) - 1e-10
        assert plan.model_calls <= method.budget


@pytest.mark.parametrize("budget", [100, 300, 3000])
def test_it_breaks_a_limit_no_more_than_its_tree(budget):
    problem = integrator(
        states=[fh.State("x", limits=(None, 1))], cost=lambda x, u: -x, discount=0.8
    )
    method = fh.RefinedSOPC(budget)
    controller, tree = method.build(problem), method.tree.build(problem)
    for start in (-2, 0.3, 1.5, 4):
        plan = controller.plan([start])
        own = continued(tree.plan([start]), problem, len(plan.inputs))
        ours, theirs = (np.maximum(start + u.cumsum() - 1, 0).sum() for u in (plan.inputs, own))
        assert ours <= theirs + 1e-6


def test_it_reaches_the_best_known_swing_up():
    episode = fh.simulate(fh.models.rotary_pendulum(), fh.RefinedSOPC())
    assert episode.discounted_return == pytest.approx(6.235978, abs=2e-5)


@pytest.mark.parametrize("derivatives", [True, False])
def test_it_beats_a_far_larger_tree_behind_a_deadzone(derivatives):
    problem = fh.models.deadzone_pendulum()
    method = fh.RefinedSOPC(30_000, derivatives=derivatives)
    refined = np.array([fh.simulate(problem, method, seed=n).discounted_return for n in range(10)])
    # Without derivatives it is a random search, which loses with about one seed in fifteen.
    wins = (refined > fh.simulate(problem, fh.SOPC(100_000)).discounted_return).sum()
    assert wins >= (10 if derivatives else 8)


def test_it_swings_up_gymnasiums_pendulum():
    episode = fh.simulate(fh.models.gym_pendulum(), fh.RefinedSOPC(), start=[np.pi, 0], steps=100)
    assert abs(episode.states[-1, 0]) < 0.01


def test_a_small_budget_serves_a_large_plant():
    problem = fh.models.chain()
    best, idle, ours = (
        fh.simulate(problem, method) for method in (fh.NMPC(), fh.Idle(), fh.RefinedSOPC(10_000))
    )
    gap = best.discounted_return - idle.discounted_return
    assert ours.discounted_return > best.discounted_return - 0.002 * gap
    assert ours.total_violation < 1e-5


def test_a_plant_is_large_by_its_variables_or_by_the_work_of_its_step():
    pendulum = fh.models.rotary_pendulum()
    delay_line = integrator(
        states=[fh.State(f"x{i}") for i in range(30)],
        step=lambda x, u: [*(x[i] for i in range(1, 30)), u],
        cost=lambda x, u: x[0] ** 2,
        start=np.ones(30),
    )
    assert not is_large(pendulum)
    assert not is_large(pendulum.replace(substeps=30))
    assert is_large(fh.models.two_link_arm())
    assert is_large(fh.models.van_der_pol())
    assert is_large(delay_line)


@pytest.mark.parametrize("plant", ["chain", "cart-pole", "deadzone-pendulum"])
@pytest.mark.parametrize("budget", [100, 700, 3000, 9000, 40_000])
def test_the_sqp_keeps_to_the_budget_and_reports_a_true_value(plant, budget):
    problem = built_in(plant)
    controller, x = fh.RefinedSOPC(budget).build(problem), problem.start
    for _ in range(3):
        plan = controller.plan(x)
        assert plan.model_calls <= budget
        assert plan.value == pytest.approx(replay(problem, plan.inputs, x), rel=1e-9)
        x, _ = problem.transition(x, plan.inputs[0])


def test_its_tree_costs_nothing_among_narrow_gates():
    def passed(seed, **settings):
        gates = fh.Signal(np.random.default_rng(seed).uniform(-0.5, 0.5, 40))
        problem = integrator(
            states=[fh.State("x", span=(-0.5, 0.5))],
            cost=lambda x, u, p: ca.fabs(x + u - p["gate"]) > 0.05,
            parameters={"gate": gates},
            discount=0.8,
            start=[0],
            steps=12,
        )
        return np.mean(fh.simulate(problem, fh.RefinedSOPC(**settings), seed=seed).rewards == 0)

    with_tree = np.mean([passed(seed) for seed in range(8)])
    assert with_tree > 0.95
    assert with_tree > np.mean([passed(seed, tree_share=0) for seed in range(8)]) - 0.02


def test_a_large_plant_with_a_deadzone_gets_the_whole_budget():
    problem = integrator(
        states=[fh.State(f"x{i}", span=(-1, 1)) for i in range(17)],
        step=lambda x, u: [x[0] + 0.1 * fh.models.deadzone(u, 0.6), 0.5 * (x[1:] + x[:-1])],
        cost=lambda x, u: ca.sumsqr(x) + u**2,
        discount=0.9,
        start=np.ones(17),
        steps=40,
    )
    assert is_large(problem)
    episode = fh.simulate(problem, fh.RefinedSOPC(8000))
    assert 0.8 * 8000 < episode.model_calls.min() <= episode.model_calls.max() <= 8000
    assert abs(episode.states[-1, 0]) < 0.5  # Nearer than that, a push hardly pays.
