"""IQN and QR-DQN, acting on any risk measure of the remaining return."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from zoo.agents.offpolicy import OffPolicyAgent
from zoo.agents.quantile.network import QuantileNetwork, gather_actions, map_chunks
from zoo.agents.quantile.policy import QuantilePolicy
from zoo.agents.quantile.settings import QuantileSettings
from zoo.arrays import Array
from zoo.data.buffer import Transitions
from zoo.data.replay import ReplayBlock
from zoo.datasets.dataset import OfflineDataset
from zoo.distributed import all_gather, get_world_size
from zoo.internals.learning import Adam
from zoo.networks.quantile_kernel import quantile_loss
from zoo.policy.base import apply_mask, midpoints

DEFAULT_SUPPORT = 0.02  # the default of agent.support on a dataset
ABSENT_ACTION_BIAS = -1e6  # the bias of the cloned logit of an action that is not in the dataset
WARMUP_UPDATES = 200
RESCALE_INTERVAL = 200  # updates between measurements of the returns in the buffer


class QuantileMinibatch(NamedTuple):
    """B transitions from the buffer, with their targets."""

    observations: Tensor  # [B, ...], encoded
    actions: Tensor  # [B]
    levels: Tensor  # [B, N], at which the quantiles are trained
    targets: Tensor  # [B, N'], samples of r + gamma Z(x', a*)


class QuantileAgent(OffPolicyAgent):
    """The agent of `iqn` and `qrdqn`. It trains on a `ReplayDataModule` or a `LogDataModule`.

    The constructor's arguments are those of `Agent`, with `QuantileSettings`.

    Attributes:
        online: The policy's network.
    """

    settings_class = QuantileSettings
    settings: QuantileSettings
    policy: QuantilePolicy
    online: QuantileNetwork
    return_range: Tensor  # [2], the lowest and the highest return so far; the range includes 0
    midpoint_levels: Tensor  # [K]

    def get_architecture(self) -> dict[str, Any]:
        """Return the policy's keyword arguments, with the default `support` on a dataset."""
        architecture = self.settings.architecture()
        if self.task.is_dataset and self.settings.support is None:
            architecture["support"] = DEFAULT_SUPPORT
        return architecture

    def build_policy(self) -> QuantilePolicy:
        spaces = self.task.observation_space, self.task.action_space
        return QuantilePolicy(*spaces, self.settings.risk, **self.get_architecture())

    def build(self) -> None:
        self.policy = self.build_policy()
        self.online = self.policy.network
        self.build_target(self.online.inputs, self.online.behaviour)
        self.register_buffer("return_range", torch.zeros(2))
        levels = self.policy.as_tensor(midpoints(self.settings.levels))
        self.register_buffer("midpoint_levels", levels, persistent=False)

    @property
    def rank_batch_size(self) -> int:
        """The number of transitions in this rank's minibatch."""
        return max(self.settings.batch_size // get_world_size(), 1)

    @property
    def steps_per_draw(self) -> int:
        """The number of transitions that share a draw of levels, which are costly to embed."""
        size = self.rank_batch_size
        return math.gcd(size, max(size // (self.settings.level_draws or size), 1))

    @property
    def is_untrained(self) -> bool:
        return not (self.pretrained or self.updates)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return Adam(self.get_trained_parameters(), self.settings.learning_rate, eps=1e-6)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Compute the terms whose sum one update minimizes. A subclass may add its own.

        Args:
            batch: One minibatch of the result of `add_targets`, here a `QuantileMinibatch`.

        Returns:
            Scalar losses by name: `quantile`, `mean` with `agent.mean_weight`, and `behaviour`
            with `agent.support`.
        """
        features = self.online.compute_features(batch.observations)
        losses = self.compute_return_losses(features, batch.actions, batch.levels, batch.targets)
        return losses | self.behavior_cloning_loss(batch.observations, batch.actions)

    def behavior_cloning_loss(self, observations: Tensor, actions: Tensor) -> dict[str, Tensor]:
        """Return the loss that clones the behavior policy, or no loss without `agent.support`."""
        if self.online.behaviour is None:
            return {}
        logits = self.online.behaviour(self.online.inputs(observations))
        return {"behaviour": cross_entropy(logits, actions)}

    def compute_return_losses(
        self, features: Tensor, actions: Tensor, levels: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        """Compute the quantile loss and the mean's squared error, in units of a typical return.

        The quantile loss is insensitive to the level at which a rare low return begins, and the
        squared error is not. The shapes are those of `QuantileMinibatch`.
        """
        online = self.online
        settings = self.settings
        quantiles = gather_actions(online(features, levels[:: self.steps_per_draw]), actions)
        loss = quantile_loss(quantiles, levels, targets, settings.kappa)
        losses = {"quantile": loss / online.unit}
        if settings.mean_weight:
            means = online.compute_means(features, self.midpoint_levels).gather(1, actions[:, None])
            error = mse_loss(means, targets.mean(1, keepdim=True)) / online.unit**2
            # The quantile loss is a sum over the levels, so this term scales with their number too.
            losses["mean"] = settings.mean_weight * quantiles.shape[1] / 2 * error
        return losses

    def add_targets(self, block: ReplayBlock, count: int) -> tuple[Tensor, ...]:
        """Sample `count` transitions from the buffer, and return a `QuantileMinibatch`."""
        policy = self.policy
        transitions = self.sample(block, count, block.n_step)
        uniform_levels = self.sample_levels(block.rng, self.settings.levels)
        levels = policy.as_tensor(policy.distort_levels(uniform_levels))
        target_features = self.target.compute_features(transitions.next_observations)
        if self.settings.double:
            network = self.online
            features = self.online.compute_features(transitions.next_observations)
        else:
            network = self.target
            features = target_features
        scores = self.map_minibatches(
            lambda chunk: policy.score_actions(chunk, levels, network), features
        )
        next_actions = apply_mask(scores, transitions.next_masks).argmax(1)
        trained_levels, targets = self.compute_targets(
            transitions, target_features, next_actions, block.rng
        )
        return QuantileMinibatch(
            transitions.observations, transitions.actions, trained_levels, targets
        )

    def compute_targets(
        self,
        transitions: Transitions,
        next_features: Tensor,
        next_actions: Tensor,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """Return the N levels to train, and r + gamma Z(x', a*) at N' independent levels."""
        settings = self.settings
        as_tensor = self.policy.as_tensor
        draw_count = len(next_actions) // self.steps_per_draw
        trained_levels = as_tensor(self.sample_levels(rng, draw_count, settings.trained_levels))
        target_levels = as_tensor(self.sample_levels(rng, draw_count, settings.target_levels))

        def predict_returns(features: Tensor, levels: Tensor, actions: Tensor) -> Tensor:
            return gather_actions(self.target(features, levels), actions)

        returns = self.map_minibatches(predict_returns, next_features, target_levels, next_actions)
        if settings.gamma == 1:
            # An undiscounted backup is no contraction, so rarely visited states can diverge.
            low, high = self.return_range
            margin = (high - low) / 10
            returns = returns.clamp(low - margin, high + margin)
        targets = transitions.rewards[:, None] + transitions.discounts[:, None] * returns
        return trained_levels.repeat_interleave(self.steps_per_draw, 0), targets

    def map_minibatches(self, function: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
        """Apply `function` to all minibatches of a block, one at a time if the outputs are large.

        Args:
            function: Takes a chunk of each tensor, and returns a row for each transition.
            tensors: The first has a row for each transition. The others may have one for each
                draw of levels.

        Returns:
            The rows of all minibatches.
        """
        assert tensors[0] is not None
        row_count = len(tensors[0])
        is_large = self.online.count_chunks(row_count) > 1
        chunk_count = max(row_count // self.rank_batch_size, 1) if is_large else 1
        return map_chunks(function, chunk_count, *tensors)

    def sample_levels(self, rng: np.random.Generator, *shape: int) -> Array:
        """Sample IQN's levels, stratified along the last axis, or tile QR-DQN's fixed levels."""
        if not self.settings.implicit:
            return np.tile(midpoints(self.settings.levels), (*shape[:-1], 1))
        return (np.arange(shape[-1]) + rng.random(shape)) / shape[-1]

    def sample(self, block: ReplayBlock, count: int, n_step: int, newest: float = 1) -> Transitions:
        """Sample transitions whose `next_masks` also exclude the actions outside the support."""
        transitions = super().sample(block, count, n_step, newest)
        masks = self.policy.restrict_masks(transitions.next_observations, transitions.next_masks)
        return transitions._replace(next_masks=masks)

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Exclude the actions that are not in the dataset, such as the gaps between its ids.

        Cloning alone makes them unlikely only after many updates, and only near recorded states.
        """
        if self.online.behaviour is None:
            return
        _, bias = self.online.behaviour.mlp.layers[-1]
        bias[bias < ABSENT_ACTION_BIAS / 2] = 0  # clears the exclusions of the policy in init=
        if isinstance(self.task, OfflineDataset):
            indices = self.policy.decode.invert_actions(self.task.log.actions)[:, 0]
            is_absent = np.bincount(indices, minlength=self.online.actions) == 0
            bias[self.policy.as_tensor(is_absent)] = ABSENT_ACTION_BIAS

    def training_step(self, batch: ReplayBlock, batch_idx: int) -> Tensor | None:
        self.policy.inputs.update(batch.observations)
        if not self.task.is_dataset:
            self.record("epsilon", batch.epsilon)
        if self.is_due(batch, RESCALE_INTERVAL):
            self.update_return_range(batch)
        # Adam's first steps are its largest, and at the full rate they can deactivate every ReLU.
        warmup_factor = min((int(self.updates) + batch.updates) / WARMUP_UPDATES, 1)
        self.anneal(warmup_factor * (1 - batch.progress))
        self.learn(batch)
        return self.get_search_loss(["quantile"])

    def update_return_range(self, block: ReplayBlock) -> None:
        """Extend `return_range` to the buffer's returns. The first returns also set `unit`."""
        returns = block.buffer.returns_to_go(self.settings.gamma)
        rank_statistics = all_gather([returns.min(), returns.max(), np.mean(returns**2)])
        lows, highs, mean_squares = np.array(rank_statistics).T
        low, high = self.return_range.tolist()
        self.return_range.copy_(torch.tensor([min(low, *lows), max(high, *highs)]))
        if self.is_untrained:
            for network in self.online, self.target:
                network.unit.fill_(float(mean_squares.mean() ** 0.5) or 1.0)
