"""Maximizes a measure of whole returns by differentiating through the environment.

This is deep hedging (Buehler et al. 2019), for any measure and any differentiable environment. It
needs no critic and no exploration noise.
"""

import torch
from torch import Tensor

from zoo.agents.base import Agent
from zoo.agents.pathwise.settings import PathwiseSettings
from zoo.agents.ppo.cloning import clone_rule
from zoo.agents.ppo.losses import bounds_loss
from zoo.agents.ppo.policy import ObjectivePolicy
from zoo.agents.soap import SOAP, build_groups
from zoo.data.differentiable import DifferentiableBatch, Trajectories
from zoo.distributed import concatenate_ranks, mean_over_ranks
from zoo.evaluation.adapters import PolicyLike
from zoo.networks.inputs import forget_early_inputs
from zoo.policy.base import Policy
from zoo.simulation.source import build_task

NORMALIZATION_END = 0.3  # the fraction of training after which the inputs' statistics are frozen


class Pathwise(Agent):
    """The agent of `pathwise` and `pathwise-cvar`, which trains on a `DifferentiableDataModule`.

    It takes the arguments of `Agent`. Its policy is that of PPO with an objective, without noise.

    Attributes:
        actor: The policy's network.
    """

    settings_class = PathwiseSettings
    settings: PathwiseSettings
    policy: ObjectivePolicy
    is_pretrained = False

    def build(self) -> None:
        self.policy = ObjectivePolicy(
            self.task.observation_space, self.task.action_space, **self.settings.architecture()
        )
        self.actor = self.policy.network
        self.actor.distribution.requires_grad_(False)
        self.policy.plan.disable_noise()

    def start_from(self, policy: Policy, progress: float = 0.0) -> None:
        super().start_from(policy, progress)
        self.policy.plan.disable_noise()
        self.actor.eval()  # freezes the statistics of its inputs
        self.is_pretrained = True

    def start_from_rule(self, rule: PolicyLike) -> None:
        clone_rule(self.policy, rule, build_task(self.task), self.seed)
        self.actor.inputs.eval()
        self.is_pretrained = True

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return SOAP(build_groups(self.actor.trunk), self.settings.learning_rate)

    def training_step(self, batch: DifferentiableBatch, batch_idx: int) -> None:
        """Run a batch of episodes, and take one gradient step on their objective."""
        episodes = batch.run(self.compute_outputs)
        self.anneal(1 - batch.progress)
        self.optimize(self.losses(episodes, batch.progress))
        if batch.progress < NORMALIZATION_END:
            self._update_normalizers(episodes, batch.progress)

    def compute_outputs(self, observations: Tensor, memory: Tensor) -> Tensor:
        return self.policy.outputs(observations, memory, None)

    def losses(self, episodes: Trajectories, progress: float) -> dict[str, Tensor]:
        """Compute the loss terms, whose sum one update minimizes. A subclass may add its own.

        Args:
            episodes: This rank's episodes.
            progress: The fraction of the budget that was consumed before them.

        Returns:
            The scalars `objective` and, on a bounded Box, `bounds`.
        """
        settings = self.settings
        measure = settings.objective
        if progress < settings.risk_warmup and not self.is_pretrained:
            measure = measure.weakened(max(progress / settings.risk_warmup, 0.001))
        reward_scale = mean_over_ranks(episodes.rewards.detach().abs().sum(0)).clamp(min=1e-12)
        losses = {"objective": -measure(concatenate_ranks(episodes.returns)) / reward_scale}
        if self.policy.decode.bounded:
            outputs = episodes.outputs[episodes.is_running]
            losses["bounds"] = settings.bounds * bounds_loss(outputs, 1)
        return losses

    @torch.no_grad()
    def _update_normalizers(self, episodes: Trajectories, progress: float) -> None:
        """Add one step of each episode to the statistics, at evenly spread ages."""
        lengths = episodes.is_running.sum(0)
        columns = torch.arange(len(lengths), device=self.device)
        rows = (columns + 0.5).mul(lengths / len(lengths)).long(), columns
        forget_early_inputs(self.actor, progress)
        self.actor.update_inputs(episodes.observations[rows], episodes.memory[rows])
