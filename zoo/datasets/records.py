"""Splitting CSV text into records, without letting a stray quote merge rows into one cell."""

import re
from collections.abc import Iterable, Iterator

from zoo.errors import InputError

NUMBER_PATTERN = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+\W*)?", re.IGNORECASE)
QUOTING_HINT = 'remove the quote, or put the cell in quotes and write each quote inside it as ""'


def iterate_records(
    lines: Iterable[str], first_row: int, delimiter: str, column_count: int, reward_column: int
) -> Iterator[str]:
    """Yield the text of each row, which spans several lines if a quoted cell does.

    At most one line of a valid row can itself look like a row, with a cell for each column and a
    number for the reward.

    Args:
        lines: The lines below the header.
        first_row: The row number of the first of them.
        delimiter: The character between cells.
        column_count: The number of cells in the header.
        reward_column: The index of the column of rewards.

    Raises:
        InputError: A quoted cell is never closed, or it contains rows of the table.
    """
    separator = re.escape(delimiter)
    open_cell = '"(?:[^"]|"")*+'
    complete_cell = f'(?:{open_cell}"|(?!"))[^{separator}]*+{separator}'
    ends_inside_quotes = re.compile(f"(?:{complete_cell})*+{open_cell}").fullmatch
    lines = iter(lines)
    for row_number, line in enumerate(lines, first_row):
        if '"' not in line or not ends_inside_quotes(line):
            yield line
            continue
        record = [line]
        row_like_count = int(_is_row(line.split(delimiter), column_count, reward_column))
        is_closed = False
        for next_line in lines:
            record.append(next_line)
            row_like_count += _is_row(next_line.split(delimiter), column_count, reward_column)
            is_closed = not ends_inside_quotes('"' + next_line)
            if is_closed or row_like_count > 1:
                break
        if row_like_count > 1 or (not is_closed and any(map(str.strip, record[1:]))):
            raise InputError(
                f'row {row_number}: a cell starts with a quote (") that is not closed on its line, '
                f"so the rows below would be read as part of that cell; {QUOTING_HINT}"
            )
        yield "".join(record)


def _is_row(cells: list[str], column_count: int, reward_column: int) -> bool:
    """Return whether `cells` form a row, in which quoted delimiters may have added cells."""
    extra_count = len(cells) - column_count
    # Each extra cell may shift the reward to the right.
    candidates = cells[reward_column : reward_column + extra_count + 1]
    return extra_count >= 0 and any(map(NUMBER_PATTERN.fullmatch, candidates))
