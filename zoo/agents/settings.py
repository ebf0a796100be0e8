"""What an agent declares: its settings, its data, its action spaces and its presets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, PlainSerializer, PlainValidator, model_validator

from zoo import risk
from zoo.arrays import Array
from zoo.data.settings import DataSettings, RolloutSettings
from zoo.errors import InputError
from zoo.policy.coding import ActionCoder
from zoo.settings import Fraction, Settings
from zoo.simulation.source import DataSource

DEFAULT_ALPHA = 0.1
SHORT_HORIZON = 100  # steps
OFFLINE_AGENT_ADVICE = "use iqn or iqn-static for Discrete actions, and dsac or dsac-cvar for a Box"
Measure = Annotated[Any, PlainValidator(risk.parse), PlainSerializer(str, when_used="json")]


@dataclass(frozen=True)
class Preset:
    """A named set of defaults, in the keys of `zoo train`.

    Attributes:
        summary: One line for `zoo list`.
        defaults: The defaults for every task. They include the budget.
        on: Further defaults, applied in order to the runs that match the key. A key is a list of
            conditions, separated by spaces, which must all hold. Conditions on the task are `box`
            (its observation space), `finite`, `short` (episodes of at most 100 steps), `mujoco`,
            `images`, `atari`, `log` (an offline dataset), `small` (a dataset of at most 2,000
            episodes) and the task's id. `init` matches a run that starts from a stored policy, and
            `agent.KEY` a run that sets that key. On a dataset, the `data.*` keys that apply only
            to environments are ignored.
    """

    summary: str
    defaults: Mapping[str, Any]
    on: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


class AgentSettings(Settings):
    """An agent's settings, whose fields are its `agent.*` keys. They do not import Lightning.

    Attributes:
        data_settings: The settings class of its DataModule on an environment.
        log_settings: The same on an offline dataset, or None if it cannot learn from one.
        action_spaces: The classes of action space that it supports.
        presets: Its presets by name. `zoo train my_module:MyAgent` uses the first.
        neural: Whether it has a network, and so can use a GPU and several ranks.
    """

    data_settings: ClassVar[type[DataSettings]] = RolloutSettings
    log_settings: ClassVar[type[DataSettings] | None] = None
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)
    presets: ClassVar[Mapping[str, Preset]] = {"plain": Preset("", {"steps": 1_000_000})}
    neural: ClassVar[bool] = True

    gamma: Fraction = Field(0.99, description="discount; the task's own if it has one")

    @property
    def tail_mass(self) -> float:
        """The alpha of the CVaR that training logs: that of the agent's own measure, if any."""
        for _, value in self:
            while isinstance(value, risk.Blend):
                value = value.measure
            if isinstance(value, risk.RiskMeasure) and hasattr(value, "alpha"):
                return float(value.alpha)
        return DEFAULT_ALPHA

    @classmethod
    def get_data_settings(cls, agent: str, task: DataSource) -> type[DataSettings]:
        """Select the settings class of the DataModule.

        Args:
            agent: The agent's name, for the error message.
            task: The environment or offline dataset.

        Returns:
            `log_settings` for a dataset, and otherwise `data_settings`.
        """
        if not task.is_dataset:
            return cls.data_settings
        if cls.log_settings is None:
            raise InputError(f"{agent} cannot learn from a log; {OFFLINE_AGENT_ADVICE}")
        return cls.log_settings

    @classmethod
    def check_actions(cls, agent: str, task: DataSource) -> None:
        """Raise an `InputError` that names `agent` unless it supports the actions of `task`."""
        space = ActionCoder(task.action_space).space
        if not isinstance(space, cls.action_spaces):
            supported = " or ".join(space_class.__name__ for space_class in cls.action_spaces)
            advice = "ppo supports Discrete, MultiDiscrete and Box"
            if task.is_dataset:
                advice = (
                    f"{OFFLINE_AGENT_ADVICE}. "
                    "Whole numbers are a Box if you give log.low and log.high"
                )
            raise InputError(f"{agent} needs {supported} actions, not {space}; {advice}")

    def check_task(self, task: DataSource) -> None:
        """Raise `InputError` if `task` lacks something that these settings require."""

    def architecture(self) -> dict[str, Any]:
        """Return the settings that define the network. With `init`, the stored policy sets them."""
        return {}


class ObjectiveSettings(AgentSettings):
    """The settings of an agent that can maximize a risk measure of the whole return."""

    objective: Measure | None = Field(
        None, description="a measure of the whole return, to maximise"
    )

    @model_validator(mode="before")
    @classmethod
    def _set_default_gamma(cls, values: object) -> object:
        if isinstance(values, Mapping) and values.get("objective") is not None:
            return {"gamma": 1, **values}
        return values

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        measure = self.objective
        if measure is None:
            return self
        while isinstance(measure, risk.Blend):
            measure = measure.measure
        if isinstance(measure, risk.VaR):
            raise ValueError(
                f"VaR has no slope to follow; use cvar:{measure.alpha} as the objective"
            )
        if self.gamma != 1:
            raise ValueError("an objective is a measure of the undiscounted return, so gamma is 1")
        return self


class PenalizedSettings(AgentSettings):
    """The settings of an agent that subtracts psi times a variance from its objective."""

    psi: NonNegativeFloat = Field(0.0, description="weight of the variance, in task units")
    psi_warmup: Fraction = Field(
        0.0, description="fraction of training over which psi rises from 0"
    )

    def get_psi(self, progress: float | Array) -> Any:
        """Return psi at `progress`, a fraction of training or an array of fractions."""
        if self.psi_warmup == 0:
            return self.psi + 0 * progress
        return self.psi * np.minimum(progress / self.psi_warmup, 1)
