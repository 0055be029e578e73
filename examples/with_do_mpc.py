"""Another library's controller: do-mpc joins a study of the stirred tank.

pip install "do-mpc>=5.1.2" && python examples/with_do_mpc.py
"""

from dataclasses import dataclass

import do_mpc
import numpy as np

import fairhorizon as fh


@dataclass(frozen=True)
class DoMPC:
    """Undiscounted MPC, for problems with `limits`, `change_cost` and constant parameters."""

    horizon: int = 20
    tolerance: float = 1e-8
    effort = "horizon"
    label = "do-mpc"

    def build(self, problem):
        equations, p = problem.equations, problem.parameters.at(0)
        model = do_mpc.model.Model("discrete")
        x = model.set_variable("_x", "x", shape=(len(problem.states), 1))
        u = model.set_variable("_u", "u", shape=(len(problem.inputs), 1))
        model.set_rhs("x", equations.advance(x, u, p))
        model.setup()

        mpc = do_mpc.controller.MPC(model)
        mpc.set_param(n_horizon=self.horizon, t_step=problem.dt, use_terminal_bounds=True)
        mpc.settings.supress_ipopt_output()
        mpc.settings.nlpsol_opts["ipopt.tol"] = self.tolerance
        x, u = model.x["x"], model.u["u"]
        mpc.set_objective(-equations.terminal_reward(x, p), -equations.reward(x, u, u, p))
        # do-mpc weighs the changes of the scaled inputs.
        mpc.scaling["_u", "u"] = width = problem.high - problem.low
        mpc.set_rterm(u=np.array([channel.change_cost for channel in problem.inputs]) * width**2)
        low, high = np.array([state.limits or (-np.inf, np.inf) for state in problem.states]).T
        mpc.bounds["lower", "_x", "x"], mpc.bounds["upper", "_x", "x"] = low, high
        mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = problem.low, problem.high
        mpc.setup()
        return DoMPCLoop(mpc)


class DoMPCLoop:
    def __init__(self, mpc):
        self.mpc, self.fresh = mpc, True

    def reset(self):
        self.mpc.reset_history()
        self.fresh = True

    def plan(self, x, *, previous_input):
        self.mpc.x0, self.mpc.u0 = x, previous_input
        if self.fresh:
            self.mpc.set_initial_guess()
            self.fresh = False
        u = self.mpc.make_step(x[:, None])
        solved = self.mpc.solver_stats["success"]
        return fh.Plan(u.T, status=fh.Status.OK if solved else fh.Status.FAILED)


if __name__ == "__main__":
    methods = [DoMPC(horizon=20), fh.NMPC(horizon=20, discounted=False)]
    columns = ["method", "mean_seconds", "discounted_return", "undiscounted_return", "violation"]
    print(fh.Study(fh.models.stirred_tank(), methods).run().summary()[columns])
