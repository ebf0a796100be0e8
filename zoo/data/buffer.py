"""The replay buffer. It stores each frame once, and rebuilds frame stacks and n-step returns."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.data.base import check_memory
from zoo.data.interface import get_observation_coder
from zoo.data.segment import Segment, State
from zoo.data.traces import discounted_sums
from zoo.datasets.arrays import DatasetArrays
from zoo.errors import InputError
from zoo.policy.base import Policy
from zoo.simulation.source import DataSource

ENCODING_CHUNK_ROWS = 65_536

type Column = Any  # an array from the buffer, or a tensor after an agent has converted it


class Transitions(NamedTuple):
    """B sampled transitions of up to n steps each.

    Attributes:
        observations: [B, ...], encoded.
        actions: [B] for a Discrete space, and otherwise [B, action_size].
        rewards: [B], the discounted sum over the transition's steps.
        discounts: [B], gamma to the power of the number of steps, or 0 after termination.
        next_observations: [B, ...], after the last step.
        memory: [B, memory_size], the policy's memory when it acted.
        costs: [B], the cost of the first step.
        next_masks: [B, action_count] for `next_observations`. None without action masks.
        next_memory: [B, memory_size], after the last step.
    """

    observations: Column
    actions: Column
    rewards: Column
    discounts: Column
    next_observations: Column
    memory: Column
    costs: Column
    next_masks: Column
    next_memory: Column


class ReplayBuffer:
    """One ring buffer for each sub-environment. A row is an observation and the step taken from it.

    The final observation of a truncated episode has a row without a step.

    Args:
        task: The environment or offline dataset.
        policy: Determines the shapes of observations, actions and memory.
        num_envs: The number of rings.
        capacity: The number of rows that each ring can return.
    """

    def __init__(self, task: DataSource, policy: Policy, num_envs: int, capacity: int) -> None:
        coder = get_observation_coder(policy)
        self.num_envs = num_envs
        self.stack_size = 1
        self.padding = None
        env = None if task.is_dataset else task.sample
        if isinstance(env, gymnasium.wrappers.FrameStackObservation) and coder.image:
            self.stack_size = env.stack_size
            self.padding = None if env.padding_type == "reset" else env.padding_value
        self.row_count = capacity + self.stack_size
        frame_shape = coder.shape[1:] if self.stack_size > 1 else coder.shape
        decoder = policy.decode
        row: dict[str, Array] = {
            "frame": np.zeros(frame_shape, coder.dtype),
            "memory": np.zeros(policy.memory_size, np.float32),
            "age": np.zeros((), np.int16),
            "action": np.zeros((), np.int32) if decoder.counts else np.zeros(decoder.size, "f4"),
            **dict.fromkeys(("reward", "cost"), np.zeros((), np.float32)),
            **dict.fromkeys(("terminal", "explored", "stepped"), np.zeros((), bool)),
        }
        if task.has_masks:
            row["mask"] = np.zeros(sum(decoder.counts), bool)
        self.bytes_per_step = sum(entry.nbytes for entry in row.values())
        total_bytes = self.bytes_per_step * self.row_count * num_envs
        check_memory("the replay buffer", total_bytes, "data.buffer_size")
        self.columns = {
            name: np.zeros((self.row_count, num_envs, *entry.shape), entry.dtype)
            for name, entry in row.items()
        }
        # The row of each sub-environment's current observation. Rows wrap only when indexing.
        self.head = np.zeros(num_envs, np.int64)

    def add(self, segment: Segment[Array], explored: Array) -> None:
        """Append a segment, overwriting the oldest rows.

        Args:
            segment: T steps of all E sub-environments.
            explored: [T, E], true where a random action replaced the policy's.
        """
        self.head = self.head + segment.after_gap
        rows = self.head + np.cumsum([self.head * 0, *(1 + segment.truncated)], axis=0)
        env_indices = np.arange(self.num_envs)
        self._write_states(rows, env_indices, segment.states)
        if segment.truncated.any():
            truncated_steps, truncated_envs = segment.truncated.nonzero()
            final_rows = rows[truncated_steps, truncated_envs] + 1
            self._write_states(final_rows, truncated_envs, segment.truncated_states)
        self._write_columns(
            rows[:-1],
            env_indices,
            action=_squeeze_discrete(segment.actions),
            reward=segment.rewards,
            cost=segment.costs,
            terminal=segment.terminated,
            explored=explored,
            stepped=True,
        )
        self.head = rows[-1]

    def load_dataset(
        self, dataset: DatasetArrays, policy: Policy, memory: Array, ends_at_truncation: bool
    ) -> None:
        """Fill an empty buffer of one ring with the N steps of an offline dataset.

        Args:
            dataset: The steps.
            policy: Encodes the observations and the actions.
            memory: [N, memory_size], the policy's memory before each step.
            ends_at_truncation: Whether a truncation counts as a termination. Otherwise the last row
                of a truncated episode serves only as a next state, since its successor is unknown.
        """
        step_count = len(dataset.rewards)
        columns = {name: column[:step_count, 0] for name, column in self.columns.items()}
        for start in range(0, step_count, ENCODING_CHUNK_ROWS):
            rows = slice(start, start + ENCODING_CHUNK_ROWS)
            actions = policy.decode.invert_actions(dataset.actions[rows])
            columns["frame"][rows] = policy.encode(dataset.observations[rows])
            columns["action"][rows] = _squeeze_discrete(actions)
        column_values = {
            "memory": memory,
            "reward": dataset.rewards,
            "cost": dataset.costs,
            "mask": dataset.masks,
            "age": 1,
            "stepped": True,
        }
        for name, values in column_values.items():
            if values is not None:
                columns[name][:] = values
        columns["age"][dataset.starts[:-1]] = 0
        last_rows = dataset.starts[1:] - 1
        is_terminal = dataset.terminated | ends_at_truncation
        columns["terminal"][last_rows] = is_terminal
        columns["stepped"][last_rows] = is_terminal
        if not columns["stepped"].any():
            raise InputError("every episode of the log is truncated after one step")
        self.head += step_count

    def end_episodes(self) -> None:
        """Keep the current observations as the final ones of their episodes."""
        self.head = self.head + 1

    def sample(
        self, count: int, n_step: int, gamma: float, rng: np.random.Generator, newest: float = 1.0
    ) -> Transitions:
        """Sample transitions uniformly, with replacement.

        Args:
            count: The number of transitions B.
            n_step: The maximum number of steps in a transition. It ends earlier at the end of an
                episode and before an exploring action.
            gamma: The discount factor.
            rng: The random number generator.
            newest: The fraction of each ring, counted from its newest row, to sample from.

        Returns:
            The transitions, as NumPy arrays.
        """
        rows, env_indices = self._sample_rows(count, rng, newest)
        rewards = np.zeros(count, np.float32)
        discounts = np.ones(count, np.float32)
        next_rows = rows.copy()
        is_active = np.ones(count, bool)
        for _ in range(n_step):
            rewards += is_active * discounts * self._read_column("reward", next_rows, env_indices)
            discounts[is_active] *= gamma
            discounts[is_active & self._read_column("terminal", next_rows, env_indices)] = 0
            next_rows += is_active
            is_active &= self._read_column("stepped", next_rows, env_indices)
            # Rewards after an exploring action would put its risk into the greedy policy's targets.
            is_active &= ~self._read_column("explored", next_rows, env_indices)
            is_active &= discounts > 0
        actions = self._read_column("action", rows, env_indices)
        return Transitions(
            observations=self._read_observations(rows, env_indices),
            actions=actions.astype(np.int64) if actions.ndim == 1 else actions,
            rewards=rewards,
            discounts=discounts,
            next_observations=self._read_observations(next_rows, env_indices),
            memory=self._read_column("memory", rows, env_indices),
            costs=self._read_column("cost", rows, env_indices),
            next_masks=self._read_masks(next_rows, env_indices),
            next_memory=self._read_column("memory", next_rows, env_indices),
        )

    def returns_to_go(self, gamma: float, max_steps: int = 100_000) -> Array:
        """Return the discounted sum of the stored rewards from each of the newest steps onward."""
        index = self._get_newest_index(max_steps)
        has_step = self._read_column("stepped", *index)
        discounts = gamma * (has_step & ~self._read_column("terminal", *index))
        rewards = self._read_column("reward", *index) * has_step
        return np.asarray(discounted_sums(rewards, discounts)[has_step])

    def get_initial_states(self, max_count: int) -> tuple[Array, Array | None]:
        """Return the initial observations and masks of the newest `max_count` episodes."""
        # The newest rows often suffice, which saves a scan of the whole buffer.
        for max_steps in 100 * max_count, self.row_count * self.num_envs:
            rows, env_indices = np.broadcast_arrays(*self._get_newest_index(max_steps))
            is_initial = self._read_column("age", rows, env_indices) == 0
            if is_initial.sum() >= max_count:
                break
        index = rows[is_initial][-max_count:], env_indices[is_initial][-max_count:]
        return self._read_observations(*index), self._read_masks(*index)

    def create_snapshot(self) -> dict[str, Array]:
        """Return the heads and the rows that have been written."""
        used_rows = self.head.max() + 1
        columns = {name: column[:used_rows] for name, column in self.columns.items()}
        return {"head": self.head} | columns

    def restore_snapshot(self, snapshot: dict[str, Array]) -> None:
        """Restore a result of `create_snapshot`."""
        self.head = snapshot["head"]
        for name, column in self.columns.items():
            column[: len(snapshot[name])] = snapshot[name]

    def _write_columns(self, rows: Array, env_indices: Array, **values: ArrayLike) -> None:
        rows = rows % self.row_count
        for name, value in values.items():
            self.columns[name][rows, env_indices] = value

    def _write_states(self, rows: Array, env_indices: Array, states: State[Array]) -> None:
        frames = states.observations
        if self.stack_size > 1:
            frames = frames[(slice(None),) * rows.ndim + (-1,)]  # the newest frame of each stack
        ages = np.minimum(states.ages, self.stack_size)
        self._write_columns(
            rows, env_indices, frame=frames, age=ages, memory=states.memory, stepped=False
        )
        if states.masks is not None:
            self._write_columns(rows, env_indices, mask=states.masks)

    def _read_column(self, name: str, rows: Array, env_indices: Array) -> Array:
        return np.asarray(self.columns[name][rows % self.row_count, env_indices])

    def _read_observations(self, rows: Array, env_indices: Array) -> Array:
        if self.stack_size == 1:
            return self._read_column("frame", rows, env_indices)
        lags = np.arange(self.stack_size)[::-1]
        ages = self._read_column("age", rows, env_indices)[:, None]
        frame_rows = rows[:, None] - np.minimum(lags, ages)
        frames = self._read_column("frame", frame_rows, env_indices[:, None])
        if self.padding is not None:
            frames[lags > ages] = self.padding
        return frames

    def _read_masks(self, rows: Array, env_indices: Array) -> Array | None:
        return self._read_column("mask", rows, env_indices) if "mask" in self.columns else None

    def _count_valid_rows(self) -> Array:
        """Count the rows of each ring whose earlier frames have not been overwritten."""
        return np.minimum(self.head, self.row_count - self.stack_size)

    def _get_newest_index(self, max_steps: int) -> tuple[Array, Array]:
        """Return the row and ring indices, [T, E] and [E], of about `max_steps` newest rows."""
        row_count = min(int(self._count_valid_rows().min()), max_steps // self.num_envs + 1)
        return self.head - np.arange(row_count, 0, -1)[:, None], np.arange(self.num_envs)

    def _sample_rows(
        self, count: int, rng: np.random.Generator, newest: float
    ) -> tuple[Array, Array]:
        """Sample the row and ring indices of `count` rows that have a step, by rejection."""
        env_indices = rng.integers(self.num_envs, size=count)
        valid_counts = self._count_valid_rows()
        # Of two consecutive rows at least one has a step, so two rows guarantee termination.
        oldest = self.head - np.minimum(valid_counts, 2 + (newest * valid_counts).astype(np.int64))
        rows = np.zeros(count, np.int64)
        pending = np.arange(count)
        while len(pending):
            pending_envs = env_indices[pending]
            rows[pending] = rng.integers(oldest[pending_envs], self.head[pending_envs])
            pending = pending[~self._read_column("stepped", rows[pending], pending_envs)]
        return rows, env_indices


def _squeeze_discrete(actions: Array) -> Array:
    """Drop the last axis of integer actions, which has length 1."""
    return actions[..., 0] if actions.dtype.kind == "i" else actions
