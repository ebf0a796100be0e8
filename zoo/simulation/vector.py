"""Gives a Gymnasium vector environment the same interface in each of its autoreset modes."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from zoo.arrays import Array
from zoo.internals.environments import transform_infos
from zoo.simulation import step_results
from zoo.simulation.step_results import MASK_KEY, Info, InterfaceError
from zoo.simulation.tensor_boundary import TensorBoundary

type Observations = Array | list[Any]  # a list for a Dict or Tuple space

NEXT_STEP = AutoresetMode.NEXT_STEP
SAME_STEP = AutoresetMode.SAME_STEP
DISABLED = AutoresetMode.DISABLED


class VectorStep(NamedTuple):
    """A step of all N sub-environments. Where an episode has ended, it holds that final step."""

    observations: Observations
    rewards: Array  # [N], like the next two fields
    terminated: Array
    truncated: Array
    masks: Array | None  # [N, A]
    infos: Sequence[tuple[Info, Array]]  # each with [N] booleans that say where it applies

    def read_info_column(self, key: str) -> Array:
        """Return the [N] values of `info[key]`, with 0 where the key is missing."""
        column = np.zeros(len(self.rewards))
        for info, is_applicable in self.infos:
            if key in info:
                has_key = is_applicable & info.get(f"_{key}", True)
                raw_values = np.where(np.equal(info[key], None), 0, info[key])  # type: ignore[call-overload]
                values = _read_column(f"info[{key!r}]", raw_values, len(column), float)
                column[has_key] = values[has_key]
        return column


class VectorAdapter(gymnasium.Env[object, Any]):
    """Presents a vector environment as its first sub-environment, through `reset` and `step`.

    `step_all` and `start_episodes` operate on all sub-environments. `observations` and `masks` are
    the inputs of the next actions. In next-step mode, the next step only resets the
    sub-environments that are `done`, and returns their first observations.
    """

    def __init__(self, vector: VectorEnv[object, object, object]) -> None:
        self.vector = vector
        self.mode = _get_autoreset_mode(vector.metadata)
        self.boundary = TensorBoundary(vector, self.mode)
        for name in "num_envs", "single_observation_space", "single_action_space":
            if not hasattr(vector, name):
                raise InterfaceError(f"the vector environment has no {name}; set it")
        self.size = int(vector.num_envs)
        self.render_mode = vector.render_mode
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        inner_env = vector.unwrapped
        self.built_in_vector = (
            inner_env if isinstance(inner_env, SyncVectorEnv | AsyncVectorEnv) else None
        )
        # These two can reset one sub-environment with a seed, which a wrapper may not forward.
        self.can_seed_sub_envs = type(vector) in (SyncVectorEnv, AsyncVectorEnv)
        if self.mode is NEXT_STEP and not getattr(self.built_in_vector, "shared_memory", True):
            raise InterfaceError(
                "without shared memory, AsyncVectorEnv resets a sub-environment again in the step "
                "after a reset; pass shared_memory=True or another autoreset_mode"
            )
        self.numeric_info_keys = {"cost"}
        self.are_sub_envs_identical = True  # in every result of `reset` and `step` so far
        self._action_counts = step_results.get_action_counts(self.action_space)
        self._has_nested_space = isinstance(self.observation_space, spaces.Dict | spaces.Tuple)
        self._all_envs = np.ones(self.size, bool)
        self.done = np.zeros(self.size, bool)

    @property
    def has_delayed_reset(self) -> bool:
        """Whether a sub-environment starts its next episode only in a step of all the others."""
        return self.mode is NEXT_STEP and not self.can_seed_sub_envs

    @property
    def time_limit(self) -> int | None:
        spec = self.vector.spec
        return spec.kwargs.get("max_episode_steps", spec.max_episode_steps) if spec else None

    def get_sub_env_values(self, name: str) -> Sequence[object] | None:
        """Return each sub-environment's attribute or method result, or None if one lacks `name`."""
        if self.built_in_vector and all(self.built_in_vector.call("has_wrapper_attr", name)):
            return self.built_in_vector.call(name)
        return None

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[object, dict[str, object]]:
        super().reset(seed=seed)
        # Gymnasium counts up from a single seed, so runs with nearby seeds would share episodes.
        sub_env_seeds = np.random.SeedSequence(seed).generate_state(self.size).tolist()
        result = self.boundary.reset(sub_env_seeds if self.built_in_vector else seed)
        batch, info = step_results.read_reset(result)
        self.observations = self._split_observations(batch)
        self.done = np.zeros(self.size, bool)
        self._mask_source = self._detect_mask_source(info)
        self.masks = self._read_masks(self.observations, info, self._all_envs)
        self._compare_sub_envs(self.observations)
        return self.observations[0], self._extract_first_info(info, self.masks)

    def step(self, action: Any) -> tuple[object, float, bool, bool, dict[str, object]]:
        actions = self.get_idle_actions()
        actions[slice(None) if self.are_sub_envs_identical else 0] = action
        observations, rewards, terminated, truncated, masks, infos = self.step_all(actions)
        self._compare_sub_envs(observations, rewards, terminated, truncated)
        info = next(info for info, is_applicable in infos if is_applicable[0])
        first_info = self._extract_first_info(info, masks)
        return observations[0], rewards[0], terminated[0], truncated[0], first_info

    def get_idle_actions(self) -> Array:
        """Return [N, ...] allowed actions, for sub-environments whose episodes are discarded."""
        space: Any = self.action_space
        self._reset_done_envs()
        actions = np.clip(0, space.low, space.high) if isinstance(space, spaces.Box) else 0
        if self.masks is not None:
            components = np.split(self.masks, np.cumsum(self._action_counts[:-1]), axis=1)
            first_allowed = [component.argmax(1) for component in components]
            actions = np.stack(first_allowed, 1).reshape(-1, *space.shape)
        return np.full((self.size, *space.shape), actions + getattr(space, "start", 0), space.dtype)

    def step_all(self, actions: Array) -> VectorStep:
        """Step every sub-environment with [N, ...] `actions`."""
        with self._coerce_info_to_floats():
            result = self.boundary.step(actions)
        step_results.check_result("step", result, 5)
        observations = self._split_observations(result[0])
        rewards = _read_column("the rewards", result[1], self.size, float)
        terminated = _read_column("terminated", result[2], self.size, bool)
        truncated = _read_column("truncated", result[3], self.size, bool)
        info = result[4]
        done = terminated | truncated
        if self.mode is NEXT_STEP and self.vector is self.vector.unwrapped:
            self._check_delayed_resets(rewards, done)
        has_autoreset = self.mode is SAME_STEP and done.any()
        self.observations = observations
        self.done = done
        needs_mask = self._all_envs if has_autoreset else ~terminated
        masks = self._read_masks(observations, info, needs_mask, done)
        self.masks = masks
        infos = [(info, self._all_envs)]
        if has_autoreset:
            observations = self._insert_final_observations(observations, info)
            infos = [(info, ~done), (info.get("final_info", info), done)]
            if masks is not None:
                has_final_mask = truncated & ~terminated & (self._mask_source != "method")
                final_info = info.get("final_info", {})
                final_masks = self._read_masks(observations, final_info, has_final_mask, done)
                assert final_masks is not None
                masks = np.where(done[:, None], final_masks, masks)
        return VectorStep(observations, rewards, terminated, truncated, masks, infos)

    def start_episodes(self, env_indices: Array, seeds: Array) -> None:
        """Reset the sub-environments in `env_indices`, unless they reset automatically."""
        if self.can_seed_sub_envs:
            seed_by_index = dict(zip(env_indices.tolist(), seeds.tolist(), strict=True))
            reset_mask = np.isin(np.arange(self.size), env_indices)
            self._reset_envs(reset_mask, [seed_by_index.get(index) for index in range(self.size)])
        else:
            self._reset_done_envs()

    def _reset_done_envs(self) -> None:
        if self.mode is DISABLED and self.done.any():
            self._reset_envs(self.done, None)

    def _reset_envs(self, reset_mask: Array, seeds: Any) -> None:
        result = self.boundary.reset(seeds, reset_mask.copy())
        batch, info = step_results.read_reset(result)
        observations = self._split_observations(batch)
        checked_indices = [] if self.built_in_vector else (~reset_mask).nonzero()[0][:3].tolist()
        for index in checked_indices:
            if not _are_equal(observations[index], self.observations[index]):
                raise InterfaceError(
                    "reset changed sub-environments for which options['reset_mask'] is false; "
                    "reset only the others, and return the observations of all"
                )
        masks = self._read_masks(observations, info, reset_mask)
        if masks is not None and self.masks is not None:
            self.masks = np.where(reset_mask[:, None], masks, self.masks)
        self.observations = observations
        self.done = self.done & ~reset_mask

    def _check_delayed_resets(self, rewards: Array, done: Array) -> None:
        if np.count_nonzero(rewards[self.done]) or np.count_nonzero(done & self.done):
            raise InterfaceError(
                "its autoreset_mode is NEXT_STEP, but the step after an episode's end returned a "
                "reward or ended another; make that step only reset, or declare the actual mode"
            )

    def _insert_final_observations(self, observations: Observations, info: Info) -> Observations:
        """Return a copy of `observations`, with `info["final_obs"]` where an episode has ended."""
        if "final_obs" not in info:
            raise InterfaceError(
                "its autoreset_mode is SAME_STEP, but an episode ended without info['final_obs']; "
                "put the final observations there, or declare the actual mode"
            )
        final_observations = info["final_obs"]
        is_batched_tuple = self._has_nested_space and isinstance(final_observations, tuple)
        if isinstance(final_observations, Mapping) or is_batched_tuple:
            final_observations = self._split_observations(final_observations)
        observations = observations.copy()
        for index in self.done.nonzero()[0].tolist():
            observations[index] = step_results.conform_to_space(
                self.observation_space, final_observations[index]
            )
        return observations

    def _split_observations(self, batch: object) -> Observations:
        """Return a copy of `batch` with one entry for each sub-environment."""
        if self._has_nested_space:
            return list(iterate(batch_space(self.observation_space, 1), copy.deepcopy(batch)))
        observations = np.array(np.asarray(batch))
        expected_shape = (self.size, *(self.observation_space.shape or ()))
        if observations.shape != expected_shape:
            raise InterfaceError(
                f"the observations have the shape {observations.shape}, not {expected_shape}"
            )
        return observations

    def _detect_mask_source(self, info: Info) -> step_results.MaskSource | None:
        if not self._action_counts:
            return None
        if MASK_KEY in info:
            return "info"
        if self._call_action_masks() is not None:
            return "method"
        is_dict = isinstance(self.observation_space, spaces.Dict)
        return "observation" if is_dict and MASK_KEY in self.observations[0] else None

    def _call_action_masks(self) -> object:
        for layer in self.vector, self.vector.unwrapped:
            if method := getattr(layer, "action_masks", None):
                return method()
        return self.get_sub_env_values("action_masks")

    def _read_masks(
        self, observations: Observations, info: Info, needs_mask: Array, done: Array | None = None
    ) -> Array | None:
        """Return [N, A] masks, which allow every action where `needs_mask` is false.

        Where `done` is true, an invalid mask allows every action too.
        """
        if self._mask_source is None:
            return None
        raw_masks: Any
        if self._mask_source == "info":
            raw_masks = info.get(MASK_KEY)
            needs_mask = needs_mask & info.get(f"_{MASK_KEY}", MASK_KEY in info)
        elif self._mask_source == "method":
            raw_masks = self._call_action_masks() if needs_mask.any() else None
        else:
            raw_masks = [observation[MASK_KEY] for observation in observations]
        rows = [
            raw_masks[index] if is_needed else None
            for index, is_needed in enumerate(needs_mask.tolist())
        ]
        return step_results.validate_masks(rows, self._action_counts, done)

    def _coerce_info_to_floats(self) -> AbstractContextManager[None]:
        """Make Gymnasium store `numeric_info_keys` as floats.

        It casts each key to its type in the first sub-environment, and so loses a 0.5 after a 0.
        """

        def coerce_to_floats(info: Info) -> Info:
            keys = [key for key in self.numeric_info_keys if key in info]
            return {**info, **{key: step_results.read_info_number(key, info[key]) for key in keys}}

        vector = self.built_in_vector
        return nullcontext() if vector is None else transform_infos(vector, coerce_to_floats)

    def _extract_first_info(self, info: Info, masks: Array | None) -> dict[str, object]:
        """Return the first sub-environment's `info`, with None for keys that only others have."""
        first_info: dict[str, object] = {}
        for key, values in info.items():
            if not key.startswith(("_", "final_")) and key != MASK_KEY:
                has_value = np.ndim(values) and np.all(info.get(f"_{key}", self._all_envs)[0])
                first_info[key] = values[0] if has_value else None
        if masks is not None:
            first_info[MASK_KEY] = masks[0]
        return first_info

    def _compare_sub_envs(self, *batches: Observations) -> None:
        """Clear `are_sub_envs_identical` if the entries of one of `batches` differ."""
        self.are_sub_envs_identical = self.are_sub_envs_identical and all(
            _are_equal(batch[0], entry) for batch in batches for entry in batch[1:]
        )

    def render(self) -> Any:
        frames = self.vector.render()
        return frames and frames[0]

    def close(self) -> None:
        self.vector.close()


def _get_autoreset_mode(metadata: Mapping[str, object]) -> AutoresetMode:
    try:
        return AutoresetMode(metadata.get("autoreset_mode"))
    except ValueError:
        raise InterfaceError(
            "the vector environment does not declare when it resets an episode that has ended; "
            "set metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode"
        ) from None


def _read_column(label: str, values: object, size: int, dtype: type) -> Array:
    """Convert `values` to an array of shape [size], or raise an error that names `label`."""
    array = np.asarray(values)
    if array.size != size or array.dtype.kind not in "biufO":
        raise InterfaceError(
            f"step returned an array of shape {array.shape} as {label}; return one number for "
            f"each of the {size} sub-environments"
        )
    return array.astype(dtype).ravel()


def _are_equal(first: object, second: object) -> bool:
    pairs = zip(step_results.list_leaves(first), step_results.list_leaves(second), strict=False)
    return all(np.array_equal(*pair) for pair in pairs)
