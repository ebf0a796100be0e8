"""Running a policy that was trained on a dataset in the environment that produced the dataset."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.policy.base import Policy
from zoo.policy.coding import ObservationBatch, is_image, to_vectors
from zoo.policy.spaces import list_leaves
from zoo.simulation.source import DataSource

if TYPE_CHECKING:
    from torch import Tensor


def adapt_policy[PolicyLike](policy: PolicyLike, task: DataSource) -> PolicyLike | AdaptedPolicy:
    """Adapt a policy that was trained on a dataset to the spaces of an environment.

    A dataset has flattened observations, and only the actions that were taken. So the policy is
    compatible if the observations have the same size and the environment accepts all its actions.

    Args:
        policy: Anything that can be evaluated.
        task: The environment or the dataset to evaluate it on.

    Returns:
        An adapter, or `policy` itself if it needs none.
    """
    if not isinstance(policy, Policy) or "log_keys" not in policy.origin.get("task", {}):
        return policy
    if task.is_dataset or isinstance(policy, AdaptedPolicy):
        return policy
    check_compatible_spaces(policy, task)
    policy_space, env_space = policy.observation_space, task.observation_space
    has_same_observations = policy_space == env_space or (
        isinstance(env_space, spaces.Box) and policy_space.shape == env_space.shape
    )
    if has_same_observations and policy.action_space == task.action_space:
        return policy
    return AdaptedPolicy(policy, task)


def check_compatible_spaces(source: Policy | DataSource, task: DataSource) -> None:
    """Raise `InputError` unless `task` is compatible with `source`, a dataset or its policy."""
    if not _accepts_observations(source.observation_space, task.observation_space):
        raise InputError(
            f"the log's observations are in {source.observation_space}, but {task.name} has "
            f"{task.observation_space}"
        )
    if not _is_subset(source.action_space, task.action_space):
        raise InputError(
            f"the log's actions are in {source.action_space}, but {task.name} takes "
            f"{task.action_space}"
        )


def _accepts_observations(policy_space: Space[object], env_space: Space[object]) -> bool:
    if isinstance(policy_space, spaces.Discrete):
        return isinstance(env_space, spaces.Discrete) and _is_subset(env_space, policy_space)
    if len(policy_space.shape or ()) != 1:
        has_same_shape = policy_space.shape == env_space.shape
        return has_same_shape and is_image(policy_space) == is_image(env_space)
    flat_size = sum(int(np.prod(leaf.shape or ())) for _, leaf in list_leaves(env_space))
    return policy_space.shape == (flat_size,)


def _is_subset(inner: Space[object], outer: Space[object]) -> bool:
    if isinstance(outer, spaces.Discrete) and not isinstance(inner, spaces.Discrete):
        return False
    if not isinstance(outer, spaces.Discrete | spaces.Box):
        return False
    inner_low, inner_high = _get_bounds(inner)
    outer_low, outer_high = _get_bounds(outer)
    if len(inner_low) != len(outer_low):
        return False
    return bool((inner_low >= outer_low).all() and (inner_high <= outer_high).all())


def _get_bounds(space: Any) -> Array:
    """Return [2, size] bounds: exact for Discrete, and for a Box in float32, as datasets are."""
    if isinstance(space, spaces.Discrete):
        return np.array([[space.start], [space.start + space.n - 1]])
    bounds = np.array([space.low, space.high], float)
    return np.array(np.clip(bounds, -1e30, 1e30), np.float32).reshape(2, -1)


class AdaptedPolicy(Policy):
    """Gives `policy` the spaces of `task` for evaluation. Only `policy` is stored or exported."""

    def __init__(self, policy: Policy, task: DataSource) -> None:
        super().__init__(task.observation_space, task.action_space)
        self.policy = policy
        self.origin = policy.origin
        self.horizon = policy.horizon
        self.memory_size = policy.memory_size
        self.deterministic = policy.deterministic
        self.samples = policy.samples  # type: ignore[misc]
        self.trusted = policy.trusted
        self.encode = self._encode_observations
        self._action_slice = slice(None)  # the policy's actions among those of the environment
        if self.decode.counts:
            start = int(policy.decode.first[0] - self.decode.first[0])
            self._action_slice = slice(start, start + policy.decode.counts[0])

    @property
    def observation_names(self) -> list[str]:
        return []

    def _encode_observations(self, observations: ObservationBatch) -> Array:
        if len(self.policy.observation_space.shape or ()) == 1:
            space = self.observation_space
            if isinstance(space, spaces.Dict | spaces.Tuple):
                # The dataset may have the same keys in another order than the environment.
                space = self.policy.dataset_space or space
            observations = to_vectors(space, observations)
        return self.policy.encode(observations)

    def _slice_masks(self, masks: Array | None) -> Array | None:
        if masks is None:
            return None
        if not masks[:, self._action_slice].any(1).all():
            raise InputError(
                "the environment allows only actions that the policy's log never showed"
            )
        return masks[:, self._action_slice]

    def initial_memory(self, count: int) -> Array:
        return self.policy.initial_memory(count)

    def remember[Values: (Array, Tensor)](self, memory: Values, rewards: Values) -> Values:
        return self.policy.remember(memory, rewards)

    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        outputs = self.policy.choose(encoded, rng, memory, self._slice_masks(masks))
        return self.decode.invert_actions(self.policy.decode(outputs))

    def probabilities(
        self, encoded: Array, memory: Array | None = None, masks: Array | None = None
    ) -> Array | None:
        probabilities = self.policy.probabilities(encoded, memory, self._slice_masks(masks))
        if probabilities is None or not self.decode.counts:
            return None
        padding = (self._action_slice.start, self.decode.counts[0] - self._action_slice.stop)
        return np.pad(probabilities, [(0, 0), padding])

    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        raise TypeError("export the policy itself, not its adapter for an environment")

    def config(self) -> dict[str, Any]:
        return self.policy.config()

    def tensors(self) -> dict[str, Array]:
        return self.policy.tensors()

    def load_tensors(self, tensors: dict[str, Array]) -> None:
        self.policy.load_tensors(tensors)
