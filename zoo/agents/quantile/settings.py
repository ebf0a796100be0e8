"""Settings of `iqn`, `qrdqn` and `iqn-static`."""

from collections.abc import Mapping
from typing import ClassVar, Self

from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from zoo import risk as measures
from zoo.agents.quantile.architecture import MAX_LEVELS, QuantileArchitecture
from zoo.agents.quantile.presets import PRESETS, STATIC_PRESETS
from zoo.agents.settings import AgentSettings, Measure, Preset
from zoo.data.settings import LogSettings, ReplaySettings
from zoo.errors import InputError
from zoo.policy.coding import ActionCoder
from zoo.settings import TailMass
from zoo.simulation.source import DataSource

MAX_ACTIVATIONS = 2**26  # of one layer in one minibatch


class QuantileSettings(QuantileArchitecture, AgentSettings):
    """The `agent.*` settings of `iqn` and `qrdqn`."""

    data_settings = ReplaySettings
    log_settings = LogSettings
    action_spaces = (spaces.Discrete,)
    presets: ClassVar[Mapping[str, Preset]] = PRESETS

    risk: Measure = Field(measures.Mean(), description="the measure for acting and for the target")
    learning_rate: PositiveFloat = Field(1e-3, description="Adam's rate; falls linearly to 0")
    batch_size: PositiveInt = Field(64, description="steps in a minibatch, over all ranks")
    trained_levels: PositiveInt = Field(
        8, le=MAX_LEVELS, description="N, the levels that IQN's loss trains"
    )
    target_levels: PositiveInt = Field(
        8, le=MAX_LEVELS, description="N', the levels of IQN's target"
    )
    level_draws: PositiveInt | None = Field(
        None, description="draws of N levels that a minibatch shares; by default one for each step"
    )
    kappa: NonNegativeFloat = Field(0.0, description="Huber threshold; 0 is the pinball loss")
    mean_weight: NonNegativeFloat = Field(0.0, description="weight of the mean's squared error")
    double: bool = Field(True, description="the online network picks the target's action")
    target_rate: TailMass = Field(0.05, description="how far the target network follows an update")
    max_grad_norm: PositiveFloat = Field(10.0, description="bound on the gradient's norm")

    @model_validator(mode="after")
    def _check_minibatch(self) -> Self:
        level_count = max(self.levels, self.trained_levels, self.target_levels)
        size = self.batch_size * level_count * max(level_count, *self.hidden)
        if size > MAX_ACTIVATIONS:
            raise ValueError(
                f"batch_size times the levels times the widest layer is {size:,}, past the limit "
                f"of {MAX_ACTIVATIONS:,}"
            )
        return self


class StaticCVaRSettings(QuantileSettings):
    """The `agent.*` settings of `iqn-static`."""

    presets: ClassVar[Mapping[str, Preset]] = STATIC_PRESETS

    def check_task(self, task: DataSource) -> None:
        action_count = ActionCoder(task.action_space).counts[0]
        size = self.batch_size * action_count * self.thresholds
        if size > MAX_ACTIVATIONS:
            raise InputError(
                f"agent.batch_size times agent.thresholds times {action_count:,} actions is "
                f"{size:,}, past the limit of {MAX_ACTIVATIONS:,}; lower one of the two settings"
            )

    @model_validator(mode="after")
    def _check_gamma_and_implicit(self) -> Self:
        if self.gamma == 0 or not self.implicit:
            raise ValueError("iqn-static needs gamma above 0 and implicit=true")
        return self


AGENTS = {
    "zoo.agents.quantile.agent:QuantileAgent": QuantileSettings,
    "zoo.agents.quantile.static:StaticCVaRAgent": StaticCVaRSettings,
}
