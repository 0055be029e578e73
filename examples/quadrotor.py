"""A quadrotor with 12 states and 4 inputs flies to the origin. The constants are our own.

fairhorizon compare examples/quadrotor.py
"""

import casadi as ca

import fairhorizon as fh

MASS, GRAVITY, ARM, DRAG = 1.0, 9.81, 0.2, 0.02  # kg, m/s^2, m, N m of yaw per N of thrust
INERTIA = ca.DM([0.02, 0.02, 0.04])  # kg m^2
HOVER = MASS * GRAVITY / 4
ANGLES = "roll", "pitch", "yaw"
WEIGHTS = ca.DM([1, 1, 1, 0.1, 0.1, 0.1, 0.3, 0.3, 0.3, 0.01, 0.01, 0.01])


def ode(x, u):
    _, velocity, angles, rates = ca.vertsplit(x, 3)
    (sr, sp, sy), (cr, cp, cy) = ca.vertsplit(ca.sin(angles)), ca.vertsplit(ca.cos(angles))
    up = ca.vertcat(cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr)
    acceleration = up * ca.sum1(u) / MASS - ca.DM([0, 0, GRAVITY])
    yawing = (rates[1] * sr + rates[2] * cr) / cp
    turning = [rates[0] + yawing * sp, rates[1] * cr - rates[2] * sr, yawing]
    torque = ca.vertcat(ARM * (u[1] - u[3]), ARM * (u[2] - u[0]), DRAG * ca.dot(u, [1, -1, 1, -1]))
    return [velocity, acceleration, turning, (torque - ca.cross(rates, INERTIA * rates)) / INERTIA]


problem = fh.Problem(
    name="quadrotor",
    states=[
        *(fh.State(name, span=(-1, 1), unit="m") for name in ("x", "y", "z")),
        *(fh.State(name, span=(-0.5, 0.5), unit="m/s") for name in ("vx", "vy", "vz")),
        *(fh.State(a, limits=(-1, 1), span=(-0.2, 0.2), unit="rad") for a in ANGLES),
        *(fh.State(name, span=(-0.3, 0.3), unit="rad/s") for name in ("p", "q", "r")),
    ],
    inputs=[fh.Input(f"rotor_{n}", HOVER - 1, HOVER + 1, rest=HOVER, unit="N") for n in range(4)],
    ode=ode,
    dt=0.1,
    substeps=1,
    cost=lambda x, u: ca.dot(WEIGHTS, x**2) + 0.1 * ca.sumsqr(u - HOVER),
    discount=0.95,
    start=[1, -1, -1] + [0] * 9,
    steps=50,
)
