"""The bounds that a user declares on an episode's return or summed cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError

RANGE_KEYS = ("return_range", "cost_range")
DeclaredRange = tuple[float | None, float | None]  # None marks an unknown bound
RangeLike = Sequence[float | None] | Array


def parse_range(key: str, value: object) -> DeclaredRange | None:
    """Validate `return_range` or `cost_range`.

    Args:
        key: The name of the setting, for the error message.
        value: `[LOW, HIGH]`, in which one end may be None or infinite; or None.

    Returns:
        The two ends, with None for an unknown one; or None if no range was given.
    """
    if value is None:
        return None
    value = value.tolist() if isinstance(value, np.ndarray) else value
    ends = list(value) if isinstance(value, list | tuple) else []
    is_numeric = all(isinstance(end, Real | None) and not isinstance(end, bool) for end in ends)
    if len(ends) == 2 and is_numeric:
        low, high = get_bounds((ends[0], ends[1]))
        if low < high and (math.isfinite(low) or math.isfinite(high)):
            return (low if math.isfinite(low) else None, high if math.isfinite(high) else None)
    raise InputError(
        f"{key} is [LOW, HIGH] with LOW below HIGH, and null for one unknown end, not {value!r}"
    )


def get_bounds(declared: DeclaredRange | None) -> tuple[float, float]:
    """Convert a declared range to two numbers.

    Args:
        declared: The result of `parse_range`.

    Returns:
        The lower and the upper bound, infinite where none is declared.
    """
    low, high = declared or (None, None)
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


@dataclass(frozen=True, kw_only=True)
class HasRanges:
    """The base class of a `Task` and of a dataset, on which a user may declare the ranges."""

    # Any `RangeLike` is accepted, and `__post_init__` converts it to a `DeclaredRange`.
    return_range: Any = None
    cost_range: Any = None

    def __post_init__(self) -> None:
        for key in RANGE_KEYS:
            object.__setattr__(self, key, parse_range(key, getattr(self, key)))

    def with_ranges(
        self, return_range: RangeLike | None = None, cost_range: RangeLike | None = None
    ) -> Self:
        """Declare bounds on an episode's totals.

        Args:
            return_range: [LOW, HIGH] of the return. None keeps the present one.
            cost_range: The same for the summed cost.

        Returns:
            A copy with these ranges.
        """
        ranges = zip(RANGE_KEYS, (return_range, cost_range), strict=True)
        changes = {key: parse_range(key, value) for key, value in ranges if value is not None}
        return replace(self, **changes) if changes else self

    @property
    def declared_ranges(self) -> dict[str, Any]:
        """The ranges that are set, by the keys `return_range` and `cost_range`."""
        return {key: list(ends) for key in RANGE_KEYS if (ends := getattr(self, key))}
