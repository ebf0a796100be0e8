"""Intervals for metrics that were sampled on a model, from the influence of each logged episode.

Giving one logged episode more weight makes its rows likelier in every pool that holds them. The
derivative of a metric in that weight follows from the draws of the model's episodes, by the
likelihood ratio. This is the infinitesimal jackknife: a bootstrap of the dataset without refitting.
"""

from collections.abc import Sequence

import numpy as np

from zoo.arrays import Array
from zoo.evaluation.offline.model import TransitionModel
from zoo.evaluation.offline.pools import START_POOL
from zoo.evaluation.offline.rollouts import ModelRollout
from zoo.stats import intervals
from zoo.stats.intervals import Interval

# The allowance for a bias that all members share, if their regressions adjust every step. It is a
# standard error, in standard deviations of the averaged values, and does not fall with more data.
SHARED_BIAS = 0.03


def _compute_influences(model: TransitionModel, rollout: ModelRollout, values: Array) -> Array:
    """Return the derivatives [E] of the mean of `values` [R] in each logged episode's weight."""
    pools = model.pools
    row_episodes = model.table.episodes
    episode_count = model.table.dataset.episodes
    weights = (values - values.mean())[rollout.draw_episodes] / len(values)
    pool_weights = np.bincount(rollout.draw_pools, weights, len(pools.sizes)) / pools.sizes.clip(1)
    row_weights = np.repeat(pool_weights, pools.sizes)
    expected = np.bincount(row_episodes[pools.rows], row_weights, episode_count)
    actual = np.bincount(row_episodes[rollout.draw_rows], weights, episode_count)
    return np.asarray(actual - expected)


def mean_interval(
    model: TransitionModel, rollouts: Sequence[ModelRollout], values: Array
) -> Interval:
    """Return the 95% interval of the mean of `values`, one for each episode of `rollouts`."""
    values_by_member = values.reshape(len(rollouts), -1)
    episode_count = model.table.dataset.episodes
    mean = float(values.mean())
    value_variance = float(values.var())
    influences_by_member = np.array(
        [
            _compute_influences(model, rollout, member_values)
            for rollout, member_values in zip(rollouts, values_by_member, strict=True)
        ]
    )
    influences = influences_by_member.mean(0)
    raw_variance = float(influences @ influences)
    if not raw_variance:
        return Interval(mean, mean)
    # The randomness of the draws inflates `raw_variance`. The independent rollouts measure that.
    draw_variance = influences_by_member.var(0, ddof=1).sum() / len(rollouts)
    dataset_variance = max(raw_variance - draw_variance, value_variance / episode_count)
    member_variance = max(
        values_by_member.mean(1).var(ddof=1) - value_variance / values_by_member.shape[1], 0
    )
    adjusted_fraction = np.mean([rollout.adjusted_fraction for rollout in rollouts])
    bias_variance = adjusted_fraction * SHARED_BIAS**2 * value_variance
    variance = dataset_variance + member_variance + bias_variance + value_variance / len(values)
    return intervals.mean_interval(
        mean + episode_count * influences * (variance / raw_variance) ** 0.5
    )


def count_effective_episodes(rollouts: Sequence[ModelRollout], logged_episodes: int) -> float:
    """Return Kish's effective sample size of the drawn rows, in episodes of the policy itself."""
    rows = np.concatenate(
        [rollout.draw_rows[rollout.draw_pools != START_POOL] for rollout in rollouts]
    )
    draw_counts = np.bincount(rows)
    episode_count = sum(len(rollout.returns) for rollout in rollouts)
    repeated_pairs = float(draw_counts @ (draw_counts - 1.0))
    return min(episode_count * len(rows) / max(repeated_pairs, 1), logged_episodes)


def weigh_rows(model: TransitionModel, rollouts: Sequence[ModelRollout]) -> Array:
    """Compute how much the estimate relies on each logged step.

    Args:
        model: The model of a dataset of N rows.
        rollouts: The policy's episodes on `model`.

    Returns:
        The expected number of draws [N] of each row, given the pools that the policy drew from.
    """
    pools = model.pools
    drawn_pools = np.concatenate(
        [rollout.draw_pools[rollout.draw_pools != START_POOL] for rollout in rollouts]
    )
    draws_per_row = np.bincount(drawn_pools, minlength=len(pools.sizes)) / pools.sizes.clip(1)
    return np.bincount(pools.rows, np.repeat(draws_per_row, pools.sizes), len(model.table.states))
