"""How near each method's mean time per step lands to its target. Needs a quiet machine.

Usage: python benchmarks/calibration.py [METHOD ...]
"""

import sys

import fairhorizon as fh
from fairhorizon.cli import lookup
from fairhorizon.compare.fitting.evaluation import TIME_TOLERANCE

TIMES = [1e-4, 5e-4, 2e-3, 1e-2, 5e-2]


def main():
    methods = [lookup.method(name) for name in sys.argv[1:]] or lookup.default_methods()
    scaled = [method for method in methods if method.effort == "budget" or method.spare]
    study = fh.Study(
        fh.models.rotary_pendulum(), scaled, seconds_per_step=TIMES, starts=4, trials=0
    )
    table = study.run().summary().query("role == 'timed'")
    table["error"] = table["mean_seconds"] / table["target_seconds"] - 1
    errors = table.pivot(index="method", columns="target_seconds", values="error")
    print(errors.rename(columns=lambda seconds: f"{1e3 * seconds:g} ms").map("{:+.1%}".format))
    worst = table["error"].abs().max()
    print(f"worst error {worst:.1%}, where {TIME_TOLERANCE:.0%} is allowed")
    return int(worst > TIME_TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
