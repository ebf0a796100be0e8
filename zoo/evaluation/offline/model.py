"""A model of the environment that samples each transition from the rows of a dataset.

If the dataset has enough rows with exactly the queried state and action, the transition is one of
them, unchanged. Otherwise it is a similar row, adjusted for the difference.
"""

from typing import NamedTuple

import numpy as np

from zoo.arrays import Array
from zoo.evaluation.offline.pools import MIN_POOL_SIZE, START_POOL, RowPools
from zoo.evaluation.offline.similar import ForestMatcher
from zoo.evaluation.offline.steps import RowIndex, TransitionTable


class ModelStep(NamedTuple):
    """The sampled transitions of Q queries."""

    pools: Array  # [Q], the pool that was sampled, or -1 if no row matches the query
    rows: Array  # [Q], the row that was drawn from that pool
    states: Array  # [Q, D], the next states
    payoffs: Array  # [Q, 1 or 2]
    done: Array  # [Q]
    is_adjusted: Array  # [Q], whether the row has another state or action than the query


class TransitionModel:
    """An ensemble of models, whose members differ only in their regressions."""

    def __init__(self, table: TransitionTable, rng: np.random.Generator) -> None:
        self.table = table
        self.pools = RowPools()
        self._rng = rng
        first_rows = table.dataset.starts[:-1]
        self.pools.add_pools(first_rows, np.zeros_like(first_rows))
        # The step at a time limit may have its own dynamics, and the state after a truncation is
        # unknown.
        self._final_step_index = table.horizon - 1 if table.has_time_limit else -1
        is_final = table.step_indices == self._final_step_index
        is_truncated = table.is_last & ~table.dataset.terminated[table.episodes]
        self._regular_sampler = self._build_sampler(~is_final & ~is_truncated)
        self._final_sampler = self._build_sampler(is_final)

    def reset(self, episode_count: int) -> ModelStep:
        """Sample the initial states of `episode_count` episodes."""
        result = self._allocate_step(episode_count)
        result.pools[:] = START_POOL
        result.rows[:] = self.pools.sample_rows(result.pools, self._rng)
        result.states[:] = self.table.states[result.rows]
        result.done[:] = False
        return result

    def step(self, queries: Array, step_index: int, member: int) -> ModelStep:
        """Sample a transition for each of `queries` [Q, D + K] from the ensemble's `member`."""
        result = self._allocate_step(len(queries))
        is_final = step_index == self._final_step_index
        if self._final_sampler and is_final:
            self._final_sampler.fill_unmatched(queries, member, result)
        if self._regular_sampler:
            self._regular_sampler.fill_unmatched(queries, member, result)
        result.done[:] |= is_final
        return result

    def _build_sampler(self, row_mask: Array) -> _TransitionSampler | None:
        if not row_mask.any():
            return None
        return _TransitionSampler(self.table, np.flatnonzero(row_mask), self.pools, self._rng)

    def _allocate_step(self, query_count: int) -> ModelStep:
        """Return a step in which no query is matched yet."""
        return ModelStep(
            pools=np.full(query_count, -1),
            rows=np.zeros(query_count, np.int64),
            states=np.zeros((query_count, self.table.states.shape[1]), np.float32),
            payoffs=np.zeros((query_count, self.table.payoffs.shape[1])),
            done=np.ones(query_count, bool),
            is_adjusted=np.zeros(query_count, bool),
        )


class _TransitionSampler:
    """Samples transitions from a subset of the table's rows."""

    def __init__(
        self, table: TransitionTable, rows: Array, pools: RowPools, rng: np.random.Generator
    ) -> None:
        self._table = table
        self._pools = pools
        self._rng = rng
        self._index = RowIndex(np.column_stack([table.states[rows], table.actions[rows]]))
        self._first_pool = pools.add_pools(rows, self._index.labels)
        is_tabular = table.has_discrete_states and table.has_discrete_actions
        self._min_count = 1 if is_tabular else MIN_POOL_SIZE
        is_sparse = self._index.counts.min() < self._min_count
        self._matcher = ForestMatcher(table, rows, pools, rng) if is_sparse else None

    def fill_unmatched(self, queries: Array, member: int, result: ModelStep) -> None:
        """Write into `result` a transition for each query that has none yet, if a row matches."""
        pending = np.flatnonzero(result.pools < 0)
        if not len(pending):
            return
        labels = self._index.find_labels(queries[pending], self._min_count)
        is_exact = labels >= 0
        result.pools[pending[is_exact]] = self._first_pool + labels[is_exact]
        inexact = pending[~is_exact]
        if self._matcher and len(inexact):
            result.pools[inexact] = self._matcher.find_pools(queries[inexact])
        matched = pending[result.pools[pending] >= 0]
        rows = self._pools.sample_rows(result.pools[matched], self._rng)
        done = self._table.is_last[rows]
        result.rows[matched] = rows
        result.done[matched] = done
        result.states[matched] = self._table.states[rows + ~done]
        result.payoffs[matched] = self._table.payoffs[rows]
        adjusted = inexact[result.pools[inexact] >= 0]
        if self._matcher and len(adjusted):
            result.is_adjusted[adjusted] = True
            result.states[adjusted], result.payoffs[adjusted] = self._matcher.adjust_transitions(
                result.rows[adjusted], queries[adjusted], member
            )
