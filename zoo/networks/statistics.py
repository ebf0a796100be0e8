"""Running statistics that are saved with the weights."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from zoo.internals.learning import AttributeStateModule
from zoo.tensors import to_precise


class Statistics(AttributeStateModule):
    """Stores each keyword as a tensor attribute of the dtype of `to_precise`.

    The tensors are entries of the state dict, and they follow the module to its device.
    """

    def __init__(self, **initial_values: ArrayLike) -> None:
        super().__init__()
        self.attribute_names = list(initial_values)
        for name, value in initial_values.items():
            setattr(self, name, torch.tensor(value, dtype=torch.float64))

    def convert_attribute(self, value: Tensor, device: torch.device) -> Tensor:
        return to_precise(value, device).clone()
