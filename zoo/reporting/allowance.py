"""The allowance for unobserved outcomes, applied to the tables that a study stores.

Those tables hold sampling error alone, which the statistics over seeds take as their noise floor.
"""

import math

import numpy as np
import pandas as pd

from zoo.reporting.results import POLICY_COLUMNS
from zoo.stats.intervals import Interval
from zoo.stats.unobserved import Support, Triple, estimate_support, has_heavy_tail, widen_estimates

RETURN_METRICS = ("mean", "variance", "value_at_risk", "cvar")
WIDENED_METRICS = (*RETURN_METRICS, "cost")
# Policies that agree in these columns were evaluated on the same task.
TASK_COLUMNS = ["task", "condition", "key", "level"]
RANGE_COLUMNS = ["return_range_lo", "return_range_hi", "cost_range_lo", "cost_range_hi"]


def attach_supports(policies: pd.DataFrame, returns: pd.DataFrame | None = None) -> pd.DataFrame:
    """Estimate each policy's supports from the stored metrics of all policies on its task.

    Args:
        policies: A table with a row for each policy: `policies`, `validation`, `champions` or
            `varied`.
        returns: The stored returns of the same episodes, whose tails are then tested.

    Returns:
        The table with a `Support` in `return_support` and, where there is a cost, `cost_support`.
    """
    policies = policies.reset_index(drop=True)
    metrics = policies.reindex(columns=[*WIDENED_METRICS, "failure", *RANGE_COLUMNS]).astype(float)
    deviations = np.sqrt(metrics["variance"].fillna(0).clip(lower=0))
    typical_returns = np.column_stack([metrics["mean"] - deviations, metrics["mean"] + deviations])
    # Where only failed episodes have a cost, this is the mean cost of one.
    is_cost_rule = policies.get("failure_rule", "") == "cost"
    failure_costs = (metrics["cost"] / metrics["failure"]).where(
        is_cost_rule & (metrics["failure"] > 0)
    )
    known_returns = np.column_stack([typical_returns, metrics["cvar"]])
    known_costs = np.column_stack([metrics["cost"], failure_costs])
    ranges = np.where(
        metrics[RANGE_COLUMNS].isna(), [-math.inf, math.inf] * 2, metrics[RANGE_COLUMNS]
    )
    samples = {} if returns is None else _split_returns(returns)
    policy_keys = _hash_rows(policies, POLICY_COLUMNS)
    return_supports = np.full(len(policies), None)
    cost_supports = np.full(len(policies), None)
    for indices in policies.groupby(_hash_rows(policies, TASK_COLUMNS)).indices.values():
        possible_returns = _get_extremes(known_returns[indices])
        possible_costs = _get_extremes(known_costs[indices])
        for index in indices:
            if np.isnan(typical_returns[index]).any():
                continue
            declared = Interval(*ranges[index, :2])
            support = estimate_support(typical_returns[index], possible_returns, declared)
            if (sample := samples.get(policy_keys[index])) is not None:
                support = _unbound_heavy_tails(support, sample)
            return_supports[index] = support
            if not math.isnan(cost := known_costs[index, 0]):
                declared = Interval(*ranges[index, 2:])
                cost_supports[index] = estimate_support(
                    [cost], possible_costs, declared, is_cost=True
                )
    return policies.assign(return_support=return_supports, cost_support=cost_supports)


def _hash_rows(table: pd.DataFrame, columns: list[str]) -> pd.Series[int]:
    """Return a hash of each row's values in `columns`, in which missing values are equal."""
    return pd.util.hash_pandas_object(table.reindex(columns=columns).astype(object), index=False)


def _split_returns(returns: pd.DataFrame) -> dict[object, np.ndarray]:
    groups = returns["value"].groupby(_hash_rows(returns, POLICY_COLUMNS))
    return {key: values.to_numpy(float) for key, values in groups}


def _get_extremes(values: np.ndarray) -> list[float]:
    values = values[np.isfinite(values)]
    return [values.min(), values.max()] if len(values) else []


def _unbound_heavy_tails(support: Support, returns: np.ndarray) -> Support:
    if math.isinf(support.declared.low) and has_heavy_tail(-returns):
        support = support._replace(low=-math.inf)
    if math.isinf(support.declared.high) and has_heavy_tail(returns):
        support = support._replace(high=math.inf)
    return support


def _pool_supports(supports: pd.Series) -> Support | None:
    """Return the median of each bound, which is infinite if at least half of the seeds' are."""
    if supports.isna().any():
        return None
    low, high = (float(np.median([support[side] for support in supports])) for side in (0, 1))
    return Support(low, high, supports.iloc[0].declared)


def widen_metric(seeds: pd.DataFrame, column: str, estimate: Triple) -> Triple:
    """Widen the interval of a metric's average for outcomes that no seed's episodes showed.

    Args:
        seeds: The rows of the averaged policies, with the columns of `attach_supports`.
        column: The metric.
        estimate: Its average, with an interval that covers sampling error alone.

    Returns:
        The estimate with the wider interval. It is unchanged for an exact metric, for one that was
        estimated from a dataset, and where there is no interval.
    """
    first_seed = seeds.iloc[0]
    if column not in WIDENED_METRICS or "return_support" not in seeds or np.isnan(estimate).any():
        return estimate
    exact_column = "exact_tail" if column in ("value_at_risk", "cvar") else "exact"
    is_exact = exact_column in seeds and seeds[exact_column].all()
    if is_exact or pd.notna(first_seed.get("estimated")):
        return estimate
    return_support = _pool_supports(seeds["return_support"])
    assert return_support is not None
    cost_support = _pool_supports(seeds["cost_support"]) if column == "cost" else None
    averages = {name: float(seeds.get(name, seeds["mean"]).mean()) for name in RETURN_METRICS}
    estimates = {name: (value, value, value) for name, value in averages.items()}
    episode_count = int(seeds["episodes"].sum())
    estimates[column] = estimate
    return widen_estimates(
        estimates, first_seed["alpha"], episode_count, return_support, cost_support
    )[column]


def widen_policies(policies: pd.DataFrame) -> pd.DataFrame:
    """Widen each policy's own intervals for outcomes that its episodes did not show.

    Args:
        policies: A stored table with a row for each policy, such as `validation` or `champions`.

    Returns:
        The table with the same index and columns, and the wider `NAME_lo` and `NAME_hi`.
    """
    with_supports = attach_supports(policies)
    widened = policies.copy()
    for name in WIDENED_METRICS:
        columns = [name, f"{name}_lo", f"{name}_hi"]
        if len(policies) and set(columns) <= set(policies) and policies[name].notna().any():
            estimates = policies[columns].to_numpy(float, na_value=np.nan)
            widened[columns] = [
                widen_metric(with_supports.iloc[[index]], name, tuple(estimate))
                for index, estimate in enumerate(estimates)
            ]
    return widened
