"""Random streams that never overlap between seeds, ranks and purposes."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from zoo.arrays import Array


class Purpose(IntEnum):
    """The spawn key of a random stream. Changing a value changes every result that uses it."""

    WEIGHTS = 0
    EPISODES = 1
    ACTIONS = 2
    UPDATES = 3
    CURVE = 4
    VALIDATION = 5
    EVALUATION = 6
    TORCH = 7
    SELECTION = 8
    RECORDING = 9
    CONFIRMATION = 10
    SNAPSHOTS = 11


def create_generator(seed: int, purpose: Purpose, rank: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(purpose), rank)))


def hash_uniforms(seeds: Array, positions: Array) -> Array:
    """Draw from (0, 1) at `positions` of each seed's SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = seeds + positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray((((bits ^ (bits >> 31)) >> 12) + 0.5) / 2**52)


@contextmanager
def seed_torch(seed: int, purpose: Purpose, rank: int = 0) -> Iterator[None]:
    """Seed torch's global CPU generator, and restore its state on exit."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(create_generator(seed, purpose, rank).integers(2**63))
        )
        yield
