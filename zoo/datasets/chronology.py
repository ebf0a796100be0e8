"""The order in time of a table's episodes, which the estimator uses to detect drift."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from zoo.arrays import Array
from zoo.datasets.cells import Cells, NumberParser, find_missing
from zoo.errors import InputError

MAX_MEDIAN_ID_GAP = 10  # sparser integer ids may be random, like hashes or customer numbers


class ChronologyReader:
    """Collects dates and integer episode ids. A column that it cannot parse is ignored.

    Args:
        episode_column: The index of the column of episode ids.
        time_columns: The indices of the columns that may hold dates, in order of preference.
        decimal: The value of `log.decimal`.
        delimiter: The delimiter of the file.
    """

    def __init__(
        self, episode_column: int, time_columns: list[int], decimal: str | None, delimiter: str
    ) -> None:
        self._episode_column = episode_column
        self._parser = NumberParser(decimal, delimiter)
        self._times = {index: bytearray() for index in time_columns}
        self._ids: bytearray | None = bytearray()

    def add_batch(self, batch: Mapping[int, Cells]) -> None:
        """Read the next rows from `batch`, which maps a column's index to its cells."""
        if self._ids is not None:
            try:
                self._ids += np.asarray(batch[self._episode_column].values.cast(pa.int64())).data
            except pa.ArrowInvalid, pa.ArrowNotImplementedError:
                self._ids = None
        for index in list(self._times):
            try:
                self._times[index] += self._parse_times(batch[index]).data
            except InputError:
                del self._times[index]

    def _parse_times(self, cells: Cells) -> Array:
        """Return [N] floats, with NaN for an empty cell."""
        is_present = ~find_missing(cells.values)
        times = np.full(len(is_present), np.nan)
        if is_present.any():
            row_numbers = cells.row_numbers[is_present]
            present_cells = Cells(cells.values.filter(is_present), cells.column_name, row_numbers)
            parsed_times = self._parser.parse_times(present_cells)
            times[is_present] = parsed_times.reshape(len(row_numbers), -1)[:, 0]
        return times

    def rank_episodes(self, order: Array, starts: Array) -> Array:
        """Rank the episodes by date, then by consecutive integer id, then by row in the file.

        Args:
            order: [N] row indices, episode after episode.
            starts: [E + 1] offsets of the episodes in `order`.

        Returns:
            [E] ranks, a permutation in which 0 is the earliest episode.
        """
        first_rows = np.minimum.reduceat(order, starts[:-1])
        sort_keys = [first_rows]
        if self._ids is not None and len(first_rows) > 1:
            ids = np.frombuffer(self._ids, np.int64)[first_rows]
            if np.median(np.diff(np.sort(ids)).view(np.uint64)) <= MAX_MEDIAN_ID_GAP:
                sort_keys.append(ids)
        for content in reversed(self._times.values()):
            times = np.frombuffer(content)[order]
            start_times = np.fmin.reduceat(times, starts[:-1])
            end_times = np.fmax.reduceat(times, starts[:-1])
            # This is false if the clock restarts in each episode, or if an episode has no date.
            if start_times.max() > np.median(end_times):
                sort_keys.append(start_times)
        self._ids = None
        self._times = {}
        return np.lexsort(sort_keys).argsort()
