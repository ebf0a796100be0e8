"""Widening sampling intervals for outcomes that no episode showed.

An outcome that is absent from n episodes can still have a probability of about 3 / n. That
probability is assigned to the ends of a `Support`. The functions that widen take only intervals
and counts, so they serve a stored table as well as a sample.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from zoo.arrays import Array
from zoo.stats.intervals import CONFIDENCE, UNBOUNDED, Interval

Triple = tuple[float, float, float]  # an estimate, and the ends of its interval

MIN_TAIL_COUNT = 5  # order statistics that an estimate of the tail index needs
TAIL_TEST_LEVEL = 0.002
GAP_TEST_LEVEL = 0.02
# The tail indices up to which a sampling interval of the mean, and of the variance, is not valid.
MEAN_TAIL_INDEX = 2
VARIANCE_TAIL_INDEX = 3


class Support(NamedTuple):
    """The least and the greatest total assumed for an unobserved episode.

    An end is infinite where nothing indicates its size. `declared` is the range that the user
    stated, which no interval exceeds.
    """

    low: float
    high: float
    declared: Interval = UNBOUNDED
    bounds_variance: bool = True  # false if a tail is too heavy for the variance's interval


def unobserved_probability(episode_count: float, confidence: float = CONFIDENCE) -> float:
    """The upper bound on the probability of an outcome that no episode showed.

    Args:
        episode_count: The number of independent episodes, or their effective number.
        confidence: The one-sided confidence of the bound.

    Returns:
        About 3 / `episode_count` at 95%.
    """
    return -math.expm1(math.log(1 - confidence) / episode_count)


def has_heavy_tail(values: Array, tail_index: float = MEAN_TAIL_INDEX) -> bool:
    """Test whether the upper tail of a sample falls as slowly as a power law of this index.

    Hill's estimator is applied to the largest excesses over the median. A gap among them separates
    a rare event from the other episodes, and only the values beyond it then count as the tail.

    Args:
        values: Independent draws, of shape [N]. Negate them to test the lower tail.
        tail_index: At 2 or below, the variance is infinite.

    Returns:
        True if the estimated tail index is at most `tail_index`, the tail is significantly heavier
        than an exponential one, and no run of the largest values shows a greater index.
    """
    excesses = values - np.median(values)
    excesses = np.sort(excesses[excesses > 0])[::-1]
    tail_count = math.isqrt(2 * len(excesses))
    if tail_count < MIN_TAIL_COUNT:
        return False
    # Under a power law these are independent and exponential, with mean 1 / tail index.
    ranks = np.arange(1, tail_count + 1)
    spacings = -ranks * np.diff(np.log(excesses[: tail_count + 1]))
    if not spacings.any():
        return False
    # The probability that the largest of such terms takes this fraction of their sum.
    gap_p_value = tail_count * (1 - spacings.max() / spacings.sum()) ** (tail_count - 1)
    # Hill's estimate of 1 / tail index under an exponential tail.
    light_estimate = 1 / (1 + math.log(len(excesses) / tail_count))
    if gap_p_value < GAP_TEST_LEVEL:
        # All of the rare event counts as its tail, which raises the estimate of any distribution.
        tail_count = int(spacings.argmax())
        light_estimate = 1 / MEAN_TAIL_INDEX
        if tail_count < MIN_TAIL_COUNT:
            return False
    sums = spacings[:tail_count].cumsum()
    p_values = special.gammainc(ranks[:tail_count], sums * tail_index)
    if p_values[MIN_TAIL_COUNT - 1 :].min() < TAIL_TEST_LEVEL:
        return False
    critical_sum = light_estimate * special.gammainccinv(tail_count, TAIL_TEST_LEVEL)
    return bool(sums[-1] >= max(tail_count / tail_index, critical_sum))


def estimate_support(
    values: ArrayLike,
    known_values: ArrayLike = (),
    declared: Interval = UNBOUNDED,
    *,
    is_cost: bool = False,
    test_tails: bool = True,
) -> Support:
    """Choose the totals that unobserved episodes are assumed to lie between.

    Args:
        values: The policy's own episode totals. The support reaches at least their largest
            magnitude to either side of their mean.
        known_values: Other totals that are possible, such as a dataset's or other policies'.
        declared: The user's range. A finite end of it replaces the estimate of that end.
        is_cost: Assume no negative total unless one is known.
        test_tails: Open an end where `has_heavy_tail`. Needs independent `values`.

    Returns:
        The support. It is unbounded if every value is 0, since nothing then gives a scale.
    """
    values = np.asarray(values, float)
    possible_values = np.append(values, known_values)
    mean = values.mean()
    magnitude = np.abs(values).max()
    low = min(possible_values.min(), mean - magnitude)
    high = max(possible_values.max(), mean + magnitude)
    has_no_scale = low == high
    if has_no_scale or (test_tails and has_heavy_tail(-values)):
        low = -math.inf
    if has_no_scale or (test_tails and has_heavy_tail(values)):
        high = math.inf
    if is_cost and possible_values.min() >= 0:
        low = 0.0
    low = declared.low if math.isfinite(declared.low) else low
    high = declared.high if math.isfinite(declared.high) else high
    tails = (tail for tail, end in zip((-values, values), declared, strict=True) if math.isinf(end))
    tests_variance = test_tails and not is_cost
    is_heavy = tests_variance and any(has_heavy_tail(tail, VARIANCE_TAIL_INDEX) for tail in tails)
    return Support(float(low), float(high), declared, not is_heavy)


def widen_mean(
    interval: Interval, support: Support, episode_count: float, confidence: float = CONFIDENCE
) -> Interval:
    """Mix each end of a mean's sampling interval with that end of the support.

    Args:
        interval: The sampling interval of the mean.
        support: From `estimate_support`.
        episode_count: The number of independent episodes, or their effective number.
        confidence: As for `unobserved_probability`.

    Returns:
        The wider interval, clipped to the declared range.
    """
    probability = unobserved_probability(episode_count, confidence)
    low = (1 - probability) * interval.low + probability * min(support.low, interval.low)
    high = (1 - probability) * interval.high + probability * max(support.high, interval.high)
    return Interval(max(low, support.declared.low), min(high, support.declared.high))


def widen_estimates(
    estimates: Mapping[str, Triple],
    alpha: float,
    episode_count: float,
    return_support: Support,
    cost_support: Support | None = None,
) -> dict[str, Triple]:
    """Widen the sampling intervals of all metrics of one policy.

    Args:
        estimates: `mean`, `variance`, `value_at_risk` and `cvar`, and optionally `cost`, each with
            its sampling interval. `failure` is passed through: its interval holds for any
            distribution.
        alpha: The tail mass of VaR and CVaR.
        episode_count: The number of independent episodes, or their effective number.
        return_support: From `estimate_support`, for the return.
        cost_support: The same for the cost. Required if `estimates` has a cost.

    Returns:
        The same estimates, with the wider intervals.
    """
    probability = unobserved_probability(episode_count)
    worst, best, declared, bounds_variance = return_support
    intervals = {name: Interval(low, high) for name, (_, low, high) in estimates.items()}
    mean = estimates["mean"][0]
    quantile = estimates["value_at_risk"][0]

    intervals["mean"] = widen_mean(intervals["mean"], return_support, episode_count)
    if cost_support is not None:
        intervals["cost"] = widen_mean(intervals["cost"], cost_support, episode_count)

    low, high = intervals["variance"]
    high += probability * max(mean - worst, best - mean) ** 2
    intervals["variance"] = Interval(low, high if bounds_variance else math.inf)

    # Order statistics hold for any distribution. Tied ones must not read as an exact result.
    low, high = intervals["value_at_risk"]
    if low == high:
        high += probability * max(best - high, 0)
    intervals["value_at_risk"] = Interval(max(low, declared.low), min(high, declared.high))

    # CVaR is at least q - E max(q - return, 0) / alpha, for any q, and at most VaR.
    low, high = intervals["cvar"]
    if low == high:
        high = max(high, intervals["value_at_risk"].high)
    widened_low = low - probability * (quantile - worst) / alpha
    low = min(low, max(widened_low, worst))
    intervals["cvar"] = Interval(max(low, declared.low), min(high, declared.high))
    return {name: (estimates[name][0], *interval) for name, interval in intervals.items()}
