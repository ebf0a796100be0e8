"""The commands that the stages of dvc.yaml run."""

from collections.abc import Iterator

from zoo import files
from zoo.errors import InputError
from zoo.pipeline import fingerprints
from zoo.pipeline.forcing import is_forced
from zoo.pipeline.project import DVC_FILE, RECORD_STAMP, Project
from zoo.pipeline.stages import write_stages
from zoo.studies.executor import Placement
from zoo.studies.inventory import Inventory
from zoo.studies.recording import record_datasets
from zoo.studies.train import ReuseRule, train_rows


def _check_stages(project: Project) -> None:
    if write_stages(project):
        raise InputError(f"{DVC_FILE} was out of date and is now rewritten; run dvc repro again")


def run_record_stage(project: Project, placement: Placement) -> None:
    """Record the datasets of all studies, and write their digests to `RECORD_STAMP`."""
    _check_stages(project)
    sources: dict[str, str] = {}
    for plan in project.plans:
        record_datasets(plan, placement)
        sources |= fingerprints.hash_recorded_datasets(plan)
    files.write_json(RECORD_STAMP, sources)


def write_fingerprints(project: Project) -> Iterator[str]:
    """Write all fingerprints, and yield a message for each row that needs training."""
    from zoo.studies.evaluate import check_evaluation

    _check_stages(project)
    total_minutes = 0.0
    for plan in project.plans:
        record_datasets(plan, Placement())  # DVC does not notice a deleted dataset.
        check_evaluation(plan)
        inventory = Inventory(plan)
        fingerprints.write_evaluation_fingerprint(
            project.get_fingerprint_path(plan),
            fingerprints.compute_evaluation_fingerprint(plan, project.tracks_evaluation(plan)),
        )
        for row in plan.rows:
            runs = inventory.list_row_runs(row)
            fingerprint = fingerprints.compute_training_fingerprint(plan, row, runs)
            files.write_json(project.get_fingerprint_path(plan, row), fingerprint)
            if stale_runs := [run for run in runs if not ReuseRule().allows_run(run)]:
                minutes = sum(run.seconds for run in stale_runs) / 60
                total_minutes += minutes
                cause = stale_runs[0].stale_cause or "riskzoo 0.2.0 trained it"
                yield f"stale: {plan.name} {row} ({minutes:.1f} core-minutes): {cause}"
            elif not runs:
                yield f"to train: {plan.name} {row}"
    files.write_json(
        project.publishing_fingerprint_path,
        fingerprints.compute_publishing_fingerprint(project.params.studies),
    )
    if total_minutes:
        yield f"retraining takes about {total_minutes:.0f} core-minutes; Ctrl-C loses nothing"


def run_train_stage(project: Project, study: str, row: str, placement: Placement) -> None:
    """Train the missing and stale runs of a row, or all of them if DVC forces the stage."""
    plan = project.load_plan(study)
    record_datasets(plan, placement)  # This stage may run alone.
    plan.get_cells(row)  # This raises for an unknown row.
    reuse = ReuseRule(with_sources=not is_forced())
    cause = fingerprints.read_cause(project.get_fingerprint_path(plan, row))
    train_rows(plan, [row], placement, reuse, cause)


def run_evaluate_stage(project: Project, study: str, placement: Placement) -> None:
    """Evaluate a study, without the cached scores if DVC forces the stage."""
    from zoo.studies.evaluate import evaluate_study

    plan = project.load_plan(study)
    record_datasets(plan, placement)  # This stage may run alone.
    cause = fingerprints.read_cause(project.get_fingerprint_path(plan))
    evaluate_study(
        plan, placement, cause, compact=project.tracks_evaluation(plan), ignore_cache=is_forced()
    )


def register_project(project: Project, move: bool = False) -> Iterator[str]:
    """Register the policies of all studies, and yield a message for each model that changed."""
    from zoo.studies.register import register_study
    from zoo.tracking.store import open_store

    with open_store() as store:
        for plan in project.plans:
            # The runs' settings need the recorded datasets, which a fresh clone lacks.
            record_datasets(plan, Placement())
            for name, new_version_count in register_study(plan, store, move):
                if new_version_count:
                    yield f"registered {name}: {new_version_count} new"
