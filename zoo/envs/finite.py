"""The Gymnasium environment of a transition table."""

from collections.abc import Mapping
from typing import Any, SupportsInt

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError

Info = dict[str, Any]


class DiscountedEnv(gymnasium.Env[Any, Any]):
    """An environment that may declare its own discount factor and renders RGB frames."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    gamma: float | None
    scored_greedily = False  # whether evaluation takes the greedy action by default

    def render_frame(self) -> Array:
        """Draw the current state as a uint8 RGB image of shape [height, width, 3]."""
        raise NotImplementedError

    def render(self) -> Any:
        return self.render_frame() if self.render_mode else None

    def check_action(self, action: SupportsInt) -> int:
        if not self.action_space.contains(action):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        return int(action)


class FiniteEnv(DiscountedEnv):
    """An environment defined by a transition table.

    Subclass it to give your own finite environment exact solving, exact evaluation and compiled
    training. The action space is Discrete. The observation space is Discrete if the table's
    observations are scalars, and a Box otherwise.

    Args:
        table: The transitions, usually from `Table.explore`.
        gamma: The environment's discount factor, in [0, 1].
        render_mode: `"rgb_array"` or None.
    """

    gamma: float

    def __init__(self, table: Table, gamma: float, render_mode: str | None = None) -> None:
        self.table = table
        self.gamma = gamma
        self.render_mode = render_mode
        state_count, action_count = table.shape
        self.action_space = spaces.Discrete(action_count)
        observations = table.observations
        if observations.ndim == 1:
            self.observation_space = spaces.Discrete(state_count)
        else:
            low = observations.min(0)
            self.observation_space = spaces.Box(low, np.maximum(observations.max(0), low + 1))
        self.state = 0

    def _get_observation(self) -> Array | int:
        observation: Array = self.table.observations[self.state]
        return observation.copy() if observation.ndim else int(observation)

    def _build_info(self, cost: float | None = None) -> Info:
        info: Info = {} if cost is None else {"cost": float(cost)}
        if self.table.masks is not None:
            info["action_mask"] = self.table.masks[self.state].astype(np.int8)
        return info

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array | int, Info]:
        super().reset(seed=seed)
        self.state = self.table.sample_initial_state(self.np_random.random())
        return self._get_observation(), self._build_info()

    def step(self, action: SupportsInt) -> tuple[Array | int, float, bool, bool, Info]:
        uniform = self.np_random.random()
        normal = self.np_random.standard_normal()
        self.state, reward, terminal, cost = self.table.move(
            self.state, self.check_action(action), uniform, normal
        )
        return self._get_observation(), float(reward), bool(terminal), False, self._build_info(cost)

    def render_frame(self) -> Array:
        """Draw one bar for each component of the observation."""
        observations = self.table.observations.reshape(self.table.shape[0], -1)
        ranges = np.maximum(np.ptp(observations, axis=0), 1)
        return draw_bars((observations[self.state] - observations.min(0)) / ranges)


def draw_bars(fractions: Array) -> Array:
    """Draw an RGB image of horizontal bars, each filled to one of `fractions` in [0, 1]."""
    is_filled = np.arange(256) < 8 + 248 * fractions[:, None]
    image = np.where(is_filled[..., None], (31, 119, 180), (235, 235, 235)).astype(np.uint8)
    image = image.repeat(32, axis=0)
    image[::32] = 255
    return image
