import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import fairhorizon as fh
from small_problems import integrator, slide


@dataclass(frozen=True)
class Echo(fh.Method):
    """Its plan's value is what it was told."""

    budget: int = 10
    effort = "budget"
    anytime = True

    def build(self, problem):
        return Echoing(problem)

    def tunable(self, problem):
        return {"budget": [problem.name]}


class Echoing(fh.Controller):
    def solve(self, now):
        told = now.state.tolist(), dict(now.parameters), self.deadline
        return fh.Plan(np.array([self.problem.high]), value=told)


PROBLEM = integrator(step=lambda x, u, p: p["a"] * x + p["b"] * u, parameters={"a": 1, "b": 1})


def test_it_plans_on_the_model_and_is_scored_on_the_problem():
    model = integrator(inputs=[fh.Input("u", -1, 0.5)], cost=lambda x, u: 0)
    assert fh.simulate(PROBLEM, fh.OnModel(Echo(), model), steps=2).rewards.tolist() == [-1, -2.25]


def test_settings_are_the_inner_methods():
    method = fh.OnModel(Echo(), integrator(name="simple"))
    assert (method.effort, method.anytime, method.label) == ("budget", True, "Echo on simple")
    assert method.tunable(PROBLEM) == {"budget": ["simple"]}
    assert pickle.loads(pickle.dumps(method.replace(budget=3))).settings == {"budget": 3}


def test_the_spare_setting_shows_through_every_wrapper():
    class Own:
        horizon, restarts, effort, spare = 5, 0, "horizon", "restarts"

        def build(self, problem):
            return Echoing(problem)

    method = fh.OnModel(fh.OnModel(Own(), PROBLEM), PROBLEM).replace(restarts=3)
    assert (method.effort, method.spare) == ("horizon", "restarts")
    assert method.settings == {"horizon": 5, "restarts": 3}
    assert fh.OnModel(Echo(), PROBLEM).spare is None


def test_the_width_of_a_smoothed_model_is_one_more_setting():
    method = fh.OnModel(Echo(), fh.smooth(PROBLEM.replace(cost=lambda x, u: abs(x)), 0.1))
    assert method.label == "Echo on smoothed model"
    assert method.tunable(PROBLEM)["smoothing_width"] == fh.Range(0.01, 1.0, log=True)
    changed = method.replace(smoothing_width=2, budget=5)
    assert changed.settings == {"budget": 5, "smoothing_width": 2}
    assert changed.build(PROBLEM).plan([0]).value[1]["smoothing_width"] == 2


def test_only_parameters_given_in_the_call_replace_the_models():
    model = fh.smooth(PROBLEM.replace(parameters={"a": 9}), 0.1)
    controller = fh.OnModel(Echo(), model).build(PROBLEM)
    controller.deadline = 3
    told = controller.plan([1], parameters={"b": 5}).value
    assert told == ([1], {"a": 9, "b": 5, "smoothing_width": 0.1}, 3)
    with pytest.raises(ValueError, match="parameters has 'c'"):
        controller.plan([1], parameters={"c": 5})


def test_a_simpler_model_gets_its_own_states_and_stays_in_the_true_bounds():
    model = integrator(states=[fh.State("speed")], inputs=[fh.Input("force", -5, 5)])
    plan = fh.OnModel(Echo(), model).build(slide()).plan([1, 2])
    assert (plan.value[0], plan.inputs.tolist()) == ([2], [[1]])


def test_a_model_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        fh.OnModel(Echo(), integrator()).build(slide())
    with pytest.raises(ValueError, match="step together"):
        fh.OnModel(Echo(), slide(dt=1)).build(slide())
    with pytest.raises(TypeError, match="model must be"):
        fh.OnModel(PROBLEM, Echo())


def test_steps_are_compared_across_units_of_time():
    problem = integrator(dt=120)
    fh.OnModel(fh.Idle(), integrator(dt=2, time_unit="min")).build(problem)
    in_minutes = integrator(dt=120, time_unit="min")
    assert in_minutes.fingerprint != problem.fingerprint
    with pytest.raises(ValueError, match="has dt 120 s and the model 120 min"):
        fh.OnModel(fh.Idle(), in_minutes).build(problem)
