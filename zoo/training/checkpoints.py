"""Checkpoints from which a run resumes exactly, written atomically at intervals and on a signal."""

import logging
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from zoo import files
from zoo.agents.base import Agent
from zoo.agents.checkpoints import FORMAT, check_intact
from zoo.data.base import BaseDataModule
from zoo.distributed import all_gather, gather_rows
from zoo.errors import InputError, TrainingError
from zoo.policy.store import read_manifest
from zoo.seeding import Purpose, create_generator
from zoo.training.assemble import Curve
from zoo.training.run_directory import RunDirectory
from zoo.training.signals import KILL_SIGNAL, Interrupted, Signals
from zoo.training.spec import RunSpec

MAX_CHECKPOINTS = 2  # so that all ranks have one in common after a crash between their writes
DATA_KEY = "DataModule"

logger = logging.getLogger(__name__)


class Checkpoints(Callback):
    """Saves and restores a run. Each rank has its own files, so nodes need not share a disk.

    The files have Lightning's keys, so an agent's `load_from_checkpoint` reads them too.
    """

    def __init__(
        self,
        directory: RunDirectory,
        spec: RunSpec,
        data: BaseDataModule,
        curve: Curve,
        signals: Signals,
    ) -> None:
        self.directory = directory
        self.spec = spec
        self.data = data
        self.curve = curve
        self.signals = signals

    def _get_path(self, used: int) -> Path:
        return self.directory.checkpoints / f"{used}.rank-{self.data.rank}.pt"

    @property
    def final_path(self) -> Path:
        suffix = f".rank-{self.data.rank}" if self.data.rank else ""
        return self.directory.path / f"checkpoint{suffix}.pt"

    def _list_saved_steps(self) -> list[int]:
        """Return the used budget of each of this rank's checkpoints, in ascending order."""
        paths = self.directory.checkpoints.glob(f"*.rank-{self.data.rank}.pt")
        return sorted(int(path.name.partition(".")[0]) for path in paths)

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        # A user's agent may draw from torch's global generator.
        rng = create_generator(self.spec.seed, Purpose.TORCH, self.data.rank)
        torch.manual_seed(int(rng.integers(2**63)))
        if common_steps := set.intersection(*all_gather(set(self._list_saved_steps()))):
            self._load_checkpoint(
                self._get_path(max(common_steps)), trainer, "the previous checkpoint"
            )
        elif all(all_gather(self.final_path.exists())):
            self._load_checkpoint(self.final_path, trainer, "the policy alone")
        elif all(all_gather(self.directory.finished)):
            self._load_policy(agent)
        self._reset_interval()
        self.signals.install_handlers()
        if launcher := trainer.strategy.launcher:
            self.signals.before_forced_exit = lambda: launcher.kill(KILL_SIGNAL)

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        settings = self.spec.checkpoint
        is_due = time.monotonic() - self.last_save_time >= settings.every_seconds
        if (interval := settings.every_steps) is not None:
            is_due |= self.data.used // interval > self.last_save_step // interval
        due_flags, signal_numbers = zip(*gather_rows([[is_due, self.signals.number]]), strict=True)
        if any(signal_numbers) or (any(due_flags) and not self.data.finished):
            self._save_checkpoint(trainer)
        if any(signal_numbers):
            raise Interrupted(int(max(signal_numbers)))

    def on_train_end(self, trainer: Trainer, agent: LightningModule) -> None:
        if not self.data.finished and self.data.used > self.last_save_step:
            self._save_checkpoint(trainer)
        # Lightning destroys the process group after this hook.
        self.final_state = self._build_state(trainer)

    def _reset_interval(self) -> None:
        self.last_save_time = time.monotonic()
        self.last_save_step = self.data.used

    def _save_checkpoint(self, trainer: Trainer) -> None:
        error_message = ""
        try:
            save_state(self._build_state(trainer), self._get_path(self.data.used))
        except TrainingError as error:
            error_message = str(error)
        if error_messages := [message for message in all_gather(error_message) if message]:
            raise TrainingError(f"{error_messages[0]}; the earlier checkpoints are intact")
        earlier_steps = [used for used in self._list_saved_steps() if used <= self.data.used]
        for used in earlier_steps[:-MAX_CHECKPOINTS]:
            self._get_path(used).unlink()
        self._reset_interval()

    def _build_state(self, trainer: Trainer) -> dict[str, Any]:
        agent = trainer.lightning_module
        state = {
            "zoo_format": FORMAT,
            "pytorch-lightning_version": lightning.__version__,
            "hyper_parameters": dict(agent.hparams),
            "state_dict": agent.state_dict(),
            "optimizer_states": [optimizer.state_dict() for optimizer in trainer.optimizers],
            "lr_schedulers": [
                config.scheduler.state_dict() for config in trainer.lr_scheduler_configs
            ],
            "callbacks": {
                key: callback.state_dict()
                for key, callback in _get_resumable_callbacks(trainer).items()
            },
            "world_size": self.data.ranks,
            DATA_KEY: {"ranks": [self.data.get_rank_state()]},
            "curve": self.curve.points,
            "rng": torch.get_rng_state(),
            "cuda_rng": torch.cuda.get_rng_state() if agent.on_gpu else None,
        }
        agent.on_save_checkpoint(state)
        return state

    def _load_checkpoint(self, path: Path, trainer: Trainer, fallback: str) -> None:
        check_intact(path, f"; delete it to continue from {fallback}")
        state = torch.load(path, "cpu", weights_only=True)
        agent = trainer.lightning_module
        if "zoo_format" not in state:
            state = _upgrade_format_1(state)
        if state["world_size"] != self.data.ranks:
            raise InputError(
                f"{path} was written by {state['world_size']} ranks, not {self.data.ranks}"
            )
        agent.on_load_checkpoint(state)
        agent.load_state_dict(state["state_dict"])
        for optimizer, saved_state in zip(
            trainer.optimizers, state["optimizer_states"], strict=True
        ):
            optimizer.load_state_dict(saved_state)
        for config, saved_state in zip(
            trainer.lr_scheduler_configs, state["lr_schedulers"], strict=True
        ):
            config.scheduler.load_state_dict(saved_state)
        for key, callback in _get_resumable_callbacks(trainer).items():
            if saved_state := state["callbacks"].get(key):
                callback.load_state_dict(saved_state)
        self.data.load_rank_state(state[DATA_KEY]["ranks"][0])
        self.curve.points = state["curve"]
        torch.set_rng_state(state["rng"])
        if agent.on_gpu and state["cuda_rng"] is not None:
            torch.cuda.set_rng_state(state["cuda_rng"])

    def _load_policy(self, agent: Agent) -> None:
        """Resume a finished run that has no checkpoint from its stored policy."""
        logger.info("%s has no checkpoint, so only its policy is restored", self.directory.path)
        self.data.used = read_manifest(self.directory.path)["origin"][self.data.unit]
        self.data.used -= self.data.used % getattr(self.data, "width", 1)
        self.data.steps = self.directory.read_record()["steps"]
        self.curve.points = self.directory.read_curve()
        agent.start_from(self.spec.load_policy(self.directory.path), self.data.progress)
        self.data.restart_episodes()


def save_state(state: dict[str, Any], path: Path) -> None:
    try:
        with files.open_atomic(path) as stream:
            torch.save(state, stream)
    except (OSError, RuntimeError) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, OSError):  # torch wraps the OSError
            cause = cause.__context__
        reason = cause.strerror if isinstance(cause, OSError) else error
        raise TrainingError(f"cannot write {path}: {reason}") from error


def _get_resumable_callbacks(trainer: Trainer) -> dict[str, Callback]:
    """Return the callbacks by state key, without the timer: `max_time` restarts in each call."""
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    return {
        callback.state_key: callback for callback in callbacks if not isinstance(callback, Timer)
    }


def _upgrade_format_1(old_state: dict[str, Any]) -> dict[str, Any]:
    """Give a checkpoint of format 1 Lightning's keys. The agent migrates their values."""
    return {
        "state_dict": old_state["agent"],
        "optimizer_states": [old_state["optimiser"]],
        "lr_schedulers": [],
        "callbacks": {},
        "world_size": old_state["ranks"],
        DATA_KEY: {"ranks": [old_state["data"]]},
        "curve": old_state["curve"],
        "rng": torch.get_rng_state(),
        "cuda_rng": None,
    }
