"""Each method that needs no settings drives Gymnasium's own environments, over seeds 0 to 99.

    python benchmarks/gymnasium_returns.py [METHOD ...]

A study on our own model of each environment first tunes the method, for 1 ms a step.
"""

import argparse
import time

import gymnasium
import numpy as np

import fairhorizon as fh
from fairhorizon.cli import names

TASKS = {
    "Pendulum-v1": (fh.models.gym_pendulum(), fh.gym.pendulum_state, -140),
    "MountainCarContinuous-v0": (fh.models.mountain_car(), None, 93),
}
SECONDS, TUNING_SECONDS = 1e-3, 15
SCORED = range(100)
# Hindsight knows the future, and a PID must be told its loops.
METHODS = [name for name in names.METHODS if name not in ("Hindsight", "PID")]


def tuning_study(method, problem):
    options = {"seconds_per_step": SECONDS, "tuning_seconds": TUNING_SECONDS}
    return fh.Study(problem, {"it": method}, starts=8, **options).run(workers=1)


def drive(name, method, seeds):
    """The return of each seed, and the mean CPU seconds of a step, the environment's included."""
    problem, to_state, _ = TASKS[name]
    environment, policy = gymnasium.make(name), fh.gym.Policy(method.build(problem), to_state)
    returns, steps, began = [], 0, time.process_time()
    for seed in seeds:
        returns.append(fh.gym.episode_return(environment, policy, seed))
        steps += len(policy.statuses)
    return np.array(returns), (time.process_time() - began) / steps


def report(name, kind):
    """Print a row for the best settings of one method, and return its mean."""
    results = tuning_study(kind(), TASKS[name][0])
    if reason := results.manifest["entries"][0]["unavailable"]:
        print(f"| {kind.__name__} | | | | {reason} |", flush=True)
        return -np.inf
    chosen = results.method("it")
    returns, seconds = drive(name, chosen, SCORED)
    defaults = kind().settings
    changed = ", ".join(f"{k}={v}" for k, v in chosen.settings.items() if v != defaults[k])
    mean, error = returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns))
    figures = f"{mean:.1f} ± {error:.1f} | {returns.min():.1f} | {1e3 * seconds:.2f}"
    print(f"| {kind.__name__} | {figures} | {changed} |", flush=True)
    return mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help="such as SOPC; by default all")
    kinds = [getattr(fh, name) for name in parser.parse_args().methods or METHODS]
    for name, (_, _, target) in TASKS.items():
        print(f"\n{name}\n\n| method | mean ± s.e. | worst | ms per step | settings |")
        print("|---|---|---|---|---|")
        best = max(report(name, kind) for kind in kinds)
        verdict = "met" if best >= target else "missed"
        print(f"\nbest mean {best:.1f}; the target of {target} is {verdict}")


if __name__ == "__main__":
    main()
