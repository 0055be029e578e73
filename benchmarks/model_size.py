"""Build time, memory and time a step against the size of a plant, from an empty model cache.

    python benchmarks/model_size.py [plant ...] [--methods NMPC ILQR ...]

A plant is "network", "reactor", or a number of states: a ring of pendulums with ten inputs. Each
build has a process of its own. The searches' own code, which is compiled once for all plants, is
kept. The peer is one step of the plant in CasADi's interpreter, whose time grows with the model.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import casadi as ca
import numpy as np

import fairhorizon as fh
from fairhorizon.codegen.cache import cache_folder

HORIZON, CALLS, STEPS = 20, 5000, 6
METHODS = {
    "NMPC": fh.NMPC(horizon=HORIZON),
    "ILQR": fh.ILQR(CALLS, horizon=HORIZON),
    "RefinedSOPC": fh.RefinedSOPC(CALLS, horizon=HORIZON),
    "MPPI": fh.MPPI(CALLS, horizon=HORIZON),
    "CEM": fh.CEM(CALLS, horizon=HORIZON),
    "SOPC": fh.SOPC(CALLS),
    "LQR": fh.LQR(),
}


def ring(states):
    count, inputs = states // 2, min(10, states // 2)
    drives = ca.DM(np.eye(count)[:, np.linspace(0, count, inputs, endpoint=False).astype(int)])

    def ode(x, u):
        angles, speeds = x[:count], x[count:]
        pull = 4 * ca.sin(ca.vertcat(angles[1:], angles[0]) - angles)
        torque = pull - ca.vertcat(pull[-1], pull[:-1]) + ca.sparsify(drives) @ u
        return ca.vertcat(speeds, torque - 3 * ca.sin(angles) - 0.1 * speeds)

    return fh.Problem(
        states=[fh.State(f"x{n}") for n in range(2 * count)],
        inputs=[fh.Input(f"u{n}", -2, 2) for n in range(inputs)],
        ode=ode,
        dt=0.1,
        cost=lambda x, u: ca.sumsqr(x) + 0.1 * ca.sumsqr(u),
        discount=0.95,
        start=np.random.default_rng(0).uniform(-0.5, 0.5, 2 * count),
    )


def network():
    random = np.random.default_rng(0)
    shapes = (64, 3), (64, 64), (2, 64)
    first, second, last = (ca.DM(random.normal(size=s) / np.sqrt(s[1])) for s in shapes)

    def step(x, u):
        learned = last @ ca.tanh(second @ ca.tanh(first @ ca.vertcat(x, u)))
        return x + 0.1 * (ca.vertcat(x[1], u) + learned)

    return fh.Problem(
        states=[fh.State("position"), fh.State("speed")],
        inputs=[fh.Input("force", -2, 2)],
        step=step,
        cost=lambda x, u: ca.sumsqr(x) + 0.1 * u**2,
        discount=0.95,
        start=[1, 0],
    )


def measure(plant, method):
    named = {"network": network, "reactor": fh.models.polymerisation_reactor}
    began = time.perf_counter()
    problem = named[plant]() if plant in named else ring(int(plant))
    try:
        controller = METHODS[method].build(problem)
    except fh.Unsupported as error:
        return f"{error} | | | |"
    built = time.perf_counter() - began
    owners = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    megabytes = sum(resource.getrusage(owner).ru_maxrss for owner in owners) / 1024

    x, seconds = problem.start, []
    for step in range(STEPS):
        began = time.perf_counter()
        u = controller.plan(x, step=step).inputs[0]
        seconds.append(time.perf_counter() - began)
        x = problem.transition(x, u)[0]
    rollout, began = problem.equations.advance.fold(100), time.perf_counter()
    rollout(x, u, problem.parameters.at(0))
    peer, ours = (time.perf_counter() - began) / 100, np.median(seconds)
    return f"{built:.1f} | {megabytes:.0f} | {1e3 * ours:.3g} | {ours / peer:.3g} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=["reactor", "network", "24", "50", "120"])
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    arguments = parser.parse_args()
    for method in arguments.methods:
        METHODS[method].build(ring(4))
    os.environ["NUMBA_CACHE_DIR"] = str(cache_folder())
    print("| plant | method | build, s | memory, MB | a step, ms | in CasADi's steps |")
    print("|---" * 6 + "|")
    for plant in arguments.plants:
        for method in arguments.methods:
            spawn = multiprocessing.get_context("spawn")
            with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, spawn) as pool:
                os.environ["FAIRHORIZON_CACHE"] = cache
                row = pool.submit(measure, plant, method).result(timeout=600)
            print(f"| {plant} | {method} | {row}", flush=True)


if __name__ == "__main__":
    main()
