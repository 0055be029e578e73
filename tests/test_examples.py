import runpy
from pathlib import Path

import numpy as np
import pytest

import fairhorizon as fh
from small_problems import slide

EXAMPLES = Path(__file__).parents[1] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / name))


def test_the_two_tanks_follow_their_reference():
    episode = fh.simulate(load("two_tanks.py")["problem"], fh.SOPC(budget=5000))
    assert episode.states[[30, -1], 1] == pytest.approx([1.5, 0.8], abs=0.1)
    assert episode.violation == 0
    assert np.abs(np.diff(episode.inputs[:, 1])).max() <= 0.05 + 1e-12


@pytest.mark.timeout(200, method="thread")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["stirred tank", "two tanks", "ring"])
def test_acados_solves_the_program_that_ipopt_does(name):
    pytest.importorskip("acados_template")
    problem = {
        "stirred tank": fh.models.stirred_tank(),
        "two tanks": load("two_tanks.py")["problem"],
        "ring": slide(
            constraints=lambda x, u: [x[1] ** 2 - 0.09, -u - x[0]],
            cost=lambda x, u: x[0] ** 2 + 0.1 * u**2,
            terminal_cost=lambda x: x[0] ** 2,
            steps=30,
        ),
    }[name]
    ours, theirs = (
        fh.simulate(problem, method)
        for method in (fh.NMPC(solver="ipopt"), load("with_acados.py")["Acados"]())
    )
    assert theirs.discounted_return == pytest.approx(ours.discounted_return, rel=1e-3)
    assert (theirs.failures, theirs.violation < 1e-4) == (0, True)


def test_the_pid_settles_the_motor():
    episode = fh.simulate(fh.models.dc_motor(), load("pid.py")["PID"]())
    assert abs(episode.states[-1, 0]) < 0.02


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_do_mpc_reaches_the_set_point_within_the_limits():
    pytest.importorskip("do_mpc")
    method = load("with_do_mpc.py")["DoMPC"](horizon=10)
    episode = fh.simulate(fh.models.stirred_tank(), method, steps=20)
    assert episode.states[-1, 1] == pytest.approx(1.1, abs=0.03)
    assert (episode.failures, episode.violation < 1e-6) == (0, True)
