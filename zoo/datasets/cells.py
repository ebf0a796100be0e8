"""Parsing the cells of a table. An ambiguous cell raises an error that gives its location."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from zoo.arrays import Array
from zoo.datasets import FLOAT32_EXACT, FLOAT64_EXACT
from zoo.errors import InputError

DECIMAL_MARKS = {"point": ".", "comma": ","}
# Spreadsheets write booleans in the language of their locale.
TRUE_PATTERN = "true|t|yes|y|wahr|vrai|verdadero|vero|verdadeiro|waar"
FALSE_PATTERN = "false|f|no|n|falsch|faux|falso|onwaar"
MISSING_ID_PATTERN = "^(NA|#?N/A|n/a|NaN|nan|NULL|null|None)$"
# Spreadsheets write a long id in this form, and so does pandas after a conversion to float64.
ROUNDED_ID_PATTERN = r"^\d([.,]\d+)?(E\+\d\d|e\+(1[6-9]|[2-9]\d))$"

type ArrowConversion = Callable[[pa.Array], pa.Array]


class Cells(NamedTuple):
    """A batch of N cells of one column."""

    values: pa.Array
    column_name: str
    row_numbers: Array  # [N], as a spreadsheet shows them

    @property
    def is_text(self) -> bool:
        return bool(self.values.type == pa.string())

    def format_location(self, index: int) -> str:
        return f"row {self.row_numbers[index]}, column '{self.column_name}'"

    def format_value(self, index: int) -> str:
        return f"{self.values[index].as_py()!r:.40}"

    def reject_invalid(self, is_invalid: Array, message: str) -> None:
        """Raise `InputError` for the first cell at which `is_invalid` [N] is true, if any."""
        if is_invalid.any():
            raise self.build_error(int(is_invalid.argmax()), message)

    def build_error(self, index: int, message: str) -> InputError:
        """Return the error for the cell at `index`, whose value replaces {} in `message`."""
        message = message.replace("{}", self.format_value(index), 1)
        return InputError(f"{self.format_location(index)}: {message}")

    def convert_values(self, convert: ArrowConversion, values: pa.Array, message: str) -> pa.Array:
        """Return `convert(values)`. If that fails, bisect to report the first invalid cell."""
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return convert(values)
        low, high = 0, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                convert(values[low:middle])
                low = middle
            except pa.ArrowInvalid, pa.ArrowNotImplementedError:
                high = middle
        raise self.build_error(low, message)


def decode_array(values: pa.Array) -> pa.Array:
    """Remove dictionary encoding, and trim the whitespace around strings."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type in (pa.string(), pa.large_string(), pa.string_view()):
        return pc.ascii_trim_whitespace(values.cast(pa.string()))
    return values


def find_missing(values: pa.Array) -> Array:
    """Return [N] booleans that are true for null, NaN and the empty string."""
    if values.type == pa.string():
        return np.asarray(pc.equal(pc.binary_length(values), 0).fill_null(True))
    return np.asarray(values.is_null(nan_is_null=True))


class NumberParser:
    """Parses the numbers of one file, which must use one decimal mark throughout.

    Args:
        decimal: The value of `log.decimal`.
        delimiter: The delimiter of the file.
    """

    def __init__(self, decimal: str | None, delimiter: str) -> None:
        self._declared_mark = decimal and DECIMAL_MARKS[decimal]
        self._examples: dict[str, str] = {}  # describes the first cell with each mark
        # These marks are known not to be thousands separators.
        self._confirmed_marks = {"."} if delimiter == "," else set()

    def parse_floats(self, cells: Cells) -> Array:
        """Return float64 values of shape [N], or [N, width] for a column of lists."""
        values = cells.values
        if hasattr(values, "value_lengths"):
            widths = np.asarray(values.value_lengths())
            cells.reject_invalid(
                (widths != widths[0]) | (widths == 0),
                "the list is empty, or its length differs from that of other rows",
            )
            row_numbers = cells.row_numbers.repeat(widths[0])
            elements = Cells(decode_array(values.flatten()), cells.column_name, row_numbers)
            return self.parse_floats(elements).reshape(len(values), -1)
        if cells.is_text:
            if _match_pattern(values[:1], f"(?i)^({TRUE_PATTERN}|{FALSE_PATTERN})$").any():
                return _parse_boolean_words(cells)
            values = self._normalize_text(cells)
        floats = np.asarray(cells.convert_values(_cast_to_float64, values, "{} is not a number"))
        # A value beyond the range of float32 would reach the networks as infinity.
        cells.reject_invalid(~(np.abs(floats) < 3e38), "{} is not a finite number")
        return floats

    def parse_exact(self, cells: Cells) -> Array:
        """Return int64 values if every cell is an exactly known integer, and else float64."""
        floats = self.parse_floats(cells)
        if (floats != np.rint(floats)).any():
            return floats
        if np.abs(floats).max() < _get_exact_limit(cells.values.type):
            return floats.astype(np.int64)
        if not pa.types.is_floating(cells.values.type):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return np.asarray(cells.values.cast(pa.int64()))
        return floats

    def parse_steps(self, cells: Cells) -> Array:
        """Return the values of a step counter, which must be integers."""
        values = self.parse_floats(cells)
        is_invalid = (values % 1 != 0) | (np.abs(values) >= 2**30)
        cells.reject_invalid(
            is_invalid.reshape(len(values), -1).any(1),
            f"{{}} is not a step index; set log.time={cells.column_name} if it is a time, or else "
            "log.step=false",
        )
        return values

    def parse_flags(self, cells: Cells) -> Array:
        """Return the values of a boolean column as 0 and 1."""
        values = self.parse_floats(cells)
        is_invalid = ((values != 0) & (values != 1)).reshape(len(values), -1).any(1)
        cells.reject_invalid(is_invalid, "{} is neither true nor false")
        return values

    def parse_times(self, cells: Cells) -> Array:
        """Return [N] numbers that increase with time, from numbers or from year-first dates."""
        values = cells.values
        time_zone = None
        if cells.is_text and _match_pattern(values, r"\d-|[^-+\d.,eE]|\..*\.").any():
            values = pc.replace_substring(values, "/", "-")
            time_zone = "UTC" if _match_pattern(values, ":.*[-+Z]").any() else None
        elif not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
            return self.parse_exact(cells)
        timestamps = cells.convert_values(
            lambda dates: dates.cast(pa.timestamp("ns", time_zone)),
            values,
            "{} is not a time such as 2024-02-01 14:30; if each episode's rows are in time order "
            "already, set log.time=false",
        )
        return np.asarray(timestamps.cast(pa.int64()))

    def check_decimal_mark(self) -> None:
        """Raise if the mark is ambiguous. Call it last, since any cell may resolve the mark."""
        if len(self._examples) > 1 or self._examples.keys() - self._confirmed_marks:
            raise InputError(
                f"the decimal mark is ambiguous, given {' and '.join(self._examples.values())}; "
                "state it with log.decimal=point or log.decimal=comma"
            )

    def _normalize_text(self, cells: Cells) -> pa.Array:
        """Return the strings with ASCII signs, decimal points and no thousands separators."""
        text = cells.values
        content = text.buffers()[2].to_pybytes()  # much faster to search than each cell
        if not content.isascii():
            text = pc.replace_substring(text, "\u2212", "-")
            text = pc.replace_substring_regex(text, "[\u00a0\u202f]", "")
        has_both_marks = b"." in content and b"," in content
        for mark in ".,":
            if mark.encode() in content and mark != self._declared_mark:
                text = self._remove_thousands_separators(cells, text, mark, has_both_marks)
        return pc.replace_substring(text, ",", ".") if b"," in content else text

    def _remove_thousands_separators(
        self, cells: Cells, text: pa.Array, mark: str, has_both_marks: bool
    ) -> pa.Array:
        """Remove `mark` where it must separate thousands, and record its use in other cells."""
        if mark in self._examples and mark in self._confirmed_marks and not has_both_marks:
            return text
        grouped_pattern = rf"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+"
        fraction_pattern = rf"([^{mark}\deE]\d*){'?' if self._declared_mark else ''}$"
        is_grouped = pc.match_substring_regex(text, grouped_pattern + fraction_pattern)
        text = pc.if_else(is_grouped, pc.replace_substring(text, mark, ""), text)
        has_mark = np.asarray(pc.match_substring(text, mark))
        if self._declared_mark:
            cells.reject_invalid(
                has_mark, "{} does not have the decimal mark that log.decimal states"
            )
        elif has_mark.any():
            index = int(has_mark.argmax())
            example = f"{cells.format_value(index)} in {cells.format_location(index)}"
            self._examples.setdefault(mark, example)
            if (has_mark & ~_match_pattern(text, f"{grouped_pattern}$")).any():
                self._confirmed_marks.add(mark)
        return text


def hash_ids(cells: Cells) -> Array:
    """Return [N] 64-bit hashes, which need less memory than the ids and a lookup table."""
    encoded = cells.values.dictionary_encode()
    ids = encoded.dictionary
    indices = np.asarray(encoded.indices)
    if cells.is_text:
        is_missing = _match_pattern(ids, MISSING_ID_PATTERN)
        cells.reject_invalid(is_missing[indices], "{} stands for a missing id")
        is_rounded = _match_pattern(ids, ROUNDED_ID_PATTERN)
        cells.reject_invalid(
            is_rounded[indices], "a spreadsheet rounded the id {}; save ids as text"
        )
        ids = ids.cast(pa.binary())
    elif pa.types.is_floating(ids.type):
        is_rounded = np.abs(np.asarray(ids), dtype=float) >= _get_exact_limit(ids.type)
        cells.reject_invalid(
            is_rounded[indices],
            f"the id {{}} is stored as {ids.type}, which rounds ids of this size; save ids as "
            "integers or as text",
        )
    return np.asarray(hash_array(np.asarray(ids), categorize=False)[indices])


def _get_exact_limit(arrow_type: pa.DataType) -> int:
    """Return the magnitude from which a float, stored or parsed, may be a rounded integer."""
    return FLOAT32_EXACT if arrow_type == pa.float32() else FLOAT64_EXACT


def _cast_to_float64(values: pa.Array) -> pa.Array:
    return values.cast(pa.float64(), safe=False)


def _parse_boolean_words(cells: Cells) -> Array:
    is_true = _match_pattern(cells.values, f"(?i)^({TRUE_PATTERN})$")
    is_false = _match_pattern(cells.values, f"(?i)^({FALSE_PATTERN})$")
    cells.reject_invalid(~(is_true | is_false), "{} is neither true nor false")
    return is_true.astype(float)


def _match_pattern(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern))
