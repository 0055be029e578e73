"""A resumed study equals a fresh one, and an interrupted one is not run all over again."""

import os
import shutil
from collections import Counter
from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from scipy import stats

import fairhorizon as fh
from fairhorizon.codegen.build import library
from fairhorizon.compare.execution.cache import EpisodeCache
from study_tools import Budgeted, Gain, line, line_return, row

pytestmark = pytest.mark.usefixtures("ran")


def interrupt(study, out, after=None):
    """Stop `study` once it has stored so many episodes, or else just before it writes results."""
    store, stored = EpisodeCache.store, []

    def stop(*_):
        raise KeyboardInterrupt

    def counted(cache, job, result):
        store(cache, job, result)
        stored.append(job)
        if len(stored) == after:
            stop()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EpisodeCache, "store", counted)
        patch.setattr("fairhorizon.compare.results.store.write", stop)
        with pytest.raises(KeyboardInterrupt):
            study.run(out)


def numbers(results):
    return [vars(e) | {"seconds": None, "_layout": None} for e in results.trajectories]


def runs(ran):
    counts = Counter(job.candidate.label for job in ran)
    ran.clear()
    return counts


def servo(substeps=None, integrator=None, rate=3.0, goal=0.1, bound=1.0):
    def ode(x, u, p):
        return [x[1], p["rate"] * (ca.fmax(u - 0.02, 0) + ca.fmin(u + 0.02, 0) + 0.1 * u - x[1])]

    options = {"integrator": integrator} if integrator else {}
    return fh.Problem(
        states=[fh.State("x", span=(-1, 1)), fh.State("v", span=(-1, 1))],
        inputs=[fh.Input("u", -bound, bound)],
        parameters={"rate": rate, "goal": fh.Signal([0.0, 0.0, goal])},
        ode=ode,
        cost=lambda x, u, p: (x[0] - p["goal"]) ** 2 + 0.3 * u**2,
        dt=0.2,
        substeps=substeps,
        discount=0.9,
        start=[0.9, 0],
        steps=4,
        **options,
    )


class Drifting:
    """A simulator whose friction is in a file that Python never opens."""

    def __init__(self, path):
        self.path = path

    def reset(self, start, seed):
        self.x, self.friction = np.array(start), float(ca.DM.from_file(self.path))
        return self.x

    def step(self, u):
        self.x = self.x + 0.2 * np.array([self.x[1], u[0] - self.friction * self.x[1]])
        return self.x


OFFSET = 0.0


def build(folder, monkeypatch, v):
    """The study that has the values `v`, and the files that it reads."""
    policy, friction, closed = str(folder / "gain.txt"), str(folder / "friction.txt"), v["closure"]
    Path(policy).write_text(repr(v["policy's file"]))
    Path(friction).write_text(repr(v["simulator's file"]))
    monkeypatch.setenv("SERVO_GAIN", repr(v["environment"]))
    monkeypatch.setitem(globals(), "OFFSET", v["global"])

    def part(owner):
        return {name.split(".")[1]: v[name] for name in v if name.startswith(f"{owner}.")}

    def own(x):
        gain = float(ca.DM.from_file(policy)) + float(os.environ["SERVO_GAIN"])
        # Only some episodes come to a negative x, so a replay need not show this value.
        return -gain * x[0] + OFFSET + (closed if x[0] < 0 else 0)

    state = ca.SX.sym("x", 2)
    methods = {"own": own, "data": ca.Function("law", [state], [-0.6 * state[0] - state[1]])}
    if "setting" in v:
        methods["data"] = fh.LQR(state=[v["setting"], 0.0])
    if "compensated" in v:
        methods["data"] = fh.Compensated(fh.LQR()) if v["compensated"] else fh.LQR()
    if part("model"):
        methods["data"] = fh.OnModel(fh.LQR(), servo(**part("model")))
    if v["simulator"]:
        plant = fh.Plant(servo(), simulator=Drifting(friction))
    elif part("problem"):
        plant = None
    else:
        drawn = {"rate": stats.uniform(2, v["spread"])} if v["spread"] else None
        plant = fh.Plant(servo(**part("true")), parameters=drawn, **part("plant"))
    estimator = fh.EKF(measurement_noise=v["filter"]) if v["filter"] else None
    starts = [[0.9, 0.0], [-0.3, 0.1]]
    problem = servo(**part("problem"))
    return fh.Study(problem, methods, plant=plant, estimator=estimator, starts=starts)


# For each thing that can change: the values that it takes, or the range from which they are drawn.
SERVO = {
    "substeps": [1, 3, None],
    "integrator": ["rk4", "implicit"],
    "rate": (2.0, 4.0),
    "goal": (0.1, 0.5),
    "bound": (0.1, 0.4),
}
CHANGES = {
    **{f"{of}.{name}": SERVO[name] for of in ("problem", "true", "model") for name in SERVO},
    "plant.integrator": [None, "cvodes"],
    "plant.process_noise": (0.01, 0.05),
    "plant.measurement_noise": (0.01, 0.05),
    "plant.delay": [0, 1, 2],
    "spread": (0.5, 1.0),
    "filter": (0.01, 0.1),
    "setting": (0.2, 0.5),
    "compensated": [True, False],
    "closure": (0.0, 0.1),
    "global": (0.0, 0.1),
    "environment": (0.1, 0.3),
    "policy's file": (0.1, 0.3),
    "simulator's file": (0.5, 1.0),
}
# The inputs' bounds are the problem's.
del CHANGES["true.bound"], CHANGES["model.bound"]
PLAIN = {"spread": 0, "filter": 0, "closure": 0.1}
PLAIN |= {"global": 0.1, "environment": 0.1, "policy's file": 0.1, "simulator's file": 0.1}


@pytest.mark.filterwarnings("ignore:.*substeps")
@pytest.mark.parametrize("name", CHANGES)
def test_after_any_one_change_a_resumed_study_equals_a_fresh_one(name, tmp_path, monkeypatch):
    random, choices = np.random.default_rng(list(name.encode())), CHANGES[name]
    if isinstance(choices, tuple):
        old, new = random.uniform(*choices, 2).tolist()
    else:
        old, new = (choices[place] for place in random.permutation(len(choices))[:2])
    values = PLAIN | {"simulator": name == "simulator's file"}
    study = build(tmp_path, monkeypatch, values | {name: old})
    interrupt(study, tmp_path / "interrupted")
    shutil.copytree(tmp_path / "interrupted", tmp_path / "finished")
    before = numbers(study.run(tmp_path / "finished"))

    study = build(tmp_path, monkeypatch, values | {name: new})
    fresh = numbers(study.run())
    with pytest.raises(AssertionError):  # Else this change would test nothing.
        np.testing.assert_equal(fresh, before)
    for out in (tmp_path / "finished", tmp_path / "interrupted"):
        if name.startswith("problem."):
            with pytest.raises(ValueError, match="another problem"):
                study.run(out)
        else:
            np.testing.assert_equal(numbers(study.run(out)), fresh)


def reading(path, below=np.inf):
    """A law whose gain is in a file, where x is below a level."""
    return lambda x: -(float(path.read_text()) if x[0] < below else 0.4) * x


def test_a_finished_study_runs_code_again_and_data_never(tmp_path, ran):
    study = fh.Study(line(), [fh.LQR(), Gain()], starts=5)
    study.run(tmp_path)
    assert runs(ran) == {"LQR": 5, "Gain": 5, "Idle": 5}
    study.run(tmp_path)
    assert runs(ran) == {"Gain": 5}


@pytest.mark.parametrize("place", ["policy", "model", "plant"])
def test_whatever_calls_a_shared_library_is_code(place, tmp_path, ran):
    x = ca.SX.sym("x")
    source = ca.CodeGenerator("half.c")
    source.add(ca.Function("half", [x], [-x / 2]))
    exported = '#define CASADI_SYMBOL_EXPORT __attribute__((visibility("default")))\n'
    half = ca.external("half", str(library(exported + source.dump())))
    calling = line(step=lambda x, u: x + half(x) + u)
    method = {"policy": half, "model": fh.OnModel(fh.Idle(), calling), "plant": fh.Idle()}[place]
    study = fh.Study(line(), {"it": method}, plant=calling if place == "plant" else None)
    study.run(tmp_path)
    ran.clear()
    study.run(tmp_path)
    assert runs(ran)["it"] == 1


def test_an_interrupted_study_replays_one_episode_and_runs_the_rest(tmp_path, ran):
    study = fh.Study(line(), [Gain(noise=0.1)], starts=10)
    interrupt(study, tmp_path, after=7)
    done = runs(ran)
    resumed = study.run(tmp_path)
    assert runs(ran) + done == {"Gain": 11, "Idle": 10}
    np.testing.assert_equal(numbers(resumed), numbers(study.run()))


def test_an_interrupted_timed_study_chooses_the_same_from_few_replays(tmp_path, ran):
    study = fh.Study(line(), [Budgeted()], seconds_per_step=1e-3, starts=40)
    interrupt(study, tmp_path)
    whole = runs(ran).total()
    resumed = study.run(tmp_path)
    assert 0 < runs(ran).total() < whole / 4
    assert resumed.settings("Budgeted") == study.run().settings("Budgeted")


def test_episodes_of_code_under_a_deadline_are_all_run_again(tmp_path, ran):
    study = fh.Study(line(), [Gain()], seconds_per_step=1e-3, deadline=True, starts=5)
    interrupt(study, tmp_path)
    ran.clear()
    study.run(tmp_path)
    assert runs(ran) == {"Gain": 5}


def test_the_replay_is_not_of_an_episode_that_stays_at_a_bound(tmp_path):
    gain = tmp_path / "gain"
    study = fh.Study(line(steps=3), {"law": reading(gain)}, starts=[100, 1, 200])
    gain.write_text("0.4")
    interrupt(study, tmp_path / "out")
    gain.write_text("0.2")
    found = study.run(tmp_path / "out").episode("law", start=1)
    assert found.discounted_return == pytest.approx(line_return(0.2, 1, steps=3))


def test_one_replay_that_differs_condemns_the_episodes_of_every_method(tmp_path):
    gain = tmp_path / "gain"
    methods = {"hides": reading(gain, below=0), "shows": reading(gain)}
    study = fh.Study(line(), methods, starts=[1, -1])
    gain.write_text("0.4")
    interrupt(study, tmp_path / "out")
    gain.write_text("0.2")
    found = study.run(tmp_path / "out").episode("hides", start=1)
    assert found.discounted_return == pytest.approx(line_return(0.2, -1))


def test_a_replay_vouches_only_for_the_run_that_gave_its_episode(tmp_path):
    gain = tmp_path / "gain"
    law = reading(gain)
    for text, starts in (("0.4", [1.5]), ("0.2", [1.0])):
        gain.write_text(text)
        interrupt(fh.Study(line(), {"law": law}, starts=starts), tmp_path / "out")
    results = fh.Study(line(), {"law": law}, starts=[1.0, 1.5]).run(tmp_path / "out")
    expected = line_return(0.2, np.array([1.0, 1.5])).mean()
    assert row(results, "law").discounted_return == pytest.approx(expected)
