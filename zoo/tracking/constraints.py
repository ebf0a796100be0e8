"""The verdict on a policy's constraints, which decides whether it may become the champion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

VERDICT_TAG = "constraints"
EVIDENCE_TAG = "constraints.evidence"
MET = "met"
UNMET = "unmet"
NO_RECORD = "no result in run.json"


@dataclass(frozen=True)
class ConstraintCheck:
    """The result of testing one constraint on one set of episodes."""

    metric: str
    limit: float
    source: str  # the set of episodes, such as "training" or "validation"
    upper_bound: float | None
    holds: bool

    def __str__(self) -> str:
        outcome = "holds" if self.holds else "is not shown"
        bound = "none" if self.upper_bound is None else f"{self.upper_bound:.4g}"
        return f"{self.metric}<={self.limit:g} {outcome} ({self.source}, upper bound {bound})"


def read_training_checks(
    origin: Mapping[str, Any], record: Mapping[str, Any]
) -> list[ConstraintCheck]:
    """List the checks that training made.

    Args:
        origin: The settings in the policy's manifest.
        record: The content of run.json, which is empty if the policy has none.

    Returns:
        One check for each constraint. A constraint that `record` lacks is not shown to hold.
    """
    checks = {
        metric: ConstraintCheck(metric, limit, NO_RECORD, None, holds=False)
        for metric in ("failure", "cost")
        if isinstance(limit := origin.get("agent", {}).get(f"max_{metric}"), int | float)
    }
    for metric, result in record.get("limits", {}).items():
        checks[metric] = ConstraintCheck(
            metric, result["limit"], "training", result["upper_bound"], result["holds"]
        )
    return list(checks.values())


def add_interval_checks(
    checks: Sequence[ConstraintCheck], metrics: Mapping[str, float], source: str, required: bool
) -> list[ConstraintCheck]:
    """Test the constraints of `checks` against the intervals of another set of episodes.

    Args:
        checks: The checks so far. One without a result of training is replaced by the new one.
        metrics: The ends of the intervals, as `METRIC_lo` and `METRIC_hi`.
        source: The name of the set of episodes.
        required: Whether the interval must lie within the limit. Otherwise it counts only if it
            lies wholly above the limit, since a few episodes cannot show a true constraint.

    Returns:
        `checks` and the new checks.
    """
    all_checks = [check for check in checks if check.source != NO_RECORD]
    tested_metrics = {check.metric for check in all_checks}
    for metric, limit in {check.metric: check.limit for check in checks}.items():
        upper_bound = metrics.get(f"{metric}_hi")
        is_refuted = metrics.get(f"{metric}_lo", limit) > limit
        if required or is_refuted or metric not in tested_metrics:
            holds = upper_bound is not None and upper_bound <= limit
            all_checks.append(ConstraintCheck(metric, limit, source, upper_bound, holds))
    return all_checks


def format_verdict_tags(checks: Sequence[ConstraintCheck]) -> dict[str, str]:
    """Summarize `checks` as tags of a model version.

    Args:
        checks: All checks of one policy.

    Returns:
        The verdict and its evidence, or no tags for a policy without constraints.
    """
    if not checks:
        return {}
    verdict = MET if all(check.holds for check in checks) else UNMET
    return {VERDICT_TAG: verdict, EVIDENCE_TAG: "; ".join(map(str, checks))}
