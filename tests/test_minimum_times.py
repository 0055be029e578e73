"""Minimum on and off times: no method plans an early switch, and no loop applies one."""

import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from on_off_problems import dynamic_programme, locked_by_hand, shortest_runs, timed_problem

import fairhorizon as fh
from fairhorizon.baselines.nmpc.back_ends.bonmin import Bonmin
from fairhorizon.cli import lookup
from fairhorizon.hashing import digest
from fairhorizon.solvers.rounding.controller import Guide, Rounding
from fairhorizon.solvers.sqp.solver import Settings
from fairhorizon.wrappers.own import as_method
from small_problems import integrator, replay

METHODS = {name: kind() for name, kind in lookup.method_classes().items()}
METHODS["held"] = fh.CEM(hold=2)
PUMP = fh.Input("pump", 0, 1, values=[0, 0.6, 1], min_on=3, min_off=4)
# Without its minimum times, it would switch at nearly every step.
TANK = integrator(
    states=[fh.State("level", span=(0, 1))],
    inputs=[PUMP],
    step=lambda x, u: 0.7 * x + 0.3 * u,
    cost=lambda x, u: (x - 0.3) ** 2,
    cost_range=(0, 1),
    discount=0.8,
    start=[0.1],
    steps=24,
)
FREE = TANK.replace(inputs=[replace(PUMP, min_on=1, min_off=1)])
CYCLE = [1, 0.6, 0.6, 0, 0, 0, 0] * 2  # what is applied for one who always wants to switch


def keeps_its_times(inputs):
    on, off = shortest_runs(inputs, off=0)
    return on >= PUMP.min_on and off >= PUMP.min_off


def best_sequence(problem, steps, before):
    """The best value, by enumeration, after the inputs `before`."""
    sequences = [s for s in product(PUMP.values, repeat=steps) if keeps_its_times([*before, *s])]
    return max(replay(problem, np.c_[list(sequence)]) for sequence in sequences)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_plans_no_early_switch(name):
    method = METHODS[name]
    controller = method.build(TANK)
    x, sent = TANK.start, [0.0]
    for step in range(TANK.steps):
        plan = controller.plan(x, step=step, previous_input=sent[-1:])
        assert plan.status.applied
        assert keeps_its_times([*sent, *plan.inputs[:, 0]])
        if method.effort and name != "held" and step < 6:
            assert plan.value == pytest.approx(replay(TANK, plan.inputs, start=x))
        sent.append(plan.inputs[0, 0])
        x, _ = TANK.transition(x, sent[-1:])
    if name != "Idle":
        assert max(shortest_runs(sent, off=0)) < np.inf  # It has been on, off and on again.


@pytest.mark.parametrize("seed", [1, 2])
def test_random_plants_are_run_nearly_as_by_dynamic_programming(seed):
    problem = timed_problem(seed)
    _, least = dynamic_programme(problem, points=2000)
    for name in ("RefinedSOPC", "NMPC", "ILQR", "ValueIteration"):
        episode = fh.simulate(problem, METHODS[name])
        assert -episode.discounted_return == pytest.approx(least, rel=0.005), name
        assert (episode.violation, episode.failures) == (0, 0)


@pytest.mark.parametrize("form", ["product", "age"])
def test_a_lock_that_is_written_with_states_is_planned_as_well(form):
    # A slow room: the relaxed iLQR never leaves "off", and nearly any local change breaks the lock.
    room = TANK.replace(
        inputs=[replace(PUMP, values=[0, 1], min_on=5)],
        step=lambda x, u: 0.94 * x + 0.06 * u,
        cost=lambda x, u: (x - 0.55) ** 2 + 0.001 * u,
        discount=0.9,
        start=[0.45],
        steps=40,
    )
    _, least = dynamic_programme(room, points=2000)
    by_hand = locked_by_hand(room, form)
    for method, seed in [*product([fh.ILQR(10_000)], range(5)), (fh.NMPC(), 0)]:
        episode = fh.simulate(by_hand, method, seed=seed)
        assert -episode.discounted_return == pytest.approx(least, rel=0.02)
        assert set(episode.statuses) == {"ok"}


def test_a_rounded_plan_is_unconverged_if_its_search_is_cut_short_too():
    stalled = fh.Plan(np.full((10, 1), 0.3), status=fh.Status.UNCONVERGED)
    guide = Guide(as_method(lambda x: stalled).build(TANK.relaxed), share=0.5)
    controller = Rounding(TANK, [guide], horizon=10, discount=0.8)
    assert controller.plan(TANK.start).status == "ok"
    controller.reset()
    controller.deadline = 1e-9
    assert controller.plan(TANK.start).status == "unconverged"


@pytest.mark.parametrize("name", ["RefinedSOPC", "ILQR", "CEM"])
def test_a_default_horizon_holds_a_whole_cycle(name):
    slow = TANK.replace(inputs=[replace(PUMP, min_on=25, min_off=15)])
    assert len(METHODS[name].build(slow).plan(slow.start).inputs) >= 40


@pytest.mark.parametrize(("before", "locked"), [([0], 0), ([1], 2), ([1, 1, 1, 0, 0], 2)])
def test_bonmin_alone_meets_enumeration_up_to_the_end(before, locked):
    # Its best plans switch just before the end, where a run may be cut short.
    problem = TANK.replace(finite=True, steps=6)
    controller = Bonmin(problem, Settings(8, 0.8))
    plan = controller.plan(problem.start, previous_input=before[-1:], locked=[locked])
    assert keeps_its_times([*before, *plan.inputs[:, 0].round(6)])
    assert replay(TANK, plan.inputs) == pytest.approx(best_sequence(TANK, 6, before))


def test_hindsight_meets_enumeration():
    episode = fh.simulate(TANK.replace(steps=8), fh.Hindsight(rounds=1))
    assert episode.discounted_return == pytest.approx(best_sequence(TANK, 8, []))


def test_the_loop_puts_off_an_early_switch_and_tells_a_controller_of_the_lock():
    told = []

    def controller(x, previous_input, **context):
        told.append(context["locked"][0])
        return 1.0 * (previous_input == 0)

    assert fh.simulate(TANK, controller, steps=14).inputs.ravel().tolist() == CYCLE
    assert told[-14:] == [0, 2, 1, 0, 3, 2, 1] * 2


def test_a_locked_input_may_change_between_its_values_that_are_on():
    answers = [1, 0, 1, 0]
    episode = fh.simulate(TANK, lambda x, step: answers[step], steps=4)
    assert episode.inputs.ravel().tolist() == [1, 0.6, 1, 0]


def test_a_true_plant_keeps_times_that_the_model_lacks():
    two = TANK.replace(inputs=[replace(PUMP, values=[0, 1])], step=lambda x, u: u)
    episode = fh.simulate(FREE, lambda x: 1 - x, start=[0], steps=14, plant=two)
    assert episode.states[1:, 0].tolist() == [1, 1, 1, 0, 0, 0, 0] * 2


def test_a_model_s_times_and_the_problem_s_both_hold_in_a_plan():
    assert keeps_its_times(fh.simulate(FREE, fh.OnModel(fh.SOPC(), TANK)).inputs)
    plan = fh.OnModel(fh.SOPC(), FREE).build(TANK).plan([0.9], previous_input=[1])
    assert keeps_its_times([1, *plan.inputs[:, 0]])


def test_a_delay_and_an_estimator_change_nothing_of_the_locks():
    late = TANK.replace(delay=2, outputs=lambda x: x)
    start = late.start * 0.7**2  # where the first input arrives
    expected = fh.simulate(TANK, fh.SOPC(), start=start).inputs
    np.testing.assert_array_equal(fh.simulate(late, fh.SOPC()).inputs, expected)


def test_a_controller_counts_over_skipped_steps_and_through_a_pickle():
    controller = as_method(lambda x, locked: locked / 10).build(TANK)
    calls = [(0, 0), (1, 1), (1, 1), (4, 1), (7, 0), (9, 0), (0, 0)]  # step, previous input
    plans = [controller.plan([0], step=step, previous_input=[u]) for step, u in calls]
    assert [10 * plan.inputs.item() for plan in plans] == [0, 2, 2, 0, 3, 1, 0]

    controller = fh.SOPC().build(TANK)
    controller.plan([0.9], step=1, previous_input=[1])
    controller.plan([0.9], step=2, previous_input=[1])
    copy = pickle.loads(pickle.dumps(controller))
    assert copy.plan([0.9], step=3, previous_input=[1]).inputs[0, 0] == 0
    copy.reset()
    assert copy.plan([0.9], step=3, previous_input=[1]).inputs[0, 0] == 0.6


@pytest.mark.parametrize("counts", [True, False])
def test_a_caller_who_gives_no_previous_input_gets_no_early_switch(counts):
    controller, x, inputs = fh.SOPC().build(TANK), TANK.start, []
    for step in range(TANK.steps):
        inputs.append(controller.plan(x, step=step * counts).inputs[0])
        x, _ = TANK.transition(x, inputs[-1])
    assert keeps_its_times(np.ravel(inputs))
    assert 0 < np.count_nonzero(inputs) < TANK.steps


def test_rollouts_apply_what_the_loop_would_and_need_the_lock():
    rollouts = fh.Rollouts(TANK, 7, inputs=True, gradients=True)
    wanted = np.array([0, 0, 1, 1, 1, 1, 0.0]).reshape(1, 7, 1)
    found = rollouts(TANK.start, wanted, previous_input=[1], locked=[1])
    assert found.inputs.ravel().tolist() == [0.6, 0, 0, 0, 0, 1, 0.6]
    assert found.values[0] == pytest.approx(replay(TANK, found.inputs[0]))
    with pytest.raises(ValueError, match=r"'pump' has a min_on .* locked="):
        rollouts(TANK.start, wanted)
    with pytest.raises(ValueError, match="whole steps"):
        rollouts(TANK.start, wanted, locked=[0.5])


def test_gymnasium_shows_the_lock_and_keeps_it():
    environment = fh.gym.Environment(TANK)
    assert environment.observation_names == ("level", "pump(k-1)", "pump locked")
    seen = [environment.reset(seed=0)[0]]
    for _ in range(7):
        seen.append(environment.step(1.0 * (seen[-1][1:2] == 0))[0])
    assert np.array(seen)[1:, 1:].T.tolist() == [CYCLE[:7], [2, 1, 0, 3, 2, 1, 0]]

    scaled, shown = fh.gym.Environment(TANK, training=True), []
    agent = scaled.method(lambda o: shown.append(o[2]) or -np.sign(o[1:2]), training_seconds=0)
    assert fh.simulate(TANK, agent, steps=14).inputs.ravel().tolist() == CYCLE
    np.testing.assert_allclose(shown[-7:], np.array([0, 2, 1, 0, 3, 2, 1]) / 1.5 - 1, atol=1e-6)


def test_blocks_of_unequal_length_are_refused_and_not_tuned():
    with pytest.raises(fh.Unsupported, match="min_on and min_off"):
        fh.CEM(hold=(1, 2)).build(TANK)
    assert fh.CEM().tunable(TANK.replace(steps=100))["hold"] == [2, 4, 8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_on": 2}, "give input 'u' values"),
        ({"values": [-1, 0, 1], "min_off": 2}, "must be 0, not -1"),
        ({"values": [0, 1], "min_on": 0}, "min_on of input 'u' must be at least 1"),
        ({"values": [0, 1], "min_off": 2.5}, "min_off of input 'u' must be a whole number"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fh.Input("u", -1, 1, **arguments)


def test_they_are_hashed_only_where_they_are_given():
    assert digest(fh.Input("u", 0, 1, values=[0, 1])) == "ec560a22094560ba2d7e55be6a230c11"
    assert TANK != FREE
    assert TANK.replace(inputs=[replace(PUMP, min_on=4, min_off=3)]) != TANK
