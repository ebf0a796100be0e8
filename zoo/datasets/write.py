"""Writing episodes to a Parquet or CSV file with the default column names."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from zoo import files
from zoo.arrays import Array
from zoo.datasets import PARQUET_SUFFIXES
from zoo.datasets.sources import METADATA_KEY
from zoo.errors import InputError


def check_writable(path: Path) -> None:
    """Raise `InputError` unless `path` is a new Parquet or CSV file."""
    if path.suffix.lower() not in (*PARQUET_SUFFIXES, ".csv"):
        raise InputError(f"a log is written as .parquet or .csv, which {path} is not")
    files.check_not_exists(path)


def write_columns(columns: dict[str, Array], path: Path, keys: Mapping[str, object]) -> None:
    """Write a table atomically.

    Args:
        columns: Arrays by name. One of shape [N, width] becomes NAME_0, NAME_1 and so on.
        path: A Parquet or CSV file.
        keys: The `log.*` keys, which a Parquet file stores in its metadata.
    """
    flat_columns: dict[str, Array] = {}
    for name, array in columns.items():
        values = array.astype(np.int8) if array.dtype == bool else array
        if values.ndim > 1:
            flat_columns |= {f"{name}_{index}": column for index, column in enumerate(values.T)}
        else:
            flat_columns[name] = values
    is_csv = path.suffix.lower() == ".csv"
    write_table = pyarrow.csv.write_csv if is_csv else pyarrow.parquet.write_table
    with files.open_atomic(path) as stream:
        write_table(pa.table(flat_columns, metadata={METADATA_KEY: json.dumps(keys)}), stream)
