"""The squashed Gaussian actor and the two quantile critics."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh

from zoo.agents.dsac.settings import DSACArchitecture
from zoo.networks.distributions import LOG_SQRT_2_PI
from zoo.networks.inputs import Normalizer, Pixels
from zoo.networks.trunk import Trunk

LOG_STD_RANGE = -10.0, 2.0


class GaussianHead(nn.Module):
    """Predicts the means and the log standard deviations of normals, each [B, action_size]."""

    def __init__(
        self,
        architecture: DSACArchitecture,
        shape: tuple[int, ...],
        memory_size: int,
        action_size: int,
    ) -> None:
        super().__init__()
        sizes = [*architecture.hidden, 2 * action_size]
        self.trunk = Trunk(architecture, shape, sizes, last_gain=0.01, extra_size=memory_size)

    def forward(self, inputs: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        means, log_stds = self.trunk(inputs, memory).chunk(2, 1)
        return means, hardtanh(log_stds, *LOG_STD_RANGE)


class SquashedActor(nn.Module):
    """Squashes a normal into the Box, or with `support` into the range of the dataset's actions."""

    def __init__(
        self,
        architecture: DSACArchitecture,
        inputs: Normalizer | Pixels,
        memory_size: int,
        action_size: int,
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.support = architecture.support
        self.memory_inputs = Normalizer(np.ones(memory_size, bool)) if memory_size else None
        head_arguments = architecture, inputs.shape, memory_size, action_size
        self.head = GaussianHead(*head_arguments)
        self.behaviour = GaussianHead(*head_arguments) if self.support else None

    def standardize_inputs(
        self, observations: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Convert encoded `observations` and `memory` to the inputs of the actor and critics."""
        return self.inputs(observations), self.memory_inputs(memory) if self.memory_inputs else None

    def compute_bounds(self, inputs: Tensor, memory: Tensor | None) -> Tensor | None:
        """Return each action's center and half-width, [B, 2, action_size], or None for the Box."""
        if self.behaviour is None:
            return None
        means, log_stds = self.behaviour(inputs, memory)
        radius = self.support * log_stds.exp()
        low = (means - radius).clamp(-1, 1)
        high = (means + radius).clamp(-1, 1)
        return torch.stack([high + low, high - low], 1) / 2

    def compute_mode(self, inputs: Tensor, memory: Tensor | None) -> Tensor:
        """Return the actions without noise, of shape [B, action_size]."""
        bounds = self.compute_bounds(inputs, memory)
        means, _ = self.head(inputs, memory)
        return _scale_to_bounds(means.tanh(), bounds)

    def forward(
        self, inputs: Tensor, memory: Tensor | None, bounds: Tensor | None, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Transform standard normal `noise` to actions and log densities, each [B, action_size].

        A density is relative to the action's `bounds`, as if they were -1 and 1.
        """
        means, log_stds = self.head(inputs, memory)
        stds = log_stds.exp()
        squashed = torch.addcmul(means, stds, noise).tanh()
        # Dispatch costs more than the arithmetic, so the factors are combined before the logarithm.
        jacobians = torch.addcmul(stds, stds, squashed.square(), value=1e-6 - 1)
        log_probs = noise.square().mul_(-0.5).sub_(LOG_SQRT_2_PI) - jacobians.log()
        return _scale_to_bounds(squashed, bounds), log_probs


def _scale_to_bounds(squashed: Tensor, bounds: Tensor | None) -> Tensor:
    return squashed if bounds is None else torch.addcmul(bounds[:, 0], bounds[:, 1], squashed)


class QuantileCritics(nn.ModuleList):
    """Two estimates of Z_tau(x, a) at fixed levels, in units of a typical reward."""

    def __init__(
        self,
        architecture: DSACArchitecture,
        shape: tuple[int, ...],
        extra_size: int,
        level_count: int,
    ) -> None:
        sizes = [*architecture.hidden, level_count]
        critics = [
            Trunk(architecture, shape, sizes, last_gain=0.1, extra_size=extra_size)
            for _ in range(2)
        ]
        super().__init__(critics)

    def forward(self, inputs: Tensor, memory: Tensor | None, actions: Tensor) -> list[Tensor]:
        """Return each critic's quantiles, of shape [B, N]."""
        extras = actions if memory is None else torch.cat([memory, actions], 1)
        if inputs.ndim == 2 and self[0].torso is None:  # one concatenation serves both critics
            features = torch.cat([inputs, extras], 1)
            return [critic(features) for critic in self]
        return [critic(inputs, extras) for critic in self]
