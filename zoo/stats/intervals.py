"""Two-sided confidence intervals over independent episodes.

A bound that the episodes cannot support is infinite.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from zoo import risk
from zoo.arrays import Array

CONFIDENCE = 0.95
MIN_EPISODES = 10  # needed for a finite interval; for CVaR, counted in the tail


class Interval(NamedTuple):
    low: float
    high: float


UNBOUNDED = Interval(-math.inf, math.inf)


def mean_interval(values: Array, confidence: float = CONFIDENCE) -> Interval:
    """Compute Student's interval, widened on the skewed side by Hall's transformation (1992)."""
    values = np.asarray(values, float)
    count = len(values)
    if count < MIN_EPISODES:
        return UNBOUNDED
    mean = float(values.mean())
    std = float(values.std(ddof=1))
    if std <= 1e-12 * abs(mean):
        return Interval(mean, mean)
    student_quantiles = special.stdtrit(count - 1, (1 + confidence) / 2) * np.array([1, -1])
    skew_term = float(np.mean(((values - mean) / std) ** 3)) / (3 * count**0.5)
    hall_quantiles = student_quantiles
    if abs(skew_term) > 1e-9:
        shifted_quantiles = student_quantiles - skew_term / 2
        hall_quantiles = (np.cbrt(1 + 3 * skew_term * shifted_quantiles) - 1) / skew_term
    bounds = mean - std / count**0.5 * np.concatenate([student_quantiles, hall_quantiles])
    return Interval(float(bounds.min()), float(bounds.max()))


def variance_terms(returns: Array) -> Array:
    """Return one term per episode, whose mean is the unbiased variance."""
    return np.asarray((returns - returns.mean()) ** 2 * len(returns) / (len(returns) - 1))


def cvar_terms(returns: Array, alpha: float) -> Array:
    """Return one term per episode, whose mean is the CVaR (Rockafellar and Uryasev 2000)."""
    quantile = float(risk.value_at_risk(returns, alpha))
    return np.asarray(quantile - np.maximum(quantile - returns, 0) / alpha)


def variance_interval(returns: Array, confidence: float = CONFIDENCE) -> Interval:
    """Bound the variance, from above on a log scale since most samples understate a heavy tail."""
    if len(returns) < MIN_EPISODES:
        return Interval(0.0, math.inf)
    terms = variance_terms(np.asarray(returns, float))
    variance = float(terms.mean())
    if not variance:
        return Interval(0.0, 0.0)
    low, high = mean_interval(terms, confidence)
    # Two equally frequent values give equal terms, although their frequencies are uncertain.
    relative_margin = special.ndtri((1 + confidence) / 2) ** 2 / len(terms)
    low = min(low, variance * (1 - relative_margin))
    return Interval(max(low, 0.0), variance * math.exp(high / variance - 1))


def quantile_interval(returns: Array, alpha: float, confidence: float = CONFIDENCE) -> Interval:
    """Bound the alpha-quantile by order statistics, which is valid for any distribution."""
    count = len(returns)
    tail_probability = (1 - confidence) / 2
    order_statistics = np.concatenate([[-math.inf], np.sort(returns), [math.inf]])
    search_radius = 10 * (count * alpha) ** 0.5 + 10
    ranks = np.arange(
        max(int(count * alpha - search_radius), 0),
        min(int(count * alpha + search_radius), count) + 1,
    )
    binomial_cdf = special.bdtr(ranks, count, alpha)
    low_rank, high_rank = ranks[binomial_cdf.searchsorted([tail_probability, 1 - tail_probability])]
    return Interval(float(order_statistics[low_rank]), float(order_statistics[high_rank + 1]))


def can_bound_tail(episodes: int, alpha: float) -> bool:
    """Return whether the tail of mass `alpha` has enough episodes to bound its mean."""
    return episodes * alpha >= MIN_EPISODES - 1e-9


def cvar_interval(returns: Array, alpha: float, confidence: float = CONFIDENCE) -> Interval:
    """Bound the CVaR. With too few episodes in the tail, the only bound is that of the VaR."""
    returns = np.asarray(returns, float)
    if not can_bound_tail(len(returns), alpha):
        return Interval(-math.inf, quantile_interval(returns, alpha, confidence).high)
    return mean_interval(cvar_terms(returns, alpha), confidence)


def proportion_interval(
    failures: float, episodes: float, confidence: float = CONFIDENCE
) -> Interval:
    """Compute the Clopper-Pearson interval, whose coverage is at least `confidence`."""
    tail_probability = (1 - confidence) / 2
    successes = episodes - failures
    low = special.betaincinv(failures, successes + 1, tail_probability) if failures else 0
    high = special.betaincinv(failures + 1, successes, 1 - tail_probability) if successes else 1
    return Interval(float(low), float(high))


def proportion_difference_interval(
    first: Array, second: Array, confidence: float = CONFIDENCE
) -> Interval:
    """Bound P(first) - P(second), given two boolean arrays [N] over the same episodes.

    This is the normal interval after adding one discordant pair in each direction (Bonett and
    Price 2012).
    """
    count = len(first) + 2
    only_first = (first & ~second).sum() + 1
    only_second = (second & ~first).sum() + 1
    center = (only_first - only_second) / count
    standard_error = (((only_first + only_second) / count - center**2) / count) ** 0.5
    margin = special.ndtri((1 + confidence) / 2) * standard_error
    return Interval(float(max(center - margin, -1)), float(min(center + margin, 1)))
