"""Selects the final policy among a few candidates, on episodes that training did not use."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from zoo.agents.ppo.weights import Weights, copy_weights, flatten_weights, unflatten_weights
from zoo.arrays import Array
from zoo.data.rollout import Rollout
from zoo.data.segment import Segment
from zoo.distributed import all_gather, get_rank, get_world_size, sum_over_ranks
from zoo.errors import TrainingError
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.episodes import sample_episodes
from zoo.networks.statistics import Statistics
from zoo.policy.neural import NeuralPolicy
from zoo.seeding import Purpose
from zoo.simulation.task import Task

MIN_EPISODES = 30  # for each candidate
MAX_EPISODES = 100_000


class CandidateEpisodes(NamedTuple):
    """A candidate's episodes, each field of shape [N]. What the task does not define is 0."""

    returns: Array
    costs: Array
    failed: Array


class Selection(Statistics, ABC):
    """Takes snapshots of `policy` during training, and loads the best candidate at its end.

    Attributes:
        steps: The number of training steps of all ranks.
        recent: [2], exponentially decayed counts of steps and of ended episodes.
        snapshots: [snapshot_count, weight_count], the flattened weights.
    """

    steps: Tensor
    recent: Tensor
    snapshots: Tensor

    def __init__(
        self, policy: NeuralPolicy, task: Task, seed: int, **statistics: ArrayLike
    ) -> None:
        super().__init__(steps=0, recent=[0, 0], snapshots=[], **statistics)
        self.policy = policy
        self.task = task
        self.seed = seed

    def record_rollout(self, rollout: Rollout, segment: Segment[Tensor]) -> None:
        """Update the statistics after training on `rollout`. A subclass takes its snapshots."""
        ended = segment.ended
        counts = sum_over_ranks(torch.stack([torch.ones_like(ended).sum(), ended.sum()]))
        self.steps += counts[0]
        self.recent = 0.8 * self.recent + counts
        if rollout.progress >= 0.25 and not (self.recent[1] or self.task.horizon):
            raise TrainingError(
                f"no episode of {self.task.name} has ended, but objectives and constraints need "
                "whole episodes; give it a time limit with env.max_episode_steps, or give each "
                "sub-environment more steps with a higher steps or a lower data.num_envs"
            )

    @abstractmethod
    def select_policy(self, threads: int | None) -> dict[str, object]:
        """Load the best candidate into `policy`.

        Args:
            threads: The maximum number of cores that run the episodes.

        Returns:
            The evidence, as entries of the run's record.
        """

    def take_snapshot(self) -> None:
        self.snapshots = torch.stack([*self.snapshots, flatten_weights(copy_weights(self.policy))])

    def list_snapshots(self) -> list[Weights]:
        template = copy_weights(self.policy)
        return [unflatten_weights(vector, template) for vector in self.snapshots]

    def count_episodes(self, budget_fraction: float, candidate_count: int) -> float:
        """Return each candidate's episodes, if all take `budget_fraction` of training's steps."""
        recent_steps, recent_episodes = self.recent.tolist()
        episode_length = recent_steps / max(recent_episodes, 1)
        count = budget_fraction * float(self.steps) / (episode_length * candidate_count)
        return float(max(min(count, MAX_EPISODES), MIN_EPISODES))

    def run_episodes(
        self,
        candidate: Weights | PolicyLike,
        episode_count: float,
        threads: int | None,
        purpose: Purpose = Purpose.SELECTION,
    ) -> CandidateEpisodes:
        """Run weights or a rule on the episodes of `purpose`, and gather those of all ranks."""
        if isinstance(candidate, dict):
            self.policy.network.load_state_dict(candidate)
            candidate = self.policy
        count = math.ceil(math.ceil(episode_count) / get_world_size())
        seed = self.seed * get_world_size() + get_rank()
        results = sample_episodes(candidate, self.task, count, purpose, seed, threads=threads)
        arrays = [
            np.zeros(count) if array is None else array
            for array in (results.returns, results.costs, results.failed)
        ]
        return CandidateEpisodes(*np.concatenate(all_gather(arrays), axis=1))
