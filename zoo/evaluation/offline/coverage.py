"""The check that a policy's episodes stay within the states and actions that a dataset covers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from zoo.arrays import Array
from zoo.evaluation.offline.pools import MIN_POOL_SIZE
from zoo.evaluation.offline.regression import Regression
from zoo.evaluation.offline.rollouts import ModelRollout
from zoo.evaluation.offline.steps import (
    RowIndex,
    TransitionTable,
    compute_column_scales,
    get_action_offset,
)

MAX_UNCOVERED_FRACTION = 0.01  # of the policy's episodes
MAX_CHECKED_STEPS = 30_000  # the number of steps whose distance from the dataset is measured
# An action is not covered in a state if it is absent from this many visits of the state, or from
# this many nearest states.
MIN_VISITS = 30
NEIGHBOR_COUNT = 200
MAX_EXACT_DIMENSIONS = 8  # with more, the search for neighbors is approximate
DISTANCE_MARGIN = 1.5  # a factor on the distance within which 99% of the logged episodes stay
MAX_SHOWN_VALUES = 12  # of a vector in a message


class Departure(NamedTuple):
    """How far a policy departs from a dataset."""

    fraction: float  # of the policy's episodes that the dataset does not cover
    reason: str | None  # why there can be no estimate, or None if there can be one


def measure_departure(
    table: TransitionTable, rollouts: Sequence[ModelRollout], rng: np.random.Generator
) -> Departure:
    """Measure the fraction of the episodes of `rollouts` that `table` does not cover."""
    state_size = table.states.shape[1]
    if table.has_discrete_actions:
        actions = np.concatenate([rollout.queries[:, state_size:] for rollout in rollouts])
        unknown_actions = actions[table.action_index.find_labels(actions) < 0]
        if len(unknown_actions):
            text = _format_action(table, unknown_actions[0])
            return Departure(
                1, f"The policy takes the action {text}, which these episodes never show."
            )
    sample = rollouts[0]
    cumulative_steps = np.bincount(sample.query_episodes).cumsum()
    episode_count = max(int(cumulative_steps.searchsorted(MAX_CHECKED_STEPS)), 1)
    is_checked = sample.query_episodes < episode_count
    episodes = sample.query_episodes[is_checked]
    queries = sample.queries[is_checked]
    index = RowIndex(queries)
    is_uncovered = _mark_uncovered(table, queries[index.first_rows], rng)[index.labels]
    has_departed = sample.is_unmatched[:episode_count] | (np.bincount(episodes, is_uncovered) > 0)
    overrun_fraction = float(np.mean([rollout.exceeds_horizon for rollout in rollouts]))
    fraction = min(float(has_departed.mean()) + overrun_fraction, 1)
    if fraction <= MAX_UNCOVERED_FRACTION:
        return Departure(fraction, None)
    if overrun_fraction > has_departed.mean():
        cause = f"it outlasts the longest logged episode, of {table.horizon} steps"
    else:
        if is_uncovered.any():
            example = queries[is_uncovered.argmax()]
        else:  # only the last query of an episode can be unmatched
            example = queries[episodes == has_departed.argmax()][-1]
        observation = example[: table.dataset.observations[0].size]
        cause = (
            f"it takes the action {_format_action(table, example[state_size:])} at the observation "
            f"{_format_vector(observation)}, and the log shows too little that is like it"
        )
    return Departure(
        fraction,
        f"The policy leaves what the log covers in {100 * fraction:.3g}% of its episodes: {cause}.",
    )


def _format_action(table: TransitionTable, action: Array) -> str:
    if table.has_discrete_actions:
        return str(int(action[0]) + get_action_offset(table.dataset))
    return _format_vector(action)


def _format_vector(values: Array) -> str:
    texts = [f"{value:.4g}" for value in values[:MAX_SHOWN_VALUES]]
    if len(values) > MAX_SHOWN_VALUES:
        texts.append("...")
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def _mark_uncovered(table: TransitionTable, queries: Array, rng: np.random.Generator) -> Array:
    """Return a mask [Q] of the `queries` that are too far from every row of `table`."""
    is_uncovered = RowIndex(np.column_stack([table.states, table.actions])).find_labels(queries) < 0
    if not is_uncovered.any() or (table.has_discrete_states and table.has_discrete_actions):
        return is_uncovered
    states, actions = np.hsplit(queries[is_uncovered], [table.states.shape[1]])
    state_scale = compute_column_scales(table.states)
    data = table.states / state_scale
    points = states / state_scale
    if table.has_discrete_actions:
        labels = table.action_index.find_labels(actions)
        is_uncovered[is_uncovered] = (
            (table.action_index.counts[labels] < MIN_POOL_SIZE)
            | (RowIndex(table.states).find_labels(states, MIN_VISITS) >= 0)
            | _mark_absent_nearby(data, table.action_index.labels, points, labels)
            | _mark_distant(table, data, points)
        )
    else:
        # An action's coordinate is its deviation from the mean logged action in that state, in
        # standard deviations of the exploration.
        behavior = Regression(table.states, table.actions, table.episodes, rng, quick=True)
        action_scale = np.maximum(
            behavior.residuals.std(0), 1e-3 * compute_column_scales(table.actions)
        )
        deviations = actions - behavior.predict_targets(states, 0)
        is_uncovered[is_uncovered] = _mark_distant(
            table,
            np.column_stack([data, behavior.residuals / action_scale]),
            np.column_stack([points, deviations / action_scale]),
        )
    return is_uncovered


def _mark_absent_nearby(data: Array, data_labels: Array, points: Array, labels: Array) -> Array:
    """Return a mask of the `points` whose label none of their nearest `data` has, ties included."""
    distances = np.zeros(len(points))
    for label in np.unique(labels):
        has_label = labels == label
        distances[has_label] = _compute_distances(data[data_labels == label], points[has_label])
    # The large neighborhood is searched only where the small one lacks the label.
    is_absent = np.ones(len(points), bool)
    for neighbor_count in MIN_POOL_SIZE, NEIGHBOR_COUNT:
        radii = _compute_distances(data, points[is_absent], min(neighbor_count, len(data)))
        is_absent[is_absent] = distances[is_absent] > radii * (1 + 1e-6)
    return is_absent


def _mark_distant(table: TransitionTable, data: Array, points: Array) -> Array:
    """Return a mask of the `points` that are further from `data` than its episodes are apart."""
    starts = table.dataset.starts
    episode_count = np.clip(starts.searchsorted(MAX_CHECKED_STEPS), 1, table.dataset.episodes // 4)
    split_row = starts[episode_count]
    distances = _compute_distances(data[split_row:], data[:split_row])
    episode_distances = np.maximum.reduceat(distances, starts[:episode_count])
    threshold = DISTANCE_MARGIN * np.quantile(episode_distances, 0.99)
    return np.asarray(_compute_distances(data, points) > threshold + 1e-6)


def _compute_distances(data: Array, points: Array, rank: int = 1) -> Array:
    """Return the distance [Q] from each of `points` to its `rank`-th nearest row of `data`."""
    # In many dimensions, an exact search would visit nearly every row.
    tolerance = 2 if data.shape[1] > MAX_EXACT_DIMENSIONS else 0
    tree = KDTree(data, balanced_tree=False, compact_nodes=False)
    return np.asarray(tree.query(points, [rank], eps=tolerance)[0][:, 0])
