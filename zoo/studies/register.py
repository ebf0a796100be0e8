"""Adding policies to the model registry, with their validation metrics."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.errors import ZooError
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.loading import resolve_task
from zoo.evaluation.result import Evaluation
from zoo.policy.store import hash_policy, load_policy
from zoo.policy.trust import Trust
from zoo.reporting.allowance import widen_policies
from zoo.reporting.results import TableRow, fill_unreported_costs
from zoo.seeding import Purpose
from zoo.studies.plan import DEFAULT_BUDGET, Plan
from zoo.studies.scoring import evaluate_policy, summarize_result
from zoo.tracking import registry
from zoo.tracking.constraints import add_interval_checks
from zoo.tracking.store import Store, open_store
from zoo.training.run_directory import RunDirectory
from zoo.training.tracked import build_candidate, get_default_name

NON_METRIC_COLUMNS = ("task", "condition", "row", "point", "seed", "fixed", "digest", "score")

logger = logging.getLogger(__name__)


def register_study(plan: Plan, store: Store, move: bool = False) -> Iterator[tuple[str, int]]:
    """Register a model for each neural cell, and yield its name and number of new versions.

    `move` allows an existing champion to be replaced.
    """
    validations = _index_by_policy(plan, "validation")
    confirmations = _index_by_policy(plan, "champions")
    for cell in plan.cells:
        directories = [plan.models / cell.get_policy_path(seed) for seed in cell.seeds]
        directories = [directory for directory in directories if RunDirectory(directory).finished]
        if not (cell.spec.neural and directories):
            continue
        budget = () if plan.budget == DEFAULT_BUDGET else (plan.budget,)
        name = registry.build_model_name(*cell.relative_path.parts[1:], cell.task, *budget)
        candidates = []
        for directory in directories:
            key = cell.task, cell.row, hash_policy(directory)
            candidate = build_candidate(directory, plan.name, cell.row)
            candidates.append(
                _add_study_results(candidate, validations.get(key, {}), confirmations.get(key, {}))
            )
        yield registry.register_policies(store, name, candidates, plan.name, move)


def _add_study_results(
    candidate: registry.RegistryCandidate, validation: TableRow, confirmation: TableRow
) -> registry.RegistryCandidate:
    """Add the policy's rows of the tables `validation` and `champions`. Either may be empty."""
    metrics = _select_metrics(validation)
    confirmed_metrics = _select_metrics(confirmation)
    checks = candidate.constraint_checks
    if validation:
        checks = add_interval_checks(checks, metrics, "validation", required=True)
    if confirmation:
        checks = add_interval_checks(checks, confirmed_metrics, "confirmation", required=False)
    metrics |= {f"confirmed.{name}": value for name, value in confirmed_metrics.items()}
    score = validation.get("score")
    return replace(candidate, score=score, metrics=metrics, constraint_checks=checks)


def _index_by_policy(plan: Plan, table_name: str) -> dict[tuple[str, str, str], TableRow]:
    """Index a table by task, row and digest, so that a new policy gets no old policy's metrics."""
    path = plan.evaluation / f"{table_name}.parquet"
    if not path.exists():
        return {}
    records = widen_policies(fill_unreported_costs(pd.read_parquet(path))).to_dict("records")
    return {(record["task"], record["row"], record["digest"]): record for record in records}


def _select_metrics[Key](record: Mapping[Key, Any]) -> dict[str, Any]:
    return {
        str(name): value
        for name, value in record.items()
        if name not in NON_METRIC_COLUMNS and pd.notna(value)
    }


def register_directory(
    directory: Path,
    name: str | None = None,
    move: bool = False,
    allow_unmet: bool = False,
    trusted: Trust = "project",
) -> tuple[str, int]:
    """Validate and register one policy.

    Args:
        directory: The policy's directory.
        name: The model's name. The default is AGENT-TASK.
        move: Whether to replace an existing champion.
        allow_unmet: Whether the policy may become the champion with an unmet constraint.
        trusted: Which code that the policy names may run, as for `zoo.load_policy`.

    Returns:
        The model's full name and the number of new versions.
    """
    candidate = build_candidate(directory)
    name = registry.build_model_name(name or get_default_name(directory))
    policy = load_policy(directory, trusted=trusted)
    try:
        task = resolve_task(policy, None)
        result = evaluate_policy(policy, task, EvaluationConfig(), Purpose.VALIDATION)
        if not isinstance(result, Evaluation) and result.reason:
            raise ZooError(result.reason)
    except ZooError as error:
        logger.warning("%s gets no validation metrics: %s", directory, error)
    else:
        # The result's own intervals allow for unobserved outcomes, and `summarize_result`'s do not.
        bounds = {
            key: value for key, value in result.summary().items() if key.endswith(("_lo", "_hi"))
        }
        record = summarize_result(result) | {"objective": f"cvar:{result.alpha:g}"} | bounds
        metrics = _select_metrics(record)
        checks = add_interval_checks(
            candidate.constraint_checks, metrics, "validation", required=False
        )
        candidate = replace(candidate, score=result.cvar, metrics=metrics, constraint_checks=checks)
    with open_store() as store:
        return registry.register_policies(
            store, name, [candidate], move=move, allow_unmet=allow_unmet
        )
