"""Settings of `dsac`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from gymnasium import spaces
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from zoo import risk as measures
from zoo.agents.dsac.presets import PRESETS
from zoo.agents.settings import SHORT_HORIZON, Measure, ObjectiveSettings, Preset
from zoo.data.settings import LogSettings, ReplaySettings
from zoo.errors import InputError
from zoo.networks.settings import Architecture
from zoo.policy.coding import ActionCoder
from zoo.settings import TailMass
from zoo.simulation.source import DataSource

MAX_LEVELS = 1024
MAX_PAIRS = 2**26  # quantile-target pairs, or activations of one layer, in one minibatch


def get_default_support(dataset: DataSource) -> float:
    """Return the default of `agent.support`, in standard deviations of the dataset's actions."""
    # A critic's errors accumulate over an episode, so long episodes get a narrower support.
    if (dataset.horizon or 0) > SHORT_HORIZON:
        return 0.5
    # A typical action is sqrt(size) deviations from the mean. This puts the corners 1 further out.
    return float(1 + ActionCoder(dataset.action_space).size ** -0.5)


class DSACArchitecture(Architecture):
    """The settings that determine the shape of the actor and the critics."""

    activation: Literal["tanh", "relu"] = Field("relu", description="tanh or relu")
    support: PositiveFloat | None = Field(
        None, description="standard deviations by which actions may leave the logged ones"
    )

    def architecture(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DSACArchitecture.model_fields}


class DSACSettings(DSACArchitecture, ObjectiveSettings):
    """The `agent.*` settings of `dsac` and `dsac-cvar`."""

    data_settings = ReplaySettings
    log_settings = LogSettings
    action_spaces = (spaces.Box,)
    presets: ClassVar[Mapping[str, Preset]] = PRESETS

    risk: Measure = Field(measures.Mean(), description="a measure of the return left at each step")
    levels: int = Field(32, ge=2, le=MAX_LEVELS, description="quantiles of each critic")
    learning_rate: PositiveFloat = Field(1e-3, description="Adam's learning rate")
    anneal: bool = Field(False, description="the learning rate falls linearly to 0")
    batch_size: PositiveInt = Field(256, description="steps in a minibatch, over all ranks")
    target_rate: TailMass = Field(0.005, description="how far the target critics follow an update")
    target_entropy: float = Field(-1.0, lt=0.69, description="the entropy of each action component")
    max_grad_norm: PositiveFloat | None = Field(
        None, description="bound on each network's gradient"
    )

    def check_task(self, task: DataSource) -> None:
        if not ActionCoder(task.action_space).bounded:
            raise InputError(
                f"dsac needs bounds on every action, but the action space is {task.action_space}"
            )

    @model_validator(mode="after")
    def _check_single_measure(self) -> Self:
        if self.objective is not None and type(self.risk) is not measures.Mean:
            raise ValueError(
                "agent.objective and agent.risk are mutually exclusive: set an objective for the "
                "whole return or a risk for each step"
            )
        return self

    @model_validator(mode="after")
    def _check_minibatch(self) -> Self:
        size = self.batch_size * max(self.levels**2, *self.hidden)
        if size > MAX_PAIRS:
            raise ValueError(
                f"batch_size times the squared levels or the widest layer is {size:,}, past the "
                f"limit of {MAX_PAIRS:,}"
            )
        return self


AGENTS = {"zoo.agents.dsac.agent:DSAC": DSACSettings}
