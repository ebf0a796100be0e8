"""Steps a tensor environment without converting its tensors."""

import weakref

import torch
from torch import Tensor

from zoo.simulation import random_streams, registry, step_results
from zoo.simulation.instances import EnvInstance, InstanceLease
from zoo.simulation.task import Task
from zoo.simulation.tensor_boundary import TensorStep, TensorTree
from zoo.simulation.vector import VectorAdapter


class TensorSimulator:
    """Opens the tensor environment of `task`, on `device` if its constructor takes that keyword.

    Attributes:
        size: The number of sub-environments.
    """

    def __init__(self, task: Task, size: int, device: torch.device) -> None:
        self.task = task
        keywords: dict[str, object] = {} if task.fixed_num_envs else {"num_envs": size}
        if "device" not in task.keywords and registry.accepts_device(task.env, task.keywords):
            keywords["device"] = str(device)
        generator_names = task.capabilities.global_generators
        instance_class = InstanceLease if task.is_single_instance else EnvInstance
        self._instance = instance_class(task, generator_names, **keywords)
        self._finalizer = weakref.finalize(self, self._instance.close)
        self._preserved_generators = random_streams.PreservedGenerators(generator_names)
        assert isinstance(self._instance.env, VectorAdapter)
        self._boundary = self._instance.env.boundary
        self.size = self._instance.env.size

    @property
    def interrupted(self) -> bool:
        """Whether another simulator has used the only instance since this one's last reset."""
        return isinstance(self._instance, InstanceLease) and self._instance.interrupted

    def reset(self, seed: int) -> TensorTree:
        """Start an episode in every sub-environment, and return the first observations."""
        with self._preserved_generators, step_results.prefix_errors(self.task.name):
            self._instance.reset(seed)
        return self._boundary.observations

    def step(self, actions: Tensor) -> TensorStep:
        """Step every sub-environment with [size, ...] `actions` in `task.action_space`."""
        with (
            self._preserved_generators,
            self._instance.streams,
            step_results.prefix_errors(self.task.name),
        ):
            return self._boundary.step_tensors(actions)

    def close(self) -> None:
        self._finalizer()
