"""Reading local Minari datasets. Nothing is ever downloaded."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from zoo import plugins
from zoo.arrays import Array
from zoo.datasets import MINARI_PREFIX
from zoo.datasets.arrays import DatasetArrays
from zoo.errors import InputError


class MinariEpisode(Protocol):
    """The attributes of `minari.EpisodeData` that are read. Minari has no type information."""

    id: int
    observations: object
    actions: object
    rewards: object
    infos: dict[str, object] | None

    def __len__(self) -> int: ...


class MinariDataset(Protocol):
    """The attributes of `minari.MinariDataset` that are read."""

    observation_space: Space[object]
    action_space: Space[object]

    def iterate_episodes(self) -> Iterator[MinariEpisode]: ...


def get_directory(name: str) -> Path:
    """Return the directory of the dataset `minari:ID`, which need not exist."""
    storage = plugins.import_extra("minari.storage", "minari")
    return Path(storage.get_dataset_path(name.removeprefix(MINARI_PREFIX)))


def read_dataset(name: str) -> DatasetArrays:
    """Read `minari:ID`. Observations other than Box and Discrete are flattened to vectors."""
    with _open_dataset(name) as dataset:
        return _read_episodes(dataset)


def read_nested_space(name: str) -> Space[object] | None:
    """Read the observation space that `read_dataset` flattens.

    Args:
        name: `minari:ID`.

    Returns:
        The space if it is a Dict or a Tuple, and else None.
    """
    with _open_dataset(name) as dataset:
        space = dataset.observation_space
    return space if isinstance(space, spaces.Dict | spaces.Tuple) else None


@contextmanager
def _open_dataset(name: str) -> Iterator[MinariDataset]:
    directory = get_directory(name)
    if not (directory / "data").is_dir():
        raise InputError(
            f"the log {name} is missing from {directory}; fetch it with minari download, or set "
            "MINARI_DATASETS_PATH"
        )
    minari = plugins.import_extra("minari", "minari")
    try:
        _check_metadata(json.loads((directory / "data" / "metadata.json").read_bytes()))
        yield minari.load_dataset(name.removeprefix(MINARI_PREFIX), download=False)
    except (ImportError, KeyError, OSError, ValueError) as error:
        raise InputError(f"{name}: {error}") from None


def _check_metadata(metadata: dict[str, Any]) -> None:
    """Raise if Minari would call an untrusted stored entry point to find a missing space."""
    if {"observation_space", "action_space"} <= metadata.keys():
        return
    stored = json.loads(metadata["env_spec"])
    spec = gymnasium.registry.get(stored["id"])
    if not spec or spec.entry_point != stored["entry_point"] or stored["additional_wrappers"]:
        raise InputError(
            f"it states no spaces, so loading it would call {stored['entry_point']} and any stored "
            "wrappers; add observation_space and action_space to its metadata.json"
        )


def _read_episodes(dataset: MinariDataset) -> DatasetArrays:
    observation_space = dataset.observation_space
    action_space = dataset.action_space
    if not isinstance(action_space, spaces.Box | spaces.Discrete):
        raise InputError(f"a log holds Discrete or Box actions, not {action_space}")
    chunks: dict[str, list[Array]] = defaultdict(list)
    terminated: list[bool] = []
    for episode in dataset.iterate_episodes():
        if not len(episode):
            continue
        try:
            steps = _read_steps(episode, observation_space, action_space)
            mismatched_names = steps.keys() ^ chunks.keys()
            if terminated and mismatched_names:
                raise InputError(f"either it or the earlier episodes lack {min(mismatched_names)}")
            terminated.append(_read_termination(episode))
        except InputError as error:
            raise InputError(f"episode {episode.id}: {error}") from None
        for name, values in steps.items():
            chunks[name].append(values)
    if not terminated:
        raise InputError("the log has no steps")
    starts = np.cumsum([0, *map(len, chunks["rewards"])])
    steps = {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}
    if not isinstance(observation_space, spaces.Box | spaces.Discrete):
        observation_space = spaces.Box(-np.inf, np.inf, steps["observations"].shape[1:])
    return DatasetArrays.from_steps(
        steps, starts, np.array(terminated), observation_space, action_space
    )


def _read_termination(episode: MinariEpisode) -> bool:
    """Return whether the episode terminated. Only its last step may be marked as an end."""
    flags = {}
    for name in "terminations", "truncations":
        flags[name] = _read_array(name, getattr(episode, name), len(episode), ()) != 0
        if flags[name][:-1].any():
            raise InputError(
                f"{name} is true at step {flags[name].argmax()}, but the episode continues to step "
                f"{len(episode) - 1}; split the episode there, or remove the later steps"
            )
    return bool(flags["terminations"][-1])


def _read_steps(
    episode: MinariEpisode, observation_space: Space[object], action_space: Space[object]
) -> dict[str, Array]:
    """Return the arrays of one episode. Minari also stores the reset's observation and info."""
    step_count = len(episode)
    infos = episode.infos or {}
    is_flattened = not isinstance(observation_space, spaces.Box | spaces.Discrete)
    read_observations = _read_vectors if is_flattened else _read_values
    observations = read_observations(
        "observations", episode.observations, step_count, observation_space
    )
    actions = _read_values("actions", episode.actions, step_count, action_space)
    if isinstance(action_space, spaces.Box):
        actions = np.clip(actions, action_space.low, action_space.high)
    rewards = _read_array("rewards", episode.rewards, step_count, ()).astype(float)
    steps = {"observations": observations, "actions": actions, "rewards": rewards}
    if "cost" in infos:
        costs = np.asarray(infos["cost"])
        costs = costs[1:] if costs.shape[:1] == (step_count + 1,) else costs
        steps["costs"] = _read_array("infos['cost']", costs, step_count, ()).astype(float)
    if "action_mask" in infos and isinstance(action_space, spaces.Discrete):
        shape = (int(action_space.n),)
        masks = _read_array("infos['action_mask']", infos["action_mask"], step_count + 1, shape)
        steps["masks"] = masks[:-1] != 0
    return steps


def _read_vectors(name: str, values: Any, step_count: int, space: Space[object]) -> Array:
    """Return [step_count, D] from nested dictionaries and tuples, in the order of `space`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = (
            space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        )
        return np.hstack(
            [
                _read_vectors(f"{name}[{key!r}]", values[key], step_count, subspace)
                for key, subspace in subspaces.items()
            ]
        )
    if space.shape is None:
        raise InputError(
            f"{name} is in the space {type(space).__name__}, which is not supported; use Box, "
            "Discrete, MultiDiscrete, MultiBinary, Tuple or Dict"
        )
    array = _read_values(name, values, step_count, space).reshape(step_count, -1)
    vectors = array.astype(np.float32)
    if not isinstance(space, spaces.Box):
        _check_steps(vectors != array, f"{name} holds an id that float32 would round")
    return vectors


def _read_values(name: str, values: Any, step_count: int, space: Space[object]) -> Array:
    """Return the values of a simple space before each step, in the type of the space."""
    if name.startswith("observations"):
        if len(values) != step_count + 1:
            raise InputError(f"{name} has {len(values)} rows, not one more than {step_count} steps")
        values = values[:-1]
    array = _read_array(name, values, step_count, space.shape or ())
    if isinstance(space, spaces.Discrete):
        is_outside = (array < space.start) | (array >= space.start + space.n) | (array % 1 != 0)
        _check_steps(is_outside, f"{name} holds a value outside {space}")
    return array.astype(space.dtype, copy=False)


def _read_array(name: str, values: object, count: int, shape: tuple[int, ...]) -> Array:
    """Return finite numbers as [count, *shape]. The input may differ by axes of length 1."""
    array = np.asarray(values)
    expected_shape = (count, *shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {values!r:.40}, not numbers of shape {expected_shape}")
    if array.shape[:1] != (count,) or array[0].squeeze().shape != np.empty(shape).squeeze().shape:
        raise InputError(f"{name} has the shape {array.shape}, not {expected_shape}")
    _check_steps(~np.isfinite(array), f"{name} holds NaN or infinity")
    return array.reshape(expected_shape)


def _check_steps(is_invalid: Array, message: str) -> None:
    """Raise for the first step at which any of `is_invalid` [T, ...] is true."""
    if is_invalid.any():
        raise InputError(f"at step {is_invalid.nonzero()[0][0]}, {message}")
