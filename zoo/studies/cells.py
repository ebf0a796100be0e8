"""The units of a study: the trained runs, or the fixed policy, of one row on one task."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from zoo.datasets.dataset import OfflineDataset
from zoo.provenance import fingerprint
from zoo.simulation.source import DataSource
from zoo.studies.schema import LOGGING_POLICY
from zoo.training.spec import RunSpec


def get_dataset_path(directory: Path, seed: int) -> Path:
    return directory / f"seed-{seed}.parquet"


def _select_seed_dataset(source: DataSource, directory: Path | None, seed: int) -> DataSource:
    """Return the dataset recorded for `seed` in `directory`, or `source` if there is none."""
    if directory and isinstance(source, OfflineDataset):
        return source.with_name(get_dataset_path(directory, seed).as_posix())
    return source


class SweepPoint(NamedTuple):
    """One value of a swept setting. `name` is the last component of the setting's key."""

    name: str
    value: float


@dataclass(frozen=True)
class Cell:
    """The runs of one task, one row and one point of that row's sweep.

    Attributes:
        task: The task's name.
        row: The row's label.
        point: The swept setting, or None if the row has no sweep.
        spec: The settings that all seeds share.
        objective: The risk measure that selects the champion.
        env: What the policies are evaluated on. For a dataset this may be a simulator.
        seeds: The training seeds.
        dataset_directory: The directory with a recorded dataset for each seed, if any.
    """

    task: str
    row: str
    point: SweepPoint | None
    spec: RunSpec
    objective: str
    env: DataSource
    seeds: list[int]
    dataset_directory: Path | None = None

    def get_spec(self, seed: int) -> RunSpec:
        source = _select_seed_dataset(self.spec.task, self.dataset_directory, seed)
        return replace(self.spec, seed=seed, task=source)

    def get_inputs(self, seed: int) -> list[str]:
        """Return the names of the sources that only the run of `seed` has."""
        if self.dataset_directory is None:
            return []
        path = get_dataset_path(self.dataset_directory, seed)
        return [fingerprint.get_source_name(path, "recorded")]

    @property
    def relative_path(self) -> Path:
        """The cell's directory, relative to `Plan.models`."""
        point = f"{self.point.name}={self.point.value:g}" if self.point else ""
        return Path(self.task, self.row, point)

    def get_policy_path(self, seed: int) -> Path:
        """Return a path relative to `Plan.models`. A linear agent's seeds share one directory."""
        return self.relative_path / (f"seed-{seed}" if self.spec.neural else "seeds")


@dataclass(frozen=True)
class Baseline:
    """Like a `Cell`, but with a fixed `policy`: a directory, a URI or `my_module:function`."""

    task: str
    row: str
    policy: str
    env: DataSource
    objective: str
    seeds: list[int]
    dataset_directory: Path | None = None

    @property
    def is_logging_policy(self) -> bool:
        """Whether this is the policy that generated the dataset in `env`."""
        return self.policy == LOGGING_POLICY and self.env.is_dataset

    def get_dataset(self, seed: int) -> DataSource:
        return _select_seed_dataset(self.env, self.dataset_directory, seed)


def get_constraints(spec: RunSpec) -> dict[str, float]:
    """Return the upper bound of each metric that the agent is constrained on."""
    return dict(getattr(spec.agent, "limits", {}))
