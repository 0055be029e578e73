"""Seeded control problems, convex and not, with every kind of constraint and in random units.

Each is written twice from the same plain functions: as a `Problem` in its odd units, and for
CasADi's Opti and IPOPT in units of 1.
"""

import casadi as ca
import numpy as np

import fairhorizon as fh

HORIZON, DT = 12, 0.2
KINDS = (
    *("limits", "mixed", "ball", "obstacle", "equality", "terminal", "soft"),
    *("rate", "change", "signal", "absolute", "nonlinear", "ode"),
)


class RandomProgram:
    def __init__(self, seed):
        self.random = r = np.random.default_rng([seed, 11])
        self.n, self.m = n, m = r.integers(2, 7), r.integers(1, 4)
        self.has = {kind for kind in KINDS if r.random() < 0.45} - (
            {"equality"} if m < 2 else set()
        )
        self.convex = not self.has & {"obstacle", "nonlinear"}
        self.a = r.normal(size=(n, n)) / np.sqrt(n) - 0.5 * np.eye(n)
        self.b, self.bend = r.normal(size=(n, m)), r.normal(size=(n, n))
        self.q, self.r = 10 ** r.uniform(-1, 1, n), 10 ** r.uniform(-2, 0, m)
        self.goal, self.centre = r.uniform(-1, 1, n), r.uniform(-0.5, 0.5, 2)
        self.normal, self.discount = r.normal(size=n + m), r.choice([0.8, 0.95, 1.0])
        self.wave = 0.3 * np.sin(np.arange(40) / 3) * ("signal" in self.has)
        self.x_unit, self.u_unit = 10 ** r.uniform(-4, 4, n), 10 ** r.uniform(-4, 4, m)
        self.x_zero = r.choice([0, 0, 300], n) * self.x_unit
        self.cost_unit, self.g_unit = 10 ** r.uniform(-5, 5, 2)
        self.spans = r.random() < 0.5

    def start(self):
        """A state outside the obstacle, from which the limits may or may not be kept."""
        while np.hypot(*((x := self.random.uniform(-0.7, 0.7, self.n))[:2] - self.centre)) < 0.35:
            pass
        return x

    def rate(self, x, u):
        rate = ca.DM(self.a) @ x + ca.DM(self.b) @ u
        return rate + ca.sin(ca.DM(self.bend) @ x + u[0]) if "nonlinear" in self.has else rate

    def step(self, x, u):
        if "ode" not in self.has:
            return x + DT * self.rate(x, u)
        k1 = self.rate(x, u)
        k2 = self.rate(x + DT / 2 * k1, u)
        k3 = self.rate(x + DT / 2 * k2, u)
        return x + DT / 6 * (k1 + 2 * k2 + 2 * k3 + self.rate(x + DT * k3, u))

    def cost(self, x, u, wave):
        return ca.dot(self.q, (x - self.goal - wave) ** 2) + ca.dot(self.r, u**2)

    def on_state(self, x, wave):
        rows = {"ball": ca.sumsqr(x) - 0.4 * self.n - wave}
        rows["obstacle"] = 0.3**2 - ca.sumsqr(x[:2] - self.centre)
        return {name: g for name, g in rows.items() if name in self.has}

    def mixed(self, x, u):
        return 0.3 * ca.dot(self.normal, ca.vertcat(x, u)) - 0.4

    def equality(self, x, u, wave):
        bend = 0.2 * u[0] ** 2 if "nonlinear" in self.has else 0
        return u[0] - u[1] + 0.2 * x[0] + wave + bend

    def terminal(self, x):
        return ca.sumsqr(x[:2]) - 0.3

    def problem(self):
        has, xu, uu, zero, gu = self.has, self.x_unit, self.u_unit, self.x_zero, self.g_unit

        def plain(function):
            return lambda x, u, p: function((x - zero) / xu, u / uu, p["wave"])

        def state(i):
            span, limits = (tuple(zero[i] + xu[i] * np.array([-end, end])) for end in (1, 0.8))
            limited = ("limits" in has and i < 2) or ("soft" in has and i == self.n - 1)
            return fh.State(
                f"x{i}", span=span if self.spans else None, limits=limits if limited else None
            )

        def channel(i):
            return fh.Input(
                f"u{i}",
                -uu[i],
                uu[i],
                max_change=0.4 * uu[i] if "rate" in has and i == 0 else None,
                change_cost=0.3 * self.cost_unit / uu[i] ** 2 * ("change" in has),
            )

        def constraints(x, u, wave):
            rows = self.on_state(x, wave) | ({"mixed": self.mixed(x, u)} if "mixed" in has else {})
            return {name: gu * g for name, g in rows.items()}

        def cost(x, u, wave):
            return self.cost_unit * (
                self.cost(x, u, wave) + 0.5 * ca.fabs(u[0]) * ("absolute" in has)
            )

        given = {"step": plain(lambda x, u, _: zero + xu * self.step(x, u))}
        if "ode" in has:
            given = {"ode": plain(lambda x, u, _: xu * self.rate(x, u)), "dt": DT, "substeps": 1}
        if has & {"ball", "obstacle", "mixed"}:
            given["constraints"] = plain(constraints)
        if "equality" in has:
            given["equalities"] = plain(lambda x, u, wave: gu * self.equality(x, u, wave))
        if "terminal" in has:
            given["terminal_constraints"] = lambda x: gu * self.terminal((x - zero) / xu)
        if "soft" in has:
            given["penalties"] = {f"x{self.n - 1}": 3 * self.cost_unit / xu[-1]}
        return fh.Problem(
            states=[state(i) for i in range(self.n)],
            inputs=[channel(i) for i in range(self.m)],
            cost=plain(cost),
            parameters={"wave": fh.Signal(self.wave)},
            discount=self.discount,
            start=zero + xu * self.start(),
            **given,
        )

    def judge(self, x, previous, step, inputs, following=None, hinge=lambda g: ca.fmax(g, 0)):
        """The cost of `inputs`, all the rows g <= 0, and the equalities, in units of 1."""
        has, cost, rows, equalities, x = self.has, 0, [], [], ca.DM(x)
        for k in range(HORIZON):
            u, wave = inputs[:, k], self.wave[step + k]
            stage = self.cost(x, u, wave) + 0.3 * ca.sumsqr(u - previous) * ("change" in has)
            if "absolute" in has:
                stage += 0.5 * (hinge(u[0]) + hinge(-u[0]))
            if "soft" in has:
                stage += 3 * (hinge(x[-1] - 0.8) + hinge(-0.8 - x[-1]))
            cost += self.discount**k * stage
            rows += [u - 1, -1 - u] + [self.mixed(x, u)] * ("mixed" in has)
            rows += [u[0] - previous[0] - 0.4, previous[0] - u[0] - 0.4] * ("rate" in has)
            equalities += [self.equality(x, u, wave)] if "equality" in has else []
            x, previous = self.step(x, u), u
            if following is not None:
                equalities.append(following[:, k] - x)
                x = following[:, k]
            hard = range(min(2, self.n - ("soft" in has)) * ("limits" in has))
            rows += [sign * x[i] - 0.8 for i in hard for sign in (1, -1)]
            rows += self.on_state(x, self.wave[step + k + 1]).values()
        rows += [self.terminal(x)] * ("terminal" in has)
        return cost, ca.vertcat(*rows), ca.vertcat(*equalities)

    def score(self, x, previous, step, inputs):
        """The cost of `inputs`, an array (steps, inputs), and the most that they break anything."""
        cost, rows, equalities = self.judge(x, previous, step, ca.DM(inputs.T))
        return float(cost), float(ca.mmax(ca.vertcat(0, rows, ca.fabs(equalities))))

    def optimum(self, x, previous, step):
        """IPOPT's cost, from standing still; None if it finds no solution."""
        opti = ca.Opti()
        inputs, following = opti.variable(self.m, HORIZON), opti.variable(self.n, HORIZON)

        def hinge(g):
            slack = opti.variable()
            opti.subject_to([slack >= 0, slack >= g])
            return slack

        cost, rows, equalities = self.judge(x, previous, step, inputs, following, hinge)
        opti.minimize(cost)
        opti.subject_to([rows <= 0, equalities == 0])
        opti.set_initial(following, np.tile(x[:, None], HORIZON))
        options = {"print_level": 0, "sb": "yes", "max_iter": 200, "tol": 1e-9}
        opti.solver("ipopt", {"print_time": False}, options)
        try:
            return opti.solve().value(cost)
        except RuntimeError:
            return None

    def trials(self, method, starts=1, steps=3):
        """For each step of short closed loops: the plan's status, its cost less IPOPT's as a share
        of that (None if IPOPT has no solution), and the most that it breaks anything."""
        controller = method.build(self.problem())
        for _ in range(starts):
            controller.reset(0)
            x, u = self.start(), np.zeros(self.m)
            for step in range(steps):
                state = self.x_zero + self.x_unit * x
                plan = controller.plan(state, step=step, previous_input=u * self.u_unit)
                inputs, best = plan.inputs / self.u_unit, self.optimum(x, u, step)
                cost, broken = self.score(x, u, step, inputs)
                yield plan.status, None if best is None else cost / best - 1, broken
                x, u = self.step(ca.DM(x), ca.DM(inputs[0])).full().ravel(), inputs[0]
