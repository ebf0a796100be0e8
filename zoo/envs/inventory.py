"""A year of daily orders under heavy-tailed demand, and the base-stock rule for it."""

import numpy as np
from gymnasium import spaces

from zoo.arrays import Array
from zoo.envs.batched import BatchedEnv, mark_batched
from zoo.envs.columns import Column, Columns, get_library, normal_cdf

MAX_ORDER = 40.0
DAYS_PER_YEAR = 365
# The demand is its level times SHOCK_OFFSET + SHOCK_SCALE * X, where X has a Lomax distribution.
SHOCK_OFFSET = 0.6
SHOCK_SCALE = 0.48


class Inventory(BatchedEnv):
    """Order stock each day, with a lead time of two days. Rare days have a very large demand.

    The action is the order. The observation is the stock, the two open orders with the older one
    first, the seasonal level of the demand, and the elapsed fraction of the horizon. The reward is
    the revenue minus the costs of the order, of the remaining stock and of the unmet demand.

    Args:
        horizon: The number of days.
        demand_mean: The annual mean of the demand's level.
        seasonality: The relative amplitude of that level, in [0, 1].
        tail_index: The shape of the demand's Lomax distribution. Lower values give heavier tails.
        max_shock: The largest demand, as a multiple of its level.
        price: The revenue for each unit sold.
        order_cost: The cost of each unit ordered.
        holding_cost: The cost of each unit that remains at the end of a day.
        shortage_cost: The cost of the square of a day's unmet demand.
        max_order: The largest order.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1

    def __init__(
        self,
        horizon: int = DAYS_PER_YEAR,
        demand_mean: float = 10.0,
        seasonality: float = 0.3,
        tail_index: float = 2.2,
        max_shock: float = 15.0,
        price: float = 2.0,
        order_cost: float = 1.0,
        holding_cost: float = 0.08,
        shortage_cost: float = 0.08,
        max_order: float = MAX_ORDER,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(horizon, render_mode)
        if min(demand_mean, tail_index, max_shock, max_order) <= 0 or not 0 <= seasonality <= 1:
            raise ValueError(
                "demand_mean, tail_index, max_shock and max_order must be positive, and "
                "seasonality must be in [0, 1]"
            )
        self.demand_mean = demand_mean
        self.seasonality = seasonality
        self.tail_index = tail_index
        self.max_shock = max_shock
        self.price = price
        self.order_cost = order_cost
        self.holding_cost = holding_cost
        self.shortage_cost = shortage_cost
        self.observation_space = spaces.Box(0, np.inf, (5,))
        self.action_space = spaces.Box(0, max_order, (1,))
        self.first_state = np.array([20.0, 10.0, 10.0])  # the stock and the open orders

    def _get_demand_level(self, days: Column) -> Column:
        season = get_library(days).sin(2 * np.pi * days / DAYS_PER_YEAR)
        return self.demand_mean * (1 + self.seasonality * season)

    def compute_features(self, state: Columns, steps: Column) -> Columns:
        return *state, self._get_demand_level(steps), steps / self.horizon

    def move(
        self, state: Columns, steps: Column, actions: Column, normals: Column
    ) -> tuple[Columns, Column]:
        stock, arrivals, open_orders = state
        lomax = normal_cdf(-normals) ** (-1 / self.tail_index) - 1
        shocks = (SHOCK_OFFSET + SHOCK_SCALE * lomax).clip(max=self.max_shock)
        demand = self._get_demand_level(steps - 1) * shocks
        sales = get_library(stock).minimum(stock + arrivals, demand)
        next_stock = stock + arrivals - sales
        rewards = (
            self.price * sales
            - self.order_cost * actions
            - self.holding_cost * next_stock
            - self.shortage_cost * (demand - sales) ** 2
        )
        return (next_stock, open_orders, actions), rewards

    def get_bar_heights(self, observation: Array) -> Array:
        return np.append(observation[:4] / (self.max_shock * self.demand_mean), observation[4])


InventoryVector = Inventory.make_vector


@mark_batched
def base_stock(observation: Array, multiple: float = 8.5, max_order: float = MAX_ORDER) -> Array:
    """Order until the stock and the open orders add up to a multiple of the demand's level.

    Args:
        observation: Observations of `Inventory`, of shape [..., 5].
        multiple: By default, about 8.5 gives the best CVaR(0.1), and about 5 the best mean.
        max_order: The largest order.

    Returns:
        The order, of shape [..., 1].
    """
    position = observation[..., :3].sum(-1, keepdims=True)
    return np.asarray(np.clip(multiple * observation[..., 3:4] - position, 0, max_order))


@mark_batched
def lean_base_stock(observation: Array) -> Array:
    """Apply `base_stock` with the multiple 5, which gives the best mean."""
    return base_stock(observation, multiple=5)
