"""The DataModule of agents that differentiate through the environment."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.data.base import BaseDataModule
from zoo.data.gradient_check import check_gradients
from zoo.data.interface import get_observation_coder
from zoo.data.settings import DifferentiableSettings
from zoo.distributed import concatenate_ranks, sum_over_ranks
from zoo.errors import InputError, TrainingError
from zoo.policy.tensor_coding import TensorCoder
from zoo.seeding import Purpose
from zoo.simulation.source import build_task
from zoo.simulation.task import Task
from zoo.simulation.tensor_simulator import TensorSimulator
from zoo.tensors import to_precise

MAX_EPISODE_STEPS = 10_000  # the memory of a batch's graph grows with each step

# Maps encoded observations [E, ...] and the memory [E, memory_size] to outputs [E, action_size].
type ActionFunction = Callable[[Tensor, Tensor], Tensor]


class Trajectories(NamedTuple):
    """One whole episode of each of E sub-environments, the longest of which has T steps.

    Attributes:
        observations: [T, E, ...], encoded, before each step.
        memory: [T, E, memory_size], before each step.
        outputs: [T, E, action_size], before they are clipped to the Box.
        rewards: [T, E], which are 0 after an episode's end.
        is_running: [T, E], true at the steps of the episode.
    """

    observations: Tensor
    memory: Tensor
    outputs: Tensor
    rewards: Tensor
    is_running: Tensor

    @property
    def returns(self) -> Tensor:
        """[E], the undiscounted returns."""
        return to_precise(self.rewards).sum(0)


@dataclass(frozen=True)
class DifferentiableBatch:
    """A batch of episodes that the agent runs itself, so that their graph leads to its weights.

    Attributes:
        run: Runs the episodes with an `ActionFunction`. Each call has the same random seed.
        progress: The fraction of the budget that was consumed before this batch.
        last: Whether this is the last batch of training.
        rng: The generator for the update's random draws.
    """

    run: Callable[[ActionFunction], Trajectories]
    progress: float
    last: bool
    rng: np.random.Generator


class DifferentiableDataModule(BaseDataModule):
    """Provides batches of `settings.num_envs` whole episodes on each rank.

    Args:
        task: A tensor environment, or a bundled environment that has a tensor form.
        episodes: The budget of all ranks, rounded down to whole batches.
        settings: The `data.*` settings. Defaults to `DifferentiableSettings()`.
        seed: Seeds the episodes.
    """

    unit = "episodes"
    settings: DifferentiableSettings
    task: Task

    def __init__(
        self,
        task: Task | str,
        episodes: int,
        settings: DifferentiableSettings | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(build_task(task), episodes, seed)
        self.settings = settings or DifferentiableSettings()

    @property
    def width(self) -> int:
        """The number of episodes in a batch, over all ranks."""
        return self.simulator.size * self.ranks

    def prepare_training(self) -> None:
        policy = self.agent.policy
        self.simulator = TensorSimulator(self.task.tensor_form, self.settings.num_envs, self.device)
        self.coder = TensorCoder(get_observation_coder(policy), policy.decode, self.device)
        self.budget = max(self.budget // self.width, 1) * self.width
        check_gradients(self.run_episodes, policy.decode.size, self.task.name)

    def close(self) -> None:
        if hasattr(self, "simulator"):
            self.simulator.close()

    def count_batches(self) -> int:
        return math.ceil(self.budget / self.width)

    def collect_batch(self) -> DifferentiableBatch:
        seed = int(self.streams[Purpose.EPISODES].integers(2**32))
        progress = self.progress
        self.used += self.width

        def run_and_record(compute_outputs: ActionFunction) -> Trajectories:
            trajectories = self.run_episodes(compute_outputs, seed)
            self.steps += int(sum_over_ranks(trajectories.is_running.sum()))
            self.recent_returns = concatenate_ranks(trajectories.returns.detach()).tolist()
            if not np.isfinite(self.recent_returns).all():
                raise TrainingError(f"{self.task.name} gave a NaN or infinite reward")
            return trajectories

        return DifferentiableBatch(
            run_and_record, progress, self.finished, self.streams[Purpose.UPDATES]
        )

    def run_episodes(self, compute_outputs: ActionFunction, seed: int) -> Trajectories:
        """Reset with `seed`, and step until the first episode of each sub-environment has ended."""
        policy = self.agent.policy
        observations = self.simulator.reset(seed)
        memory = torch.tensor(policy.initial_memory(self.simulator.size)).float().to(self.device)
        is_running = torch.ones(len(memory), dtype=torch.bool, device=self.device)
        rows: list[tuple[Tensor, ...]] = []
        while is_running.any():
            if len(rows) == MAX_EPISODE_STEPS:
                raise InputError(
                    f"an episode of {self.task.name} is past the limit of {MAX_EPISODE_STEPS:,} "
                    "steps for gradients through the environment"
                )
            encoded = self.coder.encode(observations)
            outputs = compute_outputs(encoded, memory)
            step = self.simulator.step(self.coder.decode(outputs))
            rewards = step.rewards.to(memory).where(is_running, 0)
            rows.append((encoded, memory, outputs, rewards, is_running))
            observations = step.observations
            memory = policy.remember(memory, rewards)
            is_running = is_running & ~(step.terminated | step.truncated).to(self.device)
        return Trajectories(*map(torch.stack, zip(*rows, strict=True)))
