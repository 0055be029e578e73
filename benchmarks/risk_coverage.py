"""How often the 95% bound on the risk is at least the true rate, in seeded studies.

First on events whose rate is known in closed form, with the real draws and the real bound. The
same draws show how often the paired test names a winner between two methods with equal means.
Then end to end, for NMPC on an oven, against the rate in 2,000 other draws. It takes three minutes.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from scipy import stats

import fairhorizon as fh
from fairhorizon.compare.analysis import statistics

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from seeded_risks import EVENTS, coverage, drawn_plants

STUDIES = 1000
SIZES, RATES = (1, 2, 4, 8), (0.02, 0.05, 0.1, 0.15, 0.27, 0.5)
DESIGNS = {1: (10, 16, 20, 64), 4: (5,), 8: (2, 4), 20: (1,)}  # starts -> seeds
OVEN_STUDIES, OVEN_DRAWS = 200, 2000
TOLERANCES = (0.0, 0.2, 0.4)  # K. Each gives the same episodes another rate.


def allowed(studies):
    """95%, within sampling error."""
    return stats.binom.ppf(0.001, studies, statistics.CONFIDENCE) / studies


def false_winners(plants):
    """The share of studies with a winner, for a symmetric and a skewed difference with mean 0."""
    first, second = plants[..., 0], plants[..., 1]
    differences = (first - 0.5) * (second - 0.5), stats.expon.ppf(first) - 1
    over = 2 if plants.shape[1] >= statistics.MIN_STARTS else 1  # As in a study: see `Cases`.
    shares = []
    for each in differences:
        intervals = [statistics.mean(gains) for gains in each.mean(axis=over)]
        shares.append(np.mean([found.low > 0 or found.high < 0 for found in intervals]))
    return shares


def closed_forms():
    print("| starts | seeds | mean coverage | least | false winners, symmetric | skewed |")
    least = 1.0
    for starts, counts in DESIGNS.items():
        drawn = drawn_plants(STUDIES, starts, max(counts))
        for seeds in counts:
            plants = drawn[:, :, :seeds]
            found = [
                coverage(event(plants[..., :size], rate), rate)
                for event, size, rate in itertools.product(EVENTS, SIZES, RATES)
            ]
            shares = np.mean(found), min(found), *false_winners(plants)
            cells = " | ".join(f"{share:.1%}" for share in shares)
            print(f"| {starts} | {seeds} | {cells} |", flush=True)
            least = min(least, *found)
    return least


def oven_study(starts, seeds):
    def ode(x, u, p):
        flow = x[1] - x[0]
        return [flow / 40 - p["loss"] * (x[0] - 20) / 400, (12 * p["gain"] * u[0] - flow) / 15]

    oven = fh.Problem(
        states=[
            fh.State("product", limits=(None, 180), span=(160, 175)),
            fh.State("element", span=(170, 195)),
        ],
        inputs=[fh.Input("power", 0, 4, change_cost=2)],
        ode=ode,
        dt=5,
        cost=lambda x, u: 185 - x[0],
        parameters={"gain": 1.0, "loss": 1.0},
        discount=1,
        start=[165, 180],
        steps=60,
    )
    drawn = {"gain": stats.uniform(0.7, 0.6), "loss": stats.uniform(0.7, 0.6)}
    plant = fh.Plant(oven, parameters=drawn, process_noise=[0.1, 0.2], measurement_noise=0.1)
    method = fh.OnModel(fh.NMPC(), oven.tightened({"product": 0.5}))
    return fh.Study(oven, [method], plant=plant, starts=starts, seeds=seeds).run(workers=1)


def part(results, seeds, tolerance):
    """NMPC's row of `risks`, as a study with only these seeds and that tolerance gives it."""
    limits = [record | {"tolerance": tolerance} for record in results.manifest["constraints"]]
    manifest = results.manifest | {"seeds": list(seeds), "constraints": limits}
    rows = np.flatnonzero(results.episodes["seed"].isin(seeds))
    return fh.Results(manifest, [results.trajectories[row] for row in rows]).risks().iloc[0]


def oven():
    print("| starts | seeds | tolerance | true rate | coverage | studies with no violation |")
    least = 1.0
    for starts, seeds in ((1, 20), (4, 5)):
        scored, total = OVEN_STUDIES * seeds, OVEN_STUDIES * seeds + OVEN_DRAWS // starts
        results = oven_study(starts, total)
        for tolerance in TOLERANCES:
            rate = part(results, range(scored, total), tolerance).risk
            rows = [part(results, range(n, n + seeds), tolerance) for n in range(0, scored, seeds)]
            covered = np.mean([row.risk_high >= rate for row in rows])
            blind = np.mean([row.broken == 0 for row in rows])
            cells = " | ".join(f"{share:.1%}" for share in (rate, covered, blind))
            print(f"| {starts} | {seeds} | {tolerance} K | {cells} |", flush=True)
            least = min(least, covered)
    return least


if __name__ == "__main__":
    missed = [closed_forms() < allowed(STUDIES), oven() < allowed(OVEN_STUDIES)]
    sys.exit(int(any(missed)))
