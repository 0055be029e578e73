"""Your own acados joins a study of the stirred tank, built from the same `Problem`.

python examples/with_acados.py

Install acados and its Python interface as its manual says; this was written for version 0.6.0.
CasADi's Fatrop ships another libblasfeo, and a process loads only one. So do not put
`fh.NMPC(solver="fatrop")` in the same study.
"""

import contextlib
import ctypes
import hashlib
import io
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import casadi as ca
import numpy as np
from acados_template import ACADOS_INFTY, AcadosOcp, AcadosOcpSolver
from filelock import FileLock

import fairhorizon as fh
from fairhorizon.codegen.cache import cache_folder

# By acados' return code: solved, out of iterations, and a step too small. Any other is an error.
STATUSES = {0: fh.Status.OK, 2: fh.Status.UNCONVERGED, 3: fh.Status.UNCONVERGED}


@dataclass(frozen=True)
class Acados(fh.Method):
    """Gauss-Newton SQP with HPIPM, on the discounted problem in scaled variables.

    Attributes:
        real_time: one iteration for each plan.
        block: the steps that partial condensing joins into one; 1 is none.
        shift: whether the warm start moves on by a step.
        warm_start: HPIPM's level, from 0 for none to 3.
        barrier: HPIPM's first barrier parameter, mu0.
        first_guess: a method whose first plan acados starts from. By default the input is held.
        options: attributes of `AcadosOcpOptions`, which replace those set here.
    """

    horizon: int = 20
    real_time: bool = False
    tolerance: float = 1e-5
    block: int = 5
    shift: bool = True
    warm_start: int = 0
    barrier: float = 1.0
    first_guess: fh.Method | None = None
    options: dict = field(default_factory=dict)

    effort = "horizon"

    @property
    def label(self):
        return "acados RTI" if self.real_time else "acados"

    def tunable(self, problem):
        return {"block": [1, 2, 4, 8], "barrier": fh.Range(1e-3, 1.0, log=True)}

    def build(self, problem):
        if problem.penalties or problem.ends:
            raise fh.Unsupported("this example does not pass on penalties, terminated or failed")
        program = Program(problem, self)
        return AcadosLoop(problem, self, program, create_solver(program.ocp, problem, self))


class Program:
    """The `AcadosOcp` of a problem. Its state is the node: the state, then remembered inputs.

    Attributes:
        node_sizes, input_sizes: what acados' variables are multiplied by to give the problem's.
    """

    def __init__(self, problem, method):
        self.problem, self.ocp = problem, AcadosOcp()
        stage, scales, model = problem.stage, problem.scales, self.ocp.model
        states, self.input_sizes = (np.ptp(e, axis=0) / 2 for e in (scales.states, scales.inputs))
        self.node_sizes = np.r_[states, self.input_sizes[stage.remembered]]
        model.name = "plant"
        model.x, model.u = ca.SX.sym("x", stage.node_size), ca.SX.sym("u", len(problem.inputs))
        self.x, self.previous = stage.split(model.x * self.node_sizes)
        self.u = model.u * self.input_sizes
        # Constant parameters are compiled in, which is quickest. Only signals need to be told.
        self.p = ca.SX(ca.DM(problem.parameters.at(0)))
        if problem.parameters.signals:
            self.p = model.p = ca.SX.sym("p", problem.parameters.size)
            self.ocp.parameter_values = problem.parameters.at(0)
        self._set_options(method)
        self._set_dynamics()
        self._set_costs()
        self._set_constraints()

    def _set_options(self, method):
        problem, options = self.problem, self.ocp.solver_options
        options.N_horizon, options.tf = method.horizon, method.horizon * (problem.dt or 1.0)
        weights = problem.discount ** np.arange(method.horizon + 1)
        options.cost_scaling = weights / problem.scales.reward
        options.nlp_solver_type = "SQP_RTI" if method.real_time else "SQP"
        options.tol = options.qp_tol = method.tolerance
        options.integrator_type = "DISCRETE"
        options.qp_solver, options.hpipm_mode = "PARTIAL_CONDENSING_HPIPM", "SPEED"
        # The classical Riccati recursion, unlike the square-root one, allows a state with no cost.
        options.qp_solver_ric_alg = options.qp_solver_cond_ric_alg = 0
        self.ocp.code_gen_options.ext_fun_compile_flags = "-O2 -march=native -fno-math-errno"
        for name, value in method.options.items():
            getattr(options, name)  # A misspelt option would be set without complaint.
            setattr(options, name, value)

    def _set_dynamics(self):
        """The whole step as one function. On the benchmark's plants that beats acados' own RK4."""
        moved = self.problem.equations.advance(self.x, self.u, self.p)
        following = self.problem.stage.node(moved, self.u) / self.node_sizes
        self.ocp.model.disc_dyn_expr = ca.cse(following)

    def _set_costs(self):
        """Least squares where the cost is quadratic, and otherwise the cost's own Hessian."""
        equations, model, cost = self.problem.equations, self.ocp.model, self.ocp.cost
        z = ca.vertcat(model.x, model.u)
        count = self.x.numel()
        # Angles run on along the horizon, and are wrapped only for the cost.
        angles = equations.wrap(self.x)
        wrapped = ca.vertcat(angles / self.node_sizes[:count], z[count:])
        running = -equations.reward(self.x, self.u, self.previous, self.p)
        if not (squares := as_squares(running, z, self.p)):
            cost.cost_type = "EXTERNAL"
            model.cost_expr_ext_cost = ca.substitute(running, z, wrapped)
            self.ocp.solver_options.regularize_method = "MIRROR"
        else:
            rows, cost.yref = squares
            cost.W = np.eye(len(rows))
            if any(state.periodic for state in self.problem.states):
                cost.cost_type, model.cost_y_expr = (
                    "NONLINEAR_LS",
                    ca.sparsify(ca.DM(rows)) @ wrapped,
                )
            else:
                cost.cost_type = "LINEAR_LS"
                cost.Vx, cost.Vu = np.hsplit(rows, [model.x.numel()])
        if self.problem.terminal_cost:
            cost.cost_type_e = "EXTERNAL"
            model.cost_expr_ext_cost_e = -equations.terminal_reward(angles, self.p)

    def _set_constraints(self):
        """Bounds where that is what they are, and general rows for the rest."""
        problem, model, bounds = self.problem, self.ocp.model, self.ocp.constraints
        bounds.x0 = np.zeros(model.x.numel())
        bounds.idxbu = np.arange(len(problem.inputs))
        bounds.lbu, bounds.ubu = finite(np.array([problem.low, problem.high]) / self.input_sizes)
        if limited := [index for index, state in enumerate(problem.states) if state.limits]:
            limits = np.transpose([problem.states[index].limits for index in limited])
            bounds.idxbx = bounds.idxbx_e = np.array(limited)
            bounds.lbx, bounds.ubx = finite(limits / self.node_sizes[limited])
            bounds.lbx_e, bounds.ubx_e = bounds.lbx, bounds.ubx

        x = problem.equations.wrap(self.x)
        weights = ca.DM(problem.weights)
        step = problem.stage.judge(x, self.u, self.previous, self.p, x, self.p, weights)
        on_state, on_input = [], []
        for row, margin in zip(problem.stage.rows, ca.vertsplit(step.margins), strict=True):
            if row.kind != "limit":
                (on_input if row.on_input else on_state).append(margin)
        for index, channel in enumerate(problem.inputs):
            if channel.max_change:
                change = (self.u[index] - self.previous[index]) / channel.max_change
                on_input += [change - 1, -change - 1]
        at_end = [*on_state, *ca.vertsplit(step.terminal_margins)]
        for suffix, rows in (("_0", on_input), ("", on_input + on_state), ("_e", at_end)):
            if rows:
                setattr(model, f"con_h_expr{suffix}", ca.vertcat(*rows))
                setattr(bounds, f"lh{suffix}", np.full(len(rows), -ACADOS_INFTY))
                setattr(bounds, f"uh{suffix}", np.zeros(len(rows)))


def as_squares(cost, z, p):
    """V and y such that `cost` is |V z - y|^2 / 2 plus a constant; None if there are none."""
    if not ca.is_quadratic(cost, z) or (not p.is_constant() and ca.depends_on(cost, p)):
        return None
    hessian, gradient = (ca.evalf(ca.substitute(t, z, 0 * z)).full() for t in ca.hessian(cost, z))
    values, vectors = np.linalg.eigh(hessian)
    kept = values > 1e-12 * values.max()
    rows = np.sqrt(values[kept, None]) * vectors.T[kept]
    target = np.linalg.lstsq(rows.T, -gradient.ravel())[0]
    exact = np.allclose(rows.T @ rows, hessian) and np.allclose(rows.T @ target, -gradient.ravel())
    return (rows, target) if kept.any() and exact else None


def finite(bounds):
    return np.clip(bounds, -ACADOS_INFTY, ACADOS_INFTY)


def create_solver(ocp, problem, method):
    """Compile `ocp`, or load it from the cache, and set the options that need no compiling."""
    compiled = method.horizon, method.real_time, method.tolerance, sorted(method.options.items())
    content = repr((problem.fingerprint, compiled)).encode() + Path(__file__).read_bytes()
    ocp.name = f"ocp_{hashlib.sha256(content).hexdigest()[:16]}"
    folder = cache_folder() / "acados" / ocp.name
    folder.mkdir(parents=True, exist_ok=True)
    ocp.code_gen_options.code_export_directory = str(folder)
    ocp.code_gen_options.json_file = str(folder / "ocp.json")
    with (
        FileLock(folder / "lock"),  # A study's workers build at the same time.
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),  # acados' of itself
    ):
        new = not (folder / "built").exists()
        solver = AcadosOcpSolver(ocp, generate=new, build=new, verbose=False)
        (folder / "built").touch()
    solver.update_qp_solver_cond_N(-(-method.horizon // method.block))
    solver.options_set("qp_mu0", float(method.barrier))
    solver.options_set("qp_warm_start", method.warm_start)
    solver.options_set("warm_start_first_qp", int(method.warm_start > 0))
    return solver


class AcadosLoop(fh.Controller):
    """Calls acados' C functions on arrays of its own: the Python getters cost tens of us a step."""

    def __init__(self, problem, method, program, solver):
        super().__init__(problem)
        self.method, self.program, self.solver = method, program, solver
        self.guesser = method.first_guess and method.first_guess.build(problem)
        self.node = np.zeros(problem.stage.node_size)
        self.nodes = np.zeros((method.horizon + 1, self.node.size))
        self.inputs = np.zeros((method.horizon, len(problem.inputs)))
        self.periods = [
            (index, (state.periodic[1] - state.periodic[0]) / program.node_sizes[index])
            for index, state in enumerate(problem.states)
            if state.periodic
        ]

        def bound(function, *arguments, array):
            return partial(function, *arguments, ctypes.c_void_p(array.ctypes.data))

        library, handles = solver.acados_lib, (solver.nlp_solver, solver.nlp_in, solver.nlp_out)
        self.get_nodes, self.get_inputs, self.set_nodes, self.set_inputs = (
            bound(function, *handles, name, array=array)
            for function in (library.ocp_nlp_get_all, library.ocp_nlp_set_all)
            for name, array in ((b"x", self.nodes), (b"u", self.inputs))
        )
        first_stage = solver.nlp_config, solver.nlp_dims, solver.nlp_in, solver.nlp_out, 0
        self.set_low, self.set_high = (
            bound(library.ocp_nlp_constraints_model_set, *first_stage, name, array=self.node)
            for name in (b"lbx", b"ubx")
        )
        solve = getattr(solver.shared_lib, f"{solver.ocp.name}_acados_solve")
        self.run = partial(solve, solver.capsule)
        self.reset()

    def reset(self, seed=0):
        self.fresh = True
        if self.guesser:
            self.guesser.reset(seed)

    def solve(self, now):
        problem, node, nodes, inputs = self.problem, self.node, self.nodes, self.inputs
        if now.parameters.signals:
            forecast = now.parameters.forecast(now.step, len(nodes))
            self.solver.set_flat("p", forecast.ravel())
        elif now.parameters is not problem.parameters:
            raise ValueError("the parameters are compiled in: build again for other values")
        node[: now.state.size] = now.state
        if remembered := problem.stage.remembered:
            node[now.state.size :] = now.previous_input[remembered]
        node /= self.program.node_sizes
        if self.fresh:
            self.guess(now)
        elif self.method.shift:
            nodes[:-1], inputs[:-1] = nodes[1:], inputs[1:]
        for index, period in self.periods:
            if turns := round((node[index] - nodes[0, index]) / period):
                nodes[:, index] += turns * period
        nodes[0] = node
        self.set_nodes()
        self.set_inputs()
        self.set_low()
        self.set_high()
        status = STATUSES.get(self.run(), fh.Status.FAILED)
        self.get_nodes()
        self.get_inputs()
        self.fresh = status is fh.Status.FAILED
        return fh.Plan(inputs * self.program.input_sizes, status=status)

    def guess(self, now):
        """Begin again, from the rollout of a first guess."""
        problem, x, nodes = self.problem, now.state, [self.node]
        self.solver.reset()
        inputs = np.tile(now.previous_input, (len(self.inputs), 1))
        if self.guesser:
            planned = self.guesser.solve(now).inputs
            inputs = planned[np.minimum(np.arange(len(inputs)), len(planned) - 1)]
        for u, p in zip(inputs, now.parameters.forecast(now.step, len(inputs)), strict=True):
            x = problem.equations.advance(x, u, p).full().ravel()
            nodes.append(np.r_[x, u[problem.stage.remembered]] / self.program.node_sizes)
        self.nodes[:], self.inputs[:] = nodes, inputs / self.program.input_sizes


if __name__ == "__main__":
    methods = [Acados(), Acados(real_time=True), fh.NMPC()]
    columns = ["method", "mean_seconds", "discounted_return", "violation"]
    print(fh.Study(fh.models.stirred_tank(), methods).run().summary()[columns])
