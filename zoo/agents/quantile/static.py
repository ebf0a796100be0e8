"""`iqn-static`: the best CVaR of the whole episode's return, for every alpha at once.

The minimal expected shortfall U(x, a, b) = E(b - Z)+ obeys a Bellman equation of its own
(Bauerle and Ott 2011), in which alpha does not appear:

    U(x, a, b) = E[ gamma min_a' U(x', a', (b - r) / gamma) ],   or E(b - r)+ at termination.

Each transition trains U at every threshold of the grid. IQN learns the quantiles of the return
under the resulting policy, from recent transitions at the thresholds under which they were
collected. The mean of those quantiles breaks ties.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from zoo.agents.quantile.agent import RESCALE_INTERVAL, QuantileAgent
from zoo.agents.quantile.network import ThresholdNetwork, map_chunks
from zoo.agents.quantile.settings import StaticCVaRSettings
from zoo.agents.quantile.static_policy import ThresholdPolicy
from zoo.arrays import Array
from zoo.data.buffer import Transitions
from zoo.data.replay import ReplayBlock
from zoo.distributed import all_gather
from zoo.tensors import to_numpy

GRID_FREEZE_FRACTION = 0.6  # of training, after which the grid is fixed so that U can converge
MIN_EXPLORED_ALPHA = 0.02
CONFIGURED_ALPHA_FRACTION = 0.5  # of the episodes, which follow the alpha of agent.risk
RECENT_FRACTION = 0.25  # of the buffer, close enough to the current policy to train the quantiles
SHORTFALL_WEIGHT = 100.0  # U selects the actions, so its loss dominates the shared torso
INITIAL_STATE_COUNT = 1024  # states over which `start_shortfall` is averaged


class StaticMinibatch(NamedTuple):
    """B recent transitions, as in `QuantileMinibatch`, and B from the whole buffer for U."""

    observations: Tensor
    actions: Tensor
    levels: Tensor
    targets: Tensor
    thresholds: Tensor  # [B], under which the recent transitions were collected
    shortfall_observations: Tensor  # [B, ...], encoded
    shortfall_actions: Tensor  # [B]
    shortfall_targets: Tensor  # [B, J]


class StaticCVaRAgent(QuantileAgent):
    """The agent of `iqn-static`. It trains on a `ReplayDataModule` or a `LogDataModule`.

    The constructor's arguments are those of `Agent`, with `StaticCVaRSettings`.
    """

    settings_class = StaticCVaRSettings
    policy: ThresholdPolicy
    online: ThresholdNetwork
    target: ThresholdNetwork

    def build_policy(self) -> ThresholdPolicy:
        settings = self.settings
        spaces = self.task.observation_space, self.task.action_space
        return ThresholdPolicy(*spaces, settings.gamma, settings.risk, **self.get_architecture())

    def losses(self, batch: StaticMinibatch) -> dict[str, Tensor]:
        """Compute the terms whose sum one update minimizes. A subclass may add its own.

        Args:
            batch: The transitions of one update, with their targets.

        Returns:
            Scalar losses by name: `shortfall`, and those of `QuantileAgent.losses`.
        """
        online = self.online
        observations = torch.cat([batch.observations, batch.shortfall_observations])
        recent_features, shortfall_features = online.compute_features(observations).chunk(2)
        features = online.condition_features(recent_features, batch.thresholds)
        losses = self.compute_return_losses(features, batch.actions, batch.levels, batch.targets)
        shortfalls = online.compute_shortfalls(shortfall_features, batch.shortfall_actions)
        error = mse_loss(shortfalls, batch.shortfall_targets)
        return {
            "shortfall": SHORTFALL_WEIGHT * error / online.unit**2,
            **{name: loss / batch.levels.shape[1] for name, loss in losses.items()},
            **self.behavior_cloning_loss(batch.shortfall_observations, batch.shortfall_actions),
        }

    def add_targets(self, block: ReplayBlock, count: int) -> StaticMinibatch:
        """Sample `count` transitions for each of the two losses, and compute their targets."""
        # U has one-step targets: later actions were chosen for one threshold, not the whole grid.
        transitions = self.sample(block, count, n_step=1)
        if self.task.is_dataset:  # a dataset has no thresholds, so they are sampled from the grid
            indices = self.policy.as_tensor(block.rng.integers(len(self.online.grid), size=count))
            recent_transitions = transitions._replace(memory=self.online.grid[indices, None])
        else:
            recent_transitions = self.sample(block, count, block.n_step, RECENT_FRACTION)
        next_features, next_actions = self.select_next_actions(recent_transitions)
        levels, targets = self.compute_targets(
            recent_transitions, next_features, next_actions, block.rng
        )
        return StaticMinibatch(
            observations=recent_transitions.observations,
            actions=recent_transitions.actions,
            levels=levels,
            targets=targets,
            thresholds=recent_transitions.memory[:, 0],
            shortfall_observations=transitions.observations,
            shortfall_actions=transitions.actions,
            shortfall_targets=self.compute_shortfall_targets(transitions),
        )

    def compute_shortfall_targets(self, transitions: Transitions) -> Tensor:
        """Compute the right side of U's Bellman equation at each threshold of the grid, [B, J]."""
        grid = self.online.grid
        rewards = transitions.rewards[:, None]
        discounts = transitions.discounts[:, None]
        grid_shortfalls = self.map_minibatches(
            self.target.min_shortfall, transitions.next_observations, transitions.next_masks
        )
        next_thresholds = self.policy.advance_thresholds(grid, rewards)
        next_shortfalls = self.target.interpolate_shortfalls(grid_shortfalls, next_thresholds)
        return torch.where(discounts > 0, discounts * next_shortfalls, (grid - rewards).relu())

    def select_next_actions(self, transitions: Transitions) -> tuple[Tensor, Tensor]:
        """Return the target network's psi(x', b'), [B, H], and its greedy actions a*, [B]."""
        target = self.target
        # After termination the threshold has no effect, but it must stay finite.
        discounts = transitions.discounts.clamp(min=1e-9)
        thresholds = (transitions.memory[:, 0] - transitions.rewards) / discounts
        features = target.compute_features(transitions.next_observations)
        conditioned_features = target.condition_features(features, thresholds)

        def select_actions(
            features: Tensor, conditioned_features: Tensor, thresholds: Tensor, masks: Tensor | None
        ) -> Tensor:
            means = self.policy.score_actions(conditioned_features, network=target)
            shortfalls = target.compute_shortfalls(features)
            return self.policy.select_actions(shortfalls, means, thresholds, masks)

        actions = self.map_minibatches(
            select_actions, features, conditioned_features, thresholds, transitions.next_masks
        )
        return conditioned_features, actions

    def sample_exploration_memory(self, count: int, rng: np.random.Generator) -> Array:
        """Sample initial thresholds [count, 1] of many alphas, so the buffer covers them all."""
        uniforms, exponents = rng.random((2, count))
        is_configured = uniforms < CONFIGURED_ALPHA_FRACTION
        alphas = np.where(is_configured, self.policy.alpha, MIN_EXPLORED_ALPHA**exponents)
        return self.policy.select_initial_threshold(alphas)[:, None]

    def training_step(self, batch: ReplayBlock, batch_idx: int) -> Tensor | None:
        is_rescaling = self.is_due(batch, RESCALE_INTERVAL)
        loss = super().training_step(batch, batch_idx)
        if is_rescaling or batch.last:
            self.update_start_shortfall(*batch.buffer.get_initial_states(INITIAL_STATE_COUNT))
        return loss

    def update_return_range(self, block: ReplayBlock) -> None:
        """Extend `return_range`, and widen the grid of thresholds to contain it."""
        super().update_return_range(block)
        if not self.is_untrained and block.progress > GRID_FREEZE_FRACTION:
            return
        low, high = self.return_range.tolist()
        margin = 0.05 * (high - low) or 1.0
        grid_low, grid_high = self.online.grid[[0, -1]].tolist()
        if self.is_untrained or low < grid_low:
            grid_low = low - margin
        if self.is_untrained or high > grid_high:
            grid_high = high + margin
        for network in self.online, self.target:
            network.grid.copy_(torch.linspace(grid_low, grid_high, len(network.grid)))

    @torch.no_grad()
    def update_start_shortfall(self, observations: Array, masks: Array | None) -> None:
        """Average the minimal shortfall over the initial `observations` of all ranks.

        All initial states share one threshold, since the random start is part of the risk.
        """
        shortfall_sum = np.zeros(len(self.online.grid))
        if len(observations):
            encoded = self.policy.as_tensor(observations)
            is_allowed = self.policy.restrict_masks(encoded, self.policy.as_tensor(masks))
            chunk_count = self.online.count_chunks(len(observations))
            shortfalls = map_chunks(self.online.min_shortfall, chunk_count, encoded, is_allowed)
            shortfall_sum = to_numpy(shortfalls.sum(0))
        sums, counts = zip(*all_gather((shortfall_sum, len(observations))), strict=True)
        if sum(counts):
            self.online.start_shortfall.copy_(torch.as_tensor(sum(sums) / sum(counts)))
