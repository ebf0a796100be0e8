"""Reading a Parquet or CSV file into `DatasetArrays`."""

from pathlib import Path

import pyarrow as pa
from gymnasium.spaces import Discrete

from zoo.datasets import spaces
from zoo.datasets.arrays import DatasetArrays
from zoo.datasets.columns import VECTOR_KEYS, find_columns
from zoo.datasets.episodes import find_episodes
from zoo.datasets.keys import DatasetKeys, KeyValues
from zoo.datasets.sources import TableSource, open_source
from zoo.datasets.table import read_table
from zoo.errors import InputError

ARRAY_NAMES_BY_KEY = {"reward": "rewards", "cost": "costs", "probability": "probabilities"}


def read_file(path: Path, keys: DatasetKeys) -> tuple[DatasetArrays, KeyValues]:
    """Return the dataset, and the resolved `log.*` keys, which name every column that was read."""
    if not path.is_file():
        raise InputError(f"the log {path} is {'a directory' if path.is_dir() else 'missing'}")
    try:
        return _read_source(open_source(path, keys))
    except (InputError, pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None


def _read_source(source: TableSource) -> tuple[DatasetArrays, KeyValues]:
    keys = source.keys
    table = read_table(source, find_columns(source.header, keys))
    order, starts, terminated = find_episodes(table, keys)
    chronology = table.chronology.rank_episodes(order, starts)
    observation_space = spaces.infer_observation_space(table, keys)
    action_space = spaces.infer_action_space(table, keys)
    if "probability" in table.arrays:
        # For continuous actions the column is a density, which may exceed 1.
        is_too_large = isinstance(action_space, Discrete) & (table.arrays["probability"] > 1)
        is_invalid = (table.arrays["probability"] <= 0) | is_too_large
        table.reject_invalid(
            "probability", is_invalid, "is not the probability of an action that was taken"
        )
    steps = {
        ARRAY_NAMES_BY_KEY.get(key, key): table.arrays.pop(key)[order] for key in list(table.arrays)
    }
    del order
    arrays = DatasetArrays.from_steps(
        steps, starts, terminated, observation_space, action_space, chronology
    )
    column_names = {
        key: names if key in VECTOR_KEYS else names[0] for key, names in table.names.items()
    }
    return arrays, keys.model_dump(exclude_none=True) | column_names
