"""The interface of a batch of sub-environments, and its implementation on Gymnasium instances."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError, TrainingError
from zoo.simulation import random_streams, step_results
from zoo.simulation.instances import EnvInstance, InstanceLease
from zoo.simulation.introspection import Env
from zoo.simulation.noise import ActionNoise
from zoo.simulation.step_results import Info, InterfaceError, RawResult
from zoo.simulation.task import Task

UNSTABLE_MESSAGE = "became unstable, and MuJoCo reset it"

type Batch = Array | Sequence[object]  # one entry for each sub-environment


def get_instability_counts(envs: Sequence[Env]) -> list[Array]:
    """Return a live view of each MuJoCo environment's counts of instabilities, or [] for others."""
    if not all(
        "MujocoEnv" in (cls.__name__ for cls in type(env.unwrapped).__mro__) for env in envs
    ):
        return []
    from zoo.simulation.mujoco_warnings import INSTABILITY_WARNINGS

    return [env.unwrapped.data.warning.number[INSTABILITY_WARNINGS] for env in envs]  # type: ignore[attr-defined]


class TooManyInstancesError(InputError):
    """The environment cannot be opened as many times as was requested."""


class TimeStep(NamedTuple):
    """The result of a step or a reset of N sub-environments. An unreported field is None."""

    observations: Any  # an array or a list of length N
    rewards: Array  # [N], like the next four fields
    terminated: Array
    truncated: Array
    costs: Array | None = None  # Without `task.has_costs`, it is set only if a cost is nonzero.
    failed: Array | None = None  # by `task.failure_rule`, at this step or an earlier one
    masks: Array | None = None  # [N, A], true for the actions that are allowed next


def select_rows(rows: Array, *batches: Batch | None) -> list[Any]:
    """Index each of `batches` by `rows`, which holds indices or booleans. None stays None."""
    indices = rows.nonzero()[0] if rows.dtype == bool else rows
    selections: list[Batch | None] = []
    for batch in batches:
        if batch is None:
            selections.append(None)
        elif isinstance(batch, np.ndarray):
            selections.append(batch[indices])
        else:
            selections.append([batch[index] for index in indices.tolist()])
    return selections


class Simulator(ABC):
    """`size` sub-environments, each of which runs one episode at a time. None resets automatically.

    An episode is determined by its seed and its actions, whatever its index and the other
    sub-environments do; only `VectorSimulator` guarantees less. The first simulator of a task
    runs `check_env`.
    """

    in_lockstep = False  # whether `step` also advances the sub-environments outside `env_indices`

    def __init__(self, task: Task, size: int) -> None:
        self.task = task
        self._failure_rule = task.failure_rule
        self._has_costs = task.has_costs
        self.size = size
        self.elapsed = np.zeros(size, np.int64)  # the number of steps of each current episode
        self.max_steps: int | None = None  # truncates episodes, in addition to `task.time_limit`
        self.noise: ActionNoise | None = None
        if task.action_noise is not None:
            self.noise = ActionNoise(task.action_space, task.action_noise, size)
        self._time_limit = np.array(task.time_limit or np.iinfo(np.int64).max)
        self._failed = np.zeros(size, bool)
        self._returns = np.zeros(size)

    def reset(self, env_indices: Array, seeds: Array) -> TimeStep:
        """Start new episodes.

        Args:
            env_indices: [N] indices of sub-environments, in increasing order.
            seeds: [N] seeds of their episodes.

        Returns:
            The N first observations and masks, with zero rewards and costs.
        """
        self.elapsed[env_indices] = 0
        if self.noise:
            self.noise.start_episodes(env_indices, seeds)
        try:
            observations, masks = self._reset(env_indices, seeds)
        except InterfaceError as error:
            raise error.with_prefix(self.task.name) from None
        zeros = np.zeros(len(env_indices))
        all_false = np.zeros(len(env_indices), bool)
        failed = None
        if self._failure_rule:
            self._failed[env_indices] = False
            self._returns[env_indices] = 0
            failed = all_false
        costs = zeros if self._has_costs else None
        return TimeStep(observations, zeros, all_false, all_false, costs, failed, masks)

    def step(self, env_indices: Array, actions: Array) -> TimeStep:
        """Advance running episodes by one step.

        Args:
            env_indices: [N] indices of sub-environments, in increasing order.
            actions: [N, ...] actions in `task.action_space`, before action noise.

        Returns:
            The N results, in the order of `env_indices`.
        """
        self.elapsed[self._get_rows(env_indices)] += 1
        if self.noise:
            actions = self.noise.perturb_actions(env_indices, self.elapsed[env_indices], actions)
        try:
            step = self._step(env_indices, actions)
        except InterfaceError as error:
            raise error.with_prefix(self.task.name) from None
        if not (self._has_costs or step.costs is None or np.count_nonzero(step.costs)):
            step = step._replace(costs=None)
        if self.max_steps:
            is_at_max_steps = self.elapsed[env_indices] >= self.max_steps
            step = step._replace(truncated=step.truncated | is_at_max_steps)
        if not self._failure_rule:
            return step
        return TimeStep(*step[:5], self._update_failures(env_indices, step), step.masks)

    def check_finite(self, label: str, values: Array, env_indices: Array) -> None:
        """Raise a `TrainingError` that names `label` if the [N, ...] `values` are not finite."""
        if np.count_nonzero(np.isfinite(values)) < values.size:  # This is faster than `all`.
            is_invalid = ~np.isfinite(values).reshape(len(env_indices), -1).all(1)
            raise self.build_error(f"gave a NaN or infinite {label}", env_indices[is_invalid][0])

    def build_error(self, problem: str, env_index: int) -> TrainingError:
        """Build an error that names the task, `problem` and the sub-environment's current step."""
        return TrainingError(
            f"{self.task.name} {problem} at step {self.elapsed[env_index]} of an episode"
        )

    def close(self) -> None:  # noqa: B027
        """Release the environments' resources. A second call does nothing."""

    def _get_rows(self, env_indices: Array) -> Array | slice:
        """Return `env_indices`, or a slice if they cover the batch, which indexes much faster."""
        return slice(None) if len(env_indices) == self.size else env_indices

    def _is_at_time_limit(self, env_indices: Array) -> Array:
        return self.elapsed[self._get_rows(env_indices)] >= self._time_limit

    def _update_failures(self, env_indices: Array, step: TimeStep) -> Array:
        """Return whether each episode has failed. `step.failed` holds `info[rule.key]`."""
        rule = self._failure_rule
        assert rule is not None
        flags = step.failed if step.costs is None or rule.key else step.costs > 0
        self._returns[env_indices] += step.rewards
        failed = rule.update_failed(
            self._failed[env_indices],
            np.zeros_like(step.terminated) if flags is None else flags,
            self._returns[env_indices],
            step.terminated,
            step.terminated | step.truncated,
        )
        self._failed[env_indices] = failed
        return failed

    @abstractmethod
    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Batch, Array | None]:
        """Reset the sub-environments, and return their first observations and masks."""

    @abstractmethod
    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        """Step the sub-environments. `failed` holds the failure rule's key of `info`, if any."""


class GymnasiumSimulator(Simulator):
    """Steps one Gymnasium environment for each sub-environment, in this process."""

    def __init__(self, task: Task, size: int) -> None:
        super().__init__(task, size)
        self._capabilities = task.capabilities
        self._preserved_generators = random_streams.PreservedGenerators(
            self._capabilities.global_generators
        )
        self._action_counts = step_results.get_action_counts(task.action_space)
        self._has_scalar_actions = not task.action_space.shape
        self._instances, exit_stack = _open_instances(task, size)
        self._step_functions = [instance.step for instance in self._instances]
        self._finalizer = weakref.finalize(self, exit_stack.close)
        self.envs = [instance.env for instance in self._instances]
        self._mujoco_warning_counts = get_instability_counts(self.envs)

    def _reset(self, env_indices: Array, seeds: Array) -> tuple[Batch, Array | None]:
        with self._preserved_generators:
            results = [
                self._instances[env_index].reset(seed)
                for env_index, seed in zip(env_indices.tolist(), seeds.tolist(), strict=True)
            ]
        observations = [result[0] for result in results]
        infos = [result[1] for result in results]
        terminated = np.zeros(len(env_indices), bool)
        masks = self._read_masks(env_indices, observations, infos, terminated)
        return self._reshape_observations(observations), masks

    def _step(self, env_indices: Array, actions: Array) -> TimeStep:
        is_scalar = self._has_scalar_actions and actions.ndim == 1
        env_actions = actions.tolist() if is_scalar else actions
        step_functions = self._step_functions
        with self._preserved_generators:
            results = [
                step_functions[env_index](action)
                for env_index, action in zip(env_indices.tolist(), env_actions, strict=True)
            ]
        if self._mujoco_warning_counts:
            for env_index in env_indices.tolist():
                if any(self._mujoco_warning_counts[env_index].tolist()):
                    raise self.build_error(UNSTABLE_MESSAGE, env_index)
        try:
            return self._stack_results(env_indices, results)
        except TypeError, ValueError:  # `read_step` converts the results or names the cause.
            return self._stack_results(env_indices, list(map(step_results.read_step, results)))

    def _stack_results(self, env_indices: Array, results: Sequence[RawResult]) -> TimeStep:
        observations, raw_rewards, raw_terminated, raw_truncated, infos = zip(*results, strict=True)
        rewards = np.array(raw_rewards, float)
        terminated = np.array(raw_terminated, bool)
        truncated = np.array(raw_truncated, bool)
        if rewards.ndim + terminated.ndim + truncated.ndim > 3:
            raise ValueError("step returned an array as its reward, terminated or truncated")
        costs = np.zeros(len(env_indices))
        if any(infos) and any("cost" in info for info in infos):
            costs = _read_info_column(infos, "cost")
            self.check_finite("cost", costs, env_indices)
        rule = self._failure_rule
        flags = _read_info_column(infos, rule.key) != 0 if rule and rule.key else None
        masks = self._read_masks(env_indices, observations, infos, terminated, truncated)
        return TimeStep(
            self._reshape_observations(observations),
            rewards,
            terminated,
            truncated,
            costs,
            flags,
            masks,
        )

    def _reshape_observations(self, observations: Sequence[object]) -> Sequence[object]:
        if not self._capabilities.needs_reshaping:
            return observations
        space = self.task.observation_space
        return [step_results.conform_to_space(space, observation) for observation in observations]

    def _read_masks(
        self,
        env_indices: Array,
        observations: Sequence[object],
        infos: Sequence[Info],
        terminated: Array,
        truncated: Array | None = None,
    ) -> Array | None:
        """Return [N, A] masks. An episode that has ended needs none, and then allows everything."""
        source = self._capabilities.mask_source
        if source is None:
            return None
        rows = zip(env_indices.tolist(), observations, infos, terminated.tolist(), strict=True)
        raw_masks = [
            None if done else step_results.read_mask(source, self.envs[index], observation, info)
            for index, observation, info, done in rows
        ]
        return step_results.validate_masks(raw_masks, self._action_counts, truncated)

    def close(self) -> None:
        self._finalizer()


def _read_info_column(infos: Sequence[Info], key: str) -> Array:
    """Return `info[key]` of each of `infos` as a float, with 0 where the key is missing."""
    values = [info.get(key, 0) for info in infos]
    with suppress(ValueError):  # Values of different shapes take the slow path below.
        column = np.array(values)
        if column.ndim == 1 and column.dtype.kind in step_results.NUMERIC_DTYPE_KINDS:
            return column.astype(float)
    return np.array([step_results.read_info_number(key, value) for value in values])


def _open_instances(task: Task, size: int) -> tuple[list[EnvInstance | InstanceLease], ExitStack]:
    """Return `size` instances and a stack that closes them. After an error, none stays open."""
    is_single_instance = task.is_single_instance or task.is_exclusive
    if is_single_instance and size > 1:
        raise TooManyInstancesError(f"{task.name} can run only one instance; set data.num_envs=1")
    instance_class = InstanceLease if is_single_instance else EnvInstance
    instances: list[EnvInstance | InstanceLease] = []
    with ExitStack() as exit_stack:
        for _ in range(size):
            try:
                instances.append(instance_class(task, task.capabilities.global_generators))
            except Exception as error:
                if not instances:
                    raise
                raise TooManyInstancesError(
                    f"only {len(instances)} instances of {task.name} could be opened ({error}); "
                    "lower data.num_envs"
                ) from error
            exit_stack.callback(instances[-1].close)
        return instances, exit_stack.pop_all()
