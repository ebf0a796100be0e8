"""Checking a study's policies against the constraints that its agents were trained with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.reporting.allowance import widen_policies
from zoo.reporting.results import fill_unreported_costs
from zoo.studies.cells import get_constraints
from zoo.studies.plan import Plan


def _get_policy_constraints(plan: Plan, policy: pd.Series) -> dict[str, float]:
    for cell in plan.cells:
        has_same_point = not cell.point or cell.point.value == policy["point"]
        if (cell.task, cell.row) == (policy["task"], policy["row"]) and has_same_point:
            return get_constraints(cell.spec)
    return {}


def _compute_violations(
    policies: pd.DataFrame, constraints: Mapping[str, float], suffix: str = ""
) -> pd.Series[float]:
    """Return each policy's largest `metric / bound - 1`. The `suffix` "_hi" uses upper bounds."""
    metrics = {name: policies[name + suffix].astype(float) for name in constraints}
    if "cost" in metrics and not suffix:
        metrics["cost"] = metrics["cost"].where(policies["mean"].isna(), metrics["cost"].fillna(0))
    # An episode that `max_steps` truncated may still fail, and may cost any amount.
    if "cost" in metrics:
        metrics["cost"] = metrics["cost"].mask(policies["cut_off"] > 0, np.inf)
    if "failure" in metrics and "cut_off" in policies and not suffix:
        metrics["failure"] += policies["cut_off"] / policies["episodes"]
    violations = [metrics[name] / bound - 1 for name, bound in constraints.items()]
    return pd.concat(violations, axis=1).max(axis=1, skipna=False)


def _get_shared_constraints(plan: Plan, task: str) -> dict[str, float]:
    """Return the constraints of the constrained rows on `task` if they all agree, or else none."""
    by_cell = [get_constraints(cell.spec) for cell in plan.cells if cell.task == task]
    nonempty = [constraints for constraints in by_cell if constraints]
    return nonempty[0] if nonempty and nonempty.count(nonempty[0]) == len(nonempty) else {}


def add_constraint_columns(
    policies: pd.DataFrame, plan: Plan, optima: Sequence[Mapping[str, Any]]
) -> pd.DataFrame:
    """Add the bounds, `keeps_limits` and `mean_share` to the policies of one task and row.

    `mean_share` is the fraction of the best feasible mean. A row without constraints is checked
    against those of the task's other rows, if they all agree.
    """
    first_policy = policies.iloc[0]
    task = first_policy["task"]
    constraints = _get_policy_constraints(plan, first_policy) or _get_shared_constraints(plan, task)
    if not constraints:
        return policies
    bound_columns = {f"max_{name}": bound for name, bound in constraints.items()}
    policies = policies.reset_index(drop=True).assign(**bound_columns)
    policies["keeps_limits"] = _compute_violations(policies, constraints) <= 0
    for optimum in optima:
        has_same_constraints = constraints == {"failure": optimum["max_failure"]}
        if optimum["task"] == task and has_same_constraints and optimum["mean"] > 0:
            fractions = policies["mean"] / optimum["mean"]
            policies["mean_share"] = fractions.where(policies["condition"] == "")
    return policies


def rank_by_constraints(validation: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Set `score` to NaN except for the seeds of each row that satisfy its constraints best.

    Those are the seeds whose upper bounds satisfy them, else those whose estimates do, else those
    with the smallest violation. The best mean alone would select the largest violation.
    """
    validation = validation.reset_index(drop=True)
    widened = widen_policies(fill_unreported_costs(validation))
    for _, seeds in widened.groupby(["task", "row", "point"], dropna=False):
        if constraints := _get_policy_constraints(plan, seeds.iloc[0]):
            violations = _compute_violations(seeds, constraints)
            tiers = (
                _compute_violations(seeds, constraints, "_hi") <= 0,
                violations <= 0,
                violations == violations.min(),
            )
            is_eligible = next((tier for tier in tiers if tier.any()), tiers[-1])
            validation.loc[seeds.index[~is_eligible], "score"] = np.nan
    return validation
