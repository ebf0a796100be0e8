"""The metrics of the episodes that were run on a model, with their intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from zoo import risk
from zoo.arrays import Array
from zoo.evaluation.offline import influence
from zoo.evaluation.offline.initial_states import RECENT_FRACTION
from zoo.evaluation.offline.model import TransitionModel
from zoo.evaluation.offline.rollouts import ModelRollout
from zoo.evaluation.result import Evaluation
from zoo.stats import intervals, unobserved
from zoo.stats.unobserved import Triple


@dataclass(frozen=True)
class Allowances:
    """What the intervals allow for, besides the sampling error of the dataset."""

    effective_episodes: float  # sets the probability of an outcome that the dataset lacks
    unknown_return_fraction: float  # of the policy's episodes, which may have any known return
    unknown_cost_fraction: float  # the same for the cost and for failure
    is_recent: Array | None  # [R], marks recent initial states, if those have shifted


def estimate_metrics(
    model: TransitionModel,
    rollouts: Sequence[ModelRollout],
    logged: Evaluation,
    allowances: Allowances,
) -> dict[str, Triple]:
    """Estimate each metric and its 95% interval.

    Args:
        model: The model of the dataset.
        rollouts: The policy's episodes on each member of `model`.
        logged: The logging policy's evaluation, which gives `alpha` and the known totals.
        allowances: What widens the intervals.

    Returns:
        The estimate and the ends of its interval, by the name of the metric.
    """
    alpha = logged.alpha
    episode_count = model.table.dataset.episodes
    effective_episodes = allowances.effective_episodes
    returns = np.concatenate([rollout.returns for rollout in rollouts])
    payoffs = model.table.payoffs[influence.weigh_rows(model, rollouts) > 0]

    def estimate_mean(terms: Array, known_terms: Array, unknown_fraction: float) -> Triple:
        mean = float(terms.mean())
        low, high = influence.mean_interval(model, rollouts, terms)
        if allowances.is_recent is not None:
            recent_terms = terms[allowances.is_recent]
            recent_count = min(len(recent_terms), RECENT_FRACTION * episode_count)
            margin = (
                special.ndtri((1 + intervals.CONFIDENCE) / 2)
                * recent_terms.std()
                / recent_count**0.5
            )
            low = min(low, recent_terms.mean() - np.hypot(mean - low, margin))
            high = max(high, recent_terms.mean() + np.hypot(high - mean, margin))
        minimum = min(terms.min(), known_terms.min())
        maximum = max(terms.max(), known_terms.max())
        widened_low = low - unknown_fraction * (mean - minimum)
        widened_high = high + unknown_fraction * (maximum - mean)
        return (
            mean,
            min(mean, low, max(widened_low, minimum)),
            max(mean, high, min(widened_high, maximum)),
        )

    def estimate_expectation(function: Callable[[Array], Array]) -> Triple:
        terms, known_terms = (1.0 * function(values) for values in (returns, logged.returns))
        return estimate_mean(terms, known_terms, allowances.unknown_return_fraction)

    quantile = float(risk.value_at_risk(returns, alpha))
    mean_return = returns.mean()
    # Woodruff's interval: the quantiles at the ends of an interval for the mass below VaR.
    below, _, below_high = estimate_expectation(lambda values: values < quantile)
    at_most, at_most_low, _ = estimate_expectation(lambda values: values <= quantile)
    quantile_low = _compute_quantile(returns, alpha - (below_high - below))
    quantile_high = _compute_quantile(returns, alpha + (at_most - at_most_low))
    variance, low, high = estimate_expectation(lambda values: (values - mean_return) ** 2)
    tails = zip((-payoffs[:, 0], payoffs[:, 0]), logged.return_support.declared, strict=True)
    if any(
        math.isinf(end) and unobserved.has_heavy_tail(tail, unobserved.VARIANCE_TAIL_INDEX)
        for tail, end in tails
    ):
        high = math.inf
    estimates = {
        "mean": estimate_expectation(lambda values: values),
        "variance": (variance, max(low, 0), high),
        "value_at_risk": (quantile, quantile_low, quantile_high),
        "cvar": estimate_expectation(
            lambda values: quantile - np.maximum(quantile - values, 0) / alpha
        ),
    }
    if not intervals.can_bound_tail(episode_count, alpha):
        estimates["cvar"] = estimates["cvar"][0], -math.inf, quantile_high
    elif allowances.unknown_return_fraction or allowances.is_recent is not None:
        # The terms of CVaR hold VaR fixed, which bounds CVaR only from below once VaR may move.
        cvar, low, high = estimates["cvar"]
        worst_return = min(returns.min(), logged.returns.min())
        estimates["cvar"] = cvar, max(low, worst_return), high + max(quantile_high - quantile, 0)
    cost_support = None
    unknown_fraction = allowances.unknown_cost_fraction
    if logged.failed is not None:
        failed = 1.0 * np.concatenate([rollout.failed for rollout in rollouts])
        failure, low, high = estimate_mean(failed, np.array([0, 1]), unknown_fraction)
        # Few failures, or none, bound their probability no better than in an environment.
        worst_case = min(failure + unknown_fraction * (1 - failure), 1)
        binomial, worst_binomial = (
            intervals.proportion_interval(rate * effective_episodes, effective_episodes)
            for rate in (failure, worst_case)
        )
        low = max(min(low, binomial.low), 0)
        high = min(max(high, worst_binomial.high), 1)
        estimates["failure"] = failure, low, high
    if logged.costs is not None and logged.cost_support is not None:
        costs = np.concatenate([rollout.costs for rollout in rollouts])
        cost, low, high = estimate_mean(costs, logged.costs, unknown_fraction)
        estimates["cost"] = cost, max(low, 0) if payoffs[:, 1].min() >= 0 else low, high
        declared = logged.cost_support.declared
        cost_support = _estimate_support(costs, logged.costs, payoffs[:, 1], declared, is_cost=True)
    declared = logged.return_support.declared
    return_support = _estimate_support(returns, logged.returns, payoffs[:, 0], declared)
    return unobserved.widen_estimates(
        estimates, alpha, effective_episodes, return_support, cost_support
    )


def _estimate_support(
    totals: Array,
    logged_totals: Array,
    payoffs: Array,
    declared: intervals.Interval,
    is_cost: bool = False,
) -> unobserved.Support:
    """Estimate the support of `totals`. They repeat rows, so tails are tested on `payoffs`."""
    # The model may join logged steps into a total outside the declared range.
    declared = intervals.Interval(min(declared.low, totals.min()), max(declared.high, totals.max()))
    support = unobserved.estimate_support(
        totals, logged_totals, declared, is_cost=is_cost, test_tails=False
    )
    opens_low = math.isinf(declared.low) and not is_cost and unobserved.has_heavy_tail(-payoffs)
    opens_high = math.isinf(declared.high) and unobserved.has_heavy_tail(payoffs)
    return unobserved.Support(
        -math.inf if opens_low else support.low,
        math.inf if opens_high else support.high,
        declared,
    )


def _compute_quantile(returns: Array, level: float) -> float:
    """Return the quantile of `returns`, which is infinite for a `level` outside (0, 1]."""
    if 0 < level <= 1:
        return float(risk.value_at_risk(returns, level))
    return math.inf if level > 1 else -math.inf
