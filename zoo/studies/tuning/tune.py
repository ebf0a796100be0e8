"""Running the same number of trials for each task and row of a study, on the tuning seeds."""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo import files, output_manifest
from zoo.config import yaml_input
from zoo.config.overrides import error_context, merge_layers, read_yaml
from zoo.errors import InputError, TrainingError
from zoo.provenance import digests
from zoo.reporting.text import format_csv
from zoo.studies.cells import Cell
from zoo.studies.executor import Placement, map_on_processes
from zoo.studies.jobs import FAILURE_FILE, TrainingJob, run_jobs
from zoo.studies.plan import Plan
from zoo.studies.recording import record_datasets
from zoo.studies.schema import AgentStudy, Range, SearchSpace
from zoo.studies.tuning.scores import TrialScoringJob, score_run
from zoo.studies.tuning.search import Search
from zoo.tracking.runs import Recorder
from zoo.training.run_directory import RunDirectory
from zoo.training.tracked import build_candidate

TRIALS_FILE = "trials.csv"


@dataclass(frozen=True)
class Trial:
    """One proposal of settings for a cell, with a job for each tuning seed."""

    cell: Cell
    number: int
    settings: dict[str, object]
    jobs: list[TrainingJob]

    def compute_score(self, scores: Mapping[Path, float]) -> float:
        """Return the row's objective averaged over the tuning seeds, or NaN if one failed."""
        return float(np.mean([scores.get(job.directory, np.nan) for job in self.jobs]))

    def build_record(self, scores: Mapping[Path, float]) -> dict[str, object]:
        """Return the trial's row of `TRIALS_FILE`."""
        failed = [job.directory for job in self.jobs if job.directory not in scores]
        return {
            "task": self.cell.task,
            "row": self.cell.row,
            "trial": self.number,
            "settings": json.dumps(self.settings),
            "objective": self.cell.objective,
            "score": self.compute_score(scores),
            "seeds": " ".join(str(job.spec.seed) for job in self.jobs),
            "budget": self.jobs[0].spec.budget,
            "failure": (failed[0] / FAILURE_FILE).read_text("utf-8") if failed else "",
        }


class Tuner:
    """Runs the trials of a study. The constructor validates the search spaces."""

    def __init__(self, plan: Plan, placement: Placement) -> None:
        if not (isinstance(plan.study, AgentStudy) and plan.study.tuned_rows):
            raise InputError(f"{plan.file}: no row has a search")
        if (plan.root / plan.file.name).resolve() == plan.file.resolve():
            raise InputError(f"the tuned study would replace {plan.file}; choose another --out")
        self._plan = plan
        self._study = plan.study
        self._placement = placement
        record_datasets(plan, placement, plan.study.tuning.seeds)
        self._cells = [cell for cell in plan.cells if self._get_spaces(cell)]
        for cell in self._cells:  # An invalid value must raise now, and not hours later.
            plan.build_condition_tasks(cell)
            for key, space in self._get_spaces(cell).items():
                for value in (space.low, space.high) if isinstance(space, Range) else space:
                    self._apply_settings(cell, {key: value})

    def _get_spaces(self, cell: Cell) -> dict[str, SearchSpace]:
        return self._study.rows[cell.row].get_search_space(cell.task)

    def _apply_settings(self, cell: Cell, trial_settings: Mapping[str, object]) -> Cell:
        entry = self._study.get_task_entry(cell.task)
        agent = str(self._study.rows[cell.row].agent)
        with error_context(f"{self._plan.file}, search of row {cell.row}"):
            settings = merge_layers(
                self._study.get_settings(entry, cell.row),
                self._study.tuning.settings,
                self._plan.run_overrides,
                trial_settings,
            )
            spec = self._plan.resolve_spec(entry, agent, settings)
            return replace(cell, spec=spec, env=self._plan.build_evaluation_task(entry, settings))

    def _propose_trial(self, cell: Cell, search: Search) -> Trial:
        number, settings = search.propose_trial()
        cell = self._apply_settings(cell, settings)
        seeds = self._study.tuning.seeds
        directory = self._plan.root / "trials" / cell.relative_path / str(number)
        # Later rounds depend on the scores, so a changed evaluation proposes other settings.
        is_later_round = number >= self._study.tuning.parallel
        first_run = RunDirectory(directory / f"seed-{seeds[0]}")
        if is_later_round and first_run.has_other_settings(cell.get_spec(seeds[0])):
            directory = directory.with_name(f"{number}-{digests.hash_value(settings)[:8]}")
        jobs = [
            TrainingJob(
                row=cell.row,
                spec=cell.get_spec(seed),
                directory=directory / f"seed-{seed}",
                inputs=self._plan.inputs,
                may_fail=True,
            )
            for seed in seeds
        ]
        return Trial(cell, number, settings, jobs)

    def _build_scoring_job(self, trial: Trial, job: TrainingJob) -> TrialScoringJob:
        cell = replace(trial.cell, spec=job.spec)
        config = self._study.protocol.model_copy(update={"episodes": self._study.tuning.episodes})
        return TrialScoringJob(cell, job.directory, self._plan.get_validation_task(cell), config)

    def _train_trials(self, trials: Sequence[Trial], title: str) -> None:
        jobs = [job for trial in trials for job in trial.jobs]
        for job in jobs:
            RunDirectory(job.directory).check_compatible(job.spec, inputs=job.inputs)
        list(run_jobs([job for job in jobs if not job.is_finished], title, self._placement))

    def _score_trials(self, trials: Sequence[Trial], title: str) -> dict[Path, float]:
        """Return the score of each finished run by its directory, and log new runs to MLflow."""
        trials_by_directory = {job.directory: trial for trial in trials for job in trial.jobs}
        jobs = [
            self._build_scoring_job(trial, training_job)
            for trial in trials
            for training_job in trial.jobs
            if training_job.is_finished
        ]
        scores = {
            job.directory: score for job in jobs if (score := job.load_cached_score()) is not None
        }
        pending_jobs = [job for job in jobs if job.directory not in scores]
        new_directories = {job.directory for job in pending_jobs if not job.was_scored}
        experiment = f"tune-{self._plan.name}"
        placement = Placement(self._placement.workers)
        with closing(Recorder()) as recorder:
            for job, score in map_on_processes(score_run, pending_jobs, title, placement):
                scores[job.directory] = score
                if job.directory in new_directories:
                    trial = trials_by_directory[job.directory]
                    candidate = build_candidate(job.directory, experiment, trial.cell.row)
                    candidate.run.tags |= {"trial": str(trial.number), "row": trial.cell.row}
                    candidate.run.scores = {"objective": score}
                    recorder.send(candidate.run, candidate.curve, "FINISHED")
        return scores

    def run_trials(self) -> pd.DataFrame:
        """Run rounds of `tuning.parallel` trials per cell, whatever the number of workers."""
        tuning = self._study.tuning
        startup_count = min(tuning.parallel, tuning.trials)
        searches = {
            cell.relative_path: Search(self._get_spaces(cell), startup_count)
            for cell in self._cells
        }
        records = []
        for start in range(0, tuning.trials, tuning.parallel):
            count = min(tuning.parallel, tuning.trials - start)
            trials = [
                self._propose_trial(cell, searches[cell.relative_path])
                for cell in self._cells
                for _ in range(count)
            ]
            title = f"trials {start + 1} to {start + count} of {tuning.trials}"
            self._train_trials(trials, title)
            scores = self._score_trials(trials, f"score {title}")
            for trial in trials:
                record = trial.build_record(scores)
                if max_steps := self._study.protocol.get_max_steps(trial.cell.env):
                    record["cut_off_at"] = max_steps
                records.append(record)
                search = searches[trial.cell.relative_path]
                search.report_score(trial.number, trial.compute_score(scores))
        return pd.DataFrame(records)


def _select_best_trials(trials: pd.DataFrame) -> pd.DataFrame:
    best_trials = []
    for (task, row), group in trials.groupby(["task", "row"], sort=False):
        if group["score"].isna().all():
            cause = group["failure"].iloc[0] or "its policy leaves what the log covers"
            raise TrainingError(f"every trial of {row} on {task} failed: {cause}")
        best_trials.append(group.nlargest(1, "score").iloc[0].to_dict())
    return pd.DataFrame(best_trials)


def _insert_best_settings(content: dict[str, Any], best_trials: pd.DataFrame) -> None:
    """Write each trial's settings under `rows.ROW.tasks.TASK` in the content of a study file."""
    for trial in best_trials.to_dict("records"):
        row = copy.deepcopy(content["rows"][trial["row"]])  # A YAML alias may share this mapping.
        row["tasks"] = row.get("tasks") or {}
        previous_settings = row["tasks"].get(trial["task"]) or {}
        row["tasks"][trial["task"]] = merge_layers(previous_settings, json.loads(trial["settings"]))
        content["rows"][trial["row"]] = row


def _list_legacy_files(plan: Plan) -> list[Path]:
    """Return release 0.2.0's table of trials, and its tuned study if that still matches them."""
    if any(plan.root.glob(".written-tune-*.json")):  # The directory holds another study's search.
        return []
    trials_path = plan.root / TRIALS_FILE
    study_path = plan.root / plan.file.name
    paths = []
    with suppress(OSError, ValueError, KeyError, TrainingError):
        best_trials = _select_best_trials(pd.read_csv(trials_path, dtype={"task": str, "row": str}))
        if "budget" in best_trials and (plan.root / "trials").is_dir():
            paths.append(trials_path)
        expected = read_yaml(plan.file)
        _insert_best_settings(expected, best_trials)
        if expected | {"tuning": None} == read_yaml(study_path) | {"tuning": None}:
            paths.append(study_path)
    return paths


def tune_study(plan: Plan, placement: Placement) -> pd.DataFrame:
    """Write all trials, and a copy of the study with the best settings, under `plan.root`.

    Returns:
        The best trial of each task and row.
    """
    tuner = Tuner(plan, placement)
    content = read_yaml(plan.file)
    manifest_path = plan.root / f".written-tune-{plan.name}.json"
    manifest = output_manifest.OutputManifest(
        plan.root, manifest_path, lambda: _list_legacy_files(plan), plan.backup_directory
    )
    with output_manifest.lock_directory(plan.root):
        manifest.check([plan.root / TRIALS_FILE, plan.root / plan.file.name])
        trials = tuner.run_trials()
        with manifest.publish(keep=lambda path: True) as directory:
            files.write_text(directory / TRIALS_FILE, format_csv(trials))
        best_trials = _select_best_trials(trials)
        _insert_best_settings(content, best_trials)
        with manifest.publish(keep=lambda path: True) as directory:
            files.write_text(directory / plan.file.name, yaml_input.dump(content))
    return best_trials
