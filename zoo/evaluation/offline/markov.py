"""A test of the Markov assumption: that an observation holds all that matters of the past."""

import numpy as np

from zoo.arrays import Array
from zoo.evaluation.offline.pools import MIN_POOL_SIZE
from zoo.evaluation.offline.regression import Regression
from zoo.evaluation.offline.steps import RowIndex, TransitionTable
from zoo.stats import intervals

MAX_HIDDEN_FRACTION = 0.1  # of the return's variance, which a hidden state may cause
MAX_SPARSE_FRACTION = 0.1  # of the rows; with more, a regression predicts their rewards
CONFIDENCE = 0.999


def detect_hidden_state(table: TransitionTable, rng: np.random.Generator) -> str | None:
    """Return why the model would misestimate the spread of the returns, or None.

    Given the state and the action, the residuals of an episode's rewards must be uncorrelated.
    If some patients are frail and no column says so, they are not, and a model that samples each
    step independently would underestimate the tail.
    """
    queries = np.column_stack([table.states, table.actions])
    rewards = table.payoffs[:, 0]
    is_final = table.step_indices == table.horizon - 1
    index = RowIndex(np.column_stack([queries, is_final]))
    residuals = rewards - (np.bincount(index.labels, rewards) / index.counts)[index.labels]
    is_sparse = index.counts[index.labels] < MIN_POOL_SIZE
    if is_sparse.mean() > MAX_SPARSE_FRACTION and not table.has_discrete_states:
        inputs = np.column_stack([table.encode_queries(queries), is_final])
        # A quick fit's errors are correlated within an episode, so only a full fit may reject.
        for quick in True, False:
            regression = Regression(inputs, rewards[:, None], table.episodes, rng, quick)
            residuals[is_sparse] = regression.residuals[is_sparse, 0]
            if not _is_correlated(table, residuals):
                break
    if not _is_correlated(table, residuals):
        return None
    return (
        "The rewards of an episode depend on one another in a way that the observations do not "
        "explain, so the tail of another policy cannot be told from this log; add columns for "
        "what they have in common, such as the time or traits of the case."
    )


def _is_correlated(table: TransitionTable, residuals: Array) -> bool:
    """Return whether the covariances of `residuals` [N] within episodes are significant."""
    sums = np.bincount(table.episodes, residuals)
    squares = np.bincount(table.episodes, residuals**2)
    low, high = intervals.mean_interval(sums**2 - squares, CONFIDENCE)
    variance = max(table.dataset.returns.var(), squares.mean())
    rounding_error = 1e-12 * np.mean(table.dataset.rewards**2)
    return bool(max(low, -high) > MAX_HIDDEN_FRACTION * variance + rounding_error)
