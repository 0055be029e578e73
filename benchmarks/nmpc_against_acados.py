"""NMPC against acados, converged and as the real-time iteration, in closed loop.

    python benchmarks/nmpc_against_acados.py [PLANT ...] [--build-only]

It needs your own install of acados: see examples/with_acados.py, which builds its program. Both
sides get the same steps, objective, horizon, scales and tolerance, and acados starts from NMPC's
first plan. That first step is left out of the times.

NMPC runs as it comes. acados is tuned for each row, on the very episode that is timed: over HPIPM's
mode, Riccati recursion, condensing, barrier and warm start, and over shifting. It takes the fastest
settings whose closed loop is as good as NMPC's or, if none is, as its own best.

A time is the mean over the episode, around the Python call, with each step at its fastest of a few
interleaved runs. The last column sets NMPC's whole time against acados' own clock, with no Python.
"""

import argparse
import runpy
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fairhorizon as fh
from fairhorizon.loop.episode import run_episode

RUNS, TUNING_RUNS = 15, 3
MOST_TIME = 1 / 2
SAME = 1e-3  # Closed loops are as good if they differ by this share of the gain over doing nothing.
KEPT = 1e-4  # the total violation that is taken for a solver's tolerance


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


PLANTS = {
    "stirred-tank": (fh.models.stirred_tank, 20),
    "rotary-pendulum": (fh.models.rotary_pendulum, 20),
    "quadrotor": (fh.models.quadrotor, 20),
    "chain": (fh.models.chain, 40),
}
SQUARE_ROOT = {"qp_solver_ric_alg": 1, "qp_solver_cond_ric_alg": 1}
# HPIPM's absolute mode is too coarse for SQP to converge, but it serves a single iteration.
ABSOLUTE = {"hpipm_mode": "SPEED_ABS"}
COMPILED = {False: [{}, SQUARE_ROOT], True: [{}, ABSOLUTE, ABSOLUTE | SQUARE_ROOT]}


class Result(NamedTuple):
    method: fh.Method
    episode: fh.Episode
    seconds: float


def race(problem, methods, runs):
    """A `Result` for each method, from interleaved runs."""
    controllers = [method.build(problem) for method in methods]
    episodes = [[run_episode(problem, each) for each in controllers] for _ in range(runs)]
    return [
        Result(method, own[0], np.min([each.seconds[1:] for each in own], axis=0).mean())
        for method, own in zip(methods, zip(*episodes, strict=True), strict=True)
    ]


def tuned(problem, acados, ours):
    """`acados` with its best settings, found by two passes over one setting at a time."""
    choices = {
        "shift": [True, False],
        "options": COMPILED[acados.real_time],
        "block": [1, 2, 4, 5, 10, acados.horizon],
        "barrier": [10.0**power for power in range(1, -7, -1)],
        "warm_start": [0, 2, 3],
    }
    wanted = ours.discounted_return
    slack = SAME * abs(wanted - fh.simulate(problem, fh.Idle()).discounted_return)
    allowed, tried = max(KEPT, ours.total_violation), []
    for setting, values in [*choices.items()] * 2:
        candidates = [acados.replace(**{setting: value}) for value in values]
        new = [each for each in candidates if each not in [result.method for result in tried]]
        tried += race(problem, new, TUNING_RUNS)
        sound = [result for result in tried if result.episode.total_violation <= allowed] or tried
        least = min(wanted, max(result.episode.discounted_return for result in sound)) - slack
        good = [result for result in sound if result.episode.discounted_return >= least]
        acados = min(good, key=lambda result: result.seconds).method
    return acados


def own_clock(problem, acados):
    """acados' time for a step, as it measures that itself."""
    controller, times = acados.build(problem), []

    def timed(x, step, previous_input):
        plan = controller.plan(x, step=step, previous_input=previous_input)
        times[-1].append(controller.solver.get_stats("time_tot"))
        return plan

    timed.reset = controller.reset
    for _ in range(RUNS):
        times.append([])
        fh.simulate(problem, timed)
    return np.min(times, axis=0)[1:].mean()


def describe(result):
    """The cost, and whatever went wrong."""
    episode = result.episode
    faults = [f"violation {episode.violation:.0e}"] * (episode.total_violation > KEPT)
    if not result.method.real_time and (count := (episode.statuses != "ok").sum()):
        faults.append(f"{count} not ok")
    elif episode.failures:
        faults.append(f"{episode.failures} failed")
    return ", ".join([f"{-episode.discounted_return:.6g}", *faults])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plants", nargs="*", help=f"of {', '.join(PLANTS)}; by default all")
    parser.add_argument("--build-only", action="store_true", help="compile, and time nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.plants) - set(PLANTS):
        parser.error(f"there is no plant {unknown.pop()!r}")
    warnings.filterwarnings("ignore", "CasADi version .* is not tested")
    Acados = example("with_acados.py")["Acados"]

    rows, notes = [], []
    for name in arguments.plants or PLANTS:
        problem, horizon = PLANTS[name][0](), PLANTS[name][1]
        for real_time in (False, True):
            ours = fh.NMPC(horizon=horizon, real_time=real_time)
            acados = Acados(horizon, real_time, ours.tolerance, first_guess=ours)
            if arguments.build_only:
                for options in COMPILED[real_time]:
                    acados.replace(options=options).build(problem)
                continue
            acados = tuned(problem, acados, fh.simulate(problem, ours))
            we, they = race(problem, [ours, acados], RUNS)
            ratio, row = we.seconds / they.seconds, f"{name}, {'RTI' if real_time else 'SQP'}"
            costs = we.episode.discounted_return / they.episode.discounted_return
            rows.append(
                f"| {row} | {describe(we)} | {describe(they)} | {costs:.4f} "
                f"| {1e6 * we.seconds:.0f} | {1e6 * they.seconds:.0f} | {ratio:.3f} "
                f"| {we.seconds / own_clock(problem, acados):.2f} |"
            )
            notes.append(
                f"{row}: the target of {MOST_TIME} is {'met' if ratio <= MOST_TIME else 'missed'}. "
                f"acados had block={acados.block}, shift={acados.shift}, barrier={acados.barrier}, "
                f"warm_start={acados.warm_start}, options={acados.options}"
            )
    if rows:
        # Last, since acados prints whenever a trial's settings fail.
        print(
            "\n| plant | NMPC's cost | acados' cost | ratio | NMPC, us | acados, us | ratio ",
            end="",
        )
        print("| to acados' clock |", "|---" * 8 + "|", *rows, "", *notes, sep="\n")


if __name__ == "__main__":
    main()
