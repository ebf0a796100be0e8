"""A dataset as a table of transitions. A query is a row of a state followed by an action."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.datasets.arrays import DatasetArrays
from zoo.evaluation.adapters import Observations
from zoo.policy.spaces import list_leaves
from zoo.stats.intervals import MIN_EPISODES


@dataclass(frozen=True)
class TransitionTable:
    """The N steps of a dataset. A state is the flat observation, followed by any action mask."""

    dataset: DatasetArrays
    observation_space: Space[Any]  # the policy's, which may differ from the dataset's
    states: Array  # [N, D]
    actions: Array  # [N, K], less `get_action_offset`
    payoffs: Array  # [N, 1 or 2], the reward and the cost
    episodes: Array  # [N], the index of each row's episode
    step_indices: Array  # [N], the index of each row within its episode

    @classmethod
    def from_dataset(cls, dataset: DatasetArrays, observation_space: Space[Any]) -> TransitionTable:
        """Build the table of `dataset` for a policy with `observation_space`."""
        row_count = len(dataset.rewards)
        state_columns = [
            array.reshape(row_count, -1)
            for array in (dataset.observations, dataset.masks)
            if array is not None
        ]
        actions = dataset.actions.reshape(row_count, -1) - get_action_offset(dataset)
        payoff_columns = [array for array in (dataset.rewards, dataset.costs) if array is not None]
        episodes = np.repeat(np.arange(dataset.episodes), dataset.lengths)
        return cls(
            dataset=dataset,
            observation_space=observation_space,
            states=np.concatenate(state_columns, axis=1, dtype=np.float32),
            actions=actions.astype(np.float32),
            payoffs=np.column_stack(payoff_columns),
            episodes=episodes,
            step_indices=np.arange(row_count) - dataset.starts[episodes],
        )

    @cached_property
    def horizon(self) -> int:
        """The length of the longest episode."""
        return int(self.step_indices.max()) + 1

    @property
    def has_time_limit(self) -> bool:
        """Whether a time limit ended the longest episodes, and not an event in them."""
        is_longest = self.dataset.lengths == self.horizon
        return bool(
            is_longest.sum() >= MIN_EPISODES or not self.dataset.terminated[is_longest].all()
        )

    @cached_property
    def is_last(self) -> Array:
        """A mask [N] of the last row of each episode."""
        return np.append(self.step_indices[1:] == 0, True)

    @property
    def has_discrete_actions(self) -> bool:
        return not isinstance(self.dataset.action_space, spaces.Box)

    @property
    def has_discrete_states(self) -> bool:
        """Whether states are categorical, so that distances between them have no meaning."""
        return isinstance(self.observation_space, spaces.Discrete)

    @cached_property
    def action_index(self) -> RowIndex:
        """The index of the distinct actions."""
        return RowIndex(self.actions)

    def encode_queries(self, queries: Array) -> Array:
        """Return `queries` [Q, D + K] as regression inputs, with discrete actions one-hot."""
        if not self.has_discrete_actions:
            return queries
        states, actions = np.hsplit(queries, [self.states.shape[1]])
        labels = self.action_index.find_labels(actions)
        one_hot = labels[:, None] == np.arange(len(self.action_index.counts))
        return np.column_stack([states, one_hot])

    def group_by_action(self, queries: Array) -> list[tuple[int, Array]]:
        """Return the label of each discrete action in `queries`, and the indices of its queries.

        The label of an action that the dataset lacks is -1. Continuous actions are one group.
        """
        if not self.has_discrete_actions:
            return [(0, np.arange(len(queries)))]
        labels = self.action_index.find_labels(queries[:, self.states.shape[1] :])
        return [(int(label), np.flatnonzero(labels == label)) for label in np.unique(labels)]

    def decode_states(self, states: Array) -> tuple[Observations, Array | None]:
        """Return the observations and the action masks that a policy receives in `states`."""
        observation_size = self.dataset.observations[0].size
        observations = _unflatten_vectors(self.observation_space, states[:, :observation_size])
        if self.dataset.masks is None:
            return observations, None
        masks = states[:, observation_size:] > 0.5
        return observations, masks | ~masks.any(1, keepdims=True)


def get_action_offset(dataset: DatasetArrays) -> int:
    """Return the least Discrete action, which is subtracted so that float32 keeps ids apart."""
    space = dataset.action_space
    return int(space.start) if isinstance(space, spaces.Discrete) else 0


def count_columns(space: Space[Any]) -> int:
    """Return the number of dataset columns that an element of `space` fills."""
    return sum(math.prod(leaf.shape or ()) for _, leaf in list_leaves(space))


def _unflatten_vectors(space: Space[Any], vectors: Array) -> Observations:
    """Invert `zoo.policy.coding.to_vectors`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return vectors.reshape(-1, *(space.shape or ())).astype(space.dtype)
    subspaces = list(space.values() if isinstance(space, spaces.Dict) else space)
    offsets = np.cumsum([count_columns(subspace) for subspace in subspaces[:-1]], dtype=int)
    columns = [
        _unflatten_vectors(subspace, block)
        for subspace, block in zip(subspaces, np.hsplit(vectors, offsets), strict=True)
    ]
    rows = zip(*columns, strict=True)
    if isinstance(space, spaces.Tuple):
        return list(rows)
    return [dict(zip(space.keys(), row, strict=True)) for row in rows]


class RowIndex:
    """Labels the L distinct rows of an array [N, C], and looks up other rows among them.

    Attributes:
        labels: The label [N] of each row.
        first_rows: The index [L] of the first row with each label.
        counts: The number [L] of rows with each label.
    """

    def __init__(self, rows: Array) -> None:
        self._keys, self.first_rows, self.labels, self.counts = np.unique(
            _to_byte_keys(rows), return_index=True, return_inverse=True, return_counts=True
        )

    def find_labels(self, rows: Array, min_count: int = 1) -> Array:
        """Return the label of each of `rows`, or -1 if it occurs fewer than `min_count` times."""
        keys = _to_byte_keys(rows)
        labels = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        is_match = (self._keys[labels] == keys) & (self.counts[labels] >= min_count)
        return np.where(is_match, labels, -1)


def _to_byte_keys(rows: Array) -> Array:
    values = np.ascontiguousarray(rows, np.float32) + 0  # adding zero turns -0 into 0
    return values.view(f"V{4 * values.shape[1]}")[:, 0]


def compute_column_scales(values: Array) -> Array:
    """Return the standard deviation of each column of `values`, or 1 if it is constant."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(0, dtype=float), 1)
