"""The DataModule of an offline dataset. A batch is a block of updates; no environment is made."""

import math

import numpy as np

from zoo.arrays import Array
from zoo.data.base import BaseDataModule
from zoo.data.buffer import ReplayBuffer
from zoo.data.replay import NORMALIZER_SAMPLE_SIZE, ReplayBlock
from zoo.data.settings import LogSettings
from zoo.datasets.arrays import DatasetArrays
from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.policy.base import Policy
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource

UPDATES_PER_BLOCK = 128


class LogDataModule(BaseDataModule):
    """Trains on the episodes of an offline dataset, except those held out for an estimate.

    Args:
        task: An `OfflineDataset`, or the path of one.
        steps: The budget, in updates.
        settings: The `data.*` settings. Defaults to `LogSettings()`.
        seed: Seeds the choice of held-out episodes, and the minibatches.
    """

    settings: LogSettings
    task: OfflineDataset

    def __init__(
        self, task: DataSource | str, steps: int, settings: LogSettings | None = None, seed: int = 0
    ) -> None:
        super().__init__(task, steps, seed)
        if not self.task.is_dataset:
            raise InputError(f"a LogDataModule needs a log, but {self.task.name} is an environment")
        self.settings = settings or LogSettings()

    def prepare_training(self) -> None:
        dataset = self.task.log
        policy = self.agent.policy
        fraction = self.settings.get_held_out_fraction(dataset.episodes)
        # A policy that was trained on a dataset keeps its split, so held-out episodes stay unseen.
        split = policy.origin.get("trained_on", {"held_out": fraction, "seed": self.seed})
        fraction = min(fraction, split["held_out"])
        is_held_out = dataset.select_held_out(fraction, split["seed"])
        if is_held_out.all():
            raise InputError(f"every episode of {self.task.name} is held out; lower data.held_out")
        training_set = dataset.select(~is_held_out)
        self.buffer = ReplayBuffer(self.task, policy, 1, len(training_set.rewards))
        memory = compute_memory(training_set, policy)
        self.buffer.load_dataset(training_set, policy, memory, self.agent.ends_at_truncation)
        policy.origin["trained_on"] = {
            "digest": dataset.digest,
            "samples": dataset.sample_hashes(),
            "held_out": fraction,
            "seed": split["seed"],
        }

    def count_batches(self) -> int:
        return math.ceil(self.budget / UPDATES_PER_BLOCK)

    def collect_batch(self) -> ReplayBlock:
        progress = self.progress
        rng = self.streams[Purpose.UPDATES]
        updates = min(UPDATES_PER_BLOCK, self.budget - self.used)
        self.used += updates
        self.steps = self.used
        sample = self.buffer.sample(NORMALIZER_SAMPLE_SIZE, 1, 1.0, rng)
        return ReplayBlock(
            observations=sample.observations,
            memory=sample.memory,
            buffer=self.buffer,
            updates=updates,
            n_step=1,  # the dataset's later actions are not the policy's
            epsilon=0.0,
            progress=progress,
            last=self.finished,
            rng=rng,
        )


def compute_memory(dataset: DatasetArrays, policy: Policy) -> Array:
    """Compute the memory that `policy` would have before each step, of shape [N, memory_size]."""
    memory = np.zeros((len(dataset.rewards), policy.memory_size), np.float32)
    rows = dataset.starts[:-1]
    end_rows = dataset.starts[1:]
    current_memory = policy.initial_memory(len(rows))
    while policy.memory_size and len(rows):
        memory[rows] = current_memory
        continues = rows + 1 < end_rows
        current_memory = policy.remember(current_memory, dataset.rewards[rows])[continues]
        rows = rows[continues] + 1
        end_rows = end_rows[continues]
    return memory
