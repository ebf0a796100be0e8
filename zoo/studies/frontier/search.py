"""Sweeping PPO's objective from the mean to CVaR, and writing the trade-off and a recommendation.

Validation episodes select the policy, and the reported metrics come from held-out episodes.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from zoo import files, output_manifest
from zoo.config.overrides import flatten_tree, merge_layers
from zoo.config.task_keys import TaskKeys
from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.compare import name_policies
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.evaluate import evaluate_on_env
from zoo.evaluation.loading import check_spaces, load_policy_like
from zoo.evaluation.metric_table import align_columns, format_cells
from zoo.evaluation.requirements import DECISION_EPISODES
from zoo.evaluation.result import Evaluation
from zoo.policy import store
from zoo.reporting.results import TableRow
from zoo.reporting.text import format_csv
from zoo.seeding import Purpose
from zoo.simulation.source import build_task
from zoo.simulation.task import Task
from zoo.studies.executor import Placement, map_on_processes
from zoo.studies.frontier.pick import MeanFloor, compute_difference, recommend_policy
from zoo.studies.jobs import TrainingJob, assign_devices, train_job
from zoo.studies.plan import BACKUP_DIRECTORY
from zoo.tracking.runs import Recorder
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory
from zoo.training.tracked import build_candidate

# The weights of CVaR in the objective. They are dense near 0, where the trade-off curves most.
CVAR_WEIGHTS = (0, 0.03, 0.1, 0.25, 0.5, 1)
PILOT = "mean"  # The objective, and so the name, of the risk-neutral policy.
MAX_DEFAULT_EPISODES = 20_000
TABLE_FILE = "frontier.csv"
FIGURE_FILE = "frontier.png"
RECOMMENDED_DIRECTORY = "recommended"
OUTPUT_FILES = (
    TABLE_FILE,
    FIGURE_FILE,
    f"{RECOMMENDED_DIRECTORY}/{store.MANIFEST}",
    f"{RECOMMENDED_DIRECTORY}/{store.WEIGHTS}",
)
METRIC_COLUMNS = ["mean", "mean_lo", "mean_hi", "cvar", "cvar_lo", "cvar_hi"]


class EvaluationPair(NamedTuple):
    validation: Evaluation
    held_out: Evaluation


@dataclass(frozen=True)
class FrontierJob:
    name: str
    policy: TrainingJob | str  # A run of the sweep, or the reference of a user's baseline.
    task: Task
    config: EvaluationConfig


@dataclass(frozen=True)
class Frontier:
    """The result of `find_frontier`.

    Attributes:
        table: A row for each policy of the sweep, starting with the pilot, and for each baseline.
        held_out: Each policy's evaluation on the held-out episodes.
        pick: The recommended policy, or None if none is shown to satisfy the constraints.
        min_mean: The lower bound on the mean, if there is one.
    """

    table: pd.DataFrame
    held_out: dict[str, Evaluation]
    pick: str | None
    min_mean: float | None

    def __str__(self) -> str:
        cells = format_cells(self.held_out)
        columns = [index for index, name in enumerate(cells[0]) if name not in ("Variance", "Cost")]
        statuses = ["", *map(_get_status, self.table.to_dict("records"))]
        rows = [
            [*(row[index] for index in columns), status]
            for row, status in zip(cells, statuses, strict=True)
        ]
        return "\n".join([*align_columns(rows), "", *self.sentences, ""])

    @property
    def sentences(self) -> list[str]:
        """The recommended policy against the pilot and each baseline, followed by caveats."""
        evaluations = self.held_out
        sentences = []
        if self.pick == PILOT:
            sentences.append("No allowed policy is shown to have a better CVaR than the pilot.")
        references = [PILOT, *self.table.loc[self.table["baseline"], "policy"]]
        pairs = [(self.pick, name) for name in references if self.pick and name != self.pick]
        for pair in pairs:
            first, second = (evaluations[name] for name in pair)
            for metric in "cvar", "mean":
                sentences.append(compute_difference(metric, first, second, pair).sentence)
        for name, evaluation in evaluations.items():
            if evaluation.truncation_note:
                sentences.append(f"{name}: {evaluation.truncation_note}")
        pilot = evaluations[PILOT]
        return sentences + [note for note in pilot.notes if note != pilot.truncation_note]


def _get_status(row: TableRow) -> str:
    if row["recommended"]:
        return "recommended"
    if row["baseline"]:
        return "baseline"
    return "" if row["allowed"] else "not allowed"


def _build_sweep_jobs(
    task: Task, settings: Mapping[str, object], output_directory: Path, config: EvaluationConfig
) -> list[TrainingJob]:
    if "agent.objective" in flatten_tree(settings):
        raise InputError("zoo frontier sweeps agent.objective itself; choose the tail with --alpha")
    # The objective must measure the return that is evaluated.
    if max_steps := config.get_max_steps(task):
        time_limit = {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": max_steps}}
        task = replace(task, wrappers=[*task.describe()["wrappers"], time_limit])
    cvar = f"cvar:{config.alpha:g}"
    jobs = []
    for weight in CVAR_WEIGHTS:
        objective = PILOT if weight == 0 else cvar if weight == 1 else f"blend:{weight}:{cvar}"
        spec = resolve_run(
            "ppo", task, {"agent.gamma": 1}, settings, {"agent.objective": objective}
        )
        jobs.append(TrainingJob(objective, spec, output_directory / objective.replace(":", "-")))
    return jobs


def _resolve_config(
    config: EvaluationConfig, task: Task, training_steps: int, floor: MeanFloor
) -> EvaluationConfig:
    """Set gamma to 1, and by default as many episodes as fit twice into `training_steps`.

    `floor.min_mean` is a requirement on the mean, so it gets at least `DECISION_EPISODES`.
    """
    config = config.model_copy(update={"gamma": 1.0})
    horizon = task.horizon or config.max_steps
    min_episodes = 0 if floor.min_mean is None else DECISION_EPISODES
    if config.episodes or not (horizon or min_episodes):
        return config
    budget_episodes = min(training_steps // (2 * horizon), MAX_DEFAULT_EPISODES) if horizon else 0
    episodes = max(budget_episodes, min_episodes, config.resolve_defaults(task).episodes or 0)
    return config.model_copy(update={"episodes": episodes})


def _train_and_evaluate(job: FrontierJob) -> EvaluationPair:
    policy: PolicyLike
    if isinstance(job.policy, TrainingJob):
        if not job.policy.is_finished:
            train_job(job.policy)
        policy = job.policy.spec.load_policy(job.policy.directory)
    else:
        policy = load_policy_like(job.policy, trusted="project")
    return EvaluationPair(
        validation=evaluate_on_env(policy, job.task, job.config, Purpose.VALIDATION),
        held_out=evaluate_on_env(policy, job.task, job.config, Purpose.EVALUATION),
    )


def _run_sweep(
    task: Task,
    training_jobs: Sequence[TrainingJob],
    baselines: Mapping[str, str],
    config: EvaluationConfig,
    placement: Placement,
) -> dict[str, EvaluationPair]:
    new_directories = [job.directory for job in training_jobs if not job.is_finished]
    training_jobs, placement = assign_devices(training_jobs, placement)
    policies: dict[str, TrainingJob | str] = {job.row: job for job in training_jobs}
    policies |= baselines
    jobs = [FrontierJob(name, policy, task, config) for name, policy in policies.items()]
    evaluations = {}
    with closing(Recorder()) as recorder:
        for job, pair in map_on_processes(_train_and_evaluate, jobs, "sweep", placement):
            evaluations[job.name] = pair
            if isinstance(job.policy, TrainingJob) and job.policy.directory in new_directories:
                candidate = build_candidate(job.policy.directory, "frontier", job.policy.row)
                recorder.send(candidate.run, candidate.curve, "FINISHED")
    return {name: evaluations[name] for name in policies}


def _satisfies_constraints(job: TrainingJob) -> bool:
    constraints = RunDirectory(job.directory).read_record().get("limits", {})
    return all(constraint["holds"] for constraint in constraints.values())


def _build_frontier(
    jobs: Sequence[TrainingJob], evaluations: Mapping[str, EvaluationPair], floor: MeanFloor
) -> Frontier:
    pilot = evaluations[PILOT].validation
    allowed = {
        job.row: evaluations[job.row].validation
        for job in jobs
        if _satisfies_constraints(job)
        and floor.is_satisfied(evaluations[job.row].validation, pilot)
    }
    recommended = recommend_policy(allowed)
    directory_names = {job.row: job.directory.name for job in jobs}
    weights = dict(zip(directory_names, CVAR_WEIGHTS, strict=True))
    table = pd.DataFrame(
        {
            "policy": directory_names.get(name, name),
            "risk": name if name in weights else "",
            "weight": weights.get(name),
            **{column: getattr(held_out, column) for column in METRIC_COLUMNS},
            **{f"validation_{column}": getattr(validation, column) for column in METRIC_COLUMNS},
            "episodes": held_out.episodes,
            "cut_off": held_out.cut_off,
            "baseline": name not in weights,
            "allowed": name in allowed,
            "recommended": name == recommended,
        }
        for name, (validation, held_out) in evaluations.items()
    )
    held_out_by_name = {name: pair.held_out for name, pair in evaluations.items()}
    return Frontier(table, held_out_by_name, recommended, floor.compute_min_mean(pilot))


def _list_legacy_files(directory: Path) -> list[Path]:
    """Return the output files if release 0.2.0, which kept no manifest, wrote `directory`."""
    header = b"policy,risk,mean,cvar,validation_mean,validation_cvar,recommended"
    table_path = directory / TABLE_FILE
    is_legacy = table_path.is_file() and table_path.read_bytes().startswith(header)
    return [directory / name for name in OUTPUT_FILES] if is_legacy else []


def find_frontier(
    env: str,
    settings: Mapping[str, object],
    output_directory: Path,
    config: EvaluationConfig,
    floor: MeanFloor,
    placement: Placement,
    baselines: Sequence[str] = (),
) -> Frontier:
    """Train the sweep, and write its table, its figure and the recommended policy, if any.

    Args:
        env: The environment's id, or `my_module:Class`.
        settings: Task keys and PPO's run settings.
        output_directory: Where the runs and the results are written.
        config: How the policies are evaluated. Its `alpha` is also that of the objective.
        floor: The lower bound on the recommended policy's mean.
        placement: Where the jobs run.
        baselines: Fixed policies to evaluate beside the sweep.
    """
    from zoo.reporting.tradeoff import plot_tradeoff

    run_settings = merge_layers(settings)
    task_keys = {key: run_settings.pop(key) for key in TaskKeys.model_fields if key in run_settings}
    task = TaskKeys.parse(task_keys).apply_to(build_task(env))
    jobs = _build_sweep_jobs(task, run_settings, output_directory, config)
    config = _resolve_config(config, task, jobs[0].spec.budget, floor)
    sweep_names = {job.row for job in jobs}
    baselines_by_name = {
        f"{name} (yours)" if name in sweep_names else name: reference
        for name, reference in (name_policies(baselines) if baselines else {}).items()
    }
    for reference in baselines:
        check_spaces(load_policy_like(reference, trusted="project"), task)
    manifest = output_manifest.OutputManifest(
        output_directory,
        output_directory / ".written-frontier.json",
        lambda: _list_legacy_files(output_directory),
        output_directory / BACKUP_DIRECTORY,
    )
    with output_manifest.lock_directory(output_directory):
        manifest.check(output_directory / name for name in OUTPUT_FILES)
        for job in jobs:
            RunDirectory(job.directory).check_compatible(job.spec)
        evaluations = _run_sweep(task, jobs, baselines_by_name, config, placement)
        frontier = _build_frontier(jobs, evaluations, floor)
        with manifest.publish() as directory:
            for job in jobs:
                if job.row == frontier.pick:
                    store.save_policy(
                        job.spec.load_policy(job.directory), directory / RECOMMENDED_DIRECTORY
                    )
            files.write_text(directory / TABLE_FILE, format_csv(frontier.table))
            plot_tradeoff(frontier.table, frontier.min_mean, config.alpha, directory / FIGURE_FILE)
    return frontier
