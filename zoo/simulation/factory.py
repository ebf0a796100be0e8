"""Chooses the fastest simulator of a task, and defines those that step in array operations."""

import numpy as np
from scipy.special import ndtri

from zoo.arrays import Array
from zoo.cores import count_default_cores
from zoo.envs import puddle_world
from zoo.envs.batched import BatchedEnv
from zoo.envs.table import Table
from zoo.seeding import hash_uniforms
from zoo.simulation.introspection import Env
from zoo.simulation.simulator import GymnasiumSimulator, Simulator, TimeStep
from zoo.simulation.task import Task
from zoo.simulation.vector import VectorAdapter
from zoo.simulation.vector_simulator import VectorSimulator

MAX_DRAWS_PER_STEP = 4
LOCOMOTION_MODULES = {
    f"gymnasium.envs.mujoco.{robot}_v5" for robot in ("half_cheetah", "hopper", "walker2d")
}


class _HashedNoiseSimulator(Simulator):
    """Hashes the episode's seed and step into noise, so no sub-environment needs a generator."""

    def __init__(self, task: Task, size: int) -> None:
        super().__init__(task, size)
        self.seeds = np.zeros(size, np.uint64)

    def _draw_uniforms(self, env_indices: Array, count: int) -> Array:
        """Return [count, N] draws in (0, 1). `count` is at most `MAX_DRAWS_PER_STEP`."""
        offsets = np.arange(1, count + 1)[:, None]
        counters = MAX_DRAWS_PER_STEP * self.elapsed[env_indices] + offsets
        return hash_uniforms(self.seeds[env_indices], counters)


class TableSimulator(_HashedNoiseSimulator):
    def __init__(self, task: Task, size: int, table: Table) -> None:
        super().__init__(task, size)
        self.table = table
        self.states = np.zeros(size, np.int64)
        self._has_reward_noise = bool(table.noise.any())

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Array, Array | None]:
        self.seeds[env_indices] = seeds
        states = self.table.sample_initial_state(self._draw_uniforms(env_indices, 1)[0])
        self.states[env_indices] = states
        return self.table.observations[states], self._get_masks(states)

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        uniforms = self._draw_uniforms(env_indices, 1 + self._has_reward_noise)
        normals = ndtri(uniforms[1]) if self._has_reward_noise else 0.0
        states, rewards, terminated, costs = self.table.move(
            self.states[env_indices], actions, uniforms[0], normals
        )
        self.states[env_indices] = states
        observations = self.table.observations[states]
        truncated = self._is_at_time_limit(env_indices)
        masks = self._get_masks(states)
        return TimeStep(observations, rewards, terminated, truncated, costs, None, masks)

    def _get_masks(self, states: Array) -> Array | None:
        return None if self.table.masks is None else self.table.masks[states]


class PuddleSimulator(_HashedNoiseSimulator):
    def __init__(self, task: Task, size: int, physics: puddle_world.Physics) -> None:
        super().__init__(task, size)
        self.physics = physics
        self.positions = np.zeros((size, 2))

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Array, None]:
        self.seeds[env_indices] = seeds
        self.positions[env_indices] = self._draw_uniforms(env_indices, 2).T
        return self.positions[env_indices], None

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        x, y = self.positions[env_indices].T
        x_uniforms, y_uniforms, reward_uniforms = self._draw_uniforms(env_indices, 3)
        x, y, rewards, terminated = puddle_world.move(
            self.physics, x, y, actions, x_uniforms, y_uniforms, ndtri(reward_uniforms)
        )
        self.positions[env_indices, 0] = x
        self.positions[env_indices, 1] = y
        truncated = self._is_at_time_limit(env_indices)
        return TimeStep(self.positions[env_indices], rewards, terminated, truncated)


class BatchedSimulator(_HashedNoiseSimulator):
    def __init__(self, task: Task, size: int, env: BatchedEnv) -> None:
        super().__init__(task, size)
        self.env = env
        self.states = np.zeros((size, len(env.first_state)))

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Array, None]:
        self.seeds[env_indices] = seeds
        self.states[env_indices] = self.env.first_state
        return self.env.observe(self.states[env_indices], self.elapsed[env_indices]), None

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        step_counts = self.elapsed[env_indices]
        normals = ndtri(self._draw_uniforms(env_indices, 1)[0])
        states, rewards = self.env.advance(self.states[env_indices], step_counts, actions, normals)
        self.states[env_indices] = states
        observations = self.env.observe(states, step_counts)
        terminated = step_counts >= self.env.horizon
        return TimeStep(observations, rewards, terminated, self._is_at_time_limit(env_indices))


def _get_batchable_env(task: Task) -> Env | None:
    """Return `task.bare_env` if a batched simulator, which reports no `info`, can replace it."""
    rule = task.failure_rule
    return None if rule and rule.key else task.bare_env


def _is_batchable_locomotion(task: Task) -> bool:
    if type(_get_batchable_env(task)).__module__ not in LOCOMOTION_MODULES:
        return False
    from zoo.simulation.mujoco import supports_batch

    return supports_batch(task.bare_env)


def _build_array_simulator(task: Task, size: int) -> Simulator | None:
    env = _get_batchable_env(task)
    if env is None:
        return None
    if task.table is not None:
        return TableSimulator(task, size, task.table)
    if type(env) is puddle_world.PuddleWorld:
        return PuddleSimulator(task, size, env.physics)
    return BatchedSimulator(task, size, env) if isinstance(env, BatchedEnv) else None


def get_efficient_batch_size(task: Task) -> int:
    """Return the number of sub-environments to use when there are many episodes to run."""
    if isinstance(task.sample, VectorAdapter):
        return task.fixed_num_envs or (16 if task.sample.built_in_vector else 256)
    if _build_array_simulator(task, 0):
        return 16384
    if _is_batchable_locomotion(task):
        return 256
    return 1 if task.is_single_instance or task.is_exclusive else 16


def build_simulator(task: Task, size: int, threads: int | None = 1) -> Simulator:
    """Build the fastest simulator that behaves as the task's own environment does.

    Args:
        task: The task to simulate.
        size: The number of sub-environments.
        threads: The maximum number of cores. With None, MuJoCo's physics uses
            `count_default_cores()` threads, and no worker process starts.

    Returns:
        A simulator, which the caller must close.
    """
    core_count = threads or count_default_cores()
    if task.is_vector:
        return VectorSimulator(task, size)
    if simulator := _build_array_simulator(task, size):
        return simulator
    if _is_batchable_locomotion(task):
        from zoo.simulation.mujoco import LocomotionSimulator

        return LocomotionSimulator(task, size, core_count)
    if min(core_count, size) == 1:
        return GymnasiumSimulator(task, size)
    from zoo.simulation.workers import build_parallel_simulator

    return build_parallel_simulator(task, size, threads)
