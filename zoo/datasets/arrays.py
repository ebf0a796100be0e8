"""A dataset as arrays, with the episodes in an order that depends only on their content."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.arrays import Array
from zoo.datasets.hashing import ARRAY_NAMES, hash_episodes, mix_bits
from zoo.seeding import hash_uniforms

SAMPLED_EPISODE_COUNT = 32


@dataclass(frozen=True, eq=False)
class DatasetArrays:
    """N steps of E episodes. Episode e is the rows `starts[e]:starts[e + 1]`, in time order.

    Attributes:
        observations: [N, ...], the observation before each action.
        actions: [N] or [N, action_size], in the environment's units.
        rewards: [N].
        starts: [E + 1] row offsets.
        terminated: [E], false for a truncated episode.
        chronology: [E], each episode's rank in time, 0 for the earliest. `select` preserves the
            ranks. They do not affect the digest, the order of the episodes or the held-out split.
        observation_space: The space of one row of `observations`.
        action_space: The space of one row of `actions`.
        costs: [N], or None.
        probabilities: [N], the logging policy's probability of each action; or None.
        masks: [N, action_count], true for the allowed actions; or None.
    """

    observations: Array
    actions: Array
    rewards: Array
    starts: Array
    terminated: Array
    chronology: Array
    observation_space: Space[object]
    action_space: Space[object]
    costs: Array | None = None
    probabilities: Array | None = None
    masks: Array | None = None

    @classmethod
    def from_steps(
        cls,
        steps: dict[str, Array],
        starts: Array,
        terminated: Array,
        observation_space: Space[object],
        action_space: Space[object],
        chronology: Array | None = None,
    ) -> DatasetArrays:
        """Build a dataset whose episodes are sorted by their content hashes.

        Args:
            steps: The arrays of shape [N, ...], by attribute name. This method empties the dict,
                so that at most one array is in memory twice.
            starts: [E + 1] row offsets of the episodes.
            terminated: [E], false for a truncated episode.
            observation_space: The space of one observation.
            action_space: The space of one action.
            chronology: [E] ranks in time. None means that the episodes are in time order.

        Returns:
            The sorted dataset.
        """
        order = np.lexsort([terminated, *hash_episodes(steps, starts)[::-1]])
        rows, starts = _gather_episode_rows(starts, order)
        arrays = {name: steps.pop(name)[rows] for name in list(steps)}
        return cls(
            **arrays,
            starts=starts,
            terminated=terminated[order],
            chronology=order if chronology is None else chronology[order],
            observation_space=observation_space,
            action_space=action_space,
        )

    @property
    def episodes(self) -> int:
        """The number of episodes, E."""
        return len(self.terminated)

    @property
    def lengths(self) -> Array:
        """The number of steps of each episode, [E]."""
        return np.diff(self.starts)

    @cached_property
    def returns(self) -> Array:
        """The undiscounted return of each episode, [E]."""
        return np.add.reduceat(self.rewards, self.starts[:-1])

    @property
    def steps(self) -> dict[str, Array]:
        """The arrays of shape [N, ...] that are present, by attribute name."""
        arrays = {name: getattr(self, name) for name in ARRAY_NAMES}
        return {name: array for name, array in arrays.items() if array is not None}

    @cached_property
    def digest(self) -> str:
        """A hash of the content in any file format, with ids exact and other values as float32."""
        content = self._hashes.tobytes() + self.terminated.tobytes()
        return hashlib.sha256(content).hexdigest()[:32]

    def select_held_out(self, fraction: float, seed: int) -> Array:
        """Return [E] booleans that are true for about `fraction` of the episodes.

        An episode's value depends only on its observations, actions and rewards, on its index among
        episodes that are equal in these, and on `seed`. So it is stable when the dataset grows.
        """
        hashes = self._hashes[0]
        salt = mix_bits(np.array([seed], np.uint64))
        return hash_uniforms(hashes ^ salt, count_previous(hashes)) < fraction

    def sample_hashes(self) -> list[str]:
        """Return the hashes of a few episodes, which identify the dataset after it has grown."""
        return [f"{value:x}" for value in np.unique(self._hashes[0])[:SAMPLED_EPISODE_COUNT]]

    def contains_episodes(self, samples: list[str]) -> bool:
        """Return whether the dataset contains every episode of a result of `sample_hashes`."""
        expected_hashes = np.array([int(sample, 16) for sample in samples], np.uint64)
        return bool(np.isin(expected_hashes, self._hashes[0]).all())

    def select(self, episodes: Array) -> DatasetArrays:
        """Return the subset that `episodes` selects: [E] booleans, or indices that may repeat."""
        indices = np.arange(self.episodes)[episodes]
        rows, starts = _gather_episode_rows(self.starts, indices)
        arrays: dict[str, Any] = {name: array[rows] for name, array in self.steps.items()}
        return replace(
            self,
            **arrays,
            starts=starts,
            terminated=self.terminated[indices],
            chronology=self.chronology[indices],
        )

    @cached_property
    def _hashes(self) -> Array:
        return hash_episodes(self.steps, self.starts)


def count_previous(keys: Array) -> Array:
    """Count, for each of the `keys` [N], the equal ones before it."""
    order = keys.argsort(kind="stable")
    sorted_keys = keys[order]
    counts = np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - sorted_keys.searchsorted(sorted_keys)
    return counts


def _gather_episode_rows(starts: Array, episode_indices: Array) -> tuple[Array, Array]:
    """Return the concatenated row indices of the episodes, and each episode's offset in them."""
    first_rows = starts[episode_indices]
    last_rows = starts[episode_indices + 1] - 1
    new_starts = np.concatenate([[0], (last_rows - first_rows + 1).cumsum()])
    increments = np.ones(new_starts[-1], np.int64)
    increments[new_starts[:-1]] = first_rows - np.concatenate([[0], last_rows[:-1]])
    return increments.cumsum(out=increments), new_starts
