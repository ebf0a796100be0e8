"""Evaluating some seeds of one cell of a study, in a worker process."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from zoo.config.overrides import error_context
from zoo.datasets.dataset import OfflineDataset
from zoo.evaluation import finite
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.loading import load_policy_like
from zoo.evaluation.maps import PositionRecorder
from zoo.evaluation.result import Evaluation
from zoo.exact.moments import moments
from zoo.policy import store
from zoo.policy.adapted import adapt_policy
from zoo.policy.base import Policy
from zoo.provenance import digests
from zoo.provenance.fingerprint import Sources
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource
from zoo.studies.cells import Baseline, Cell
from zoo.studies.score_cache import Tables
from zoo.studies.scoring import (
    add_cell_sources,
    compute_objective,
    create_scoring_collector,
    evaluate_policy,
    summarize_result,
)
from zoo.training.run_directory import CURVE_FILE

if TYPE_CHECKING:
    from zoo.evaluation.offline.result import Estimate


@dataclass(frozen=True)
class ScoringJob:
    index: int
    cell: Cell | Baseline
    seeds: list[int]
    condition_tasks: dict[str, DataSource]
    varied_tasks: dict[tuple[str, float], DataSource]  # The keys are (setting, level).
    validation_task: DataSource
    model_directory: Path
    config: EvaluationConfig
    validation_config: EvaluationConfig
    vary_episodes: int | None
    has_first_seed: bool  # That seed supplies the sample trajectories and the linear baseline.

    def load_policy(self, seed: int) -> PolicyLike | None:
        """Return the policy of `seed`, or None for a dataset's logging policy."""
        cell = self.cell
        if isinstance(cell, Cell):
            return cell.spec.load_policy(self.model_directory / cell.get_policy_path(seed), seed)
        return None if cell.is_logging_policy else load_policy_like(cell.policy, trusted="project")

    def get_config(self, seed: int) -> EvaluationConfig:
        """Give each seed its own episodes, or intervals over seeds would hide sampling error."""
        return self.config.model_copy(update={"seed": self.config.seed + seed})

    def compute_cache_key(self) -> str | None:
        """Hash all that determines the scores except their sources.

        The result is None unless the job runs episodes of a neural policy.
        """
        cell = self.cell
        if not (isinstance(cell, Cell) and cell.spec.neural) or cell.env.is_dataset:
            return None
        tasks = [*self.condition_tasks.values(), *self.varied_tasks.values(), self.validation_task]
        return digests.hash_value(
            [
                digests.hash_tree(self.model_directory / cell.get_policy_path(self.seeds[0])),
                [cell.relative_path, cell.objective, self.has_first_seed, self.vary_episodes],
                [*self.condition_tasks, *self.varied_tasks, *(task.describe() for task in tasks)],
                [self.config.model_dump(), self.validation_config.model_dump()],
                store.get_library_versions(),
            ]
        )


def evaluate_job(job: ScoringJob) -> tuple[Tables, Sources]:
    """Return the job's tables and their sources."""
    cell = job.cell
    chunks = defaultdict(list)
    collector = create_scoring_collector()
    add_cell_sources(collector, cell, [*job.condition_tasks.values(), *job.varied_tasks.values()])
    with collector.track_sources() as sources:
        for seed in job.seeds:
            policy = job.load_policy(seed)
            evaluated = []  # A level of `vary` reuses the metrics of an equal condition.
            for condition, task in job.condition_tasks.items():
                with error_context(f"row {cell.row}" + (condition and f" under {condition}")):
                    tables = _evaluate_condition(policy, job, seed, condition)
                evaluated.append((task.describe(), tables["policies"]))
                for name, table in tables.items():
                    chunks[name].append(table.assign(seed=seed, condition=condition))
            for (key, level), task in job.varied_tasks.items():
                assert policy is not None
                matches = [table for settings, table in evaluated if settings == task.describe()]
                with error_context(f"row {cell.row} at {key}={level}"):
                    metrics = matches[0] if matches else _evaluate_level(policy, job, seed, task)
                chunks["varied"].append(metrics.assign(seed=seed, key=key, level=float(level)))
    # Offline training runs no episodes, so it has no learning curve of returns.
    is_online = isinstance(cell, Cell) and not cell.spec.task.is_dataset
    if isinstance(cell, Cell) and is_online and (cell.spec.neural or job.has_first_seed):
        chunks["curves"].append(_read_curve(job, cell))
    point = cell.point.value if isinstance(cell, Cell) and cell.point else np.nan
    tables = {
        name: pd.concat(table_chunks).assign(task=cell.task, row=cell.row, point=point)
        for name, table_chunks in chunks.items()
    }
    return tables, sources


def _read_curve(job: ScoringJob, cell: Cell) -> pd.DataFrame:
    curve = pd.read_csv(job.model_directory / cell.get_policy_path(job.seeds[0]) / CURVE_FILE)
    if "seed" not in curve:
        curve = curve.assign(seed=job.seeds[0])
    # A packed curve also holds the seeds that the study no longer lists.
    return curve[curve["seed"].isin(cell.seeds)].assign(condition="")


def _evaluate_level(
    policy: PolicyLike, job: ScoringJob, seed: int, task: DataSource
) -> pd.DataFrame:
    episodes = job.vary_episodes or job.config.episodes
    config = job.get_config(seed).model_copy(update={"episodes": episodes})
    result = evaluate_policy(policy, task, config)
    return pd.DataFrame([summarize_result(result) | {"fixed": isinstance(job.cell, Baseline)}])


def _evaluate_condition(
    policy: PolicyLike | None, job: ScoringJob, seed: int, condition: str
) -> Tables:
    """Return all tables of one policy under one condition. `policy` is from `job.load_policy`."""
    cell = job.cell
    task = job.condition_tasks[condition]
    config = job.config.resolve_defaults(task)
    is_first_seed = job.has_first_seed and seed == job.seeds[0]
    is_swept = isinstance(cell, Cell) and cell.point is not None
    mapper = None if condition or is_swept else PositionRecorder.from_source(task)
    result: Evaluation | Estimate
    if policy is None:
        assert isinstance(cell, Baseline)
        result = _evaluate_logged_episodes(cell.get_dataset(seed), job.config)
    else:
        result = evaluate_policy(policy, task, job.get_config(seed), step_callback=mapper)
    record = summarize_result(result)
    tables = {"returns": pd.DataFrame({"value": result.returns})}
    if isinstance(result, Evaluation):
        if mapper:
            tables |= mapper.build_tables(result)
        if not is_first_seed:
            tables.pop("paths", None)
        if result.distribution:
            tables["laws"] = pd.DataFrame(
                {"value": result.distribution[0], "mass": result.distribution[1]}
            )
    if isinstance(cell, Cell) and not condition:
        assert isinstance(policy, Policy)
        if isinstance(result, Evaluation):
            record |= _compute_softmax_moments(adapt_policy(policy, task), task, config, result)
            # A critic that was trained offline overestimates its policy.
            has_critic = hasattr(policy, "quantiles") and not cell.spec.task.is_dataset
            if result.distribution and has_critic and cell.spec.agent.gamma == 1:
                record |= _add_calibration(tables, policy, task, config, result, is_first_seed)
        if cell.spec.neural:  # Only neural policies have a champion.
            tables["validation"] = _validate_policy(policy, job, cell, seed, result)
    if cell.objective not in ("mean", f"cvar:{config.alpha}"):
        record["objective"] = cell.objective
        record["objective_value"] = compute_objective(result, cell.objective)
    record["fixed"] = isinstance(cell, Baseline)
    tables["policies"] = pd.DataFrame([record])
    return tables


def _validate_policy(
    policy: Policy, job: ScoringJob, cell: Cell, seed: int, result: Evaluation | Estimate
) -> pd.DataFrame:
    """Score a policy on the validation episodes, which all seeds share and no report shows.

    A dataset has no other episodes, so there the reported `result` is used.
    """
    if not job.condition_tasks[""].is_dataset:
        task = job.validation_task
        result = evaluate_policy(policy, task, job.validation_config, Purpose.VALIDATION)
    record = summarize_result(result)
    record["objective"] = cell.objective
    record["score"] = compute_objective(result, cell.objective)
    record["digest"] = store.hash_policy(job.model_directory / cell.get_policy_path(seed))
    return pd.DataFrame([record])


def _evaluate_logged_episodes(dataset: DataSource, config: EvaluationConfig) -> Evaluation:
    from zoo.evaluation.offline.estimate import evaluate_logging_policy

    assert isinstance(dataset, OfflineDataset)
    return evaluate_logging_policy(dataset, config)


def _compute_softmax_moments(
    policy: Policy, task: DataSource, config: EvaluationConfig, result: Evaluation
) -> dict[str, float]:
    """Return the exact moments with sampled actions, if `result` has those with greedy ones."""
    if not (result.moments and result.deterministic and policy.samples and task.table):
        return {}
    probabilities = finite.tabulate_policy(policy, task.table, deterministic=False)
    exact = moments(task.table, probabilities, config.discount, horizon=config.get_horizon(task))
    return {"softmax_mean": exact.mean, "softmax_variance": exact.variance}


def _add_calibration(
    tables: Tables,
    policy: Policy,
    task: DataSource,
    config: EvaluationConfig,
    result: Evaluation,
    is_first_seed: bool,
) -> dict[str, float]:
    """Add the critic's quantiles to `tables`, and return its predicted CVaR and the error."""
    from zoo.evaluation import calibration

    if task.is_dataset or not calibration.has_single_initial_state(task):
        return {}
    tables["quantiles"], errors = calibration.compare_initial_quantiles(policy, task, result)
    if is_first_seed:
        tables["linear"] = calibration.fit_linear_baseline(policy, task, config)
    return errors
