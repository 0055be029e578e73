import runpy
from pathlib import Path

import numpy as np
import pytest

import fairhorizon as fh
from small_problems import slide

EXAMPLES = Path(__file__).parents[1] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / name))


def test_the_quadrotor_hovers_at_rest_and_a_planner_brings_it_closer():
    problem = load("quadrotor.py")["problem"]
    assert (len(problem.states), len(problem.inputs)) == (12, 4)
    assert np.allclose(fh.simulate(problem, fh.Idle()).states, problem.start)
    episode = fh.simulate(problem, fh.SOPC(budget=20_000), steps=30)
    assert np.linalg.norm(episode.states[-1, :3]) < np.linalg.norm(problem.start) / 3


def test_the_two_tanks_follow_their_reference():
    episode = fh.simulate(load("two_tanks.py")["problem"], fh.SOPC(budget=5000))
    assert episode.states[[30, -1], 1] == pytest.approx([1.5, 0.8], abs=0.1)
    assert episode.violation == 0
    assert np.abs(np.diff(episode.inputs[:, 1])).max() <= 0.05 + 1e-12


@pytest.mark.parametrize("masses", [3, 5])
def test_the_chain_hangs_still_where_it_has_no_cost(masses):
    example = load("chain.py")
    problem = example["chain"](masses)
    assert len(problem.states) == 6 * masses - 9
    at_rest = example["hanging"](masses - 2, np.array([0.198 * (masses - 1), 0, 0]))
    state, reward = problem.transition(at_rest, np.zeros(3))
    assert [*state, reward] == pytest.approx([*at_rest, 0], abs=1e-9)
    # The two end springs share the inner masses' weight, which fixes how far the first one sags.
    first = at_rest[:3]
    assert (1 - 0.033 / np.linalg.norm(first)) * first[2] == pytest.approx(
        -(masses - 2) * 0.033 * 9.81 / 2
    )
    end = slice(3 * masses - 6, 3 * masses - 3)
    assert problem.start[end] - at_rest[end] == pytest.approx([-1, 1, 1])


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


def test_the_quadrotor_runs_with_nmpc_and_value_iteration_names_its_size():
    problem = load("quadrotor.py")["problem"]
    episode = fh.simulate(problem, fh.NMPC(), steps=30)
    assert np.linalg.norm(episode.states[-1, :3]) < np.linalg.norm(problem.start) / 3
    with pytest.raises(fh.Unsupported, match=r"[\d,]{13,} cells"):
        fh.ValueIteration().build(problem)
