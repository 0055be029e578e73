"""Folders that earlier releases wrote. test_store.py has those of the first."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairhorizon as fh
from fairhorizon.compare.storage.journal import Journal
from stored_studies import cart, pole_sweep, wrapped_methods
from study_tools import Gain, line

WRAPPED = Path(__file__).with_name("stored_v1_wrapped")
SWEEP = Path(__file__).with_name("stored_sweep_v1")


def test_a_study_with_an_estimator_and_a_noisy_plant_opens_whole():
    results = fh.Results.load(WRAPPED)
    for name, table in (("episodes", results.episodes), ("summary", results.summary())):
        stored = pd.read_csv(WRAPPED / f"{name}.csv")
        for column in stored.dropna(axis=1, how="all").select_dtypes(["number", "bool"]):
            np.testing.assert_allclose(table[column], stored[column], rtol=1e-12, err_msg=column)
    episode = results.episode("nested", seed=1)
    assert episode.measurements[:, 0] == pytest.approx(episode.values("position")[:-1], abs=0.1)
    assert episode.estimated_parameters["mass"].size == 5
    assert 0.9 <= episode.plant_parameters["mass"] <= 1.1
    assert "EKF" in fh.figures.html_report(results)


@pytest.mark.parametrize("label", wrapped_methods())
def test_its_methods_come_back_with_their_settings_and_models(label):
    loaded, given = fh.Results.load(WRAPPED).method(label), wrapped_methods()[label]
    assert (type(loaded), loaded.label) == (type(given), given.label)
    assert loaded.settings == given.settings
    if isinstance(given, fh.OnModel):
        assert type(loaded.method) is type(given.method)
        assert loaded.model.discount == given.model.discount
        for step in (0, 2):
            found, expected = (
                np.hstack(method.model.transition([0.3, -0.4], [0.15], step=step)[:2])
                for method in (loaded, given)
            )
            np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("label", ["inverted", "smoothed"])
def test_its_methods_run_as_the_originals_do(label):
    loaded, given = fh.Results.load(WRAPPED).method(label), wrapped_methods()[label]
    found, expected = (fh.simulate(cart(), m, start=[0.1, 0]).inputs for m in (loaded, given))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def require_the_stored_sweep(folder):
    results = fh.SweepResults.load(folder)
    assert list(results.studies) == [0.5, -0.5]
    for pole, study in results.studies.items():
        assert study.episode("law").states[:, 0] == pytest.approx((pole - 0.2) ** np.arange(5))


def test_a_sweep_opens_with_each_study_under_its_own_value():
    require_the_stored_sweep(SWEEP)


def test_a_sweep_that_lacks_a_study_does_not_take_its_namesake(tmp_path):
    folder = shutil.copytree(SWEEP, tmp_path / "sweep")
    shutil.rmtree(min(folder.glob("pole-*")))
    with pytest.raises(FileNotFoundError, match="holds no results"):
        fh.SweepResults.load(folder)


@pytest.mark.usefixtures("ran")
def test_a_sweep_run_again_moves_each_old_study_aside(tmp_path):
    folder = shutil.copytree(SWEEP, tmp_path / "sweep")
    pole_sweep().run(folder)
    require_the_stored_sweep(folder)
    studies = sorted(folder.glob("pole-*"))
    assert len(studies) == 2
    for study in studies:
        old, moved = fh.Results.load(SWEEP / study.name), fh.Results.load(study / "earlier" / "1")
        pd.testing.assert_frame_equal(moved.episodes, old.episodes)


@pytest.mark.usefixtures("ran")
@pytest.mark.parametrize("name", ["stored_v1", "stored_v1_wrapped"])
def test_a_study_run_again_moves_the_old_one_aside_and_then_owns_the_folder(tmp_path, name):
    folder = shutil.copytree(WRAPPED.with_name(name), tmp_path / name)
    old = fh.Results.load(folder)
    with closing(Journal(folder / "journal.sqlite")) as journal:
        journal.note("problem", old.manifest["problem"]["fingerprint"])
    old.save(folder)
    fh.Study(line(), [Gain()]).run(folder)
    assert fh.Results.load(folder).settings("Gain")["gain"] == 0.4
    pd.testing.assert_frame_equal(
        fh.Results.load(max(folder.glob("earlier/*"))).episodes, old.episodes
    )
    with pytest.raises(ValueError, match="another problem"):
        fh.Study(line(discount=0.5), [Gain()]).run(folder)
