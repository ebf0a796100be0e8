"""Evaluating one policy of a study, and collecting the sources that its score depends on."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from zoo import risk
from zoo.datasets.dataset import OfflineDataset
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.episodes import StepCallback
from zoo.evaluation.evaluate import evaluate_on_env
from zoo.evaluation.requirements import METRICS
from zoo.evaluation.result import Evaluation, flatten_metrics
from zoo.provenance.collector import SourceCollector
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource
from zoo.stats.intervals import UNBOUNDED
from zoo.studies.cells import Baseline, Cell

if TYPE_CHECKING:
    from zoo.evaluation.offline.result import Estimate

SOURCES_FILE = "sources.json"
ESTIMATE_FIELDS = "alpha", "gamma", "deterministic", "episodes", "effective_episodes"


def evaluate_policy(
    policy: PolicyLike,
    task: DataSource,
    config: EvaluationConfig,
    purpose: Purpose = Purpose.EVALUATION,
    step_callback: StepCallback | None = None,
) -> Evaluation | Estimate:
    """Run episodes, or on a dataset estimate from the episodes that `policy` did not train on."""
    if isinstance(task, OfflineDataset):
        from zoo.evaluation.offline.estimate import estimate_policy

        return estimate_policy(policy, task, config)
    return evaluate_on_env(policy, task, config, purpose, watch=step_callback)


def _summarize_estimate(estimate: Estimate) -> dict[str, object]:
    metric_fields = (name + suffix for name in METRICS for suffix in ("", "_lo", "_hi"))
    values = {name: getattr(estimate, name) for name in (*metric_fields, *ESTIMATE_FIELDS)}
    record = {name: math.nan if value is None else value for name, value in values.items()}
    return {**record, "exact": False, "cut_off": 0, "estimated": True, "no_figure": estimate.reason}


def summarize_result(result: Evaluation | Estimate) -> dict[str, object]:
    """Return a row of a policy table. An `Evaluation`'s intervals cover sampling error alone."""
    if not isinstance(result, Evaluation):
        return _summarize_estimate(result)
    record: dict[str, object] = {**result.summary(), **flatten_metrics(result.sampling_estimates)}
    for name, support in ("return", result.return_support), ("cost", result.cost_support):
        if support and support.declared != UNBOUNDED:
            record[f"{name}_range_lo"], record[f"{name}_range_hi"] = support.declared
    if record["action_noise"] is not None:  # It may be a number or a range, in one typed column.
        record["action_noise"] = str(record["action_noise"])
    return record


def compute_objective(result: Evaluation | Estimate, objective: str) -> float:
    """Return the risk measure `objective` of the returns, or NaN if there is no estimate."""
    if isinstance(result, Evaluation):
        return result.measure(objective)
    return math.nan if result.reason else float(risk.parse(objective)(result.returns))


def create_scoring_collector() -> SourceCollector:
    return SourceCollector("evaluation")


def add_cell_sources(
    collector: SourceCollector, cell: Cell | Baseline, tasks: Iterable[DataSource]
) -> None:
    """Add the sources on which the evaluation of `cell` on `tasks` depends."""
    is_logging_policy = isinstance(cell, Baseline) and cell.is_logging_policy
    if isinstance(cell, Cell):
        collector.add_run(cell.spec)
    elif not is_logging_policy:
        collector.add_policy(cell.policy)
    collector.add_settings(cell.objective)
    for task in tasks:
        collector.add_task(task)
        if not (task.is_dataset or task.is_built_in):
            collector.components.add("user-environments")
        if task.is_dataset and not is_logging_policy:
            collector.components.add("estimation")
