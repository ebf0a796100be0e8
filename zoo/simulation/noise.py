"""Gaussian noise on actions, computed from a hash of the episode's seed and step."""

import math
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.seeding import hash_uniforms
from zoo.simulation.introspection import Env

type NoiseLevels = float | tuple[float, float]
# XORed into the seed, so that the action noise is independent of the environment's own noise.
ACTION_NOISE_SALT = np.uint64(0xD1B54A32D192ED03)
MAX_BOUNDED_WIDTH = 1e30  # A wider component of a Box counts as unbounded.


def parse_action_noise(value: object) -> NoiseLevels | None:
    """Parse `action_noise` into a standard deviation, a range of them, or None for no noise."""
    if value is None:
        return None
    bounds: list[Any] = list(value) if isinstance(value, list | tuple | np.ndarray) else [value] * 2
    is_numeric = all(isinstance(bound, Real) and not isinstance(bound, bool) for bound in bounds)
    if not (is_numeric and len(bounds) == 2 and 0 <= bounds[0] <= bounds[1] < math.inf):
        raise InputError(
            f"action_noise is a level of at least 0, or a range such as [0, 0.25], not {value!r}"
        )
    low, high = map(float, bounds)
    if low < high:
        return low, high
    return low or None


class ActionNoise:
    """Gaussian noise on the actions of `size` sub-environments, in half-widths of the Box."""

    def __init__(self, space: Space[object], levels: NoiseLevels, size: int) -> None:
        from scipy.special import ndtri

        if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
            raise InputError(f"action_noise needs actions in a float Box, not in {space}")
        self._space = space
        self._normal_quantile = ndtri
        self._min_std, self._max_std = levels if isinstance(levels, tuple) else (levels, levels)
        widths = (space.high.astype(float) - space.low).ravel()
        self._half_widths = np.where(widths < MAX_BOUNDED_WIDTH, widths / 2, 1)
        self._seeds = np.zeros((size, 1), np.uint64)
        self._stds = np.zeros((size, 1))

    def start_episodes(self, env_indices: Array, seeds: Array) -> None:
        """Seed the noise of new episodes, and draw their standard deviations."""
        self._seeds[env_indices, 0] = seeds.astype(np.uint64) ^ ACTION_NOISE_SALT
        fractions = hash_uniforms(self._seeds[env_indices], np.zeros(1))
        self._stds[env_indices] = self._min_std + (self._max_std - self._min_std) * fractions

    def perturb_actions(self, env_indices: Array, step_counts: Array, actions: Array) -> Array:
        """Return `actions` plus noise, clipped to the Box. `step_counts` starts at 1."""
        action_size = len(self._half_widths)
        counters = action_size * step_counts[:, None] + np.arange(action_size)
        uniforms = hash_uniforms(self._seeds[env_indices], counters)
        errors = self._stds[env_indices] * self._half_widths * self._normal_quantile(uniforms)
        noisy_actions = actions + errors.reshape(len(env_indices), *self._space.shape)
        return np.asarray(noisy_actions.clip(self._space.low, self._space.high), self._space.dtype)


class NoisyActions(gymnasium.Wrapper[object, object, object, object]):
    """Applies `ActionNoise` to a single environment, which `Task.make` returns to a user."""

    def __init__(self, env: Env, levels: NoiseLevels) -> None:
        super().__init__(env)
        self._noise = ActionNoise(env.action_space, levels, 1)
        self._env_indices = np.arange(1)
        self._step_counts = np.zeros(1, np.int64)
        self._seed_generator = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        if seed is not None:
            self._seed_generator = np.random.default_rng(seed)
        noise_seed = self._seed_generator.integers(2**32) if seed is None else seed
        self._noise.start_episodes(self._env_indices, np.array([noise_seed]))
        self._step_counts[:] = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, object]]:
        self._step_counts += 1
        actions = np.array([action])
        noisy_actions = self._noise.perturb_actions(self._env_indices, self._step_counts, actions)
        return super().step(noisy_actions[0])
