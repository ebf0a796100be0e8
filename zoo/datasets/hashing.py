"""Content hashes of episodes. Stored digests and held-out splits depend on every bit of them."""

import numpy as np

from zoo.arrays import Array
from zoo.datasets import FLOAT64_EXACT

# These identify an episode, so adding or removing an optional array does not change its identity.
REQUIRED_ARRAYS = ("observations", "actions", "rewards")
OPTIONAL_ARRAYS = ("costs", "probabilities", "masks")
ARRAY_NAMES = REQUIRED_ARRAYS + OPTIONAL_ARRAYS
BLOCK_SIZE = 2**16  # the number of values hashed at once, which bounds the temporary arrays


def mix_bits(bits: Array) -> Array:
    """Apply the finalizer of MurmurHash3, in which each input bit affects all 64 output bits."""
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53:
        bits = (bits ^ (bits >> 33)) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> 33))


def hash_episodes(steps: dict[str, Array], starts: Array) -> Array:
    """Hash the content of each episode.

    Args:
        steps: Arrays of shape [N, ...], with keys from `ARRAY_NAMES`.
        starts: [E + 1] offsets of the episodes.

    Returns:
        [2, E] uint64 hashes. Row 0 covers the required arrays, and row 1 the optional ones.
    """
    hashes = np.zeros((2, len(starts) - 1), np.uint64)
    max_width = max(int(np.prod(array.shape[1:])) for array in steps.values())
    rows_per_block = max(BLOCK_SIZE // max_width, 1)
    for start in range(0, starts[-1], rows_per_block):
        rows = np.arange(start, min(start + rows_per_block, starts[-1]))
        episode_indices = starts.searchsorted(rows, side="right") - 1
        time_hashes = mix_bits((rows - starts[episode_indices] + 1).astype(np.uint64))
        for name, array in steps.items():
            block = array[start : start + rows_per_block]
            step_hashes = mix_bits(_hash_rows(block, ARRAY_NAMES.index(name)) + time_hashes)
            np.add.at(hashes[int(name in OPTIONAL_ARRAYS)], episode_indices, step_hashes)
    return hashes


def _hash_rows(block: Array, array_index: int) -> Array:
    """Return a hash of each row, with ids exact and other values rounded to float32."""
    floats = block.reshape(len(block), -1).astype(np.float32) + 0  # adding 0 turns -0 into 0
    column_ids = 8 * np.arange(floats.shape[1]) + array_index + 1
    bits = floats.view(np.uint32) + (column_ids.astype(np.uint64) << 32)
    if block.ndim == 1 and block.dtype.kind in "iu":
        bits[:, 0] += _hash_rounded_ids(block, floats[:, 0])
    return np.asarray(mix_bits(bits).sum(1))


def _hash_rounded_ids(ids: Array, rounded: Array) -> Array:
    """Return a hash of each id that differs from its float32 value, and 0 for the others."""
    is_rounded = (rounded.astype(float) != ids) | (np.abs(rounded) >= FLOAT64_EXACT)
    return mix_bits(ids.astype(np.uint64) * is_rounded)
