"""Reading and writing offline datasets, which agents can use in place of an environment."""

import re
from pathlib import PurePath

import gymnasium

MINARI_PREFIX = "minari:"
PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
# Above these magnitudes, the type cannot represent every integer.
FLOAT32_EXACT = 2**24
FLOAT64_EXACT = 2**53


def is_dataset_name(name: object) -> bool:
    """Return whether `name` is a path, `minari:ID`, or a string with a file extension."""
    if not isinstance(name, str):
        return isinstance(name, PurePath)
    if name.startswith(MINARI_PREFIX) or name.lower().endswith(PARQUET_SUFFIXES + TEXT_SUFFIXES):
        return True
    return bool(re.fullmatch(r"[^:]*\.[a-z]+", name)) and name not in gymnasium.registry
