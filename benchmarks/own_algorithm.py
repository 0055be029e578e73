"""The output of docs/guides/own-algorithm.md, and the model calls of its iCEM beside CEM's."""

import sys
from pathlib import Path

import fairhorizon as fh

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from manual import DOCS, examples

PLANTS, HORIZON = ("gym_pendulum", "rotary_pendulum"), 40

if __name__ == "__main__":
    names = {"__name__": "__main__"}
    for example in examples(DOCS / "guides" / "own-algorithm.md"):
        exec(example, names)
    for name in PLANTS:
        methods = [names["ICEM"](horizon=HORIZON), fh.CEM(horizon=HORIZON)]
        study = fh.Study(getattr(fh.models, name)(), methods, seconds_per_step=1e-3, trials=0)
        table = study.run(workers=1).summary().set_index("method")
        # Calibration may miss the millisecond by 15%, and the machine may take some of it.
        rates = table["mean_calls"] / (1e3 * table["mean_seconds"] * (1 - table["disturbance"]))
        own, built_in = rates["ICEM"], rates["CEM"]
        print(f"{name}: {own:,.0f} calls a millisecond, {own / built_in:.0%} of {built_in:,.0f}")
