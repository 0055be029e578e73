"""Run the manual's examples, and rewrite what they print and draw.

    python docs/refresh_outputs.py [PAGE ...]

Some outputs depend on measured times, so keep the machine quiet. Then check the prose around each
change that `git diff` shows.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from manual import DOCS, EXAMPLE, PAGES, reads_a_file

WIDTH = 100
# By page: the file that its examples save, and its name under images/.
IMAGES = {
    "tutorial.md": ("arm.png", "tutorial.png"),
    "figures.md": ("paper/regret.png", "figure-regret.png"),
    "uncertainty.md": ("risk.png", "risk.png"),
}


def wrapped(output: str) -> str:
    """Long sentences are broken into lines. The rows of a table, which have gaps, are not."""
    lines = [line.rstrip() for line in output.splitlines()]
    return "".join(f"{line if '  ' in line else textwrap.fill(line, WIDTH)}\n" for line in lines)


def refresh(page: Path) -> None:
    """An output that the page cuts short, with "...", is left as it is."""
    names = {"__name__": "__main__"}

    def run(example: re.Match[str]) -> str:
        code, shown = example.groups()
        if reads_a_file(code):
            return example[0]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(code, page.name, "exec"), names)
        if shown is None or shown.endswith("...\n"):
            return example[0]
        return f"```python\n{code}```\n\n```text\n{wrapped(output.getvalue())}```\n"

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(EXAMPLE.sub(run, page.read_text(encoding="utf-8")), encoding="utf-8")
        if page.name in IMAGES:
            saved, name = IMAGES[page.name]
            shutil.copyfile(saved, DOCS / "images" / name)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        if "```text" in page.read_text(encoding="utf-8"):
            refresh(page)
