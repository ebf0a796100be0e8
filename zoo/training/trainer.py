"""Configures Lightning's Trainer for a run."""

import inspect
import logging
import os
import tempfile
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import DDPStrategy

from zoo.errors import InputError, build_unknown_error
from zoo.internals.learning import disable_auto_resume
from zoo.training.spec import RunSpec

RENDEZVOUS_VARIABLE = "ZOO_RENDEZVOUS_FILE"


def find_loopback_interface() -> str:
    """Return the name of the network interface that has the address 127.0.0.1."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == "127.0.0.1" for address in addresses):
            return name
    raise InputError("several ranks on one machine need a network interface with 127.0.0.1")


class LocalDDP(DDPStrategy):
    """DDP on one machine, with a file rendezvous and loopback sockets, so no port is exposed."""

    def __init__(self) -> None:
        super().__init__(cluster_environment=LightningEnvironment(), forward_sync_buffers=False)
        self._original_variables = set(os.environ)
        if "LOCAL_RANK" not in os.environ:
            os.environ[RENDEZVOUS_VARIABLE] = str(
                Path(tempfile.gettempdir(), f"zoo-{uuid.uuid4().hex}")
            )
        for library in "GLOO", "NCCL":
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", find_loopback_interface())

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group(
                self._get_process_group_backend(),
                init_method=Path(os.environ[RENDEZVOUS_VARIABLE]).as_uri(),
                rank=self.global_rank,
                world_size=self.world_size,
            )
        super().setup_distributed()

    def teardown(self) -> None:
        """Restore the process's state, so that it can train again with any number of ranks."""
        super().teardown()
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        if self.is_global_zero:
            Path(os.environ[RENDEZVOUS_VARIABLE]).unlink(missing_ok=True)
            for name in os.environ.keys() - self._original_variables:
                del os.environ[name]


def build_trainer(spec: RunSpec, is_large_network: bool, callbacks: Sequence[Callback]) -> Trainer:
    """Build the Trainer from `spec.trainer`. CUDA is the default for a large or distributed run."""
    options: dict[str, Any] = {
        "max_epochs": 1,
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        **spec.trainer,
    }
    parameters = inspect.signature(Trainer).parameters
    for key in options.keys() - parameters.keys():
        raise build_unknown_error(
            "key", f"trainer.{key}", (f"trainer.{name}" for name in parameters)
        )
    if options.get("accelerator", "auto") == "auto":
        prefers_gpu = is_large_network or spec.distributed
        options["accelerator"] = "cuda" if prefers_gpu and torch.cuda.is_available() else "cpu"
    if options["accelerator"] in ("cuda", "gpu"):
        options.setdefault("deterministic", "warn")  # or convolutions differ from run to run
    has_external_launcher = any(
        name in os.environ for name in ("TORCHELASTIC_RUN_ID", "SLURM_STEP_ID")
    )
    if not spec.distributed:
        options.setdefault("plugins", [LightningEnvironment()])  # even inside a SLURM job
    elif options.get("strategy", "ddp") not in ("ddp", "auto"):
        raise InputError(f"agents train on several ranks with ddp, not {options['strategy']}")
    elif has_external_launcher or options.get("num_nodes", 1) > 1:
        options["strategy"] = DDPStrategy(forward_sync_buffers=False)
    else:
        options["strategy"] = LocalDDP()
    options["callbacks"] = [*options.get("callbacks", ()), *callbacks]
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {' '.join(str(error).split())}") from error
    disable_auto_resume(trainer)  # a run resumes only from its own directory
    return trainer


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Suppress Lightning's advice on data loaders and devices, which no agent needs."""
    loggers = [logging.getLogger(f"lightning.{package}") for package in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
