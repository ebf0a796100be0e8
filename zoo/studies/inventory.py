"""Finding a study's stored runs, and deciding which of them are stale."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zoo import files
from zoo.policy import store
from zoo.provenance import digests, fingerprint
from zoo.provenance.collector import SourceCollector
from zoo.provenance.fingerprint import Sources
from zoo.simulation.source import build_task
from zoo.studies.cells import Cell
from zoo.studies.jobs import RESULT_FILES
from zoo.studies.plan import ESTIMATOR_ROW, Plan
from zoo.studies.schema import EstimatorStudy
from zoo.training.run_directory import CURVE_FILE, RECORD_FILE, RunDirectory, describe_differences

# The keys of a study file that affect no stored run or evaluation.
PRESENTATION_KEYS = {"title", "description", "order", "budgets", "claims", "tuning"}


@dataclass(frozen=True)
class StoredRun:
    """A directory with one run, or with the packed seeds of a linear agent."""

    directory: Path
    seeds: list[int]
    seconds: float
    has_sources: bool  # Release 0.2.0 recorded none.
    changed_settings: str = ""  # How the run's settings differ from the study's.
    changed_sources: Sources = field(default_factory=dict)

    @property
    def stale_cause(self) -> str:
        """Why the run is stale, or "" if it is not known to be."""
        if self.changed_settings or not self.changed_sources:
            return self.changed_settings
        return f"{fingerprint.format_names(self.changed_sources)} changed"


class Inventory:
    """Lists a study's stored runs. It hashes each source once, however many runs depend on it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._digest_cache: Sources = {}

    def _read_run(
        self, directory: Path, seeds: list[int], changed_settings: str, inputs: Sequence[str] = ()
    ) -> StoredRun:
        record = RunDirectory(directory).read_record()
        sources = record.get("sources", {})
        changes: Sources = {}
        if sources:
            required_names = [*self._plan.inputs, *inputs]
            changes = fingerprint.find_changes(sources, required_names, self._digest_cache)
        seconds = record["seconds"]
        return StoredRun(directory, seeds, seconds, bool(sources), changed_settings, changes)

    def list_cell_runs(self, cell: Cell) -> list[StoredRun]:
        """Return the finished runs of `cell`, including seeds that the study no longer lists."""
        runs = []
        pattern = "seed-*" if cell.spec.neural else "seeds"
        for directory in sorted((self._plan.models / cell.relative_path).glob(pattern)):
            if not all((directory / name).is_file() for name in RESULT_FILES):
                continue
            manifest = store.read_manifest(directory)
            seeds = manifest.get("seeds") or [manifest["origin"].get("seed")]
            if directory != self._plan.models / cell.get_policy_path(seeds[0]):
                continue
            origin = manifest["origin"] | {"seed": cell.spec.seed}
            if cell.dataset_directory and "digest" in origin["task"]:
                # Each seed has its own recorded dataset, which is compared as a source instead.
                first_dataset = cell.spec.task.describe()
                origin["task"] |= {key: first_dataset[key] for key in ("env", "digest")}
            differences = describe_differences(origin, cell.spec)
            runs.append(self._read_run(directory, seeds, differences, cell.get_inputs(seeds[0])))
        return runs

    def list_row_runs(self, row: str) -> list[StoredRun]:
        """Return the finished runs of `row` that hold at least one of the study's seeds."""
        study = self._plan.study
        if not isinstance(study, EstimatorStudy):
            runs = (run for cell in self._plan.get_cells(row) for run in self.list_cell_runs(cell))
            seeds = set(study.get_seeds(row))
            return [run for run in runs if not seeds.isdisjoint(run.seeds)]
        directory = self._plan.models / ESTIMATOR_ROW
        if not ((directory / RECORD_FILE).is_file() and (directory / CURVE_FILE).is_file()):
            return []
        record = files.read_json(directory / RECORD_FILE)
        is_current = record["settings"] == hash_estimator_settings(study)
        return [self._read_run(directory, record["seeds"], "" if is_current else "other settings")]


def hash_estimator_settings(study: EstimatorStudy) -> str:
    return digests.hash_value(study.model_dump(exclude=PRESENTATION_KEYS | {"seeds", "inputs"}))


def collect_row_sources(plan: Plan, row: str) -> SourceCollector:
    collector = SourceCollector()
    collector.names.update(plan.inputs)
    if isinstance(plan.study, EstimatorStudy):
        collector.components.add("estimators")
        collector.add_task(build_task(plan.study.env))
    for cell in plan.get_cells(row):
        collector.add_run(cell.spec)
    return collector
