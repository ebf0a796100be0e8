"""The softmax policy of the tabular and linear agents."""

from typing import TYPE_CHECKING

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.policy.base import Policy, apply_mask, softmax
from zoo.policy.features import TabularCoder, TileCoder

if TYPE_CHECKING:
    from torch import Tensor


class LinearPolicy(Policy):
    """A softmax over preferences that are linear in binary features.

    Args:
        observation_space: A bounded Box, which is tile-coded, or a discrete space.
        action_space: A Discrete space.
        temperature: Divides the preferences before the softmax.
        tilings: The number of offset grids over a Box.
        tiles: The number of tiles across each dimension of a Box.

    Attributes:
        theta: The preferences, of shape [features, actions].
    """

    encode: TabularCoder | TileCoder

    def __init__(
        self,
        observation_space: Space[object],
        action_space: Space[object],
        temperature: float,
        tilings: int,
        tiles: int,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.temperature = temperature
        self.tilings = tilings
        self.tiles = tiles
        action_count = self.decode.get_action_count("a tabular or linear agent")
        if isinstance(observation_space, spaces.Box):
            self.encode = TileCoder(observation_space, tilings, tiles)
        else:
            self.encode = TabularCoder(observation_space)
        self.theta = np.zeros((self.encode.count, action_count))

    def _compute_preferences(self, encoded: Array, masks: Array | None) -> Array:
        preferences = self.theta.take(encoded.T, axis=0).sum(0) / self.temperature
        return np.asarray(apply_mask(preferences, masks))

    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        preferences = self._compute_preferences(encoded, masks)
        if rng is not None:
            preferences += rng.gumbel(size=preferences.shape)
        return np.asarray(preferences.argmax(1))[:, None]

    def probabilities(
        self, encoded: Array, memory: Array | None = None, masks: Array | None = None
    ) -> Array:
        return softmax(self._compute_preferences(encoded, masks))

    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        theta = memory.double().new_tensor(self.theta)  # `new_tensor` needs no import of torch
        preferences: Tensor = apply_mask(theta[encoded].sum(1), masks)
        return preferences.argmax(1, keepdim=True)

    def config(self) -> dict[str, object]:
        return {"temperature": self.temperature, "tilings": self.tilings, "tiles": self.tiles}

    def tensors(self) -> dict[str, Array]:
        return {"theta": self.theta.astype(np.float32)}

    def load_tensors(self, tensors: dict[str, Array]) -> None:
        self.theta[:] = tensors["theta"].reshape(self.theta.shape)
