"""What a DataModule requires of the agent that it serves. `zoo.agents.base.Agent` provides it."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np
from torch import Generator, Tensor

from zoo.arrays import Array
from zoo.data.segment import State
from zoo.data.settings import DataSettings
from zoo.policy.base import Policy
from zoo.policy.coding import ObservationCoder
from zoo.simulation.source import DataSource


class AgentSettingsLike(Protocol):
    """The part of an agent's settings that a DataModule reads."""

    def get_data_settings(self, agent: str, task: DataSource) -> type[DataSettings]:
        """Return the settings class of the DataModule that the agent trains on for `task`."""


class AgentLike(Protocol):
    """The part of an agent that a DataModule uses. `Agent` documents the arguments."""

    @property
    def settings(self) -> AgentSettingsLike:
        """The agent's settings."""

    @property
    def policy(self) -> Policy:
        """The policy that collects experience, with the current weights."""

    @property
    def ends_at_truncation(self) -> bool:
        """Whether a replay buffer stores a truncated episode as terminated."""

    def sample_exploration_actions(
        self, state: State[Array], rng: np.random.Generator, progress: float
    ) -> Array:
        """Sample the actions of one rollout step, of shape [num_envs, action_size]."""

    @property
    def acts_on_tensors(self) -> bool:
        """Whether `sample_exploration_tensors` is defined."""

    def sample_exploration_tensors(
        self, state: State[Tensor], generator: Generator, progress: float
    ) -> Tensor:
        """Compute `sample_exploration_actions` on the agent's device."""

    def sample_exploration_memory(self, count: int, rng: np.random.Generator) -> Array:
        """Sample the initial memory of training episodes, of shape [count, memory_size]."""

    def get_search_loader(self, collect_batch: Callable[[], object]) -> Iterable[object] | None:
        """Return the data loader of `Tuner.lr_find`, or None if the finder is not running."""

    def val_dataloader(self) -> Iterable[object]:
        """Return the data loaders of validation."""

    def test_dataloader(self) -> Iterable[object]:
        """Return the data loaders of testing."""


def get_observation_coder(policy: Policy) -> ObservationCoder:
    """Return `policy.encode`, whose shape and dtype determine those of rollouts and buffers."""
    assert isinstance(policy.encode, ObservationCoder), "policy.encode must be an ObservationCoder"
    return policy.encode
