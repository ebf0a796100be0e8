"""Distributions of actions, given an actor's outputs."""

import math
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from zoo.arrays import Array
from zoo.tensors import to_numpy

LOG_SQRT_2_PI = math.log(2 * math.pi) / 2


class Gaussian(nn.Module):
    """Independent normals around the outputs [B, size], with learned standard deviations."""

    def __init__(self, size: int, log_std: float) -> None:
        super().__init__()
        self.size = size
        self.log_std = nn.Parameter(torch.full((size,), float(log_std)))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Return the log density of `actions` [B, size], of shape [B]."""
        log_std = self.log_std
        squares = mse_loss(outputs, actions, reduction="none")
        log_normalizer = log_std.sum() + self.size * LOG_SQRT_2_PI
        # One product sums over the components, which costs less than a division and a sum.
        return torch.addmv(log_normalizer, squares, torch.exp(-2 * log_std), beta=-1, alpha=-0.5)

    def widened_log_prob(self, outputs: Tensor, actions: Tensor, extra_std: Tensor) -> Tensor:
        """Return the log density [B] under additional normal noise of `extra_std` [B, 1]."""
        variance = torch.exp(2 * self.log_std) + extra_std**2
        terms = (actions - outputs) ** 2 / variance + variance.log()
        return -0.5 * terms.sum(1) - self.size * LOG_SQRT_2_PI

    def entropy(self, outputs: Tensor) -> Tensor:
        """Return the entropy, averaged over the batch."""
        return (self.log_std + LOG_SQRT_2_PI + 0.5).sum()

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs

    def perturb_outputs(self, outputs: Tensor) -> Tensor:
        """Add noise to `outputs`, so that the mode of the result is a sample."""
        return outputs + self.log_std.exp() * torch.randn_like(outputs)

    def sample_tensor(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        """Sample actions of shape [B, size] on the device of `outputs`."""
        noise = torch.empty_like(outputs).normal_(generator=generator)
        return outputs.addcmul(self.log_std.exp(), noise)

    def sample(self, outputs: Array, rng: np.random.Generator | None) -> Array:
        """Sample actions of shape [B, size], or return the mode if `rng` is None."""
        if rng is None:
            return outputs
        noise = rng.standard_normal(outputs.shape, np.float32)
        return np.asarray(outputs + np.exp(to_numpy(self.log_std)) * noise)


def _log_softmax(logits: Tensor) -> Tensor:
    """Normalize each row. A short row would not fill a vector register, so it is transposed."""
    return logits.T.log_softmax(0).T if logits.shape[1] < 16 else logits.log_softmax(1)


class Categoricals(nn.Module):
    """An independent categorical for each entry of `counts`, from logits [B, sum(counts)]."""

    offsets: Tensor

    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.size = sum(counts)
        self.slices = [slice(*bounds) for bounds in pairwise(accumulate(counts, initial=0))]
        offsets = torch.tensor([columns.start for columns in self.slices])
        self.register_buffer("offsets", offsets, persistent=False)

    def _compute_log_probs(self, logits: Tensor) -> Tensor:
        if len(self.slices) == 1:
            return _log_softmax(logits)
        return torch.cat([_log_softmax(logits[:, columns]) for columns in self.slices], 1)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Return the log probability of `actions` [B, len(counts)], of shape [B]."""
        return self._compute_log_probs(outputs).gather(1, actions + self.offsets).sum(1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Return the entropy, averaged over the batch."""
        log_probs = self._compute_log_probs(outputs)
        return -(log_probs.exp() * log_probs).sum(1).mean()

    def mode(self, outputs: Tensor) -> Tensor:
        return torch.stack([outputs[:, columns].argmax(1) for columns in self.slices], 1)

    def perturb_outputs(self, outputs: Tensor) -> Tensor:
        """Add noise to `outputs`, so that the mode of the result is a sample."""
        return outputs - torch.log(-torch.rand_like(outputs).clamp(1e-20, 1 - 1e-7).log())

    def sample_tensor(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        """Sample indices of shape [B, len(counts)] on the device of `outputs`."""
        exponentials = torch.empty_like(outputs).exponential_(generator=generator)
        return self.mode(outputs - exponentials.log())

    def sample(self, outputs: Array, rng: np.random.Generator | None) -> Array:
        """Sample indices of shape [B, len(counts)], or return the mode if `rng` is None."""
        if rng is not None:
            outputs = outputs + rng.gumbel(size=outputs.shape)
        return np.array([outputs[:, columns].argmax(1) for columns in self.slices]).T
