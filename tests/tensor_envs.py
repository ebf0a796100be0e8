"""Tensor environments with known answers."""

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class Countdown(VectorEnv):
    """Sub-environment i is truncated after i + 2 steps. It observes its age, and pays -(a - 0.5)^2.

    It overwrites its buffers in place, as GPU simulators do.
    """

    def __init__(self, num_envs, device="cpu", final_key="final_obs", grouped=False):
        self.num_envs = num_envs
        self.final_key = final_key
        self.grouped = grouped
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        box = spaces.Box(0, 1000, (1,))
        groups = spaces.Dict({"policy": box, "parity": spaces.Discrete(2)})
        self.single_observation_space = groups if grouped else box
        self.single_action_space = spaces.Box(-1, 1, (1,))
        self.lengths = torch.arange(num_envs, device=device) + 2
        self.ages = torch.zeros(num_envs, 1, device=device)

    def observe(self, ages):
        return {"policy": ages, "parity": ages[:, 0].long() % 2} if self.grouped else ages

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(self.ages.zero_()), {}

    def step(self, actions):
        self.ages += 1
        truncated = self.ages[:, 0] == self.lengths
        info = {"cost": truncated.float()}
        if self.final_key:
            rows = self.ages[truncated] if self.final_key == "terminal" else self.ages.clone()
            info[self.final_key] = self.observe(rows)
        self.ages.masked_fill_(truncated[:, None], 0)
        rewards = -((actions[:, 0] - 0.5) ** 2)
        return self.observe(self.ages), rewards, truncated & False, truncated, info


class Invest(VectorEnv):
    """Each of two steps pays a * (1 + normal). `flaw` breaks the gradient or the seeding."""

    def __init__(self, num_envs, flaw=None, is_discrete=False):
        self.num_envs = num_envs
        self.flaw = flaw
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = spaces.Box(-1, 1, (1,))
        self.single_action_space = spaces.Discrete(2) if is_discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return torch.zeros(self.num_envs, 1), {}

    def step(self, actions):
        self.step_count += 1
        actions = actions.reshape(self.num_envs, 1).float()
        rewards = actions[:, 0] * (1 + torch.randn(self.num_envs))
        if self.flaw == "jump":
            rewards = rewards - 5 * (actions[:, 0] > 0.2)
        rewards = rewards.detach() if self.flaw == "detached reward" else rewards
        observations = actions.detach() if self.flaw == "detached observation" else actions
        terminated = torch.full((self.num_envs,), self.step_count % 2 == 0)
        return observations * ~terminated[:, None], rewards, terminated, terminated & False, {}
