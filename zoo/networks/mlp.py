"""The multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from zoo.arrays import Array
from zoo.networks.settings import Activation, check_weight_count
from zoo.tensors import to_numpy


class MLP(nn.Module):
    """Maps [B, sizes[0]] to [B, sizes[-1]], with orthogonal weights and a linear last layer.

    Layer i has the parameters `weight{i}`, of shape [inputs, outputs], and `bias{i}`.
    """

    def __init__(
        self, sizes: Sequence[int], activation: Activation, last_gain: float = 1.0
    ) -> None:
        super().__init__()
        check_weight_count(sizes)
        self.activation = activation
        for layer, (input_size, output_size) in enumerate(pairwise(sizes)):
            gain = last_gain if layer == len(sizes) - 2 else 2**0.5
            weight = nn.init.orthogonal_(torch.empty(input_size, output_size), gain)
            self.register_parameter(f"weight{layer}", nn.Parameter(weight))
            self.register_parameter(f"bias{layer}", nn.Parameter(torch.zeros(output_size)))
        self.layer_names = [(f"weight{layer}", f"bias{layer}") for layer in range(len(sizes) - 1)]

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight and bias, after any pruning or parametrization."""
        return [(getattr(self, weight), getattr(self, bias)) for weight, bias in self.layer_names]

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs
        for layer, (weight, bias) in enumerate(self.layers):
            if layer:
                values = values.tanh_() if self.activation == "tanh" else values.relu_()
            values = torch.addmm(bias, values, weight)
        return values

    def forward_numpy(self, inputs: Array) -> Array:
        """Compute `forward` in NumPy, which has less overhead for the few rows of one step."""
        values = inputs
        for layer, (weight, bias) in enumerate(self.layers):
            if layer:
                values = np.tanh(values) if self.activation == "tanh" else np.maximum(values, 0)
            values = values.dot(to_numpy(weight)) + to_numpy(bias)
        return values
