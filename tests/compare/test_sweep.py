import json

import numpy as np
import pandas as pd
import pytest

import fairhorizon as fh
from fairhorizon.compare.results.sweep import folder_name
from fairhorizon.compare.storage.spreadsheet import read_cells
from study_tools import Gain, contents, line, line_return, use_formula_pool


@pytest.fixture(autouse=True)
def ran(monkeypatch):
    return use_formula_pool(monkeypatch)


def of_gain(gain):
    return fh.Study(line(), {"law": Gain(gain)})


def of_pole(pole, **changes):
    return fh.Study(line(step=lambda x, u: pole * x + u, **changes), [Gain()])


def test_the_summary_has_each_study_under_its_value(tmp_path):
    stages = set()
    sweep = fh.Sweep("gain", np.array([0.5, 0.1, 0.3]), of_gain)
    results = sweep.run(tmp_path, progress=lambda stage, *_: stages.add(stage))
    metrics = {"last": lambda episode: episode.states[-1, 0]}
    table = results.summary(metrics=metrics)
    law = table[table["method"] == "law"]
    assert (table.columns[0], law["gain"].tolist()) == ("gain", [0.5, 0.1, 0.3])
    np.testing.assert_allclose(law["discounted_return"], line_return(law["gain"], 1))
    np.testing.assert_allclose(law["last"], (0.8 - law["gain"]) ** 8)
    assert results.differences()["gain"].tolist() == [0.5, 0.1, 0.3]
    assert results.verdict()[1].startswith("gain = 0.1: With each method as it is set, law")
    assert "gain = 0.3: Scoring" in stages
    results.save(tmp_path / "copy")
    for folder in (tmp_path, tmp_path / "copy"):
        pd.testing.assert_frame_equal(fh.SweepResults.load(folder).summary(metrics=metrics), table)


@pytest.mark.usefixtures("gains_as_data")
def test_a_second_run_does_only_the_new_values(tmp_path, ran):
    def jobs(values):
        ran.clear()
        fh.Sweep("pole", values, of_pole).run(tmp_path)
        return len(ran)

    assert [jobs([0.5, 1]), jobs([0.5, 1])] == [4, 0]
    assert not (tmp_path / "earlier").exists()
    assert jobs([0.2, 1.0, 0.5]) == 2
    assert len(read_cells(tmp_path / "earlier" / "1" / "sweep.csv")) == 4


def test_a_stopped_sweep_resumes_and_never_loads_as_a_mixture(tmp_path, ran):
    def run(noise, stop=None):
        def progress(stage, *_):
            if stage.startswith(f"gain = {stop}"):
                raise KeyboardInterrupt

        sweep = fh.Sweep("gain", [0.1, 0.2], lambda g: fh.Study(line(), [Gain(g, noise)], seeds=3))
        return sweep.run(tmp_path, progress=progress)

    for noise, message in ((0, "no finished sweep"), (0.1, "has changed since")):
        with pytest.raises(KeyboardInterrupt):
            run(noise, stop=0.2)
        with pytest.raises((FileNotFoundError, ValueError), match=message):
            fh.SweepResults.load(tmp_path)
        ran.clear()
        run(noise)
        gains = [job.candidate.method.gain for job in ran if job.candidate.label == "Gain"]
        assert gains == [0.1, 0.2, 0.2, 0.2]  # The first is a replay.
        assert list(fh.SweepResults.load(tmp_path).studies) == [0.1, 0.2]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (range(2), [0, 1]),
        (["../a", "=b", "A", "a"], ["../a", "=b", "A", "a"]),
        ([None, (1, 2), float("inf"), True], ["None", "(1, 2)", "inf", True]),
        ({"light": object(), 2.5: object()}, ["light", 2.5]),
        ([object(), lambda: 0, lambda: 1], ["#1", "#2", "#3"]),
        ([fh.SOPC(), fh.OPC()], ["SOPC", "OPC"]),
    ],
)
def test_anything_can_be_swept_and_stays_inside_the_folder(tmp_path, values, labels):
    seen, name = [], "=../x"
    fh.Sweep(name, values, lambda value: seen.append(value) or of_gain(0.4)).run(tmp_path / "out")
    assert seen == list(values.values() if isinstance(values, dict) else values)
    assert list(fh.SweepResults.load(tmp_path / "out").studies) == labels
    assert len([*tmp_path.glob("out/*/manifest.json")]) == len(labels)
    assert (tmp_path / "out" / "sweep.csv").read_text().startswith('"\'=../x"')


@pytest.mark.parametrize(
    ("name", "values", "study", "message"),
    [
        ("regret", [0.1], of_gain, "already have a column 'regret'"),
        ("gain", [], of_gain, "values is empty"),
        ("gain", 0.1, of_gain, "values must be a list"),
        ("gain", [1, 1.0], of_gain, "values must differ"),
        ("gain", [0.1], of_gain(0.1), "must be a function"),
        ("gain", [0.1], Gain, "must return an fh.Study"),
        ("steps", [5, 0], lambda n: fh.Study(line(), [Gain()], steps=n), "at steps = 0"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(name, values, study, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fh.Sweep(name, values, study)


def test_a_metric_cannot_take_the_swept_name():
    with pytest.raises(ValueError, match="is what is swept"):
        fh.Sweep("gain", [0.1], of_gain).run().summary(metrics={"gain": fh.metrics.effort()})


def test_a_folder_that_is_not_this_sweeps_is_refused_untouched(tmp_path, ran):
    fh.Sweep("pole", [0.5], of_pole).run(tmp_path / "sweep")
    for name, text in {"sweep.csv": "mine", "sweep.json": json.dumps({"format": "mine"})}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text(text)
    before = contents(tmp_path)
    ran.clear()
    for name, study, out, message in [
        ("gain", of_gain, "sweep", "holds a sweep of 'pole'"),
        ("pole", lambda pole: of_pole(pole, steps=3), "sweep", "another problem"),
        ("pole", of_pole, f"sweep/{folder_name('pole', 0.5)}", "holds a study"),
        ("pole", of_pole, "sweep.csv", "would be overwritten"),
        ("pole", of_pole, "sweep.json", "is not a sweep's"),
    ]:
        with pytest.raises(ValueError, match=message):
            fh.Sweep(name, [0.1, 0.5], study).run(tmp_path / out)
    assert (contents(tmp_path), ran) == (before, [])
