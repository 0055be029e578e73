"""Studies of several problems, in one table."""

from collections.abc import Mapping

import pandas as pd

from fairhorizon.compare.results.results import Results


def suite_table(studies: Mapping[str, Results]) -> pd.DataFrame:
    """The summaries one below another, each with its problem's name."""
    if len(cpus := {results.manifest["machine"]["cpu"] for results in studies.values()}) > 1:
        raise ValueError(f"times from different machines cannot share a table: {sorted(cpus)}")
    tables = [results.summary().assign(problem=name) for name, results in studies.items()]
    table = pd.concat(tables, ignore_index=True)
    return table[["problem", *table.columns[:-1]]]
