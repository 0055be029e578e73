"""One self-contained HTML page about a study, and the files that go with it."""

import base64
import io
from os import PathLike
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from fairhorizon.compare.results import store
from fairhorizon.compare.results.manifest import EntryRecord
from fairhorizon.compare.results.results import Results
from fairhorizon.compare.results.scale import MARGIN
from fairhorizon.compare.results.standings import SCORES, TOO_SLOW, Score
from fairhorizon.compare.results.statistics import CONFIDENCE
from fairhorizon.compare.storage.spreadsheet import write_csv
from fairhorizon.controller import Status
from fairhorizon.figures import style, tables
from fairhorizon.figures.curves import plot_returns
from fairhorizon.figures.tables import Row, number
from fairhorizon.figures.trajectories import plot_trajectories

_MOST_LOST = 50


def write_report(results: Results, out: str | PathLike[str]) -> Path:
    """Write the results, figures, tables and report.html to `out`. Returns the report's path."""
    with store.claim(Path(out), results.manifest["problem"]["fingerprint"]) as (folder, _):
        store.write(folder, results, results.summary())
        with folder.writing() as scratch:
            drawn = {
                name: style.save(figure, scratch / name)[1].read_bytes()
                for name, figure in _figures(results).items()
            }
            write_csv(results.differences(), scratch / "differences.csv")
            write_csv(results.constraints(), scratch / "constraints.csv")
            (scratch / "summary.tex").write_text(tables.latex_table(results), encoding="utf-8")
            (scratch / "report.html").write_text(_page(results, drawn), encoding="utf-8")
    return folder.path / "report.html"


def html_report(results: Results) -> str:
    """The report, as a page that needs no other file and no network."""
    return _page(results, {name: _png(figure) for name, figure in _figures(results).items()})


def _figures(results: Results) -> dict[str, Figure]:
    return {"returns": plot_returns(results), "trajectories": plot_trajectories(results)}


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return file.getvalue()


def _page(results: Results, pictures: dict[str, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fairhorizon.figures", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    groups = tables.in_order(results.summary())
    lost = results.episodes[results.episodes["lost"] != ""]
    return environment.get_template("report.html.jinja").render(
        manifest=results.manifest,
        verdicts={score: results.verdict(score) for score in SCORES},
        scores={score: tables.score_table(results, score) for score in SCORES},
        differences={score: _differences(results, score) for score in SCORES},
        times=[[_times(row) for row in rows] for rows in groups],
        failures=[[_failures(row) for row in rows] for rows in groups],
        lost=[[_lost(row) for row in lost.head(_MOST_LOST).to_dict("records")]],
        constraints=tables.constraint_table(results),
        lost_count=len(lost),
        settings=[[_settings(entry) for entry in results.manifest["entries"]]],
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        confidence=f"{CONFIDENCE:.0%}",
        margin=f"{MARGIN:.0%}",
        too_slow=TOO_SLOW,
    )


def _head(row: Row) -> dict[str, str]:
    target = row["target_seconds"] or float("nan")
    return {"method": row["method"], "target (ms)": number(1e3 * target)}


def _differences(results: Results, score: Score) -> list[list[dict[str, str]]]:
    def cells(row: Row) -> dict[str, str]:
        return {
            **_head(row),
            "versus": row["versus"],
            "difference": tables.interval(row["difference"], row["low"], row["high"]),
            **{name: str(row[name]) for name in ("wins", "ties", "losses", "verdict")},
        }

    if (table := results.differences(score)).empty:
        return []
    groups = table.groupby("target_seconds", dropna=False)
    return [[cells(row) for row in rows.to_dict("records")] for _, rows in groups]


def _times(row: Row) -> dict[str, str]:
    return {
        **_head(row),
        **tables.times(row),
        "steps over target": f"{row['overruns']:,}",
        "taken by the machine": f"{row['disturbance']:.0%}",
        "building (s)": number(row["build_seconds"], ".2f"),
        "tuning (s)": number(row["tuning_seconds"], ".2f"),
    }


def _failures(row: Row) -> dict[str, str]:
    return {
        **_head(row),
        **{status.value: f"{row[status.value]:,}" for status in Status},
        "lost episodes": str(row["lost_episodes"]),
        "largest violation": number(row["violation"]),
    }


def _lost(row: Row) -> dict[str, str]:
    return {**_head(row), "start": str(row["start"]), "seed": str(row["seed"]), "note": row["lost"]}


def _settings(entry: EntryRecord) -> dict[str, str]:
    listed = ", ".join(f"{name}={value!r}" for name, value in entry["settings"].items())
    return {**_head(entry), "settings": listed, "tuned": ", ".join(entry["tuned"])}
