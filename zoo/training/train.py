"""Trains one run in its directory."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import torch
from lightning.pytorch.callbacks import LambdaCallback
from threadpoolctl import ThreadpoolController

from zoo import plugins
from zoo.agents.callback import has_stopped_early
from zoo.errors import TrainingError
from zoo.policy.base import Policy
from zoo.policy.store import save_policy
from zoo.simulation.user_code import can_run_user_code
from zoo.training.assemble import Curve, assemble_run, is_large
from zoo.training.checkpoints import Checkpoints, save_state
from zoo.training.run_directory import SPLIT_KEY, RunDirectory, is_first_rank, to_json
from zoo.training.signals import Interrupted, Signals
from zoo.training.spec import RunSpec
from zoo.training.trainer import LocalDDP, build_trainer, silence_lightning

# Called after each batch with the fraction of the budget that is used, and the curve so far.
type ProgressCallback = Callable[[float, list[dict[str, float]]], None]


def train_run(
    spec: RunSpec,
    out: Path,
    cores: int = 1,
    on_progress: ProgressCallback | None = None,
    annotate: Callable[[Policy], Mapping[str, object]] | None = None,
    extendable: bool = False,
) -> None:
    """Train or resume a run. The policy is written only when the run finishes.

    Args:
        spec: The run's settings.
        out: The run's directory.
        cores: The number of cores that the run may use.
        on_progress: Called after each batch.
        annotate: Returns further entries of run.json for the trained policy.
        extendable: Whether to keep the final checkpoint, from which a larger budget continues.
    """
    directory = RunDirectory(out)
    start_time = time.monotonic()
    with silence_lightning(), _preserve_process_state(), Signals() as signals:
        _set_thread_count(1)
        agent, data = assemble_run(spec)
        data.threads = _select_threads(spec, 1 if spec.distributed else cores)
        is_large_network = is_large(agent)
        if is_large_network and not spec.distributed:
            _set_thread_count(cores)
        curve = Curve(data)
        checkpoints = Checkpoints(directory, spec, data, curve, signals)
        callbacks = [curve, checkpoints]
        if on_progress:
            callbacks.append(
                LambdaCallback(
                    on_train_batch_end=lambda *_: on_progress(data.progress, curve.points)
                )
            )
        trainer = build_trainer(spec, is_large_network, callbacks)
        if batch_limit := int(spec.trainer.get("fast_dev_run") or 0):
            # The schedules shrink with the budget, so that updates and the last batch's code run.
            data.budget = min(
                data.budget, math.ceil(data.budget * batch_limit / data.count_batches())
            )

        with directory.lock_for_run(spec) if is_first_rank(spec) else nullcontext(), closing(data):
            try:
                trainer.fit(agent, datamodule=data)
            except Interrupted:
                if isinstance(trainer.strategy, LocalDDP) and not is_first_rank(spec):
                    raise SystemExit(0) from None  # or Lightning kills the first rank as it exits
                raise
            if not (data.finished or batch_limit or has_stopped_early(trainer)):
                raise TrainingError(
                    f"the trainer stopped at {data.used:,} of {data.budget:,} {data.unit}; "
                    "the same command continues from there"
                )
            if extendable:
                save_state(checkpoints.final_state, checkpoints.final_path)
            if trainer.is_global_zero:
                split = {
                    key: value for key, value in agent.policy.origin.items() if key == SPLIT_KEY
                }
                agent.policy.origin = to_json(spec.describe() | split)
                annotations = {**agent.findings, **(annotate(agent.policy) if annotate else {})}
                seconds = round(time.monotonic() - start_time, 2)
                directory.write_results(
                    curve.points, {"seconds": seconds, "steps": data.steps, **annotations}
                )
                save_policy(agent.policy, out, spec.half_weights)


def _select_threads(spec: RunSpec, cores: int) -> int | None:
    """Return the DataModule's `threads`. It is None, for no workers, if a user's code may run."""
    if spec.threads or cores == 1:
        return spec.threads or 1
    has_hooks = any(spec.trainer.get(key) for key in ("callbacks", "logger", "plugins", "profiler"))
    module = plugins.get_import_path(spec.agent_class).partition(":")[0]
    if has_hooks or can_run_user_code(module, spec.agent.model_dump(mode="json")):
        return None
    return cores


@cache
def _get_thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _set_thread_count(thread_count: int) -> None:
    torch.set_num_threads(thread_count)
    _get_thread_pools().limit(limits=thread_count)


@contextmanager
def _preserve_process_state() -> Iterator[None]:
    """Restore the thread counts, torch's generator and its deterministic mode on exit."""
    thread_count = torch.get_num_threads()
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with _get_thread_pools().limit(limits=1), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(thread_count)
        if was_deterministic != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warn_only)
