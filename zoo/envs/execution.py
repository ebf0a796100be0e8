"""Selling a position when selling moves the price (Almgren and Chriss 2000)."""

import numpy as np
from gymnasium import spaces

from zoo.arrays import Array
from zoo.envs.batched import BatchedEnv, mark_batched
from zoo.envs.columns import Column, Columns, get_library

HORIZON = 10


class Execution(BatchedEnv):
    """Sell one unit of an asset. The action is the fraction of the remaining inventory to sell.

    The last step sells all that remains. The observation is the remaining fraction of the time and
    the inventory. The reward is -impact sold^2, plus the inventory after the sale times a normal
    price change.

    Args:
        horizon: The number of steps of an episode.
        impact: The coefficient of the quadratic trading cost.
        volatility: The standard deviation of the price change in one step.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1

    def __init__(
        self,
        horizon: int = HORIZON,
        impact: float = 10.0,
        volatility: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(horizon, render_mode)
        if min(impact, volatility) < 0:
            raise ValueError("impact and volatility must not be negative")
        self.impact = impact
        self.volatility = volatility
        self.observation_space = spaces.Box(0, 1, (2,))
        self.first_state = np.ones(1)

    def compute_features(self, state: Columns, steps: Column) -> Columns:
        return 1 - steps / self.horizon, state[0]

    def move(
        self, state: Columns, steps: Column, actions: Column, normals: Column
    ) -> tuple[Columns, Column]:
        sold = state[0] * get_library(actions).where(steps == self.horizon, 1, actions)
        inventory = state[0] - sold
        return [inventory], self.volatility * inventory * normals - self.impact * sold**2


ExecutionVector = Execution.make_vector


@mark_batched
def even_schedule(observation: Array, horizon: int = HORIZON) -> Array:
    """Sell the same amount in each step, which maximizes the mean.

    Args:
        observation: Observations of `Execution`, of shape [..., 2].
        horizon: The environment's `horizon`.

    Returns:
        The fraction of the inventory to sell, of shape [..., 1].
    """
    remaining_steps = horizon * np.asarray(observation[..., :1], float)
    return np.asarray(1 / np.maximum(remaining_steps, 1))
