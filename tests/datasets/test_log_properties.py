"""Any file gives the values that it contains, or an `InputError`."""

import csv
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.datasets.dataset import OfflineDataset
from zoo.datasets.keys import DatasetKeys
from zoo.errors import InputError

with_more_examples = settings(max_examples=100)

HEADER = ["episode", "step", "obs", "action", "reward"]
CLEAN_ROWS = [[row // 2, row % 2, row / 4, row % 3, row] for row in range(6)]
CLEAN_TEXT = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *CLEAN_ROWS])
NOTES = st.text('"",;\t\n\r aé', max_size=6)
DELIMITERS = st.sampled_from(",;\t|")
FLOATS = st.floats(-1e6, 1e6)
KEYS = st.sampled_from([{}, {"states": 9}, {"choices": 3}, {"low": 0, "high": 3}, {"step": False}])
NAMES = st.sampled_from([*HEADER, "time", "done", "cost", "probability", "action_mask", "obs_2"])


def read_bytes(content, name="log.csv", **keys):
    Path(name).write_bytes(content)
    return OfflineDataset(name, log_keys=keys).log


def list_episodes(arrays):
    steps = list(
        zip(arrays.observations[:, 0], arrays.actions.tolist(), arrays.rewards, strict=True)
    )
    return sorted(
        steps[start:end] for start, end in zip(arrays.starts, arrays.starts[1:], strict=False)
    )


def check_invariants(arrays):
    assert all(np.isfinite(array).all() for array in arrays.steps.values())
    assert {len(array) for array in arrays.steps.values()} == {arrays.starts[-1]}
    assert all(action in arrays.action_space for action in arrays.actions)
    assert sorted(arrays.chronology) == list(range(arrays.episodes))
    assert len(arrays.digest) == 32


@with_more_examples
@given(
    episodes=st.lists(
        st.lists(st.tuples(FLOATS, st.integers(0, 4), FLOATS, NOTES), min_size=1, max_size=3),
        min_size=1,
        max_size=4,
    ),
    first_id=st.integers(-(2**62), 2**62),
    delimiter=DELIMITERS,
    decimal=st.sampled_from(["point", "comma"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    random=st.randoms(use_true_random=False),
)
def test_a_valid_csv_file_gives_its_values(
    episodes, first_id, delimiter, decimal, quoting, encoding, random
):
    def format_float(value):
        return repr(value).replace(".", "," if decimal == "comma" else ".")

    rows = [
        [first_id + index, step, format_float(obs), first_id + action, format_float(reward), note]
        for index, episode in enumerate(episodes)
        for step, (obs, action, reward, note) in enumerate(episode)
    ]
    random.shuffle(rows)
    order = random.sample(range(6), 6)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [row[index] for index in order] for row in [[*HEADER, "note"], *rows]
    )
    arrays = read_bytes(text.getvalue().encode(encoding), decimal=decimal, ends="terminated")
    assert list_episodes(arrays) == sorted(
        [(np.float32(obs), first_id + action, reward) for obs, action, reward, _ in episode]
        for episode in episodes
    )


@with_more_examples
@given(
    st.lists(st.text('"" a,', max_size=3), min_size=6, max_size=6), st.integers(0, 5), DELIMITERS
)
def test_unescaped_text_in_an_unused_column_never_loses_a_row(notes, note_index, delimiter):
    lines = [
        delimiter.join(map(str, [*row[:note_index], note, *row[note_index:]]))
        for row, note in zip([HEADER, *CLEAN_ROWS], ["note", *notes], strict=True)
    ]
    with suppress(InputError):
        arrays = read_bytes("\n".join(lines).encode(), ends="terminated", step=False)
        assert list_episodes(arrays) == list_episodes(read_bytes(CLEAN_TEXT.encode()))


@with_more_examples
@given(st.text("0123456789.,-+e ", min_size=1, max_size=9), st.sampled_from(["point", "comma"]))
def test_a_number_is_read_as_python_reads_it(cell, decimal):
    mark, thousands = ".," if decimal == "point" else ",."
    with suppress(InputError):
        arrays = read_bytes(f"episode;obs;action;reward\n0;0;0;{cell}\n".encode(), decimal=decimal)
        assert arrays.rewards.item() == float(cell.replace(thousands, "").replace(mark, "."))


FRAGMENTS = st.binary(max_size=3) | st.sampled_from(
    [b'"', b"\n", b"\r", b",", b"\0", b"1e39", b"9" * 20, b"TRUE", b"2024-02-01", b"\xff\xfe", b"-"]
)


@with_more_examples
@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN_TEXT)), st.integers(0, 4), FRAGMENTS), max_size=3),
    NAMES,
    KEYS,
)
def test_a_damaged_csv_file_gives_a_consistent_dataset_or_an_input_error(edits, step_name, keys):
    content = bytearray(CLEAN_TEXT.replace("step", step_name).encode())
    for offset, length, fragment in edits:
        content[offset : offset + length] = fragment
    with suppress(InputError):
        check_invariants(read_bytes(content, **keys))


def make_columns(elements, arrow_type=None):
    return st.lists(elements, min_size=6, max_size=6).map(lambda cells: pa.array(cells, arrow_type))


ARROW_COLUMNS = st.one_of(
    make_columns(st.integers(-(2**63), 2**63 - 1)),
    make_columns(st.integers(2**64 - 3, 2**64 - 1), pa.uint64()),
    make_columns(st.integers(-128, 127), pa.int8()),
    make_columns(st.floats() | st.none(), pa.float64()),
    make_columns(st.floats(width=16), pa.float16()),
    make_columns(st.booleans()),
    make_columns(st.none()),
    make_columns(st.text(max_size=2)),
    make_columns(st.binary(max_size=2)),
    make_columns(st.decimals(0, 3, places=1), pa.decimal128(4, 1)),
    make_columns(st.dates()),
    make_columns(st.datetimes()),
    make_columns(st.times()),
    make_columns(st.integers(0, 9), pa.duration("s")),
    make_columns(st.lists(st.integers(0, 1), max_size=2), pa.list_(pa.int64())),
    make_columns(st.tuples(st.integers(0, 1), st.integers(0, 1)), pa.list_(pa.int64(), 2)),
    make_columns(st.just([[0, 1], [1, 0]])),
    make_columns(st.just({"part": 1})),
    make_columns(st.just([("part", 1)]), pa.map_(pa.string(), pa.int64())),
)


@with_more_examples
@given(NAMES, ARROW_COLUMNS, KEYS, st.sampled_from(["{}", "{}", "{}", "[1]", "{", '{"step": 1.5}']))
def test_any_parquet_column_gives_a_consistent_dataset_or_an_input_error(
    name, column, keys, metadata
):
    columns = dict(zip(HEADER, map(list, zip(*CLEAN_ROWS, strict=True)), strict=True))
    table = pa.table(columns | {name: column}, metadata={"riskzoo.log": metadata})
    pyarrow.parquet.write_table(table, "log.parquet")
    with suppress(InputError):
        check_invariants(OfflineDataset("log.parquet", log_keys=keys).log)


@with_more_examples
@given(st.floats(0, 1), st.binary(max_size=4))
def test_a_damaged_parquet_file_gives_a_consistent_dataset_or_an_input_error(position, fragment):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(list(zip(*CLEAN_ROWS, strict=True)), HEADER), stream)
    content = bytearray(stream.getvalue())
    offset = int(position * len(content))
    content[offset : offset + 2] = fragment
    with suppress(InputError):
        check_invariants(read_bytes(content, "log.parquet"))


VALUES = st.one_of(
    st.sampled_from([*HEADER, "*", "", "hex", "utf-16", "idna", "comma", "truncated", "0,1"]),
    st.integers(),
    st.just(10**30),
    st.floats(),
    st.booleans(),
    st.text(max_size=3),
    st.lists(st.floats(), max_size=2),
)


@with_more_examples
@given(st.sampled_from(list(DatasetKeys.model_fields)), VALUES)
def test_any_key_gives_a_consistent_dataset_or_an_input_error(key, value):
    bounds = {"low": -1, "high": 9} if key in ("low", "high") else {}
    with suppress(InputError):
        check_invariants(read_bytes(CLEAN_TEXT.encode(), **bounds | {key: value}))
