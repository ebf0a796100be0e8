"""The DataModule of off-policy agents, whose batch is a few new steps and a block of updates."""

import math
from dataclasses import dataclass, replace

import numpy as np

from zoo.arrays import Array
from zoo.data.buffer import ReplayBuffer
from zoo.data.collector import Snapshot
from zoo.data.online import OnlineDataModule
from zoo.data.segment import State
from zoo.data.settings import ReplaySettings
from zoo.policy.base import Policy
from zoo.seeding import Purpose

MAX_UPDATES_PER_GROUP = 16
NORMALIZER_SAMPLE_SIZE = 2048


@dataclass(frozen=True)
class ReplayBlock:
    """The batch of an off-policy agent's `training_step`.

    Attributes:
        observations: [N, ...], the encoded observations of the new steps, for the agent's
            normalizers. On an offline dataset they are a sample of the buffer.
        memory: [N, memory_size], the policy's memory at those steps.
        buffer: The replay buffer, which already contains the new steps.
        updates: The number of gradient steps that are due.
        n_step: The maximum number of rewards in a target.
        epsilon: The probability of a uniformly random action in the new steps.
        progress: The fraction of the budget that was consumed before this block.
        last: Whether this is the last block of training.
        rng: The generator for the updates' random draws. Checkpoints restore its state.
    """

    observations: Array
    memory: Array
    buffer: ReplayBuffer
    updates: int
    n_step: int
    epsilon: float
    progress: float
    last: bool
    rng: np.random.Generator

    def split_updates(self) -> list[int]:
        """Split `updates` evenly into the sizes of groups whose minibatches are sampled at once."""
        group_count = math.ceil(self.updates / MAX_UPDATES_PER_GROUP)
        return [len(range(index, self.updates, group_count)) for index in range(group_count)]


class ReplayDataModule(OnlineDataModule):
    """Collects steps into a replay buffer. With probability epsilon an action is random.

    It takes the arguments of `OnlineDataModule`, with `ReplaySettings` as `settings`.
    """

    settings_class = ReplaySettings
    settings: ReplaySettings

    @property
    def warmup_steps(self) -> int:
        """The steps before the first update, capped so that a small budget includes updates."""
        return min(self.settings.warmup_steps, self.budget // 4)

    @property
    def epsilon(self) -> float:
        """The current probability of a uniformly random action."""
        settings = self.settings
        if self.used < self.warmup_steps and settings.random_warmup:
            return 1
        decay = max(1 - self.progress / settings.exploration, 0) if settings.exploration else 0
        return settings.final_epsilon + decay * (1 - settings.final_epsilon)

    def prepare_training(self) -> None:
        settings = self.settings
        # A ring must hold one whole segment, in which every step may add two rows.
        capacity = max(settings.buffer_size // self.width, 2 * settings.rollout_steps + 1)
        self.buffer = ReplayBuffer(self.task, self.agent.policy, settings.num_envs, capacity)
        super().prepare_training()

    def _count_due_updates(self) -> int:
        """Return the number of updates that are due from the start of training until now."""
        return int(max(self.used - self.warmup_steps, 0) / self.settings.steps_per_update)

    def collect_batch(self) -> ReplayBlock:
        policy = self.agent.policy
        rng = self.streams[Purpose.ACTIONS]
        progress = self.progress
        epsilon = self.epsilon
        previous_updates = self._count_due_updates()
        explored = []

        def choose_actions(state: State[Array]) -> Array:
            policy_actions = policy.choose(state.observations, rng, state.memory, state.masks)
            epsilon_draws, action_draws = rng.random((2, *policy_actions.shape))
            random_actions = _to_uniform_actions(action_draws, policy, state, policy_actions.dtype)
            actions = np.where(epsilon_draws[:, :1] < epsilon, random_actions, policy_actions)
            explored.append((actions != policy_actions).any(1))
            return np.asarray(actions)

        segment = self.collect_segment(choose_actions)
        if self.agent.ends_at_truncation:
            segment = segment.disable_bootstrapping()
        self.buffer.add(segment, segment.align_records(explored))
        states = segment.acted_on()
        return ReplayBlock(
            observations=states.observations,
            memory=states.memory,
            buffer=self.buffer,
            updates=self._count_due_updates() - previous_updates,
            n_step=self.settings.n_step,
            epsilon=epsilon,
            progress=progress,
            last=self.finished,
            rng=self.streams[Purpose.UPDATES],
        )

    def collect_update_batch(self) -> ReplayBlock:
        """Skip the warm-up, and give the agent's normalizers a sample of all its steps."""
        block = self.collect_batch()
        while not (block.updates or self.finished):
            block = self.collect_batch()
        sample = self.buffer.sample(NORMALIZER_SAMPLE_SIZE, 1, 1.0, block.rng)
        return replace(
            block,
            observations=sample.observations,
            memory=sample.memory,
            updates=max(block.updates, 1),
        )

    def create_snapshot(self) -> Snapshot:
        return super().create_snapshot() | {"buffer": self.buffer.create_snapshot()}

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        super().restore_snapshot(snapshot)
        self.buffer.restore_snapshot(snapshot["buffer"])
        if not self.replayed_exactly:
            self.buffer.end_episodes()


def _to_uniform_actions(
    draws: Array, policy: Policy, state: State[Array], dtype: np.dtype
) -> Array:
    """Map `draws` [E, action_size], uniform on [0, 1), to uniform allowed actions."""
    if not policy.decode.counts:
        return np.asarray(2 * draws - 1, dtype)
    if state.masks is None:
        return np.asarray(draws * policy.decode.counts[0]).astype(np.int64)
    allowed_counts = state.masks.cumsum(1)
    return np.asarray((allowed_counts <= draws * allowed_counts[:, -1:]).sum(1, keepdims=True))
