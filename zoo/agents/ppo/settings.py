"""Settings of `ppo` and its penalized forms."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from zoo.agents.ppo import penalties
from zoo.agents.ppo.presets import PRESETS
from zoo.agents.settings import ObjectiveSettings, PenalizedSettings, Preset
from zoo.arrays import Array
from zoo.errors import InputError
from zoo.networks.settings import Architecture
from zoo.settings import Fraction, Plugin
from zoo.simulation.source import DataSource, build_task


class PPOSettings(Architecture, ObjectiveSettings, PenalizedSettings):
    """The `agent.*` keys of PPO. `zoo list ppo` prints their descriptions."""

    presets: ClassVar[Mapping[str, Preset]] = PRESETS

    max_failure: float | None = Field(
        None, ge=1e-5, lt=1, description="bound on the probability that an episode fails"
    )
    max_cost: PositiveFloat | None = Field(None, description="bound on an episode's expected cost")
    penalty: Plugin = Field("none", description="none, direct, indirect, downside, step, or yours")
    psi_start: Fraction = Field(0.0, description="fraction of training before psi rises")
    psi_relative: bool = Field(False, description="psi is relative to the advantage's std")
    risk_start: float = Field(
        0.06, ge=0, lt=1, description="fraction of training before an objective's risk counts"
    )
    optimizer: Literal["adam", "soap"] = Field("adam", description="adam or soap")
    learning_rate: PositiveFloat = Field(1e-3, description="falls linearly to 0")
    target_kl: PositiveFloat | None = Field(
        None, description="of a rollout's updates; sets the actor's rate, and falls linearly to 0"
    )
    batch_size: PositiveInt = Field(512, description="steps in a minibatch, over all ranks")
    epochs: PositiveInt = Field(10, le=10_000, description="passes over each rollout")
    gae_lambda: Fraction = Field(0.95, description="lambda of every advantage")
    clip: PositiveFloat = Field(0.2, description="bound on the change of an action's probability")
    entropy: NonNegativeFloat = Field(0.0, description="weight of the entropy bonus")
    anneal_entropy: bool = Field(False, description="that weight falls linearly to 0")
    max_grad_norm: PositiveFloat | None = Field(0.5, description="for each network")
    bounds: NonNegativeFloat = Field(0.0, description="weight of a loss on extreme means or logits")
    log_std: float = Field(-0.5, description="at the start; 0 is half the width of the Box")
    learn_std: bool = Field(
        True, description="if false, the noise falls geometrically to final_std"
    )
    final_std: PositiveFloat | None = Field(None, description="a cap on the noise falls to this")
    extra_std: NonNegativeFloat = Field(
        0.0, description="further noise in training, from 0 up to this across the environments"
    )
    extra_warmup: Fraction = Field(0.0, description="fraction of training for extra_std to rise")
    average: Fraction = Field(0.0, description="final fraction of training to average over")
    episode_steps: PositiveInt | None = Field(
        None, description="training truncates its episodes after this many steps"
    )

    @property
    def limits(self) -> dict[str, float]:
        """The bound of each constraint that is set, by the name `failure` or `cost`."""
        bounds = {"failure": self.max_failure, "cost": self.max_cost}
        return {name: bound for name, bound in bounds.items() if bound is not None}

    def check_task(self, task: DataSource) -> None:
        task = build_task(task)
        if self.episode_steps and task.is_vector:
            raise InputError(f"agent.episode_steps cannot end the episodes of {task.name}")
        if self.max_failure and task.failure_rule is None:
            raise InputError(
                f"agent.max_failure needs a rule for failure on {task.name}; give failure=RULE"
            )
        if self.max_cost and not task.has_costs:
            task.require_info_key("cost", "agent.max_cost")

    def get_psi(self, progress: float | Array) -> Any:
        """Return psi at `progress`, which must be a scalar. It is 0 before `psi_start`."""
        return super().get_psi(progress - self.psi_start) if progress >= self.psi_start else 0.0

    def get_extra_std(self, progress: float) -> float:
        """Return the highest level of extra noise at `progress`, a fraction of training."""
        return self.extra_std * (min(progress / self.extra_warmup, 1) if self.extra_warmup else 1)

    def get_scheduled_log_std(self, progress: float) -> float:
        """Return the log standard deviation at `progress`, for `learn_std=False`."""
        final_log_std = self.log_std if self.final_std is None else math.log(self.final_std)
        return (1 - progress) * self.log_std + progress * final_log_std

    def get_max_log_std(self, progress: float) -> float:
        """Return the cap on a learned log standard deviation at `progress`.

        The standard deviation's cap falls linearly, as the learning rate does, so that the size of
        an update relative to the noise stays constant.
        """
        if self.final_std is None:
            return math.inf
        return math.log(progress * self.final_std + (1 - progress) * math.exp(self.log_std))

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.objective is not None and self.psi:
            raise ValueError("an objective replaces the penalty, so psi must be 0; use ppo")
        if self.episode_steps and (self.objective or self.limits):
            raise ValueError(
                "objectives and constraints need whole episodes; set episode_steps=null"
            )
        if penalties.build_penalty(self.penalty) is None and self.psi:
            raise ValueError("psi has no effect without a penalty; use ppo-vpac or set penalty")
        if self.psi_start + self.psi_warmup > 1:
            raise ValueError("psi_start and psi_warmup add up to more than the whole training")
        return self


AGENTS = {"zoo.agents.ppo.agent:PPO": PPOSettings}
