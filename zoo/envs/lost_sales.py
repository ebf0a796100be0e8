"""The lost-sales inventory problem of Zipkin (2008), and the capped base-stock rule for it."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from scipy.special import ndtr, pdtr

from zoo.arrays import Array
from zoo.envs.batched import BatchedEnv, mark_batched
from zoo.envs.columns import Column, Columns
from zoo.errors import InputError

MAX_LEAD_TIME = 1000


class LostSales(BatchedEnv):
    """Order whole units against a Poisson demand. Unmet demand is lost, and ordering is free.

    The action is the order, which arrives `lead_time` periods later, before that period's demand.
    The observation is the stock after this period's arrival, and then the `lead_time` - 1 open
    orders with the oldest first. The reward is minus the period's cost. Episodes never terminate,
    so `zoo/LostSales-v0` truncates them after 200 periods.

    Args:
        lead_time: The number of periods until an order arrives, from 1 to 1,000.
        penalty: The cost of each unit of lost demand.
        holding_cost: The cost of each unit that remains at the end of a period.
        demand_mean: The mean demand of a period.
        max_order: The largest order.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1
    gamma = None

    def __init__(
        self,
        lead_time: int = 2,
        penalty: float = 9.0,
        holding_cost: float = 1.0,
        demand_mean: float = 5.0,
        max_order: int = 12,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(None, render_mode)
        if lead_time not in range(1, MAX_LEAD_TIME + 1) or max_order < 1 or max_order % 1:
            raise ValueError(
                f"lead_time must be an integer from 1 to {MAX_LEAD_TIME}, and max_order a "
                f"positive integer, not {lead_time} and {max_order}"
            )
        if not 0 < demand_mean <= 10_000:
            raise ValueError(f"demand_mean must be above 0 and at most 10,000, not {demand_mean}")
        self.penalty = penalty
        self.holding_cost = holding_cost
        self.max_order = max_order
        self.observation_space = spaces.Box(0, np.inf, (lead_time,))
        self.action_space = spaces.Discrete(max_order + 1)
        self.first_state = np.zeros(lead_time)
        self._demand_cdf = pdtr(np.arange(2 * demand_mean + 50), demand_mean)

    def read_actions(self, actions: ArrayLike, count: int) -> Array:
        orders = np.ravel(actions)
        if orders.size != count or not np.array_equal(orders, orders.clip(0, self.max_order) // 1):
            raise InputError(f"the action {orders.tolist()!r:.60} is not in {self.action_space}")
        return orders

    def compute_features(self, state: Columns, steps: Column) -> Columns:
        return state

    def move(
        self, state: Columns, steps: Column, actions: Column, normals: Column
    ) -> tuple[Columns, Column]:
        surplus = state[0] - np.searchsorted(self._demand_cdf, ndtr(normals))
        leftover = np.maximum(surplus, 0)
        next_state = np.vstack([state[1:], actions]).astype(float)
        next_state[0] += leftover
        return next_state, -self.holding_cost * leftover - self.penalty * (leftover - surplus)

    def get_bar_heights(self, observation: Array) -> Array:
        return observation / (2 * self.max_order)


@mark_batched
def capped_base_stock(
    observation: Array, level: int | None = None, cap: int | None = None
) -> Array:
    """Order up to a level, but at most `cap` units in a period.

    Args:
        observation: Observations of `LostSales`, of shape [..., lead_time].
        level: The target for the stock and the open orders together. The default, like that of
            `cap`, was tuned for the default demand and penalty at the lead times 2 and 4.
        cap: The largest order.

    Returns:
        The order, of shape [...].
    """
    level = 5 * observation.shape[-1] + 9 if level is None else level
    cap = (6 if observation.shape[-1] <= 2 else 5) if cap is None else cap
    return np.asarray(np.clip(level - observation.sum(-1), 0, cap), np.int64)
