"""Grouping the rows of a table into complete episodes in time order."""

from typing import NamedTuple

import numpy as np

from zoo.arrays import Array
from zoo.datasets.columns import normalize_name
from zoo.datasets.keys import DatasetKeys
from zoo.datasets.table import ColumnTable
from zoo.errors import InputError


class EpisodeIndex(NamedTuple):
    order: Array  # [N] row indices of the table, episode after episode
    starts: Array  # [E + 1] offsets in `order`
    terminated: Array  # [E]


def find_episodes(table: ColumnTable, keys: DatasetKeys) -> EpisodeIndex:
    """Group and validate the rows. The id, step, time and end columns are removed from `table`."""
    ids = table.arrays.pop("episode")
    sort_key = next((key for key in ("step", "time") if key in table.arrays), None)
    order = np.lexsort([table.arrays[sort_key], ids] if sort_key else [ids])
    ids = ids[order]
    has_next = np.append(ids[1:] == ids[:-1], False)  # the next row is in the same episode
    del ids
    starts = np.append(0, (~has_next).nonzero()[0] + 1)
    if sort_key == "step":
        _check_steps(table, order, starts, has_next[:-1])
    elif sort_key:
        _check_times(table, order, has_next[:-1], is_explicit=bool(keys.time))
    return EpisodeIndex(order, starts, _read_terminations(table, order, has_next, keys))


def _check_steps(table: ColumnTable, order: Array, starts: Array, has_next: Array) -> None:
    """Raise if an episode repeats a step, skips one, or starts at another step than the others."""
    steps = table.arrays.pop("step")[order]
    name = table.names["step"][0]
    is_discontinuous = (np.diff(steps) != 1) & has_next
    if is_discontinuous.any():
        index = int(is_discontinuous.argmax())
        rows = _format_row_pair(table, order, index)
        if steps[index] == steps[index + 1]:
            raise InputError(f"{rows} are both step {steps[index]} of one episode")
        raise InputError(
            f"an episode lacks step {steps[index] + 1}, between {rows}; if '{name}' is a time that "
            f"may have gaps, set log.time={name}"
        )
    first_steps = steps[starts[:-1]]
    values, counts = np.unique(first_steps, return_counts=True)
    expected_step = values[counts.argmax()]
    is_unexpected = first_steps != expected_step
    # If the counter runs through the whole dataset, no two episodes have the same first step.
    if counts.max() > 1 and is_unexpected.any():
        episode = is_unexpected.argmax()
        raise InputError(
            f"the episode of row {table.get_row_number(order[starts[episode]])} starts at step "
            f"{first_steps[episode]}, but others start at {expected_step}; if it is complete, set "
            f"log.time={name}"
        )


def _check_times(table: ColumnTable, order: Array, has_next: Array, is_explicit: bool) -> None:
    """Allow reordering only with `log.time`, since a column named `time` may be the time left."""
    times = table.arrays.pop("time")[order]
    name = table.names["time"][0]
    is_reordered = (order[1:] < order[:-1]) & has_next
    if not is_reordered.any():
        return
    if not is_explicit:
        rows = _format_row_pair(table, order, int(is_reordered.argmax()))
        raise InputError(
            f"{rows} of one episode are not in the order of '{name}'; set log.time={name} to sort "
            "by it, or log.time=false to keep their order"
        )
    is_tied = (times[1:] == times[:-1]) & has_next
    if is_tied.any():
        rows = _format_row_pair(table, order, int(is_tied.argmax()))
        raise InputError(
            f"{rows} of one episode have the same '{name}', so their order is ambiguous; add a "
            "column 'step'"
        )


def _format_row_pair(table: ColumnTable, order: Array, index: int) -> str:
    first, second = sorted(map(table.get_row_number, order[index : index + 2]))
    return f"rows {first} and {second}"


def _read_terminations(
    table: ColumnTable, order: Array, has_next: Array, keys: DatasetKeys
) -> Array:
    """Return whether each episode terminated, from the columns or else from `log.ends`."""
    final_flags = {}
    for key in "terminated", "truncated":
        if key not in table.arrays:
            continue
        flags = table.arrays.pop(key)[order]
        is_premature = flags & has_next
        if is_premature.any():
            index = is_premature.argmax()
            raise InputError(
                f"row {table.get_row_number(order[index])} ends its episode in column "
                f"'{table.names[key][0]}', but row {table.get_row_number(order[index + 1])} "
                "continues it; give each episode a unique id, and add a column 'step' if the rows "
                "are out of order"
            )
        final_flags[key] = flags[~has_next]
    if not final_flags:
        return np.full(np.count_nonzero(~has_next), keys.ends != "truncated")
    if "truncated" not in final_flags:
        return final_flags["terminated"]
    if "terminated" not in final_flags:
        return ~final_flags["truncated"]
    is_unfinished = ~(final_flags["terminated"] | final_flags["truncated"])
    if is_unfinished.any():
        row_number = table.get_row_number(order[~has_next][is_unfinished.argmax()])
        raise InputError(
            f"row {row_number} is the last of its episode, but neither terminated nor truncated; "
            "add the missing rows, or set one of the two flags"
        )
    # A column `done` is true for both termination and truncation.
    if normalize_name(table.names["terminated"][0]).startswith("done"):
        return ~final_flags["truncated"]
    return final_flags["terminated"]
