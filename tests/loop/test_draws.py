import numpy as np
import pytest
from scipy import stats

import fairhorizon as fh
from small_problems import integrator

MODEL = integrator(
    step=lambda x, u, p: p["a"] * x + u + p["v"][1] + p["M"][0, 1],
    parameters={"a": 0.5, "v": [0, 0], "M": np.zeros((2, 2))},
    steps=1,
)


def drawn(seed=0, start=1, **parameters):
    plant = fh.Plant(MODEL, parameters=parameters)
    return fh.simulate(MODEL, fh.Idle(), plant=plant, seed=seed, start=[start])


@pytest.mark.parametrize("given", [stats.norm(2, 0.5), stats.Normal(mu=2, sigma=0.5)])
def test_each_start_and_seed_runs_on_its_own_draw(given):
    episodes = [drawn(seed, start, a=given) for seed in range(40) for start in (1, 2)]
    values = [float(episode.plant_parameters["a"]) for episode in episodes]
    assert [e.states[1, 0] / e.states[0, 0] for e in episodes] == pytest.approx(values)
    assert len(set(values)) == 80
    assert stats.kstest(values, stats.norm(2, 0.5).cdf).pvalue > 0.01
    assert drawn(0, 1, v=given, a=given).plant_parameters["a"] == values[0]


def test_vectors_and_matrices_are_drawn_whole_or_by_element():
    episode = drawn(v=stats.multivariate_normal([0, 5], 1e-2), M=stats.uniform(), a=2)
    v, M = (episode.plant_parameters[name] for name in "vM")
    assert (len(set(M.ravel())), round(v[1])) == (4, 5)
    assert episode.states[1, 0] == pytest.approx(2 + v[1] + M[0, 1])
    v = drawn(v=[3, stats.uniform(10, 1)]).plant_parameters["v"]
    assert v[0] == 3 < 10 < v[1] < 11
    assert drawn(M=stats.wishart(3, np.eye(2))).plant_parameters["M"].shape == (2, 2)


def test_the_fingerprint_follows_the_distribution_and_nothing_else():
    def fingerprint(given):
        return fh.Plant(MODEL, parameters={"a": given}).fingerprint

    def mixture(rare):
        parts = [stats.Normal(), stats.Normal(mu=100)]
        return stats.Mixture(parts, weights=[1 - rare, rare])

    before = fingerprint(stats.norm(1, 2))
    stats.norm.rvs()  # It moves NumPy's global generator, which a frozen distribution holds.
    assert fingerprint(stats.norm(loc=1, scale=2)) == before
    others = [stats.norm(1, 2 + 1e-9), stats.logistic(1, 2), mixture(1e-7), mixture(2e-7), 0.5]
    others += [stats.rv_histogram(([1, n], [0, 1, 2])) for n in (1, 2)]
    assert len({before, *map(fingerprint, others)}) == 8


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"b": stats.norm()}, "has only"),
        ({"a": stats.multivariate_normal([0, 0])}, r"shape \(2,\)"),
        ({"a": stats.gamma}, "with its arguments"),
        ({"a": stats.norm}, "with its arguments"),
        ({"a": (0.4, 0.6)}, "'a' has 1 value.*uniform"),
        ({"a": stats.norm(0, -1)}, "of 'a'"),
    ],
)
def test_mistakes_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        fh.Plant(MODEL, parameters=parameters)


def test_a_distribution_in_the_problem_is_sent_to_the_plant():
    with pytest.raises(TypeError, match=r"'a' is a distribution.*fh.Plant"):
        MODEL.replace(parameters={"a": stats.norm()})
