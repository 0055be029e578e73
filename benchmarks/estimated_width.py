"""What it costs `Compensated` to follow a deadzone's width, as a ratio to a step with a fixed one.

    python benchmarks/estimated_width.py

A servo follows a square wave, with both states measured through noise. In one loop the width is
known. In the other the EKF estimates it from a wrong guess, so every step has a new value. The two
take turns, so that they meet the same machine.
"""

import numpy as np

import fairhorizon as fh

WIDTH, STEPS, RUNS, TARGET = 1.0, 200, 15, 1.5
SERVO = fh.Problem(
    states=[fh.State("position", span=(-1, 1)), fh.State("speed", span=(-1, 1))],
    inputs=[fh.Input("voltage", -3, 3)],
    ode=lambda x, u, p: [x[1], -2 * x[1] + 5 * fh.models.deadzone(u, p["width"])],
    dt=0.05,
    parameters={"width": WIDTH, "goal": fh.Signal(np.arange(STEPS) // 40 % 2)},
    cost=lambda x, u, p: (x[0] - p["goal"]) ** 2 + 0.01 * x[1] ** 2 + 1e-3 * u**2,
    discount=0.97,
    start=[1, 0],
    steps=STEPS,
)
PLANT = fh.Plant(SERVO, measurement_noise=0.002)


def main():
    guessed = SERVO.replace(parameters={"width": WIDTH / 2})
    loops = [(SERVO, fh.EKF()), (guessed, fh.EKF(parameters=["width"]))]
    method, times = fh.Compensated(fh.NMPC()), np.zeros((RUNS, 2))
    for seed in range(RUNS):  # Each seed has other estimates, so no table is used twice.
        for n, (problem, estimator) in enumerate(loops):
            episode = fh.simulate(problem, method, plant=PLANT, estimator=estimator, seed=seed)
            times[seed, n] = np.median(episode.seconds)
    fixed, estimated = np.median(times, axis=0)
    print(
        f"a step: {fixed * 1e6:.0f} µs with a fixed width, {estimated * 1e6:.0f} µs with the EKF's"
    )
    print(f"ratio {estimated / fixed:.2f}, to be under {TARGET}")
    print(f"the last estimate is {episode.estimated_parameters['width'][-1]:.3f} of {WIDTH}")


if __name__ == "__main__":
    main()
