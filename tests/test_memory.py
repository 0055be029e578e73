"""A built controller pickles, and goes on in another process as it would have here."""

import copy
import os
import pickle
import subprocess
import sys

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.baselines.value_iteration.solution import Solution
from fairhorizon.cli import lookup
from fairhorizon.codegen.cache import cache_folder

pytestmark = pytest.mark.timeout(300, method="thread")

GO_ON = """
def go_on(controller, x, u, steps):
    plans = []
    for step in steps:
        plan = controller.plan(x, step=step, previous_input=u)
        plans.append((plan.inputs.tolist(), plan.value, plan.status))
        x, u = controller.problem.transition(x, plan.inputs[0], step=step)[0], plan.inputs[0]
    return plans, x, u
"""
exec(GO_ON, names := {})
go_on = names["go_on"]


def swing(torque=lambda u: u, **channel):
    """Written with lambdas, which do not pickle themselves."""
    return fh.Problem(
        states=[fh.State("angle", periodic=(-np.pi, np.pi)), fh.State("speed", limits=(-2.5, 2.5))],
        inputs=[fh.Input("u", -1, 1, **channel)],
        step=lambda x, u: [x[0] + 0.3 * x[1], 0.9 * x[1] + 0.3 * (ca.sin(x[0]) + torque(u))],
        cost=lambda x, u: 1 - ca.cos(x[0]) + 0.01 * u**2,
        cost_range=(0, 2.01),
        discount=0.9,
        start=[3, 0],
    )


PLAIN, SWITCHED = swing(), swing(values=[-1, 0, 1])
DEAD = swing(lambda u: ca.fmax(u - 0.1, 0) + ca.fmin(u + 0.1, 0))
CHEAP = {"budget": 3000, "points": 7, "restarts": 1, "max_iterations": 3}
CASES = {
    name: (PLAIN, kind(**{n: value for n, value in CHEAP.items() if n in kind().settings}))
    for name, kind in lookup.method_classes().items()
} | {
    "ipopt": (PLAIN, fh.NMPC(8, solver="ipopt", max_iterations=4, guesses=1)),
    "fatrop": (PLAIN, fh.NMPC(8, solver="fatrop", guesses=1)),
    "with its SQP": (PLAIN, fh.RefinedSOPC(12_000, horizon=12)),
    "aiming at an end": (
        PLAIN.replace(terminated=lambda x, u: ca.norm_inf(x) <= 0.1),
        fh.ILQR(6000, horizon=12),
    ),
    "threads": (PLAIN, fh.SOPC(3000, threads=2)),
    "on a model": (DEAD, fh.OnModel(fh.CEM(3000), PLAIN)),
    "compensated": (DEAD, fh.Compensated(fh.MPPI(3000))),
    "rounded": (SWITCHED, fh.NMPC(8, max_iterations=2)),
    "rounded search": (SWITCHED, fh.RefinedSOPC(6000)),
    "rounded LQR": (SWITCHED, fh.LQR()),
    "bonmin": (SWITCHED, fh.NMPC(2, solver="bonmin")),
}


def midway(name):
    problem, method = CASES[name]
    controller = method.build(problem)
    controller.reset(5)
    _, x, u = go_on(controller, problem.start, problem.rest, range(3))
    return controller, x, u, range(3, 7)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_and_a_copy_go_on_as_the_original_does(name):
    controller, *rest = midway(name)
    controller.deadline = 100.0
    twins = pickle.loads(pickle.dumps(controller)), copy.deepcopy(controller)
    expected = go_on(controller, *rest)[0]
    for twin in twins:
        assert twin.deadline == 100
        assert go_on(twin, *rest)[0] == expected


def test_another_process_with_no_compiled_model_goes_on_too(tmp_path):
    cases = [midway(name) for name in ("NMPC", "ValueIteration", "compensated")]
    script = f"{GO_ON}\nimport pickle, sys\n" + (
        "cases = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump([go_on(*case)[0] for case in cases], sys.stdout.buffer)\n"
    )
    # Only the search loops, which serve every problem and take a minute, are still at hand.
    env = {"NUMBA_CACHE_DIR": str(cache_folder()), **os.environ, "FAIRHORIZON_CACHE": str(tmp_path)}
    command, given = [sys.executable, "-c", script], pickle.dumps(cases)
    done = subprocess.run(command, input=given, env=env, stdout=subprocess.PIPE, check=True)
    assert pickle.loads(done.stdout) == [go_on(*case)[0] for case in cases]
    assert list(tmp_path.glob("fh_*"))


def test_value_iteration_brings_its_table(monkeypatch):
    controller, *rest = midway("ValueIteration")
    monkeypatch.setattr(Solution, "__init__", None)
    assert go_on(pickle.loads(pickle.dumps(controller)), *rest)[0] == go_on(controller, *rest)[0]


def test_memory_of_another_shape_is_refused():
    sampling, nmpc = midway("CEM")[0], midway("NMPC")[0]
    with pytest.raises(ValueError, match="another release"):
        sampling.__setstate__(nmpc.__getstate__())
