import html
import re

import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.compare.results import sweep
from fairhorizon.figures import plot_sweep, style
from study_tools import Budgeted, Gain, line, use_formula_pool

NAME = r"<b>$\pole$ 5%"
METRICS = {"<i>rms": fh.metrics.rms_error("x")}


def study(pole):
    methods = {"SOPC": Budgeted(0.4), "OPC": Budgeted(0.2, overhead=4e-3 * pole), "law": Gain(0.1)}
    problem = line(step=lambda x, u: pole * x + u, states=[fh.State("x", span=(-2, 2), unit="m")])
    return fh.Study(problem, methods, seconds_per_step=[1e-3, 2e-3], starts=6)


@pytest.fixture(scope="module")
def results():
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_formula_pool(monkeypatch)
        return fh.Sweep(NAME, [0.9, 0.4], study).run()


def test_the_figure_shows_the_table_at_one_time(results):
    table = results.summary(metrics=METRICS).query("method == 'SOPC' and target_seconds == 2e-3")
    table = table.sort_values(NAME)
    regret, error = plot_sweep(results, metrics=METRICS).axes
    assert (regret.get_xlabel(), error.get_ylabel()) == (NAME, "<i>rms (m)")
    for ax, name, factor in ((regret, "regret", 100), (error, "<i>rms", 1)):
        curve = next(c for c in ax.lines if c.get_color() == style.STYLES["SOPC"].color)
        np.testing.assert_allclose(curve.get_xdata(), [0.4, 0.9], atol=0.01)
        np.testing.assert_allclose(curve.get_ydata(), factor * table[name])
    (ax,) = plot_sweep(results, "<i>rms", metrics=METRICS, methods="SOPC").axes
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(bars, table[["<i>rms_low", "<i>rms_high"]])


@pytest.mark.parametrize(("target", "barred"), [(1e-3, 2), (None, 1)])
def test_a_method_that_is_too_slow_is_hollow_and_has_a_dagger(results, target, barred):
    (ax,) = plot_sweep(results, target_seconds=target).axes
    hollow = [c for c in ax.lines if c.get_markerfacecolor() == "white"]
    assert sum(len(c.get_xdata()) for c in hollow) == barred
    assert fh.figures.latex_table(results, target_seconds=target).count(r"OPC\dag") == barred


def test_the_latex_table_has_an_interval_in_every_cell(results):
    rows = fh.figures.latex_table(results, metrics=METRICS).splitlines()
    cells = [text.split(" & ") for text in rows if " & " in text][1:]
    assert [row[0] for row in cells] == ["0.9", "", "", "", "0.4", "", "", ""]
    assert all(re.match(r"[\d.]+ {\[}[\d.]+, [\d.]+{\]}", c) for row in cells for c in row[2:])


@pytest.mark.parametrize(
    ("values", "scale", "ticks"),
    [([1, 100, 10], "log", ["1", "100", "10"]), (["b", "$a"], "linear", ["b", "$a"])],
)
def test_the_axis_suits_the_values(results, values, scale, ticks):
    (ax,) = plot_sweep(fh.SweepResults("v", dict.fromkeys(values, results.studies[0.9]))).axes
    assert (ax.get_xscale(), [tick.get_text() for tick in ax.get_xticklabels()]) == (scale, ticks)


def test_a_sweep_in_which_everything_diverges_still_gets_a_report(monkeypatch):
    use_formula_pool(monkeypatch)
    problem = line(step=lambda x, u: 1e100 * x + u)
    found = fh.Sweep("gain", [0.1], lambda gain: fh.Study(problem, [Gain(gain)], starts=6)).run()
    assert "no method can be ranked" in fh.figures.html_report(found, metrics=METRICS)


def test_the_report_links_to_each_study_and_names_stay_text(results, tmp_path):
    page = fh.figures.write_report(results, tmp_path, metrics=METRICS).read_text(encoding="utf-8")
    assert {p.name for p in tmp_path.iterdir() if p.is_file() and p.name[0] != "."} == {
        *sweep.FILES
    }
    assert not re.search("<[bi]>", page)
    assert all(text in html.unescape(page) for text in (*results.verdict(), "<i>rms (m)"))
    links = re.findall(r'<a href="(.*?)"', page)
    assert [(tmp_path / link).exists() for link in links] == [True, True]
    assert list(fh.SweepResults.load(tmp_path).studies) == [0.9, 0.4]
