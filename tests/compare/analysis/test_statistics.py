import numpy as np
import pytest
from scipy import stats

from fairhorizon.compare.analysis import statistics


@pytest.mark.parametrize(("count", "least"), [(6, 0.9), (16, 0.92), (50, 0.92)])
def test_intervals_cover_the_true_mean_at_about_their_stated_rate(count, least):
    samples = np.random.default_rng(count).normal(3, 2, (400, count))
    covered = [low <= 3 <= high for _, low, high in map(statistics.mean, samples)]
    assert least <= np.mean(covered) <= 0.98


def test_the_interval_of_a_difference_covers_students_and_follows_skew():
    even, skewed = np.linspace(-1, 1, 6), np.exp(np.linspace(0, 3, 100) ** 2)
    expected = stats.ttest_1samp(even, 0).confidence_interval()
    assert statistics.difference(even)[1:] == pytest.approx(expected)
    found, student = statistics.difference(skewed), stats.ttest_1samp(skewed, 0)
    assert found.low == pytest.approx(student.confidence_interval().low)
    assert found.high > student.confidence_interval().high


def test_equal_methods_get_a_winner_one_time_in_twenty():
    """Of 6,000 verdicts, between 4.2% and 5.8% must name one: 5% within sampling error."""
    random, trials = np.random.default_rng(0), 2000
    returns = [
        random.normal(size=(trials, 2, statistics.MIN_STARTS)),
        random.uniform(size=(trials, 2, 8)),
        random.exponential(size=(trials, 2, 32)),
    ]
    total = 0
    for pairs in returns:
        verdicts = [statistics.paired(*pair, margin=0, ranked=True)["verdict"] for pair in pairs]
        winners = verdicts.count("better") + verdicts.count("worse")
        assert winners <= stats.binom.ppf(0.995, trials, 0.05)
        total += winners
    low, high = stats.binom.interval(0.995, len(returns) * trials, 0.05)
    assert low <= total <= high


def test_intervals_of_a_ratio_cover_it():
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        below = generator.uniform(1, 5, 24)
        _, low, high = statistics.ratio(below * generator.gamma(4, 0.05, 24), below)
        covered.append(low <= 0.2 <= high)
    assert 0.91 <= np.mean(covered) <= 0.98


def test_with_many_starts_the_interval_is_students():
    values = np.random.default_rng(1).normal(size=400)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.mean(values)[1:] == pytest.approx(expected, abs=0.008)


@pytest.mark.parametrize(
    ("centre", "spread", "count", "expected"),
    [
        (1, 0.1, 20, "better"),
        (-1, 0.1, 20, "worse"),
        (0, 0.01, 20, "tie"),
        (0.05, 0.001, 20, "tie"),
        (0, 5, 20, "cannot tell"),
        (1, 0.1, 3, "cannot tell"),
        (0, 0, 1, "tie"),
    ],
)
def test_verdicts(centre, spread, count, expected):
    differences = centre + spread * np.linspace(-1, 1, count)
    assert statistics.verdict(differences, statistics.mean(differences), 0.1) == expected
