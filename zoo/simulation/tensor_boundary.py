"""Reads the conventions of vector environments that take and return torch tensors."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from gymnasium.vector import AutoresetMode, VectorEnv

from zoo.arrays import Array
from zoo.simulation import step_results
from zoo.simulation.step_results import Info, RawResult

if TYPE_CHECKING:
    import torch
    from torch import Tensor

type TensorTree = Any  # a tensor, or a mapping or a tuple of such trees

# The keys of `info` that may hold the last observations of episodes. Under the first two they have
# a row for each sub-environment, and under the third only for those whose episode has ended.
FINAL_OBSERVATION_KEYS = "final_obs", "final_observation", "terminal"


def is_tensor(value: object) -> bool:
    torch_module = sys.modules.get("torch")
    return torch_module is not None and isinstance(value, torch_module.Tensor)


def map_tensors(function: Callable[..., Any], tree: TensorTree, *others: TensorTree) -> TensorTree:
    """Apply `function` to each tensor of `tree`, and to the matching leaves of `others`."""
    if isinstance(tree, Mapping):
        return {
            key: map_tensors(function, value, *(other[key] for other in others))
            for key, value in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple(map_tensors(function, *leaves) for leaves in zip(tree, *others, strict=True))
    return function(tree, *others) if is_tensor(tree) else tree


class TensorStep(NamedTuple):
    """A step of all N sub-environments.

    Attributes:
        observations: The inputs of the next actions.
        final_observations: The same, but where an episode has ended they are its last observation.
        rewards: [N].
        terminated: [N] booleans.
        truncated: [N] booleans.
        info: As the environment returned it.
    """

    observations: TensorTree
    final_observations: TensorTree
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    info: Info

    def read_info_column(self, key: str) -> Tensor:
        """Return the [N] values of `info[key]`, with 0 where the key is missing."""

        def read_column(info: Info) -> Tensor:
            if key not in info:
                return self.rewards.new_zeros(len(self.rewards))
            column: Tensor = (info[key] * info.get(f"_{key}", 1)).reshape(-1).to(self.rewards)
            return column

        final_column = read_column(self.info.get("final_info", self.info))
        return final_column.where(self.terminated | self.truncated, read_column(self.info))


class TensorBoundary:
    """Gives a vector environment a NumPy interface, whether or not it uses tensors itself.

    Attributes:
        device: The device of the environment's tensors, from the first reset on. None for NumPy.
        observations: A copy of the latest tensors, since simulators overwrite their buffers.
    """

    device: torch.device | None = None
    observations: TensorTree

    def __init__(self, vector: VectorEnv[Any, Any, Any], mode: AutoresetMode) -> None:
        self.vector = vector
        self.mode = mode

    def reset(self, seed: Any, reset_mask: Array | None = None) -> RawResult:
        keywords: dict[str, Any] = {}
        if reset_mask is not None:
            keywords["options"] = {"reset_mask": self._to_tensor(reset_mask)}
        observations, info = step_results.read_reset(self.vector.reset(seed=seed, **keywords))
        tensors: list[Tensor] = []
        map_tensors(tensors.append, observations)
        if not tensors:
            return observations, info
        self.device = tensors[0].device
        self.observations = map_tensors(lambda tensor: tensor.clone(), observations)
        return _to_arrays((observations, info))

    def step(self, actions: Array) -> RawResult:
        if self.device is None:
            return self.vector.step(actions)
        step = self.step_tensors(self._to_tensor(actions))
        info = {key: step.info[key] for key in step.info if key not in FINAL_OBSERVATION_KEYS}
        info["final_obs"] = step.final_observations
        return _to_arrays((step.observations, step.rewards, step.terminated, step.truncated, info))

    def step_tensors(self, actions: Tensor) -> TensorStep:
        """Step with [N, ...] `actions`, without reading a tensor's values or detaching it."""
        result = self.vector.step(actions.to(self.device))
        step_results.check_result("step", result, 5)
        observations = map_tensors(lambda tensor: tensor.clone(), result[0])
        rewards = self._read_column("the rewards", result[1])
        terminated = self._read_column("terminated", result[2]).bool()
        truncated = self._read_column("truncated", result[3]).bool()
        final_observations = observations
        if self.mode is AutoresetMode.SAME_STEP:
            done = terminated | truncated
            final_observations = self._read_final_observations(observations, result[4], done)
        self.observations = observations
        return TensorStep(
            observations, final_observations, rewards, terminated, truncated, result[4]
        )

    def _read_column(self, label: str, values: Any) -> Tensor:
        size = self.vector.num_envs
        if not is_tensor(values) or values.numel() != size:
            raise step_results.InterfaceError(
                f"its observations are tensors, so step must return {label} as a tensor of "
                f"shape ({size},)"
            )
        column: Tensor = values.reshape(size).clone()
        return column

    def _read_final_observations(
        self, observations: TensorTree, info: Info, done: Tensor
    ) -> TensorTree:
        """Insert the last observations where `done`. Without any, use those before the step."""
        key = next((key for key in FINAL_OBSERVATION_KEYS if info.get(key) is not None), None)

        def insert_rows(current: Tensor, final: Tensor) -> Tensor:
            if not len(final):
                return current
            if key == "terminal":
                final = final[(done.cumsum(0) - 1).clamp(0, len(final) - 1)]
            return final.where(done.reshape(-1, *[1] * (current.ndim - 1)), current)

        return map_tensors(insert_rows, observations, info[key] if key else self.observations)

    def _to_tensor(self, values: Array) -> Any:
        if self.device is None:
            return values
        return sys.modules["torch"].tensor(values, device=self.device)


def _to_arrays(result: RawResult) -> RawResult:
    arrays: RawResult = map_tensors(lambda tensor: tensor.numpy(force=True), result)
    return arrays
