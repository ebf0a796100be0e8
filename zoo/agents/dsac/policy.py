"""The policies of `dsac`, which act without noise by default."""

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from zoo.agents.dsac.network import SquashedActor
from zoo.agents.dsac.settings import DSACArchitecture
from zoo.arrays import Array
from zoo.policy.base import advance_memory
from zoo.policy.neural import NeuralPolicy
from zoo.tensors import to_numpy


class SquashedPolicy(NeuralPolicy):
    """A tanh-squashed Gaussian. Its keyword arguments are the fields of `DSACArchitecture`."""

    deterministic = True
    architecture_class = DSACArchitecture
    architecture: DSACArchitecture
    network: SquashedActor

    def __init__(
        self, observation_space: Space[object], action_space: Space[object], **architecture: object
    ) -> None:
        super().__init__(observation_space, action_space, **architecture)
        self.network = SquashedActor(
            self.architecture, self.inputs, self.memory_size, self.decode.size
        )

    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        states = self.network.standardize_inputs(encoded, memory)
        return self.network.compute_mode(*states)

    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        if rng is None:
            return super().choose(encoded, rng, memory, masks)
        with torch.no_grad():
            states = self.network.standardize_inputs(
                self.as_tensor(encoded), self.as_tensor(memory)
            )
            noise = self.sample_noise(rng, len(encoded))
            actions, _ = self.network(*states, self.network.compute_bounds(*states), noise)
            return to_numpy(actions)

    def sample_noise(self, rng: np.random.Generator, count: int) -> Tensor:
        """Sample standard normal noise of shape [count, action_size]."""
        noise: Tensor = self.as_tensor(rng.standard_normal((count, self.decode.size), np.float32))
        return noise


class SquashedObjectivePolicy(SquashedPolicy):
    """The policy for `agent.objective`. Its memory is the episode's reward and steps so far."""

    memory_size = 2

    def remember[Values: (Array, Tensor)](self, memory: Values, rewards: Values) -> Values:
        next_memory: Values = advance_memory(memory, rewards)
        return next_memory
