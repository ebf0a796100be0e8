"""Training one seed, in a local process or on a cluster."""

import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from zoo import files
from zoo.errors import TrainingError
from zoo.policy import store
from zoo.policy.coding import ObservationCoder
from zoo.provenance.collector import SourceCollector
from zoo.provenance.fingerprint import Sources
from zoo.studies import executor
from zoo.studies.executor import Placement
from zoo.tracking.runs import get_git_commit
from zoo.training.run_directory import CURVE_FILE, RECORD_FILE, RunDirectory, extra_source_names
from zoo.training.spec import RunSpec

FAILURE_FILE = "failure.txt"
# The last of these marks a finished run.
RESULT_FILES = store.WEIGHTS, CURVE_FILE, RECORD_FILE, store.MANIFEST


@dataclass(frozen=True)
class TrainingJob:
    """One run of a study's row.

    Attributes:
        row: The row's label.
        spec: The run's resolved settings.
        directory: Where the run is written.
        inputs: The names of additional sources that the run depends on.
        may_fail: Whether a `TrainingError` is written to `FAILURE_FILE` and not raised.
        commit: The project's git commit.
        code_digests: The modules and behavior versions that a remote worker must have.
    """

    row: str
    spec: RunSpec
    directory: Path
    inputs: Sequence[str] = ()
    may_fail: bool = False
    commit: str = field(default_factory=get_git_commit)
    code_digests: Sources = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return RunDirectory(self.directory).finished


def _report_progress(fraction: float, curve: object) -> None:
    executor.report_progress(fraction)


def train_job(job: TrainingJob) -> None:
    from zoo.training.train import train_run

    token = extra_source_names.set(job.inputs)
    try:
        train_run(
            job.spec, job.directory, 1, _report_progress, lambda policy: {"commit": job.commit}
        )
    except TrainingError as error:
        if not job.may_fail:
            raise
        files.write_text(job.directory / FAILURE_FILE, str(error))
    finally:
        extra_source_names.reset(token)


def train_remotely(job: TrainingJob) -> dict[str, bytes]:
    """Train and return the run's files by name, so that the cluster needs no shared disk."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        for name in job.code_digests:
            if name.startswith("module:"):  # The worker may have imported an earlier version.
                sys.modules.pop(name.removeprefix("module:"), None)
        spec = replace(job.spec, task=replace(job.spec.task))
        worker_digests = SourceCollector.from_run(spec).hash_code()
        for name, expected_digest in job.code_digests.items():
            if name.startswith("behavior:") and worker_digests.get(name) != expected_digest:
                raise TrainingError(
                    f"a worker has another version of {name}; install the same riskzoo"
                )
        train_job(replace(job, spec=spec, directory=Path(directory)))
        paths = [Path(directory, name) for name in (FAILURE_FILE, *RESULT_FILES)]
        return {path.name: path.read_bytes() for path in paths if path.exists()}


def _needs_gpu(spec: RunSpec) -> bool:
    accelerator = spec.trainer.get("accelerator", "auto")
    if accelerator != "auto":
        return accelerator in ("cuda", "gpu")
    return spec.neural and ObservationCoder(spec.task.observation_space).image


def assign_devices(
    jobs: Sequence[TrainingJob], placement: Placement
) -> tuple[list[TrainingJob], Placement]:
    """Set each job's accelerator, since workers that chose their own would all use GPU 0.

    If `placement.gpus` is 0, the runs that need a GPU share all GPUs, and the others use the CPU.
    """
    requests_gpus = placement.gpus != 0
    if placement.cluster and not requests_gpus:
        return list(jobs), placement
    if not requests_gpus and any(_needs_gpu(job.spec) for job in jobs):
        placement = replace(placement, gpus=executor.count_gpus())

    def set_accelerator(spec: RunSpec) -> RunSpec:
        if spec.trainer.get("accelerator", "auto") != "auto" and not requests_gpus:
            return spec
        uses_gpu = placement.gpus and (spec.neural if requests_gpus else _needs_gpu(spec))
        return replace(spec, trainer={**spec.trainer, "accelerator": "cuda" if uses_gpu else "cpu"})

    return [replace(job, spec=set_accelerator(job.spec)) for job in jobs], placement


def run_jobs(
    jobs: Sequence[TrainingJob], title: str, placement: Placement
) -> Iterator[TrainingJob]:
    """Train `jobs`, and yield each one as it ends."""
    jobs, placement = assign_devices(jobs, placement)
    if placement.cluster is None or not jobs:
        yield from (job for job, _ in executor.map_on_processes(train_job, jobs, title, placement))
        return
    remote_jobs = []
    module_paths = set()
    for job in jobs:
        collector = SourceCollector.from_run(job.spec)
        remote_jobs.append(replace(job, code_digests=collector.hash_code()))
        for name, path in collector.modules.items():
            if "." not in name and path and path.stem != "__init__":
                module_paths.add(path)
    for job, contents in executor.map_on_cluster(
        train_remotely, remote_jobs, title, placement.cluster, list(module_paths)
    ):
        for name, content in contents.items():
            files.write_bytes(job.directory / name, content)
        yield job
