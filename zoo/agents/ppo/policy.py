"""The stochastic policy of PPO and its penalized forms."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from zoo.arrays import Array
from zoo.networks.distributions import Categoricals, Gaussian
from zoo.networks.inputs import Normalizer, Pixels
from zoo.networks.settings import Architecture
from zoo.networks.statistics import Statistics
from zoo.networks.trunk import Trunk
from zoo.policy.base import advance_memory, apply_mask, softmax
from zoo.policy.neural import NeuralPolicy
from zoo.tensors import to_numpy


class Actor(nn.Module):
    """The network that maps normalized observations to the parameters of `distribution`."""

    def __init__(
        self,
        architecture: Architecture,
        inputs: Normalizer | Pixels,
        distribution: Gaussian | Categoricals,
        memory_size: int,
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.distribution = distribution
        sizes = [*architecture.hidden, distribution.size]
        self.trunk = Trunk(architecture, inputs.shape, sizes, 0.01, memory_size)
        self.memory_inputs = Normalizer(np.ones(memory_size, bool)) if memory_size else None

    def update_inputs(self, observations: Array | Tensor, memory: Array | Tensor) -> None:
        """Update the running statistics that normalize the inputs.

        Args:
            observations: [N, ...], encoded.
            memory: [N, memory_size].
        """
        self.inputs.update(observations)
        if self.memory_inputs:
            self.memory_inputs.update(memory)

    def forward(
        self, inputs: Tensor, memory: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        """Compute the means or the logits of the actions.

        Args:
            inputs: [B, ...], observations that have passed through `self.inputs`.
            memory: [B, memory_size], which only a policy with a memory reads.
            masks: [B, action_count], true for the allowed actions.

        Returns:
            A tensor of shape [B, distribution.size].
        """
        extras = self.memory_inputs(memory) if self.memory_inputs else None
        outputs: Tensor = apply_mask(self.trunk(inputs, extras), masks)
        return outputs


class ActorPolicy(NeuralPolicy):
    """A stochastic policy: Gaussian on a Box, and categorical on a discrete action space.

    If a subclass sets `memory_size`, its memory is a further input of the actor.

    Args:
        observation_space: The environment's observation space.
        action_space: The environment's action space.
        log_std: The initial log standard deviation on a Box. 0 is half the width of the Box.
        needs_noise: Whether the policy was validated with sampled actions, so that its ONNX export
            must sample too.
        architecture: The fields of `Architecture`, such as `hidden`.
    """

    network: Actor

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        log_std: float = 0.0,
        needs_noise: bool = False,
        **architecture: object,
    ) -> None:
        super().__init__(observation_space, action_space, **architecture)
        self.needs_noise = needs_noise
        counts = self.decode.counts
        distribution = Categoricals(counts) if counts else Gaussian(self.decode.size, log_std)
        self.network = Actor(self.architecture, self.inputs, distribution, self.memory_size)

    def outputs(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        """Normalize the observations, and run the actor.

        Args:
            encoded: [B, ...], the encoded observations.
            memory: [B, memory_size].
            masks: [B, action_count], true for the allowed actions, or None.

        Returns:
            The means or the logits, of shape [B, distribution.size].
        """
        outputs: Tensor = self.network(self.inputs(encoded), memory, masks)
        return outputs

    def _compute_numpy_outputs(self, encoded: Array, memory: Array, masks: Array | None) -> Array:
        layers = self.get_numpy_layers(self.network.trunk)
        if layers is None:
            with torch.no_grad():
                return to_numpy(self.outputs(*map(self.as_tensor, (encoded, memory, masks))))
        inputs = self.inputs.forward_numpy(encoded)  # type: ignore[operator]
        if self.memory_size:
            extras = self.network.memory_inputs.forward_numpy(memory.astype(np.float32))  # type: ignore[union-attr]
            inputs = np.concatenate([inputs, extras], 1)
        return np.asarray(apply_mask(layers.forward_numpy(inputs), masks))

    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        return self.network.distribution.sample(
            self._compute_numpy_outputs(encoded, memory, masks), rng
        )

    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        return self.network.distribution.mode(self.outputs(encoded, memory, masks))

    def choose_for_export(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        distribution = self.network.distribution
        outputs = self.outputs(encoded, memory, masks)
        if self.needs_noise and not self.deterministic:
            outputs = distribution.perturb_outputs(outputs)
        return distribution.mode(outputs)

    def config(self) -> dict[str, Any]:
        return super().config() | {"needs_noise": self.needs_noise}

    def probabilities(
        self, encoded: Array, memory: Array | None = None, masks: Array | None = None
    ) -> Array:
        memory = self.initial_memory(len(encoded)) if memory is None else memory
        return softmax(self._compute_numpy_outputs(encoded, memory, masks))


class ThresholdPlan(Statistics):
    """The threshold of an `ObjectivePolicy`, and whether it acts deterministically (0 or 1)."""

    threshold: Tensor
    deterministic: Tensor
    is_deterministic = False  # `deterministic` as a constant, which ONNX export can branch on

    def __init__(self) -> None:
        super().__init__(threshold=0, deterministic=0)
        self.register_load_state_dict_post_hook(ThresholdPlan._read_flag)  # type: ignore[no-untyped-call]

    def disable_noise(self) -> None:
        self.deterministic.fill_(1)
        self.is_deterministic = True

    def _read_flag(self, _: object) -> None:
        self.is_deterministic = bool(self.deterministic)


class ObjectivePolicy(ActorPolicy):
    """The policy for a measure of the whole return.

    Its memory is the reward so far minus its threshold, and the number of steps so far.
    """

    memory_size = 2

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.plan = ThresholdPlan()
        self.network.plan = self.plan

    @property
    def deterministic(self) -> bool:  # type: ignore[override]
        return self.plan.is_deterministic

    def initial_memory(self, count: int) -> Array:
        return np.tile([-float(self.plan.threshold), 0.0], (count, 1))

    def remember(self, memory: Any, rewards: Any) -> Any:
        return advance_memory(memory, rewards)
