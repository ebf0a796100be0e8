"""Training a study's missing runs in a staging directory, and publishing each finished row."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from zoo import files
from zoo.errors import InputError
from zoo.policy import store
from zoo.provenance import digests
from zoo.provenance.fingerprint import merge_sources
from zoo.provenance.runtime import get_provenance
from zoo.studies import outputs
from zoo.studies.cells import Cell
from zoo.studies.executor import Placement
from zoo.studies.inventory import Inventory, StoredRun, collect_row_sources, hash_estimator_settings
from zoo.studies.jobs import RESULT_FILES, TrainingJob, run_jobs
from zoo.studies.plan import ESTIMATOR_ROW, Plan
from zoo.studies.schema import EstimatorStudy
from zoo.tracking.runs import Recorder, get_git_commit
from zoo.training.run_directory import RECORD_FILE, RunDirectory
from zoo.training.tracked import build_candidate


@dataclass(frozen=True)
class ReuseRule:
    """Which stored runs are reused, among those that are not known to be stale."""

    with_sources: bool = True
    without_sources: bool = False  # Release 0.2.0 recorded no sources.

    def allows_run(self, run: StoredRun) -> bool:
        if run.stale_cause:
            return False
        return self.with_sources if run.has_sources else self.without_sources


@dataclass(frozen=True)
class _CellUpdate:
    """The stored runs of a cell that are reused or replaced, and the jobs of its missing seeds."""

    cell: Cell
    reused_runs: list[StoredRun]
    outdated_runs: list[StoredRun]
    jobs: list[TrainingJob]


def _prepare_job(plan: Plan, cell: Cell, seed: int) -> TrainingJob:
    """Return a job that resumes a staged run of the same settings, code and data, if one exists."""
    spec = cell.get_spec(seed)
    staging = plan.staging / cell.row
    run_path = cell.relative_path / f"seed-{seed}"
    inputs = [*plan.inputs, *cell.get_inputs(seed)]
    for settings_directory in sorted(staging.glob("*")):
        directory = settings_directory / run_path
        if directory.exists():
            try:
                RunDirectory(directory).check_compatible(spec, inputs=inputs)
            except InputError:
                continue
            return TrainingJob(cell.row, spec, directory, inputs)
    directory = staging / digests.hash_value(cell.spec.describe()) / run_path
    shutil.rmtree(directory, ignore_errors=True)
    return TrainingJob(cell.row, spec, directory, inputs)


def _prepare_update(plan: Plan, cell: Cell, inventory: Inventory, reuse: ReuseRule) -> _CellUpdate:
    runs = inventory.list_cell_runs(cell)
    reused_runs = [run for run in runs if reuse.allows_run(run)]
    reused_seeds = {seed for run in reused_runs for seed in run.seeds}
    missing_seeds = [seed for seed in cell.seeds if seed not in reused_seeds]
    if not missing_seeds:
        return _CellUpdate(cell, reused_runs, outdated_runs=[], jobs=[])
    directories = {plan.models / cell.get_policy_path(seed) for seed in missing_seeds}
    paths = {directory / name for directory in directories for name in RESULT_FILES}
    outputs.get_model_manifest(plan, Path(cell.task, cell.row)).check(paths)
    outdated_runs = [run for run in runs if not reuse.allows_run(run)]
    jobs = [_prepare_job(plan, cell, seed) for seed in missing_seeds]
    return _CellUpdate(cell, reused_runs, outdated_runs, jobs)


def train_rows(
    plan: Plan,
    rows: Sequence[str],
    placement: Placement,
    reuse: ReuseRule = ReuseRule(),
    cause: str = "",
) -> None:
    """Train the missing and stale runs of `rows`. `cause`, why they were stale, is stored too."""
    inventory = Inventory(plan)
    if isinstance(plan.study, EstimatorStudy):
        _run_estimator_study(plan, plan.study, inventory, reuse, cause)
        return
    cells = [cell for row in rows for cell in plan.get_cells(row)]
    updates = [_prepare_update(plan, cell, inventory, reuse) for cell in cells]
    pending_jobs = [job for update in updates for job in update.jobs if not job.is_finished]
    with closing(Recorder()) as recorder:
        title = " ".join(["train", plan.name, *dict.fromkeys(job.row for job in pending_jobs)])
        for job in run_jobs(pending_jobs, title, placement):
            candidate = build_candidate(job.directory, plan.name, job.row)
            recorder.send(candidate.run, candidate.curve, "FINISHED")
    for row in rows:
        for row_path in plan.list_row_paths(row):
            row_updates = [
                update for update in updates if Path(update.cell.task, update.cell.row) == row_path
            ]
            _publish_row(plan, row_path, row_updates, cause)
        shutil.rmtree(plan.staging / row, ignore_errors=True)


def _publish_row(plan: Plan, row_path: Path, updates: Sequence[_CellUpdate], cause: str) -> None:
    """Copy the staged runs of one task and row to `plan.models`, and delete the outdated ones."""
    if not (any(update.jobs for update in updates) or cause):
        return
    manifest = outputs.get_model_manifest(plan, row_path)
    outdated = {run.directory for update in updates for run in update.outdated_runs}
    with manifest.publish(keep=lambda path: path.parent not in outdated) as row_directory:
        if cause:
            files.write_json(row_directory / outputs.STAMP_FILE, {"cause": cause})
        for update in updates:
            cell = update.cell
            for job in update.jobs:
                target = row_directory / cell.get_policy_path(job.spec.seed).relative_to(row_path)
                if not cell.spec.neural:
                    _pack_seeds(update, plan.staging / cell.row / "unpacked", target)
                    break
                target.mkdir(parents=True)
                for name in RESULT_FILES:
                    shutil.copy(job.directory / name, target)


def _pack_seeds(update: _CellUpdate, temporary_directory: Path, output_directory: Path) -> None:
    """Pack a linear agent's new and reused seeds into one directory."""
    directories = {job.spec.seed: job.directory for job in update.jobs}
    curve = [
        {"seed": seed, **point}
        for seed, directory in directories.items()
        for point in RunDirectory(directory).read_curve()
    ]
    records = [RunDirectory(directory).read_record() for directory in directories.values()]
    for run in update.reused_runs:
        curve += RunDirectory(run.directory).read_curve()
        records.append(RunDirectory(run.directory).read_record())
        for seed in run.seeds:
            directories[seed] = temporary_directory / str(seed)
            store.save_policy(update.cell.spec.load_policy(run.directory, seed), directories[seed])
    store.pack_seeds([directories[seed] for seed in sorted(directories)], output_directory)
    totals = {key: round(sum(record[key] for record in records), 2) for key in ("seconds", "steps")}
    sources = merge_sources([record.get("sources", {}) for record in records])
    curve.sort(key=lambda point: point["seed"])
    RunDirectory(output_directory).write_results(curve, records[0] | totals | {"sources": sources})


def _run_estimator_study(
    plan: Plan, study: EstimatorStudy, inventory: Inventory, reuse: ReuseRule, cause: str
) -> None:
    from zoo.studies import estimators

    runs = inventory.list_row_runs(ESTIMATOR_ROW)
    manifest = outputs.get_model_manifest(plan, Path(ESTIMATOR_ROW))
    with manifest.publish(keep=lambda path: True) as directory:
        if cause:
            files.write_json(directory / outputs.STAMP_FILE, {"cause": cause})
        if not any(reuse.allows_run(run) and run.seeds == study.seeds for run in runs):
            with collect_row_sources(plan, ESTIMATOR_ROW).track_sources() as sources:
                seconds = round(estimators.measure_errors(study, directory), 2)
            record = {
                "seconds": seconds,
                "seeds": study.seeds,
                "sources": sources,
                "settings": hash_estimator_settings(study),
                "commit": get_git_commit(),
            }
            files.write_json(directory / RECORD_FILE, record | get_provenance())
