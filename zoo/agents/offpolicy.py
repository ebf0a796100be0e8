"""The base class of the agents that learn from a replay buffer or an offline dataset."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from zoo.agents.base import Agent
from zoo.data.buffer import Transitions
from zoo.data.replay import ReplayBlock
from zoo.distributed import get_world_size
from zoo.internals.learning import foreach_lerp_
from zoo.policy.base import Policy
from zoo.policy.neural import NeuralPolicy


class OffPolicyAgent(Agent):
    """Trains the critic `online`, which the network `target` follows by Polyak averaging.

    A subclass sets `online`, calls `build_target`, and defines `add_targets` and `losses`. Its
    settings have `batch_size`, `target_rate` and `max_grad_norm`.

    Attributes:
        updates: The number of gradient steps so far, a scalar buffer.
        pretrained: Whether the weights come from a stored policy.
    """

    settings: Any
    policy: NeuralPolicy
    online: Any
    updates: Tensor
    pretrained = False

    def build_target(self, *shared: nn.Module | None) -> None:
        """Create `target` as a frozen copy of `online`.

        Args:
            shared: Submodules of `online` that `target` uses directly instead of a lagging copy.
        """
        memo = {id(module): module for module in shared if module}
        self.target = copy.deepcopy(self.online, memo)
        for parameter in set(self.target.parameters()) - set(self.online.parameters()):
            parameter.requires_grad_(False)
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def get_trained_parameters(self) -> list[nn.Parameter]:
        """Return all parameters except those of `target`."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if not name.startswith("target.")
        ]

    def start_from(self, policy: Policy, progress: float = 0.0) -> None:
        super().start_from(policy, progress)
        self.target.load_state_dict(self.online.state_dict())
        self.pretrained = True

    def add_targets(self, block: ReplayBlock, count: int) -> Any:
        """Sample transitions from the buffer, and compute their targets. Gradients are disabled.

        Args:
            block: The current batch.
            count: The number of transitions.

        Returns:
            A named tuple whose fields are None or tensors of shape [count, ...].
        """
        raise NotImplementedError

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Compute the loss terms, whose sum one update minimizes.

        Args:
            batch: This rank's `batch_size` rows of a result of `add_targets`.

        Returns:
            Scalar tensors by name. Each is logged as `loss/NAME`.
        """
        raise NotImplementedError

    def learn(self, block: ReplayBlock) -> None:
        """Take the `block.updates` gradient steps, and update `target` after each group of them."""
        settings = self.settings
        for update_count in block.split_updates():
            for minibatch in self.sample_minibatches(block, update_count):
                self.optimize(self.losses(minibatch), max_grad_norm=settings.max_grad_norm)
            self.update_target(1 - (1 - settings.target_rate) ** update_count)
        self.updates += block.updates

    def is_due(self, block: ReplayBlock, every: int) -> bool:
        """Return whether `block` contains an update whose index is a multiple of `every`."""
        return -int(self.updates) % every < block.updates

    def sample_minibatches(self, block: ReplayBlock, count: int) -> Iterator[object]:
        """Sample `count` minibatches, with one pass of `target`, which is constant meanwhile."""
        size = max(self.settings.batch_size // get_world_size(), 1)
        with torch.no_grad():
            steps = self.add_targets(block, count * size)
        columns = ([None] * count if column is None else column.split(size) for column in steps)
        return map(steps._make, zip(*columns, strict=True))

    @torch.no_grad()
    def update_target(self, rate: float) -> None:
        """Move the parameters of `target` toward those of `online` by the fraction `rate`."""
        foreach_lerp_(list(self.target.parameters()), list(self.online.parameters()), rate)

    def sample(self, block: ReplayBlock, count: int, n_step: int, newest: float = 1) -> Transitions:
        """Sample as `ReplayBuffer.sample` does, and return tensors on the agent's device."""
        transitions = block.buffer.sample(count, n_step, self.settings.gamma, block.rng, newest)
        return Transitions(*map(self.policy.as_tensor, transitions))
