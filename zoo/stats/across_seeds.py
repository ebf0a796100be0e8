"""95% intervals and exact tests over seeds. docs/statistics.md says what each one covers."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from zoo.arrays import Array
from zoo.stats.intervals import proportion_interval

TAIL_PROBABILITY = 0.025  # the error probability on each side of an interval, and of a test
MIN_SEEDS_FOR_SKEWNESS = 10  # the skewness of fewer seeds is mostly noise
MIN_SEEDS_FOR_PROPORTION = 3  # two equal values, such as two zeros, hide how much seeds can differ
NORMAL_LIKELIHOOD_RATIO = 2  # above this ratio, seeds are treated as normal and not lognormal
MAX_BOUND_RATIO = 10  # an upper bound above this multiple of the largest value becomes infinite
MAX_SPLITS = 200_000  # ten seeds against ten have 184,756 splits
RANDOM_SPLIT_COUNT = 19_999


class SeedEstimate(NamedTuple):
    """An estimate with its 95% interval.

    A bound is infinite if the data do not support one. Both bounds are NaN for a single seed.
    """

    value: float
    low: float
    high: float

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the value and the bounds under the keys `name`, `name_lo` and `name_hi`."""
        return {name: self.value, f"{name}_lo": self.low, f"{name}_hi": self.high}

    def exp(self) -> SeedEstimate:
        with np.errstate(over="ignore"):
            return SeedEstimate(*np.exp(self).tolist())


@dataclass(frozen=True)
class SeedSample:
    """One estimate per seed, with the bounds of its interval over episodes. Shapes are [n]."""

    values: Array
    lows: Array
    highs: Array
    fixed: bool = False  # every seed has the same policy, so only the episodes vary
    shared: bool = False  # all seeds were evaluated on one dataset, so their errors correlate

    @classmethod
    def from_values(
        cls,
        values: ArrayLike,
        lows: ArrayLike | None = None,
        highs: ArrayLike | None = None,
        fixed: bool = False,
        shared: bool = False,
    ) -> Self:
        """Build a sample from array-likes. A missing or NaN bound defaults to the value."""
        values = np.asarray(values, float)
        bounds = (np.asarray(values if bound is None else bound, float) for bound in (lows, highs))
        lows, highs = (np.where(np.isnan(bound), values, bound) for bound in bounds)
        return cls(values, lows, highs, fixed, shared)

    def __len__(self) -> int:
        return len(self.values)

    def scale_by(self, factor: float) -> SeedSample:
        return replace(
            self, values=factor * self.values, lows=factor * self.lows, highs=factor * self.highs
        )

    def log(self) -> SeedSample:
        with np.errstate(divide="ignore"):
            values, lows, highs = np.log(np.maximum([self.values, self.lows, self.highs], 0))
        if not self.fixed:
            # One outlying episode can put a seed's lower bound at 0. The variance across seeds
            # includes that noise, so mirror the upper bound and keep the pooled interval finite.
            is_unbounded = np.isinf(lows) & np.isfinite(values)
            lows[is_unbounded] = 2 * values[is_unbounded] - highs[is_unbounded]
        return replace(self, values=values, lows=lows, highs=highs)

    def episode_margins(self) -> Array:
        """Return the lower and upper margin of the mean, [2], from the episodes' noise alone."""
        margins = np.array([self.values - self.lows, self.highs - self.values])
        if self.shared:
            return np.asarray(margins.mean(1))
        return np.asarray(np.sqrt((margins**2).sum(1)) / len(self))

    def squared_standard_error(self) -> float:
        """Estimate the variance of the mean from the variance across seeds."""
        return 0.0 if self.fixed else float(self.values.var(ddof=1)) / len(self)


def _build_estimate(value: float, margins: Array) -> SeedEstimate:
    return SeedEstimate(float(value), float(value - margins[0]), float(value + margins[1]))


def student_interval(sample: SeedSample) -> SeedEstimate:
    """Compute Student's interval for the mean, never narrower than the episodes' own noise."""
    mean = sample.values.mean()
    margins = sample.episode_margins()
    if sample.fixed:
        return _build_estimate(mean, margins)
    if len(sample) < 2:
        return SeedEstimate(float(mean), math.nan, math.nan)
    standard_error = math.sqrt(sample.squared_standard_error())
    student_margin = special.stdtrit(len(sample) - 1, 1 - TAIL_PROBABILITY) * standard_error
    return _build_estimate(mean, np.maximum(margins, student_margin))


def estimate_mean(sample: SeedSample) -> SeedEstimate:
    """Compute Student's interval, widened on the side to which the seeds are skewed."""
    estimate = student_interval(sample)
    if sample.fixed or len(sample) < 2:
        return estimate
    bounds = [
        estimate.low,
        estimate.high,
        *_skewness_bounds(sample.values),
        *_lognormal_bounds(sample.values),
    ]
    return SeedEstimate(estimate.value, min(bounds), max(bounds))


def estimate_named_mean(name: str, values: ArrayLike) -> dict[str, float]:
    """Estimate the mean of one value per seed, as `name`, `name_lo` and `name_hi`."""
    return estimate_mean(SeedSample.from_values(values)).to_columns(name)


def estimate_proportion(proportions: SeedSample, episodes: int) -> SeedEstimate:
    """Estimate the mean of proportions of `episodes` episodes per seed, which are often all 0."""
    estimate = estimate_mean(SeedSample.from_values(proportions.values, fixed=proportions.fixed))
    if len(proportions) < MIN_SEEDS_FOR_PROPORTION and not proportions.fixed:
        return SeedEstimate(estimate.value, math.nan, math.nan)
    bounds = [estimate.low, estimate.high]
    if episodes:
        trial_count = episodes * len(proportions)
        bounds += proportion_interval(round(estimate.value * trial_count), trial_count)
        if not proportions.fixed:
            # Half an event represents a probability that is too small to have been observed.
            bounds += _lognormal_bounds((proportions.values * episodes + 0.5) / (episodes + 1))[1:]
    return SeedEstimate(estimate.value, max(min(bounds), 0), min(max(bounds), 1))


def _skewness_bounds(values: Array) -> list[float]:
    """Compute Student's interval, shifted by the Cornish-Fisher term for the skewness."""
    count = len(values)
    std = values.std(ddof=1)
    if count < MIN_SEEDS_FOR_SKEWNESS or not std:
        return []
    z_scores = (values - values.mean()) / std
    skewness = count / ((count - 1) * (count - 2)) * (z_scores**3).sum()
    critical_t = special.stdtrit(count - 1, 1 - TAIL_PROBABILITY)
    standard_error = std / math.sqrt(count)
    shift = skewness * (2 * critical_t**2 + 1) / (6 * math.sqrt(count))
    return [float(values.mean() + (shift + t) * standard_error) for t in (-critical_t, critical_t)]


def _lognormal_bounds(values: Array) -> list[float]:
    """Compute the interval for a lognormal mean, or no bounds if a normal model fits better."""
    if (values < 0).all():
        return [-bound for bound in reversed(_lognormal_bounds(-values))]
    if not (values > 0).all():
        return []
    log_values = np.log(values)
    if not np.ptp(log_values):
        return []
    count = len(values)
    log_likelihood_ratio = count * (log_values.mean() - np.log(values.std() / log_values.std()))
    if log_likelihood_ratio > math.log(NORMAL_LIKELIHOOD_RATIO):
        return []
    # log(mean) is the mean of `log_values` plus half their variance. The errors add in quadrature.
    half_variance = log_values.var(ddof=1) / 2
    mean_margin = special.ndtri(1 - TAIL_PROBABILITY) * math.sqrt(2 * half_variance / count)
    chi_squared = special.chdtri(count - 1, np.array([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]))
    variance_margins = half_variance * ((count - 1) / chi_squared - 1)
    margins = np.hypot(mean_margin, variance_margins)
    _, low, high = _build_estimate(log_values.mean() + half_variance, margins).exp()
    # A large variance can put even the lower bound above every seed.
    return [min(low, values.mean()), high if high < MAX_BOUND_RATIO * values.max() else math.inf]


def geometric_mean(sample: SeedSample) -> SeedEstimate:
    """Estimate the geometric mean of positive values, by Student's interval on their logarithms."""
    return student_interval(sample.log()).exp()


def estimate_difference(first: SeedSample, second: SeedSample) -> SeedEstimate:
    """Compute Welch's interval for a difference of means, no narrower than the episodes' noise."""
    difference = first.values.mean() - second.values.mean()
    samples = first, second
    if any(len(sample) < 2 and not sample.fixed for sample in samples):
        return SeedEstimate(float(difference), math.nan, math.nan)
    squared_errors = [sample.squared_standard_error() for sample in samples]
    total = sum(squared_errors)
    welch_margin = 0.0
    if total:
        degrees_of_freedom = 1 / sum(
            (squared_error / total) ** 2 / (len(sample) - 1)
            for squared_error, sample in zip(squared_errors, samples, strict=True)
            if squared_error
        )
        welch_margin = special.stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * math.sqrt(total)
    squared_margins = np.array([first.episode_margins(), second.episode_margins()[::-1]]) ** 2
    # The variance across seeds includes their episodes' noise, but not that of a fixed policy.
    fixed_term = squared_margins[[first.fixed, second.fixed]].sum(0)
    margins = np.sqrt(np.maximum(welch_margin**2 + fixed_term, squared_margins.sum(0)))
    return _build_estimate(difference, margins)


def geometric_ratio(first: SeedSample, second: SeedSample) -> SeedEstimate:
    """Estimate the ratio of the geometric means of two samples of positive values."""
    return estimate_difference(first.log(), second.log()).exp()


def can_reach_significance(first_count: int, second_count: int) -> bool:
    """Return whether a permutation test on this many seeds can reach `TAIL_PROBABILITY`."""
    return math.comb(first_count + second_count, first_count) * TAIL_PROBABILITY >= 1


def permutation_test(first: Array, second: Array) -> tuple[float, float]:
    """Compute the one-sided p-values for `first` being smaller, and larger, than `second`.

    Each is the fraction of the splits of the pooled values whose first group sums to at most, or
    at least, the sum of `first`. Above `MAX_SPLITS`, random splits replace the enumeration, which
    preserves the level of the test.
    """
    pooled = np.concatenate([first, second])
    group_size = len(first)
    tolerance = 1e-12 * np.abs(pooled).sum()
    if math.comb(len(pooled), group_size) <= MAX_SPLITS:
        sums_by_size = [np.zeros(1), *(np.zeros(0) for _ in range(group_size))]
        for value in pooled:
            for count in range(group_size, 0, -1):
                sums_by_size[count] = np.concatenate(
                    [sums_by_size[count], sums_by_size[count - 1] + value]
                )
        sums = sums_by_size[group_size]
    else:
        rng = np.random.default_rng(0)
        random_sums = (
            rng.permutation(pooled)[:group_size].sum() for _ in range(RANDOM_SPLIT_COUNT)
        )
        sums = np.array([first.sum(), *random_sums])
    p_smaller = np.mean(sums <= first.sum() + tolerance)
    p_larger = np.mean(sums >= first.sum() - tolerance)
    return float(p_smaller), float(p_larger)
