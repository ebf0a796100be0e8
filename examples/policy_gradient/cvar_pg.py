"""A whole agent in one file: the CVaR policy gradient of Tamar, Glassner and Mannor (2015).

The gradient of CVaR is E[ score of the episode x (Z - VaR) | Z <= VaR ]. Try it with

    zoo train cvar_pg:CVaRPolicyGradient zoo/Execution-v0 --out selling
"""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat

from zoo import risk
from zoo.agents.base import Agent
from zoo.agents.ppo.policy import ActorPolicy
from zoo.agents.settings import AgentSettings, Preset
from zoo.data.traces import discounted_sums
from zoo.distributed import all_gather
from zoo.networks.settings import Architecture
from zoo.settings import TailMass


class Settings(Architecture, AgentSettings):
    presets: ClassVar = {
        "plain": Preset(
            "episodic CVaR policy gradient",
            {"steps": 500_000, "data": {"num_envs": 16, "rollout_steps": 256}},
        )
    }

    alpha: TailMass = Field(0.1, description="the fraction of the worst episodes that count")
    learning_rate: PositiveFloat = Field(0.01, description="of Adam; falls linearly to 0")


class RememberingPolicy(ActorPolicy):
    """The best policy for CVaR depends on the reward so far, so this one remembers it."""

    memory_size = 1

    def remember(self, memory, rewards):
        return memory + rewards[:, None]


def compute_episode_returns(segment):
    """Return each step's episode return, and whether `segment` has all of the episode. [T * E]"""
    continues = ~segment.ended
    states = segment.states
    returns = states.collected[:-1] + discounted_sums(segment.rewards, continues)
    starts_in_segment = states.ages[:-1] <= np.arange(len(continues))[:, None]
    ends_in_segment = discounted_sums(segment.ended, continues) > 0
    return returns.ravel(), (starts_in_segment & ends_in_segment).ravel()


class CVaRPolicyGradient(Agent):
    settings_class = Settings

    def build(self):
        spaces = self.task.observation_space, self.task.action_space
        self.policy = RememberingPolicy(*spaces, **self.settings.architecture())
        self.actor = self.policy.network

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.settings.learning_rate)

    def training_step(self, batch, batch_idx):
        segment = batch.segment
        as_tensor = self.policy.as_tensor
        alpha = self.settings.alpha
        states = segment.acted_on()
        returns, is_complete = compute_episode_returns(segment)
        is_first_step = is_complete & (states.ages == 0)
        episode_returns = np.concatenate(all_gather(returns[is_first_step]))
        if not len(episode_returns):
            raise ValueError("no episode fits into a rollout; raise data.rollout_steps")
        value_at_risk = risk.value_at_risk(episode_returns, alpha)
        shortfall = np.minimum(returns - value_at_risk, 0) * is_complete

        outputs = self.policy.outputs(
            *map(as_tensor, (states.observations, states.memory, states.masks))
        )
        log_prob = self.actor.distribution.log_prob(
            outputs, as_tensor(segment.actions).flatten(0, 1)
        )
        loss = -(log_prob * as_tensor(shortfall)).sum() / (alpha * len(episode_returns))

        self.anneal(1 - batch.progress)
        self.optimize({"cvar": loss}, max_grad_norm=1.0)
        self.record("value_at_risk", value_at_risk)
        self.actor.update_inputs(states.observations, states.memory)
