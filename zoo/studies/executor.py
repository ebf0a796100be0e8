"""Running independent jobs on local processes, optionally one per GPU, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from threadpoolctl import threadpool_limits

from zoo import plugins
from zoo.cores import count_usable_cores
from zoo.errors import InputError, TrainingError
from zoo.training.progress import create_progress_bar

MAX_WORKERS = 61 if sys.platform == "win32" else sys.maxsize  # ProcessPoolExecutor's limit.

# The completed fraction of each job, which the workers of a local pool share with their parent.
_job_progress: MutableSequence[float] = []
_progress_callback: ContextVar[Callable[[float], None]] = ContextVar("progress_callback")
_job_lock = threading.Lock()


@dataclass(frozen=True)
class Placement:
    """Where jobs run. It never changes a result on one machine, so DVC does not hash it.

    Attributes:
        workers: The number of local processes. The default is one per GPU, or else per core.
        gpus: The number of GPUs to use.
        cluster: The address of a Dask scheduler.
    """

    workers: int | None = None
    gpus: int = 0
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.gpus and not self.cluster and self.gpus > (gpu_count := count_gpus()):
            raise InputError(f"--gpus is {self.gpus}, but this machine shows {gpu_count}")


def count_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def report_progress(fraction: float) -> None:
    """Show the completed fraction of the calling job in the progress bar, if there is one."""
    if callback := _progress_callback.get(None):
        callback(fraction)


@contextmanager
def _set_single_thread_variables() -> Iterator[None]:
    """Set the environment variables that libraries read at import, before a worker runs a job."""
    names = [f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS")]
    previous_values = {name: os.environ.get(name) for name in names}
    os.environ.update(dict.fromkeys(names, "1"))
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _initialize_worker(
    job_progress: MutableSequence[float], worker_count: Synchronized[int], gpu_ids: list[str]
) -> None:
    global _job_progress
    _job_progress = job_progress
    with worker_count.get_lock():
        worker_count.value += 1
        if gpu_ids:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu_ids[worker_count.value % len(gpu_ids)]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_terminate_with_parent, daemon=True).start()


def _terminate_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _run_job[Job, Result](function: Callable[[Job], Result], job: Job, index: int) -> Result:
    _progress_callback.set(partial(_job_progress.__setitem__, index))
    try:
        return function(job)
    except SystemExit:
        os._exit(1)  # The job got SIGTERM and wrote its checkpoint, so accept no further job.


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def raise_exit(signal_number: int, frame: object) -> None:
        raise SystemExit(128 + signal_number)

    previous_handler = signal.signal(signal.SIGTERM, raise_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _map_sequentially[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], title: str
) -> Iterator[tuple[Job, Result]]:
    with (
        _raise_on_sigterm(),
        create_progress_bar() as bar,
        _set_single_thread_variables(),
        threadpool_limits(1),
    ):
        bar_id = bar.add_task(title, total=len(jobs), note="")

        def update_bar(done_count: int, fraction: float = 0) -> None:
            bar.update(bar_id, completed=done_count + fraction, note=f"{done_count}/{len(jobs)}")

        for index, job in enumerate(jobs):
            token = _progress_callback.set(partial(update_bar, index))
            try:
                result = function(job)
            finally:
                _progress_callback.reset(token)
            update_bar(index + 1)
            yield job, result


def _list_gpu_ids(gpu_count: int) -> list[str]:
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible_devices.split(",")[:gpu_count]
    return [str(index) for index in range(gpu_count)]


def map_on_processes[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], title: str, placement: Placement
) -> Iterator[tuple[Job, Result]]:
    """Yield each job with its result as it finishes, under a progress bar labeled `title`.

    Workers are reused for all jobs, since their imports take seconds.
    """
    if not jobs:
        return
    requested_count = placement.workers or placement.gpus or count_usable_cores()
    worker_count = min(requested_count, len(jobs), MAX_WORKERS)
    if worker_count == 1 and not placement.gpus:
        yield from _map_sequentially(function, jobs, title)
        return
    context = multiprocessing.get_context("spawn")
    progress = context.Array("d", len(jobs), lock=False)
    unrelated_children = set(multiprocessing.active_children())
    worker_arguments = progress, context.Value("i"), _list_gpu_ids(placement.gpus)
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, worker_arguments)
    with _raise_on_sigterm(), create_progress_bar() as bar:
        bar_id = bar.add_task(title, total=len(jobs), note="")
        with _set_single_thread_variables():
            pending = {
                pool.submit(_run_job, function, job, index): index for index, job in enumerate(jobs)
            }
        try:
            while pending:
                for future in wait(pending, 0.5, FIRST_COMPLETED).done:
                    index = pending.pop(future)
                    progress[index] = 1
                    yield jobs[index], future.result()
                done_count = len(jobs) - len(pending)
                bar.update(bar_id, completed=sum(progress), note=f"{done_count}/{len(jobs)}")
        except BrokenProcessPool:
            raise TrainingError("a worker process died; run the same command to resume") from None
        finally:
            workers = set(multiprocessing.active_children()) - unrelated_children
            if pending:
                for worker in workers:
                    worker.terminate()  # Each worker writes a checkpoint before it exits.
                for worker in workers:
                    worker.join()
            pool.shutdown(cancel_futures=True)


def map_on_cluster[Job, Result](
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    title: str,
    address: str,
    module_paths: Sequence[Path] = (),
) -> Iterator[tuple[Job, Result]]:
    """Work like `map_on_processes` on Dask, after uploading `module_paths` to its workers.

    Dask reschedules the jobs of a worker that dies.
    """
    dask = plugins.import_extra("distributed", "cluster")
    with dask.Client(address, set_as_default=False) as client, create_progress_bar() as bar:
        for path in module_paths:
            client.upload_file(str(path), load=False)
        bar_id = bar.add_task(title, total=len(jobs), note="")
        futures = {client.submit(_run_exclusively, function, job, pure=False): job for job in jobs}
        for future, result in dask.as_completed(futures, with_results=True, loop=client.loop):
            bar.advance(bar_id)
            yield futures.pop(future), result


def _run_exclusively[Job, Result](function: Callable[[Job], Result], job: Job) -> Result:
    """Run one job at a time in a Dask worker, as torch's seed and thread count are per process."""
    with _job_lock:
        return function(job)
