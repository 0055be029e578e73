import copy
import pickle

import casadi as ca
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import fairhorizon as fh
from fairhorizon.wrappers.own import as_method
from small_problems import built_in, integrator, slide


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", fh.models.CATALOGUE)
def test_every_plant_is_a_valid_environment(name):
    problem = built_in(name)
    noisy = fh.Plant(problem, process_noise=1e-3, measurement_noise=1e-3)
    for options in ({}, {"random_start": True, "plant": noisy}, {"training": True}):
        environment = fh.gym.Environment(problem, **options)
        check_env(environment, skip_render_check=True)
        assert environment.step(problem.high)[0] in environment.observation_space


def test_a_policy_in_the_environment_repeats_simulate():
    problem = fh.models.path_vehicle()
    plant = fh.Plant(problem, process_noise=0.01, measurement_noise=0.01, delay=1)

    def steer(x, step, previous_input):
        return [np.nan if step == 3 else 8 - x[3], previous_input[1] / 2 - x[2] - x[1] / 5]

    policy = fh.gym.Policy(as_method(steer).build(problem))
    total = fh.gym.episode_return(fh.gym.Environment(problem, plant=plant), policy, seed=5)
    episode = fh.simulate(problem, steer, plant=plant, seed=5)
    assert total == pytest.approx(episode.undiscounted_return, rel=1e-12)
    assert policy.statuses == episode.statuses.tolist()


def test_termination_divergence_and_a_chosen_start():
    problem = integrator(step=lambda x, u: ca.sqrt(x) + u, terminated=lambda x, u: x > 3)
    environment = fh.gym.Environment(problem)
    with pytest.raises(gymnasium.error.ResetNeeded):
        environment.step([0])
    environment.reset(options={"start": [4]})
    assert environment.step([0])[:4] == (2, -16, True, False)
    environment.reset(options={"start": [-1]})
    seen, reward, terminated, _, info = environment.step([0])
    assert (seen, terminated, info["diverged"]) == (-1, True, True)
    assert -np.inf < reward < fh.simulate(problem, fh.Idle()).undiscounted_return


@pytest.mark.parametrize(
    ("make", "x", "u", "following", "reward"),
    [
        (fh.models.gym_pendulum, [1, 0], 2, [1.04655516, 0.93110324], -1.004),
        (fh.models.mountain_car, [-0.5, 0], 1, [-0.49867684, 0.00132316], -0.1),
    ],
)
def test_known_steps(make, x, u, following, reward):
    assert_allclose(np.hstack(make().transition(x, [u])), [*following, reward], atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("name", "make", "to_state"),
    [
        ("Pendulum-v1", fh.models.gym_pendulum, fh.gym.pendulum_state),
        ("MountainCarContinuous-v0", fh.models.mountain_car, np.asarray),
    ],
)
def test_models_step_as_gymnasium_does(name, make, to_state):
    problem, real = make(), gymnasium.make(name).unwrapped
    random, ends = np.random.default_rng(0), []
    for _ in range(500):
        real.state = x = random.uniform(*np.array([s.region for s in problem.states]).T)
        u = random.uniform(problem.low, problem.high)
        state, reward = problem.transition(x, u)
        ends.append(bool(problem.equations.terminated(x, u, [])))
        observation, earned, terminated, _, _ = real.step(u)
        assert_allclose([*state, reward], [*to_state(observation), earned], atol=1e-6)
        assert ends[-1] == terminated
    assert any(ends) == bool(problem.terminated)


def test_acrobot_and_cart_pole_have_gymnasiums_dynamics():
    x = np.array([0.3, -1.1, 2.0, 0.7])
    ours = fh.models.acrobot().equations.rate(x, 0.8, []).full().ravel()
    theirs = gymnasium.make("Acrobot-v1").unwrapped._dsdt([x[0] + np.pi, x[2], x[1], x[3], 0.8])
    assert_allclose(ours[[0, 2, 1, 3]], theirs[:4])
    real = gymnasium.make("CartPole-v1").unwrapped
    real.state = x
    real.step(1)
    ours = fh.models.cart_pole().equations.rate(x, 10, []).full().ravel()
    assert_allclose(ours, (real.state - x) / real.tau)


def test_a_planner_drives_the_real_car_to_the_flag():
    policy = fh.gym.Policy(fh.SOPC(budget=2000).build(fh.models.mountain_car()))
    assert fh.gym.episode_return(gymnasium.make("MountainCarContinuous-v0"), policy) > 90
    assert_array_equal(policy.statuses, "ok")


def test_a_controller_reads_only_the_state_of_an_observation_that_has_more():
    problem = fh.models.path_vehicle().replace(steps=5)

    def steer(x):
        return [8 - x[3], -x[2] - x[1] / 5]

    expected = fh.simulate(problem, steer)
    environment, policy = (
        fh.gym.Environment(problem),
        fh.gym.Policy(as_method(steer).build(problem)),
    )
    observation, _ = environment.reset()
    for u in expected.inputs:
        action = policy(observation)
        assert_array_equal(action, u)
        observation = environment.step(action)[0]
    plant = fh.gym.Simulator(fh.gym.Environment(problem, preview=2))
    assert_array_equal(fh.simulate(problem, steer, plant=plant).states, expected.states)
    with pytest.raises(ValueError, match="leave training out"):
        fh.gym.episode_return(fh.gym.Environment(problem, training=True), policy)


@pytest.mark.filterwarnings("ignore:.*latest versioned")
@pytest.mark.parametrize("name", ["gymnasium.envs.classic_control:Pendulum-v1", "Pendulum"])
def test_a_simulator_takes_any_id_that_gymnasium_makes(name):
    sent = pickle.loads(pickle.dumps(fh.gym.Simulator(name)))
    assert sent.environment.spec == gymnasium.make("Pendulum-v1").spec


def test_mistakes_are_explained():
    for name in ("Pendulum-v9", "no_such_module:Pendulum-v1"):
        with pytest.raises(ValueError, match="Gymnasium cannot make"):
            fh.gym.Simulator(name)
    with pytest.raises(ValueError, match="span for the state 'position'"):
        fh.gym.Environment(slide(), random_start=True)
    with pytest.raises(TypeError, match=r"method\.build"):
        fh.gym.Policy(fh.Idle())
    with pytest.raises(ValueError, match="to_state"):
        fh.gym.Policy(fh.Idle().build(slide()))([1, 0, 0])


def test_a_copy_of_an_environment_goes_on_as_the_original_does():
    plant = fh.Plant(slide(steps=20), process_noise=0.1, measurement_noise=0.1, delay=2)
    environment = fh.gym.Environment(slide(steps=20), plant=plant)
    environment.reset(seed=3)
    environment.step(np.array([1.0]))
    twins = copy.deepcopy(environment), pickle.loads(pickle.dumps(environment))
    expected, *found = (
        [each.step(np.array([u]))[0] for u in (-1, 0.5, 0, 1)] for each in (environment, *twins)
    )
    assert_array_equal(found, [expected, expected])
