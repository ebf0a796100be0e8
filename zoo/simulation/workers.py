"""Distributes the sub-environments of a slow environment over this process and forked workers.

A fork needs no second import of the user's script, starts in milliseconds, and inherits the task
unchanged, with its registered ids and its unpicklable closures. It does not see what this process
changes afterwards.
"""

import logging
import multiprocessing
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from multiprocessing import util
from typing import Any

import numpy as np

from zoo.arrays import Array
from zoo.cores import count_default_cores
from zoo.simulation import env_checks
from zoo.simulation.shared import find_open_resource
from zoo.simulation.simulator import Batch, GymnasiumSimulator, Simulator, TimeStep, select_rows
from zoo.simulation.task import Task
from zoo.simulation.worker_process import Shard, Worker, stop_workers

_log_once = cache(logging.getLogger(__name__).info)

# A process needs this much work in each step, net of sending its observations, to be a speedup.
MIN_SECONDS_PER_PROCESS = 4e-4
SEND_SECONDS_PER_BYTE = 2e-9
NOT_REQUESTED_REASON = (
    "your own code may run between its steps; if that changes nothing that the environment reads, "
    "set threads to step it in several processes"
)


class _NeedsSingleProcessError(Exception):
    """The environment must stay in one process. The message gives the reason."""


def build_parallel_simulator(task: Task, size: int, threads: int | None) -> Simulator:
    """Build a simulator on as many processes as speed it up without changing its episodes.

    Args:
        task: The task to simulate.
        size: The number of sub-environments.
        threads: The maximum number of processes. None starts no workers, for a caller that may run
            a user's code between steps.

    Returns:
        A `WorkerSimulator`, or a `GymnasiumSimulator` for one process.
    """
    capabilities = task.capabilities
    send_seconds = capabilities.observation_bytes * SEND_SECONDS_PER_BYTE
    saved_seconds = size * (capabilities.step_seconds - send_seconds)
    useful_count = int(saved_seconds / MIN_SECONDS_PER_PROCESS)
    process_count = min(threads or count_default_cores(), size, useful_count)
    # Forking is safe only on Linux, and a daemon process cannot have children.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if process_count > 1 and can_fork and not task.is_single_instance:
        if threads and not capabilities.single_process_reason:
            try:
                return WorkerSimulator(task, size, process_count)
            except _NeedsSingleProcessError as error:
                capabilities.single_process_reason = str(error)
        reason = capabilities.single_process_reason or NOT_REQUESTED_REASON
        _log_once(f"{task.name} steps on one core, since {reason}")
    return GymnasiumSimulator(task, size)


class WorkerSimulator(Simulator):
    """Runs each sub-environment in process `env_index % process_count`. This one is process 0.

    Action noise and the failure rule are applied in this process, as for any simulator.
    """

    def __init__(self, task: Task, size: int, process_count: int) -> None:
        super().__init__(task, size)
        self._process_count = process_count
        if resource := find_open_resource(task):
            raise _NeedsSingleProcessError(f"its instances share an open {resource}")
        self._workers: list[Worker] = []
        shard_sizes = [len(range(rank, size, process_count)) for rank in range(process_count)]
        with ExitStack() as exit_stack:
            exit_stack.callback(stop_workers, self._workers)
            try:
                for shard_size in shard_sizes[1:]:
                    self._workers.append(Worker(task, shard_size))
                self._check_workers()
                for worker in self._workers:
                    worker.send_request("open")
                self._local_shard = exit_stack.enter_context(closing(Shard(task, shard_sizes[0])))
                for worker in self._workers:
                    worker.receive_response()
            except Exception as error:  # An error of the environment recurs in a single process.
                raise _NeedsSingleProcessError(f"a dry run with workers failed: {error}") from error
            # At exit this runs before multiprocessing waits for its children, and never in a fork.
            self._finalizer = util.Finalize(self, exit_stack.pop_all().close, exitpriority=10)

    def _check_workers(self) -> None:
        """Have the workers repeat the first steps of `check_env`, while other episodes run here.

        This detects a library that is not fork-safe, and instances that interfere with each other.
        """
        deadline = time.monotonic() + 10 + 10 * self.task.capabilities.check_seconds
        with closing(env_checks.iter_new_instance_steps(self.task, env_checks.OTHER_SEED)) as steps:
            next(steps)
            for worker in self._workers:
                worker.send_request("dry_run")
            for worker in self._workers:
                while not worker.pipe.poll():
                    next(steps)
                    if time.monotonic() > deadline:
                        raise TimeoutError("a worker did not respond")
                worker.receive_response()

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Batch, Array | None]:
        observations, masks = self._call_shards("reset", env_indices, seeds)
        return observations, masks

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        return TimeStep(*self._call_shards("step", env_indices, actions))

    def _call_shards(self, method: str, env_indices: Array, values: Array) -> list[Any]:
        """Call `method` of each shard on its rows of `values`, and merge the results by field."""
        shard_indices, ranks = np.divmod(env_indices, self._process_count)
        rows_by_rank = [(ranks == rank).nonzero()[0] for rank in range(self._process_count)]
        local_arguments, *worker_arguments = (
            (shard_indices[rows], values[rows], self.elapsed[env_indices[rows]])
            for rows in rows_by_rank
        )
        try:
            busy_workers = []
            for worker, arguments in zip(self._workers, worker_arguments, strict=True):
                if len(arguments[0]):
                    worker.send_request(method, *arguments)
                    busy_workers.append(worker)
            results = []
            if len(rows_by_rank[0]):
                results.append(getattr(self._local_shard, method)(*local_arguments))
            results += [worker.receive_response() for worker in busy_workers]
        except BaseException:  # Unread responses would corrupt every later step.
            self.close()
            raise
        fields = map(_concatenate_batches, zip(*results, strict=True))
        return select_rows(np.concatenate(rows_by_rank).argsort(), *fields)

    def close(self) -> None:
        self._finalizer()


def _concatenate_batches(batches: Sequence[Any]) -> Batch | None:
    are_arrays = all(isinstance(batch, np.ndarray) for batch in batches)
    if are_arrays and len({(batch.shape[1:], batch.dtype) for batch in batches}) == 1:
        return np.concatenate(batches)
    return None if batches[0] is None else [entry for batch in batches for entry in batch]
