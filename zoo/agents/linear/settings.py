"""Settings of the tabular and linear agents."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from zoo.agents.linear.presets import PRESETS
from zoo.agents.settings import PenalizedSettings, Preset
from zoo.arrays import Array
from zoo.data.settings import EpisodeSettings
from zoo.settings import Fraction


class LinearSettings(PenalizedSettings):
    """The `agent.*` settings of `ac`, `vpac`, `vaac` and their variants."""

    data_settings = EpisodeSettings
    action_spaces = (spaces.Discrete,)
    neural = False
    presets: ClassVar[Mapping[str, Preset]] = PRESETS

    rule: Literal["direct", "indirect-td", "indirect-mc"] = Field(
        "direct", description="direct (VPAC), indirect-td or indirect-mc (VAAC)"
    )
    all_actions: bool = Field(False, description="VPAC's actor takes the expectation over actions")
    actor_step: NonNegativeFloat = Field(0.01, description="a_theta")
    value_step: NonNegativeFloat = Field(0.5, description="a_Q")
    risk_step: NonNegativeFloat = Field(0.5, description="a_sigma, or a_M")
    final_critic_step: Fraction = Field(
        1.0, description="critics' steps fall linearly to this fraction"
    )
    decay_powers: tuple[Fraction, Fraction, Fraction] = Field(
        (0, 0, 0), description="p of actor, value and risk: steps fall as (1 + episode / 100)^-p"
    )
    temperature: PositiveFloat = Field(1.0, description="the softmax temperature")
    actor_init: NonNegativeFloat = Field(1.0, description="theta starts uniform from 0 to this")
    critic_init: NonNegativeFloat = Field(
        1.0, description="the critics start uniform from 0 to this"
    )
    behaviour: str | None = Field(None, description="off-policy: uniform, or a policy directory")
    ratio_cap: Annotated[float, Field(gt=0)] | None = Field(
        1.0, description="upper bound on rho; null for none"
    )
    tilings: PositiveInt = Field(10, le=256, description="offset grids over a Box")
    tiles: PositiveInt = Field(5, description="tiles across each dimension")

    @model_validator(mode="after")
    def _check_all_actions(self) -> Self:
        if self.all_actions and (self.rule != "direct" or self.behaviour is not None):
            raise ValueError("all_actions is for the on-policy direct rule; set it to false")
        return self

    def architecture(self) -> dict[str, Any]:
        return {"temperature": self.temperature, "tilings": self.tilings, "tiles": self.tiles}

    def compute_schedule(self, episode_indices: Array, episode_count: int) -> Array:
        """Return a_theta, a_Q, a_sigma and psi for N of `episode_count` episodes, as [N, 4]."""
        progress = episode_indices / episode_count
        decay = (1 + episode_indices[:, None] / 100) ** -np.array(self.decay_powers)
        step_sizes = np.array([self.actor_step, self.value_step, self.risk_step]) * decay
        step_sizes[:, 1:] *= 1 - (1 - self.final_critic_step) * progress[:, None]
        return np.column_stack([step_sizes, self.get_psi(progress)])


AGENTS = {"zoo.agents.linear.agent:LinearAgent": LinearSettings}
