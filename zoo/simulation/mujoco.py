"""Gymnasium's HalfCheetah, Hopper and Walker2d, with the physics stepped by `mujoco.batch`."""

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from zoo.arrays import Array
from zoo.internals.environments import RobotParameters
from zoo.simulation.mujoco_warnings import INSTABILITY_WARNINGS
from zoo.simulation.simulator import UNSTABLE_MESSAGE, Simulator, TimeStep
from zoo.simulation.task import Task

# These features have state that a batch does not keep for each simulation.
STATEFUL_FLAGS = int(mujoco.mjtEnableBit.mjENBL_SLEEP) | int(mujoco.mjtEnableBit.mjENBL_IPC)


def supports_batch(env: Any) -> bool:
    """Return whether `mujoco.batch` steps the model of a MuJoCo environment as Gymnasium does."""
    return not (env.model.opt.enableflags & STATEFUL_FLAGS or env.model.nplugin)


class LocomotionSimulator(Simulator):
    """Reimplements the observations, rewards and terminations of the three robots on a batch.

    Every constant is read from Gymnasium's environment, so its keyword arguments apply here too.
    """

    def __init__(self, task: Task, size: int, threads: int) -> None:
        super().__init__(task, size)
        env: Any = task.bare_env
        self.env = env
        self.batch = Batch(env.model, nsim=size, nthread=max(1, min(threads, size // 4)))
        self.qpos = self.batch.bind("qpos")
        self.qvel = self.batch.bind("qvel")
        self.ctrl = self.batch.bind("ctrl")
        self._warning_counts = self.batch.warning[:, INSTABILITY_WARNINGS, 1]
        self.parameters = RobotParameters.from_env(env)
        self._can_fall = self.parameters.healthy_z_range is not None
        self._first_observed_index = int(self.parameters.excludes_position)
        self._healthy_low, self._healthy_high = self._compute_healthy_bounds()

    def _compute_healthy_bounds(self) -> Array:
        """Return [2, nq + nv] exclusive bounds on the state of a robot that has not fallen."""
        bounds = np.tile([-np.inf, np.inf], (self.env.model.nq + self.env.model.nv, 1))
        if self._can_fall:
            bounds[2:] = self.parameters.healthy_state_range
            bounds[1] = self.parameters.healthy_z_range
            min_angle, max_angle = self.parameters.healthy_angle_range
            bounds[2] = max(min_angle, bounds[2, 0]), min(max_angle, bounds[2, 1])
        return bounds.T.copy()

    def _get_states(self, rows: Array | slice) -> Array:
        return np.concatenate((self.qpos[rows], self.qvel[rows]), axis=1)

    def _compute_observations(self, states: Array) -> Array:
        """Return the observed columns of `states`, whose velocities may be clipped in place."""
        if self._can_fall:
            velocities = states[:, self.qpos.shape[1] :]
            np.minimum(np.maximum(velocities, -10.0), 10.0, out=velocities)
        return states[:, self._first_observed_index :]

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Array, None]:
        env = self.env
        scale = self.parameters.reset_noise_scale
        self.batch.reset(env_indices, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for env_index, seed in zip(env_indices.tolist(), seeds.tolist(), strict=True):
            rng = np.random.default_rng(seed)
            self.qpos[env_index] = env.init_qpos + rng.uniform(-scale, scale, env.model.nq)
            if self._can_fall:
                self.qvel[env_index] = env.init_qvel + rng.uniform(-scale, scale, env.model.nv)
            else:
                self.qvel[env_index] = env.init_qvel + scale * rng.standard_normal(env.model.nv)
        return self._compute_observations(self._get_states(env_indices)), None

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        env = self.env
        rows = self._get_rows(env_indices)
        previous_x = self.qpos[rows, 0].copy()
        self.ctrl[rows] = actions
        self.batch.step(env_indices if rows is env_indices else None, nstep=env.frame_skip)
        if np.count_nonzero(self._warning_counts):
            raise self.build_error(UNSTABLE_MESSAGE, int(self._warning_counts.any(1).argmax()))
        states = self._get_states(rows)
        rewards = self.parameters.forward_reward_weight * ((states[:, 0] - previous_x) / env.dt)
        terminated = np.zeros(len(env_indices), bool)
        if self._can_fall:
            is_in_bounds = (self._healthy_low < states) & (states < self._healthy_high)
            is_healthy = np.logical_and.reduce(is_in_bounds, 1)
            rewards += is_healthy * self.parameters.healthy_reward
            terminated = ~is_healthy & self.parameters.terminates_when_unhealthy
        rewards -= self.parameters.ctrl_cost_weight * np.add.reduce(actions * actions, 1)
        truncated = self._is_at_time_limit(env_indices)
        return TimeStep(self._compute_observations(states), rewards, terminated, truncated)
