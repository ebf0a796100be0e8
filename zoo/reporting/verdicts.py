"""Hypothesis tests of a study's claims."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from zoo import formatting
from zoo.reporting.claim import Claim
from zoo.reporting.results import Results, build_sample
from zoo.reporting.tables import NO_ESTIMATE, PROPORTION_COLUMNS, select_final_estimates
from zoo.stats import across_seeds
from zoo.stats.across_seeds import TAIL_PROBABILITY, SeedSample

HOLDS = "holds"
OPPOSITE = "the opposite holds"
NOT_SHOWN = "not shown"
TOO_FEW_SEEDS = "too few seeds"
UNDEFINED = "not defined on this task"


def compare_means(lower: SeedSample, higher: SeedSample) -> tuple[str, float]:
    """Test whether the average of `lower` is below that of `higher`.

    Returns:
        The verdict, and the two-sided p-value, which is NaN unless a permutation test decided.
    """
    seed_counts = [len(sample) for sample in (lower, higher) if not sample.fixed]
    if seed_counts and not across_seeds.can_reach_significance(seed_counts[0], seed_counts[-1]):
        return TOO_FEW_SEEDS, math.nan
    if len(seed_counts) == 2 and not (lower.shared or higher.shared):
        p_below, p_above = across_seeds.permutation_test(lower.values, higher.values)
        p_value = min(2 * p_below, 2 * p_above, 1)
        if p_below <= TAIL_PROBABILITY:
            return HOLDS, p_value
        return (OPPOSITE if p_above <= TAIL_PROBABILITY else NOT_SHOWN), p_value
    # A fixed policy is not a random draw of a seed, and permuting seeds would ignore the sampling
    # error of a dataset that they share. So compare the intervals.
    first = across_seeds.estimate_mean(lower)
    second = across_seeds.estimate_mean(higher)
    difference = second.value - first.value
    tolerance = 1e-12 * abs(first.value)
    if difference > tolerance + math.hypot(first.high - first.value, second.value - second.low):
        return HOLDS, math.nan
    if -difference > tolerance + math.hypot(first.value - first.low, second.high - second.value):
        return OPPOSITE, math.nan
    return NOT_SHOWN, math.nan


def compare_variances(lower: SeedSample, higher: SeedSample) -> tuple[str, float]:
    """Compare logarithms, since variances span orders of magnitude, or ranks if one is 0."""
    if lower.values.all() and higher.values.all():
        return compare_means(lower.log(), higher.log())
    if lower.fixed or higher.fixed:
        return compare_means(lower, higher)
    ranks = pd.Series([*lower.values, *higher.values]).rank().to_numpy()
    return compare_means(
        SeedSample.from_values(ranks[: len(lower)]), SeedSample.from_values(ranks[len(lower) :])
    )


def _test_claim(claim: Claim, results: Results) -> Iterator[dict[str, str]]:
    """Yield a record of the claim table for each scope that has both of the claim's rows."""
    compare = compare_variances if claim.of == "variance" else compare_means
    factor = "" if claim.share == 1 else f"{claim.share:g} x "
    for scope, seeds in _select_seeds(results, claim).groupby("scope", sort=False):
        if not {claim.lower, claim.higher} <= set(seeds["row"]):
            continue
        lower = build_sample(seeds[seeds["row"] == claim.lower], claim.of)
        higher = build_sample(seeds[seeds["row"] == claim.higher], claim.of)
        if np.isnan([*lower.values, *higher.values]).any():
            verdict = NO_ESTIMATE if lower.shared or higher.shared else UNDEFINED
            p_value = math.nan
            averages = ""
        else:
            verdict, p_value = compare(lower.scale_by(claim.share), higher)
            averages = factor + _format_averages(claim.of, lower, higher)
        yield {
            "Claim": claim.says,
            "Where": str(scope),
            "Test": f"{claim.of}: {factor}{claim.lower} < {claim.higher}",
            "Figures": averages,
            "p": _format_p_value(p_value),
            "Verdict": verdict,
        }


def _format_p_value(p_value: float) -> str:
    if math.isnan(p_value):
        return ""
    return "< 0.001" if p_value < 0.001 else formatting.format_number(p_value)


def _format_averages(metric: str, *samples: SeedSample) -> str:
    """Format each sample's average, of the kind that the test of `metric` compares."""
    if metric == "variance" and all(sample.values.all() for sample in samples):
        averages = [across_seeds.geometric_mean(sample).value for sample in samples]
        suffix = " (geometric)"
    elif metric == "variance" and not any(sample.fixed for sample in samples):
        averages = [float(np.median(sample.values)) for sample in samples]
        suffix = " (medians)"
    else:
        averages = [float(sample.values.mean()) for sample in samples]
        suffix = ""
    if metric in PROPORTION_COLUMNS:
        formatter = formatting.get_percent_formatter(averages)
    else:
        formatter = formatting.get_formatter(averages)
    return " and ".join(map(formatter, averages)) + suffix


def _select_seeds(results: Results, claim: Claim) -> pd.DataFrame:
    """Return the seeds that `claim` concerns. Each value of the column `scope` is tested apart."""
    if not results.has_table("policies"):
        if claim.condition:
            results = results.filter_condition(claim.condition)
        seeds = select_final_estimates(results)
        return seeds.rename(columns={"condition": "scope", "agent": "row"})
    seeds = results.filter_condition(claim.condition).read_table("policies")
    return seeds.assign(scope=seeds["task"] + (claim.condition and f", {claim.condition}"))


def build_claim_table(results: Results) -> pd.DataFrame:
    """Test each claim on each task, or in a study of estimators under each condition."""
    table = pd.DataFrame(
        record for claim in results.claims for record in _test_claim(claim, results)
    )
    if table.empty:
        return table
    table.loc[table["Claim"] == table["Claim"].shift(), "Claim"] = ""
    return table if table["p"].any() else table.drop(columns="p")
