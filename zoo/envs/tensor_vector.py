"""The tensor form of a `BatchedEnv`, which `env.backend=torch` selects."""

from collections.abc import Mapping

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from zoo.envs.batched import BatchedEnv
from zoo.envs.finite import Info


class TensorVectorEnv(VectorEnv[Tensor, Tensor, Tensor]):
    """Steps the dynamics of `env` on float32 tensors. Its rewards have gradients.

    All episodes end together, and reset in the same step.
    """

    def __init__(self, env: BatchedEnv, num_envs: int, device: torch.device | str) -> None:
        assert isinstance(env.action_space, spaces.Box)
        self.single_env = env
        self.num_envs = num_envs
        self.device = torch.device(device)
        self.generator = torch.Generator(self.device)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._action_bounds = env.action_space.low.item(), env.action_space.high.item()

    def _fill_column(self, value: float) -> Tensor:
        return torch.full((self.num_envs,), float(value), device=self.device)

    def _observe(self) -> Tensor:
        steps = self._fill_column(self.step_count)
        return torch.stack(list(self.single_env.compute_features(self.state, steps)), 1)

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Tensor, Info]:
        super().reset(seed=seed)
        self.generator.manual_seed(int(self.np_random.integers(2**63)))
        self.state = [self._fill_column(value) for value in self.single_env.first_state]
        self.step_count = 0
        return self._observe(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Info]:
        self.step_count += 1
        state, rewards = self.single_env.move(
            self.state,
            self._fill_column(self.step_count),
            actions.reshape(self.num_envs).clamp(*self._action_bounds),
            torch.randn(self.num_envs, generator=self.generator, device=self.device),
        )
        self.state = list(state)
        observations = self._observe()
        all_false = torch.zeros_like(rewards, dtype=torch.bool)
        if self.step_count < self.single_env.horizon:
            return observations, rewards, all_false, all_false, {}
        return self.reset()[0], rewards, ~all_false, all_false, {"final_obs": observations}
