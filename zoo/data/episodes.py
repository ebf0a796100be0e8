"""The DataModule of agents that update after every step, whose batch is a block of episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo.arrays import Array
from zoo.data.base import BaseDataModule
from zoo.data.settings import SINGLE_RANK_MESSAGE, EpisodeSettings
from zoo.errors import InputError
from zoo.seeding import Purpose
from zoo.simulation.source import build_task
from zoo.simulation.task import Task

MAX_BLOCK_EPISODES = 1_000_000
MAX_EPISODE_STEPS = 1_000_000


@dataclass(frozen=True)
class EpisodeBlock:
    """A block of episodes that the agent runs itself, in `training_step`.

    Attributes:
        task: The environment.
        numbers: [N], the indices of the block's episodes, counted from the start of training.
        total: The number of episodes in the whole budget.
        limit: The maximum number of steps in one episode.
        rng: The generator for the training episodes.
        curve_episodes: The number of evaluation episodes for a point of the learning curve.
        curve_rng: The generator for those evaluation episodes.
        report: The agent calls it with the number of steps that it ran and the curve's returns.
    """

    task: Task
    numbers: Array
    total: int
    limit: int
    rng: np.random.Generator
    curve_episodes: int
    curve_rng: np.random.Generator
    report: Callable[[int, Array], None]


class EpisodeDataModule(BaseDataModule):
    """Splits a budget of episodes into blocks. It supports only one rank.

    Args:
        task: A `Task`, or a value that `Task` accepts.
        episodes: The budget, in episodes.
        settings: The `data.*` settings. Defaults to `EpisodeSettings()`.
        seed: Seeds the training episodes and those of the learning curve.
    """

    unit = "episodes"
    settings: EpisodeSettings
    task: Task

    def __init__(
        self,
        task: Task | str,
        episodes: int,
        settings: EpisodeSettings | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(build_task(task), episodes, seed)
        self.settings = settings or EpisodeSettings()
        self.block_size = min(math.ceil(self.budget / self.settings.blocks), MAX_BLOCK_EPISODES)
        self.max_episode_steps = self.task.time_limit or self.settings.max_episode_steps
        if self.max_episode_steps > MAX_EPISODE_STEPS:
            raise InputError(
                f"max_episode_steps is {self.max_episode_steps:,}, past the limit of "
                f"{MAX_EPISODE_STEPS:,} for tabular and linear agents"
            )

    def prepare_training(self) -> None:
        if self.ranks > 1:
            raise InputError(SINGLE_RANK_MESSAGE)

    def count_batches(self) -> int:
        return math.ceil(self.budget / self.block_size)

    def _record_results(self, steps: int, returns: Array) -> None:
        self.steps += steps
        self.recent_returns = returns.tolist()

    def collect_batch(self) -> EpisodeBlock:
        start = self.used
        self.used = min(start + self.block_size, self.budget)
        return EpisodeBlock(
            task=self.task,
            numbers=np.arange(start, self.used),
            total=self.budget,
            limit=self.max_episode_steps,
            rng=self.streams[Purpose.EPISODES],
            curve_episodes=self.settings.curve_episodes,
            curve_rng=self.streams[Purpose.CURVE],
            report=self._record_results,
        )
