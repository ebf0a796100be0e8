"""Reading the columns of a table into arrays, one batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from zoo.arrays import Array
from zoo.datasets.buffers import ColumnBuffer
from zoo.datasets.cells import Cells, NumberParser, decode_array, find_missing, hash_ids
from zoo.datasets.chronology import ChronologyReader
from zoo.datasets.columns import VECTOR_KEYS, ColumnMapping, match_columns
from zoo.datasets.sources import TableSource
from zoo.errors import InputError

FLAG_KEYS = ("terminated", "truncated", "masks")
DTYPES: dict[str, type[np.generic]] = {
    "observations": np.float32,
    "actions": np.float32,
    "step": np.int32,
    **dict.fromkeys(FLAG_KEYS, np.bool_),
}


@dataclass
class ColumnTable:
    """The N non-blank rows of a file, in file order.

    Attributes:
        arrays: The values of each key: [N, width] for a vector, and else [N].
        names: The column names of each key.
        row_offsets: [2, G]. From index `row_offsets[0, g]` on, a row's number in the file is its
            index plus `row_offsets[1, g]`.
        chronology: The dates and ids that rank the episodes in time.
        unresolved: [width] booleans for observations and for actions, which are true for a column
            whose values float32 cannot distinguish.
    """

    arrays: dict[str, Array]
    names: dict[str, list[str]]
    row_offsets: Array
    chronology: ChronologyReader
    unresolved: dict[str, Array]

    def get_row_number(self, index: int) -> int:
        """Convert an index of `arrays` to the row number in the file."""
        first_indices, offsets = self.row_offsets
        return int(index + offsets[first_indices.searchsorted(index, side="right") - 1])

    def reject_invalid(self, key: str, is_invalid: Array, message: str) -> None:
        """Raise `InputError` for the first value of `key` at which `is_invalid` is true, if any."""
        if is_invalid.any():
            index, component = divmod(int(is_invalid.argmax()), is_invalid[0].size)
            value = str(self.arrays[key][index].flat[component]).removesuffix(".0")
            name = self.names[key][min(component, len(self.names[key]) - 1)]
            row_number = self.get_row_number(index)
            raise InputError(f"row {row_number}, column '{name}': {value} {message}")


def read_table(source: TableSource, columns: ColumnMapping) -> ColumnTable:
    """Parse the `columns` of `source`. An invalid cell raises `InputError`."""
    parser = NumberParser(source.keys.decimal, source.delimiter)
    parse_functions: dict[str, Callable[[Cells], Array]] = {
        "episode": hash_ids,
        "time": parser.parse_times,
        "step": parser.parse_steps,
        **dict.fromkeys(FLAG_KEYS, parser.parse_flags),
    }
    dtypes = dict(DTYPES)
    for key in ("actions", "observations") if source.keys.states else ("actions",):
        if len(columns[key]) == 1:  # a single column may contain ids, which float32 would round
            parse_functions[key] = parser.parse_exact
            del dtypes[key]
    time_columns = match_columns(source.header, source.keys, "time")
    chronology = ChronologyReader(
        columns["episode"][0], time_columns, source.keys.decimal, source.delimiter
    )
    buffers: dict[str, ColumnBuffer] = {}
    row_offsets = []
    row_count = last_offset = 0
    required_columns = set(chain(*columns.values()))
    for batch, row_numbers in _iterate_batches(source, required_columns, time_columns):
        chronology.add_batch(batch)
        for key, indices in columns.items():
            parse_cells = parse_functions.get(key, parser.parse_floats)
            values = np.column_stack([parse_cells(batch[index]) for index in indices])
            width = values.shape[1]
            if key not in buffers:
                buffers[key] = ColumnBuffer(width if key in VECTOR_KEYS else 1, dtypes.get(key))
            if width != buffers[key].width:
                message = f"it holds {width} values, not {buffers[key].width}"
                raise batch[indices[0]].build_error(0, message)
            buffers[key].append(values)
        offsets = row_numbers - row_count - np.arange(len(row_numbers))
        change_indices = np.diff(offsets, prepend=last_offset).nonzero()[0]
        row_offsets.append([row_count + change_indices, offsets[change_indices]])
        row_count += len(row_numbers)
        last_offset = offsets[-1]
    if not row_count:
        raise InputError("the log has no rows")
    parser.check_decimal_mark()
    arrays = {
        key: buffer.get_array() if key in VECTOR_KEYS else buffer.get_array()[:, 0]
        for key, buffer in buffers.items()
    }
    names = {key: [source.header[index] for index in indices] for key, indices in columns.items()}
    unresolved = {
        key: buffers[key].find_unresolved_columns() for key in ("observations", "actions")
    }
    return ColumnTable(arrays, names, np.hstack(row_offsets), chronology, unresolved)


def _iterate_batches(
    source: TableSource, required: set[int], optional: list[int]
) -> Iterator[tuple[dict[int, Cells], Array]]:
    """Yield cells by column index, and their row numbers.

    Blank rows are skipped. Any other row must have a value in each of the `required` columns.
    """
    indices = sorted(required) + [index for index in optional if index not in required]
    for raw_columns, row_numbers in source.read_batches(indices):
        columns = [decode_array(column) for column in raw_columns]
        is_missing = np.array([find_missing(column) for column in columns[: len(required)]])
        has_values = ~is_missing.all(0)
        if not has_values.any():
            continue
        if not has_values.all():
            columns = [column.filter(has_values) for column in columns]
            is_missing = is_missing[:, has_values]
            row_numbers = row_numbers[has_values]
        batch = {
            index: Cells(column, source.header[index], row_numbers)
            for index, column in zip(indices, columns, strict=True)
        }
        for cells, is_cell_missing in zip(batch.values(), is_missing, strict=False):
            cells.reject_invalid(is_cell_missing, "the value is missing")
        yield batch, row_numbers
