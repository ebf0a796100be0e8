"""Growing arrays, into which a table is read a batch at a time."""

import numpy as np

from zoo.arrays import Array
from zoo.datasets import FLOAT32_EXACT, FLOAT64_EXACT

MIN_RANGE_OVER_ERROR = 100  # above this ratio, rounding a column to float32 is harmless


class ColumnBuffer:
    """The values of one `log.*` key.

    Args:
        width: The number of values in a row.
        dtype: The type to store. If None, the values keep their type, and integers become floats
            once a batch of floats is appended.
    """

    def __init__(self, width: int, dtype: type[np.generic] | None = None) -> None:
        self.width = width
        self._requested_dtype = dtype
        self._dtype: np.dtype | type[np.generic] | None = dtype
        # A bytearray grows in place, whereas concatenating batches would double the memory.
        self._content = bytearray()
        self._min_errors = np.full(width, np.inf)
        self._max_errors = np.full(width, -np.inf)

    def append(self, values: Array) -> None:
        """Add `values`, of shape [rows, width]."""
        if self._dtype is None:
            self._dtype = values.dtype
        elif self._requested_dtype is None and self._dtype == np.int64 != values.dtype:
            self._content = bytearray(self.get_array().astype(values.dtype).data)
            self._dtype = values.dtype
        self._content += values.astype(self._dtype).tobytes()
        if values.dtype != np.uint64 and np.abs(values).max() > FLOAT32_EXACT:
            errors = values - values.astype(np.float32).astype(float)
            self._min_errors = np.minimum(self._min_errors, errors.min(0))
            self._max_errors = np.maximum(self._max_errors, errors.max(0))

    def get_array(self) -> Array:
        """Return the values as [rows, width], without copying them."""
        return np.frombuffer(self._content, self._dtype).reshape(-1, self.width)

    def find_unresolved_columns(self) -> Array:
        """Return [width] booleans: true for large values that float32 cannot distinguish."""
        is_unresolved = np.zeros(self.width, bool)
        for index in np.flatnonzero(self._min_errors <= self._max_errors):
            column = self.get_array()[:, index]
            low, high = float(column.min()), float(column.max())
            error = self._max_errors[index] - self._min_errors[index]
            # Beyond FLOAT64_EXACT, parsing may have merged values before `error` was measured.
            is_rounded = error >= 0.5 or abs(high) >= FLOAT64_EXACT
            is_unresolved[index] = is_rounded and high - low <= MIN_RANGE_OVER_ERROR * error
        return is_unresolved
