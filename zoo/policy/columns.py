"""Observations with named values, for a policy that was trained on a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.policy.coding import ObservationBatch


def get_named_values(data: Any) -> dict[str, Any] | None:
    """Split a table into its columns, or a row into its values.

    Args:
        data: A DataFrame, a Series, an Arrow table, a mapping, a named tuple or a structured array.

    Returns:
        The columns or the values by name, or None for any other `data`.
    """
    if hasattr(data, "_fields"):
        return dict(zip(data._fields, data, strict=True))
    if isinstance(data, np.ndarray | np.void):
        labels = data.dtype.names
    elif hasattr(data, "keys"):
        labels = data.keys()
    else:
        labels = getattr(data, "column_names", None) or getattr(data, "columns", None)
    if labels is None:
        return None
    for name, count in Counter(map(str, labels)).items():
        if count > 1:
            raise InputError(f"the input has {count} columns named '{name}'")
    return {str(label): data[label] for label in labels}


def order_columns(
    observations: ObservationBatch, names: Sequence[str], shape: tuple[int, ...]
) -> ObservationBatch:
    """Put the named values of a batch into the order that the policy was trained with.

    Args:
        observations: A table with named columns, or a sequence of rows, which may have names.
        names: The dataset's observation columns, in order.
        shape: The shape of one observation.

    Returns:
        The batch without names. Rows that had none are unchanged.
    """
    if not _is_series_of_rows(observations) and (columns := get_named_values(observations)):
        return _stack_columns(observations, columns, names, shape)
    if isinstance(observations, np.ndarray) and observations.dtype != object:
        return observations
    return [_order_row(row, names, shape) for row in observations]


def _is_series_of_rows(data: Any) -> bool:
    """Return whether `data` is a Series of rows. A Series with a text index is a single row."""
    is_series = getattr(data, "ndim", None) == 1 and hasattr(data, "keys")
    return is_series and not any(isinstance(label, str) for label in data.index)


def _order_row(row: object, names: Sequence[str], shape: tuple[int, ...]) -> object:
    if (values := get_named_values(row)) is None:
        return row
    columns = {name: [_unpack_cells(value)] for name, value in values.items()}
    return _stack_columns(row, columns, names, shape)[0]


def _unpack_cells(values: object) -> object:
    """Convert an object array to a list, since NumPy cannot cast array cells to floats."""
    if hasattr(values, "__array__") and (array := np.asarray(values)).dtype == object:
        return array.tolist()
    return values


def _stack_columns(
    source: object, columns: Mapping[str, object], names: Sequence[str], shape: tuple[int, ...]
) -> Array:
    if set(columns) != set(names):
        # pandas labels the columns of an array 0, 1 and so on, which are positions and not names.
        if isinstance(source, Mapping) or list(columns) != list(map(str, range(len(columns)))):
            raise _build_mismatch_error(list(columns), names)
        names = list(columns)
    size = int(np.prod(shape))
    arrays = []
    for name in names:
        try:
            array = np.atleast_1d(np.asarray(_unpack_cells(columns[name]), float))
            arrays.append(array.reshape(len(array), -1))
        except (TypeError, ValueError) as error:
            raise InputError(f"column '{name}' needs a number for each row: {error}") from error
    shapes = [array.shape for array in arrays]
    if len({length for length, _ in shapes}) != 1 or sum(width for _, width in shapes) != size:
        raise InputError(
            f"expected {size} value(s) for each row, but the columns {_format_names(names)} have "
            f"the shapes {shapes!s:.200}"
        )
    return np.hstack(arrays).reshape(-1, *shape)


def _build_mismatch_error(actual: Sequence[str], expected: Sequence[str]) -> InputError:
    differences = {
        "lacks": sorted(set(expected) - set(actual)),
        "has the unknown": sorted(set(actual) - set(expected)),
    }
    causes = [f"{verb} {_format_names(names)}" for verb, names in differences.items() if names]
    return InputError(
        f"the policy takes the columns {_format_names(expected)}, but the input "
        f"{' and '.join(causes)}; select or rename its columns"
    )


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
