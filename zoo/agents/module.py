"""The state that an agent shares with its callbacks, its validation and its checkpoint code."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from zoo.agents import optimization
from zoo.agents.settings import AgentSettings
from zoo.data.base import BaseDataModule
from zoo.policy.base import Policy
from zoo.simulation.source import DataSource


def get_callbacks(trainer: Trainer) -> list[Callback]:
    """Return `trainer.callbacks`, which Lightning does not declare."""
    return trainer.callbacks  # type: ignore[attr-defined, no-any-return]


def get_datamodule(trainer: Trainer) -> BaseDataModule | None:
    """Return `trainer.datamodule`, which Lightning does not declare. Validation may have none."""
    return trainer.datamodule  # type: ignore[attr-defined, no-any-return]


class AgentModule(LightningModule):
    """The base class of `Agent`, for the modules that `Agent` imports. Subclass `Agent` instead.

    Attributes:
        settings: The validated `agent.*` settings.
        task: The environment or offline dataset.
        policy: The policy that is stored and served. It always acts with the current weights.
        validation_episodes: The number of episodes in one validation or test, over all ranks.
        recorded: The values that `record` received in this batch: floats or tensors, by name.
        latest_metrics: The metrics of the latest batch.
    """

    settings: AgentSettings
    task: DataSource
    policy: Policy
    validation_episodes = 100
    recorded: dict[str, list[Any]]
    latest_metrics: dict[str, float]

    @property
    def threads(self) -> int | None:
        """The DataModule's `threads`, which also applies to the agent's own episodes."""
        return getattr(get_datamodule(self.trainer), "threads", None)

    def prepare_optimization(self) -> None:
        """Cache what `optimize` needs from the Trainer, once its optimizers exist."""
        self._networks = optimization.group_parameters(self)
