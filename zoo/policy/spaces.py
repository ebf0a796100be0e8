"""Serializing Gymnasium spaces to JSON, and traversing nested spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.errors import InputError

type SpaceDescription = dict[str, Any]
type KeyPath = tuple[str | int, ...]  # the keys and indices that lead into a nested space

MAX_SIZE = 2**27  # the maximum number of elements in one value of a stored space


def _format_bound(values: Array) -> object:
    """Return strings, since JSON has no infinity: a single one if all `values` are equal."""
    numbers = values.astype(np.uint8) if values.dtype == bool else values
    return (numbers.flat[0] if (numbers == numbers.flat[0]).all() else numbers).astype(str).tolist()


def describe_space(space: Space[object]) -> SpaceDescription:
    """Convert `space` to JSON values. An unsupported space raises `InputError`."""
    match space:
        case spaces.Box():
            bounds = {"low": _format_bound(space.low), "high": _format_bound(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            ranges = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **ranges}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [describe_space(child) for child in space.spaces]}
        case spaces.Dict():
            return {
                "type": "Dict",
                "spaces": [[key, describe_space(child)] for key, child in space.items()],
            }
    raise InputError(
        f"the space {space} is not supported; use Box, Discrete, MultiDiscrete, MultiBinary, "
        "Tuple or Dict"
    )


def rebuild_space(description: SpaceDescription, max_size: int = MAX_SIZE) -> Space[object]:
    """Build the space that `describe_space` wrote.

    Args:
        description: Its JSON. An invalid one raises `ValueError`, `TypeError` or `ArithmeticError`.
        max_size: The maximum number of elements that a value of the space may have.

    Returns:
        The space.
    """
    if (size := _count_elements(description)) > max_size:
        raise ValueError(f"a space has {size:,} elements, more than the limit of {max_size:,}")
    return _build_space(description)


def _count_elements(description: object) -> int:
    """Validate `description` and return its size, which bounds what `_build_space` allocates."""
    match description:
        case {"type": "Box", "shape": [*shape]} | {"type": "MultiBinary", "n": [*shape]}:
            if _are_integers(shape, minimum=1):
                return math.prod(shape)
        case {"type": "MultiBinary", "n": int(n)} if _are_integers(n, minimum=1):
            return n
        case {"type": "Discrete", "n": int(n), "start": int(start)}:
            if _are_integers([n, start, start + n]):
                return 1
        case {"type": "MultiDiscrete", "nvec": [*nvec], "start": [*start]}:
            if _are_integers(nvec, minimum=1) and _are_integers(start):
                return int(np.size(nvec))
        case {"type": "Tuple", "spaces": [*children]}:
            return sum(map(_count_elements, children))
        case {"type": "Dict", "spaces": [*children]} if len(dict(children)) == len(children):
            return sum(_count_elements(child) for _, child in children)
    raise ValueError(f"cannot read the space {description!s:.200}")


def _are_integers(values: object, minimum: int = -(2**63)) -> bool:
    """Return whether every element of nested lists is an int64 of at least `minimum`."""
    if isinstance(values, list):
        return all(_are_integers(value, minimum) for value in values)
    return type(values) is int and minimum <= values < 2**63


def _build_space(description: SpaceDescription) -> Space[object]:
    match description:
        case {"type": "Box", "shape": shape, "dtype": str(dtype), "low": low, "high": high}:
            if np.dtype(dtype).kind in "biuf":
                low, high = _read_bound(low, shape, dtype), _read_bound(high, shape, dtype)
                if not (np.isposinf(low) | np.isneginf(high)).any():
                    return spaces.Box(low, high, tuple(shape), np.dtype(dtype))
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": str(dtype)}:
            return spaces.MultiDiscrete(nvec, dtype, start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "spaces": children}:
            return spaces.Tuple([_build_space(child) for child in children])
        case {"type": "Dict", "spaces": children}:
            return spaces.Dict([(key, _build_space(child)) for key, child in children])
    raise ValueError(f"cannot read the space {description!s:.200}")


def _read_bound(bound: object, shape: list[int], dtype: str) -> Array:
    # Use the object dtype, since a string dtype gives every element the size of the longest.
    texts = np.array(np.frompyfunc(str, 1, 1)(np.array(bound, object)), object)
    with np.errstate(over="raise"):
        values = texts.astype(np.uint8 if dtype == "bool" else dtype)
    if values.shape not in ((), tuple(shape)) or np.isnan(values).any():
        raise ValueError(f"{bound!s:.200} is not a bound of a Box of shape {shape}")
    return np.full(shape, values, dtype)


def list_leaves(space: Space[object], path: KeyPath = ()) -> list[tuple[KeyPath, Space[object]]]:
    """Return the key path and the space of each leaf, which is any space but Tuple and Dict."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return [(path, space)]
    children = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return [leaf for key, child in children for leaf in list_leaves(child, (*path, key))]
