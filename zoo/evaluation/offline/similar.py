"""Transitions for states and actions that a dataset contains seldom or never.

A transition is a row from the same leaf of a random tree, as in a quantile regression forest,
adjusted by the difference that a regression predicts, as in bias-corrected matching.
"""

from typing import Any

import numpy as np

from zoo.arrays import Array
from zoo.evaluation.offline.pools import MIN_POOL_SIZE, RowPools
from zoo.evaluation.offline.regression import Regression
from zoo.evaluation.offline.steps import TransitionTable, compute_column_scales

TREE_COUNT = 8
# A state column depends on another if both have more noise than this, in standard deviations of
# their changes, and the correlation of their noise is above `MIN_NOISE_CORRELATION`.
MIN_NOISE_SCALE = 0.1
MIN_NOISE_CORRELATION = 0.5
NOISE_FLOOR = 0.03  # less noise, in the same unit, is treated as none


class ForestMatcher:
    """Matches queries to similar rows of the table, with a forest for each discrete action.

    The change of state is predicted first. The payoffs, and the dependent columns, whose noise
    follows that of others, are then predicted from it. That keeps a price consistent with what is
    computed from it, and a reward that they determine is fitted without noise.
    """

    def __init__(
        self, table: TransitionTable, rows: Array, pools: RowPools, rng: np.random.Generator
    ) -> None:
        self._table = table
        self._rng = rng
        self._rows = rows
        self._state_quantizer = _ColumnQuantizer(table.states)
        self._payoff_quantizer = _ColumnQuantizer(table.payoffs)
        states = table.states[rows]
        done = table.is_last[rows]
        episodes = table.episodes[rows]
        queries = np.column_stack([states, table.actions[rows]])
        inputs = table.encode_queries(queries)
        changes = table.states[rows + ~done] - states

        self._change_regression = None
        self._is_dependent = np.zeros(states.shape[1], bool)
        self._change_noise = np.zeros_like(changes)
        if not done.all():
            self._change_regression = Regression(
                inputs[~done], changes[~done], episodes[~done], rng
            )
            residuals = self._change_regression.residuals
            self._change_noise[~done] = residuals
            self._is_dependent = _find_dependent_columns(residuals / compute_column_scales(changes))
        independent = changes[:, ~self._is_dependent]
        dependent = np.column_stack([changes[:, self._is_dependent], table.payoffs[rows]])
        self._dependent_regression = Regression(
            np.column_stack([inputs, independent, done]), dependent, episodes, rng
        )

        # Rows share a leaf if they have similar payoffs, ends and magnitudes of noise.
        noise = np.column_stack(
            [self._change_noise[:, ~self._is_dependent], self._dependent_regression.residuals]
        )
        noise /= compute_column_scales(np.column_stack([independent, dependent]))
        outcomes = np.column_stack([table.payoffs[rows], done])
        targets = np.column_stack(
            [outcomes / compute_column_scales(outcomes), np.log(np.abs(noise) + NOISE_FLOOR)]
        )
        self._forests = self._fit_forests(queries, targets, pools)

    def _fit_forests(
        self, queries: Array, targets: Array, pools: RowPools
    ) -> dict[int, list[tuple[Any, int]]]:
        """Add a pool for each leaf. Return each tree and its first pool, by the action's label."""
        from sklearn.ensemble import ExtraTreesRegressor

        features = self._compute_features(queries)
        leaf_size = MIN_POOL_SIZE
        if not self._table.has_discrete_actions:
            # A policy with continuous actions may follow one trajectory, through the same few
            # leaves. Those must grow with the dataset, or more episodes would add no information.
            leaf_size = max(2 * MIN_POOL_SIZE, int(len(queries) ** 0.5 / 5))
        forests = {}
        for label, indices in self._table.group_by_action(queries):
            seed = int(self._rng.integers(2**31))
            forest = ExtraTreesRegressor(TREE_COUNT, min_samples_leaf=leaf_size, random_state=seed)
            leaves = forest.fit(features[indices], targets[indices]).apply(features[indices])
            forests[label] = [
                (tree.tree_, pools.add_pools(self._rows[indices], tree_leaves))
                for tree, tree_leaves in zip(forest.estimators_, leaves.T, strict=True)
            ]
        return forests

    def _compute_features(self, queries: Array) -> Array:
        """Append the predicted next state, which often determines the end or the noise's scale."""
        if not self._change_regression:
            return queries
        changes = self._change_regression.predict_targets(self._table.encode_queries(queries), 0)
        next_states = queries[:, : changes.shape[1]] + changes
        return np.concatenate([queries, next_states], axis=1, dtype=np.float32)

    def find_pools(self, queries: Array) -> Array:
        """Return the pool of each query's leaf in a random tree, or -1 if no row has its action."""
        pools = np.full(len(queries), -1)
        features = self._compute_features(queries)
        for label, indices in self._table.group_by_action(queries):
            if forest := self._forests.get(label):
                tree_indices = self._rng.integers(TREE_COUNT, size=len(indices))
                for tree_index in np.unique(tree_indices):
                    tree, first_pool = forest[tree_index]
                    batch = indices[tree_indices == tree_index]
                    pools[batch] = first_pool + tree.apply(features[batch])
        return pools

    def adjust_transitions(self, rows: Array, queries: Array, member: int) -> tuple[Array, Array]:
        """Return the next states and the payoffs of `queries`, with the residuals of `rows`."""
        inputs = self._table.encode_queries(queries)
        done = self._table.is_last[rows]
        positions = self._rows.searchsorted(rows)
        is_dependent = self._is_dependent
        states = queries[:, : len(is_dependent)]
        next_states = states.copy()
        if self._change_regression:
            changes = self._change_regression.predict_targets(inputs, member)
            sampled_states = states + changes + self._change_noise[positions]
            next_states[~done] = self._state_quantizer.quantize_rows(sampled_states)[~done]
        regression = self._dependent_regression
        inputs = np.column_stack([inputs, (next_states - states)[:, ~is_dependent], done])
        dependent = regression.predict_targets(inputs, member) + regression.residuals[positions]
        dependent_changes, payoffs = np.hsplit(dependent, [is_dependent.sum()])
        if is_dependent.any():
            next_states[:, is_dependent] = states[:, is_dependent] + dependent_changes
            next_states = self._state_quantizer.quantize_rows(next_states)
        payoffs = self._payoff_quantizer.quantize_rows(payoffs)
        # A small error of the regression must neither create a failure nor remove one.
        costs = payoffs[:, 1:]
        logged_costs = self._table.payoffs[rows, 1:]
        payoffs[:, 1:] = np.where((costs > 0) == (logged_costs > 0), costs, logged_costs)
        return next_states, payoffs


def _find_dependent_columns(noise: Array) -> Array:
    """Return a mask [D] of the columns whose `noise` is mostly that of one with lighter tails."""
    noisy_columns = np.flatnonzero(noise.std(0) > MIN_NOISE_SCALE)
    scores = noise[:, noisy_columns] / noise[:, noisy_columns].std(0)
    order = (scores**4).mean(0).argsort()  # by kurtosis
    correlations = np.abs(scores.T @ scores)[np.ix_(order, order)] / len(scores)
    is_correlated = correlations > MIN_NOISE_CORRELATION
    columns = noisy_columns[order]
    is_dependent = np.zeros(noise.shape[1], bool)
    for rank, column in enumerate(columns):
        is_dependent[column] = (is_correlated[rank, :rank] & ~is_dependent[columns[:rank]]).any()
    return is_dependent


class _ColumnQuantizer:
    """Rounds each column to its values in the dataset, so that a count remains an integer."""

    def __init__(self, data: Array) -> None:
        self._values = [np.unique(column) for column in data.T]
        self._midpoints = [(values[1:] + values[:-1].astype(float)) / 2 for values in self._values]
        # An extreme that recurs is a bound, to which values are clipped. A value beyond any other
        # extreme is kept, so that the policy can leave the dataset's range.
        low = data.min(0)
        high = data.max(0)
        self._low = np.where((data == low).sum(0) > 1, -np.inf, low)
        self._high = np.where((data == high).sum(0) > 1, np.inf, high)
        self._is_integer = (data == data.round()).all(0)
        self._floor = np.where(low >= 0, 0, -np.inf)

    def quantize_rows(self, rows: Array) -> Array:
        columns = zip(self._values, self._midpoints, rows.T, strict=True)
        nearest = np.array(
            [values[midpoints.searchsorted(column)] for values, midpoints, column in columns]
        ).T
        is_outside = (rows < self._low) | (rows > self._high)
        extrapolated = np.maximum(np.where(self._is_integer, rows.round(), rows), self._floor)
        return np.where(is_outside, extrapolated, nearest)
