"""The manual's pages and their examples, for the tests, benchmarks and scripts that run them."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCS, README = ROOT / "docs", ROOT / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]

# A block of Python, and the block of text that shows its output, if one follows.
EXAMPLE = re.compile(
    r"^```python\n(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text\n(?P<output>(?:(?!```).*\n)*)```\n)?",
    re.M,
)


def examples(page):
    return [example["code"] for example in EXAMPLE.finditer(page.read_text(encoding="utf-8"))]


def reads_a_file(code):
    """tests/test_existing_models.py makes these files, and runs the examples that read them."""
    return '"motor.onnx"' in code or '"tank.fmu"' in code
