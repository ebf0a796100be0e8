"""The quantile loss on the CPU, without an array of every quantile against every target."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from zoo.arrays import Array
from zoo.risk import losses
from zoo.tensors import to_numpy


def quantile_loss(quantiles: Tensor, levels: Tensor, targets: Tensor, kappa: float = 0.0) -> Tensor:
    """Compute `zoo.risk.losses.quantile_loss`, for constant `levels` and `targets`.

    Between two targets the pinball loss is linear in the quantile. Its slope and offset follow from
    the count and the sum of the targets below the quantile.
    """
    if kappa or not quantiles.is_cpu or torch.compiler.is_compiling():
        return losses.quantile_loss(quantiles, levels, targets, kappa)
    predictions, samples, taus = (
        to_numpy(tensor.contiguous()) for tensor in (quantiles, targets, levels)
    )
    counts, totals = np.zeros((2, *predictions.shape), predictions.dtype)
    _compile_kernel()(predictions, samples, counts, totals)
    slopes = torch.from_numpy((counts - samples.shape[1] * taus) / samples.size)
    offset = ((taus * samples.sum(1, keepdims=True)).sum() - totals.sum()) / samples.size
    return torch.dot(slopes.view(-1), quantiles.reshape(-1)) + float(offset)


def _add_targets_below(quantiles: Array, targets: Array, counts: Array, totals: Array) -> None:
    for row in range(len(quantiles)):
        for j in range(targets.shape[1]):
            target = targets[row, j]
            for i in range(quantiles.shape[1]):
                is_below = np.float32(target < quantiles[row, i])
                counts[row, i] += is_below
                totals[row, i] += is_below * target


@cache
def _compile_kernel() -> Callable[[Array, Array, Array, Array], None]:
    from zoo.jit import compile_kernel  # late, since importing Numba is slow

    return compile_kernel(_add_targets_below)
