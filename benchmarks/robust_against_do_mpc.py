"""Robust NMPC against do-mpc's multi-stage MPC: the same scenarios, objective and horizon.

    pip install do-mpc && python benchmarks/robust_against_do_mpc.py [reactor] [tank] [crane]

do-mpc runs as its examples do: Radau collocation, IPOPT, a warm start, and scaled variables, with
`n_robust=1`. Both control the same true plants: the nominal one, and a corner of the uncertainty.
Times are means over the episode, first step included. It takes about four minutes.
"""

import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import casadi as ca
import do_mpc
import numpy as np

import fairhorizon as fh

HORIZON = 20
DoMPCLoop = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "with_do_mpc.py"))[
    "DoMPCLoop"
]


def reactor():
    values = {"enthalpy": [950, 1235, 665], "rate_constant": [7, 9.1, 4.9]}
    return fh.models.polymerisation_reactor(), values, {"enthalpy": 665, "rate_constant": 9.1}


def tank():
    """The stirred tank, with a feed whose concentration and temperature are uncertain."""
    known = fh.models.stirred_tank()

    def ode(x, u, p):
        flow = u[0] / 3600
        return known.ode(x, u, p) + flow * ca.vertcat(p["richer"], 0, p["warmer"], 0)

    problem = known.replace(ode=ode, parameters={"richer": 0, "warmer": 0}, discount=1)
    values = {"richer": [0, 0.5, -0.5], "warmer": [0, 4, -4]}
    return problem, values, {"richer": 0.5, "warmer": 4}


def crane():
    """A load is carried 3 m on a rope of uncertain length, and may swing by 0.1 rad."""

    def ode(x, u, p):
        push = p["gain"] * u[0] - 0.3 * x[1]
        return [x[1], push, x[3], -(9.81 * ca.sin(x[2]) + push * ca.cos(x[2])) / p["rope"]]

    problem = fh.Problem(
        name="crane",
        states=[
            fh.State("trolley", span=(-3, 3)),
            fh.State("speed", limits=(-1.2, 1.2)),
            fh.State("swing", limits=(-0.1, 0.1)),
            fh.State("swing_rate", span=(-0.3, 0.3)),
        ],
        inputs=[fh.Input("force", -2, 2, change_cost=0.05)],
        ode=ode,
        dt=0.15,
        cost=lambda x, u: x[0] ** 2 + 10 * x[2] ** 2 + 0.01 * u[0] ** 2,
        parameters={"rope": 1.5, "gain": 1},
        discount=1,
        start=[3, 0, 0, 0],
        steps=50,
    )
    return problem, {"rope": [1.5, 1, 2], "gain": [1, 1.25, 0.75]}, {"rope": 1, "gain": 1.25}


class Applied(DoMPCLoop):
    """do-mpc's own loop applies whatever IPOPT ends with."""

    def plan(self, x, *, previous_input):
        plan = super().plan(x, previous_input=previous_input)
        solved = plan.status is fh.Status.OK
        return fh.Plan(plan.inputs, status=fh.Status.OK if solved else fh.Status.UNCONVERGED)


@dataclass(frozen=True)
class MultiStage:
    values: dict

    def build(self, problem):
        model = do_mpc.model.Model("continuous")
        x = model.set_variable("_x", "x", shape=(len(problem.states), 1))
        u = model.set_variable("_u", "u", shape=(len(problem.inputs), 1))
        given = problem.parameters.items()
        p = [model.set_variable("_p", n) if n in self.values else value for n, value in given]
        model.set_rhs("x", problem.equations.rate(x, u, ca.vertcat(*p)))
        model.setup()

        mpc = do_mpc.controller.MPC(model)
        mpc.set_param(n_horizon=HORIZON, n_robust=1, t_step=problem.dt, use_terminal_bounds=True)
        mpc.settings.supress_ipopt_output()
        x, u = model.x["x"], model.u["u"]
        mpc.set_objective(ca.DM(0), -problem.equations.reward(x, u, u, problem.parameters.at(0)))
        # Variables in the thousands are scaled down. do-mpc weighs the changes of scaled inputs.
        mpc.scaling["_x", "x"] = np.where(abs(problem.scales.states).max(axis=0) > 500, 10, 1)
        mpc.scaling["_u", "u"] = scaling = np.where(problem.high - problem.low > 500, 100, 1)
        mpc.set_rterm(u=np.array([channel.change_cost for channel in problem.inputs]) * scaling**2)
        low, high = np.array([state.limits or (-np.inf, np.inf) for state in problem.states]).T
        mpc.bounds["lower", "_x", "x"], mpc.bounds["upper", "_x", "x"] = low, high
        mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = problem.low, problem.high
        mpc.set_uncertainty_values(**{name: np.array(v) for name, v in self.values.items()})
        mpc.setup()
        return Applied(mpc)


def main(names):
    nominal = fh.NMPC(horizon=HORIZON, discounted=False)
    print(
        "| problem | plant | do-mpc: cost, excess, ms | robust NMPC: cost, excess, ms "
        "| cost to do-mpc's | times as fast | time to nominal NMPC's |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in names:
        problem, values, corner = PROBLEMS[name]()
        methods = MultiStage(values), fh.Robust(nominal, values), nominal
        for label, true in (("nominal", {}), ("corner", corner)):
            plant = fh.Plant(problem, parameters=true)
            theirs, ours, plain = (fh.simulate(problem, m, plant=plant) for m in methods)
            cells = [
                f"{-e.undiscounted_return:.6g}, {e.violation:.1g}, {1e3 * e.seconds.mean():.3g}"
                for e in (theirs, ours)
            ]
            more = theirs.undiscounted_return - ours.undiscounted_return
            cells.append(f"{more / abs(theirs.undiscounted_return):+.2%}")
            cells.append(f"{theirs.seconds.mean() / ours.seconds.mean():.0f}")
            cells.append(f"{ours.seconds.mean() / plain.seconds.mean():.1f}")
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)


PROBLEMS = {"reactor": reactor, "tank": tank, "crane": crane}

if __name__ == "__main__":
    main(sys.argv[1:] or PROBLEMS)
