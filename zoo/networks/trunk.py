"""A torso that suits the observation, followed by dense layers."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from zoo import plugins
from zoo.errors import InputError, build_unknown_error
from zoo.networks.mlp import MLP
from zoo.networks.settings import BUILT_IN_TORSOS, Architecture

# Each layer is (filters, kernel size, stride).
ATARI_LAYERS = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
MINATAR_LAYERS = [(16, 3, 1)]
MIN_ATARI_SIZE = 36  # pixels of height and of width


def build_convolutions(shape: tuple[int, ...]) -> nn.Module:
    """Build the torso of Mnih et al. 2015, or MinAtar's single layer for smaller images."""
    if len(shape) != 3:
        raise InputError("agent.torso: conv needs images, a Box of uint8 or bool pixels")
    channels, height, width = shape
    layer_sizes = ATARI_LAYERS if min(height, width) >= MIN_ATARI_SIZE else MINATAR_LAYERS
    layers: list[nn.Module] = []
    for filters, kernel_size, stride in layer_sizes:
        layers += [nn.Conv2d(channels, filters, kernel_size, stride), nn.ReLU()]
        channels = filters
    return nn.Sequential(*layers)


def build_torso(architecture: Architecture, shape: tuple[int, ...]) -> nn.Module | None:
    """Build `architecture.torso`, or None for an MLP. A user's class is called with `shape`."""
    torso = architecture.torso
    if torso == "mlp" or (torso == "auto" and len(shape) == 1):
        return None
    if torso in BUILT_IN_TORSOS:
        return build_convolutions(shape)
    if isinstance(torso, str) and ":" not in torso:
        raise build_unknown_error("torso", torso, BUILT_IN_TORSOS)
    module: nn.Module = plugins.resolve_import_path(torso)(shape)
    return module


class Trunk(nn.Module):
    """Maps inputs [B, *shape] to [B, sizes[-1]], through a torso and dense layers.

    Args:
        architecture: Gives the torso and the activation.
        shape: The shape of one input.
        sizes: The output width of each dense layer.
        last_gain: The gain of the last layer's orthogonal initialization.
        extra_size: The width of `forward`'s `extras`, which join after the torso.
    """

    def __init__(
        self,
        architecture: Architecture,
        shape: tuple[int, ...],
        sizes: Sequence[int],
        last_gain: float = 1.0,
        extra_size: int = 0,
    ) -> None:
        super().__init__()
        self.torso = build_torso(architecture, shape)
        self.train()
        if self.torso is not None:
            shape = self.torso(torch.zeros(1, *shape)).shape
        self.mlp = MLP([math.prod(shape) + extra_size, *sizes], architecture.activation, last_gain)

    def train(self, mode: bool = True) -> Self:
        """Keep the torso in evaluation mode, so that acting and learning use the same function."""
        super().train(mode)
        if self.torso is not None:
            self.torso.eval()  # disables dropout and batch statistics
        return self

    def forward(self, inputs: Tensor, extras: Tensor | None = None) -> Tensor:
        if self.torso is not None:
            inputs = self.torso(inputs)
        inputs = inputs if inputs.ndim == 2 else inputs.flatten(1)
        outputs: Tensor = self.mlp(inputs if extras is None else torch.cat([inputs, extras], 1))
        return outputs
