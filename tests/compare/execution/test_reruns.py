"""Studies on a machine whose load is a formula."""

from collections import Counter

import numpy as np
import pytest

import fairhorizon as fh
from study_tools import Budgeted, Gain, line, row, treat_gains_as_data, use_formula_pool


def study(**options):
    options = {"seconds_per_step": 1e-2, "starts": 64, **options}
    return fh.Study(line(steps=10), [Budgeted()], **options)


def test_a_disturbed_episode_is_run_again_and_leaves_no_trace(monkeypatch):
    seen = set()

    def first_time_only(job):
        first = job.key not in seen
        seen.add(job.key)
        return 0.8 * first

    use_formula_pool(monkeypatch)
    quiet = study().run()
    use_formula_pool(monkeypatch, load=first_time_only)
    results = study().run()
    assert row(results, "Budgeted").effort == row(quiet, "Budgeted").effort
    assert row(results, "Budgeted").max_seconds == row(quiet, "Budgeted").max_seconds
    assert results.verdict() == quiet.verdict()


def test_a_machine_that_stays_busy_gives_the_same_budget_soon_and_says_so(monkeypatch, tmp_path):
    random = np.random.default_rng(0)
    ran = use_formula_pool(monkeypatch, load=lambda job: random.uniform(0.5, 0.7))
    results = study().run(tmp_path)
    found = row(results, "Budgeted")
    assert found.effort == pytest.approx(1e4, rel=0.1)
    assert found.ranked
    assert found.mean_seconds > 2e-2
    assert "busy" in fh.Results.load(tmp_path).verdict()[0]
    attempts = Counter(job.key for job in ran if job.candidate.label == "Budgeted")
    assert max(attempts.values()) == 3
    assert attempts.total() < 1.6 * len(attempts)


@pytest.mark.parametrize("options", [{}, {"seconds_per_step": None, "match": [Budgeted(0.3)]}])
def test_what_a_busy_machine_timed_is_timed_again_on_resuming(monkeypatch, tmp_path, options):
    treat_gains_as_data(monkeypatch)
    use_formula_pool(monkeypatch, load=lambda job: 0.6)
    assert study(starts=8, **options).run(tmp_path).busy
    ran = use_formula_pool(monkeypatch)
    resumed, quiet = study(starts=8, **options).run(tmp_path), study(starts=8, **options).run()
    assert not resumed.busy
    assert row(resumed, "Budgeted").mean_seconds == row(quiet, "Budgeted").mean_seconds
    ran.clear()
    study(starts=8, **options).run(tmp_path)
    assert not ran


def test_a_matched_time_leaves_out_what_the_machine_took(monkeypatch):
    use_formula_pool(monkeypatch, load=lambda job: 0.6 * (job.candidate.label == "reference"))
    results = study(seconds_per_step=None, match={"reference": Budgeted(0.3, budget=5000)}).run()
    assert row(results, "Budgeted").effort == pytest.approx(5000, rel=0.1)
    assert results.busy


@pytest.mark.parametrize("target", [None, 1e-2])
def test_load_that_cannot_matter_costs_no_rerun_and_no_word(monkeypatch, target):
    ran = use_formula_pool(monkeypatch, load=lambda job: 0.7)
    results = fh.Study(line(), [Gain()], seconds_per_step=target, starts=6).run()
    assert len(ran) == 12
    assert "busy" not in results.verdict()[0]
