"""What was scored is what comes back: simulated, loaded, pickled in mid-episode, or exported."""

import pickle
from itertools import islice

import casadi as ca
import exported
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fairhorizon as fh
from fairhorizon.estimators.choice import observer_for
from fairhorizon.loop.closed_loop import Feedback, closed_loop
from fairhorizon.loop.plants.plant import as_plant
from fairhorizon.loop.plants.simulation import Simulation

pytestmark = pytest.mark.timeout(600, method="thread")
STEPS = 8


def random_case(seed, *, sensed):
    """A plant with a cubic drag, so that the last of its starts is stiff and its own is not."""
    random = np.random.default_rng(seed)
    drag, coupling, width = random.uniform([0.5, -1, 0.05], [2, 1, 0.2])
    goal = fh.Signal(random.uniform(-0.5, 0.5, STEPS), preview=False)

    def ode(x, u):
        felt = fh.models.deadzone(u, width) if sensed else u
        return [x[1] - 0.2 * x[0], felt + coupling * ca.tanh(x[0]) - drag * x[1] ** 3]

    problem = fh.Problem(
        states=[fh.State("position", limits=(-40, 40)), fh.State("speed")],
        inputs=[fh.Input("force", -1, 1, change_cost=random.uniform(0, 0.1))],
        ode=ode,
        dt=0.1,
        cost=lambda x, u, p: (x[0] - p["goal"]) ** 2 + 0.1 * x[1] ** 2 + 0.1 * u**2,
        parameters={"goal": goal},
        outputs=(lambda x: x) if sensed else None,
        discount=0.9,
        start=[0.1, 0],
        steps=STEPS,
    )
    starts = [random.uniform(-0.3, 0.3, 2), [0, random.uniform(10, 14)]]
    plant = fh.Plant(problem, process_noise=0.01, measurement_noise=0.01, delay=1)
    return problem, starts, plant if sensed else None


def inputs_with_a_pickle_midway(problem, method, start, seed, plant):
    model = method.model_for(problem)
    simulation = Simulation(model, plant, start, seed)
    observer = observer_for(model, None, as_plant(plant, model).conditions(model))
    loop = Feedback(model, method.build(problem), observer=observer), simulation
    loop[0].reset(simulation.method_seed)
    list(islice(closed_loop(*loop), 3))
    loop = pickle.loads(pickle.dumps(loop))
    list(islice(closed_loop(*loop), STEPS - 3))
    return loop[0].inputs


@pytest.mark.parametrize(("seed", "sensed"), [(0, False), (1, True), (2, False)])
def test_a_study_its_loaded_method_and_a_pickle_give_one_episode(seed, sensed, tmp_path):
    problem, starts, plant = random_case(seed, sensed=sensed)
    methods = {
        "NMPC": fh.NMPC(horizon=6, restarts=1),
        "CEM": fh.CEM(600, horizon=6),
        "backed off": fh.OnModel(fh.NMPC(horizon=6), problem.tightened({"force": 0.1})),
    }
    if sensed:
        methods["compensated"] = fh.Compensated(fh.CEM(600, horizon=6))
    study = fh.Study(problem, methods, starts=starts, seeds=[seed], plant=plant)
    assert study.problem.integration != problem.model.integration
    results = study.run(tmp_path, workers=1)
    loaded = fh.Results.load(tmp_path)

    problem, _, plant = random_case(seed, sensed=sensed)  # as another program would write it
    for label in methods:
        for number, start in enumerate(starts):
            scored = results.episode(label, start=number)
            assert not scored.failures
            for method in (results.method(label), loaded.method(label)):
                again = fh.simulate(problem, method, start=start, seed=seed, plant=plant)
                assert_array_equal(again.states, scored.states)
                assert_array_equal(again.inputs, scored.inputs)
            resumed = inputs_with_a_pickle_midway(problem, method, start, seed, plant)
            assert_array_equal(resumed, scored.inputs)
        # The stiff start decides the integration, so there even the plain method must agree.
        plain = fh.simulate(problem, methods[label], start=starts[-1], seed=seed, plant=plant)
        assert_array_equal(plain.states, scored.states)


@pytest.mark.parametrize("seed", [0, 2])
def test_an_export_of_a_loaded_method_repeats_the_scored_inputs(seed, tmp_path):
    problem, starts, _ = random_case(seed, sensed=False)
    methods = {
        "NMPC": fh.NMPC(horizon=6),
        "backed off": fh.OnModel(fh.NMPC(horizon=6), problem.tightened({"force": 0.1})),
    }
    fh.Study(problem, methods, starts=starts).run(tmp_path / "study", workers=1)
    loaded = fh.Results.load(tmp_path / "study")
    for label in methods:
        folder = fh.export(loaded.method(label), problem, tmp_path / label)
        program = exported.build(folder, exported.GCC, "-O1")
        for number in range(len(starts)):
            scored, previous = loaded.episode(label, start=number), problem.rest
            with exported.Running(program, problem) as running:
                for x, u, status in zip(
                    scored.states, scored.inputs, scored.statuses, strict=False
                ):
                    found, found_status = running.plan(x, previous)
                    assert found_status == status
                    assert_allclose(found, u, atol=1e-6)
                    previous = u


def test_a_scored_integration_outlives_a_change_that_leaves_the_ode_alone():
    problem, starts, _ = random_case(1, sensed=True)
    study = fh.Study(problem, {"it": fh.Compensated(fh.Idle())}, starts=starts)
    method, scored = study.run().method("it"), study.problem.integration
    for change in ({"name": "mark 2"}, {"steps": 20}, {"outputs": None}, {"start": [0, 0.1]}):
        assert method.build(problem.replace(**change)).problem.integration == scored
    assert method.method.build(fh.Compensated.model(problem)).problem.integration == scored
    other = problem.replace(ode=lambda x, u: [x[1], fh.models.deadzone(u, 0.1)])
    assert method.build(other).problem.substeps == 4
