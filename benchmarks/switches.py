"""What locating a switch or an event costs: a model call, against one with `tanh` in its place.

    python benchmarks/switches.py

Each plant is rolled out under random inputs that make it stick, slip and bounce, and by SOPC.
Its smooth twin has the substeps that are chosen for it. The times are the best of several rounds.
"""

import time

import casadi as ca
import numpy as np

import fairhorizon as fh

HORIZON, COUNT, ROUNDS = 20, 256, 200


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


def rollouts(problem):
    """What makes some model calls, in a large batch, and says how many."""
    batch = fh.Rollouts(problem, HORIZON)
    inputs = problem.high * np.random.default_rng(0).uniform(-1, 1, (COUNT, HORIZON, 1))
    return lambda: batch(problem.start, inputs).values.size * HORIZON


def tree(problem):
    """The same by SOPC, whose batches are small."""
    controller = fh.SOPC(budget=COUNT * HORIZON).build(problem)
    return lambda: controller.plan(problem.start).model_calls


def nanoseconds(works):
    """For a model call of each, in its best round. They take turns, to share any load."""
    best = [np.inf] * len(works)
    for _ in range(ROUNDS):
        for n, work in enumerate(works):
            began = time.perf_counter()
            calls = work()
            best[n] = min(best[n], (time.perf_counter() - began) * 1e9 / calls)
    return best


def main():
    print("| plant | `Rollouts`, ns a call | times `tanh` | SOPC, ns a call | times `tanh` |")
    print("|---|---|---|---|---|")
    for make in (block, cart_pole, ball, pendulum):
        twins, cells = (make(smooth=False), make(smooth=True)), [make.__name__]
        for user in (rollouts, tree):
            located, smooth = nanoseconds([user(problem) for problem in twins])
            cells += [f"{located:.0f}", f"{located / smooth:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
