"""Each planner returns what a plain transcription of its algorithm returns."""

import numpy as np
import pytest

import fairhorizon as fh
import oracles


def assert_same(method, case, tree):
    plan = method.build(case.problem).plan(case.problem.start)
    assert plan.model_calls == tree.calls <= method.budget
    np.testing.assert_allclose(plan.inputs, tree.best.inputs, rtol=0, atol=1e-12)
    assert plan.value == pytest.approx(tree.best.value, abs=1e-11)
    assert plan.status == "ok"
    return plan


def settings(seed):
    rng = np.random.default_rng([seed, 1])
    return rng, int(rng.integers(7, 400)), int(rng.choice([3, 3, 5, 7]))


@pytest.mark.parametrize(("seed", "ranged"), [(s, s % 5 > 0) for s in range(90)])
def test_sopc(seed, ranged):
    case, (rng, budget, splits) = oracles.random_case(seed, ranged), settings(seed)
    epsilon = rng.uniform(0.1, 0.8)
    method = fh.SOPC(3 * budget, epsilon, splits)
    assert_same(method, case, oracles.sopc(case, 3 * budget, epsilon, splits))


@pytest.mark.parametrize("bound", [5, 8])
@pytest.mark.parametrize("seed", range(45))
def test_opc(seed, bound):
    case, (rng, budget, splits) = oracles.random_case(seed), settings(seed)
    lipschitz = rng.uniform(0.05, 2)
    tree = oracles.opc(case, budget, lipschitz, splits, bound)
    plan = assert_same(fh.OPC(budget, lipschitz, splits, bound=bound), case, tree)
    if bound == 5:
        smallest = min(box.diameter(lipschitz) for box in tree.expanded)
        assert plan.certificate == pytest.approx(smallest * (case.high - case.low))
    else:
        assert plan.certificate is None


@pytest.mark.parametrize("seed", range(27))
def test_opc_taking_the_first_maximum(seed):
    case, (rng, budget, splits) = oracles.random_case(seed), settings(seed)
    lipschitz = rng.uniform(0.05, 2)
    tree = oracles.opc(case, budget, lipschitz, splits, 8, ties="first")
    assert_same(fh.OPC(budget, lipschitz, splits, ties="first"), case, tree)


@pytest.mark.parametrize("seed", range(36))
def test_lp(seed):
    case, (rng, budget, splits) = oracles.random_case(seed), settings(seed)
    lipschitz = rng.uniform(0.05, 1.5)
    tree = oracles.opc(case, budget, lipschitz, splits, 8, by_bound=True)
    assert_same(fh.LP(budget, lipschitz, splits), case, tree)


@pytest.mark.parametrize(("seed", "ranged"), [(s, s % 5 > 0) for s in range(27)])
def test_soop(seed, ranged):
    case, (rng, budget, _) = oracles.random_case(seed, ranged), settings(seed)
    alpha = rng.uniform(0.5, 0.95)
    assert_same(fh.SOOP(budget, alpha), case, oracles.soop(case, budget, alpha))


@pytest.mark.parametrize("seed", range(18))
def test_opd(seed):
    case, (rng, budget, _) = oracles.random_case(seed), settings(seed)
    levels = int(rng.integers(2, 9))
    assert_same(fh.OPD(budget + 64, levels), case, oracles.opd(case, budget + 64, levels))
