"""Environments that are written once, as array operations over a batch of episodes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.envs.columns import Column, Columns
from zoo.envs.finite import DiscountedEnv, Info, draw_bars
from zoo.errors import InputError


class BatchedEnv(DiscountedEnv):
    """An environment whose steps each take one scalar action and one normal draw.

    A state is a row of K floats. An episode terminates after `horizon` steps, or never if that is
    None. By default the action is in [0, 1]. A subclass defines `compute_features` and `move`,
    which get tensors under `backend="torch"`.
    """

    gamma: float | None = 1.0
    first_state: Array  # [K]
    observation_space: spaces.Box

    def __init__(self, horizon: int | None, render_mode: str | None) -> None:
        if horizon is not None and (horizon < 1 or horizon % 1):
            raise ValueError(f"horizon must be a positive integer, not {horizon}")
        self.horizon = math.inf if horizon is None else int(horizon)
        self.render_mode = render_mode
        self.action_space = spaces.Box(0, 1, (1,))
        self.steps = np.zeros(1, np.int64)

    def compute_features(self, state: Columns, steps: Column) -> Columns:
        """Return the components of the observation of `state`, which is reached after `steps`."""
        raise NotImplementedError

    def move(
        self, state: Columns, steps: Column, actions: Column, normals: Column
    ) -> tuple[Columns, Column]:
        """Compute the next state and the rewards. `steps` includes this step."""
        raise NotImplementedError

    def observe(self, states: Array, steps: Array) -> Array:
        """Convert `states` [N, K], reached after `steps` [N], to a batch of observations."""
        return np.array(self.compute_features(states.T, steps), np.float32).T.copy()

    def read_actions(self, actions: ArrayLike, count: int) -> Array:
        """Validate a batch of `count` actions, and return it clipped to the Box, of shape [N]."""
        space = self.action_space
        assert isinstance(space, spaces.Box)
        values = np.asarray(actions, float)
        if values.size != count or np.isnan(values).any():
            raise InputError(
                f"an action is one number in [{space.low[0]:g}, {space.high[0]:g}], "
                f"not {values.tolist()!r:.60}"
            )
        return values.ravel().clip(space.low, space.high)

    def advance(
        self, states: Array, steps: Array, actions: ArrayLike, normals: Array
    ) -> tuple[Array, Array]:
        """Apply `move` to `states` [N, K], with the validated `actions`."""
        state, rewards = self.move(
            states.T, steps, self.read_actions(actions, len(states)), normals
        )
        return np.array(state, float).T, rewards

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.state = self.first_state[None]
        self.steps = np.zeros(1, np.int64)
        return self.observe(self.state, self.steps)[0], {}

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, Info]:
        self.steps = self.steps + 1
        normal = self.np_random.standard_normal(1)
        self.state, reward = self.advance(self.state, self.steps, action, normal)
        terminated = bool(self.steps[0] >= self.horizon)
        return self.observe(self.state, self.steps)[0], float(reward[0]), terminated, False, {}

    def get_bar_heights(self, observation: Array) -> Array:
        """Scale each component of one `observation` to about [0, 1], for `render_frame`."""
        low = self.observation_space.low.clip(-0.25)
        high = np.where(self.observation_space.high > 1, 0.25, self.observation_space.high)
        return np.asarray((observation - low) / (high - low))

    def render_frame(self) -> Array:
        """Draw one bar for each component of the observation."""
        return draw_bars(self.get_bar_heights(self.observe(self.state, self.steps)[0]))

    @classmethod
    def make_vector(
        cls, num_envs: int = 1, backend: str = "numpy", device: str = "cpu", **kwargs: Any
    ) -> VectorEnv[Any, Any, Any]:
        """Build the environment of `gymnasium.make_vec`. `device` is for the backend "torch"."""
        if backend == "numpy":
            return BatchedVectorEnv(cls(**kwargs), num_envs)
        if backend != "torch":
            raise InputError(f"env.backend is numpy or torch, not {backend!r}")
        from zoo.envs.tensor_vector import TensorVectorEnv

        return TensorVectorEnv(cls(**kwargs), num_envs, device)


class BatchedVectorEnv(VectorEnv[Array, ArrayLike, Array]):
    """The vector form of a `BatchedEnv`. All episodes end together, and reset on the next step."""

    def __init__(self, env: BatchedEnv, num_envs: int) -> None:
        self.single_env = env
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.states = np.tile(self.single_env.first_state, (self.num_envs, 1))
        self.steps = np.zeros(self.num_envs, np.int64)
        return self.single_env.observe(self.states, self.steps), {}

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, Info]:
        env = self.single_env
        if self.steps[0] == env.horizon:
            self.reset()
            rewards = np.zeros(self.num_envs)
        else:
            self.steps += 1
            normals = self.np_random.standard_normal(self.num_envs)
            self.states, rewards = env.advance(self.states, self.steps, actions, normals)
        observations = env.observe(self.states, self.steps)
        terminated = self.steps == env.horizon
        return observations, rewards, terminated, np.zeros(self.num_envs, bool), {}


def mark_batched[Function: Callable[..., object]](policy: Function) -> Function:
    """Declare that the function `policy` also maps observations [N, ...] to actions [N, ...]."""
    vars(policy)["batched"] = True
    return policy
