"""Your own plant: two pumps fill two connected tanks, and the lower level follows a reference.

fairhorizon compare examples/two_tanks.py
"""

import casadi as ca

import fairhorizon as fh


def ode(x, u, p):
    between, out = 0.5 * ca.sqrt(x[0]), p["valve"] * ca.sqrt(x[1])
    return [u[0] - between, u[1] + between - out]


problem = fh.Problem(
    name="two-tanks",
    states=[fh.State(name, limits=(0.1, 2), unit="m") for name in ("upper", "lower")],
    inputs=[
        fh.Input("main_pump", 0, 1, rest=0.3, change_cost=0.1, unit="m/s"),
        fh.Input("trim_pump", 0, 0.2, change_cost=0.1, max_change=0.05, unit="m/s"),
    ],
    ode=ode,
    dt=0.25,
    cost=lambda x, u, p: (x[1] - p["level"]) ** 2 + 0.1 * u[1] ** 2,
    parameters={"valve": 0.5, "level": fh.Signal([1.5] * 40 + [0.8], preview=True)},
    discount=0.95,
    start=[0.4, 0.4],
    steps=80,
)
