"""Converts encoded observations to a torso's inputs: standardized vectors, or scaled images."""

import numpy as np
import torch
from torch import Tensor, nn

from zoo.arrays import Array
from zoo.distributed import mean_and_variance
from zoo.networks.statistics import Statistics
from zoo.tensors import to_numpy, to_precise

CLIP = 10.0  # standardized inputs lie within this many standard deviations of the mean
FORGETTING_RATE = 0.15  # for each batch, at the start of training
FORGETTING_END = 0.3  # a fraction of training


class Normalizer(Statistics):
    """Standardizes the components marked in `continuous`, by running statistics of all ranks.

    As in batch normalization, the statistics are frozen in evaluation mode.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    continuous: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, continuous: Array) -> None:
        super().__init__(count=0, mean=0.0 * continuous, variance=0.0 * continuous)
        self.shape: tuple[int, ...] = continuous.shape
        self.register_buffer("continuous", torch.tensor(continuous), persistent=False)
        self.register_buffer("shift", torch.zeros(self.shape))
        self.register_buffer("scale", torch.ones(self.shape))

    def update(self, observations: Array | Tensor) -> None:
        """Add the encoded `observations`, of shape [B, size], to the running statistics."""
        if not self.training:
            return
        mean, variance = mean_and_variance(to_precise(observations, self.mean.device))
        self.count += len(observations)
        fraction = len(observations) / self.count
        delta = mean - self.mean
        self.mean += fraction * delta
        self.variance += fraction * (variance - self.variance + (1 - fraction) * delta**2)
        is_scaled = self.continuous & (self.variance > 0)
        self.shift.copy_(self.mean * self.continuous)
        self.scale.copy_(torch.where(is_scaled, self.variance, 1).rsqrt())

    def forward(self, observations: Tensor) -> Tensor:
        return ((observations - self.shift) * self.scale).clamp(-CLIP, CLIP)

    def forward_numpy(self, observations: Array) -> Array:
        """Compute `forward` in NumPy."""
        standardized = (observations - to_numpy(self.shift)) * to_numpy(self.scale)
        return np.asarray(np.minimum(np.maximum(standardized, -CLIP), CLIP))


def forget_early_inputs(network: nn.Module, progress: float) -> None:
    """Decay the statistics in `network`, since the first policies may visit distant states."""
    for module in network.modules():
        if isinstance(module, Normalizer):
            module.count *= 1 - FORGETTING_RATE * max(1 - progress / FORGETTING_END, 0)


class Pixels(nn.Module):
    """Scales images to [0, 1], as [B, channels, height, width]. Stacked frames become channels."""

    scale: Tensor

    def __init__(self, shape: tuple[int, ...], max_value: float) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(max_value), persistent=False)
        self.channels_last = len(shape) == 4 or (len(shape) == 3 and shape[-1] <= shape[0])
        height, width = shape[-3:-1] if self.channels_last else shape[-2:]
        self.shape: tuple[int, ...] = (int(np.prod(shape)) // (height * width), height, width)

    def update(self, observations: Array | Tensor) -> None:
        """Do nothing, since images have a fixed scale."""

    def forward(self, images: Tensor) -> Tensor:
        if self.channels_last:
            images = images.movedim(-1, -3)
        return images.reshape(-1, *self.shape) / self.scale
