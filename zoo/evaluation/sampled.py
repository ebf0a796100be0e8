"""Computes metrics and their intervals from episodes, whether they were run or logged."""

from collections.abc import Sequence

import numpy as np

from zoo import risk as measures
from zoo.arrays import Array
from zoo.errors import InputError
from zoo.evaluation.config import EvaluationConfig, count_episodes_for_tail
from zoo.evaluation.episodes import EpisodeResults
from zoo.evaluation.finite import ExactMetrics
from zoo.evaluation.result import Evaluation, flatten_metrics
from zoo.stats import intervals
from zoo.stats.intervals import Interval
from zoo.stats.ranges import DeclaredRange, get_bounds
from zoo.stats.unobserved import Triple, estimate_support, widen_estimates

RANGE_TOLERANCE = 1e-6  # relative; rewards are often float32
FINAL_STEP_RULES = ("unsuccessful", "return_below")  # a truncated episode has not failed by these


def build_evaluation(
    episodes: EpisodeResults,
    alpha: float,
    exact_metrics: ExactMetrics | None = None,
    *,
    env: str,
    gamma: float,
    failure_rule: str | None,
    max_steps: int | None,
    action_noise: float | Sequence[float] | None = None,
    known_returns: Sequence[float] = (),
    known_costs: Sequence[float] = (),
    return_range: DeclaredRange | None = None,
    cost_range: DeclaredRange | None = None,
) -> Evaluation:
    """Compute a policy's metrics and their intervals. An exact metric replaces the sampled one.

    `env`, `gamma`, `failure_rule`, `max_steps` and `action_noise` are fields of `Evaluation`.

    Args:
        episodes: The policy's episodes.
        alpha: The tail mass of VaR and CVaR.
        exact_metrics: The policy's solved metrics, if any.
        known_returns: Returns that are known to be possible, such as other policies' extremes.
        known_costs: The same for the summed cost.
        return_range: The declared range of the return.
        cost_range: The same for the summed cost.

    Returns:
        The evaluation.
    """
    exact_metrics = exact_metrics or ExactMetrics()
    exact = _compute_exact_estimates(exact_metrics, alpha)
    sampled = _compute_sampled_estimates(episodes, alpha, failure_rule)
    declared = check_range("return_range", return_range, episodes.returns)
    return_support = estimate_support(episodes.returns, known_returns, declared)
    cost_support = None
    if episodes.costs is not None:
        declared = check_range("cost_range", cost_range, episodes.costs)
        cost_support = estimate_support(episodes.costs, known_costs, declared, is_cost=True)
    widened = widen_estimates(sampled, alpha, len(episodes.returns), return_support, cost_support)
    return Evaluation(
        **flatten_metrics(widened | exact),
        env=env,
        gamma=gamma,
        failure_rule=failure_rule,
        max_steps=max_steps,
        action_noise=action_noise,
        alpha=alpha,
        exact="mean" in exact,
        exact_tail="cvar" in exact,
        deterministic=episodes.deterministic,
        episodes=len(episodes.returns),
        terminated=float(episodes.terminated.mean()),
        cut_off=int(episodes.cut_off.sum()),
        returns=episodes.returns,
        was_cut=episodes.cut_off,
        failed=episodes.failed,
        costs=episodes.costs,
        solved=frozenset(exact),
        unfinished=exact_metrics.unfinished,
        distribution=exact_metrics.distribution,
        moments=exact_metrics.moments,
        sampling_estimates=sampled | exact,
        return_support=return_support,
        cost_support=cost_support,
    )


def check_range(key: str, declared: DeclaredRange | None, totals: Array) -> Interval:
    """Reject a declared range that an episode contradicts.

    Args:
        key: `return_range` or `cost_range`, for the error message.
        declared: The value of that key.
        totals: The episodes' returns or summed costs.

    Returns:
        The declared bounds, infinite where there is none, extended over any rounding error.
    """
    low, high = get_bounds(declared)
    tolerance = RANGE_TOLERANCE * np.abs(totals).max()
    outliers = totals[(totals < low - tolerance) | (totals > high + tolerance)]
    if len(outliers):
        raise InputError(
            f"{key} is [{low:g}, {high:g}], but an episode's total was {outliers[0]:g}; correct it"
        )
    return Interval(min(low, float(totals.min())), max(high, float(totals.max())))


def check_tail(alpha: float, episode_count: int, verb: str = "run") -> None:
    """Reject an `alpha` whose tail holds no episode. `verb` says how to get more episodes.

    From the default `alpha` up, a trial with few episodes gets open intervals instead.
    """
    if alpha * episode_count < 1 - 1e-9 and alpha < EvaluationConfig().alpha:
        raise InputError(
            f"alpha {alpha:g} is too small for {episode_count:,} episodes, since none lies in that "
            f"tail; raise alpha, or {verb} {count_episodes_for_tail(alpha):,} episodes"
        )


def _compute_exact_estimates(metrics: ExactMetrics, alpha: float) -> dict[str, Triple]:
    """Return each solved metric with an interval of zero width."""
    values = {"failure": metrics.failure, "cost": metrics.cost}
    if distribution := metrics.distribution:
        values["mean"] = measures.mean(*distribution)
        values["variance"] = measures.variance(*distribution)
        values["value_at_risk"] = measures.VaR(alpha)(*distribution)
        values["cvar"] = measures.CVaR(alpha)(*distribution)
    if metrics.moments:
        values["mean"] = metrics.moments.mean
        values["variance"] = metrics.moments.variance
    return {name: (float(value),) * 3 for name, value in values.items() if value is not None}


def _compute_sampled_estimates(
    episodes: EpisodeResults, alpha: float, failure_rule: str | None
) -> dict[str, Triple]:
    """Return each metric with the ends of its sampling interval."""
    returns = episodes.returns
    estimates = {
        "mean": (measures.mean(returns), intervals.mean_interval(returns)),
        "variance": (measures.variance(returns), intervals.variance_interval(returns)),
        "value_at_risk": (
            measures.VaR(alpha)(returns),
            intervals.quantile_interval(returns, alpha),
        ),
        "cvar": (measures.CVaR(alpha)(returns), intervals.cvar_interval(returns, alpha)),
    }
    if (failed := episodes.failed) is not None:
        # An episode that `max_steps` truncated before it failed may end either way.
        is_final_step_rule = str(failure_rule).startswith(FINAL_STEP_RULES)
        certain_failures = failed & ~episodes.cut_off if is_final_step_rule else failed
        possible_failures = failed | episodes.cut_off
        low = intervals.proportion_interval(int(certain_failures.sum()), len(failed)).low
        high = intervals.proportion_interval(int(possible_failures.sum()), len(failed)).high
        estimates["failure"] = failed.mean(), Interval(low, high)
    if (costs := episodes.costs) is not None:
        low, high = intervals.mean_interval(costs)
        estimates["cost"] = costs.mean(), Interval(max(low, 0) if costs.min() >= 0 else low, high)
    # With equal returns, rounding could put a metric outside its own interval.
    return {
        name: (float(min(max(value, low), high)), float(low), high)
        for name, (value, (low, high)) in estimates.items()
    }
