"""A study's table of metrics, as its CSV file stores it."""

import numpy as np
import pandas as pd

from zoo.reporting.allowance import attach_supports, widen_metric
from zoo.reporting.results import Results, build_sample, is_estimated
from zoo.stats import across_seeds
from zoo.stats.across_seeds import SeedEstimate, SeedSample

LEADING_COLUMNS = (
    *("env", "agent", "seeds", "mean", "mean_lo", "mean_hi"),
    *("variance", "variance_lo", "variance_hi", "variance_cut", "cvar"),
)
PROTOCOL_COLUMNS = ("alpha", "gamma", "episodes", "exact", "deterministic")
PROPORTION_COLUMNS = ("failure", "terminated", "negative")
NONNEGATIVE_COLUMNS = ("variance", "cost", "error")
RESERVED_COLUMNS = {
    *LEADING_COLUMNS,
    *PROTOCOL_COLUMNS,
    *PROPORTION_COLUMNS,
    *("cost", "task", "condition", "step_size", "objective", "max_failure", "max_cost"),
}
NO_ESTIMATE = "no figure"


def estimate_metric(seeds: pd.DataFrame, metric: str) -> SeedEstimate:
    """Return the average of `metric` over one row's seeds, with its interval.

    If `seeds` has the columns of `attach_supports`, the interval allows for unobserved outcomes.
    """
    average = _average_over_seeds(seeds, metric)
    if metric == "failure" and "cut_off" in seeds and seeds["cut_off"].any():
        # The policies' own intervals allow for truncated episodes, which the spread does not show.
        low = np.minimum(average.low, seeds["failure_lo"].mean())
        high = np.maximum(average.high, seeds["failure_hi"].mean())
        return SeedEstimate(average.value, float(low), float(high))
    return SeedEstimate(*widen_metric(seeds, metric, average))


def _average_over_seeds(seeds: pd.DataFrame, metric: str) -> SeedEstimate:
    sample = build_sample(seeds, metric)
    if np.isnan(sample.values).any():
        return SeedEstimate(np.nan, np.nan, np.nan)
    if metric in PROPORTION_COLUMNS:
        is_exact = f"{metric}_lo" in seeds and (sample.lows == sample.highs).all()
        is_binomial = metric != "negative" and not is_exact
        episode_count = int(seeds["episodes"].min()) if is_binomial else 0
        return across_seeds.estimate_proportion(sample, episode_count)
    estimate = across_seeds.estimate_mean(sample)
    if metric in NONNEGATIVE_COLUMNS and estimate.low < 0 <= sample.values.min():
        return estimate._replace(low=0.0)
    if metric == "cvar":  # The skew correction can exceed the mean, which bounds every CVaR.
        mean_upper_bound = _average_over_seeds(seeds, "mean").high
        if estimate.value <= mean_upper_bound < estimate.high:
            return estimate._replace(high=mean_upper_bound)
    return estimate


def get_swept_column(results: Results) -> str:
    """Return the swept setting's column, with a prefix if its name is reserved, like `gamma`."""
    key = results.swept_key
    return f"swept_{key}" if key in RESERVED_COLUMNS else key


def build_agent_table(results: Results) -> pd.DataFrame:
    """Summarize each task, condition, row and sweep point. Variances are within a policy."""
    returns = results.read_table("returns") if results.has_table("returns") else None
    policies = attach_supports(results.read_table("policies"), returns)
    records = []
    for task, task_policies in policies.groupby("task", sort=False):
        for condition, group in task_policies.groupby("condition", sort=False):
            records += _summarize_rows(results.filter_condition(str(condition)), str(task), group)
    table = pd.DataFrame(records)
    return table.reindex(columns=list(dict.fromkeys([*LEADING_COLUMNS, *table.columns])))


def _has_values(seeds: pd.DataFrame, column: str) -> bool:
    return column in seeds and bool(seeds[column].notna().any())


def _summarize_rows(results: Results, task: str, policies: pd.DataFrame) -> list[dict[str, object]]:
    """Return a record for each row and sweep point of one task under `results.condition`."""
    groups = [seeds for _, seeds in policies.groupby(["row", "point"], sort=False, dropna=False)]
    # A swept baseline is represented by its first point. A logging policy has no conditions.
    baseline = next((seeds for seeds in groups if seeds["row"].iloc[0] == results.baseline), None)
    has_optima = results.has_table("optima")
    optima = results.read_table("optima") if has_optima else pd.DataFrame({"task": []})
    records = []
    for seeds in groups:
        first_seed = seeds.iloc[0]
        record: dict[str, object] = {
            "env": results.envs[task],
            "agent": first_seed["row"],
            "seeds": len(seeds),
            "task": task,
            "condition": results.condition,
        }
        if results.swept_key:
            record[get_swept_column(results)] = first_seed["point"]
        for metric in "mean", "variance", "cvar", "failure", "cost", "terminated":
            if _has_values(seeds, metric):
                record |= estimate_metric(seeds, metric).to_columns(metric)
        variances = build_sample(seeds, "variance")
        if baseline is not None and not np.isnan(variances.values).any():
            baseline_variances = None if seeds is baseline else build_sample(baseline, "variance")
            record |= _summarize_variances(variances, baseline_variances)
        for metric in "mean", "cvar":
            record[f"{metric}_worst_seed"] = seeds[metric].min(skipna=False)
        record |= {column: first_seed[column] for column in PROTOCOL_COLUMNS}
        record["fixed"] = variances.fixed
        record["cut_off"] = int(seeds["cut_off"].sum())
        for metric in "softmax_mean", "softmax_variance", "predicted_cvar", "cvar_error":
            if _has_values(seeds, metric):
                record[metric] = seeds[metric].mean()
        record |= _summarize_objective(seeds)
        record |= _summarize_constraints(seeds)
        record |= _summarize_offline_estimates(seeds)
        record |= _compute_optimality_gaps(seeds, optima[optima["task"] == task])
        record |= _get_published_metrics(results, task, first_seed["row"])
        records.append(record)
    return records


def _summarize_variances(variances: SeedSample, baseline: SeedSample | None) -> dict[str, float]:
    """Compare a row's variances with the baseline's. `baseline` is None for the baseline itself.

    `variance_cut` compares arithmetic means, as the paper does. A variance of 0 leaves the
    geometric mean undefined.
    """
    metrics = {"variance_median": float(np.median(variances.values))}
    is_positive = variances.values.all()
    if is_positive:
        metrics |= across_seeds.geometric_mean(variances).to_columns("variance_geometric")
    if baseline is None:
        ratio = 1.0 if is_positive else np.nan
        metrics["variance_cut"] = 0.0
        return metrics | SeedEstimate(ratio, ratio, ratio).to_columns("variance_ratio")
    if baseline.values.any():
        metrics["variance_cut"] = float(1 - variances.values.mean() / baseline.values.mean())
    if is_positive and baseline.values.all():
        metrics |= across_seeds.geometric_ratio(variances, baseline).to_columns("variance_ratio")
    return metrics


def _summarize_objective(seeds: pd.DataFrame) -> dict[str, object]:
    """Estimate a row's own objective, if that is neither the mean nor the table's CVaR."""
    objective = seeds.iloc[0].get("objective")
    if pd.isna(objective):
        return {}
    # Episodes give no interval for it, so even a fixed row's comes from the spread over seeds.
    estimate = across_seeds.estimate_mean(SeedSample.from_values(seeds["objective_value"]))
    return {"objective": objective, **estimate.to_columns("objective_value")}


def _summarize_offline_estimates(seeds: pd.DataFrame) -> dict[str, object]:
    """Count the seeds without an estimate. One voids its row, as the rest are a biased sample."""
    if not is_estimated(seeds):
        return {}
    reasons = seeds["no_figure"].dropna()
    return {
        "estimated": True,
        "seeds_without_figure": len(reasons),
        "reason": next(iter(reasons), ""),
    }


def _summarize_constraints(seeds: pd.DataFrame) -> dict[str, float]:
    first_seed = seeds.iloc[0]
    if pd.isna(first_seed.get("keeps_limits")):
        return {}
    bound_columns = [name for name in ("max_failure", "max_cost") if pd.notna(first_seed.get(name))]
    summary = {name: first_seed[name] for name in bound_columns}
    summary["seeds_within_limits"] = int(seeds["keeps_limits"].sum())
    if pd.notna(first_seed.get("mean_share")):
        summary["mean_share_median"] = seeds["mean_share"].median()
    return summary


def _compute_optimality_gaps(seeds: pd.DataFrame, optima: pd.DataFrame) -> dict[str, float]:
    """Return how far a row's mean and CVaR are from their unconstrained optima."""
    if "max_failure" in optima:
        optima = optima[optima["max_failure"].isna()]
    by_measure = {str(row["objective"]).partition(":")[0]: row for row in optima.to_dict("records")}
    gaps = {}
    if "mean" in by_measure:
        gaps["mean_gap"] = by_measure["mean"]["mean"] - seeds["mean"].mean()
    if "cvar" in by_measure:
        neutral_cvar = by_measure["mean"]["cvar"]
        optimal_cvar = by_measure["cvar"]["cvar"]
        gaps["cvar_gap"] = optimal_cvar - seeds["cvar"].mean()
        max_gain = optimal_cvar - neutral_cvar
        if max_gain > 1e-9 * abs(optimal_cvar):
            gaps["gap_closed_median"] = (seeds["cvar"].median() - neutral_cvar) / max_gain
    return gaps


def _get_published_metrics(results: Results, task: str, row: str) -> dict[str, float]:
    if results.condition or (task, row) not in results.paper:
        return {}
    mean, variance = results.paper[task, row]
    _, baseline_variance = results.paper.get((task, results.baseline), (np.nan, np.nan))
    reduction = 1 - variance / baseline_variance if baseline_variance else np.nan
    return {"paper_mean": mean, "paper_variance": variance, "paper_cut": reduction}


def select_final_estimates(results: Results) -> pd.DataFrame:
    return results.read_table("curves").query("episodes == episodes.max()")


def build_estimator_table(results: Results) -> pd.DataFrame:
    """Return each estimator's final error under each condition, and how often it is negative."""
    groups = select_final_estimates(results).groupby(["condition", "agent"], sort=False)
    return pd.DataFrame(
        {
            "env": next(iter(results.envs.values())),
            "agent": estimator,
            "seeds": len(seeds),
            "condition": condition,
            "step_size": seeds["step_size"].iloc[0],
            **estimate_metric(seeds, "error").to_columns("error"),
            **estimate_metric(seeds, "negative").to_columns("negative"),
        }
        for (condition, estimator), seeds in groups
    )


def build_table(results: Results) -> pd.DataFrame:
    if results.has_table("policies"):
        return build_agent_table(results)
    return build_estimator_table(results)
