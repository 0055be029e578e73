"""The paper's command: its folder, its verdicts, and small runs of its experiments."""

import io
import json
import runpy
import shutil
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from manual import DOCS
from PIL import Image

import fairhorizon as fh
from fairhorizon.compare.storage.folder import OutputFolder
from fairhorizon.figures import paper, style
from fairhorizon.figures.paper import (
    arm,
    boxes,
    budgets,
    claims,
    convergence,
    deadzone,
    deadzone_mpc,
    diameter,
    episodes,
    mpc,
    realtime,
    swing_up,
    timing,
    trajectory,
    tuning,
)
from fairhorizon.figures.paper.claims import DEPENDS, FAILS, HOLDS, UNTOLD
from journal import assert_fits, compiled


def stored(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


def drawn(module, table=None):
    """A figure's table as the folder keeps it, once the figure fits and every panel has data."""
    table = stored(module.measure(quick=True) if table is None else table)
    figure = module.plot(table)
    assert all(ax.has_data() for ax in figure.axes)
    assert figure.get_figwidth() in (style.COLUMN, style.PAGE)
    assert_fits(figure, module.__name__)
    return table


def verdict(module, table, words):
    (found,) = [claim for claim in module.claims(table) if words in claim.claim]
    return found.verdict


def contents(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if not p.name.startswith(".")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    paper.run(folder, only="trajectory")
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "paper")


def test_a_figure_is_written_beside_its_table_and_claims(finished):
    files = contents(finished)
    assert files["trajectory.pdf"].startswith(b"%PDF")
    assert files["trajectory.png"].startswith(b"\x89PNG")
    assert not json.loads(files["paper-runs.json"])["trajectory"]["quick"]
    steps = pd.read_csv(finished / "trajectory.csv").query("start == 0")
    assert steps["reward"] @ 0.85 ** np.arange(50) == pytest.approx(6.2232, abs=0.002)
    page = files["claims.md"].decode()
    assert f"{steps['voltage'].round(6).nunique()} levels in 50 steps" in page
    assert "claims are missing: tuning, budgets, deadzone," in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_figure_goes_into_a_column_as_it_is(folder):
    floats = [("figure", "column", r"\includegraphics{trajectory.pdf}")]
    assert compiled(folder, "Text.", floats).exists()


def test_the_diameters_are_drawn_below_their_bound():
    table = drawn(diameter)
    assert (table["diameter"] <= table["bound"]).all()


def test_redrawing_runs_nothing_and_follows_the_table(folder, monkeypatch):
    monkeypatch.delattr(trajectory, "measure")
    before = contents(folder)
    table = pd.read_csv(folder / "trajectory.csv")
    table.assign(voltage=np.sign(table["voltage"])).to_csv(folder / "trajectory.csv", index=False)
    paper.run(folder, redraw=True)
    after = contents(folder)
    assert after["paper-runs.json"] == before["paper-runs.json"]
    assert after["trajectory.png"] != before["trajectory.png"]
    assert f"3 levels in 50 steps | 0 of 5 | **{FAILS}**" in after["claims.md"].decode()


def test_what_another_release_measured_moves_aside_and_redraws_there(folder):
    runs = json.loads((folder / "paper-runs.json").read_text())
    runs["trajectory"]["machine"]["fairhorizon"] = "0.1.0 ec72e93f"
    (folder / "paper-runs.json").write_text(json.dumps(runs))
    before = contents(folder)
    paper.run(folder, only=["trajectory"])
    paper.run(folder / "earlier" / "1", redraw=True)
    for name in ("trajectory.csv", "paper-runs.json"):
        assert (folder / "earlier" / "1" / name).read_bytes() == before[name]
    assert (folder / "trajectory.pdf").exists()


def test_a_quick_pass_leaves_a_full_run_alone(folder):
    before = contents(folder)
    paper.run(folder, only=["trajectory"], quick=True)
    after = contents(folder)
    assert [name for name in before if after[name] != before[name]] == ["paper-runs.json"]
    assert b"Not for quoting" in after["claims-quick.md"]
    assert "trajectory-quick.pdf" in after


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mpc.csv", "would be overwritten"),
        ("swing-up.gif", "would be overwritten"),
        ("claims.md", "would be overwritten"),
        ("paper-runs.json", "not a record of earlier runs"),
    ],
)
def test_other_files_are_never_overwritten(name, message, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=message):
        paper.run(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_mistakes_are_named_and_change_nothing(folder):
    (folder / "trajectory.csv").write_text("a,b\n1,2\n")
    before = contents(folder)
    for out, options, message in [
        (folder, {"only": ["figure7"]}, "no figure 'figure7'. Give one of: boxes"),
        (folder, {"only": ["mpc"], "redraw": True}, "no table mpc.csv"),
        (folder, {"redraw": True}, "trajectory.csv cannot be drawn"),
        (folder / "claims.md", {}, "must be a folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            paper.run(out, **options)
    with OutputFolder(folder), pytest.raises(ValueError, match="another run"):
        paper.run(folder)
    assert contents(folder) == before


def test_a_damaged_table_costs_only_its_own_claims(folder):
    (folder / "trajectory.csv").write_text("a,b\n1,2\n")
    paper.run(folder, only=["diameter"])
    assert (folder / "diameter.pdf").exists()
    assert "missing: tuning, budgets, trajectory," in (folder / "claims.md").read_text()


def test_an_interrupted_run_keeps_what_it_had(folder, monkeypatch):
    def interrupt(quick):
        raise KeyboardInterrupt

    monkeypatch.setattr(trajectory, "measure", interrupt)
    before = contents(folder)
    with pytest.raises(KeyboardInterrupt):
        paper.run(folder, only=["trajectory"])
    assert contents(folder) == before


def test_refreshing_the_docs_needs_a_full_run_and_fills_the_page(folder, tmp_path):
    refresh, docs = runpy.run_path(str(DOCS / "refresh_paper.py"))["refresh"], tmp_path / "docs"
    for page in ("measurements/paper.md", "explanation/optimistic-planning.md"):
        (docs / page).parent.mkdir(parents=True)
        shutil.copy(DOCS / page, docs / page)
    with pytest.raises(ValueError, match="no full run"):
        refresh(folder, docs)
    for name in [*(f"{name}.png" for name in paper.FIGURES), "swing-up.gif"]:
        Image.new("RGB", (4, 4)).save(folder / name)
    with pytest.raises(ValueError, match="lacks some claims"):
        refresh(folder, docs)
    found = (folder / "claims.md").read_text(encoding="utf-8").split("\n\n", 2)[2]
    (folder / "claims.md").write_text(found, encoding="utf-8")
    for _ in range(2):
        refresh(folder, docs)
    page = (docs / "measurements" / "paper.md").read_text(encoding="utf-8")
    assert page.count(found) == 1
    assert page.count("## Claims of section 5") == 1
    assert all(f"`{name}`" in page for name in paper.FIGURES)
    assert len(contents(docs / "images")) == len(paper.FIGURES)


@pytest.mark.parametrize(
    ("returns", "expected", "evidence"),
    [
        ([1, 2], HOLDS, "2 of 2"),
        ([-1, -2], FAILS, "0 of 2"),
        ([1, -1], UNTOLD, "1 of 2"),
        ([1, np.nan], UNTOLD, "1 of 2, 1 undecided"),
    ],
)
def test_a_verdict_needs_all_starts_to_agree(returns, expected, evidence):
    def positive(rows):
        return rows["discounted_return"].item() > 0, f"{rows['discounted_return'].item():g}"

    table = pd.DataFrame({"start": [0, 1], "discounted_return": returns})
    assert claims.judge("It is", table, positive)[1:4] == (str(returns[0]), evidence, expected)


@pytest.mark.parametrize(
    ("returns", "expected"),
    [([2, 3], HOLDS), ([0, 0], FAILS), ([2, 0], DEPENDS), ([2, np.nan], UNTOLD)],
)
def test_a_verdict_needs_all_of_our_choices_to_agree(returns, expected):
    def beats_the_shared_row(rows):
        shared, own = rows["discounted_return"]
        return own > shared, "the same"

    table = pd.DataFrame({"start": 0, "ties": [None, "a", "b"], "discounted_return": [1, *returns]})
    claim = claims.judge_by("ties", "It is", table, beats_the_shared_row)
    assert claim.verdict == expected
    if expected == DEPENDS:
        assert claim[1:3] == ("the same", "*a:* 1 of 1. *b:* 0 of 1")


@pytest.mark.parametrize(
    ("outcomes", "held", "dropped"),
    [
        (["held", "held"], True, False),
        (["dropped", "never up"], False, True),
        (["dropped", "held"], False, False),
        (["never up", "never up"], False, False),
        (["held", episodes.UNSETTLED], None, False),
        (["dropped", episodes.UNSETTLED], False, None),
        ([], None, None),
    ],
)
def test_holding_and_dropping_over_several_budgets(outcomes, held, dropped):
    rows = pd.DataFrame({"budget": 1, "outcome": outcomes})
    assert (episodes.holds(rows)[0], episodes.drops(rows)[0]) == (held, dropped)


@pytest.mark.parametrize(
    ("angles", "expected"),
    [
        ([3, 2, 3, 4, 3, 2, 1] + [0] * 12, (episodes.HELD, 2)),
        ([3, 2, 1] + [0] * 12 + [1], (episodes.DROPPED, 0)),
        ([3, 4, 3, 2, 1, 0, 0], (episodes.UNSETTLED, 1)),
        ([3] * 20, (episodes.DOWN, 0)),
    ],
)
def test_what_became_of_the_rod(angles, expected):
    assert episodes.swing_up(np.array(angles), np.diff(angles, prepend=3)) == expected


def test_the_grids_of_value_iteration_follow_the_rule():
    assert list(map(budgets.grid_points, episodes.BUDGETS)) == [6, 7, 8, 9, 10, 10, 11, 13, 14]


def figure_3():
    """Results that are as the paper describes them."""
    levels = {"SOPC": 5, "SOOP": 4, "OPC": 3, "ValueIteration": 2, "LP": 1}
    rows = [
        (settings, method, n, 0, level + (-n if method == "LP" else n) / 1e5)
        for settings, (method, level), n in product(
            ["paper", "best"], levels.items(), episodes.BUDGETS
        )
    ]
    table = pd.DataFrame(
        rows, columns=["settings", "method", "budget", "start", "discounted_return"]
    )
    return table.assign(
        outcome=np.where(table["method"] == "SOPC", "held", "dropped"),
        ties=np.where(table["method"] == "OPC", "shallowest", None),
        label=table["method"],
    )


def test_the_other_planners_are_judged_against_sopc_and_older_tables_still_draw():
    table = figure_3()
    idle = table.head(1).assign(settings=None, method="Idle")
    assert len(budgets.plot(pd.concat([table, idle])).axes) == 2
    other = table.query("method == 'OPC' and settings == 'best'").assign(settings="others")
    behind, ahead = other.assign(method="HOLOP"), other.assign(method="HOOT", discounted_return=6)
    table = pd.concat([table, behind, ahead], ignore_index=True)
    assert verdict(budgets, table, "tuned HOLOP") == HOLDS
    assert verdict(budgets, table, "tuned HOOT") == FAILS


def test_a_claim_of_figure_3_that_one_tie_rule_breaks_depends():
    table = figure_3()
    other = table.query("method == 'OPC'").assign(ties="first", outcome="held")
    table = pd.concat([table, other])
    assert verdict(budgets, table, ", OPC swings") == DEPENDS
    assert verdict(budgets, table, "paper's settings, SOPC is best") == HOLDS


@pytest.mark.parametrize(
    ("method", "column", "value", "words"),
    [
        ("LP", "discounted_return", 3.5, "paper's settings, LP is the worst"),
        ("LP", "discounted_return", 1, "unpredictable"),
        ("SOOP", "discounted_return", 6, "paper's settings, SOPC is best"),
        ("OPC", "discounted_return", 3 - np.arange(18) / 100, "gain reliably"),
        ("ValueIteration", "discounted_return", 3.05, "paper's settings, value iteration"),
        ("SOPC", "outcome", "dropped", "SOPC holds"),
        ("OPC", "outcome", "never up", ", OPC swings"),
    ],
)
def test_each_claim_of_figure_3_can_hold_and_fail(method, column, value, words):
    table = figure_3()
    assert verdict(budgets, table, words) == HOLDS
    table.loc[table["method"] == method, column] = value
    assert verdict(budgets, table, words) == FAILS


def figure_6(lead, share):
    """MPC scores 2 in 1 s. SOPC has this `lead` and `share` of the time, or a fixed budget."""
    cases = product(["undiscounted", "discounted"], [1, 2])
    rows = [
        {"solver": "SQP", "objective": objective, "horizon_seconds": horizon}
        | {"method": method, "score": score, "seconds": seconds}
        for objective, horizon in cases
        for method, score, seconds in [("NMPC", 2, 1), ("SOPC", 2 + lead, share)]
    ]
    rows += [{"method": "SOPC", "budget": n, "score": n / 100, "seconds": n} for n in (100, 300)]
    table = pd.DataFrame([*rows, {"method": "Idle", "score": 0}]).assign(start=0, busy=False)
    return table.assign(discounted_return=table["score"], undiscounted_return=table["score"])


def on_the_deadzone(lead, share):
    """The same against each kind of MPC, from eight starts, with a target of 1 s."""
    methods = [("SOPC", 2 + lead, share, 1), ("Idle", 0, 0, np.nan)]
    methods += [(rival, 2, 1, 1) for rival in ("raw", "smoothed", "compensated")]
    rows = [
        (method, start, score * (1 + start / 9), seconds, target)
        for (method, score, seconds, target), start in product(methods, range(8))
    ]
    columns = ["method", "start", "discounted_return", "seconds", "target_seconds"]
    table = pd.DataFrame(rows, columns=columns).assign(busy=False, converged=1, width=0.1)
    return table.assign(undiscounted_return=table["discounted_return"])


@pytest.mark.parametrize(
    ("lead", "share", "expected"),
    [(1, 1.1, HOLDS), (-1, 0.9, FAILS), (1, 2, UNTOLD), (-1, 0.5, UNTOLD), (-1, 2, FAILS)],
)
def test_a_lead_gained_with_more_time_shows_nothing(lead, share, expected):
    table = figure_6(lead, share)
    assert verdict(mpc, table, "against undiscounted") == expected
    mirrored = {HOLDS: FAILS, FAILS: HOLDS, UNTOLD: UNTOLD}
    assert verdict(mpc, table, "better undiscounted") == mirrored[expected]
    assert verdict(mpc, table.assign(busy=True), "against undiscounted") == UNTOLD
    assert f"at {2 * (lead < 0)} of 2 horizons" in mpc.summary(table)


def test_a_lead_over_an_mpc_that_is_stuck_shows_nothing():
    table = figure_6(1, 1)
    longest = (table["method"] == "NMPC") & (table["horizon_seconds"] == 2)
    table.loc[longest, "undiscounted_return"] = 1.9
    assert verdict(mpc, table, "better undiscounted") == UNTOLD
    assert verdict(mpc, table, "against undiscounted") == UNTOLD
    assert verdict(mpc, table, "against discounted") == HOLDS  # Its own score did not fall.


def test_the_budget_at_which_sopc_overtakes_mpc():
    table = figure_6(-1, 1)
    overtaking = mpc.claims(table)[-1]
    assert overtaking.verdict == HOLDS
    assert overtaking.measured.endswith("first ahead at n = 300")
    assert mpc.claims(table[table["budget"] != 300])[-1].verdict == FAILS


@pytest.mark.parametrize(
    ("lead", "share", "expected", "words"),
    [
        (1, 1.1, HOLDS, "loses to it"),
        (-1, 1, FAILS, "beats it"),
        (1, 2, UNTOLD, "cannot be ranked against it"),
    ],
)
def test_the_winner_on_the_deadzone_is_named(lead, share, expected, words):
    table = on_the_deadzone(lead, share)
    assert verdict(deadzone_mpc, table, "compensated") == expected
    assert f"compensated MPC {words}" in deadzone_mpc.summary(table)
    assert verdict(deadzone_mpc, table.assign(busy=True), "compensated") == UNTOLD


@pytest.mark.parametrize(
    ("power", "share", "expected"), [(1, 1, HOLDS), (2, 1, FAILS), (2, 0.5, UNTOLD)]
)
def test_time_is_judged_only_on_a_quiet_machine(power, share, expected):
    n = np.array(episodes.BUDGETS)
    facts = {"method": "SOPC", "start": 0, "discounted_return": 0, "cpu_share": share}
    table = pd.DataFrame({"budget": n, "median_seconds": n**power, **facts})
    assert verdict(timing, table, "linear") == expected


def test_figure_1_is_the_papers_example_and_its_leaves_fill_the_space():
    table = drawn(boxes)
    small = table[table["search"] == "reach"]
    low, high = (small[[f"{end}{k}" for k in range(3)]].to_numpy() for end in ("low", "high"))
    np.testing.assert_allclose((low + high)[small["returned"]] / 2, [[5 / 6, 5 / 6, 1 / 2]])
    leaves = table[table["leaf"]]
    assert (3.0 ** -leaves["depth"]).groupby(leaves["search"]).sum().tolist() == pytest.approx(
        [1, 1]
    )


def test_figure_2_and_the_settings_that_it_chooses():
    table = drawn(tuning)
    hanging = table[table["start"] == 0].fillna({"ties": ""})
    best = hanging.groupby(["method", "ties"])["discounted_return"].max()
    problem = fh.models.rotary_pendulum()
    for planner in tuning.best_planners(problem):
        expected = best[planner.label, planner.settings.get("ties", "")]
        assert fh.simulate(problem, planner).discounted_return == pytest.approx(expected)
    for value, expected in [(0.45, HOLDS), (0.25, FAILS)]:
        peaked = table.assign(discounted_return=1.0 * (table["value"] == value))
        assert verdict(tuning, peaked, "SOPC does best") == expected
    assert verdict(tuning, peaked, "LP does best") == UNTOLD


def test_figure_3_and_the_times(monkeypatch):
    monkeypatch.setattr(episodes, "QUICK_BUDGETS", (100, 500))
    monkeypatch.setattr(tuning, "best_planners", lambda problem: episodes.PLANNERS)
    monkeypatch.setattr(budgets, "_HORIZONS", (1, 5))
    monkeypatch.setattr(budgets, "_EXPLORATIONS", (0.01,))
    table = drawn(budgets)
    others = table.query("settings == 'others'")
    assert set(others["method"]) == {"HOLOP", "HOOT", "SequentialPlanning"}
    assert others["label"].str.contains("H = 5").all()  # One step ahead, no input pays.
    first = table.query("start == 0 and settings == 'paper' and budget == 500")
    assert sorted(first["ties"].dropna()) == ["first", "shallowest"]
    returns = first[first["ties"] != "first"].set_index("method")["discounted_return"]
    assert returns[["SOPC", "OPC"]].tolist() == pytest.approx([6.2115, 6.2066], abs=0.002)
    assert verdict(budgets, table, "SOPC holds") == UNTOLD  # No budget was large enough to say.
    assert len(drawn(timing)) == 5 * 2 * 2


def test_soop_matches_its_prototype():
    problem = fh.models.rotary_pendulum()
    returns = [fh.simulate(problem, fh.SOOP(n)).discounted_return for n in (500, 2000, 5000)]
    assert returns == pytest.approx([6.2022, 6.2114, 6.2191], abs=0.005)


def test_figure_5_sopc_holds_the_deadzone_pendulum_from_3000(monkeypatch):
    monkeypatch.setattr(episodes, "QUICK_BUDGETS", (3000, 5000, 10_000))
    table = drawn(deadzone)
    hanging = table.query("method == 'SOPC' and start == 0")
    assert [claim.verdict for claim in deadzone.claims(hanging)] == [HOLDS, HOLDS]
    assert hanging["discounted_return"].between(6.262, 6.274).all()
    actuator = table.set_index("command")["effect"]
    assert actuator[[-9, -1, 0.5, 9]].tolist() == pytest.approx([-8, 0, 0, 9.6])


def test_figure_6_pairs_each_mpc_with_the_sopc_that_got_its_time(monkeypatch):
    monkeypatch.setattr(mpc, "Study", partial(fh.Study, steps=3))
    table = drawn(mpc)
    cases = table.groupby(["objective", "horizon_seconds"])
    assert len(cases) == 6
    for _, rows in cases:
        assert sorted(rows["method"]) == ["NMPC", "NMPC", "SOPC", "SOPC"]
        theirs = rows[rows["method"] == "NMPC"]["seconds"].mean()
        np.testing.assert_allclose(rows["target_seconds"], theirs)
    assert len(mpc.claims(table)) == 6
    assert "of 3 horizons" in mpc.summary(table)


def test_mpc_is_not_stuck_at_the_papers_long_horizons():
    problem = fh.models.rotary_pendulum()
    short, *long = (
        fh.simulate(problem, fh.NMPC(horizon, discounted=False)).undiscounted_return
        for horizon in (20, 30, 35, 40)
    )
    assert min(long) > short - 0.03  # 1% of the gain over doing nothing


def test_every_mpc_on_the_deadzone_meets_sopc_from_the_same_starts(monkeypatch):
    monkeypatch.setattr(deadzone_mpc, "Study", partial(fh.Study, steps=3))
    table = drawn(deadzone_mpc)
    starts = table.groupby("method")["start"].agg(sorted).to_dict()
    methods = "SOPC", "raw", "smoothed", "compensated", "Idle"
    assert starts == {method: list(range(6)) for method in methods}
    assert len(deadzone_mpc.claims(table)) == 3


def test_the_real_time_run_reports_late_steps():
    table = drawn(realtime)
    assert verdict(realtime, table.assign(late=False), "ready") == HOLDS
    assert verdict(realtime, table.assign(late=table.index == 7), "ready") == FAILS
    assert verdict(realtime, table.assign(alpha=3), "holds it") == FAILS


def test_both_inputs_bring_the_arm_home():
    table = drawn(arm)
    last = table.query("method == 'SOPC' and budget == 30_000").iloc[-1]
    assert last[["shoulder", "elbow"]].abs().max() < 0.3


def test_the_measured_error_lies_under_the_certificate():
    rows = drawn(convergence).dropna(subset="budget")
    assert ((rows["OPC"] >= 0) & (rows["OPC"] <= rows["certificate"])).all()
    assert 0 <= rows["SOPC"].iloc[-1] < rows["SOPC"].iloc[0] / 100


def test_the_animation_plays_in_real_time(tmp_path):
    swing_up.animate(drawn(swing_up).head(11), tmp_path / "half-a-second.gif")
    with Image.open(tmp_path / "half-a-second.gif") as gif:
        gif.seek(1)
        assert gif.n_frames * gif.info["duration"] == 500
