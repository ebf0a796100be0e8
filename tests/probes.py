"""Tiny environments whose optimal policies and values are known."""

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo.envs.finite import FiniteEnv
from zoo.envs.table import Outcome, Table


class TabularEnv(FiniteEnv):
    def __init__(self, action_count, list_outcomes, gamma, render_mode=None):
        super().__init__(
            Table.explore({0: 1}, action_count, list_outcomes, int), gamma, render_mode
        )


def bandit(bonus=0.0, spread=2.0):
    """Arm 0 pays 1. Arm 1 pays `bonus` more on average, with a variance of `spread` squared."""

    def list_outcomes(state, action):
        return [Outcome(0.5, 0, 1 + action * (bonus + sign * spread), True) for sign in (-1, 1)]

    return TabularEnv(2, list_outcomes, 1.0)


def make_treadmill():
    """Pays 0 or 2 forever: V = 1 / (1 - gamma) and sigma = 1 / (1 - gamma^2)."""
    return TabularEnv(2, lambda state, action: [Outcome(0.5, 0, 0), Outcome(0.5, 0, 2)], 0.8)


def make_ladder(last_spread=1):
    """Two steps, each with a safe arm and a risky, higher-mean arm. Only the last risk pays off."""

    def list_outcomes(state, action):
        mean = 1 + action * (0.2, 1.0)[state]
        spread = action * (2, last_spread)[state]
        return [Outcome(0.5, 1, mean + sign * spread, state == 1) for sign in (-1, 1)]

    return TabularEnv(2, list_outcomes, 0.9)


def _draw_image(is_on):
    image = np.zeros((10, 10, 2), np.uint8)
    image[2:5, 2:5] = 255 * is_on
    return image


# Each entry has a space, and its values for the states "off" and "on".
OBSERVATIONS = {
    "float64": (spaces.Box(-np.inf, np.inf, (2,), np.float64), np.array([[500, 1.0], [501, 1.0]])),
    "int32": (spaces.Box(0, 9, (2, 2), np.int32), np.arange(8, dtype=np.int32).reshape(2, 2, 2)),
    "image": (spaces.Box(0, 255, (10, 10, 2), np.uint8), [_draw_image(0), _draw_image(1)]),
    "discrete": (spaces.Discrete(3, start=-5), [-5, -3]),
    "multi-discrete": (spaces.MultiDiscrete([2, 3], start=[1, 4]), np.array([[1, 4], [1, 6]])),
    "multi-binary": (spaces.MultiBinary(3), np.array([[1, 0, 0], [1, 0, 1]], np.int8)),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4)]), [(1, 0), (1, 3)]),
    "dict": (
        spaces.Dict({"z": spaces.Discrete(2), "a": spaces.Dict({"b": spaces.Box(0, 1, (1,))})}),
        [{"z": 1, "a": {"b": np.array([value], np.float32)}} for value in (0, 1)],
    ),
}
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=7), [9, 8]),
    "multi-discrete": (spaces.MultiDiscrete([2, 3], start=[-1, 5]), [[-1, 7], [0, 5]]),
    "asymmetric": (spaces.Box(10, 14, (1,)), [[11], [13.5]]),
    "unbounded": (spaces.Box(-np.inf, np.inf, (1,)), [[-1], [1.5]]),
}


class Match(gymnasium.Env):
    """One step: observe "off" or "on", and take the matching action."""

    def __init__(self, sees="discrete", does="discrete"):
        self.observation_space, self.observations = OBSERVATIONS[sees]
        self.action_space, self.optimal_actions = ACTIONS[does]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_on = self.np_random.integers(2)
        return self.observations[self.is_on], {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -np.abs(np.subtract(action, self.optimal_actions[self.is_on])).sum()
        return self.observations[self.is_on], reward, True, False, {}


class Stake(gymnasium.Env):
    """One step: a stake a pays a N(1.5, 0.5^2) - a^2 / 2, so the best mean is at 1.5."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = float(action[0] * self.np_random.normal(1.5, 0.5) - action[0] ** 2 / 2)
        return np.ones(1, np.float32), reward, True, False, {}


class Faulty(gymnasium.Env):
    """Never ends. `fault` is "unseeded", or "observation" or "reward" to corrupt it at step 5."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, fault=""):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(1), {}

    def step(self, action):
        self.step_count += 1
        is_faulty_step = self.step_count == 5
        observation = np.random.default_rng().random(1) if self.fault == "unseeded" else np.zeros(1)
        if is_faulty_step and self.fault == "observation":
            observation += np.nan
        reward = np.inf if is_faulty_step and self.fault == "reward" else 1.0
        return observation, reward, False, False, {}


class Camera(gymnasium.Env):
    """Returns random frames, in episodes that end by termination or by truncation."""

    observation_space = spaces.Box(0, 255, (8, 8), np.uint8)
    action_space = spaces.Discrete(2)

    def _draw_frame(self):
        return self.np_random.integers(256, size=(8, 8), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw_frame(), {}

    def step(self, action):
        frame = self._draw_frame()
        reward = self.np_random.random()
        terminated = self.np_random.random() < 0.1
        return frame, reward, terminated, False, {}


gymnasium.register("Bandit-v0", bandit)
gymnasium.register("Treadmill-v0", make_treadmill, max_episode_steps=4)
gymnasium.register("Ladder-v0", make_ladder)
gymnasium.register("Match-v0", Match)
gymnasium.register("Faulty-v0", Faulty)
gymnasium.register("Camera-v0", Camera, max_episode_steps=6)
gymnasium.register("Stake-v0", Stake)
