"""A cache of a policy's action probabilities on a finite environment."""

import numpy as np

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.exact.distribution import MAX_POLICY_QUERIES, group_equal_rows
from zoo.policy.base import Policy


class TabulatedPolicy:
    """Queries a policy once for each pair of a state and a memory, which many episodes share."""

    def __init__(self, policy: Policy, table: Table, deterministic: bool) -> None:
        self._policy = policy
        self._table = table
        self._deterministic = deterministic
        self._encoded = policy.encode(table.observations)
        self._cache: dict[tuple[float, ...], Array] = {}
        self._state_probabilities: Array | None = None

    @classmethod
    def from_policy(
        cls, policy: Policy, table: Table, deterministic: bool
    ) -> TabulatedPolicy | None:
        """Tabulate `policy`, or return None if it samples without reporting its probabilities."""
        tabulated = cls(policy, table, deterministic)
        memory = policy.initial_memory(1)
        if deterministic or policy.probabilities(tabulated._encoded[:1], memory) is not None:
            return tabulated
        return None

    def get_state_probabilities(self) -> Array:
        """Return the action probabilities [S, A] of every state, under the initial memory."""
        if self._state_probabilities is None:
            state_count = self._table.shape[0]
            memory = self._policy.initial_memory(state_count)
            self._state_probabilities = self._query_policy(np.arange(state_count), memory)
        return self._state_probabilities

    def get_probabilities(self, states: Array, memory: Array) -> Array:
        """Return the action probabilities [N, A] for `states` [N] and `memory` [N, M]."""
        if not self._policy.has_memory:
            return self.get_state_probabilities()[states]
        if len(self._cache) > MAX_POLICY_QUERIES:
            self._cache.clear()
        first_rows, groups = group_equal_rows(states, *memory.T)
        keys = list(map(tuple, np.column_stack([states[first_rows], memory[first_rows]]).tolist()))
        misses = [index for index, key in enumerate(keys) if key not in self._cache]
        if misses:
            rows = first_rows[misses]
            probabilities = self._query_policy(states[rows], memory[rows])
            self._cache.update(zip([keys[index] for index in misses], probabilities, strict=True))
        return np.array([self._cache[key] for key in keys])[groups]

    def sample_actions(
        self, states: Array, memory: Array, rng: np.random.Generator | None
    ) -> Array:
        """Sample an action [N] for each of `states`, or take the most likely if `rng` is None."""
        probabilities = self.get_probabilities(states, memory)
        if rng is None:
            return np.asarray(probabilities.argmax(1))
        cumulative = probabilities.T.cumsum(0)
        return np.asarray((cumulative <= rng.random(len(states)) * cumulative[-1]).sum(0))

    def _query_policy(self, states: Array, memory: Array) -> Array:
        encoded = self._encoded[states]
        masks = None if self._table.masks is None else self._table.masks[states]
        if not self._deterministic:
            probabilities = self._policy.probabilities(encoded, memory, masks)
            if probabilities is not None:
                return np.asarray(probabilities)
        actions = self._policy.choose(encoded, None, memory, masks)[:, 0]
        return np.asarray(np.eye(self._table.shape[1])[actions])
