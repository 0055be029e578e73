"""Every built-in method drives Gymnasium's own environments, over seeds 0 to 99.

    python benchmarks/gymnasium_returns.py [METHOD ...]

Each method gets the same number of trial settings, and the best on seeds from 1000 is scored.
The times are not matched: budgets are equal, and a horizon is one more setting to choose.
"""

import argparse
import time

import gymnasium
import numpy as np

import fairhorizon as fh
from fairhorizon.compare import gym
from fairhorizon.compare.tuning import trial_settings

TASKS = {
    "Pendulum-v1": (fh.models.gym_pendulum(), gym.pendulum_state, -140),
    "MountainCarContinuous-v0": (fh.models.mountain_car(), None, 93),
}
BUDGET, HORIZONS, TRIALS = 10_000, (20, 40), 8
SCORED, TUNING = range(100), range(1000, 1010)


def built_in_methods():
    exported = {name: getattr(fh, name) for name in fh.__all__ if name[0].isupper()}
    return {
        name: kind
        for name, kind in exported.items()
        if isinstance(kind, type) and issubclass(kind, fh.Method)
        if kind not in (fh.Method, fh.OnModel)
    }


def candidates(method, problem):
    if method.effort == "budget":
        method = method.replace(budget=BUDGET)
    trials = [method.replace(**changes) for changes in trial_settings(method, problem, TRIALS)]
    if method.effort != "horizon":
        return trials
    return [trial.replace(horizon=HORIZONS[at % len(HORIZONS)]) for at, trial in enumerate(trials)]


def drive(name, method, seeds):
    """The return of each seed, and the mean seconds of a step, the environment's included."""
    problem, to_state, _ = TASKS[name]
    environment, policy = gymnasium.make(name), gym.Policy(method.build(problem), to_state)
    returns, steps, began = [], 0, time.perf_counter()
    for seed in seeds:
        returns.append(gym.episode_return(environment, policy, seed))
        steps += len(policy.statuses)
    return np.array(returns), (time.perf_counter() - began) / steps


def report(name, kind):
    """Print a row for the best settings of one method, and return its mean."""
    try:
        tried = candidates(kind(), TASKS[name][0])
        chosen = max(tried, key=lambda method: drive(name, method, TUNING)[0].mean())
        returns, seconds = drive(name, chosen, SCORED)
    except fh.Unsupported as reason:
        print(f"| {kind.__name__} | | | | {reason} |", flush=True)
        return -np.inf
    defaults = kind().settings
    changed = ", ".join(f"{k}={v}" for k, v in chosen.settings.items() if v != defaults[k])
    mean, error = returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns))
    figures = f"{mean:.1f} ± {error:.1f} | {returns.min():.1f} | {1e3 * seconds:.2f}"
    print(f"| {kind.__name__} | {figures} | {changed} |", flush=True)
    return mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help="such as SOPC; by default all")
    kinds = [getattr(fh, name) for name in parser.parse_args().methods]
    for name, (_, _, target) in TASKS.items():
        print(f"\n{name}\n\n| method | mean ± s.e. | worst | ms per step | settings |")
        print("|---|---|---|---|---|")
        best = max(report(name, kind) for kind in kinds or built_in_methods().values())
        verdict = "met" if best >= target else "missed"
        print(f"\nbest mean {best:.1f}; the target of {target} is {verdict}")


if __name__ == "__main__":
    main()
