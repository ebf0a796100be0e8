"""The interface of every policy."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, Unpack, overload

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.policy.coding import ActionCoder, ObservationBatch, flatten_nested
from zoo.policy.columns import order_columns
from zoo.policy.trust import Trust
from zoo.risk import RiskMeasure

if TYPE_CHECKING:
    from torch import Tensor

Risk = RiskMeasure | str | None
MASK_KEY = "action_mask"
MASKED_SCORE = -1e30  # finite, so that its product with a probability of 0 is 0


class ActOptions(TypedDict, total=False):
    """The optional arguments of `Policy.act`."""

    deterministic: bool | None
    risk: Risk
    mask: ArrayLike | None


class Policy(ABC):
    """Maps observations to actions.

    `act` and `step` run one episode at a time, with the environment's own observations and actions.
    `choose` is stateless and runs a batch of N episodes, as `decode(choose(encode(observations)))`.

    A policy may have a memory: a vector of `memory_size` numbers for each episode, which starts as
    `initial_memory` and is updated with each reward by `remember`. The caller passes that vector
    from step to step without interpreting it.

    A subclass sets `encode`, and defines `choose`, `greedy`, `config`, `tensors` and
    `load_tensors`. `NeuralPolicy` provides all of these except `greedy`.

    In shapes, `action_size` is the number of components of an action, which is 1 for Discrete.
    `action_count` is the number of Discrete actions, or the sum of the counts of a MultiDiscrete.

    Args:
        observation_space: The space of one observation.
        action_space: A Discrete, a MultiDiscrete or a float Box.

    Attributes:
        memory_size: The length of the memory vector; 0 for none.
        memory_name: The name of the memory's input and output, in the registry and in ONNX.
        samples: Whether `choose` uses its generator.
        deterministic: Whether `act` takes the most likely action by default.
        encode: Converts N observations to the array [N, ...] that `choose` takes.
        decode: Converts the result of `choose` to N actions of the environment.
        trusted: Which code `origin` may name. `load_policy` sets it.
        dataset_space: A dataset's Dict or Tuple space, if `observation_space` is its flat form.
        origin: The environment or dataset, and the settings, that the policy was trained with.
        horizon: The maximum number of steps of an episode of that environment, if it is known.
        needs_mask: Whether that environment masks actions.
        rng: The generator with which `act` samples.
    """

    memory_size = 0
    memory_name: ClassVar[str] = "memory"
    samples: ClassVar[bool] = True
    deterministic = False
    encode: Callable[[Any], Array]
    trusted: Trust = True
    dataset_space: Space[object] | None = None

    def __init__(self, observation_space: Space[object], action_space: Space[object]) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.decode = ActionCoder(action_space)
        self.origin: dict[str, Any] = {}
        self.horizon: int | None = None
        self.needs_mask = False
        self.rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Start an episode, which resets the memory.

        Args:
            seed: Reseeds `rng`, so that sampled actions are reproducible. None leaves it as it is.
        """
        self._memory: Array | None = None
        self._action_count = 0
        self._reward_count = 0
        if seed is not None:
            self.rng = np.random.default_rng(seed)

    def act(
        self,
        observation: object,
        deterministic: bool | None = None,
        risk: Risk = None,
        mask: ArrayLike | None = None,
    ) -> Any:
        """Select the action for one observation.

        A policy with a memory needs `reset` before each episode and `observe` after each action.

        Args:
            observation: As the environment returns it. For a policy trained on a table, a vector
                in the order of `observation_names`, or a Series or a dict with those names.
            deterministic: Whether to take the most likely action. None uses `self.deterministic`.
            risk: For a quantile policy, a risk measure that replaces its own for this call.
            mask: [action_count] booleans that are true for the allowed actions.

        Returns:
            An action in the environment's units: a Python number for Discrete or a scalar Box, and
            else an array of shape `action_space.shape`.

        Raises:
            InputError: If an argument is invalid, or a call of `reset` or `observe` is missing.
        """
        policy = self if risk is None else self.with_risk(risk)
        encoded = self.encode_observations([observation])
        masks = self.validate_masks([observation], None if mask is None else [mask])
        if self._memory is None:
            self._memory = policy.initial_memory(1)
        if self.memory_size:
            self._count_action()
        if deterministic is None:
            deterministic = self.deterministic
        rng = None if deterministic else self.rng
        action = self.decode(policy.choose(encoded, rng, self._memory, masks))[0]
        return action if self.decode.shape else action.item()

    def observe(self, reward: float) -> None:
        """Update the memory. For a policy without one, this does nothing.

        Args:
            reward: The reward of the last action, in the environment's units.

        Raises:
            InputError: If `reward` is not finite, or the last action already has a reward.
        """
        if not self.memory_size:
            return
        if self._reward_count == self._action_count:
            raise InputError("observe(reward) was called without a preceding act()")
        if not np.isfinite(reward):
            raise InputError(f"a reward must be finite, not {reward}")
        self._reward_count += 1
        self._memory = self.remember(self.memory, np.array(reward, float).reshape(1))

    def step(self, observation: object, reward: float | None, **options: Unpack[ActOptions]) -> Any:
        """Call `reset` or `observe`, and then `act`.

        Args:
            observation: As for `act`.
            reward: The reward of the last action, or None at the start of an episode.
            **options: `deterministic`, `risk` and `mask`, as for `act`.

        Returns:
            The action, as `act` returns it.
        """
        if reward is None:
            self.reset()
        else:
            self.observe(reward)
        return self.act(observation, **options)

    def _count_action(self) -> None:
        if self._action_count > self._reward_count:
            raise InputError(
                "this policy remembers its rewards: call observe(reward) after each act(), and "
                "reset() before each episode; or use step(observation, reward)"
            )
        if self._action_count == self.horizon:
            raise InputError(
                f"episodes of this policy's environment end within {self.horizon} steps: call "
                "reset() before each episode, or use step(observation, reward)"
            )
        self._action_count += 1

    def encode_observations(self, observations: ObservationBatch) -> Array:
        """Validate and encode observations from a user.

        Args:
            observations: N observations as `act` takes them, or a table with `observation_names`.

        Returns:
            The input of `choose`, of shape [N, ...].
        """
        if self.observation_names:
            shape = self.observation_space.shape or ()
            observations = order_columns(observations, self.observation_names, shape)
        elif self.dataset_space is not None:
            observations = flatten_nested(self.dataset_space, observations)
        encoded = self.encode(observations)
        if not np.isfinite(encoded).all():
            raise InputError("an observation holds NaN or infinity")
        return encoded

    def validate_masks(self, observations: ObservationBatch, masks: object) -> Array | None:
        """Validate action masks from a user.

        Args:
            observations: N observations, whose `action_mask` is the default if masks are needed.
            masks: [N, action_count] booleans or 0 and 1; or None.

        Returns:
            [N, action_count] booleans, or None if no masks are given or needed.
        """
        if masks is None and self.needs_mask:
            if not self.observes_mask:
                raise InputError(
                    "this policy's environment masks actions, so pass each step's mask"
                )
            masks = [observation[MASK_KEY] for observation in observations]
        return None if masks is None else self.decode.validate_masks(masks, len(observations))

    @property
    def observation_names(self) -> list[str]:
        """The observation columns of the training table, in order; empty if there was none."""
        log_keys = self.origin.get("task", {}).get("log_keys") or {}
        return list(log_keys.get("observations", ()))

    @property
    def observes_mask(self) -> bool:
        """Whether each observation is a dict that contains the action mask."""
        space = self.observation_space
        return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces

    @property
    def has_memory(self) -> bool:
        return self.memory_size > 0

    @property
    def memory(self) -> Array:
        """The memory of the episode that `act` is running, of shape [1, memory_size]."""
        return self.initial_memory(1) if self._memory is None else self._memory

    def initial_memory(self, count: int) -> Array:
        """Create the memory of new episodes. Override it to start from other values than 0.

        Args:
            count: The number of episodes.

        Returns:
            Floats of shape [count, memory_size].
        """
        return np.zeros((count, self.memory_size))

    def remember[Values: (Array, Tensor)](self, memory: Values, rewards: Values) -> Values:
        """Compute the memory after one step. A policy that sets `memory_size` overrides this.

        The arguments are NumPy arrays, except in ONNX export, where they are tensors. So use only
        operations that both support, and modify neither argument.

        Args:
            memory: [N, memory_size], before the step.
            rewards: [N], in the environment's units.

        Returns:
            The next memory, of shape [N, memory_size].
        """
        return memory

    def with_risk(self, risk: Risk) -> Policy:
        """Return a policy with the same weights that acts on another risk measure.

        Args:
            risk: A measure, or a string such as "cvar:0.1". None keeps the current one.

        Returns:
            The policy for that measure.

        Raises:
            InputError: If `risk` is not None and the policy's measure is fixed, as by default.
        """
        if risk is not None:
            raise InputError("only the policies of iqn, qrdqn and iqn-static take a risk measure")
        return self

    def check_exportable(self) -> None:  # noqa: B027
        """Raise `InputError` if the policy cannot be exported to ONNX. By default it can."""

    @abstractmethod
    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        """Select actions for a batch, in NumPy.

        Args:
            encoded: [N, ...], from `encode`.
            rng: The generator to sample with, or None for the most likely actions.
            memory: [N, memory_size].
            masks: [N, action_count] booleans that are true for the allowed actions; or None.

        Returns:
            The input of `decode`, of shape [N, action_size]: indices from 0 for discrete actions,
            and for a Box, floats in which -1 and 1 stand for its bounds.
        """

    @abstractmethod
    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        """Select the most likely actions for a batch, in torch operations that ONNX supports.

        Args:
            encoded: [N, ...], from `encode`.
            memory: [N, memory_size].
            masks: [N, action_count] booleans that are true for the allowed actions; or None.

        Returns:
            [N, action_size], equal to the result of `choose` without a generator.
        """

    def choose_for_export(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        """Select actions in the ONNX graph. Override it to export other actions than `greedy`.

        Args:
            encoded: [N, ...], from `encode`.
            memory: [N, memory_size].
            masks: [N, action_count] booleans that are true for the allowed actions; or None.

        Returns:
            [N, action_size], in the units of `choose`.
        """
        return self.greedy(encoded, memory, masks)

    def probabilities(
        self, encoded: Array, memory: Array | None = None, masks: Array | None = None
    ) -> Array | None:
        """Compute the distribution from which `choose` samples Discrete actions.

        Args:
            encoded: [N, ...], from `encode`.
            memory: [N, memory_size]. It may be None for a policy without a memory.
            masks: [N, action_count] booleans that are true for the allowed actions; or None.

        Returns:
            [N, action_count] with rows that sum to 1, or None if the policy never samples.
        """
        return None

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Describe the policy for `policy.json`.

        Returns:
            JSON values, from which `type(self)(observation_space, action_space, **config)` rebuilds
            the policy without its weights.
        """

    @abstractmethod
    def tensors(self) -> dict[str, Array]:
        """Collect the learned state for `weights.safetensors`.

        Returns:
            Finite arrays of any shape, by name.
        """

    @abstractmethod
    def load_tensors(self, tensors: dict[str, Array]) -> None:
        """Restore the learned state.

        Args:
            tensors: Arrays with the names and shapes that the method `tensors` returns. Weight
                matrices may be float16.
        """


class QuantilePredictor(Policy):
    """A policy that also predicts the distribution of each action's return."""

    def quantiles(self, observation: object, levels: ArrayLike | None = None) -> Array:
        """Predict the quantiles of the return for one observation, with the current memory.

        Args:
            observation: As for `act`.
            levels: K increasing levels in [0, 1]. The default is the midpoints of `agent.levels`
                equal intervals.

        Returns:
            [action_count, K], in the units of the rewards.
        """
        return np.asarray(
            self.predict_quantiles(self.encode_observations([observation]), self.memory, levels)[0]
        )

    @abstractmethod
    def predict_quantiles(
        self, encoded: Array, memory: Array, levels: ArrayLike | None = None
    ) -> Array:
        """Predict the quantiles of the return for a batch.

        Args:
            encoded: [N, ...], from `encode`.
            memory: [N, memory_size].
            levels: K levels, as for `quantiles`.

        Returns:
            [N, action_count, K], in the units of the rewards.
        """


def midpoints(count: int) -> Array:
    """Return the midpoints of `count` equal subintervals of (0, 1)."""
    return (np.arange(count) + 0.5) / count


@overload
def apply_mask(scores: Array, masks: Array | None) -> Array: ...
@overload
def apply_mask(scores: Tensor, masks: Tensor | None) -> Tensor: ...
def apply_mask(scores: Array | Tensor, masks: Any) -> Array | Tensor:
    """Return scores or logits [N, action_count] with `MASKED_SCORE` where `masks` is false."""
    if masks is None:
        return scores
    if isinstance(scores, np.ndarray):
        return np.where(masks, scores, MASKED_SCORE)
    return scores.masked_fill(~masks, MASKED_SCORE)


def advance_memory[Values: (Array, Tensor)](memory: Values, rewards: Values) -> Values:
    """Add one step with `rewards` [N] to a memory [N, 2] of summed rewards and step counts."""
    library = np if isinstance(memory, np.ndarray) else sys.modules["torch"]
    next_memory: Values = library.stack([memory[:, 0] + rewards, memory[:, 1] + 1], 1)
    return next_memory


def softmax(preferences: Array) -> Array:
    """Return float64 probabilities over the last axis."""
    weights = np.exp(preferences - preferences.max(-1, keepdims=True), dtype=np.float64)
    return np.asarray(weights / weights.sum(-1, keepdims=True))
