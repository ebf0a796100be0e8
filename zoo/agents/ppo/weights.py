"""Copies a policy's state dict, and converts between it and one flat vector."""

import torch
from torch import Tensor

from zoo.policy.neural import NeuralPolicy
from zoo.tensors import to_precise

type Weights = dict[str, Tensor]


def copy_weights(policy: NeuralPolicy) -> Weights:
    return {name: tensor.clone() for name, tensor in policy.network.state_dict().items()}


def flatten_weights(weights: Weights) -> Tensor:
    return torch.cat([to_precise(tensor).flatten() for tensor in weights.values()])


def unflatten_weights(vector: Tensor, template: Weights) -> Weights:
    """Split `vector` into tensors with the names, shapes and dtypes of `template`."""
    chunks = torch.split(vector, [tensor.numel() for tensor in template.values()])
    return {
        name: chunk.view_as(tensor).to(tensor)
        for (name, tensor), chunk in zip(template.items(), chunks, strict=True)
    }
