"""What locating a switch or an event costs: a model call, against one with `tanh` in its place.

    python benchmarks/switches.py

Each plant is rolled out by `fh.Rollouts`, under random inputs that make it stick, slip and bounce.
Its smooth twin has the substeps that are chosen for it. The times are the best of several rounds.
"""

import time

import casadi as ca
import numpy as np

import fairhorizon as fh

HORIZON, COUNT = 20, 256


def plant(ode, start, dt, force, **more):
    return fh.Problem(
        states=[fh.State(f"x{n}") for n in range(len(start))],
        inputs=[fh.Input("force", -force, force)],
        ode=ode,
        dt=dt,
        cost=lambda x, u: ca.sumsqr(x) + 0.01 * u**2,
        discount=0.95,
        start=start,
        steps=40,
        **more,
    )


def friction(speed, smooth):
    return -ca.tanh(speed / 0.1) if smooth else fh.models.coulomb_friction(speed, 1)


def block(smooth):
    return plant(lambda x, u: [x[1], u[0] + 1.5 * friction(x[1], smooth)], [1, 0], 0.05, 5)


def cart_pole(smooth):
    def ode(x, u):
        sin, cos = ca.sin(x[2]), ca.cos(x[2])
        force = u[0] + 2 * friction(x[1], smooth) + 0.05 * x[3] ** 2 * sin
        turning = (9.81 * sin - cos * force / 1.1) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        return [x[1], (force - 0.05 * turning * cos) / 1.1, x[3], turning]

    return plant(ode, [0, 0, 3, 0], 0.05, 10)


def bouncing(acceleration, start, force, smooth):
    if smooth:  # a soft floor

        def ode(x, u):
            return [x[1], acceleration(x, u) + 20 * (1 - ca.tanh(x[0] / 0.1))]

        return plant(ode, start, 0.05, force)
    floor = fh.models.hard_stop(0, 1, low=0, restitution=0.7)
    return plant(lambda x, u: [x[1], acceleration(x, u)], start, 0.05, force, events=floor)


def ball(smooth):
    return bouncing(lambda x, u: u[0] - 9.81, [0.1, 0], 15, smooth)


def pendulum(smooth):
    return bouncing(lambda x, u: u[0] - 10 * ca.sin(x[0] + 0.3), [0.2, 0], 8, smooth)


def main():
    print("| plant | located, ns a call | with `tanh` | ratio |\n|---|---|---|---|")
    for make in (block, cart_pole, ball, pendulum):
        problems = make(smooth=False), make(smooth=True)
        rollouts = [fh.Rollouts(problem, HORIZON) for problem in problems]
        inputs = problems[0].high * np.random.default_rng(0).uniform(-1, 1, (COUNT, HORIZON, 1))
        best = [np.inf, np.inf]
        for _ in range(200):
            for n in range(2):
                began = time.perf_counter()
                rollouts[n](problems[n].start, inputs)
                best[n] = min(best[n], (time.perf_counter() - began) * 1e9 / (COUNT * HORIZON))
        print(f"| {make.__name__} | {best[0]:.0f} | {best[1]:.0f} | {best[0] / best[1]:.1f} |")


if __name__ == "__main__":
    main()
