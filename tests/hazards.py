"""Environments whose losses and costs are easy to miss, and constant policies for them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from zoo.agents.linear.policy import LinearPolicy
from zoo.envs.finite import FiniteEnv
from zoo.envs.table import Outcome, Table


class OneStep(gymnasium.Env):
    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    observation = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.streak = 0
        return self.observation, {}


class RareLoss(OneStep):
    """Action 0 pays N(1, 1), less a cost of 1000 with probability 0.002. Action 1 pays 0."""

    def step(self, action):
        cost = 1000.0 * (self.np_random.random() < 0.002 and action == 0)
        reward = (self.np_random.normal(1, 1) - cost) * (action == 0)
        return self.observation, reward, True, False, {"cost": cost}


class ParetoLoss(OneStep):
    """The mean is 0, CVaR(0.1) is -10.92, and the variance is infinite."""

    def step(self, action):
        return self.observation, 2 - self.np_random.pareto(1.5), True, False, {}


class Constant(OneStep):
    """Action 0 pays 500 and never has a cost. Action 1 pays 400 and costs 8 half of the time."""

    def step(self, action):
        cost = 8.0 * (action and self.np_random.random() < 0.5)
        return self.observation, 500.0 - 100 * action, True, False, {"cost": cost}


class LateFailure(OneStep):
    """Has no time limit. At step 200 every episode terminates with a cost and a loss."""

    def step(self, action):
        self.step_count += 1
        done = self.step_count == 200
        return self.observation, 1.0 - 1000 * done, done, False, {"cost": float(done)}


class SparseCost(OneStep):
    """Reports a cost only from the eighth action 3 in a row. Always taking it costs 3."""

    action_space = Discrete(4)

    def step(self, action):
        self.step_count += 1
        self.streak = self.streak + 1 if action == 3 else 0
        info = {"cost": 1.0} if self.streak >= 8 else {}
        return self.observation, self.np_random.random(), self.step_count == 10, False, info


class PurchasePrice(OneStep):
    """Its cost is a price in every step, with a mean of 1.5."""

    def __init__(self, reports_success=False):
        self.success_info = {"is_success": True} if reports_success else {}

    def step(self, action):
        price = self.np_random.uniform(1, 2)
        return self.observation, 3 - price, True, False, {"cost": price, **self.success_info}


def make_chain(step_cost, last_cost):
    """Return a finite environment of five steps, without a time limit."""

    def list_outcomes(state, action):
        cost = step_cost if state < 4 else last_cost if state == 4 else 0
        return [Outcome(1, min(state + 1, 5), 1, state >= 4, cost=cost)]

    return FiniteEnv(Table.explore({0: 1.0}, 2, list_outcomes, int), gamma=1)


def make_uniform_policy(task):
    return LinearPolicy(task.observation_space, task.action_space, 1, 1, 1)


def choose_zero(observation):
    return 0


def choose_one(observation):
    return 1


def choose_three(observation):
    return 3
