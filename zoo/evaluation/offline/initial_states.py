"""The check for initial states that shift over time, which changes a policy's metrics."""

from collections.abc import Sequence

import numpy as np

from zoo.arrays import Array
from zoo.evaluation.offline.association import (
    CHECK_LEVEL,
    Strata,
    compute_threshold,
    measure_association,
    standardize,
)
from zoo.evaluation.offline.dependence import build_time_covariates
from zoo.evaluation.offline.pools import START_POOL
from zoo.evaluation.offline.rollouts import ModelRollout
from zoo.evaluation.offline.steps import TransitionTable
from zoo.stats.intervals import MIN_EPISODES

RECENT_FRACTION = 0.1  # of the logged episodes, whose initial states represent the present


def find_recent_starts(table: TransitionTable, rollouts: Sequence[ModelRollout]) -> Array | None:
    """Test whether the policy's totals depend on when the initial state was logged.

    Args:
        table: The rows of the dataset.
        rollouts: The policy's episodes on the model of `table`, R in all.

    Returns:
        None if they do not. Otherwise a mask [R] of the episodes with the latest initial states.
    """
    first_rows = np.concatenate(
        [rollout.draw_rows[rollout.draw_pools == START_POOL] for rollout in rollouts]
    )
    source_episodes = table.episodes[first_rows]
    totals = standardize(
        np.vstack([np.column_stack([rollout.returns, rollout.costs]) for rollout in rollouts])
    )
    by_source = Strata(source_episodes)
    chronology = table.dataset.chronology[np.unique(source_episodes)]
    outcomes = by_source.sum_rows(np.column_stack([totals, np.abs(totals)]))
    source_count = len(chronology)
    scores = measure_association(
        standardize(outcomes / by_source.sizes[:, None]),
        standardize(build_time_covariates(chronology)[1]),
        np.ones(source_count),
        np.arange(source_count),
        Strata(np.zeros(source_count)),
    ).compute_scores()
    if scores.max() < compute_threshold(CHECK_LEVEL, scores.size):
        return None
    recent_ranks = np.sort(chronology)[-max(int(RECENT_FRACTION * source_count), MIN_EPISODES) :]
    return np.asarray(table.dataset.chronology[source_episodes] >= recent_ranks[0])
