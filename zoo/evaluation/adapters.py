"""A common interface to every kind of policy, which selects actions for a batch of episodes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space, spaces

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError
from zoo.evaluation.tabulated import TabulatedPolicy
from zoo.policy.base import Policy
from zoo.simulation import code_analysis
from zoo.simulation.factory import TableSimulator
from zoo.simulation.simulator import select_rows

PolicyLike = Any  # a `Policy`, a function of one observation, or an object with `predict`
type Observations = Array | Sequence[Any]  # one entry for each running episode


class EpisodeBatch(NamedTuple):
    """N running episodes, before their next action."""

    env_indices: Array  # [N], the sub-environment of each episode
    observations: Observations
    masks: Array | None  # [N, A], true for the allowed actions
    memory: Array  # [N, M], the policy's

    def select(self, rows: Array) -> EpisodeBatch:
        """Return the episodes at `rows`, which holds indices or booleans."""
        return EpisodeBatch(*select_rows(rows, *self))


class FiniteChecker(Protocol):
    """The part of `Simulator` that an adapter requires of an environment without a table."""

    def check_finite(self, name: str, values: Array, env_indices: Array, /) -> None: ...


class PolicyAdapter(ABC):
    """Selects actions for N running episodes, whose memory [N, M] the caller carries."""

    is_batched = True  # if false, N must be 1
    deterministic = False

    def start_episodes(self, episode_count: int) -> Array:
        """Return the initial memory [episode_count, M]."""
        return np.zeros((episode_count, 0))

    @abstractmethod
    def select_actions(self, simulator: FiniteChecker, batch: EpisodeBatch) -> Array:
        """Return an action, in the environment's action space, for each episode of `batch`."""

    def update_memory(self, memory: Array, rewards: Array) -> Array:
        """Return the memory [N, M] after a step with `rewards` [N]."""
        return memory


class StoredPolicyAdapter(PolicyAdapter):
    """Adapts a `Policy`. With a transition `table`, its action probabilities are cached."""

    def __init__(
        self,
        policy: Policy,
        table: Table | None,
        deterministic: bool | None,
        rng: np.random.Generator,
    ) -> None:
        self.policy = policy
        self.deterministic = is_greedy(policy, deterministic)
        self._rng = None if self.deterministic else rng
        self._tabulated = (
            TabulatedPolicy.from_policy(policy, table, self.deterministic) if table else None
        )

    def start_episodes(self, episode_count: int) -> Array:
        return self.policy.initial_memory(episode_count)

    def select_actions(self, simulator: FiniteChecker, batch: EpisodeBatch) -> Array:
        env_indices, observations, masks, memory = batch
        if self._tabulated and isinstance(simulator, TableSimulator):
            return self._tabulated.sample_actions(simulator.states[env_indices], memory, self._rng)
        encoded = self.policy.encode(observations)
        simulator.check_finite("observation", encoded, env_indices)
        return self.policy.decode(self.policy.choose(encoded, self._rng, memory, masks))

    def update_memory(self, memory: Array, rewards: Array) -> Array:
        return np.asarray(self.policy.remember(memory, rewards))


def is_greedy(policy: Policy, deterministic: bool | None) -> bool:
    """Return whether `policy` takes its most likely action. None selects its own default."""
    return not policy.samples or (policy.deterministic if deterministic is None else deterministic)


class _UserPolicyAdapter(PolicyAdapter):
    """Adapts a user's object, and calls its `reset()` and `observe(reward)` if it has them."""

    def __init__(self, policy: PolicyLike, action_space: Space[Any]) -> None:
        self._policy = policy
        self._action_space = action_space
        self._discrete_range = range(0)
        if isinstance(action_space, spaces.Discrete):
            self._discrete_range = range(action_space.start, action_space.start + action_space.n)
        self._reset_hook = getattr(policy, "reset", None)
        self._observe_hook = getattr(policy, "observe", None)
        self._has_hooks = bool(self._reset_hook or self._observe_hook)

    def start_episodes(self, episode_count: int) -> Array:
        if self._reset_hook:
            self._reset_hook()
        return super().start_episodes(episode_count)

    def update_memory(self, memory: Array, rewards: Array) -> Array:
        if self._observe_hook:
            self._observe_hook(float(rewards[0]))
        return memory

    def _validate_actions(self, actions: Any, batch_size: int) -> Array:
        """Return `actions` in the shape of the action space, which fast simulators do not check."""
        space = self._action_space
        if (
            batch_size == 1
            and type(actions) is list
            and type(actions[0]) is int
            and actions[0] in self._discrete_range
        ):
            return np.array(actions)
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
            return np.array(actions)
        try:
            batch = np.reshape(actions, (batch_size, *(space.shape or ())))
        except ValueError:
            batch = np.full(batch_size, None)
        if batch.dtype.kind not in "biuf":
            is_valid = np.zeros(batch_size, bool)
        elif isinstance(space, spaces.Box):
            is_valid = np.isfinite(batch)
        else:
            size = space.n if isinstance(space, spaces.Discrete) else space.nvec
            is_valid = (batch >= space.start) & (batch < space.start + size) & (batch % 1 == 0)
        if not is_valid.all():
            index = is_valid.reshape(batch_size, -1).all(1).argmin()
            invalid_action = list(actions)[index] if np.iterable(actions) else actions
            raise InputError(
                f"{code_analysis.get_import_path(self._policy)} chose the action "
                f"{invalid_action!s:.60}, which is not in {space}"
            )
        return batch.astype(space.dtype)


class FunctionAdapter(_UserPolicyAdapter):
    """Adapts a callable. One that may keep state runs one episode at a time."""

    def __init__(self, function: Callable[..., object], action_space: Space[Any]) -> None:
        super().__init__(function, action_space)
        self._accepts_batches = getattr(function, "batched", False) is True
        self._accepts_mask = "mask" in _get_parameter_names(function)
        self.is_batched = not self._has_hooks and (
            self._accepts_batches or code_analysis.is_stateless(function)
        )

    def select_actions(self, simulator: FiniteChecker, batch: EpisodeBatch) -> Array:
        function = self._policy
        observations = batch.observations
        masks = batch.masks if self._accepts_mask else None
        if self._accepts_batches:
            inputs = np.asarray(observations)
            actions = function(inputs) if masks is None else function(inputs, mask=masks)
            return self._validate_actions(actions, len(batch.env_indices))
        if isinstance(observations, np.ndarray) and observations.ndim == 1:
            observations = observations.tolist()
        if masks is None:
            actions = list(map(function, observations))
        else:
            actions = [
                function(observation, mask=mask)
                for observation, mask in zip(observations, masks, strict=True)
            ]
        return self._validate_actions(actions, len(batch.env_indices))


class PredictAdapter(_UserPolicyAdapter):
    """Calls a model's `predict` as Stable-Baselines3 does, with the keywords that it accepts."""

    def __init__(
        self, model: PolicyLike, action_space: Space[Any], deterministic: bool | None
    ) -> None:
        super().__init__(model, action_space)
        self._parameter_names = _get_parameter_names(model.predict)
        self.deterministic = "deterministic" in self._parameter_names and deterministic is not False
        is_sb3_model = any(
            base.__module__.startswith("stable_baselines3.") for base in type(model).__mro__
        )
        is_recurrent = hasattr(getattr(model, "policy", model), "lstm_actor")
        self.is_batched = is_sb3_model and not (is_recurrent or self._has_hooks)
        # A model that was trained inside VecNormalize acts on normalized observations.
        self._normalizer = getattr(model, "get_vec_normalize_env", lambda: None)()

    def start_episodes(self, episode_count: int) -> Array:
        self._model_state = None
        self._episode_starts = np.ones(episode_count, bool)
        return super().start_episodes(episode_count)

    def select_actions(self, simulator: FiniteChecker, batch: EpisodeBatch) -> Array:
        env_indices, observations, masks, _ = batch
        batch_size = len(env_indices)
        inputs = _stack_observations(observations) if self.is_batched else observations[0]
        if self._normalizer is not None:
            inputs = self._normalizer.normalize_obs(inputs)
        keywords = {
            "deterministic": self.deterministic,
            "state": self._model_state,
            "episode_start": self._episode_starts[:batch_size],
        }
        if masks is not None:
            keywords["action_masks"] = keywords["mask"] = masks if self.is_batched else masks[0]
        keywords = {key: value for key, value in keywords.items() if key in self._parameter_names}
        prediction = self._policy.predict(inputs, **keywords)
        self._episode_starts = np.zeros(batch_size, bool)
        # A pair is (action, state), unless it can only be an action with two components.
        if (
            isinstance(prediction, tuple)
            and len(prediction) == 2
            and ("state" in keywords or prediction[1] is None or self._action_space.shape != (2,))
        ):
            prediction, self._model_state = prediction
        return self._validate_actions(prediction if self.is_batched else [prediction], batch_size)


def _stack_observations(observations: Observations) -> Array | dict[str, Array]:
    if isinstance(observations[0], dict):
        return {
            key: np.array([observation[key] for observation in observations])
            for key in observations[0]
        }
    return np.asarray(observations)


def _get_parameter_names(function: Callable[..., object]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # some built-in functions have no signature
        return set()


def build_adapter(
    policy: PolicyLike,
    action_space: Space[Any],
    table: Table | None,
    deterministic: bool | None,
    rng: np.random.Generator,
) -> PolicyAdapter:
    """Return the adapter for `policy` on an environment with `action_space` and `table`."""
    if isinstance(policy, PolicyAdapter):
        return policy
    if isinstance(policy, Policy):
        return StoredPolicyAdapter(policy, table, deterministic, rng)
    if hasattr(policy, "predict"):
        return PredictAdapter(policy, action_space, deterministic)
    return FunctionAdapter(policy, action_space)
