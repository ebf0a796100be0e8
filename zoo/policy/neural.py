"""The base class of policies that have a torch network."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.internals.learning import has_forward_hooks
from zoo.networks.inputs import Normalizer, Pixels
from zoo.networks.mlp import MLP
from zoo.networks.settings import Architecture, check_weight_count
from zoo.networks.trunk import Trunk
from zoo.policy.base import Policy
from zoo.policy.coding import ObservationCoder
from zoo.tensors import to_numpy


class NeuralPolicy(Policy):
    """A policy whose learned state is a torch module.

    A subclass sets `network` and defines `greedy`. One that samples also overrides `choose`. One
    with further constructor arguments adds them to `config`.

    Args:
        observation_space: The space of one observation.
        action_space: A Discrete, a MultiDiscrete or a float Box.
        **architecture: The fields of `architecture_class`, such as `hidden`.

    Attributes:
        architecture_class: The settings class that validates `architecture`.
        architecture: The validated settings.
        inputs: The module that converts encoded observations [N, *encode.shape] to the input of a
            first layer. It normalizes vectors, and scales images.
        network: The module with all learned state. It must have `inputs` as a submodule.
    """

    architecture_class: ClassVar[type[Architecture]] = Architecture
    network: Any
    encode: ObservationCoder

    def __init__(
        self, observation_space: Space[object], action_space: Space[object], **architecture: object
    ) -> None:
        super().__init__(observation_space, action_space)
        self.architecture = self.architecture_class.parse(architecture)
        self.encode = ObservationCoder(observation_space)
        self.inputs: Normalizer | Pixels
        if isinstance(observation_space, spaces.Box) and self.encode.image:
            max_value = float(observation_space.high.max())
            if not max_value:
                raise InputError(f"an image needs a high above 0, unlike {observation_space}")
            self.inputs = Pixels(self.encode.shape, max_value)
        else:
            check_weight_count([*self.encode.shape, *self.architecture.hidden])
            is_continuous = self.encode.find_continuous_components()
            self.inputs = Normalizer(is_continuous & self.architecture.normalise)

    def as_tensor(self, values: Array | Tensor | None) -> Any:
        """Convert an array or a tensor to a tensor on the network's device.

        Args:
            values: An array or a tensor of any shape, or None.

        Returns:
            A tensor of the same shape, which may share memory with `values`; or None for None.
            Floats get the network's dtype, and other dtypes are unchanged.
        """
        if values is None:
            return None
        reference = self.inputs.scale
        tensor = torch.as_tensor(values)
        return tensor.to(reference.device, reference.dtype if tensor.is_floating_point() else None)

    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        """Run `greedy` without gradients. A policy that samples overrides this.

        Args:
            encoded: [N, *encode.shape], from `encode`.
            rng: Ignored here. An override samples with it, unless it is None.
            memory: [N, memory_size].
            masks: [N, action_count] booleans that are true for the allowed actions; or None.

        Returns:
            [N, action_size]: indices from 0 for discrete actions, and for a Box, floats in which -1
            and 1 stand for its bounds.
        """
        with torch.no_grad():
            return to_numpy(self.greedy(*map(self.as_tensor, (encoded, memory, masks))))

    def get_numpy_layers(self, trunk: Trunk) -> MLP | None:
        """Return the dense layers of `trunk` if NumPy may run them in place of torch, or None."""
        inputs = self.inputs
        layers = trunk.mlp
        is_built_in = trunk.torso is None and type(inputs) is Normalizer and type(layers) is MLP
        is_default_tensor = inputs.scale.is_cpu and inputs.scale.dtype is torch.float32
        can_bypass = is_built_in and not has_forward_hooks(self.network, inputs, trunk, layers)
        return layers if can_bypass and is_default_tensor else None

    def config(self) -> dict[str, Any]:
        """Return the fields of `architecture` as JSON values, which the constructor accepts."""
        return self.architecture.model_dump(mode="json")

    def tensors(self) -> dict[str, Array]:
        """Return a copy of the state dict of `network`, as NumPy arrays."""
        return {name: to_numpy(value).copy() for name, value in self.network.state_dict().items()}

    def load_tensors(self, tensors: dict[str, Array]) -> None:
        """Load `tensors` into `network`. They must have the names and shapes of its state dict."""
        state: dict[str, Tensor] = {name: torch.tensor(value) for name, value in tensors.items()}
        self.network.load_state_dict(state)
