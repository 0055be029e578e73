"""A spline beside a closed form, and the implicit integrator beside RK4 at equal accuracy.

    python benchmarks/tables_and_stiffness.py

The plant is a pendulum on a motor whose torque saturates. Rivals are timed in turn, from the same
states, and medians are compared.
"""

import time
import warnings

import casadi as ca
import numpy as np

import fairhorizon as fh

EVEN = np.linspace(-6, 6, 41)
UNEVEN = np.sinh(EVEN / 2.4)
ACCURACY = 1e-3  # of a step, as a share of the largest move of each state


def motor(torque=ca.tanh, lag=0.2, **settings):
    return fh.Problem(
        states=[fh.State("angle"), fh.State("speed"), fh.State("current")],
        inputs=[fh.Input("voltage", -3, 3)],
        ode=lambda x, u: [x[1], 6 * torque(x[2]) - 4 * ca.sin(x[0]), (u - x[2] - 0.1 * x[1]) / lag],
        dt=0.1,
        cost=lambda x, u: x[0] ** 2 + 0.1 * x[1] ** 2 + 0.1 * u**2,
        discount=0.98,
        start=[2, 1, 0],
        steps=30,
        **settings,
    )


def race(method, problems):
    """Each problem's median seconds a step."""
    states, controllers = fh.simulate(problems[0], method).states, list(map(method.build, problems))
    seconds = np.zeros((10, len(problems), len(states)))
    for run, number, step in np.ndindex(seconds.shape):
        if step == 0:
            controllers[number].reset(run)
        began = time.perf_counter()
        controllers[number].plan(states[step], step=step)
        seconds[run, number, step] = time.perf_counter() - began
    return np.median(seconds, axis=(0, 2))


def accurate(lag, integrator):
    """The plant with the fewest substeps that follow CVODES, along a controlled episode."""
    plant = fh.Plant(motor(lag=lag), integrator="cvodes")
    true = fh.simulate(plant.problem, fh.NMPC(horizon=20), plant=plant)
    motion, substeps = np.abs(np.diff(true.states, axis=0)).max(axis=0), 1
    while True:
        problem = motor(lag=lag, integrator=integrator, substeps=substeps)
        moved = problem.equations.advance(true.states[:-1].T, true.inputs.T, []).full().T
        if (np.abs(moved - true.states[1:]) <= ACCURACY * motion).all():
            return problem
        substeps += max(1, substeps // 20)


def main():
    warnings.filterwarnings("ignore", "substeps")
    tables = {
        f"{kind}, {name} grid": ca.interpolant("torque", kind, [grid], np.tanh(grid))
        for kind in ("bspline", "linear")
        for name, grid in (("even", EVEN), ("uneven", UNEVEN))
    }
    problems = [motor(torque, substeps=4) for torque in (ca.tanh, *tables.values())]
    print("| time a step, against tanh |", " | ".join(tables), "|\n" + "|---" * 5 + "|")
    for method in (fh.MPPI(5000), fh.SOPC(5000), fh.ILQR(5000), fh.NMPC(horizon=20)):
        closed, *others = race(method, problems)
        print(f"| {method.label} |", " | ".join(f"{each / closed:.2f}" for each in others), "|")

    print("\n| dt / lag | substeps of RK4 | of the implicit method | NMPC's speed with it |")
    print("|---" * 4 + "|")
    for lag in (1e-2, 1e-3, 1e-4):
        problems = [accurate(lag, integrator) for integrator in ("rk4", "implicit")]
        explicit, implicit = race(fh.NMPC(horizon=20), problems)
        counts = " | ".join(str(problem.substeps) for problem in problems)
        print(f"| {0.1 / lag:.0f} | {counts} | {explicit / implicit:.1f} times |")


if __name__ == "__main__":
    main()
