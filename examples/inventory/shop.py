"""An environment and a penalty of your own. Nothing in riskzoo has to change for either."""

import gymnasium
import numpy as np

from zoo.agents.ppo.penalties import Penalty


class Shop(gymnasium.Env):
    """Order perishable stock on each of ten days, given a forecast of the demand."""

    observation_space = gymnasium.spaces.Box(0, 20, (2,))  # the day, the forecast
    action_space = gymnasium.spaces.Box(0, 30, (1,))

    def __init__(self, price=3.0, cost=1.0):
        self.price = price
        self.cost = cost

    def _start_day(self):
        self.forecast = self.np_random.uniform(8, 12)
        return np.array([self.day, self.forecast], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self._start_day(), {}

    def step(self, action):
        order = float(action[0])
        demand = self.np_random.gamma(4, self.forecast / 4)
        profit = self.price * min(order, demand) - self.cost * order
        self.day += 1
        return self._start_day(), profit, self.day == 10, False, {}


class Downside(Penalty):
    """Penalize negative TD errors by their magnitude, not their square, so psi has no unit."""

    def signal(self, steps):
        return -2 * steps.delta.clamp(max=0)

    def discount(self, gamma):
        return gamma


gymnasium.register("Shop-v0", Shop)
