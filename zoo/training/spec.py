"""The fully resolved settings of one training run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat, PositiveInt

from zoo.agents.settings import AgentSettings
from zoo.data.settings import DataSettings
from zoo.settings import Settings
from zoo.simulation.source import DataSource

if TYPE_CHECKING:
    from zoo.policy.base import Policy

# These Trainer arguments are not part of a run's identity, so a resumed run may change them.
PLACEMENT_KEYS = ("accelerator", "max_time", "max_steps", "enable_progress_bar", "profiler")


class CheckpointSettings(Settings):
    every_seconds: PositiveFloat = Field(60, description="between checkpoints")
    every_steps: PositiveInt | None = Field(None, description="the same, in units of the budget")


@dataclass(frozen=True)
class RunSpec:
    name: str
    agent_class: str  # an import path, since importing Lightning takes seconds
    task: DataSource
    seed: int
    budget: int
    agent: AgentSettings
    data: DataSettings
    trainer: Mapping[str, Any]
    checkpoint: CheckpointSettings
    init: str | None = None  # the stored policy that it starts from
    half_weights: bool = False  # in the stored policy
    threads: int | None = None  # the cores that step the environment; not in `describe`

    @property
    def data_class(self) -> str:
        return self.data.data_class

    @property
    def unit(self) -> str:
        """The unit of the budget, which is "steps" or "episodes"."""
        return self.data.unit

    @property
    def neural(self) -> bool:
        return self.agent.neural

    def load_policy(self, directory: Path, seed: int | None = None) -> Policy:
        """Load this run's policy from `directory`, with the custom classes of its settings."""
        from zoo.policy.store import load_policy, read_manifest

        stored_keys = read_manifest(directory)["config"].keys() & {"risk", "torso"}
        overrides = {name: getattr(self.agent, name, None) for name in stored_keys}
        # A built-in agent writes a built-in class, so a custom class was not written by this run.
        is_custom = not self.agent_class.startswith("zoo.agents.")
        policy = load_policy(directory, seed=seed, trusted=is_custom, **overrides)
        policy.trusted = True  # its environment is this run's
        return policy

    @property
    def distributed(self) -> bool:
        devices = self.trainer.get("devices", 1)
        has_several_devices = len(devices) > 1 if isinstance(devices, list) else devices != 1
        return bool(has_several_devices or self.trainer.get("num_nodes", 1) > 1)

    def describe(self) -> dict[str, Any]:
        """Return the settings as JSON values. Two runs are identical if these are equal."""
        trainer = {
            key: value if isinstance(value, int | float | str | None) else type(value).__name__
            for key, value in self.trainer.items()
            if key not in PLACEMENT_KEYS
        }
        return {
            "name": self.name,
            "task": self.task.describe(),
            "seed": self.seed,
            self.unit: self.budget,
            "agent": self.agent.model_dump(mode="json"),
            "data": self.data.model_dump(mode="json"),
            "trainer": trainer,
            **({"init": self.init} if self.init else {}),
            **({"half_weights": True} if self.half_weights else {}),
        }
