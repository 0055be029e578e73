"""The studies whose results earlier releases left in tests/compare/results/stored_*.

Those folders must never be made again.
"""

import casadi as ca
from scipy import stats

import fairhorizon as fh


def cart():
    """A cart behind a deadzone, of which only the position is measured."""

    def ode(x, u, p):
        force = ca.fmax(u - 0.1, 0) + ca.fmin(u + 0.1, 0)
        return [x[1], force / p["mass"] - 0.5 * x[1]]

    return fh.Problem(
        name="cart",
        states=[fh.State("position", span=(-2, 2)), fh.State("speed", limits=(-1.5, 1.5))],
        inputs=[fh.Input("force", -2, 2)],
        parameters={"mass": 1.0, "goal": fh.Signal([0.0, 0.0, 0.2])},
        ode=ode,
        outputs=lambda x, p: x[0],
        cost=lambda x, u, p: (x[0] - p["goal"]) ** 2 + 0.1 * x[1] ** 2 + 0.01 * u**2,
        dt=0.1,
        discount=0.9,
        start=[1, 0],
        steps=5,
    )


def wrapped_methods():
    problem = cart()
    return {
        "nmpc": fh.NMPC(6, discounted=False),
        "cem": fh.CEM(300),
        "inverted": fh.Compensated(fh.LQR()),
        "smoothed": fh.OnModel(fh.LQR(), fh.smooth(problem, 0.2)),
        "coarse": fh.OnModel(fh.NMPC(4), problem.replace(substeps=1, parameters={"mass": 2.0})),
        "nested": fh.OnModel(fh.Compensated(fh.NMPC(3)), problem.replace(discount=0.8)),
    }


def wrapped_study():
    """That of stored_v1_wrapped."""
    problem = cart()
    plant = fh.Plant(
        problem,
        parameters={"mass": stats.uniform(0.9, 0.2)},
        process_noise=0.01,
        measurement_noise=0.02,
        delay=1,
    )
    estimator = fh.EKF(parameters=["mass"])
    return fh.Study(problem, wrapped_methods(), plant=plant, estimator=estimator, seeds=2)


def pole_sweep():
    """That of stored_sweep_v1. Its folders' names differ only in their hashes."""

    def study(pole):
        problem = fh.Problem(
            states=[fh.State("x", span=(-2, 2))],
            inputs=[fh.Input("u", -1, 1)],
            step=lambda x, u: pole * x + u,
            cost=lambda x, u: x**2 + u**2,
            discount=0.9,
            start=[1],
            steps=4,
        )
        return fh.Study(problem, {"law": lambda x: -0.2 * x})

    return fh.Sweep("pole", [0.5, -0.5], study)
