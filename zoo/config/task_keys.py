"""The keys that modify an environment or a dataset, in commands and in study files."""

from typing import Any, overload

from pydantic import Field, ValidationInfo, field_validator

from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.settings import Settings
from zoo.simulation.failure import RULE_SYNTAX, FailureRule
from zoo.simulation.noise import parse_action_noise
from zoo.simulation.source import DataSource
from zoo.simulation.task import Task
from zoo.stats.ranges import RANGE_KEYS, parse_range


class TaskKeys(Settings):
    env: dict[str, Any] = Field(default_factory=dict, description="the environment's keywords")
    wrappers: list[Any] = Field(default_factory=list, description="Gymnasium wrappers")
    action_noise: Any = Field(
        None, description="normal error on each action, in half-widths of the Box, or a range"
    )
    failure: str | None = Field(None, description=f"what a failed episode is: {RULE_SYNTAX}")
    return_range: Any = Field(None, description="[LOW, HIGH] that every return lies within")
    cost_range: Any = Field(None, description="[LOW, HIGH] of an episode's summed cost")
    log: dict[str, Any] = Field(default_factory=dict, description="how a log is read")

    @field_validator("action_noise")
    @classmethod
    def _check_noise(cls, value: object) -> object:
        parse_action_noise(value)
        return value

    @field_validator("failure")
    @classmethod
    def _check_failure(cls, value: str | None) -> str | None:
        return None if value is None else str(FailureRule.parse(value))

    @field_validator(*RANGE_KEYS)
    @classmethod
    def _check_range(cls, value: object, info: ValidationInfo) -> object:
        parse_range(str(info.field_name), value)
        return value

    @overload
    def apply_to(self, task: Task) -> Task: ...
    @overload
    def apply_to(self, task: DataSource) -> DataSource: ...
    def apply_to(self, task: DataSource) -> DataSource:
        """Return a copy of `task` with these keys applied."""
        if isinstance(task, OfflineDataset):
            task = task.with_keys(self.log)
        elif self.log:
            raise InputError(f"log.* keys are for a log, which {task.name} is not")
        task = task.with_changes(self.env, self.wrappers, self.action_noise, self.failure)
        return task.with_ranges(self.return_range, self.cost_range)
