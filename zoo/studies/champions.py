"""Evaluating each row's champion on new episodes, since its validation scores are biased up."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zoo.evaluation.config import EvaluationConfig
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource
from zoo.studies.cells import Cell
from zoo.studies.executor import Placement, map_on_processes
from zoo.studies.plan import Plan
from zoo.studies.schema import AgentStudy
from zoo.studies.scoring import evaluate_policy, summarize_result


@dataclass(frozen=True)
class ConfirmationJob:
    """The evaluation of the seed with the best validation score in `cell`."""

    cell: Cell
    seed: int
    digest: str
    model_directory: Path
    condition: str
    task: DataSource
    config: EvaluationConfig


def _confirm_champion(job: ConfirmationJob) -> dict[str, object]:
    cell = job.cell
    policy = cell.spec.load_policy(job.model_directory / cell.get_policy_path(job.seed), job.seed)
    result = evaluate_policy(policy, job.task, job.config, Purpose.CONFIRMATION)
    return summarize_result(result) | {
        "task": cell.task,
        "row": cell.row,
        "point": cell.point.value if cell.point else None,
        "seed": job.seed,
        "digest": job.digest,
        "condition": job.condition,
    }


def confirm_champions(
    plan: Plan, study: AgentStudy, validation: pd.DataFrame, placement: Placement
) -> pd.DataFrame:
    """Return a row for each champion, except those on a dataset, which has no new episodes."""
    config = study.protocol.model_copy(update={"episodes": study.confirmation_episodes})
    jobs = []
    for cell in plan.cells:
        seeds = validation[(validation["task"] == cell.task) & (validation["row"] == cell.row)]
        if cell.point:
            seeds = seeds[seeds["point"] == cell.point.value]
        if seeds["score"].notna().any() and not cell.env.is_dataset:
            champion = seeds.nlargest(1, "score").iloc[0]
            job = ConfirmationJob(
                cell=cell,
                seed=int(champion["seed"]),
                digest=champion["digest"],
                model_directory=plan.models,
                condition=study.validation_condition,
                task=plan.get_validation_task(cell),
                config=config,
            )
            jobs.append(job)
    results = map_on_processes(_confirm_champion, jobs, f"confirm {plan.name}", placement)
    ordered_results = sorted(results, key=lambda pair: jobs.index(pair[0]))
    return pd.DataFrame(record for _, record in ordered_results)
