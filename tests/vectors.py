"""A typical user-written vector environment, in each autoreset mode."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Countdown(VectorEnv):
    """An episode draws a length from 1 to 6, and is truncated after 4 steps.

    The observation is the length and the steps so far. A step pays 1 plus its action and costs
    0.5, so both sums are known. With `masked`, the only legal action is the steps so far modulo 2.
    """

    def __init__(self, num_envs, mode="NextStep", declared_mode=None, masked=False):
        self.num_envs = num_envs
        self.mode = AutoresetMode(mode)
        self.masked = masked
        self.metadata = {"autoreset_mode": AutoresetMode(declared_mode or mode)}
        self.single_observation_space = spaces.Box(0, 6, (2,))
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state = np.zeros((num_envs, 2), np.float32)
        self.done = np.zeros(num_envs, bool)

    def draw_lengths(self, count):
        return self.np_random.integers(1, 7, count)

    def reset_envs(self, reset_mask):
        self.state[reset_mask, 0] = self.draw_lengths(reset_mask.sum())
        self.state[reset_mask, 1] = 0
        self.done = self.done & ~reset_mask

    def get_info(self):
        return {"action_mask": self.state[:, 1:] % 2 == [0, 1]} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reset_envs((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.state, self.get_info()

    def step(self, actions):
        assert self.mode is not AutoresetMode.DISABLED or not self.done.any()
        is_running = ~self.done
        assert not self.masked or (actions == self.state[:, 1] % 2)[is_running].all()
        self.state[:, 1] += 1
        self.reset_envs(self.done)
        terminated = self.state[:, 1] == self.state[:, 0]
        truncated = self.state[:, 1] == 4
        self.done = terminated | truncated
        info = {"cost": 0.5 * is_running, **self.get_info()}
        if self.mode is AutoresetMode.SAME_STEP and self.done.any():
            final_step = {"final_obs": self.state.copy(), "final_info": info}
            info = {"cost": 0.5 * ~self.done, **final_step}
            self.reset_envs(self.done)
            info |= self.get_info()
        return self.state, (1.0 + actions) * is_running, terminated, truncated, info


class OneDrawForAll(Countdown):
    def draw_lengths(self, count):
        return self.np_random.integers(1, 7)


class IgnoresResetMask(Countdown):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class GlobalLengths(Countdown):
    def draw_lengths(self, count):
        return np.random.randint(1, 7, count)


def make_three_envs():
    return Countdown(3)
