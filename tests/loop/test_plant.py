import pickle
import re
import warnings

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fairhorizon as fh
from fairhorizon.models.integrators import RungeKutta
from small_problems import integrator, slide

LAGGING = integrator(
    states=[fh.State("lag"), fh.State("x")],
    step=lambda x, u: [u, x[1] + x[0]],
    cost=lambda x, u: x[1] ** 2,
    start=[0.5, 0],
)


def stiff(**changes):
    return slide(**{"ode": lambda x, u: [x[1], 1000 * (u - x[1])], **changes})


def test_the_plant_moves_and_scores_but_its_parameters_stay_hidden():
    model = integrator(step=lambda x, u, p: x + p["gain"] * u, parameters={"gain": 1})
    plant = model.replace(parameters={"gain": 3}, cost=lambda x, u: x)
    episode = fh.simulate(model, lambda x, parameters: parameters["gain"] / 4, plant=plant, steps=2)
    assert episode.inputs.ravel().tolist() == [0.25, 0.25]
    assert episode.rewards.tolist() == [-1, -1.75]


def test_the_plant_keeps_its_own_input_bounds():
    weak = integrator(inputs=[fh.Input("u", -0.5, 0.5)])
    assert fh.simulate(integrator(), lambda x: 1, plant=weak).states[-1] == 3


def test_states_are_matched_by_name_and_the_rest_are_hidden():
    episode = fh.simulate(integrator(), lambda x: -x / 4, plant=LAGGING, start=[2], steps=2)
    assert episode.plant_states.tolist() == [[0.5, 2], [-0.5, 2.5], [-0.625, 2]]
    assert episode.states.ravel().tolist() == [2, 2.5, 2]
    whole = fh.simulate(integrator(), fh.Idle(), plant=LAGGING, start=[3, 4])
    assert whole.plant_states[0].tolist() == [3, 4]


def test_observe_and_embed_translate_between_coordinates():
    model = integrator(states=[fh.State("total")])
    plant = fh.Plant(LAGGING, observe=lambda x: x[0] + x[1], embed=lambda x: [0, x])
    episode = fh.simulate(model, lambda x: 1, plant=pickle.loads(pickle.dumps(plant)), steps=2)
    assert episode.states.ravel().tolist() == [1, 2, 3]
    unplaced = fh.Plant(LAGGING, observe=lambda x: x[0] + x[1])
    assert fh.simulate(model, fh.Idle(), plant=unplaced, start=[0.5]).states[0] == 0.5
    with pytest.raises(ValueError, match="embed="):
        fh.simulate(model, fh.Idle(), plant=unplaced)


def test_a_delayed_input_arrives_later():
    plant = fh.Plant(integrator(), delay=2)
    episode = fh.simulate(integrator(), lambda x, step: (step + 1) / 4, plant=plant)
    assert episode.inputs.ravel().tolist() == [0.25, 0.5, 0.75, 1]
    assert episode.states.ravel().tolist() == [1, 1, 1, 1.25, 1.75]


def test_noise_has_its_size_and_is_the_same_for_every_method():
    plant = fh.Plant(integrator(), process_noise=0.1, measurement_noise=[2])

    def noises(u, seed):
        seen = []
        run = fh.simulate(
            integrator(), lambda x: seen.append(x[0]) or u, plant=plant, seed=seed, steps=1000
        )
        states = run.states.ravel()
        return np.array([np.diff(states) - u, seen - states[:-1]])

    first = noises(0, seed=1)
    assert_allclose(first.std(axis=1), [0.1, 2], rtol=0.1)
    assert abs(np.corrcoef(first)[0, 1]) < 0.15
    assert_allclose(noises(1, seed=1), first, atol=1e-9)
    assert not np.allclose(noises(0, seed=2), first)


def test_process_noise_respects_the_stops():
    problem = integrator(states=[fh.State("x", saturate=(0, 1))])
    episode = fh.simulate(problem, fh.Idle(), plant=fh.Plant(problem, process_noise=5), steps=50)
    assert_array_equal([episode.states.min(), episode.states.max()], [0, 1])


@pytest.mark.filterwarnings("error")
def test_cvodes_solves_a_stiff_plant():
    episode = fh.simulate(slide(), lambda x: 1, plant=fh.Plant(stiff(), integrator="cvodes"))
    assert_allclose(episode.states[-1], [1.499, 1], rtol=1e-7)


def test_cvodes_reports_an_escape_as_divergence():
    plant = fh.Plant(slide(ode=lambda x, u: [4 * x[0] ** 2, 0]), integrator="cvodes")
    episode = fh.simulate(slide(), fh.Idle(), plant=plant)
    assert (episode.diverged, len(episode.rewards)) == (True, 3)


def test_an_adaptive_plant_sticks_where_cvodes_would_stall():
    sticky = slide(ode=lambda x, u: [x[1], u - 2 * ca.sign(x[1])], start=[0, 0.1])
    plant = fh.Plant(sticky.replace(substeps=4), integrator="cvodes")
    assert_allclose(fh.simulate(sticky, lambda x: 1, plant=plant).states[-1], [0.005, 0])
    mended = fh.Plant(fh.smooth(sticky, 1e-5), integrator="cvodes")
    assert_allclose(
        fh.simulate(sticky, lambda x: 1, plant=mended).states[-1], [0.005, 0], atol=1e-4
    )


class Euler(RungeKutta):
    name, a, b = "euler", ((),), (1,)


@pytest.mark.filterwarnings("ignore:substeps=1 is too coarse")
@pytest.mark.parametrize(("integrator", "position"), [(None, 1), ("rk4", 1.005), ("cvodes", 1.005)])
def test_a_plant_integrates_as_its_problem_does_unless_told(integrator, position):
    problem = slide(integrator=Euler(), substeps=1)
    plant = fh.Plant(problem, integrator=integrator)
    assert fh.simulate(problem, lambda x: 1, plant=plant).states[1, 0] == pytest.approx(position)


@pytest.mark.parametrize("friction", [0, 1])
def test_the_warning_judges_the_problems_own_integrator(friction):
    problem = slide(ode=lambda x, u: [x[1], u - 100 * x[0] - friction * ca.sign(x[1])])
    with warnings.catch_warnings(action="error"):
        fh.simulate(problem, fh.Idle(), steps=1)
    with pytest.warns(UserWarning, match="euler does not follow"):
        fh.simulate(problem.replace(integrator=Euler(), substeps=4), fh.Idle(), steps=1)


def test_fingerprints_cover_every_setting():
    settings = [
        {},
        {"delay": 1},
        {"process_noise": 1},
        {"measurement_noise": 1},
        {"integrator": "cvodes"},
        {"observe": lambda x: -x},
        {"observe": lambda x: -x, "embed": lambda x: -x},
    ]
    plants = [fh.Plant(slide(), **each) for each in settings]
    copies = [pickle.loads(pickle.dumps(plant)) for plant in plants]
    assert [copy.fingerprint for copy in copies] == [plant.fingerprint for plant in plants]
    assert len({plant.fingerprint for plant in plants}) == len(plants)


@pytest.mark.parametrize(
    "ode",
    [
        lambda x, u: [x[1], 1000 * (u - x[1])],
        lambda x, u: [x[1], 1000 * (u - x[1]) - ca.sign(x[0])],
        lambda x, u: [x[1], u - 1e4 * x[0]],
    ],
)
def test_the_warning_names_substeps_that_would_do(ode):
    with pytest.warns(UserWarning, match="substeps=4 is too coarse") as caught:
        fh.simulate(slide(), fh.Idle(), plant=slide(ode=ode, substeps=4))
    assert caught[0].filename == __file__
    mended = slide(
        ode=ode, substeps=int(re.search(r"Set substeps=(\d+)", str(caught[0].message))[1])
    )
    finer = mended.replace(substeps=400)
    with warnings.catch_warnings(action="error"):
        fh.simulate(mended, fh.Idle(), steps=1)
    assert_allclose(mended.transition([1, 0], [1])[0], finer.transition([1, 0], [1])[0], rtol=0.1)


@pytest.mark.filterwarnings("error")
def test_no_warning_where_substeps_are_not_the_remedy(capfd):
    fh.simulate(slide(ode=lambda x, u: [x[1], u - ca.sqrt(x[1])], substeps=4), fh.Idle(), steps=1)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fh.Plant(slide(), integrator="euler"), "'implicit' or 'cvodes'"),
        (lambda: fh.Plant(integrator(), integrator="cvodes"), "needs a problem with an ode"),
        (lambda: fh.Plant(slide(), delay=0.1), "delay must be a whole number"),
        (lambda: fh.Plant(slide(), process_noise=-1), "cannot be negative"),
        (lambda: fh.Plant(slide(), process_noise=[1, 2, 3]), "process_noise has 3"),
        (lambda: fh.Plant(slide(), measurement_noise=[1, 2, 3]), "measurement_noise has 3"),
        (lambda: fh.Plant(slide(), observe=lambda x: x[0]), "observe returns 1"),
        (lambda: fh.Plant(slide(), embed=lambda x: x), "embed goes with observe"),
        (lambda: slide(dt=0.2), "step together"),
        (lambda: slide(inputs=[fh.Input(n, 0, 1) for n in "ab"]), "must have as many"),
        (integrator, "observe="),
    ],
)
def test_a_plant_that_does_not_fit_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fh.simulate(slide(), fh.Idle(), plant=make())
