"""Open instances of a task's environment, whose episodes are determined by their seeds."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from zoo.internals.environments import get_seed
from zoo.simulation import random_streams
from zoo.simulation.step_results import RawResult

if TYPE_CHECKING:
    from zoo.simulation.task import Task


class EnvInstance:
    """One open environment, with all its random generators seeded by `reset`.

    It advances the global generators in `generator_names`, so reset and step it inside
    `PreservedGenerators(generator_names)`. `keywords` go to the environment's constructor.
    """

    step: Callable[[object], RawResult]

    def __init__(self, task: Task, generator_names: Collection[str], **keywords: object) -> None:
        self.env = task.open(**keywords)
        self._needs_close = not task.is_caller_owned
        self._instance_generators = (
            [] if task.is_built_in else random_streams.find_instance_generators(self.env)
        )
        global_generators = random_streams.get_global_generators()
        shared_generators = [
            generator for name, generator in global_generators.items() if name in generator_names
        ]
        shared_generators += task.shared_generators
        self.streams = random_streams.PrivateStreams(shared_generators)
        self._ignores_seed: bool | None = False if task.is_built_in else None  # None is unknown.
        self.step = self._step_on_private_streams if shared_generators else self.env.step

    def reset(self, seed: int) -> RawResult:
        random_streams.reseed_generators(self._instance_generators, seed)
        if self._ignores_seed:
            self.env.unwrapped.np_random = np.random.default_rng(seed)
        self.streams.restart(seed)
        with self.streams:
            result = self.env.reset(seed=seed)
        if self._ignores_seed is None:
            # A `reset` that does not call `super().reset` leaves `np_random` unseeded.
            self._ignores_seed = get_seed(self.env) != seed
            if self._ignores_seed:
                return self.reset(seed)
        return result

    def _step_on_private_streams(self, action: object) -> RawResult:
        with self.streams:
            return self.env.step(action)

    def close(self) -> None:
        """Close the environment, unless the caller owns it."""
        if self._needs_close:
            self._needs_close = False
            self.env.close()


class ExclusiveInstance:
    """The only instance of an environment that cannot have two. It is open while it has leases."""

    def __init__(self) -> None:
        self.instance: EnvInstance | None = None
        self.leases: set[InstanceLease] = set()
        self.active_lease: InstanceLease | None = None


class InstanceLease:
    """One simulator's access to an `ExclusiveInstance`, with the interface of `EnvInstance`.

    Validation can interrupt a training episode. The next `step` then replays its actions first.
    """

    def __init__(self, task: Task, generator_names: Collection[str], **keywords: object) -> None:
        self._exclusive = task.exclusive_instance
        if self._exclusive.instance is None:
            self._exclusive.instance = EnvInstance(task, generator_names, **keywords)
        self._instance = self._exclusive.instance
        self.env = self._instance.env
        self.streams = self._instance.streams
        self._seed = 0
        self._actions: list[object] = []
        self._exclusive.leases.add(self)

    def reset(self, seed: int) -> RawResult:
        self._exclusive.active_lease = self
        self._seed = seed
        self._actions = []
        return self._instance.reset(seed)

    @property
    def interrupted(self) -> bool:
        return self._exclusive.active_lease is not self

    def step(self, action: object) -> RawResult:
        if self.interrupted:
            self._exclusive.active_lease = self
            self._instance.reset(self._seed)
            for previous_action in self._actions:
                result = self._instance.step(previous_action)
                if np.any(result[2]) or np.any(result[3]):
                    return result  # An environment that ignores its seed ended earlier this time.
        self._actions.append(action)
        return self._instance.step(action)

    def close(self) -> None:
        self._exclusive.leases.discard(self)
        if not self._exclusive.leases and self._exclusive.instance is self._instance:
            self._exclusive.instance = None
            self._instance.close()
