"""Settings of `pathwise` and `pathwise-cvar`."""

from collections.abc import Mapping
from typing import ClassVar

from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, PositiveFloat

from zoo.agents.settings import Measure, ObjectiveSettings, Preset
from zoo.data.settings import DifferentiableSettings
from zoo.errors import InputError
from zoo.networks.settings import Activation, Architecture
from zoo.risk import Mean
from zoo.settings import Fraction
from zoo.simulation.source import DataSource, build_task

DEFAULTS = {"episodes": 256_000, "agent.objective": "mean"}
OVERRIDES = {"short": {"episodes": 512_000, "data.num_envs": 1024}}
PRESETS = {
    "pathwise": Preset("gradients through a differentiable environment", DEFAULTS, OVERRIDES),
    "pathwise-cvar": Preset(
        "pathwise for the CVaR of the whole return",
        DEFAULTS | {"agent.objective": "cvar:0.1"},
        OVERRIDES,
    ),
}


class PathwiseSettings(Architecture, ObjectiveSettings):
    """The `agent.*` settings of `pathwise` and `pathwise-cvar`."""

    data_settings = DifferentiableSettings
    action_spaces = (spaces.Box,)
    presets: ClassVar[Mapping[str, Preset]] = PRESETS

    objective: Measure = Field(Mean(), description="a measure of the whole return, to maximise")
    gamma: Fraction = Field(1, description="always 1, since the return is undiscounted")
    activation: Activation = Field("relu", description="tanh or relu")
    learning_rate: PositiveFloat = Field(0.01, description="falls linearly to 0")
    risk_warmup: Fraction = Field(
        0.1, description="fraction of training over which the mean turns into the objective"
    )
    bounds: NonNegativeFloat = Field(0.1, description="weight of a loss on actions outside the Box")

    def check_task(self, task: DataSource) -> None:
        task = build_task(task)
        if task.action_noise or not task.tensor_form.is_tensor:
            raise InputError(
                f"pathwise needs a tensor environment without action_noise, unlike {task.name}; "
                "ppo and dsac take any environment"
            )


AGENTS = {"zoo.agents.pathwise.agent:Pathwise": PathwiseSettings}
