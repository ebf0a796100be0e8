"""Long episodes from three fields, on which the defaults of `ppo-cvar` were not tuned.

Each rule's constants have the best CVaR(0.1) on the grid of `long_episodes.py tune`.
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


class Reservoir(gymnasium.Env):
    """Release water each day for a year. Revenue is concave in the release, and storms can flood.

    The observation is the level, the latest inflow, and the sine and cosine of the season.
    """

    capacity = 100.0

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = spaces.Box(0, 8, (1,))

    def observe(self):
        angle = 2 * math.pi * self.day / 365
        return np.array([self.level, self.inflow, math.sin(angle), math.cos(angle)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.level = 50.0
        self.inflow = 2.0
        return self.observe(), {}

    def step(self, action):
        self.day += 1
        season = 1 + 0.6 * math.sin(2 * math.pi * self.day / 365)
        rain = season * math.exp(1.1 * self.np_random.standard_normal())
        self.inflow = 0.5 * self.inflow + 0.6 * rain
        release = min(float(action[0]), self.level)
        head = 0.3 + 0.7 * self.level / self.capacity
        self.level += self.inflow - release
        flood = max(self.level - self.capacity, 0)
        self.level -= flood
        return self.observe(), head * math.sqrt(release) - 3 * flood, self.day == 365, False, {}


def follow_level(observation, target=60, gain=0.4):
    """Release the mean inflow, plus a multiple of the excess over a target level."""
    return [min(max(2.2 + gain * (float(observation[0]) - target), 0), 8)]


class Autoscaler(gymnasium.Env):
    """Stop a server, wait or start one, each minute for five hours. Traffic comes in bursts.

    The observation is the backlog, the number of servers and the latest arrivals.
    """

    def __init__(self):
        self.observation_space = spaces.Box(0, np.inf, (3,))
        self.action_space = spaces.Discrete(3)

    def observe(self):
        return np.array([self.backlog, self.servers, self.arrivals], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minute = 0
        self.backlog = 0.0
        self.servers = 5
        self.arrivals = 30.0
        self.burst = 0.0
        return self.observe(), {}

    def step(self, action):
        self.minute += 1
        self.servers = min(max(self.servers + int(action) - 1, 1), 20)
        draw, noise = self.np_random.random(2)
        self.burst = 0.85 * self.burst + 40 * max(-math.log(draw / 0.015), 0)
        self.arrivals = (30 + self.burst) * (0.8 + 0.4 * noise)
        self.backlog = max(self.backlog + self.arrivals - 10 * self.servers, 0)
        cost = self.servers + 2 * (action == 2) + 0.2 * self.backlog
        return self.observe(), -cost, self.minute == 300, False, {}


def track_load(observation, headroom=0.5, min_servers=4):
    """Move toward the servers that the arrivals and a third of the backlog need, plus headroom."""
    backlog, servers, arrivals = observation.tolist()
    target = max((arrivals + backlog / 3) / 10 + headroom, min_servers)
    return 2 if servers < target - 0.5 else 0 if servers > target + 1 else 1


class Fishery(gymnasium.Env):
    """Harvest a fraction of a stock each season, 200 times, unless the stock collapses first.

    The observation is the stock as a fraction of its carrying capacity.
    """

    def __init__(self):
        self.observation_space = spaces.Box(0, np.inf, (1,))
        self.action_space = spaces.Box(0, 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.season = 0
        self.stock = 0.8
        return np.array([self.stock], np.float32), {}

    def step(self, action):
        self.season += 1
        catch = float(action[0]) * self.stock
        self.stock -= catch
        growth = 0.3 * (1 - self.stock) + 0.05 * self.np_random.standard_normal()
        die_off = 0.9 * max(1 - self.np_random.random() / 0.01, 0)
        self.stock *= math.exp(growth) * (1 - die_off)
        has_ended = self.stock < 0.15 or self.season == 200
        return np.array([self.stock], np.float32), 10 * catch, has_ended, False, {}


def keep_escapement(observation, escapement=0.7):
    """Harvest all of the stock above a fixed level."""
    return [min(max(1 - escapement / float(observation[0]), 0), 0.5)]
