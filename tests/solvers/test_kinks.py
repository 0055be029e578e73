"""Gradient methods on flat zones and kinks: what they reach, and what they say."""

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.models.smoothing import has_kinks
from kinked_problems import HORIZON, battery, lagged_deadzones, least_by_milp, least_by_shooting
from small_problems import integrator

pytestmark = pytest.mark.timeout(120, method="thread")

LAGGED = lagged_deadzones()
TABLE = ca.interpolant("table", "linear", [[-1, 0, 1]], [-1, 0, 3])


@pytest.mark.parametrize(
    ("changes", "kinked"),
    [
        ({"step": lambda x, u: x + fh.models.deadzone(u, 0.1)}, True),
        ({"step": lambda x, u: x + ca.floor(u)}, True),
        ({"step": lambda x, u: x + TABLE(u)}, True),
        ({"cost": lambda x, u: x > 0}, True),
        ({"cost": lambda x, u: -ca.fabs(x)}, True),
        ({"cost": lambda x, u, p: p["a"] * ca.fabs(x) + ca.fmax(u, 0) ** 2}, False),
        ({"step": lambda x, u, p: ca.if_else(p["a"] > 0, x + u, ca.fabs(p["a"]))}, False),
        ({"states": [fh.State("x", saturate=(-1, 1))]}, False),
    ],
)
def test_the_graph_says_whether_there_are_kinks(changes, kinked):
    assert has_kinks(integrator(parameters={"a": 2.0}, **changes)) is kinked


@pytest.mark.parametrize(
    "method",
    [
        fh.NMPC(),
        fh.NMPC(solver="ipopt"),
        fh.NMPC(real_time=True),
        fh.OnModel(fh.NMPC(), fh.smooth(LAGGED)),
        fh.ILQR(horizon=HORIZON),
        fh.RefinedSOPC(horizon=HORIZON),
        fh.RefinedSOPC(4000, horizon=HORIZON),
    ],
    ids=["sqp", "ipopt", "real time", "smoothed", "ilqr", "refined", "refined with no sqp"],
)
def test_deadzones_behind_lags_are_crossed(method):
    episode = fh.simulate(LAGGED, method)
    assert -episode.discounted_return < 1.01 * least_by_shooting(LAGGED)
    assert "blind" not in episode.statuses


def test_a_guard_that_is_out_of_reach_starts_no_search():
    def calls(floor):
        tank = integrator(step=lambda x, u: x + 0.01 * u - 0.01 * ca.sqrt(floor(x)), start=[1])
        controller = fh.NMPC(horizon=10).build(tank)
        return [controller.plan([1], step=step).model_calls for step in range(2)][-1]

    plain = calls(lambda x: x)
    assert calls(lambda x: ca.fmax(x, 1e-6)) == plain + 3 * 10
    assert calls(lambda x: ca.fmax(x, 0.9)) > 3 * plain


def test_plain_ilqr_says_that_it_sees_no_slope():
    plan = fh.ILQR(starts=1).build(LAGGED).plan(LAGGED.start)
    assert plan.status == "blind"
    assert np.abs(plan.inputs).max() < 1e-6


def test_a_flat_zone_is_left_when_a_disturbance_calls_for_it():
    controller = fh.NMPC(guesses=1).build(LAGGED)
    assert controller.plan(np.zeros(4)).status == "ok"
    assert -controller.plan(LAGGED.start, step=1).value < 1.001 * least_by_shooting(LAGGED)


@pytest.mark.parametrize("seed", range(4))
def test_a_battery_with_losses_earns_nearly_all_that_it_could(seed):
    problem = battery(seed)
    most = -least_by_milp(problem)
    for kind in (fh.NMPC, fh.ILQR, fh.RefinedSOPC):
        plan = kind(horizon=HORIZON).build(problem).plan(problem.start)
        assert plan.value == pytest.approx(most, rel=0.02)
        assert plan.status != "infeasible"


def test_a_plan_on_a_kink_has_converged_unless_it_was_cut_short():
    problem = battery(0)
    assert np.mean(fh.simulate(problem, fh.NMPC()).statuses == "ok") > 0.8
    hurried = fh.NMPC(max_iterations=2).build(problem).plan(problem.start)
    assert hurried.status == "unconverged"
    assert hurried.value < -0.99 * least_by_milp(problem)


def test_a_plan_with_no_time_to_search_is_not_ok():
    controller = fh.NMPC().build(LAGGED)
    assert controller.plan(LAGGED.start).status == "ok"
    controller.deadline = 0
    assert controller.plan(LAGGED.start, step=1).status == "unconverged"


def test_a_quantiser_has_no_slope_and_is_searched_all_the_same():
    problem = integrator(step=lambda x, u: x + ca.floor(4 * u + 0.5) / 4, start=[1.75])
    episode = fh.simulate(problem, fh.NMPC(5))
    assert episode.states.ravel().tolist() == [1.75, 0.75, 0, 0, 0]
    assert set(episode.statuses) == {"blind"}
