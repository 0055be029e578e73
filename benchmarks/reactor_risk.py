"""The figures of docs/guides/reactor.md: its own examples, with 64 draws. It takes five minutes.

python benchmarks/reactor_risk.py
"""

import re
import sys
from pathlib import Path

import pandas as pd

import fairhorizon as fh

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from manual import DOCS, examples


def main():
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.max_colwidth", 120)
    code = "".join(examples(DOCS / "guides" / "reactor.md"))
    code = re.sub(r"^fh.figures.save.*", "", code.replace("SEEDS = 2", "SEEDS = 64"), flags=re.M)
    names = {}
    exec(code, names)
    results = names["results"]
    print(results.summary()[["method", "undiscounted_return", "risk", "risk_high", "worst_draw"]])
    print(*results.verdict())
    fh.figures.plot_risk(results).savefig(DOCS / "images" / "reactor-risk.png", dpi=130)


if __name__ == "__main__":
    main()
