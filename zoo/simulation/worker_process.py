"""A forked process that steps some sub-environments, and the requests that it responds to."""

import gc
import multiprocessing
import os
import pickle
import secrets
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing import util
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from zoo.arrays import Array
from zoo.errors import TrainingError
from zoo.simulation import env_checks, random_streams
from zoo.simulation.simulator import Batch, GymnasiumSimulator
from zoo.simulation.task import Task

CLOSE_TIMEOUT_SECONDS = 3.0  # A worker that takes longer to exit is killed.
FILE_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect"})

type AuditEvent = tuple[object, ...]  # the arguments of `sys.audit`


class Shard:
    """The sub-environments of one process. `elapsed` comes from the `WorkerSimulator`."""

    def __init__(self, task: Task, size: int) -> None:
        self._simulator = GymnasiumSimulator(task, size)
        self.close = self._simulator.close

    def reset(self, env_indices: Array, seeds: Array, elapsed: Array) -> tuple[object, ...]:
        self._simulator.elapsed[env_indices] = elapsed
        observations, masks = self._simulator._reset(env_indices, seeds)
        return _stack_observations(observations), masks

    def step(self, env_indices: Array, actions: Array, elapsed: Array) -> tuple[object, ...]:
        self._simulator.elapsed[env_indices] = elapsed
        observations, *other_fields = self._simulator._step(env_indices, actions)
        return _stack_observations(observations), *other_fields


def _stack_observations(observations: Any) -> Batch:
    """Stack arrays of one shape and dtype, since pickling each costs as much as a fast step."""
    are_arrays = all(type(observation) is np.ndarray for observation in observations)
    if are_arrays and len({(array.shape, array.dtype) for array in observations}) == 1:
        return np.array(observations)
    return list(observations)


class Worker:
    """A forked process that responds to requests in order, until its pipe is closed."""

    def __init__(self, task: Task, size: int) -> None:
        self._task_name = task.name
        self.pipe, child_pipe = Pipe()
        # If a fork kept the parent's end open, the worker would never receive EOF.
        util.register_after_fork(self.pipe, Connection.close)
        self.process = multiprocessing.get_context("fork").Process(
            target=_serve_requests, args=(child_pipe, task, size, os.getpid()), daemon=True
        )
        with child_pipe:
            self.process.start()

    def send_request(self, method: str, *arguments: object) -> None:
        with suppress(ConnectionError):  # `receive_response` reports a dead worker.
            self.pipe.send_bytes(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))

    def receive_response(self) -> object:
        """Return the result of the oldest pending request, or raise its error."""
        try:
            result, error, file_events = self.pipe.recv()
        except EOFError, ConnectionError:
            self.process.join(CLOSE_TIMEOUT_SECONDS)
            raise TrainingError(
                f"a worker process of {self._task_name} died with the exit code "
                f"{self.process.exitcode}"
            ) from None
        for event in file_events:  # A run's provenance includes the files its environment reads.
            sys.audit(*event)
        if error is not None:
            raise error
        return result


def stop_workers(workers: list[Worker]) -> None:
    """Close the pipes, and kill each worker that runs for `CLOSE_TIMEOUT_SECONDS` more."""
    deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
    try:
        for worker in workers:
            worker.pipe.close()
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()


def _serve_requests(pipe: Connection, task: Task, size: int, parent_pid: int) -> None:
    """Run the main loop of a worker process."""
    _initialize_worker(parent_pid)
    recorder = _FileEventRecorder()
    with ExitStack() as exit_stack, suppress(EOFError, ConnectionError):

        def open_shard() -> None:
            shard = exit_stack.enter_context(closing(Shard(task, size)))
            handlers.update(reset=shard.reset, step=shard.step)

        handlers: dict[str, Callable[..., object]] = {
            "dry_run": lambda: _dry_run(task, recorder),
            "open": open_shard,
        }
        while True:
            method, arguments = pipe.recv()
            try:
                result = handlers[method](*arguments)
                events = recorder.pop_new_events()
                response = pickle.dumps((result, None, events), pickle.HIGHEST_PROTOCOL)
            except BaseException as error:
                response = _pickle_error_response(error, recorder.pop_new_events())
            pipe.send_bytes(response)


def _initialize_worker(parent_pid: int) -> None:
    gc.freeze()  # The worker must not finalize the garbage that it inherits from its parent.
    multiprocessing.current_process().daemon = False  # The environment may start processes.
    # The parent first ends its rollout and writes a checkpoint. Subprocesses would inherit SIG_IGN.
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda *_: None)
    signal.set_wakeup_fd(-1)
    # The parent's progress bar may have redirected both streams.
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threadpool_limits(1)
    # A draw that `check_env` missed must not be the same in every worker.
    global_generators = list(random_streams.get_global_generators().values())
    random_streams.reseed_generators(global_generators, secrets.randbits(64))
    threading.Thread(target=_exit_after_parent, args=(parent_pid,), daemon=True).start()


def _exit_after_parent(parent_pid: int) -> None:
    """Exit this process after its parent has exited, even during a step that never returns."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    time.sleep(CLOSE_TIMEOUT_SECONDS)
    os._exit(1)


class _FileEventRecorder:
    """Records Python's audit events about files."""

    def __init__(self) -> None:
        self.truncated_paths: set[str] = set()
        self._recorded_events: set[AuditEvent] = set()
        self._new_events: list[AuditEvent] = []
        sys.addaudithook(self._record_event)

    def _record_event(self, name: str, arguments: tuple[Any, ...]) -> None:
        if name in FILE_EVENTS and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            if name == "open" and arguments[2] & os.O_TRUNC and path != os.devnull:
                self.truncated_paths.add(path)
            event = (name, path, *arguments[1:])
            if event not in self._recorded_events:
                self._recorded_events.add(event)
                self._new_events.append(event)

    def pop_new_events(self) -> list[AuditEvent]:
        """Return the distinct events that no earlier call has returned."""
        events = self._new_events
        self._new_events = []
        return events


def _dry_run(task: Task, recorder: _FileEventRecorder) -> None:
    """Raise if the episodes differ in this process, or if two instances overwrite the same file."""
    is_reproduced = env_checks.reproduces_first_steps(task)
    first_paths = recorder.truncated_paths
    if first_paths:
        recorder.truncated_paths = set()
        env_checks.reproduces_first_steps(task)
        if common_paths := first_paths & recorder.truncated_paths:
            raise ValueError(f"every instance writes to {min(common_paths)}")
    if not is_reproduced:
        raise ValueError("they ran different episodes from the same seeds")


class _PicklableError:
    """Unpickles as `error` without calling its constructor, whose arguments are unknown."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[object, ...]:
        error_class = type(self.error)
        return error_class.__new__, (error_class, *self.error.args), vars(self.error)


def _pickle_error_response(error: BaseException, file_events: list[AuditEvent]) -> bytes:
    """Pickle `error` with its traceback as a note, or a `RuntimeError` if it cannot be restored."""
    note = "In a worker process:\n" + "".join(traceback.format_exception(error))
    fallback_error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    fallback_error.add_note(note)
    for candidate in error, _PicklableError(error):
        with suppress(Exception):
            response = pickle.dumps((None, candidate, file_events))
            if str(pickle.loads(response)[1]) == str(error):
                return response
    return pickle.dumps((None, fallback_error, file_events))
