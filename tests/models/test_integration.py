"""With no substeps given, the model and the scored plant follow the ode wherever it goes."""

import pickle

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import fairhorizon as fh

pytestmark = pytest.mark.filterwarnings("error")


def reaction(**changes):
    """Second order, so it is stiff only at a high concentration."""
    given = {
        "states": [fh.State("c")],
        "inputs": [fh.Input("feed", 0, 1)],
        "ode": lambda x, u: u - 15 * x**2,
        "dt": 0.1,
        "cost": lambda x, u: x**2,
        "discount": 0.9,
        "steps": 10,
    }
    return fh.Problem(**given | changes)


class Planner:
    effort, budget = "budget", 1

    def build(self, problem):
        return self

    def plan(self, x):
        return 0


def decayed(start):
    return start / (1 + 15 * start * 0.1 * np.arange(11))


def test_an_easy_plant_gets_four_substeps_of_rk4():
    assert (reaction().integrator.name, reaction().substeps) == ("rk4", 4)


def test_another_start_is_covered_for_the_model_too():
    problem = reaction()
    assert problem.model.covering([[0.3]], 10) is problem.model
    covered = pickle.loads(pickle.dumps(problem.model.covering([[30.0]], 10)))
    assert float(covered.equations.advance(30, 0, [])) == pytest.approx(decayed(30)[1], rel=0.05)
    assert covered.fingerprint == problem.fingerprint
    study = fh.Study(problem, [fh.Idle()], starts=[[0.1], [30]])
    assert study.problem.substeps > 4


@pytest.mark.parametrize("start", [10.0, 30.0])
def test_a_start_from_which_long_implicit_steps_overshoot_is_covered(start):
    model = reaction(ode=lambda x, u: u - 15 * x**3).model.covering([[start]], 10)
    moved = float(model.equations.advance(start, 0, []))
    assert moved == pytest.approx((start**-2 + 3) ** -0.5, abs=0.002 * start)


def test_a_step_that_no_probe_foresaw_is_still_right():
    problem = reaction()
    episode = fh.simulate(problem, fh.Idle(), start=[30], plant=fh.Plant(problem))
    assert_allclose(episode.states[:, 0], decayed(30), rtol=0.01)
    assert problem.transition([30], [0])[0] == pytest.approx(decayed(30)[1], rel=0.01)


def test_given_substeps_define_the_plant_and_are_warned_of_at_the_start_that_is_run():
    with pytest.warns(UserWarning, match="substeps=4 is too coarse"):
        episode = fh.simulate(reaction(substeps=4), fh.Idle(), start=[30])
    assert not np.isclose(episode.states[1, 0], decayed(30)[1], rtol=0.5)


def test_a_very_stiff_plant_gets_the_implicit_method_unless_another_is_named():
    problem = reaction(ode=lambda x, u: 3000 * (u - x))
    assert problem.integrator.name == "implicit"
    assert problem.substeps <= 8
    assert problem.replace(integrator="rk4").substeps > 300 / 2.79  # RK4's limit of stability


def test_stiffness_is_found_where_only_a_good_controller_goes():
    problem = reaction(
        states=[fh.State("speed", limits=(0.2, None)), fh.State("slip")],
        inputs=[fh.Input("push", -3, 3), fh.Input("steer", -1, 1)],
        ode=lambda x, u: [u[0], 80 * (u[1] - x[1] / x[0])],
        cost=lambda x, u: (x[0] - 0.3) ** 2,
        start=[9, 0],
        steps=60,
    )
    slip = float(problem.equations.advance([0.3, 0], [0, 1], [])[1])
    assert slip == pytest.approx(0.3, rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_random_plants_in_random_units_follow_radau(seed):
    random = np.random.default_rng(seed)
    units, speeds = 10 ** random.uniform(-3, 3, 3), 10 ** random.uniform(0, 3.5, 3)
    coupling, inputs = random.normal(size=(3, 3)) / 2, random.uniform(-1, 1, 10)

    def ode(x, u):
        y = x / units
        return units * speeds * (ca.tanh(ca.DM(coupling) @ y + u) - y - y**3)

    problem = reaction(
        states=[fh.State(name) for name in "abc"],
        inputs=[fh.Input("u", -1, 1)],
        ode=ode,
        cost=lambda x, u: ca.sumsqr(x / units),
        start=units * random.normal(size=3),
    )
    held = iter(inputs)
    states, rate = fh.simulate(problem, lambda _: [next(held)]).states, problem.equations.rate
    motion = np.abs(np.diff(states, axis=0)).max(axis=0)
    for x, u, following in zip(states, inputs, states[1:], strict=False):
        true = solve_ivp(
            lambda _, y, u=u: rate(y, u, []).full()[:, 0],
            (0, 0.1),
            x,
            "Radau",
            atol=1e-6 * units,
            rtol=1e-5,
        )
        assert_allclose(following / motion, true.y[:, -1] / motion, atol=0.01)


def test_an_unstable_first_guess_does_not_hide_the_inputs_that_would_show_it():
    problem = reaction(
        states=[fh.State("c", limits=(-1, 3))],
        ode=lambda x, u: 200 * (fh.models.deadzone(u, 0.3) - x),
    )
    assert float(problem.equations.advance(0, 1, [])) == pytest.approx(0.7, rel=0.01)


def test_a_derived_model_keeps_the_integration_and_the_scales():
    problem = reaction(
        states=[fh.State("c", limits=(-1, 3))],
        ode=lambda x, u, p: p["rate"] * (fh.models.deadzone(u, 0.3) - x),
        parameters={"rate": 200},
    )
    assert (problem.integrator.name, problem.substeps) != ("rk4", 4)
    tightened = problem.tightened({"c": 0.9, "feed": 0.4})
    derived = [fh.Compensated.model(problem), fh.smooth(problem), tightened]
    for model in (*derived, fh.smooth(tightened), tightened.replace(parameters={"rate": 1})):
        assert model.integration == problem.model.integration
        assert_allclose(model.scales.states, problem.scales.states)
    assert_allclose(tightened.scales.inputs, [[0.4], [0.6]])


def test_a_derived_model_follows_the_scored_one_to_a_stiff_start():
    problem = reaction(states=[fh.State("c", limits=(-1, 50))])
    methods = {"derived": problem.tightened({"c": 0.5}), "apart": reaction(discount=0.8)}
    methods = {label: fh.OnModel(fh.Idle(), model) for label, model in methods.items()}
    study = fh.Study(problem, methods, starts=[[0.1], [30]])
    assert study.methods["derived"].model.integration == study.problem.integration
    for label in methods:
        moved = study.methods[label].model.equations.advance(30, 0, [])
        assert float(moved) == pytest.approx(decayed(30)[1], rel=0.05)


def test_a_derived_model_with_other_values_is_probed_again_by_a_run():
    problem = reaction(ode=lambda x, u, p: p["rate"] * (u - x), parameters={"rate": 1})
    stiffer = problem.tightened({"feed": 0.1}).replace(parameters={"rate": 300})
    model = fh.Study(stiffer, [fh.Idle()]).problem
    assert float(model.equations.advance(0, 0.5, 300)) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(("length", "when"), [(140, 100), (5000, 4321)])
def test_a_signal_that_stiffens_the_ode_for_one_late_step_is_covered(length, when):
    flow = np.where(np.arange(length) == when, 300.0, 5.0)
    problem = reaction(
        ode=lambda x, u, p: p["flow"] * (u - x), parameters={"flow": fh.Signal(flow)}, steps=140
    )
    assert float(problem.equations.advance(0, 1, 300)) == pytest.approx(1, rel=0.01)


def test_a_plant_that_stiffens_as_time_passes_is_covered_for_the_episode_that_is_run():
    problem = reaction(
        states=[fh.State("c"), fh.State("age")],
        ode=lambda x, u: [(1 + x[1] ** 2) * (u - x[0]), 1],
        cost=lambda x, u: x[0] ** 2,
    )
    assert problem.substeps == 4
    for model in (problem.replace(steps=200), fh.Study(problem, [fh.Idle()], steps=200).problem):
        assert float(model.equations.advance([0, 19], 1, [])[0]) == pytest.approx(1, rel=0.01)


def test_a_run_that_goes_where_no_probe_went_says_which_substeps_would_do():
    pushed = fh.Plant(reaction(ode=lambda x, u: 300 - 0.1 * x))
    with pytest.warns(UserWarning, match=r"went where rk4 .* Set substeps=\d+"):
        fh.simulate(reaction(), Planner(), plant=pushed)


def test_a_problem_is_a_value_and_its_model_travels_with_it(monkeypatch):
    problem = reaction(ode=lambda x, u: 200 * (u - x))
    again = reaction(ode=lambda x, u: 200 * (u - x))
    assert problem == again != reaction()
    assert len({problem, again, problem.replace(substeps=problem.substeps)}) == 2
    assert problem.model == again.model
    monkeypatch.setattr("fairhorizon.models.model.resolve", None)
    assert pickle.loads(pickle.dumps(problem)).model == problem.model
