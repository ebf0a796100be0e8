"""Episodes that are truncated before a dataset's horizon, and whether that is informative."""

import numpy as np

from zoo.arrays import Array
from zoo.datasets.arrays import DatasetArrays
from zoo.datasets.dataset import OfflineDataset
from zoo.evaluation.offline.association import (
    CHECK_LEVEL,
    Strata,
    compute_threshold,
    measure_association,
    rank_in_time,
    standardize,
)
from zoo.evaluation.offline.steps import TransitionTable

MAX_ACTION_INDICATORS = 32  # for the most frequent discrete actions
COLUMNS_PER_BLOCK = 4  # bounds the temporary arrays
EPISODES_PER_PERIOD = 16  # only these are compared, so the logging policy may change over time


def mark_censored(dataset: DatasetArrays) -> Array:
    """Return a mask [E] of the episodes that are truncated before the length of the longest."""
    return np.asarray(~dataset.terminated & (dataset.lengths < dataset.lengths.max()))


def declares_truncation(source: OfflineDataset) -> bool:
    """Return False if `source` shows a truncation only by the absence of a `terminated` flag."""
    keys = source.resolved_keys
    return bool(
        keys.get("truncated") or keys.get("ends") == "truncated" or not keys.get("terminated")
    )


def find_informative_censoring(table: TransitionTable) -> str | None:
    """Test whether truncation depends on what happened in the episode.

    It may depend on the step's index, as with several time limits, and on the episode's time, as
    with episodes that are still running.

    Args:
        table: The rows of the dataset.

    Returns:
        The reason to give no estimate, or None.
    """
    dataset = table.dataset
    censored = mark_censored(dataset)
    if not censored.any():
        return None
    is_censored = table.is_last & censored[table.episodes]
    rows = np.flatnonzero(is_censored | ~table.is_last)
    periods = rank_in_time(dataset.chronology) // EPISODES_PER_PERIOD
    strata = Strata((periods[table.episodes] * table.horizon + table.step_indices)[rows])
    outcomes = strata.center_rows(standardize(1.0 * is_censored[rows, None]))
    causes = _collect_causes(table)
    weights = np.ones(len(rows))
    episodes = table.episodes[rows]
    scores = dict.fromkeys(causes, 0.0)
    for name, values in causes.items():
        threshold = compute_threshold(CHECK_LEVEL / len(causes), 2 * values.shape[1])
        for offset in range(0, values.shape[1], COLUMNS_PER_BLOCK):
            columns = standardize(values[rows, offset : offset + COLUMNS_PER_BLOCK])
            spreads = np.abs(columns - np.median(columns, 0))
            covariates = strata.center_rows(np.column_stack([columns, spreads]))
            association = measure_association(outcomes, covariates, weights, episodes, strata)
            scores[name] = max(scores[name], association.compute_scores().max() / threshold)
    cause = max(scores, key=scores.__getitem__)
    if scores[cause] < 1:
        return None
    return (
        f"The log is censored: {censored.sum():,} of the {dataset.episodes:,} episodes are "
        f"truncated early, at a rate that depends on the {cause}, so the other episodes do not "
        "show what would have followed. Log how they ended, or mark them as terminated if nothing "
        "followed."
    )


def estimate_lost_fraction(dataset: DatasetArrays, effective_episodes: float) -> float:
    """Estimate how many of the policy's episodes may end in a step that the dataset lost.

    A logger that stops before it writes a failing step leaves an episode that looks truncated at
    random. At worst, every such step had the policy's action, and counts as one effective episode.

    Args:
        dataset: The episodes that the estimate uses.
        effective_episodes: How many episodes of the policy they are worth.

    Returns:
        A fraction from 0 to 1.
    """
    censored_count = int(mark_censored(dataset).sum())
    if not censored_count:
        return 0.0
    # An episode that lost its first step is absent. First steps are given the others' loss rate.
    row_count = len(dataset.rewards)
    loss_rate = censored_count / (row_count - dataset.episodes + censored_count)
    return min(loss_rate * (row_count + censored_count) / effective_episodes, 1.0)


def _collect_causes(table: TransitionTable) -> dict[str, Array]:
    """Return the columns [N, C] on which truncation must not depend, by name."""
    actions = table.actions
    if table.has_discrete_actions:
        frequent_labels = np.argsort(-table.action_index.counts)[:MAX_ACTION_INDICATORS]
        actions = np.column_stack([actions, table.action_index.labels[:, None] == frequent_labels])
    causes = {"last action": actions, "last observation": table.states}
    totals = table.payoffs.cumsum(0, dtype=float)
    totals -= (totals - table.payoffs)[table.dataset.starts[table.episodes]]
    for index, name in enumerate(["reward", "cost"][: totals.shape[1]]):
        causes[f"last {name}"] = table.payoffs[:, [index]]
        causes[f"{name} so far"] = totals[:, [index]]
    return causes
