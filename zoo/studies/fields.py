"""The validated field types of study files and of params.yaml."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

MAX_RUNS = 100_000


def check_label(label: str) -> str:
    """Return `label`, or raise `ValueError` if it is not a valid directory name."""
    if len(label.encode()) > 100:
        raise ValueError(f"the name '{label[:20]}...' names a directory: use at most 100 bytes")
    if not re.fullmatch(r"\w[\w.+=-]*", label):
        raise ValueError(f"the name '{label}' names a directory: use letters, digits and . _ + = -")
    return label


def find_duplicate(names: Iterable[str]) -> str | None:
    """Return a name that occurs twice, ignoring case as some file systems do."""
    counts = Counter(name.casefold() for name in names)
    return next((name for name, count in counts.items() if count > 1), None)


def _check_distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice")
    return seeds


def _expand_seeds(value: object) -> Iterable[Any]:
    """Expand a count, or a mapping with `first` and `count`, to a list of seeds."""
    if isinstance(value, list | tuple | range):
        return value
    if isinstance(value, dict):
        if value.keys() != {"first", "count"} or type(value["first"]) is not int:
            raise ValueError(f"expected {{first: 100, count: 10}} or the like, not {value!r:.40}")
        return [value["first"] + seed for seed in _expand_seeds(value["count"])]
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if (type(value) is int or type(value) is float) and 1 <= value <= MAX_RUNS and value % 1 == 0:
        return list(range(int(value)))
    raise ValueError(
        f"expected a list of seeds or a count from 1 to {MAX_RUNS:,}, not {value!r:.40}"
    )


Label = Annotated[str, AfterValidator(check_label)]
Seeds = Annotated[
    list[NonNegativeInt],
    Field(min_length=1),
    BeforeValidator(_expand_seeds),
    AfterValidator(_check_distinct),
]
NONE_AS_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
Section = Annotated[dict[str, Any], NONE_AS_EMPTY]
KeyValues = Annotated[dict[str, Any], Field(default_factory=dict)]
