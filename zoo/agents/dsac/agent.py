"""DSAC (Ma et al. 2020): the soft actor-critic with two quantile critics.

As published, the actor maximizes a risk measure of the remaining return at each step. With an
objective it maximizes E u(c + Z), where c is the reward so far, and u is the objective's utility
for the returns that the critics predict at the start of an episode.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zoo.agents.dsac.imitation import imitate_policy
from zoo.agents.dsac.network import QuantileCritics
from zoo.agents.dsac.policy import SquashedObjectivePolicy, SquashedPolicy
from zoo.agents.dsac.settings import DSACSettings, get_default_support
from zoo.agents.dsac.utility import SmoothUtility
from zoo.agents.offpolicy import OffPolicyAgent
from zoo.data.replay import ReplayBlock
from zoo.distributed import all_gather, concatenate_ranks
from zoo.errors import InputError
from zoo.internals.learning import Adam
from zoo.networks.quantile_kernel import quantile_loss
from zoo.policy.base import Policy, midpoints
from zoo.risk import Mean
from zoo.tensors import to_precise

INITIAL_TEMPERATURE = 0.2  # in units of a typical reward
RAMP_FRACTION = 0.15  # of training, over which the objective is interpolated from the mean
CRITIC_WARMUP_FRACTION = 0.2  # of training, during which a stored actor is not updated
REFIT_INTERVAL = 100  # updates between fits of the utility
INITIAL_STATE_COUNT = 256  # states whose predicted returns are pooled to fit the utility
POOLED_QUANTILE_COUNT = 200  # quantiles that summarize the pooled returns


class DSACMinibatch(NamedTuple):
    """B transitions from the buffer. Rewards and returns are in units of a typical reward."""

    inputs: Tensor  # [B, ...], standardized observations
    memory: Tensor | None  # [B, 2], standardized
    accumulated_rewards: Tensor | None  # [B, 1], the episode's reward so far
    actions: Tensor  # [B, action_size], in [-1, 1]
    targets: Tensor  # [B, N], samples of r + gamma Z(x', a')
    bounds: Tensor | None  # [B, 2, action_size], of the actor's actions
    noise: Tensor  # [B, action_size], for the actor's actions


class DSAC(OffPolicyAgent):
    """The agent of `dsac` and `dsac-cvar`. It trains on a `ReplayDataModule` or a `LogDataModule`.

    The constructor's arguments are those of `Agent`, with `DSACSettings`.

    Attributes:
        actor: The policy's network.
        online: The two critics.
    """

    settings_class = DSACSettings
    settings: DSACSettings
    policy: SquashedPolicy
    unit: Tensor  # the magnitude of a typical reward
    levels: Tensor  # [2N], the quantile levels of both critics
    is_actor_frozen = False
    _critic_parameters: list[nn.Parameter] | None = None

    def build(self) -> None:
        settings = self.settings
        task = self.task
        self.ends_at_truncation = settings.objective is not None
        policy_class = SquashedPolicy if settings.objective is None else SquashedObjectivePolicy
        architecture = settings.architecture()
        if task.is_dataset and settings.support is None:
            architecture["support"] = get_default_support(task)
        policy = policy_class(task.observation_space, task.action_space, **architecture)
        self.policy = policy
        self.actor = policy.network
        extra_size = policy.memory_size + policy.decode.size
        self.online = QuantileCritics(
            policy.architecture, policy.inputs.shape, extra_size, settings.levels
        )
        self.build_target()
        self.log_temperature = nn.Parameter(torch.tensor(INITIAL_TEMPERATURE).log())
        self.utility = None if settings.objective is None else SmoothUtility(settings.objective)
        self.register_buffer("unit", torch.ones(()))
        levels = policy.as_tensor(midpoints(settings.levels))
        self.register_buffer("levels", levels.repeat(2), persistent=False)

    def load_weights(self, policy: Policy) -> None:
        """Copy the weights of `policy`, and imitate its actions if only it has a `support`."""
        super().load_weights(policy)
        assert isinstance(policy, SquashedPolicy)
        if self.task.is_dataset:
            return
        if policy.architecture.support and not self.policy.architecture.support:
            imitate_policy(self.policy, policy, self.task, self.settings.target_entropy, self.seed)
        elif policy.architecture.support and policy.action_space != self.task.action_space:
            raise InputError(
                f"init: the stored policy acts in {policy.action_space}, but {self.task.name} in "
                f"{self.task.action_space}; omit agent.support, or train the stored policy with "
                "these bounds as log.low and log.high"
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return Adam(self.get_trained_parameters(), self.settings.learning_rate, eps=1e-8)

    def losses(self, batch: DSACMinibatch) -> dict[str, Tensor]:
        """Compute the terms whose sum one update minimizes. A subclass may add its own.

        Args:
            batch: The transitions of one update, with their targets.

        Returns:
            Scalar losses by name: `critics`, and unless `is_actor_frozen` also `actor`,
            `temperature` and, with `agent.support`, `behaviour`.
        """
        states = batch.inputs, batch.memory
        predictions = torch.cat(self.online(*states, batch.actions), 1)
        losses = {"critics": quantile_loss(predictions, self.levels, batch.targets)}
        if self.is_actor_frozen:
            return losses

        actions, log_probs = self.actor(*states, batch.bounds, batch.noise)
        with freeze_parameters(self._critic_parameters or list(self.online.parameters())):
            quantiles = self.online(*states, actions)
        log_prob = log_probs.mean()  # per component of an action
        temperature = self.log_temperature.detach().exp() * actions.shape[1]
        entropy_term = temperature * log_prob
        losses["actor"] = entropy_term - self.compute_value(quantiles, batch.accumulated_rewards)
        excess_entropy = -self.settings.target_entropy - log_prob.detach()
        losses["temperature"] = self.log_temperature * excess_entropy

        if self.actor.behaviour is not None:
            means, log_stds = self.actor.behaviour(*states)
            errors = (batch.actions - means) * (-log_stds).exp()
            losses["behaviour"] = (errors.square() / 2 + log_stds).mean()
        return losses

    def compute_value(self, quantiles: list[Tensor], accumulated_rewards: Tensor | None) -> Tensor:
        """Compute the scalar that the actor maximizes, from each critic's `quantiles` [B, N]."""
        returns = torch.minimum(*quantiles)
        if self.utility is not None and accumulated_rewards is not None:
            return torch.mean(self.utility(accumulated_rewards + returns))
        risk = self.settings.risk
        return returns.mean() if type(risk) is Mean else risk(returns).mean()

    def add_targets(self, block: ReplayBlock, count: int) -> DSACMinibatch:
        """Sample `count` transitions from the buffer, and compute their targets."""
        actor = self.actor
        transitions = self.sample(block, count, block.n_step)
        states = actor.standardize_inputs(transitions.observations, transitions.memory)
        next_states = actor.standardize_inputs(
            transitions.next_observations, transitions.next_memory
        )
        if self.utility is None:
            noise = self.policy.sample_noise(block.rng, count)
            next_actions, log_probs = actor(*next_states, actor.compute_bounds(*next_states), noise)
            entropy_bonus = -self.log_temperature.exp() * log_probs.sum(1, keepdim=True)
            accumulated_rewards = None
        else:
            # An objective measures the return itself, under the noise-free policy that is deployed.
            next_actions = actor.compute_mode(*next_states)
            entropy_bonus = 0
            accumulated_rewards = transitions.memory[:, :1] / self.unit
        returns = torch.minimum(*self.target(*next_states, next_actions)) + entropy_bonus
        rewards = transitions.rewards / self.unit
        return DSACMinibatch(
            *states,
            accumulated_rewards=accumulated_rewards,
            actions=transitions.actions,
            targets=rewards[:, None] + transitions.discounts[:, None] * returns,
            bounds=actor.compute_bounds(*states),
            noise=self.policy.sample_noise(block.rng, count),
        )

    def training_step(self, batch: ReplayBlock, batch_idx: int) -> Tensor | None:
        self.actor.inputs.update(batch.observations)
        if self.actor.memory_inputs:
            self.actor.memory_inputs.update(batch.memory)
        if batch.updates and not self.updates:
            rewards = batch.buffer.returns_to_go(gamma=0)
            mean_square = np.mean(all_gather(np.mean(rewards**2)))
            self.unit.fill_(float(mean_square**0.5) or 1.0)
        if self.utility is not None and self.is_due(batch, REFIT_INTERVAL):
            self.refit_utility(self.utility, batch)
        self.is_actor_frozen = self.pretrained and batch.progress < CRITIC_WARMUP_FRACTION
        self.anneal(1 - batch.progress if self.settings.anneal else 1)
        self.record("temperature", self.log_temperature.detach().exp() * self.unit)
        # Traversing the modules is slow, so the list is built once per block.
        self._critic_parameters = list(self.online.parameters())
        self.learn(batch)
        return self.get_search_loss(["critics"])

    @torch.no_grad()
    def refit_utility(self, utility: SmoothUtility, block: ReplayBlock) -> None:
        """Fit `utility` to the returns that the critics predict from the initial states."""
        policy = self.policy
        observations, _ = block.buffer.get_initial_states(INITIAL_STATE_COUNT)
        memory = policy.initial_memory(len(observations))
        states = self.actor.standardize_inputs(
            policy.as_tensor(observations), policy.as_tensor(memory)
        )
        quantiles = torch.minimum(*self.online(*states, self.actor.compute_mode(*states)))
        pooled_returns = to_precise(concatenate_ranks(quantiles.flatten()))
        if len(pooled_returns):
            levels = to_precise(midpoints(POOLED_QUANTILE_COUNT), self.device)
            returns = pooled_returns.quantile(levels)
            strength = float(np.clip(block.progress / RAMP_FRACTION, 0.01, 1))
            threshold = utility.fit(returns, strength)
            self.record("threshold", threshold * self.unit)


@contextmanager
def freeze_parameters(parameters: list[nn.Parameter]) -> Iterator[None]:
    """Exclude `parameters` from the gradient of everything that is computed in the context."""
    trainable_parameters = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trainable_parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable_parameters:
            parameter.requires_grad_(True)
