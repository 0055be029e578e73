"""Tables as CSV files that are safe to open in a spreadsheet, and that survive its saving them."""

import csv
from pathlib import Path

import pandas as pd


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` with an apostrophe before any text that a spreadsheet would evaluate."""
    names = table.select_dtypes(["object", "string"]).columns
    text = {name: table[name].map(_guarded) for name in names}
    table.assign(**text).rename(columns=_guarded).to_csv(
        path, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


def read_cells(path: Path) -> pd.DataFrame:
    """Every cell as text, without that apostrophe, whichever separator the file was saved with."""
    cells = pd.read_csv(
        path,
        sep=None,
        engine="python",
        skipinitialspace=True,
        dtype=str,
        keep_default_na=False,
        encoding="utf-8-sig",
        encoding_errors="replace",
    ).fillna("")
    cells.columns = cells.columns.str.strip().str.lower()
    return cells[(cells != "").any(axis=1)].map(lambda cell: cell.removeprefix("'"))


def _guarded(cell: object) -> object:
    if isinstance(cell, str) and (cell[:1].isspace() or cell.startswith(tuple("=+-@'"))):
        return f"'{cell}"
    return cell
