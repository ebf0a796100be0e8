"""The rank of each episode in time, and the source of the ends of episodes."""

import numpy as np
import pandas as pd
import pytest

from zoo.datasets.dataset import OfflineDataset

EPISODE_COUNT = 40
RANKS = np.arange(EPISODE_COUNT).repeat(2)
STEPS = np.tile([0, 1], EPISODE_COUNT)
SHUFFLED = np.random.default_rng(0).permutation(EPISODE_COUNT).repeat(2)
DATES = pd.Timestamp("2024-01-30") + pd.to_timedelta(RANKS * 24 + STEPS, unit="h")


def make_dataset(columns, shuffle=False, suffix="csv", **keys):
    """Return a dataset in which each reward is the true rank of its episode."""
    table = pd.DataFrame({"step": STEPS, "obs": 0.5, "action": STEPS, "reward": RANKS, **columns})
    table = table.sample(frac=1, random_state=0) if shuffle else table
    getattr(table, f"to_{suffix}")(f"log.{suffix}", index=False)
    return OfflineDataset(f"log.{suffix}", log_keys=keys)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("columns", "shuffle"),
    [
        ({"episode": SHUFFLED, "date": DATES}, True),
        ({"episode": SHUFFLED, "date": DATES.where(STEPS == 0)}, True),
        ({"episode": SHUFFLED, "timestamp": 1_700_000_000 + 60 * RANKS + STEPS}, True),
        ({"episode": RANKS + 2**60}, True),
        ({"episode": RANKS, "date": DATES.floor("7D")}, True),
        ({"episode": RANKS, "date": "last Monday"}, True),
        ({"episode": RANKS, "time": STEPS + SHUFFLED / 100}, True),
        ({"episode": SHUFFLED * 7919}, False),
        ({"episode": [f"user {index}" for index in SHUFFLED]}, False),
    ],
)
def test_episodes_are_ranked_by_date_then_id_then_row(columns, shuffle, suffix):
    arrays = make_dataset(columns, shuffle, suffix).log
    assert arrays.chronology.tolist() == arrays.rewards[::2].tolist()
    subset = arrays.select(np.array([5, 3, 3]))
    assert subset.chronology.tolist() == subset.rewards[::2].tolist()


def test_chronology_changes_neither_digest_nor_order_nor_split():
    forward, backward = (make_dataset({"episode": ids}).log for ids in (RANKS, -RANKS))
    assert (forward.chronology + backward.chronology == EPISODE_COUNT - 1).all()
    assert forward.digest == backward.digest
    assert np.array_equal(forward.rewards, backward.rewards)
    assert np.array_equal(forward.select_held_out(0.3, 0), backward.select_held_out(0.3, 0))


@pytest.mark.parametrize(
    ("columns", "keys", "terminated"),
    [
        ({}, {}, True),
        ({"done": 0}, {"terminated": False}, True),
        ({}, {"ends": "terminated"}, True),
        ({}, {"ends": "truncated"}, False),
        ({"truncated": STEPS}, {}, False),
        ({"done": STEPS}, {"ends": "truncated"}, True),
    ],
)
def test_ends_come_from_a_column_then_from_the_key(columns, keys, terminated):
    dataset = make_dataset({"episode": RANKS, **columns}, **keys)
    assert (dataset.log.terminated == terminated).all()
