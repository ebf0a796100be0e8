"""The datasets that a study records, one for each task and seed."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from zoo import files
from zoo.config.overrides import error_context
from zoo.errors import InputError
from zoo.provenance import digests, fingerprint
from zoo.provenance.collector import SourceCollector
from zoo.simulation.source import build_task
from zoo.simulation.task import Task
from zoo.studies.cells import get_dataset_path
from zoo.studies.executor import Placement, map_on_processes
from zoo.studies.plan import Plan
from zoo.studies.schema import Recording


@dataclass(frozen=True)
class RecordingJob:
    recording: Recording
    task: Task
    seed: int
    path: Path

    @property
    def settings(self) -> dict[str, object]:
        task = fingerprint.to_json_value(self.task.describe())
        return {**self.recording.model_dump(), "task": task, "seed": self.seed}

    def is_up_to_date(self, digest_cache: fingerprint.Sources) -> bool:
        """Return whether the dataset at `path` can be used, as one that the user supplied can.

        Raises:
            InputError: If the dataset is stale and the user has edited it.
        """
        if not self.path.exists():
            return False
        note_path = fingerprint.get_note_path(self.path)
        if not note_path.exists():
            return True
        note = files.read_json(note_path)
        has_same_settings = note["settings"] == self.settings
        if has_same_settings and not fingerprint.find_changes(note["sources"], (), digest_cache):
            return True
        if note["file"] != digests.hash_file(self.path):
            raise InputError(f"{self.path} was edited, and would be recorded again; move it away")
        return False


def _record_dataset(job: RecordingJob) -> None:
    from zoo.evaluation.record import record

    directory = job.path.parent
    collector = SourceCollector("recording").exclude_directory(directory)
    collector.add_policy(job.recording.policy)
    collector.add_task(job.task)
    options = job.recording.model_dump()
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", directory) as temporary_directory:
        new_path = Path(temporary_directory, job.path.name)
        with error_context(f"record of {directory.name}"), collector.track_sources() as sources:
            record(env=job.task, out=new_path, seed=job.seed, trusted="project", **options)
        job.path.unlink(missing_ok=True)
        note = {"settings": job.settings, "sources": sources, "file": digests.hash_file(new_path)}
        files.write_json(fingerprint.get_note_path(job.path), note)
        new_path.replace(job.path)


def record_datasets(plan: Plan, placement: Placement, extra_seeds: Iterable[int] = ()) -> None:
    """Record the missing or stale datasets, for the study's seeds and for `extra_seeds`."""
    jobs = []
    for entry, directory in plan.recorded_tasks:
        assert entry.record is not None
        task = build_task(plan.build_evaluation_task(entry, plan.merge_settings(entry)))
        for seed in *plan.get_task_seeds(entry), *extra_seeds:
            jobs.append(RecordingJob(entry.record, task, seed, get_dataset_path(directory, seed)))
        for temporary_directory in directory.glob(".*.partial/"):  # A killed process leaves these.
            shutil.rmtree(temporary_directory)
    digest_cache: fingerprint.Sources = {}
    pending_jobs = [job for job in jobs if not job.is_up_to_date(digest_cache)]
    title = f"record {plan.name}"
    list(map_on_processes(_record_dataset, pending_jobs, title, Placement(placement.workers)))
