"""The continuous puddle world of Jain et al. 2021."""

from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsInt

import numpy as np
from gymnasium import spaces

from zoo.arrays import Array
from zoo.envs.finite import DiscountedEnv, Info
from zoo.envs.grids import AGENT, COLORS, FREE, GOAL, NOISY

PUDDLE_LOW, PUDDLE_HIGH = 0.3, 0.7
GOAL_RADIUS = 0.1

# The dynamics take scalars, also in Numba kernels, or arrays with one entry per position.
ScalarOrArray = Any


class Physics(NamedTuple):
    stride: float
    drift: float
    noise: float
    goal_reward: float


def is_in_puddle(x: ScalarOrArray, y: ScalarOrArray) -> ScalarOrArray:
    return (x >= PUDDLE_LOW) & (x <= PUDDLE_HIGH) & (y >= PUDDLE_LOW) & (y <= PUDDLE_HIGH)


def is_at_goal(x: ScalarOrArray, y: ScalarOrArray) -> ScalarOrArray:
    return (1 - x) + (1 - y) <= GOAL_RADIUS


def move(
    physics: Physics,
    x: ScalarOrArray,
    y: ScalarOrArray,
    action: ScalarOrArray,
    uniform_x: ScalarOrArray,
    uniform_y: ScalarOrArray,
    normal: ScalarOrArray,
) -> tuple[ScalarOrArray, ScalarOrArray, ScalarOrArray, ScalarOrArray]:
    """Compute the next x and y, the reward and the termination from the given random draws."""
    up = 1.0 * (action == 0) - (action == 1)
    right = 1.0 * (action == 3) - (action == 2)
    next_x = x + physics.stride * right + physics.drift * (2 * uniform_x - 1)
    next_y = y + physics.stride * up + physics.drift * (2 * uniform_y - 1)
    next_x = np.minimum(np.maximum(next_x, 0), 1)
    next_y = np.minimum(np.maximum(next_y, 0), 1)
    terminated = is_at_goal(next_x, next_y)
    reward = physics.goal_reward * terminated + physics.noise * normal * is_in_puddle(x, y)
    return next_x, next_y, reward, terminated


class PuddleWorld(DiscountedEnv):
    """Reach the corner (1, 1) of the unit square by moving up (0), down (1), left (2) or right (3).

    Args:
        stride: The length of one move.
        drift: The half-width of the uniform noise that each step adds to each coordinate.
        noise: The standard deviation of the reward for a step from inside the puddle.
        goal_reward: The reward for reaching the goal, which terminates the episode.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1
    gamma = 0.99

    def __init__(
        self,
        stride: float = 0.05,
        drift: float = 0.025,
        noise: float = 8.0,
        goal_reward: float = 50.0,
        render_mode: str | None = None,
    ) -> None:
        if min(stride, drift, noise) < 0:
            raise ValueError("stride, drift and noise must not be negative")
        self.physics = Physics(float(stride), float(drift), float(noise), float(goal_reward))
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0.0, 1.0, (2,), np.float64)
        self.action_space = spaces.Discrete(4)
        self.x = self.y = 0.0

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.x, self.y = self.np_random.random(2)
        return np.array([self.x, self.y]), {}

    def step(self, action: SupportsInt) -> tuple[Array, float, bool, bool, Info]:
        rng = self.np_random
        draws = rng.random(), rng.random(), rng.standard_normal()
        self.x, self.y, reward, terminated = move(
            self.physics, self.x, self.y, self.check_action(action), *draws
        )
        return np.array([self.x, self.y]), float(reward), bool(terminated), False, {}

    def render_frame(self) -> Array:
        x, y = np.meshgrid(np.linspace(0, 1, 384), np.linspace(1, 0, 384))
        image = np.full((384, 384, 3), COLORS[FREE], np.uint8)
        image[is_in_puddle(x, y)] = COLORS[NOISY]
        image[is_at_goal(x, y)] = COLORS[GOAL]
        image[np.hypot(x - self.x, y - self.y) < 0.02] = COLORS[AGENT]
        return image
