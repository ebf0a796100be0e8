"""Feature maps of the linear agents: each observation activates a few binary features."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.networks.settings import check_stored_weight_count
from zoo.policy.coding import ObservationBatch, get_choices, select_leaf, to_batch, to_indices
from zoo.policy.spaces import list_leaves

MAX_FEATURES = 5_000_000


class Tiling(NamedTuple):
    """The geometry of the grids over a Box with D components."""

    low: Array  # [D]
    density: Array  # [D], tiles per unit of the observation
    offsets: Array  # [tilings, D], in tiles
    strides: Array  # [D + 1]: the stride of each dimension, then that of a whole tiling
    tiles: int


def compute_tile_index(
    tiling: Tiling, layer: int | Array, dimension: int, value: float | Array
) -> Any:
    """Return the term of `dimension` in a feature index. `layer` and `value` broadcast."""
    position = (value - tiling.low[dimension]) * tiling.density[dimension]
    clipped = np.minimum(np.maximum(position, 0), tiling.tiles)
    return np.floor(clipped + tiling.offsets[layer, dimension]) * tiling.strides[dimension]


class TileCoder:
    """Tile coding of a bounded Box, with `tilings` offset grids that are `tiles` tiles wide."""

    def __init__(self, space: spaces.Box, tilings: int, tiles: int) -> None:
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        if not (np.abs([low, high]) < 1e30).all():
            raise InputError(f"tile coding needs a bounded Box, not {space}; use ppo or iqn")
        self.space = space
        self.active = tilings  # the number of active features: one tile of each grid
        self.count = tilings * (tiles + 1) ** len(low)
        _check_feature_count(self.count)
        tolerance = 1e-6 * np.abs([low, high]).max(0)  # for the rounding of float32 bounds
        self._min_values = low - tolerance
        self._max_values = high + tolerance
        # Odd multiples keep the grids off the diagonal (Sutton and Barto 2018, section 9.5.4).
        offsets = np.outer(np.arange(tilings), 2 * np.arange(len(low)) + 1) % tilings / tilings
        density = tiles / np.where(high > low, high - low, 1)
        self.tiling = Tiling(low, density, offsets, (tiles + 1) ** np.arange(len(low) + 1), tiles)

    def __call__(self, observations: ObservationBatch) -> Array:
        """Return the indices of the active features, of shape [N, tilings]."""
        values = to_batch(self.space, observations, float).reshape(len(observations), -1)
        if not np.isfinite(values).all():
            raise InputError("an observation holds NaN or infinity")
        is_outside = (values < self._min_values) | (values > self._max_values)
        if is_outside.any():
            row, component = np.argwhere(is_outside)[0]
            low, high = self.space.low.flat[component], self.space.high.flat[component]
            raise InputError(
                f"component {component} of an observation is {values[row, component]:g}, outside "
                f"its bounds [{low:g}, {high:g}], which the tiles cover; widen the Box"
            )
        layers = np.arange(self.active)
        indices = layers * self.tiling.strides[-1]
        for dimension, column in enumerate(values.T):
            indices = indices + compute_tile_index(self.tiling, layers, dimension, column[:, None])
        return np.asarray(indices, np.int64)


class TabularCoder:
    """Tabular features, with one for each state of a discrete space."""

    active = 1

    def __init__(self, space: Space[object]) -> None:
        self.space = space
        self.leaves = []
        for path, leaf in list_leaves(space):
            if (choices := get_choices(leaf)) is None:
                raise InputError(f"linear agents need discrete observations or a Box, not {space}")
            self.leaves.append((path, leaf, *choices))
        self.counts = np.concatenate([counts for *_, counts in self.leaves])
        self.count = int(np.prod(self.counts, dtype=object))
        _check_feature_count(self.count)

    def __call__(self, observations: ObservationBatch) -> Array:
        """Return the index of each state, of shape [N, 1]."""
        columns: list[Array] = []
        for path, leaf, starts, counts in self.leaves:
            values = select_leaf(self.space, path, observations)
            columns.extend(to_indices(leaf, values, starts, counts).T)
        return np.asarray(np.ravel_multi_index(columns, self.counts))[:, None]


def _check_feature_count(count: int) -> None:
    check_stored_weight_count(count)
    if count > MAX_FEATURES:
        raise InputError(
            f"the environment needs {count:,} features, more than the limit of "
            f"{MAX_FEATURES:,} for linear agents; use fewer tiles, or ppo or iqn"
        )
