"""The two sources of experience: an environment that can be stepped, or an offline dataset."""

from pathlib import PurePath

from zoo.datasets import is_dataset_name
from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.simulation.registry import AnyEnv, EnvCreator
from zoo.simulation.task import Task

# Both have `name`, the two spaces, `horizon`, `has_costs`, `has_masks` and `describe()`.
DataSource = Task | OfflineDataset
TaskLike = DataSource | str | PurePath | EnvCreator | AnyEnv


def build_source(reference: TaskLike) -> DataSource:
    """Return the dataset that a path or `minari:ID` names, or else the task of an environment."""
    if isinstance(reference, Task | OfflineDataset):
        return reference
    if isinstance(reference, PurePath) or is_dataset_name(reference):
        return OfflineDataset(str(reference))
    return Task(reference)


def build_task(reference: TaskLike) -> Task:
    """Return the task of an environment. A dataset raises `InputError`, since it cannot step."""
    source = build_source(reference)
    if source.is_dataset:
        raise InputError(
            f"{source.name} is a log, which cannot be played; name an environment with --env, or "
            "estimate from a log with --log"
        )
    return source
