"""A step by SUNDIALS, which adapts to a tight tolerance. It serves as a true plant, not a model."""

import casadi as ca

from fairhorizon.models.integrators.ode import Ode

_OPTIONS = {
    "abstol": 1e-10,
    "reltol": 1e-10,
    "max_num_steps": 100_000,
    "disable_internal_warnings": True,
    "show_eval_warnings": False,
}


def adaptive_step(ode: Ode, dt: float) -> ca.Function:
    """(x, u, p) -> the next state, by CVODES; or by IDAS, with algebraic states. It may raise."""
    x, u, p = ode.function.mx_in()
    z = ode.algebraic
    moving = [n for n in range(x.numel()) if n not in z]
    parts = ca.MX.sym("x", len(moving)), ca.MX.sym("z", len(z))
    back = sorted(range(x.numel()), key=[*moving, *z].__getitem__)
    rate = ode.function(ca.vertcat(*parts)[back], u, p)
    system = {"x": parts[0], "p": ca.vertcat(u, p), "ode": rate[moving]}
    if not z:
        flow = ca.integrator("flow", "cvodes", system, 0, dt, _OPTIONS)
        return ca.Function("adaptive", [x, u, p], [flow(x0=x, p=system["p"])["xf"]])
    flow = ca.integrator("flow", "idas", {**system, "z": parts[1], "alg": rate[z]}, 0, dt, _OPTIONS)
    ends = flow(x0=x[moving], z0=ode.consistent(x, u, p)[z], p=system["p"])
    return ca.Function("adaptive", [x, u, p], [ca.vertcat(ends["xf"], ends["zf"])[back]])
