"""Conversions between arrays, tensors and dtypes."""

import torch
from torch import Tensor

from zoo.arrays import Array


def to_numpy(tensor: Tensor) -> Array:
    """Return the values of `tensor` as an array, which shares its memory on the CPU."""
    return tensor.numpy(force=True)


def to_precise(values: Array | Tensor, device: torch.device | None = None) -> Tensor:
    """Convert `values` to the dtype of returns and statistics.

    Args:
        values: An array or a tensor of any dtype.
        device: The device of the result. Defaults to that of `values`.

    Returns:
        A float64 tensor. On Apple's GPUs, which lack that dtype, it is float32.
    """
    tensor = torch.as_tensor(values)
    device = device or tensor.device
    return tensor.to(device, torch.float32 if device.type == "mps" else torch.float64)
