"""Plants with flat zones and kinks, and their least costs by methods that are not ours."""

import casadi as ca
import numpy as np
from scipy.optimize import LinearConstraint, milp, minimize

import fairhorizon as fh
from small_problems import integrator

HORIZON = 20


def lagged_deadzones():
    """Each input must be held at a bound for ten steps before anything that costs will move."""

    def step(x, u):
        return [x[:2] + 0.3 * fh.models.deadzone(x[2:], 0.65), 0.9 * x[2:] + 0.1 * u]

    return integrator(
        states=[fh.State(name, span=(-1, 1)) for name in ("a", "b", "lag a", "lag b")],
        inputs=[fh.Input("u", -1, 1), fh.Input("v", -1, 1)],
        step=step,
        cost=lambda x, u: ca.sumsqr(x[:2]) + 0.01 * ca.sumsqr(u),
        discount=0.95,
        start=[0.9, -0.7, 0, 0],
        steps=HORIZON,
    )


def least_by_shooting(problem):
    """The least cost of a plan that L-BFGS-B finds, from each constant corner of the inputs."""
    count = len(problem.inputs)
    inputs, x, total = ca.MX.sym("inputs", HORIZON * count), problem.start, 0
    for step, u in enumerate(ca.vertsplit(inputs, count)):
        x, reward = problem.function(x, u)
        total -= problem.discount**step * reward
    both = ca.Function("both", [inputs], [total, ca.gradient(total, inputs)]).expand()

    def objective(sequence):
        return [value.full().squeeze() for value in both(sequence)]

    corners = np.stack(np.meshgrid(*[[-1, 1]] * count), axis=-1).reshape(-1, count)
    bounds = [(-1, 1)] * inputs.numel()
    guesses = (np.tile(corner, HORIZON) for corner in corners)
    return min(minimize(objective, guess, jac=True, bounds=bounds).fun for guess in guesses)


def battery(seed):
    """It loses some charge each way. Where the price is negative, that pays."""
    random, hours = np.random.default_rng(seed), np.arange(2 * HORIZON)
    price = 0.08 + 0.15 * np.sin(hours / 3 + random.uniform(0, 6))
    price += random.normal(0, 0.03, len(hours))

    def step(x, u, p):
        return x + fh.models.asymmetric_gain(u, 1 / p["efficiency"], p["efficiency"])

    return integrator(
        states=[fh.State("charge", limits=(0, 4))],
        step=step,
        cost=lambda x, u, p: p["price"] * u,
        parameters={"price": fh.Signal(price), "efficiency": random.uniform(0.8, 0.95)},
        discount=0.98,
        start=[random.uniform(0, 4)],
        steps=HORIZON,
    )


def least_by_milp(problem):
    """Of a battery's first plan. Each step has a charge, a discharge, and which of them is on."""
    efficiency, start = problem.parameters["efficiency"], problem.start[0]
    prices = problem.discount ** np.arange(HORIZON) * problem.parameters["price"].values[:HORIZON]
    each, sums = np.eye(HORIZON), np.tri(HORIZON)
    rows = [
        LinearConstraint(np.c_[efficiency * sums, -sums / efficiency, 0 * sums], -start, 4 - start),
        LinearConstraint(np.c_[each, 0 * each, -each], ub=0),
        LinearConstraint(np.c_[0 * each, each, each], ub=1),
    ]
    whole = np.repeat([0, 0, 1], HORIZON)
    costs = np.r_[prices, -prices, 0 * prices]
    return milp(costs, constraints=rows, integrality=whole, bounds=(0, 1)).fun
