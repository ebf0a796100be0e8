"""Opening a Parquet or CSV file as a header and batches of cells."""

import codecs
import csv
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import batched, compress, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from zoo.arrays import Array
from zoo.datasets import PARQUET_SUFFIXES, TEXT_SUFFIXES
from zoo.datasets.columns import REQUIRED_KEYS, match_columns
from zoo.datasets.keys import DatasetKeys, KeyValues
from zoo.datasets.records import iterate_records
from zoo.errors import InputError

METADATA_KEY = b"riskzoo.log"  # under which a Parquet file stores its `log.*` keys
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 20  # a title or notes may precede the header
CELLS_PER_BATCH = 2**18
MIN_BATCH_ROWS = 2048  # a batch has a fixed cost for each column, which enough rows must share

# The columns, and the number of each row as a spreadsheet shows it.
type ColumnBatch = tuple[list[pa.Array], Array]


class TableSource(NamedTuple):
    header: list[str]
    read_batches: Callable[[list[int]], Iterator[ColumnBatch]]  # takes the indices of the columns
    keys: DatasetKeys  # the user's keys, with those that the file stores as defaults
    delimiter: str = ","


def open_source(path: Path, keys: DatasetKeys) -> TableSource:
    """Read the header of a file, whose suffix determines its format."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _open_parquet(path, keys)
    if path.suffix.lower() in TEXT_SUFFIXES:
        return _open_csv(path, keys)
    raise InputError("a log is a .parquet or a .csv file; save it as one of these")


def _open_parquet(path: Path, keys: DatasetKeys) -> TableSource:
    schema = pyarrow.parquet.read_schema(path)
    header = schema.names
    stored_keys = _parse_stored_keys(schema.metadata or {})

    def read_batches(indices: list[int]) -> Iterator[ColumnBatch]:
        names = [header[index] for index in indices]
        next_row = 1
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(2**15, columns=names, use_threads=False):
                yield [batch[name] for name in names], next_row + np.arange(len(batch))
                next_row += len(batch)

    return TableSource(header, read_batches, keys.with_defaults(stored_keys))


def _parse_stored_keys(metadata: dict[bytes, bytes]) -> KeyValues:
    try:
        return dict(json.loads(metadata.get(METADATA_KEY, "{}")))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the metadata {METADATA_KEY.decode()} is not a JSON object: {error}"
        ) from None


def _open_text(path: Path, encoding: str | None) -> TextIO:
    """Open a file in `encoding`, or else in UTF-8 unless its byte-order mark declares UTF-16.

    An invalid byte becomes an escape such as \\xfc, so ids in any encoding remain distinct.
    """
    with path.open("rb") as stream:
        is_utf16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = encoding or ("utf-16" if is_utf16 else "utf-8-sig")
    return path.open(encoding=encoding, errors="backslashreplace")


def _open_csv(path: Path, keys: DatasetKeys) -> TableSource:
    with _open_text(path, keys.encoding) as text:
        lines = list(islice(text, HEADER_SEARCH_LINES))
    if not any(map(str.strip, lines)):
        raise InputError("the file is empty")
    header_index, delimiter, header = _find_header(lines, keys)

    def read_batches(indices: list[int]) -> Iterator[ColumnBatch]:
        reward_column = match_columns(header, keys, "reward")[0]
        batch_size = max(CELLS_PER_BATCH // len(header), MIN_BATCH_ROWS)
        blank_characters = f" \t\n{delimiter}"
        next_row = header_index + 2  # row numbers start at 1
        with _open_text(path, keys.encoding) as text:
            body = islice(text, header_index + 1, None)
            records = iterate_records(body, next_row, delimiter, len(header), reward_column)
            for batch in batched(records, batch_size, strict=False):
                has_values = [bool(record.lstrip(blank_characters)) for record in batch]
                row_numbers = next_row + np.flatnonzero(has_values)
                next_row += len(batch)
                if len(row_numbers):
                    content = "".join(compress(batch, has_values)).encode()
                    table = _parse_csv(content, row_numbers, delimiter, len(header))
                    yield [table[index].combine_chunks() for index in indices], row_numbers

    return TableSource(header, read_batches, keys, delimiter)


def _parse_csv(content: bytes, row_numbers: Array, delimiter: str, column_count: int) -> pa.Table:
    """Split `content`, which has a record for each of `row_numbers`, into columns of strings."""
    names = list(map(str, range(column_count)))
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def skip_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=skip_invalid_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if invalid_rows:
        row = invalid_rows[0]
        raise InputError(
            f"row {row_numbers[row.number - 1]} has {row.actual_columns} cells, but the header has "
            f"{column_count}"
        )
    return table


def _find_header(lines: list[str], keys: DatasetKeys) -> tuple[int, str, list[str]]:
    """Return the index, the delimiter and the cells of the line with the best header score."""
    best_score = (-1, 0)
    best_header = (0, DELIMITERS[0], list[str]())
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):  # with the wrong delimiter, a wide line is one overlong cell
                cells = next(csv.reader([line], delimiter=delimiter), [])
                score = _score_header(cells, keys)
                if score > best_score:
                    best_score = score
                    best_header = (index, delimiter, cells)
        if best_score[0] == len(REQUIRED_KEYS):  # a later header would hide the rows above it
            break
    return best_header


def _score_header(cells: list[str], keys: DatasetKeys) -> tuple[int, int]:
    """Return the number of required keys that `cells` match, and then the number of cells."""
    match_count = 0
    for key in REQUIRED_KEYS:
        with suppress(InputError):
            match_count += bool(match_columns(cells, keys, key))
    return match_count if len(cells) >= len(REQUIRED_KEYS) else 0, len(cells)
