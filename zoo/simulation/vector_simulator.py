"""The simulator of a vector environment, whose sub-environments can only step together."""

import weakref

import numpy as np
from gymnasium.vector import SyncVectorEnv

from zoo.arrays import Array
from zoo.simulation import random_streams
from zoo.simulation.instances import EnvInstance, InstanceLease
from zoo.simulation.simulator import (
    UNSTABLE_MESSAGE,
    Batch,
    Simulator,
    TimeStep,
    TooManyInstancesError,
    get_instability_counts,
    select_rows,
)
from zoo.simulation.task import Task
from zoo.simulation.vector import VectorAdapter


class VectorSimulator(Simulator):
    """Steps a vector environment. A step that omits a sub-environment invalidates its episode.

    A reset while no other episode is running seeds the whole vector environment with the first
    seed. Other resets use their seeds only if `vector.can_seed_sub_envs`. If
    `vector.has_delayed_reset`, they leave the sub-environments `waiting`: their next step is a
    placeholder that terminates, and the reset after it starts the episode.
    """

    in_lockstep = True

    def __init__(self, task: Task, size: int) -> None:
        super().__init__(task, size)
        generator_names = task.capabilities.global_generators
        keywords = {} if task.fixed_num_envs else {"num_envs": size}
        instance_class = InstanceLease if task.is_single_instance else EnvInstance
        self._instance = instance_class(task, generator_names, **keywords)
        self._finalizer = weakref.finalize(self, self._instance.close)
        assert isinstance(self._instance.env, VectorAdapter)
        self.vector = self._instance.env
        if size > self.vector.size:
            self.close()
            raise TooManyInstancesError(
                f"{task.name} has {self.vector.size} sub-environments, not {size}"
            )
        if self._failure_rule and self._failure_rule.key:
            self.vector.numeric_info_keys.add(self._failure_rule.key)
        self._preserved_generators = random_streams.PreservedGenerators(generator_names)
        self._vector_indices = np.arange(size)  # maps each `env_index` to its index in `vector`
        self._is_running = np.zeros(size, bool)
        self.waiting = np.zeros(size, bool)
        self._mujoco_warning_counts: list[Array] = []
        if isinstance(self.vector.built_in_vector, SyncVectorEnv):
            self._mujoco_warning_counts = get_instability_counts(self.vector.built_in_vector.envs)

    @property
    def interrupted(self) -> bool:
        """Whether another simulator has used the only instance since this one's last reset."""
        return isinstance(self._instance, InstanceLease) and self._instance.interrupted

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Batch, Array | None]:
        vector = self.vector
        self._is_running[env_indices] = False
        with self._preserved_generators:
            if not np.count_nonzero(self._is_running):
                self._reset_vector(int(seeds[0]))
            vector_indices = self._vector_indices[env_indices]
            with self._instance.streams:
                vector.start_episodes(vector_indices, seeds)
        self._is_running[env_indices] = True
        if vector.has_delayed_reset:
            self.waiting[env_indices] = vector.done[vector_indices]
        observations, masks = select_rows(vector_indices, vector.observations, vector.masks)
        return observations, masks

    def _reset_vector(self, seed: int) -> None:
        self._instance.reset(seed)
        # Sub-environments may differ, so a smaller simulator rotates through all of them.
        offset = seed if self.size < self.vector.size else 0
        self._vector_indices = (np.arange(self.size) + offset) % self.vector.size

    def step(self, env_indices: Array, actions: Array) -> TimeStep:
        step = super().step(env_indices, actions)
        self._is_running[self._get_rows(env_indices)] = ~(step.terminated | step.truncated)
        return step

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        vector = self.vector
        rule = self._failure_rule
        is_partial = len(env_indices) != vector.size
        with self._preserved_generators, self._instance.streams:
            vector_actions = actions
            if is_partial:
                vector_actions = vector.get_idle_actions()
                vector_actions[self._vector_indices[env_indices]] = actions
            vector_step = vector.step_all(vector_actions)
        costs = vector_step.read_info_column("cost")
        flags = vector_step.read_info_column(rule.key) != 0 if rule and rule.key else None
        if self._mujoco_warning_counts:
            for env_index in env_indices.tolist():
                if self._mujoco_warning_counts[self._vector_indices[env_index]].any():
                    raise self.build_error(UNSTABLE_MESSAGE, env_index)
        step = TimeStep(*vector_step[:4], costs, flags, vector_step.masks)
        if is_partial:
            step = TimeStep(*select_rows(self._vector_indices[env_indices], *step))
        assert step.costs is not None
        self.check_finite("cost", step.costs, env_indices)
        return step._replace(terminated=step.terminated | self.waiting[self._get_rows(env_indices)])

    def close(self) -> None:
        self._finalizer()
