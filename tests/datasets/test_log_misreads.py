"""Files that could be misread silently give the correct arrays, or an error with the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

from zoo.datasets import columns
from zoo.datasets.dataset import OfflineDataset
from zoo.datasets.keys import DatasetKeys
from zoo.datasets.sources import open_source
from zoo.errors import InputError

ROWS = np.arange(48)


def make_table(row_count=48, **changes):
    rows = np.arange(row_count)
    structure = {"episode": rows // 4, "step": rows % 4}
    return pd.DataFrame(structure | {"obs": rows / 8, "action": rows % 3, "reward": rows} | changes)


def make_dataset(table, suffix="csv", **keys):
    getattr(table, f"to_{suffix}")(f"log.{suffix}", index=False)
    return OfflineDataset(f"log.{suffix}", log_keys=keys)


def get_in_file_order(arrays, values):
    return values[arrays.rewards.argsort()].tolist()


def write_notes(notes, delimiter=",", note_index=5, row_count=4000, encoding="utf-8"):
    """Write a file with an unused column. `notes` maps a row number to the raw text of its cell."""
    lines = []
    for index in range(-1, row_count):
        cells = [index // 4, index % 4, 0.5, index % 2, index]
        if index < 0:
            cells = ["episode", "step", "obs", "action", "reward"]
        cells.insert(note_index, notes.get(index + 2, "note"))
        lines.append(delimiter.join(map(str, cells)) + "\n")
    Path("log.csv").write_text("".join(lines), encoding)
    return OfflineDataset("log.csv")


@pytest.mark.parametrize("note_index", [0, 2, 5])
@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize(
    "notes",
    [
        {401: '"urgent'},
        {401: '"urgent', 3001: '"late'},
        {401: '"urgent', 3001: 'pipe 12"'},
        {401: '"', 402: '"'},
        {5: '"two\nlines"', 401: '"urgent', 405: 'so"'},
    ],
)
def test_a_stray_quote_is_an_error_with_its_row(notes, delimiter, note_index):
    with pytest.raises(InputError, match="row 401: a cell starts with a quote"):
        write_notes(notes, delimiter, note_index).describe()


@pytest.mark.parametrize("options", [{"row_count": 120_000}, {"encoding": "utf-16"}])
def test_a_stray_quote_is_found_in_a_long_file_and_in_any_encoding(options):
    with pytest.raises(InputError, match="row 401: a cell starts with a quote"):
        write_notes({401: '"urgent'}, **options).describe()


@pytest.mark.parametrize("note_index", [0, 2, 5])
def test_quoted_line_breaks_and_inner_quotes_lose_no_row(note_index):
    notes = {3: 'pipe 12"', 9: '"one, two, three, four, five, six\n\nsaid ""no"", twice"'}
    notes |= {20: '"' + "long\n" * 40_000 + '"', 30: '"urgent" case'}
    assert write_notes(notes, note_index=note_index).log.episodes == 1000


def test_a_second_header_with_more_columns_does_not_hide_the_rows_above_it():
    first = make_table(4)
    second = make_table(8, note="x")[4:]
    Path("log.csv").write_text(first.to_csv(index=False) + second.to_csv(index=False))
    with pytest.raises(InputError, match="row 6 has 6 cells, but the header has 5"):
        OfflineDataset("log.csv").describe()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("first_id", [20_000_001, -20_000_003, 4006381333931, 2**62 + 1])
def test_action_ids_are_exact(first_id, suffix):
    arrays = make_dataset(make_table(action=first_id + ROWS % 3), suffix).log
    assert arrays.action_space == Discrete(3, start=first_id)
    assert get_in_file_order(arrays, arrays.actions) == (first_id + ROWS % 3).tolist()


def test_state_ids_are_exact():
    arrays = make_dataset(make_table(obs=20_000_001 + ROWS), states=30_000_000).log
    assert get_in_file_order(arrays, arrays.observations) == (20_000_001 + ROWS).tolist()


@pytest.mark.parametrize("first_id", [2**30, 2**62])
def test_the_digest_distinguishes_large_ids(first_id):
    tables = [make_table(action=first_id + (ROWS + shift) % 3) for shift in range(3)]
    assert len({make_dataset(table).log.digest for table in tables}) == 3


def test_digest_order_and_split_match_stored_policies():
    """The expected values come from release 0.3.0."""
    arrays = make_dataset(make_table()).log
    assert arrays.digest == "cab308d987d0d840968e017d03d31f71"
    assert (arrays.rewards[::4] // 4).tolist() == [2, 11, 0, 9, 10, 5, 4, 3, 8, 6, 7, 1]
    assert np.flatnonzero(arrays.select_held_out(0.4, 0)).tolist() == [1, 4, 6, 9, 11]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_large_episode_ids_and_times_are_exact(suffix):
    table = make_table(episode=2**62 + ROWS // 4, timestamp=1_700_000_000 * 10**9 + ROWS)
    arrays = make_dataset(table.drop(columns="step")[::-1], suffix, time="timestamp").log
    assert (np.diff(arrays.rewards.reshape(12, 4)) == 1).all()


@pytest.mark.parametrize(
    ("changes", "suffix", "keys", "message"),
    [
        ({"action": 10_000_001 * (1 + ROWS % 3)}, "csv", {}, "10000001 to 30000003.*they are ids"),
        ({"action": np.float32(20_000_001 + ROWS % 3)}, "parquet", {}, "row 1.*a rounded id"),
        ({"action": 2.0**60}, "csv", {}, "row 2, column 'action'.*a rounded id"),
        ({"action": 20_000_001 + ROWS % 3}, "csv", {"low": 0, "high": 3e7}, "'action'.*float32"),
        ({"obs": 20_000_000 + ROWS % 2}, "csv", {}, "'obs'.*too large for float32"),
        ({"obs": 2**62 + ROWS}, "parquet", {}, "'obs'.*too large for float32"),
        ({"episode": 2.0**60 + ROWS // 4}, "parquet", {}, "'episode'.*stored as double"),
        ({"episode": 2.0**60 + ROWS // 4}, "csv", {}, "'episode'.*rounded the id"),
        ({"episode": np.float32(2**24 + ROWS // 4)}, "parquet", {}, "'episode'.*stored as float"),
    ],
)
def test_ids_that_cannot_be_represented_exactly_are_an_error(changes, suffix, keys, message):
    with pytest.raises(InputError, match=message):
        make_dataset(make_table(**changes), suffix, **keys).describe()


def test_large_floats_and_nearly_integer_actions_are_read():
    table = make_table(obs=1_000_003 * ROWS, obs_2=20_000_001, action=(ROWS % 3) * 0.1 * 3 / 0.3)
    arrays = make_dataset(table).log
    assert get_in_file_order(arrays, arrays.observations[:, 0]) == pytest.approx(1_000_003 * ROWS)
    assert get_in_file_order(arrays, arrays.actions) == (ROWS % 3).tolist()


def test_an_action_column_may_have_its_first_fraction_in_a_later_batch():
    actions = np.append(np.arange(40_000) % 3, np.full(4000, 0.5))
    arrays = make_dataset(make_table(44_000, action=actions), "parquet").log
    assert arrays.action_space == Box(0, 2)
    assert get_in_file_order(arrays, arrays.actions[:, 0]) == actions.tolist()


@pytest.mark.parametrize("name", ["observed_reward", "obsolete", "Observer", "obs_reward"])
def test_a_near_miss_of_an_observation_column_is_ambiguous(name):
    table = make_table(**{name: ROWS})
    with pytest.raises(InputError, match=rf"ambiguous .*'{name}'.*log\.observations="):
        make_dataset(table).describe()
    with pytest.raises(InputError, match=rf"ambiguous .*'{name}'.*log\.observations="):
        make_dataset(table.drop(columns="obs")).describe()
    assert make_dataset(table, observations="obs").log.observations.shape == (48, 1)


@pytest.mark.parametrize(
    ("header", "key"),
    [
        ("action_x action_y actionable", "actions"),
        ("action_prob", "actions"),
        ("action action_masked", "masks"),
    ],
)
def test_a_near_miss_of_another_vector_is_ambiguous(header, key):
    with pytest.raises(InputError, match=rf"ambiguous .*'{header.split()[-1]}'.*log\.{key}="):
        columns.find_columns(f"episode obs reward {header}".split(), DatasetKeys())


def test_default_names_match_before_a_separator_or_a_digit():
    names = ["obs", "obs2", "Obs price", "obs.x", "obs[3]", "observation", "observations_4"]
    header = [*names, "episode", "action_id", "observed_reward"]
    indices = columns.find_columns(header, DatasetKeys(reward="observed_reward"))
    assert indices["observations"] == list(range(len(names)))


@pytest.mark.parametrize(
    ("changes", "suffix", "keys"),
    [
        ({}, "csv", {}),
        ({"is_last": ROWS % 4 == 3}, "parquet", {}),
        ({"done": 0}, "csv", {"terminated": False}),
    ],
)
def test_unequal_lengths_without_end_flags_need_log_ends(changes, suffix, keys):
    table = make_table(**changes)[:-2]
    with pytest.raises(InputError, match=r"from 2 to 4 steps.*log\.ends=terminated"):
        make_dataset(table, suffix, **keys).describe()
    assert not make_dataset(table, suffix, **keys, ends="truncated").log.terminated.any()
    dataset = make_dataset(table, suffix, **keys, ends="terminated")
    assert dataset.log.terminated.all()
    assert dataset.describe()["log_keys"]["ends"] == "terminated"
    # A run that was stored without the key still reads its dataset.
    assert OfflineDataset(
        dataset.name, log_keys=keys, digest=dataset.log.digest
    ).log.terminated.all()


def test_a_wide_file_is_read_in_batches_of_many_rows():
    """A batch has a fixed cost for each column, so short batches would make the time quadratic."""
    header = ",".join(["episode,action,reward", *(f"obs_{index}" for index in range(1000))])
    Path("log.csv").write_text(header + ("\n0,0,0" + ",0.125" * 1000) * 2000)
    assert len(list(open_source(Path("log.csv"), DatasetKeys()).read_batches([0]))) == 1


def test_named_columns_are_found_without_a_scan_for_each(monkeypatch):
    header = [f"sensor_temperature_{index}" for index in range(10_000)]
    Path("log.csv").write_text(",".join(["episode,action,reward", *header]) + "\n")
    assert len(open_source(Path("log.csv"), DatasetKeys()).header) == 10_003
    monkeypatch.delattr(columns, "_search_names")
    indices = columns.match_columns(header, DatasetKeys(observations=header[::-1]), "observations")
    assert indices == list(range(10_000))[::-1]
