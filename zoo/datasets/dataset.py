"""An offline dataset, from which agents learn and policies are estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np

from zoo.datasets import MINARI_PREFIX, minari
from zoo.datasets.arrays import DatasetArrays
from zoo.datasets.keys import DatasetKeys, KeyValues
from zoo.errors import InputError
from zoo.stats.ranges import HasRanges

# These keys determine the observation and action spaces of a policy.
SPACE_KEYS = ("observations", "actions", "states", "choices", "low", "high")
END_KEYS = ("terminated", "truncated", "ends")
FAILURE_RULES = (None, "cost", "none")


@dataclass(frozen=True)
class OfflineDataset(HasRanges):
    """A Parquet file, a CSV file or `minari:ID`, which is read on first use.

    Attributes:
        name: The file's path, or `minari:ID`.
        log_keys: The `log.*` keys.
        digest: The digest that the content must have, as stored with a policy; or None.
        failure: "cost", "none", or None for the default.
    """

    name: str
    log_keys: Mapping[str, object] = field(default_factory=dict)
    digest: str | None = None
    failure: str | None = None

    is_dataset: ClassVar[Literal[True]] = True
    gamma: ClassVar[None] = None  # a dataset has no discount factor
    table: ClassVar[None] = None  # a dataset has no transition table

    def __post_init__(self) -> None:
        super().__post_init__()
        keys = DatasetKeys.parse(self.log_keys, "log").model_dump(exclude_none=True)
        if keys and self.is_minari:
            raise InputError(f"{self.name} states its own spaces and has no columns for log.* keys")
        object.__setattr__(self, "log_keys", keys)

    @classmethod
    def from_task_arguments(
        cls,
        env: str | PurePath,
        keywords: Mapping[str, object] | None = None,
        wrappers: Sequence[object] = (),
        action_noise: object = None,
        failure: str | None = None,
        **options: Any,
    ) -> OfflineDataset:
        """Build a dataset from the arguments of `zoo.Task`, which `describe` also returns."""
        return cls(str(env), **options).with_changes(
            keywords or {}, wrappers, action_noise, failure
        )

    def with_changes(
        self,
        keywords: Mapping[str, object],
        wrappers: Sequence[object] = (),
        action_noise: object = None,
        failure: str | None = None,
    ) -> OfflineDataset:
        """Return a copy with `failure`, and reject the other arguments of `Task.with_changes`."""
        if keywords or wrappers or action_noise or failure not in FAILURE_RULES:
            raise InputError(
                f"{self.name} is a log, so env.*, wrappers, action_noise and failure cannot "
                "change it, except failure=cost or none; its own keys are log.*"
            )
        return replace(self, failure=failure) if failure else self

    def with_keys(self, keys: Mapping[str, object]) -> OfflineDataset:
        """Return a copy with additional `log.*` keys, which override the existing ones."""
        if not keys:
            return self
        merged = DatasetKeys.parse(keys, "log").with_defaults(self.log_keys)
        return replace(self, log_keys=merged.model_dump(exclude_none=True), digest=None)

    def with_name(self, name: str) -> OfflineDataset:
        """Return the dataset `name` with the same `log.*` keys, and no expected digest."""
        return OfflineDataset(name, {} if name.startswith(MINARI_PREFIX) else self.log_keys)

    @property
    def is_minari(self) -> bool:
        return self.name.startswith(MINARI_PREFIX)

    @property
    def path(self) -> Path:
        """The file, or the directory of a Minari dataset."""
        if self.is_minari:
            return minari.get_directory(self.name)
        return Path(self.name).expanduser()

    @cached_property
    def _content(self) -> tuple[DatasetArrays, KeyValues]:
        from zoo.datasets.read import read_file

        keys: KeyValues = {}
        if self.is_minari:
            arrays = minari.read_dataset(self.name)
        else:
            arrays, keys = read_file(self.path, DatasetKeys.parse(self.log_keys))
        if self.digest and self.digest != arrays.digest:
            raise InputError(f"the log {self.name} has changed since it was trained on")
        # The digest includes the termination flags, so a stored run does not need `log.ends`.
        has_known_ends = self.digest or self.is_minari or any(map(keys.get, END_KEYS))
        if not has_known_ends and np.ptp(arrays.lengths):
            raise InputError(
                f"{self.path}: the episodes have from {arrays.lengths.min()} to "
                f"{arrays.lengths.max()} steps and no column says why they end, which is "
                "ambiguous; set log.ends=terminated if each is complete, log.ends=truncated if "
                "they were cut off, or add a column 'terminated' if they differ"
            )
        return arrays, keys

    @property
    def log(self) -> DatasetArrays:
        """The episodes as arrays."""
        return self._content[0]

    @property
    def resolved_keys(self) -> KeyValues:
        """The explicit and the inferred `log.*` keys, which name every column that was read."""
        return self._content[1]

    def describe(self) -> dict[str, Any]:
        """Return the arguments of `zoo.Task` that rebuild this dataset, as JSON values.

        They name the columns of each vector, so that another file is read in the same order.
        """
        keys = dict(self.log_keys)
        if not self.digest:
            keys |= {key: value for key, value in self.resolved_keys.items() if key in SPACE_KEYS}
        description = {"env": self.name, "keywords": {}, "wrappers": []}
        options = self.declared_ranges | ({"failure": self.failure} if self.failure else {})
        return description | options | {"log_keys": keys, "digest": self.digest or self.log.digest}

    def __getstate__(self) -> dict[str, object]:
        """Omit the arrays, which another process reads itself."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def __deepcopy__(self, memo: object) -> OfflineDataset:
        """Return `self`, since it is immutable and a copy would read the file again."""
        return self

    @property
    def observation_space(self) -> gymnasium.Space[object]:
        return self.log.observation_space

    @cached_property
    def dataset_space(self) -> gymnasium.Space[object] | None:
        """A Minari dataset's Dict or Tuple space, which `observation_space` flattens."""
        return minari.read_nested_space(self.name) if self.is_minari else None

    @property
    def action_space(self) -> gymnasium.Space[object]:
        return self.log.action_space

    @property
    def has_costs(self) -> bool:
        return self.log.costs is not None

    @property
    def has_masks(self) -> bool:
        return self.log.masks is not None

    @cached_property
    def horizon(self) -> int:
        """The number of steps of the longest episode."""
        return int(self.log.lengths.max())
