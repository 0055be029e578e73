"""From a table of results to a verdict on a claim.

The paper runs one episode, from hanging. Near-ties in a search make such a return fragile, so
each test is repeated from starts that differ very little, and they must agree. Where the paper
leaves a choice to us, the test is also repeated under each alternative.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import pandas as pd

HOLDS, FAILS, UNTOLD = "holds", "does not hold", "cannot be told"
DEPENDS = "depends"

MISMATCH = 1.25
"""Times that differ by more than this factor are not the same time."""

Finding: TypeAlias = tuple[bool | None, str]
"""Whether a claim is true of one start's rows, or None if they cannot say; and the figures."""

Test: TypeAlias = Callable[[pd.DataFrame], Finding]


class Claim(NamedTuple):
    """A statement, and what the results say of it.

    Attributes:
        evidence: how the verdict follows, such as from how many starts the statement was true.
        in_paper: false for a further question that the same experiments answer.
    """

    claim: str
    measured: str
    evidence: str
    verdict: str
    in_paper: bool = True


def judge(statement: str, table: pd.DataFrame, test: Test, *, in_paper: bool = True) -> Claim:
    """Apply `test` to the rows of each start. The figures shown are the first start's."""
    findings = [
        (None, "an episode was lost") if rows["discounted_return"].isna().any() else test(rows)
        for _, rows in table.groupby("start")
    ]
    truths = [None if truth is None else bool(truth) for truth, _ in findings]
    verdict = HOLDS if set(truths) == {True} else FAILS if set(truths) == {False} else UNTOLD
    evidence = f"{truths.count(True)} of {len(truths)}"
    if None in truths:
        evidence += f", {truths.count(None)} undecided"
    return Claim(statement, findings[0][1], evidence, verdict, in_paper)


def combine(cases: Mapping[str, Claim]) -> Claim:
    """One claim from its verdicts in several named cases. It depends if it both holds and fails."""
    verdicts = {claim.verdict for claim in cases.values()}
    verdict = DEPENDS if verdicts >= {HOLDS, FAILS} else UNTOLD if UNTOLD in verdicts else None

    def by_case(texts: list[str]) -> str:
        if len(set(texts)) == 1:
            return texts[0]
        return ". ".join(f"*{name}:* {text}" for name, text in zip(cases, texts, strict=True))

    claims = list(cases.values())
    return claims[0]._replace(
        measured=by_case([claim.measured for claim in claims]),
        evidence=by_case([claim.evidence for claim in claims]),
        verdict=verdict or claims[0].verdict,
    )


def judge_by(
    column: str, statement: str, table: pd.DataFrame, test: Test, *, in_paper: bool = True
) -> Claim:
    """`judge` for each value in `column`, combined. Rows that have none take part in every case."""
    choices = table[column]
    return combine(
        {
            name: judge(
                statement, table[choices.isna() | (choices == name)], test, in_paper=in_paper
            )
            for name in choices.dropna().unique()
        }
    )


def listing(values: "pd.Series[float]", digits: int = 4) -> str:
    """As in "SOPC 6.2216, OPC 6.2101"."""
    return ", ".join(f"{name} {value:.{digits}f}" for name, value in values.items())


def markdown(table: pd.DataFrame, notes: Iterable[str]) -> str:
    """A table of `Claim`s with their figures' names, as a page."""
    lines = [line for note in notes for line in (note, "")]
    for in_paper, title in (True, "Claims of section 5"), (False, "Further questions"):
        if (rows := table[table["in_paper"] == in_paper]).empty:
            continue
        counts = rows["verdict"].value_counts()
        words = HOLDS, FAILS, DEPENDS, UNTOLD
        tally = ", ".join(f"{word}: {counts.get(word, 0)}" for word in words)
        lines += [f"## {title}", "", f"{tally.capitalize()}.", ""]
        lines.append("| figure | claim | measured | true from starts | verdict |")
        lines.append("|---" * 5 + "|")
        cells = rows[["figure", "claim", "measured", "evidence", "verdict"]].to_numpy()
        lines += ["| {} | {} | {} | {} | **{}** |".format(*row) for row in cells]
        lines.append("")
    return "\n".join(lines)
