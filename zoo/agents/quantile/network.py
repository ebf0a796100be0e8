"""Critics of the whole distribution of the return."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from zoo.agents.quantile.architecture import QuantileArchitecture
from zoo.networks.inputs import Normalizer, Pixels
from zoo.networks.mlp import MLP
from zoo.networks.trunk import Trunk

COSINE_COUNT = 64
MAX_CHUNK_OUTPUTS = 2**24  # outputs of one pass without gradients
MAX_UNCHUNKED_WIDTH = 1024  # outputs per state that need no more memory than a hidden layer


def gather_actions(values: Tensor, actions: Tensor) -> Tensor:
    """Select from `values` [B, A, N] the rows of `actions` [B], of shape [B, N]."""
    return values.gather(1, actions[:, None, None].expand(-1, 1, values.shape[2]))[:, 0]


def map_chunks(
    function: Callable[..., Tensor], chunk_count: int, *tensors: Tensor | None
) -> Tensor:
    """Apply `function` to consecutive chunks of rows, which bounds its temporary memory.

    Args:
        function: Takes one chunk of each tensor.
        chunk_count: The number of chunks that each tensor is split into along its first axis.
        tensors: A None is passed on as it is.

    Returns:
        The results, concatenated along the first axis.
    """
    if chunk_count == 1:
        return function(*tensors)
    columns = [
        [None] * chunk_count if tensor is None else tensor.tensor_split(chunk_count)
        for tensor in tensors
    ]
    return torch.cat([function(*chunks) for chunks in zip(*columns, strict=True)])


class QuantileNetwork(nn.Module):
    """Z_tau(x, a): IQN (Dabney et al. 2018a), or QR-DQN (2018b) when the levels are fixed."""

    unit: Tensor  # the magnitude of a typical return, which scales the outputs
    frequencies: Tensor

    def __init__(
        self, architecture: QuantileArchitecture, inputs: Normalizer | Pixels, action_count: int
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.actions = action_count
        self.implicit = architecture.implicit
        self.trunk = Trunk(architecture, inputs.shape, architecture.hidden, last_gain=2**0.5)
        # A constant observation is normalized to 0, so with zero biases no ReLU would be active.
        for _, bias in self.trunk.mlp.layers:
            nn.init.constant_(bias, 0.1)
        self.output_width = action_count * architecture.levels  # per state
        width = architecture.hidden[-1]
        output_size = action_count if self.implicit else action_count * architecture.levels
        self.head = MLP([width, *architecture.head, output_size], "relu", last_gain=0.1)
        if self.implicit:
            self.embedding = MLP([COSINE_COUNT, width], "relu", last_gain=0.1)
            # With phi near 1, the product initially passes the state's features through.
            [(_, bias)] = self.embedding.layers
            nn.init.ones_(bias)
        self.behaviour: Trunk | None = None  # the logits of the policy that recorded a dataset
        if architecture.support:
            sizes = [*architecture.hidden, action_count]
            self.behaviour = Trunk(architecture, inputs.shape, sizes, last_gain=0.01)
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("frequencies", math.pi * torch.arange(COSINE_COUNT), persistent=False)

    def count_chunks(self, state_count: int) -> int:
        """Return the number of chunks in which a pass over `state_count` states fits in memory."""
        if self.output_width <= MAX_UNCHUNKED_WIDTH:
            return 1
        chunk_size = max(MAX_CHUNK_OUTPUTS // self.output_width, 1)
        return max(math.ceil(state_count / chunk_size), 1)

    def compute_features(self, observations: Tensor) -> Tensor:
        """Return psi(x), of shape [B, H], for encoded `observations`."""
        return self.trunk(self.inputs(observations)).relu()

    def embed_levels(self, levels: Tensor) -> Tensor:
        """Return phi(tau), of shape [..., H], for `levels` of shape [...]."""
        cosines = torch.cos(levels.reshape(-1, 1) * self.frequencies)
        return self.embedding(cosines).relu().view(*levels.shape, -1)

    def compute_means(self, features: Tensor, levels: Tensor) -> Tensor:
        """Return the mean of each action's quantiles at `levels` [N], of shape [B, A]."""
        if (
            self.implicit and len(self.head.layer_names) == 1
        ):  # a linear head commutes with the mean
            return self.head(features * self.embed_levels(levels).mean(0)) * self.unit
        return self(features, levels).mean(2)

    def forward(self, features: Tensor, levels: Tensor) -> Tensor:
        """Return quantiles [B, A, N] at `levels`: [N], or [G, N] for G equal groups of rows."""
        if not self.implicit:
            return self.head(features).view(features.shape[0], self.actions, -1) * self.unit
        groups = torch.unflatten(features, 0, (len(levels), -1)) if levels.ndim == 2 else features
        products = groups.unsqueeze(-2) * self.embed_levels(levels).unsqueeze(-3)
        outputs = self.head(products.flatten(0, -2))
        return outputs.view(features.shape[0], -1, self.actions).transpose(1, 2) * self.unit


class ThresholdNetwork(QuantileNetwork):
    """Adds the expected shortfall E(b - Z)+ on a grid of thresholds b, and b as an input of Z.

    Learning the shortfall directly resolves a tail that is too thin for a few dozen quantiles.
    """

    grid: Tensor  # [J], evenly spaced
    start_shortfall: Tensor  # [J], the minimal shortfall, averaged over the initial states

    def __init__(
        self, architecture: QuantileArchitecture, inputs: Normalizer | Pixels, action_count: int
    ) -> None:
        super().__init__(architecture, inputs, action_count)
        width = architecture.hidden[-1]
        grid_size = architecture.thresholds
        self.output_width = max(self.output_width, action_count * grid_size)
        self.slopes = MLP([width, action_count * grid_size], "relu", last_gain=0.1)
        [(_, bias)] = self.slopes.layers
        bias.data.copy_(torch.linspace(-6, 3, grid_size).repeat(action_count))
        self.conditioner = MLP([width + 1, width], "relu", last_gain=2**0.5)
        self.register_buffer("grid", torch.linspace(-1, 1, grid_size))
        self.register_buffer("start_shortfall", torch.zeros(grid_size))

    @property
    def spacing(self) -> Tensor:
        return self.grid[1] - self.grid[0]

    def compute_shortfalls(self, features: Tensor, actions: Tensor | None = None) -> Tensor:
        """Return the shortfalls on the grid: [B, A, J], or [B, J] for the given `actions` [B]."""
        logits = self.slopes(features).view(features.shape[0], self.actions, -1)
        if actions is not None:
            logits = gather_actions(logits, actions)
        probabilities = logits.sigmoid()  # the slope in b is P(Z < b)
        if probabilities.is_cpu:
            return probabilities.cumsum(-1) * self.spacing
        # CUDA's cumulative sum of floats is not deterministic.
        upper_triangle = probabilities.new_ones(2 * probabilities.shape[-1:]).triu()
        return probabilities @ upper_triangle * self.spacing

    def min_shortfall(self, observations: Tensor, masks: Tensor | None) -> Tensor:
        """Return the shortfall of the best allowed action at each threshold, of shape [B, J]."""
        shortfalls = self.compute_shortfalls(self.compute_features(observations))
        if masks is not None:
            shortfalls = shortfalls.masked_fill(~masks[..., None], 1e30)
        return shortfalls.amin(1)

    def interpolate_shortfalls(self, shortfalls: Tensor, thresholds: Tensor) -> Tensor:
        """Evaluate `shortfalls` [..., J] at `thresholds` [..., M], with slope 1 above the grid."""
        positions = ((thresholds - self.grid[0]) / self.spacing).clamp(min=0)
        last_index = len(self.grid) - 1
        indices = positions.long().clamp(max=last_index - 1)
        fractions = (positions - indices).clamp(max=1)
        left_values = shortfalls.gather(-1, indices)
        right_values = shortfalls.gather(-1, indices + 1)
        excess = (positions - last_index).clamp(min=0) * self.spacing
        return torch.lerp(left_values, right_values, fractions) + excess

    def condition_features(self, features: Tensor, thresholds: Tensor) -> Tensor:
        """Return psi(x, b), of shape [B, H], from psi(x) and `thresholds` [B]."""
        low, high = self.grid[0], self.grid[-1]
        positions = 6 * ((thresholds - low) / (high - low)).clamp(0, 1) - 3
        return self.conditioner(torch.cat([features, positions[:, None]], 1)).relu()
