import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fairhorizon as fh
from small_problems import linear


class Line:
    """`linear`, outside CasADi."""

    def __init__(self, say=lambda x: x):
        self.say = say

    def reset(self, start, seed, parameters=None):
        self.x, self.a = start, parameters["a"] if parameters else 0.8
        return start

    def step(self, u):
        self.x = self.a * self.x + u
        return self.say(self.x)


def replayed(name, episode, seed):
    """Gymnasium's own return for an episode's actions."""
    environment, rewards = gymnasium.make(name), []
    environment.reset(seed=seed)
    for u in episode.inputs:
        _, reward, terminated, truncated, _ = environment.step(u.astype(np.float32))
        rewards.append(reward)
    assert terminated or truncated
    return sum(rewards)


def test_a_simulator_is_scored_delayed_measured_and_drawn_as_the_equations_are():
    problem = linear(states=[fh.State("x", limits=(0.3, 2))], outputs=lambda x: 3 * x)
    more = {"delay": 1, "measurement_noise": 0.1, "parameters": {"a": stats.uniform()}}
    ours, theirs = (
        fh.simulate(problem, lambda x: -x / 4, plant=fh.Plant(problem, simulator=own, **more))
        for own in (None, Line())
    )
    for name in ("states", "estimates", "rewards", "excesses"):
        assert_allclose(getattr(theirs, name), getattr(ours, name), atol=1e-14)
    assert theirs.violation > 0


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_a_simulator_that_scores_also_ends_the_episode(end):
    simulator = Line(lambda x: fh.SimulatorStep(x, 7, **{end: x[0] < 0.6}))
    episode = fh.simulate(linear(terminated=lambda x, u: x < 0.9), fh.Idle(), plant=simulator)
    assert (episode.rewards.tolist(), episode.terminated) == ([7, 7, 7], end == "terminated")


def test_a_simulator_may_diverge_but_not_answer_nonsense():
    assert fh.simulate(linear(), fh.Idle(), plant=Line(lambda x: x * np.nan)).diverged
    with pytest.raises(ValueError, match="must return the 1 states"):
        fh.simulate(linear(), fh.Idle(), plant=Line(lambda x: [1, 2]))
    with pytest.raises(TypeError, match="returned None"):
        fh.simulate(linear(), fh.Idle(), plant=Line(lambda x: None))
    with pytest.raises(ValueError, match="no process_noise"):
        fh.Plant(linear(), simulator=Line(), process_noise=1)


def test_an_environment_chooses_its_start_unless_it_can_be_placed():
    def place(environment, start):
        environment.state = start
        return environment._get_obs()

    problem, mapped = fh.models.gym_pendulum(), {"to_state": fh.gym.pendulum_state}
    plant = fh.gym.Simulator("Pendulum-v1", **mapped)
    episode = fh.simulate(problem, lambda x: -x[1], plant=plant, seed=3, steps=500)
    assert len(episode.rewards) == 200
    assert episode.undiscounted_return == pytest.approx(replayed("Pendulum-v1", episode, 3))
    with pytest.raises(ValueError, match="give no start"):
        fh.simulate(problem, fh.Idle(), plant=plant, start=[1, 0])
    with pytest.raises(ValueError, match="give seeds"):
        fh.Study(problem, [fh.Idle()], plant=plant, starts=8)

    placed = fh.gym.Simulator("Pendulum-v1", place=place, **mapped)
    theirs, ours = (
        fh.simulate(problem, lambda x: -x[1], plant=each, start=[2, 1]) for each in (placed, None)
    )
    assert_allclose(theirs.rewards, ours.rewards, atol=1e-4)


def test_drawn_parameters_reach_an_environment_or_are_refused():
    def first_step(**more):
        problem = fh.models.gym_pendulum()
        problem = fh.Problem(**problem.arguments | {"parameters": {"g": 10}})
        simulator = fh.gym.Simulator("Pendulum-v1", to_state=fh.gym.pendulum_state, **more)
        plant = fh.Plant(problem, simulator=simulator, parameters={"g": stats.uniform(1, 5)})
        return fh.simulate(problem, fh.Idle(), plant=plant, steps=1)

    episode = first_step(configure=lambda environment, p: setattr(environment, "g", p["g"]))
    (angle, speed), (_, later) = episode.states
    gained = 1.5 * episode.plant_parameters["g"] * np.sin(angle) * 0.05
    assert later - speed == pytest.approx(gained, abs=1e-6)
    with pytest.raises(ValueError, match="a configure"):
        first_step()


def test_mistakes_with_an_environment_are_named():
    problem, made = fh.models.gym_pendulum(), gymnasium.make("Pendulum-v1")
    with pytest.raises(TypeError, match="through its adapter"):
        fh.simulate(problem, fh.Idle(), plant=made)
    with pytest.raises(ValueError, match="a to_state"):
        fh.simulate(problem, fh.Idle(), plant=fh.gym.Simulator(made))
    with pytest.raises(TypeError, match="its id, or a function"):
        fh.Study(problem, [fh.Idle()], plant=fh.gym.Simulator(made))


def test_a_study_on_mujoco_repeats_and_has_gymnasiums_own_returns(tmp_path):
    pytest.importorskip("mujoco")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mujoco_reacher.py"))

    def run(seeds):
        study = fh.Study(example["problem"], [fh.NMPC()], plant=example["plant"], seeds=seeds)
        return study.run(tmp_path, workers=1)

    first, resumed = run(3), run(6)
    for seed in range(6):
        episode = resumed.episode("NMPC", seed=seed)
        wanted = replayed("Reacher-v5", episode, seed)
        assert episode.undiscounted_return == pytest.approx(wanted, rel=1e-12)
        if seed < 3:  # A simulator is code, so it runs again, and no two runs take the same time.
            earlier = first.episode("NMPC", seed=seed)
            assert episode.inputs.tolist() == earlier.inputs.tolist()
            assert episode.seconds.tolist() != earlier.seconds.tolist()
    assert "It is better than Idle" in resumed.verdict()[0]


def test_a_simulator_that_cannot_be_told_its_parameters_is_refused():
    class Deaf(Line):
        def reset(self, start, seed):
            return start

    with pytest.raises(TypeError, match=r"write reset\(self, start, seed, parameters\)"):
        fh.Plant(linear(), simulator=Deaf(), parameters={"a": stats.uniform()})
