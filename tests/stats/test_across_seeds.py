import runpy
from itertools import combinations

import numpy as np
import pytest
from helpers import ROOT
from scipy import stats

from zoo.reporting.verdicts import compare_means, compare_variances
from zoo.stats import across_seeds
from zoo.stats.across_seeds import (
    SeedSample,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
)

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/seeds.py"))
FIRST = np.array([-1.0, 2, 0.5, 4, -3])
SECOND = np.array([7.0, -9, 12, 3])


def test_the_intervals_are_students_and_welchs():
    expected = stats.ttest_1samp(FIRST, 0).confidence_interval()
    assert estimate_mean(SeedSample.from_values(FIRST))[1:] == pytest.approx(expected)
    expected = stats.ttest_ind(FIRST, SECOND, equal_var=False).confidence_interval()
    assert estimate_difference(SeedSample.from_values(FIRST), SeedSample.from_values(SECOND))[
        1:
    ] == pytest.approx(expected)
    ratio = across_seeds.geometric_ratio(
        SeedSample.from_values(np.exp(FIRST)), SeedSample.from_values(np.exp(SECOND))
    )
    assert ratio[1:] == pytest.approx(np.exp(expected))
    assert np.isnan(across_seeds.estimate_named_mean("mean", [1.0])["mean_lo"])


def test_no_interval_is_narrower_than_the_episodes_noise():
    identical_seeds = SeedSample.from_values([5.0] * 4, [1.0] * 4, [7.0] * 4)
    assert estimate_mean(identical_seeds) == (5, 3, 6)
    assert estimate_difference(identical_seeds, identical_seeds).high == pytest.approx(
        np.hypot(2, 1)
    )
    assert estimate_mean(SeedSample.from_values([5.0, 5], [1, -np.inf], [7, 7])).low == -np.inf
    no_failures = estimate_proportion(SeedSample.from_values([0.0] * 3), episodes=100)
    assert no_failures == pytest.approx((0, 0, 1 - 0.025 ** (1 / 300)))
    assert estimate_mean(SeedSample.from_values([5.0] * 4)) == (5, 5, 5)


def test_one_failed_seed_widens_the_interval_on_its_side():
    returns = np.array([3300.0, 3350, 3280, 3400, 3310, 3330, 3290, 3360, 3320, 900])
    estimate = estimate_mean(SeedSample.from_values(returns))
    student_estimate = across_seeds.student_interval(SeedSample.from_values(returns))
    assert estimate.high == student_estimate.high
    assert estimate.low < student_estimate.low - 300


def test_the_permutation_test_counts_every_split():
    first = np.array([1.0, 2, 2, 5])
    second = np.array([2.0, 6, 7, 0.3, 9])
    sums = np.array([sum(group) for group in combinations([*first, *second], 4)])
    assert across_seeds.permutation_test(first, second) == (
        np.mean(sums <= 10),
        np.mean(sums >= 10),
    )
    large_samples = np.random.default_rng(0).normal(size=(2, 40))
    expected = stats.ttest_ind(*large_samples, alternative="less").pvalue
    assert across_seeds.permutation_test(*large_samples)[0] == pytest.approx(expected, abs=0.015)


def test_comparisons_give_the_expected_verdicts():
    low = SeedSample.from_values([1, 2, 3, 2])
    high = SeedSample.from_values([4, 5, 6, 5])
    assert compare_means(low, high) == ("holds", 2 / 70)
    assert compare_means(high, low)[0] == "the opposite holds"
    assert compare_means(low, low.scale_by(1.1))[0] == "not shown"
    assert (
        compare_means(SeedSample.from_values([1, 2, 3]), SeedSample.from_values([70, 80, 90]))[0]
        == "too few seeds"
    )
    constant = SeedSample.from_values([0.3] * 6)
    assert compare_means(constant, SeedSample.from_values([0.1 + 0.2] * 6))[0] == "not shown"
    assert compare_means(low, SeedSample.from_values([9], [8], [10], fixed=True))[0] == "holds"
    assert compare_means(low, SeedSample.from_values([9], [1], [17], fixed=True))[0] == "not shown"
    assert compare_variances(SeedSample.from_values([0, 0, 0, 1e-3]), high)[0] == "holds"
    # One outlying seed dominates the mean variance, but does not change the verdict.
    with_outlier = SeedSample.from_values([10, 12, 9, 11, 13, 8, 10, 12, 9, 1e5])
    assert (
        compare_variances(with_outlier, SeedSample.from_values(np.linspace(900, 1100, 10)))[0]
        == "holds"
    )


@pytest.mark.parametrize("seed_count", BENCHMARK["SEED_COUNTS"])
@pytest.mark.parametrize("distribution", BENCHMARK["DISTRIBUTIONS"])
def test_intervals_cover_and_identical_agents_get_no_verdict(distribution, seed_count):
    """The thresholds of 90% and 6% allow for the sampling error of so few repeats."""
    repeats = 120 if seed_count == 10 else 300
    rates = BENCHMARK["measure_rates"](
        BENCHMARK["DISTRIBUTIONS"][distribution], seed_count, repeats
    )
    del rates["shifted: average"]  # which no interval claims
    for name, rate in rates.items():
        if name.startswith("verdict"):
            assert rate <= 0.06 + 2 * np.sqrt(0.05 / repeats), name
        elif not np.isnan(rate):
            assert rate >= 0.9 - np.sqrt(0.05 / repeats), name


def test_one_outlying_episode_leaves_the_ratio_bounded():
    variances = np.array([1, 2, 1.5, 3, 400.0])
    with_outlier = SeedSample.from_values(
        variances, [0.8, 1.6, 1.2, 2.4, 0], [1.2, 2.4, 1.8, 3.6, 4000]
    )
    baseline = SeedSample.from_values(10 * variances)
    estimate = across_seeds.geometric_ratio(with_outlier, baseline)
    assert estimate == pytest.approx(
        across_seeds.geometric_ratio(SeedSample.from_values(variances), baseline)
    )
    assert 0 < estimate.low < 0.1 < estimate.high < np.inf
