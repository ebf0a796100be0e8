import math
import runpy

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zoo import risk
from zoo.stats import intervals

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/interval_coverage.py"))
REPEATS = 300


@pytest.mark.parametrize("name", [*BENCHMARK["DISTRIBUTIONS"], "Maintenance"])
def test_coverage_of_each_metric_and_each_paired_difference(name):
    if name == "Maintenance":
        samples = BENCHMARK["sample_maintenance"](REPEATS)
    else:
        samples = BENCHMARK["sample_synthetic"](name, REPEATS, 0.9)
    coverage, difference_coverage = BENCHMARK["measure_coverage"](samples)
    assert min(*coverage, np.nanmin(difference_coverage)) >= 0.92


def test_widths_on_normal_returns_are_close_to_theory():
    assert BENCHMARK["measure_relative_widths"](100, sampling_only=True).max() <= 1.3
    assert BENCHMARK["measure_relative_widths"](100).max() <= 1.7


@pytest.mark.parametrize("name", BENCHMARK["FALSE_REQUIREMENTS"])
def test_a_false_requirement_passes_on_at_most_10_of_200_seeds(name):
    counts = BENCHMARK["count_passes"](*BENCHMARK["FALSE_REQUIREMENTS"][name], 200)
    assert max(counts.values()) <= 10, counts


@pytest.mark.parametrize(
    ("draw", "requirements"),
    [
        (BENCHMARK["draw_rare_loss"], ["mean>=-6", "cost<=7", "cvar>=-70", "variance<=1e5"]),
        (BENCHMARK["draw_rare_fall"], ["mean>=2980", "cvar>=2800", "value_at_risk>=2900"]),
        (lambda rng, count: (-rng.lognormal(size=count), None), ["mean>=-1.85", "cvar>=-8"]),
        (lambda rng, count: (rng.normal(size=count), None), ["mean>=-0.08", "variance<=1.12"]),
    ],
)
def test_a_true_requirement_with_a_margin_passes(draw, requirements):
    counts = BENCHMARK["count_passes"](draw, requirements, 40)
    assert min(counts.values()) >= 36, counts


@pytest.mark.parametrize(("failures", "episodes"), [(0, 300), (3, 50), (7, 7)])
def test_a_proportion_has_the_exact_binomial_interval(failures, episodes):
    expected = stats.binomtest(failures, episodes).proportion_ci(0.99)
    assert intervals.proportion_interval(failures, episodes, 0.99) == pytest.approx(tuple(expected))


def test_without_skew_the_mean_has_students_interval():
    values = np.arange(20.0)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert intervals.mean_interval(values, 0.9) == pytest.approx(tuple(expected))


@given(
    st.lists(st.integers(-1000, 1000), min_size=2, max_size=200),
    st.sampled_from([0.01, 0.1, 0.5, 1.0]),
)
def test_each_interval_contains_its_estimate(values, alpha):
    returns = np.array(values, float)
    for estimate, (low, high) in (
        (returns.mean(), intervals.mean_interval(returns)),
        (returns.var(ddof=1), intervals.variance_interval(returns)),
        (risk.value_at_risk(returns, alpha), intervals.quantile_interval(returns, alpha)),
        (risk.cvar(returns, alpha), intervals.cvar_interval(returns, alpha)),
    ):
        assert low - 1e-6 <= estimate <= high + 1e-6
    assert (low == -math.inf) == (len(returns) * alpha < 10)
