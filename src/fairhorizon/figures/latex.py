"""Text and tables as LaTeX that pdflatex compiles with no package but booktabs."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega"
)
_SMALL = {chr(0x3B1 + place): name for place, name in enumerate(_GREEK.split()) if name != "-"}
# The other capitals look like Latin ones, so LaTeX has no names for them.
_CAPITAL = {c.upper(): _SMALL[c].removeprefix("var").title() for c in "γδθλξπσυφψω"}
_SYMBOLS = {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "±": "pm", "·": "cdot"}
_SYMBOLS |= {"→": "to", "∞": "infty", "\N{MULTIPLICATION SIGN}": "times", "\N{MICRO SIGN}": "mu"}
_CHARACTERS = (
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After a row's \\, these would be read as its arguments.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {"\N{EN DASH}": "--", "\N{EM DASH}": "---", "\N{MINUS SIGN}": "$-$"}
    | {"\N{DAGGER}": r"\dag{}", "°": r"$^\circ$"}
    | {char: f"$\\{name}$" for char, name in (_SMALL | _CAPITAL | _SYMBOLS).items()}
    | {char: char for char in "ßæÆøØœŒłŁ"}
)
# Grave, acute, circumflex, tilde, macron, breve, dot, diaeresis, ring, double acute, caron, cedilla
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_MINUS = re.compile(r"(?<![\w-])-(?=\d|inf\b)")


def escape(text: str) -> str:
    """`text` as LaTeX that prints it."""
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(char: str) -> str:
    if char in _CHARACTERS:
        return _CHARACTERS[char]
    if not char.isprintable():
        return " "
    if char.isascii():
        return char
    parts = unicodedata.normalize("NFKD", char)
    base, marks = parts[0], parts[1:]
    if kind := {"<super>": "super", "<sub>": "sub"}.get(
        unicodedata.decomposition(char).split(" ")[0]
    ):
        return rf"\text{kind}script{{{escape(parts)}}}"
    if base.isascii() and base.isalpha() and marks in _ACCENTS:
        return f"\\{_ACCENTS[marks]}{{{base}}}"
    # LuaLaTeX and XeLaTeX print it if the font has it. pdflatex would stop, so it gets the number.
    return rf"{{\ifdefined\Umathchar {char}\else (U+{ord(char):04X})\fi}}"


def tabular(groups: Sequence[Sequence[Mapping[str, str]]], key: str = "", left: int = 1) -> str:
    """Groups of rows of text, as LaTeX with a rule between the groups and the `key` below.

    The first `left` columns are set flush left.
    """

    def line(cells: Iterable[str]) -> str:
        return " & ".join(_MINUS.sub("$-$", escape(cell)) for cell in cells) + r" \\"

    head = list(groups[0][0])
    lines = [
        rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(head) - left)}}}",
        r"\toprule",
        line(head),
    ]
    for rows in groups:
        lines += [r"\midrule", *(line(row.values()) for row in rows)]
    lines.append(r"\bottomrule")
    for text in key.splitlines():
        lines.append(rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {escape(text)}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])
