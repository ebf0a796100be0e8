"""Inferring the spaces of a table from its values and the `log.*` keys.

Inference also converts the observations and actions of the table to the dtype of their space.
"""

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.datasets import FLOAT32_EXACT
from zoo.datasets.keys import DatasetKeys, KeyValues
from zoo.datasets.table import ColumnTable
from zoo.errors import InputError

MAX_CHOICES = 100  # integers with a wider range may be continuous quantities
MIN_NON_INTEGER_FRACTION = 0.02  # rarer non-integers among integer actions may be typing errors
ACTION_SPACE_HINT = "give log.choices=N for choices from 0, or log.low= and log.high= for amounts"


def infer_observation_space(table: ColumnTable, keys: DatasetKeys) -> Space[object]:
    """Return Discrete for `log.states`, and else an unbounded Box, as data shows no bounds."""
    if keys.states:
        return _convert_to_discrete(table, "observations", spaces.Discrete(keys.states))
    return spaces.Box(-np.inf, np.inf, _convert_to_float32(table, "observations").shape[1:])


def infer_action_space(table: ColumnTable, keys: DatasetKeys) -> Space[object]:
    """Return the declared space, Discrete for one column of integers, or the bounding Box."""
    actions = table.arrays["actions"]
    masks = table.arrays.get("masks")
    if masks is not None:
        if keys.low or keys.choices not in (None, masks.shape[1]):
            raise InputError(
                f"the masks are for {masks.shape[1]} choices, which contradicts log.choices or "
                "log.low and log.high"
            )
        space = _convert_to_discrete(table, "actions", spaces.Discrete(masks.shape[1]))
        is_allowed = np.take_along_axis(masks, table.arrays["actions"][:, None], 1)
        table.reject_invalid("actions", ~is_allowed, "is an action that the row's mask forbids")
        return space
    if keys.choices:
        return _convert_to_discrete(table, "actions", spaces.Discrete(keys.choices))
    if keys.low and keys.high:
        return _build_declared_box(table, keys.low, keys.high)
    if actions.shape[1] == 1:
        is_non_integer = _find_non_integers(actions)
        if is_non_integer.mean() < MIN_NON_INTEGER_FRACTION:
            message = f"is ambiguous among integers; {ACTION_SPACE_HINT}"
            table.reject_invalid("actions", is_non_integer, message)
            return _convert_to_discrete(table, "actions", _infer_discrete_space(table))
    actions = _convert_to_float32(table, "actions")
    low, high = actions.min(0), actions.max(0)
    table.reject_invalid(
        "actions",
        (low == high)[None],
        "is the only value of this action; omit the column, or give log.low= and log.high=",
    )
    return spaces.Box(low, high)


def describe_spaces(observation_space: Space[object], action_space: Space[object]) -> KeyValues:
    """Return the `log.*` keys that declare these spaces, omitting any that keys cannot express."""
    keys: KeyValues = {}
    for key, space in ("states", observation_space), ("choices", action_space):
        if isinstance(space, spaces.Discrete) and space.start == 0:
            keys[key] = int(space.n)
    if isinstance(action_space, spaces.Box) and action_space.is_bounded():
        keys["low"] = action_space.low.ravel().tolist()
        keys["high"] = action_space.high.ravel().tolist()
    return keys


def _infer_discrete_space(table: ColumnTable) -> spaces.Discrete[np.int64]:
    """Return the range from the minimum to the maximum of a column of integer actions."""
    actions = table.arrays["actions"]
    name = table.names["actions"][0]
    low, high = round(actions.min().item()), round(actions.max().item())
    if high - low >= MAX_CHOICES:
        raise InputError(
            f"column '{name}' is ambiguous, with integers from {low} to {high}; "
            f"{ACTION_SPACE_HINT}. If they are ids, replace them with 0, 1, 2 and so on"
        )
    if low <= -(2**63) or high >= 2**63 - 1:
        raise InputError(
            f"column '{name}' has actions near {high}, beyond 64-bit integers; replace them with "
            "0, 1, 2 and so on"
        )
    return spaces.Discrete(high - low + 1, start=low)


def _convert_to_discrete(
    table: ColumnTable, key: str, space: spaces.Discrete[np.int64]
) -> Space[object]:
    """Convert the single column of `key` to integers in `space`, and return `space`."""
    values = table.arrays[key]
    if values.shape[1] != 1:
        raise InputError(f"Discrete {key} are one column, not {values.shape[1]}")
    is_non_integer = _find_non_integers(values)
    if values.dtype.kind == "f":
        table.reject_invalid(
            key,
            ~is_non_integer & (np.abs(values) >= FLOAT32_EXACT),
            "may be a rounded id; save ids as text or as 64-bit integers",
        )
        values = values.round()
    low = int(space.start)
    high = low + int(space.n) - 1
    is_invalid = (values < low) | (values > high) | is_non_integer
    table.reject_invalid(key, is_invalid, f"is not an integer from {low} to {high}")
    table.arrays[key] = values[:, 0].astype(np.int64, copy=False)
    return space


def _find_non_integers(values: Array) -> Array:
    """Return true for each value that is not an integer. 2.9999999999999996 counts as 3."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    values = np.where(np.abs(values) < FLOAT32_EXACT / 2, values.astype(np.float32), values)
    return np.asarray(values != values.round())


def _convert_to_float32(table: ColumnTable, key: str) -> Array:
    """Convert the values of `key` to the dtype of a Box, or raise if that would merge them."""
    table.reject_invalid(
        key,
        table.unresolved[key][None],
        "is too large for float32 to distinguish this column's values; subtract a constant from "
        "the column, or number its values from 0 if they are ids",
    )
    table.arrays[key] = table.arrays[key].astype(np.float32, copy=False)
    return table.arrays[key]


def _build_declared_box(table: ColumnTable, *bounds: list[float]) -> spaces.Box:
    """Return the Box with `log.low` and `log.high` as `bounds`, which must contain every action."""
    actions = _convert_to_float32(table, "actions")
    size = actions.shape[1]
    if any(len(bound) not in (1, size) for bound in bounds):
        raise InputError(f"log.low and log.high take one number, or one for each of {size} actions")
    low, high = (np.full(size, bound, np.float32) for bound in bounds)
    if (low >= high).any():
        raise InputError("log.low must be less than log.high")
    is_outside = (actions < low) | (actions > high)
    table.reject_invalid("actions", is_outside, "is outside log.low and log.high")
    return spaces.Box(low, high)
