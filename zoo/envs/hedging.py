"""Hedging a short European call under trading costs, and the textbook policies for it."""

import numpy as np
from gymnasium import spaces

from zoo.arrays import Array
from zoo.envs.batched import BatchedEnv, mark_batched
from zoo.envs.columns import Column, Columns, get_library, normal_cdf

STRIKE = 100.0
HORIZON = 30
STEP_YEARS = 1 / 250
VOLATILITY = 0.2
COST = 0.005


def _d1(log_moneyness: Column, total_std: Column) -> Column:
    return log_moneyness / total_std + total_std / 2


class Hedging(BatchedEnv):
    """Hedge a short call with a stock that follows a geometric Brownian motion.

    The action is the holding of the stock, in [0, 1]. The observation is the remaining fraction of
    the time, log(price / strike), the Black-Scholes delta and the holding. The reward is the gain
    on the holding, minus the trading cost and the increase of the option's Black-Scholes price.
    There is no drift and no interest.

    Args:
        horizon: The number of steps until the option expires.
        step_years: The duration of one step, in years.
        volatility: The stock's annual volatility.
        cost: The trading cost, as a fraction of the traded value.
        strike: The option's strike price.
        first_price: The stock's initial price.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1

    def __init__(
        self,
        horizon: int = HORIZON,
        step_years: float = STEP_YEARS,
        volatility: float = VOLATILITY,
        cost: float = COST,
        strike: float = STRIKE,
        first_price: float = STRIKE,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(horizon, render_mode)
        if min(step_years, volatility, strike, first_price) <= 0 or cost < 0:
            raise ValueError(
                "cost must not be negative, and step_years, volatility, strike and first_price "
                "must be positive"
            )
        self.cost = cost
        self.strike = strike
        self.step_std = volatility * step_years**0.5
        low, high = np.array([[0, -np.inf, 0, 0], [1, np.inf, 1, 1]], np.float32)
        self.observation_space = spaces.Box(low, high)
        price = np.array([float(first_price)])
        # A state holds the price, the holding, the option's value and its delta.
        self.first_state = np.concatenate([price, [0], *self._price_option(price, np.zeros(1))])

    def _price_option(self, prices: Column, steps: Column) -> tuple[Column, Column]:
        """Compute the Black-Scholes value and delta: at expiry, the payoff and its slope."""
        library = get_library(prices)
        total_std = (self.step_std * library.sqrt(self.horizon - steps)).clip(min=1e-12)
        d1 = _d1(library.log(prices / self.strike), total_std)
        delta = normal_cdf(d1)
        return prices * delta - self.strike * normal_cdf(d1 - total_std), delta

    def compute_features(self, state: Columns, steps: Column) -> Columns:
        prices, holdings, _, deltas = state
        log_moneyness = get_library(prices).log(prices / self.strike)
        return 1 - steps / self.horizon, log_moneyness, deltas, holdings

    def move(
        self, state: Columns, steps: Column, actions: Column, normals: Column
    ) -> tuple[Columns, Column]:
        prices, holdings, values, _ = state
        next_prices = prices * get_library(prices).exp(
            self.step_std * (normals - self.step_std / 2)
        )
        next_values, deltas = self._price_option(next_prices, steps)
        fees = self.cost * prices * abs(actions - holdings)
        rewards = actions * (next_prices - prices) - fees - (next_values - values)
        return (next_prices, actions, next_values, deltas), rewards


HedgingVector = Hedging.make_vector


@mark_batched
def no_hedge(observation: Array) -> Array:
    """Hold no stock.

    Args:
        observation: Observations of `Hedging`, of shape [..., 4].

    Returns:
        The holding of the stock, of shape [..., 1].
    """
    return np.zeros_like(observation[..., :1])


@mark_batched
def delta_hedge(observation: Array) -> Array:
    """Hold the Black-Scholes delta.

    Args:
        observation: Observations of `Hedging`, of shape [..., 4].

    Returns:
        The holding of the stock, of shape [..., 1].
    """
    return observation[..., 2:3]


@mark_batched
def whalley_wilmott(
    observation: Array,
    aversion: float = 8.0,
    cost: float = COST,
    volatility: float = VOLATILITY,
    years: float = HORIZON * STEP_YEARS,
    strike: float = STRIKE,
) -> Array:
    """Trade only to stay within a band around the delta (Whalley and Wilmott 1997).

    The band's half-width is (1.5 cost price gamma^2 / aversion)^(1/3). The defaults match those of
    `Hedging`.

    Args:
        observation: Observations of `Hedging`, of shape [..., 4].
        aversion: The risk aversion, per unit of price. A larger value narrows the band.
        cost: The trading cost, as a fraction of the traded value.
        volatility: The stock's annual volatility.
        years: The option's lifetime, which is `horizon` times `step_years`.
        strike: The option's strike price.

    Returns:
        The holding of the stock, of shape [..., 1].
    """
    time_fraction, log_moneyness, delta, holding = np.moveaxis(
        np.asarray(observation, float), -1, 0
    )
    total_std = volatility * np.sqrt(time_fraction * years)
    price = strike * np.exp(log_moneyness)
    density = np.exp(-(_d1(log_moneyness, total_std) ** 2) / 2) / np.sqrt(2 * np.pi)
    half_width = np.cbrt(1.5 * cost * price * (density / (price * total_std)) ** 2 / aversion)
    return np.asarray(np.clip(holding, delta - half_width, delta + half_width))[..., None]


@mark_batched
def one_year_band(observation: Array) -> Array:
    """Apply `whalley_wilmott` with the aversion that has the best CVaR(0.1) at `horizon=250`."""
    return whalley_wilmott(observation, aversion=4, years=1)
