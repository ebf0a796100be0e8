"""The sets of dataset rows that a model samples from."""

import numpy as np

from zoo.arrays import Array

MIN_POOL_SIZE = 10  # a transition is sampled from at least this many rows
START_POOL = 0  # the index of the pool of the episodes' first rows


class RowPools:
    """Indexed sets of a dataset's rows. The model draws every sample from one of them.

    Attributes:
        rows: The row indices of all pools, concatenated.
        sizes: The number of rows in each pool.
    """

    def __init__(self) -> None:
        self.rows = np.zeros(0, np.int64)
        self.sizes = np.zeros(0, np.int64)
        self._offsets = np.zeros(0, np.int64)

    def add_pools(self, rows: Array, labels: Array) -> int:
        """Add a pool of the `rows` with each label, and return the index of that for label 0."""
        first_pool = len(self.sizes)
        self.rows = np.append(self.rows, rows[labels.argsort(kind="stable")])
        self.sizes = np.append(self.sizes, np.bincount(labels))
        self._offsets = self.sizes.cumsum() - self.sizes
        return first_pool

    def sample_rows(self, pools: Array, rng: np.random.Generator) -> Array:
        """Sample one row uniformly from each of `pools`."""
        positions = (rng.random(len(pools)) * self.sizes[pools]).astype(np.int64)
        return np.asarray(self.rows[self._offsets[pools] + positions])
