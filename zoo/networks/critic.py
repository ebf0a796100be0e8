"""A state critic that predicts in the environment's own units, whatever their magnitude."""

import torch
from torch import Tensor, nn

from zoo.distributed import mean_and_variance
from zoo.networks.settings import Architecture
from zoo.networks.trunk import Trunk
from zoo.tensors import to_precise

TRACKING_RATE = 0.1  # the weight of one batch in the running mean and variance of the targets


class Critic(nn.Module):
    """Learns standardized targets, and preserves its predictions as their mean and scale change.

    This is Pop-Art (van Hasselt et al. 2016). Rewards are never scaled, so psi needs no conversion.

    Args:
        architecture: The torso, the hidden widths and the activation.
        shape: The shape of one input.
        extra_size: The number of further input features, which join after the torso.
    """

    shift: Tensor
    scale: Tensor  # 0 until the first targets arrive

    def __init__(
        self, architecture: Architecture, shape: tuple[int, ...], extra_size: int = 0
    ) -> None:
        super().__init__()
        sizes = [*architecture.hidden, 1]
        self.trunk = Trunk(architecture, shape, sizes, last_gain=0.0, extra_size=extra_size)
        self.register_buffer("shift", torch.zeros(()))
        self.register_buffer("scale", torch.zeros(()))

    def forward(self, inputs: Tensor, extras: Tensor | None = None) -> Tensor:
        """Return the standardized estimates, of shape [B, 1]."""
        estimates: Tensor = self.trunk(inputs, extras)
        return estimates

    def values(self, inputs: Tensor, extras: Tensor | None = None) -> Tensor:
        """Return the estimates in the environment's units, of shape [B]."""
        estimates: Tensor = self(inputs, extras)
        return estimates[:, 0] * self.scale + self.shift

    @torch.no_grad()
    def standardize_targets(self, targets: Tensor) -> Tensor:
        """Update `shift` and `scale` from `targets` [B], and return them standardized, [B, 1]."""
        old_shift = to_precise(self.shift)
        old_scale = to_precise(self.scale)
        weight, bias = self.trunk.mlp.layers[-1]
        is_trainable = weight.requires_grad and bias.requires_grad
        is_first = old_scale == 0
        rate = torch.where(is_first, torch.ones_like(old_scale), TRACKING_RATE * is_trainable)

        mean, variance = mean_and_variance(to_precise(targets))
        shift = old_shift.lerp(mean, rate)
        old_variance = old_scale**2 + rate * (mean - old_shift) ** 2
        scale = old_variance.lerp(variance, rate).sqrt().maximum(1e-3 * shift.abs() + 1e-12)
        if is_trainable:
            weight *= torch.where(is_first, 1, old_scale / scale)
            bias.copy_(torch.where(is_first, bias, (bias * old_scale + old_shift - shift) / scale))
        self.shift.copy_(shift)
        self.scale.copy_(scale)
        return ((targets - self.shift) / self.scale)[:, None]
