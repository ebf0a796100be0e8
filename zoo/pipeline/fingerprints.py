"""The fingerprint files, which change whenever a stage's results are stale, so that DVC runs it.

The files that an environment reads are known only after it has run, and DVC would treat their
addition to a fingerprint as a change. So such sources are compared here with the stored record,
and only a mismatch is written, as the `cause`. The stage stores the cause with its results, and it
remains until the next mismatch.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from zoo import files
from zoo.config.overrides import error_context, merge_layers
from zoo.config.task_keys import TaskKeys
from zoo.datasets import is_dataset_name
from zoo.provenance import digests, fingerprint
from zoo.provenance.collector import SourceCollector
from zoo.provenance.fingerprint import PACKAGE_DIRECTORY, Sources
from zoo.provenance.migrations import FIRST_VERSION, upgrade_sources
from zoo.simulation.source import build_task
from zoo.studies import outputs
from zoo.studies.cells import Cell
from zoo.studies.inventory import PRESENTATION_KEYS, StoredRun, collect_row_sources
from zoo.studies.plan import Plan
from zoo.studies.schema import AgentStudy
from zoo.studies.scoring import SOURCES_FILE, add_cell_sources, create_scoring_collector


def read_cause(*paths: Path) -> str:
    """Return the `cause` in the first of these JSON files that exists, or else ""."""
    causes = (files.read_json(path).get("cause", "") for path in paths if path.exists())
    return str(next(causes, ""))


def _update_cause(previous_cause: str, changes: Sources) -> str:
    """Return `previous_cause` if no source changed, and else a cause that differs from it."""
    if not changes:
        return previous_cause
    return f"{fingerprint.format_names(changes)} ({digests.hash_value([previous_cause, changes])})"


def _describe_runs(cell: Cell) -> Mapping[str, object]:
    """Identify a recorded dataset by its sources, since its content depends on the processor."""
    settings = cell.spec.describe()
    if cell.dataset_directory:
        settings["task"]["digest"] = _hash_cell_datasets(cell)
    return settings


def _hash_cell_datasets(cell: Cell) -> Sources:
    names = (name for seed in cell.seeds for name in cell.get_inputs(seed))
    return {name: fingerprint.compute_digest(name) for name in names}


def compute_training_fingerprint(
    plan: Plan, row: str, stored_runs: Iterable[StoredRun]
) -> dict[str, object]:
    if isinstance(plan.study, AgentStudy):
        runs = {cell.relative_path.as_posix(): _describe_runs(cell) for cell in plan.get_cells(row)}
        settings = [runs, plan.get_seeds(row), plan.inputs]
    else:
        settings = [plan.study.model_dump(exclude=PRESENTATION_KEYS)]
    changes = {name: digest for run in stored_runs for name, digest in run.changed_sources.items()}
    stamps = [plan.models / path / outputs.STAMP_FILE for path in plan.list_row_paths(row)]
    return {
        "settings": digests.hash_value(settings),
        "code": collect_row_sources(plan, row).hash_code(),
        "cause": _update_cause(read_cause(*stamps), changes),
    }


def _collect_evaluation_sources(plan: Plan) -> SourceCollector:
    collector = create_scoring_collector()
    collector.names.update(plan.inputs)
    for cell in plan.all_cells:
        tasks = [
            *plan.build_condition_tasks(cell).values(),
            *plan.build_varied_tasks(cell).values(),
        ]
        add_cell_sources(collector, cell, tasks)
    return collector


def has_user_sources(plan: Plan) -> bool:
    """Return whether the results depend on anything outside riskzoo, without reading a dataset."""
    study = plan.study
    collector = SourceCollector()
    collector.names.update(plan.inputs)
    if not isinstance(study, AgentStudy):
        collector.add_task(build_task(study.env))
        return collector.has_user_sources
    collector.add_settings([study.model_dump(exclude=PRESENTATION_KEYS), plan.run_overrides])
    for row in study.rows:
        for policy in plan.list_named_policies(row):
            collector.add_policy(policy)
        for entry in plan.get_entries(row):
            with error_context(f"{plan.file}, row {row}"):
                task = plan.build_evaluation_task(entry, plan.merge_settings(entry, row))
                if not task.is_dataset:
                    for task_keys in {}, entry.evaluation, *study.conditions.values():
                        collector.add_task(TaskKeys.parse(merge_layers(task_keys)).apply_to(task))
            if entry.record:
                collector.add_policy(entry.record.policy)
    return collector.has_user_sources or any(is_dataset_name(entry.env) for entry in study.tasks)


def hash_recorded_datasets(plan: Plan) -> Sources:
    sources: Sources = {}
    for cell in plan.cells:
        sources |= _hash_cell_datasets(cell)
    return sources


def compute_evaluation_fingerprint(plan: Plan, compact: bool) -> dict[str, object]:
    sources_path = plan.evaluation / SOURCES_FILE
    changes: Sources = {}
    if sources_path.exists():
        changes = fingerprint.find_changes(files.read_json(sources_path)["sources"])
    user_datasets = [
        baseline.env.describe()
        for baseline in plan.baselines
        if baseline.is_logging_policy and not baseline.dataset_directory
    ]
    settings = [
        plan.study.model_dump(mode="json", exclude=PRESENTATION_KEYS),
        plan.run_overrides,
        compact,
        user_datasets,
        hash_recorded_datasets(plan),
    ]
    return {
        "settings": digests.hash_value([settings, plan.all_rows]),
        "code": _collect_evaluation_sources(plan).hash_code(),
        "inputs": {name: fingerprint.compute_digest(name) for name in plan.inputs},
        "cause": _update_cause(read_cause(sources_path), changes),
    }


def _normalize_fingerprint(content: dict[str, Any]) -> dict[str, object]:
    code = upgrade_sources(content.get("code", {})).items()
    return content | {"code": {name: value for name, value in code if value != FIRST_VERSION}}


def write_evaluation_fingerprint(path: Path, content: dict[str, object]) -> None:
    """Write `content`, unless the file has the same meaning in the format of release 0.3.0.

    DVC repeats an evaluation whenever this file's bytes change, which can take hours.
    """
    stored = _normalize_fingerprint(files.read_json(path)) if path.exists() else None
    if stored != _normalize_fingerprint(content):
        files.write_json(path, content)


def compute_publishing_fingerprint(overrides: Mapping[str, object]) -> str:
    """Hash the code that reports and registers. Both are cheap, so any edit runs them again."""
    modules = "formatting.py", "studies/report.py", "studies/register.py", "training/tracked.py"
    paths = [PACKAGE_DIRECTORY / name for name in ("stats", "reporting", "tracking", *modules)]
    return digests.hash_value([overrides, *map(digests.hash_tree, paths)])
