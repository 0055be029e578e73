import itertools
from types import SimpleNamespace

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fairhorizon as fh
from fairhorizon.loop import closed_loop
from fairhorizon.loop import episode as loop
from small_problems import built_in, integrator


class Scripted(fh.Controller):
    def __init__(self, problem, plans):
        super().__init__(problem)
        self.plans, self.seen, self.seeds = plans, [], []

    def reset(self, seed=0):
        self.seeds.append(seed)

    def solve(self, now):
        self.seen.append((now.step, now.state[0], now.previous_input[0], self.deadline))
        return self.plans[now.step]


def plan(*inputs, status="ok"):
    return fh.Plan(np.array(inputs, dtype=float)[:, None], status=fh.Status(status), model_calls=7)


def test_an_episode_by_hand():
    episode = fh.simulate(integrator(), lambda x: -x / 2, start=[2], steps=3)
    assert episode.states.tolist() == [[2], [1], [0.5], [0.25]]
    assert episode.inputs.tolist() == [[-1], [-0.5], [-0.25]]
    assert episode.rewards.tolist() == [-4, -1, -0.25]
    assert (episode.discounted_return, episode.undiscounted_return) == (-4.5625, -5.25)
    assert episode.statuses.tolist() == ["ok"] * 3
    assert (episode.violation, episode.failures, episode.terminated) == (0, 0, False)
    assert (episode.seconds > 0).all()


@pytest.mark.parametrize("name", fh.models.CATALOGUE)
def test_the_loop_steps_as_transition_does(name):
    problem = built_in(name)
    random = np.random.default_rng(0)
    episode = fh.simulate(problem, lambda x: random.uniform(problem.low, problem.high), steps=5)
    previous = problem.rest
    for k, u in enumerate(episode.inputs):
        state, reward = problem.transition(episode.states[k], u, step=k, previous_input=previous)
        assert_allclose([*episode.states[k + 1], episode.rewards[k]], [*state, reward], rtol=1e-13)
        previous = u


def test_the_loop_owns_the_step_and_the_applied_input():
    problem = integrator(inputs=[fh.Input("u", -1, 1, max_change=0.75)], steps=3)
    controller = Scripted(problem, [plan(5)] * 3)
    episode = loop.run_episode(problem, controller, seed=3)
    assert len(controller.seeds) == 1
    assert controller.seen == [(0, 1, 0, None), (1, 1.75, 0.75, None), (2, 2.75, 1, None)]
    assert episode.model_calls.tolist() == [7] * 3


def test_the_bounds_are_the_problems_and_not_those_that_the_controller_was_built_on():
    controller = Scripted(integrator(inputs=[fh.Input("u", -9, 9)]), [plan(5)])
    assert loop.run_episode(integrator(), controller, steps=1).inputs.tolist() == [[1]]


def test_the_last_good_plan_carries_on_and_then_rest():
    problem = integrator(inputs=[fh.Input("u", -1, 1, rest=-1)], steps=7)
    plans = [
        plan(0.9, status="failed"),
        plan(0.1, 0.2, 0.3, status="unconverged"),
        plan(0.9, np.nan),
        plan(0.9, status="late"),
        plan(np.inf),
        plan(0.4, 0.5, status="infeasible"),
        plan(0.6),
    ]
    episode = loop.run_episode(problem, Scripted(problem, plans))
    assert episode.inputs.ravel().tolist() == [-1, 0.1, 0.2, 0.3, -1, 0.4, 0.6]
    assert " ".join(episode.statuses) == "failed unconverged failed late failed infeasible ok"
    assert episode.failures == 4


def test_an_answer_after_the_deadline_is_late(monkeypatch):
    readings = itertools.accumulate([0, 1, 0, 3, 0, 2])
    monkeypatch.setattr(closed_loop, "time", SimpleNamespace(perf_counter=lambda: next(readings)))
    problem = integrator(steps=3)
    controller = Scripted(problem, [plan(0.1, 0.2), plan(0.9), plan(0.3)])
    episode = loop.run_episode(problem, controller, deadline=2)
    assert episode.statuses.tolist() == ["ok", "late", "ok"]
    assert episode.inputs.ravel().tolist() == [0.1, 0.2, 0.3]
    assert episode.seconds.tolist() == [1, 3, 2]
    assert (controller.seen[0][-1], controller.deadline) == (2, None)


def test_termination_keeps_its_own_step_and_ends_the_episode():
    episode = fh.simulate(integrator(terminated=lambda x, u: x >= 2), lambda x: 1)
    assert episode.rewards.tolist() == [-1, -4]
    assert (len(episode.states), episode.terminated) == (3, True)


def test_violations_cover_the_start_the_last_state_and_the_inputs():
    limited = integrator(states=[fh.State("x", limits=(None, 1))], steps=2)
    falling = fh.simulate(limited, lambda x: -0.25, start=[2])
    assert (falling.violation, falling.violations.tolist()) == (1, [0.75, 0.5])
    assert fh.simulate(limited, lambda x: 1).violation == 2
    assert fh.simulate(integrator(constraints=lambda x, u: u - 0.25), lambda x: 1).violation == 0.75


def test_each_named_constraint_has_its_excess_and_the_largest_share_is_summed():
    problem = integrator(
        states=[fh.State("x", limits=(None, 2), span=(0, 4))],
        constraints=lambda x, u: {"push": 1000 * (u - 0.5), "comfort": x - 1},
        penalties={"comfort": 3},
    )
    episode = fh.simulate(problem, lambda x, step: [1, 1, 0, -1][step])
    excesses = dict(zip(problem.stage.names, episode.excesses.T.tolist(), strict=True))
    assert excesses == {"x": [0, 1, 1, 0], "push": [500, 500, 0, 0], "comfort": [1, 2, 2, 1]}
    assert episode.violations.tolist() == [500, 500, 1, 0]
    over, push = 1 / problem.scales.constraints["x"], 500 / problem.scales.constraints["push"]
    assert episode.total_violation == pytest.approx(push + max(push, over) + over)
    assert episode.rewards.tolist() == [-1, -4 - 3, -9 - 6, -9 - 6]


def test_a_failure_counts_for_its_own_step_and_for_those_that_it_cuts_off():
    problem = integrator(failed=lambda x, u: x >= 2, steps=10)
    early, safe = fh.simulate(problem, lambda x: 1), fh.simulate(problem, fh.Idle())
    assert (early.failed, early.terminated, early.excesses.tolist()) == (True, True, [[0], [1]])
    assert (early.total_violation, safe.total_violation, safe.failed) == (9, 0, False)


def test_an_excess_within_rounding_is_none_and_no_constraints_give_no_columns():
    limited = integrator(states=[fh.State("x", limits=(None, 1))])
    assert fh.simulate(limited, lambda x: 1e-12).total_violation == 0
    assert fh.simulate(integrator(), fh.Idle()).excesses.shape == (4, 0)


def test_a_start_that_is_a_turn_on_is_the_same_start():
    problem = integrator(states=[fh.State("x", periodic=(-2, 2))])
    plant = fh.Plant(problem, process_noise=0.1)
    here, turned = (fh.simulate(problem, fh.Idle(), start=[x], plant=plant) for x in (1, 5))
    assert here.states.tolist() == turned.states.tolist()


def test_a_moving_constraint_is_judged_at_the_step_of_its_state():
    ceiling = {"top": fh.Signal([1, 2, 0.5, 9], preview=False)}
    problem = integrator(constraints=lambda x, u, p: x - p["top"], parameters=ceiling)
    assert fh.simulate(problem, fh.Idle()).violations.tolist() == [0, 0.5, 0, 0]


def test_a_constraint_that_is_nan_counts_as_broken():
    problem = integrator(constraints=lambda x, u: ca.sqrt(x) - 9)
    assert fh.simulate(problem, lambda x: -1).violation == np.inf


@pytest.mark.parametrize(
    "changes",
    [
        {"step": lambda x, u: x + 0.5 * (u - ca.sqrt(x))},
        {"step": lambda x, u: 1.5 * x, "discount": 0.01},
        {"cost": lambda x, u: ca.log(x)},
    ],
)
def test_a_plant_that_blows_up_scores_minus_infinity(changes):
    episode = fh.simulate(integrator(**changes), lambda x: -1, steps=2000)
    assert episode.diverged
    assert episode.discounted_return == episode.undiscounted_return == -np.inf
    assert np.isfinite(episode.rewards[:-1]).all()
    assert episode.violation == 0


def test_a_controller_cannot_alter_the_record():
    def meddling(x, previous_input):
        x[:] = previous_input[:] = 99
        return 0

    assert fh.simulate(integrator(), meddling).states.ravel().tolist() == [1] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": [1, 2]}, "start has 2 values"),
        ({"start": [np.nan]}, "start must hold finite"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": 10**12}, "GiB"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"plant": "tank"}, "a plant must be"),
    ],
)
def test_mistakes_are_refused_before_building(arguments, message):
    method = SimpleNamespace(build=lambda problem: pytest.fail("it was built"))
    with pytest.raises((ValueError, TypeError), match=message):
        fh.simulate(integrator(), method, **arguments)


def test_a_start_where_the_plant_is_undefined_is_named():
    problem = integrator(step=None, ode=lambda x, u: u / x, dt=0.1, substeps=1, start=[0])
    with pytest.warns(UserWarning, match=r"not finite at the start \[0.0\]"):
        assert fh.simulate(problem, fh.Idle()).diverged
