"""The DataModule of on-policy agents, whose batch is one fresh rollout."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from zoo.arrays import Array
from zoo.data.online import OnlineDataModule
from zoo.data.segment import Segment
from zoo.data.tensor_collector import TensorCollector, can_collect_tensors
from zoo.seeding import Purpose
from zoo.simulation.tensor_simulator import TensorSimulator


@dataclass(frozen=True)
class Rollout:
    """The batch of an on-policy agent's `training_step`.

    Attributes:
        segment: T steps of this rank's E environments, collected by the current policy. They are
            arrays, except from a tensor environment for an agent that `acts_on_tensors`.
        progress: The fraction of the budget that was consumed before this rollout.
        budget_fraction: The fraction of the budget that this rollout consumed, over all ranks.
        last: Whether this is the last rollout of training.
        rng: The generator for the update's random draws. Checkpoints restore its state.
        paired: Whether environments 2i and 2i + 1 share the seed of episodes of equal age.
    """

    segment: Segment[Array] | Segment[Tensor]
    progress: float
    budget_fraction: float
    last: bool
    rng: np.random.Generator
    paired: bool = False


class RolloutDataModule(OnlineDataModule):
    """Collects rollouts with the agent's `sample_exploration_actions`.

    It takes the arguments of `OnlineDataModule`, with `RolloutSettings` as `settings`.
    """

    def build_collector(self) -> None:
        if not (self.agent.acts_on_tensors and can_collect_tensors(self.task)):
            super().build_collector()
            return
        simulator = TensorSimulator(self.task, self.settings.num_envs, self.device)
        episode_rng = self.streams[Purpose.EPISODES]
        self.collector = TensorCollector(
            simulator, self.agent.policy, episode_rng, self.sample_memory, self.device
        )

    def collect_batch(self) -> Rollout:
        agent = self.agent
        rng = self.streams[Purpose.ACTIONS]
        progress = self.progress
        if isinstance(self.collector, TensorCollector):
            generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
            segment = self.collect_segment(
                lambda state: agent.sample_exploration_tensors(state, generator, progress)
            )
        else:
            segment = self.collect_segment(
                lambda state: agent.sample_exploration_actions(state, rng, progress)
            )
        return Rollout(
            segment=segment,
            progress=progress,
            budget_fraction=self.progress - progress,
            last=self.finished,
            rng=self.streams[Purpose.UPDATES],
            paired=self.settings.paired,
        )
