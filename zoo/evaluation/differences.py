"""The difference between two policies that ran the same episodes."""

import math
from dataclasses import dataclass

import numpy as np

from zoo import formatting
from zoo.arrays import Array
from zoo.evaluation.result import Evaluation
from zoo.stats import intervals
from zoo.stats.intervals import Interval
from zoo.stats.unobserved import Support, estimate_support, widen_mean

# Each metric's name in a sentence, and whether a higher value is better.
COMPARED_METRICS = {
    "mean": ("mean", True),
    "cvar": ("CVaR({alpha:g})", True),
    "variance": ("variance", False),
    "failure": ("chance of failure", False),
    "cost": ("mean cost", False),
}
RELATIVE_TOLERANCE = 1e-9  # a smaller difference is a rounding error


def variance_difference_interval(returns: Array, baseline_returns: Array) -> Interval:
    """Combine the intervals of the two variances by their correlation (Zou and Donner 2008)."""
    if len(returns) < intervals.MIN_EPISODES:
        return intervals.UNBOUNDED
    terms = intervals.variance_terms(returns)
    baseline_terms = intervals.variance_terms(baseline_returns)
    if np.array_equal(terms, baseline_terms):
        return Interval(0.0, 0.0)
    correlation = 0
    if min(np.std(terms), np.std(baseline_terms)) > 0:
        correlation = np.corrcoef(terms, baseline_terms)[0, 1]

    def combine_margins(first: float, second: float) -> float:
        return math.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0))

    below, above = np.abs(np.subtract(intervals.variance_interval(returns), terms.mean()))
    baseline_below, baseline_above = np.abs(
        np.subtract(intervals.variance_interval(baseline_returns), baseline_terms.mean())
    )
    difference = float(terms.mean() - baseline_terms.mean())
    return Interval(
        difference - combine_margins(below, baseline_above),
        difference + combine_margins(above, baseline_below),
    )


def difference_interval(metric: str, result: Evaluation, baseline: Evaluation) -> Interval:
    """Return the 95% interval of a difference between two policies that ran the same episodes.

    Args:
        metric: One of `COMPARED_METRICS`.
        result: The evaluation to subtract from.
        baseline: The evaluation to subtract.

    Returns:
        The interval, which allows for outcomes that no episode showed.
    """
    is_undecided = metric == "failure" and (result.cut_off or baseline.cut_off)
    if is_undecided or metric in result.solved | baseline.solved:
        low, high = result.get_interval(metric)
        baseline_low, baseline_high = baseline.get_interval(metric)
        return Interval(low - baseline_high, high - baseline_low)
    if metric == "failure":
        assert result.failed is not None
        assert baseline.failed is not None
        return intervals.proportion_difference_interval(result.failed, baseline.failed)
    differences = _compute_terms(metric, result) - _compute_terms(metric, baseline)
    if metric == "cvar" and not intervals.can_bound_tail(len(differences), result.alpha):
        interval = intervals.UNBOUNDED
    elif metric == "variance":
        interval = variance_difference_interval(result.returns, baseline.returns)
    else:
        interval = intervals.mean_interval(differences)
    support = _estimate_difference_support(
        differences, _compute_term_support(metric, result), _compute_term_support(metric, baseline)
    )
    return widen_mean(interval, support, len(differences))


def _compute_terms(metric: str, result: Evaluation) -> Array:
    """Return one term for each episode, such that their mean is `metric`."""
    if metric == "cvar":
        return intervals.cvar_terms(result.returns, result.alpha)
    if metric == "variance":
        return intervals.variance_terms(result.returns)
    return np.asarray(result.costs if metric == "cost" else result.returns)


def _compute_term_support(metric: str, result: Evaluation) -> Support:
    """Return the range of `_compute_terms` over the support of the policy's totals."""
    support = result.cost_support if metric == "cost" else result.return_support
    assert support is not None
    low, high, declared, bounds_variance = support
    if metric == "cvar":
        quantile = result.value_at_risk
        return Support(quantile - (quantile - low) / result.alpha, quantile, declared)
    if metric == "variance":
        deviation = max(result.mean - low, high - result.mean) if bounds_variance else math.inf
        return Support(0, deviation**2, declared)
    return Support(low, high, declared)


def _estimate_difference_support(
    differences: Array, support: Support, baseline_support: Support
) -> Support:
    """Estimate the range of an unobserved episode's difference from the observed `differences`.

    The policies' own supports give it instead at an end that is open or declared, and where the
    differences are constant.
    """
    low = support.low - baseline_support.high
    high = support.high - baseline_support.low
    tolerance = RELATIVE_TOLERANCE * min(high - low, 1 + abs(differences[0]))
    if np.ptp(differences) <= tolerance or np.isfinite(support.declared).any():
        return Support(low, high)
    observed = estimate_support(differences, test_tails=False)
    return Support(
        low if math.isinf(low) else observed.low, high if math.isinf(high) else observed.high
    )


@dataclass(frozen=True)
class Difference:
    """One policy's metric minus the baseline's.

    Attributes:
        level: The level of the varied key, or None.
        policy: The name of the policy.
        baseline: The name of the baseline.
        figure: The name of the metric: mean, cvar, variance, failure or cost.
        value: The difference, in the metric's unit.
        low: The lower end of its 95% interval.
        high: The upper end of that interval.
        exact: Whether the metric is solved for both policies.
        verdict: better, worse, undecided, or equal if an exact difference is 0.
        sentence: The difference in words.
    """

    level: object
    policy: str
    baseline: str
    figure: str
    value: float
    low: float
    high: float
    exact: bool
    verdict: str
    sentence: str

    @classmethod
    def from_evaluations(
        cls,
        level: object,
        names: tuple[str, str],
        metric: str,
        result: Evaluation,
        baseline_result: Evaluation,
    ) -> Difference:
        """Subtract `baseline_result` from `result`, whose policies have the two `names`."""
        policy, baseline = names
        estimate = getattr(result, metric)
        baseline_estimate = getattr(baseline_result, metric)
        interval = difference_interval(metric, result, baseline_result)
        zero_tolerance = RELATIVE_TOLERANCE * max(abs(estimate), abs(baseline_estimate))
        value, low, high = (
            0.0 if abs(number) <= zero_tolerance else number
            for number in (estimate - baseline_estimate, *interval)
        )
        exact = metric in result.solved & baseline_result.solved
        template, higher_is_better = COMPARED_METRICS[metric]
        label = template.format(alpha=result.alpha)
        amount = _format_amount(metric, value, Interval(low, high), exact)
        if low > 0 or high < 0:
            verdict = "better" if (low > 0) == higher_is_better else "worse"
            direction = "higher" if low > 0 else "lower"
            sentence = f"{policy} has a {direction} {label} than {baseline}, by {amount}."
        elif exact:
            verdict = "equal"
            sentence = f"{policy} has the same {label} as {baseline}."
        else:
            verdict = "undecided"
            sentence = f"{policy} is not shown to differ from {baseline} in {label}: {amount}."
        return cls(level, policy, baseline, metric, value, low, high, exact, verdict, sentence)


def _format_amount(metric: str, value: float, interval: Interval, exact: bool) -> str:
    """Format a difference, negated if its whole `interval` is negative."""
    scale = 100 if metric == "failure" else 1
    if interval.high < 0:
        scale = -scale
    low, high = sorted(scale * end for end in interval)
    formatter = formatting.get_formatter([scale * value, low, high])
    text = formatter(scale * value)
    if not exact:
        text += f" [{formatter(low)}, {formatter(high)}]"
    return f"{text} percentage points" if metric == "failure" else text
