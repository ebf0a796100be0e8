"""The base class of the DataModules: a budget, per-rank generators, and restorable state."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import psutil
import torch
from lightning import LightningDataModule
from lightning_utilities.core.apply_func import apply_to_collection

from zoo.data.collector import Snapshot
from zoo.data.interface import AgentLike
from zoo.data.settings import MAX_BUDGETS, DataSettings
from zoo.distributed import all_gather
from zoo.errors import InputError
from zoo.seeding import Purpose, create_generator
from zoo.simulation.source import DataSource, build_source


def check_memory(description: str, required_bytes: int, setting: str) -> None:
    """Raise an `InputError` that names `setting` if `required_bytes` exceeds physical memory."""
    total_bytes = psutil.virtual_memory().total
    if required_bytes > total_bytes:
        raise InputError(
            f"{description} needs {required_bytes / 2**30:,.1f} GiB, but this machine has "
            f"{total_bytes / 2**30:,.1f} GiB of memory; lower {setting}"
        )


class BaseDataModule(LightningDataModule, ABC):
    """Provides training as one epoch, whose batches the agent's current policy collects on demand.

    A subclass sets `settings`, and defines `prepare_training`, `count_batches` and `collect_batch`.

    Args:
        task: The environment or offline dataset, or its name.
        budget: The length of training over all ranks, in `unit`.
        seed: Seeds the generators in `streams`.

    Attributes:
        unit: The unit of `budget`, "steps" or "episodes".
        threads: The maximum number of cores that step environments, as in `build_simulator`.
        used: The amount of `budget` that all ranks have consumed.
        steps: The number of steps so far, which is the x axis of the learning curve.
        recent_returns: The episode returns behind the latest point of the learning curve.
        streams: This rank's random number generator for each purpose.
    """

    unit = "steps"
    settings: DataSettings
    threads: int | None = 1

    def __init__(self, task: DataSource | str, budget: int, seed: int) -> None:
        super().__init__()
        max_budget = MAX_BUDGETS[self.unit]
        if not 1 <= budget <= max_budget:
            raise InputError(f"{self.unit} must be from 1 to {max_budget:,}, not {budget}")
        self.task = build_source(task)
        self.budget = int(budget)
        self.seed = seed
        self.used = 0
        self.steps = 0
        self.recent_returns: list[float] = []
        self.streams: dict[Purpose, np.random.Generator] = {}

    @property
    def agent(self) -> AgentLike:
        """The agent that the Trainer is running."""
        assert self.trainer is not None
        return cast(AgentLike, self.trainer.lightning_module)

    @property
    def ranks(self) -> int:
        """The number of ranks."""
        return self.trainer.world_size if self.trainer else 1

    @property
    def rank(self) -> int:
        """The global rank of this process."""
        return self.trainer.global_rank if self.trainer else 0

    @property
    def device(self) -> torch.device:
        """The device on which this rank trains."""
        assert self.trainer is not None
        return self.trainer.strategy.root_device

    @property
    def progress(self) -> float:
        """The fraction of the budget that has been consumed."""
        return self.used / self.budget

    @property
    def finished(self) -> bool:
        """Whether the whole budget has been consumed."""
        return self.used >= self.budget

    def setup(self, stage: str) -> None:
        if stage != "fit" or self.streams:
            return
        agent_name = type(self.agent).__name__
        expected_class = self.agent.settings.get_data_settings(agent_name, self.task).data_class
        if self.settings.data_class != expected_class:
            raise InputError(
                f"{agent_name} trains on a {expected_class}, not on a {self.settings.data_class}"
            )
        purposes = Purpose.EPISODES, Purpose.ACTIONS, Purpose.UPDATES, Purpose.CURVE
        self.streams = {
            purpose: create_generator(self.seed, purpose, self.rank) for purpose in purposes
        }
        self.prepare_training()

    @abstractmethod
    def prepare_training(self) -> None:
        """Create the environments or the buffer. Called once, with `agent` and `streams` set."""

    @abstractmethod
    def count_batches(self) -> int:
        """Return the number of batches in the whole budget."""

    @abstractmethod
    def collect_batch(self) -> object:
        """Collect the next batch and advance `used`.

        Returns:
            The batch that the agent's `training_step` receives.
        """

    def collect_update_batch(self) -> object:
        """Collect the next batch on which the agent makes at least one update."""
        return self.collect_batch()

    def restart_episodes(self) -> None:
        """Discard the unfinished episodes, after the policy has been replaced."""

    def close(self) -> None:
        """Close the environments."""

    def teardown(self, stage: str) -> None:
        # If budget remains, another call of `fit` may continue with the same environments.
        if stage == "fit" and self.finished:
            self.close()

    def on_exception(self, exception: BaseException) -> None:
        self.close()

    def train_dataloader(self) -> Iterable[object]:
        return self.agent.get_search_loader(self.collect_update_batch) or _TrainingLoader(self)

    def val_dataloader(self) -> Iterable[object]:
        """Delegate to the agent, which runs the validation episodes on `self.task` itself."""
        return self.agent.val_dataloader()

    def test_dataloader(self) -> Iterable[object]:
        return self.agent.test_dataloader()

    def transfer_batch_to_device[Batch](
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        """Return `batch` unchanged, since an agent moves the arrays that it needs, once."""
        return batch

    def create_snapshot(self) -> Snapshot:
        """Capture this rank's state. A subclass adds its own entries.

        Returns:
            A nested mapping of Python values and NumPy arrays, which `restore_snapshot` accepts.
        """
        return {
            "used": self.used,
            "steps": self.steps,
            "recent": self.recent_returns,
            "rng": [generator.bit_generator.state for generator in self.streams.values()],
        }

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        """Restore this rank's state.

        Args:
            snapshot: A result of `create_snapshot`.
        """
        self.used = snapshot["used"]
        self.steps = snapshot["steps"]
        self.recent_returns = snapshot["recent"]
        for generator, state in zip(self.streams.values(), snapshot["rng"], strict=True):
            generator.bit_generator.state = state

    def get_rank_state(self) -> Snapshot:
        """Return the snapshot with its arrays as tensors, since `torch.load` rejects NumPy's."""
        return dict(apply_to_collection(self.create_snapshot(), np.ndarray, torch.from_numpy))

    def load_rank_state(self, state: Snapshot) -> None:
        """Restore a result of `get_rank_state`."""
        snapshot = apply_to_collection(state, torch.Tensor, lambda tensor: tensor.cpu().numpy())
        self.restore_snapshot(snapshot)

    def state_dict(self) -> dict[str, list[Snapshot]]:
        return {"ranks": all_gather(self.get_rank_state())}

    def load_state_dict(self, state_dict: dict[str, list[Snapshot]]) -> None:
        rank_states = state_dict["ranks"]
        if len(rank_states) != self.ranks:
            raise InputError(
                f"the checkpoint was saved by {len(rank_states)} ranks, "
                f"but this run has {self.ranks}"
            )
        self.load_rank_state(rank_states[self.rank])


class _TrainingLoader:
    """Yields a DataModule's batches.

    It defines `__len__` because Lightning otherwise prefetches a batch, whose policy would be one
    update old.
    """

    def __init__(self, datamodule: BaseDataModule) -> None:
        self.datamodule = datamodule

    def __len__(self) -> int:
        return self.datamodule.count_batches()

    def __iter__(self) -> Iterator[object]:
        datamodule = self.datamodule
        assert datamodule.trainer is not None
        while not datamodule.finished:
            batch = datamodule.collect_batch()
            datamodule.trainer.should_stop |= datamodule.finished
            yield batch
        datamodule.trainer.should_stop = True
