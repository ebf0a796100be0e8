"""A policy's `encode` and `decode` for a batch of tensors, with their gradients."""

import math
from functools import reduce
from operator import getitem

import numpy as np
import torch
from torch import Tensor

from zoo.arrays import Array
from zoo.policy.coding import ActionCoder, ObservationCoder
from zoo.simulation.tensor_boundary import TensorTree


class TensorCoder:
    """Applies `observation_coder` and `action_coder` on `device`."""

    def __init__(
        self, observation_coder: ObservationCoder, action_coder: ActionCoder, device: torch.device
    ) -> None:
        def convert(values: Array) -> Tensor:
            return torch.tensor(values, device=device)

        self.device = device
        self._observation_coder = observation_coder
        self._action_coder = action_coder
        self._action_dtype = torch.from_numpy(np.empty(0, action_coder.space.dtype)).dtype
        if action_coder.counts:
            self._first_actions = convert(action_coder.first)
        else:
            self._center, self._radius, self._low, self._high = (
                convert(getattr(action_coder, name).astype(np.float32))
                for name in ("center", "radius", "low", "high")
            )

    def encode(self, observations: TensorTree) -> Tensor:
        """Encode N observations, whose leaves are tensors [N, ...], as a tensor [N, *shape]."""
        coder = self._observation_coder
        if coder.image:
            images: Tensor = observations.to(self.device, torch.uint8)
            return images
        columns = []
        for path, leaf, choices in coder.leaves:
            values = reduce(getitem, path, observations).to(self.device)
            values = values.reshape(-1, math.prod(leaf.shape or ()))
            if choices is None:
                columns.append(values.float())
                continue
            for column, start, count in zip(values.T, *choices, strict=True):
                choice_values = torch.arange(start, start + count, device=self.device)
                columns.append((column[:, None] == choice_values).float())
        return columns[0] if len(columns) == 1 else torch.cat(columns, 1)

    def decode(self, outputs: Tensor) -> Tensor:
        """Convert outputs [N, size] to actions [N, *shape], clipped to the bounds of a Box."""
        if self._action_coder.counts:
            actions = outputs + self._first_actions
        else:
            actions = torch.addcmul(self._center, self._radius, outputs)
            actions = actions.clamp(self._low, self._high)
        return actions.to(self._action_dtype).reshape(len(outputs), *self._action_coder.shape)
