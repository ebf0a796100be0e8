"""Converting between an environment's observations and actions, and the arrays that agents use."""

from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import DTypeLike

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.policy.spaces import KeyPath, describe_space, list_leaves

# N observations as an environment returns them: a list, or an array with the batch axis first.
type ObservationBatch = Collection[Any]


def is_image(space: Space[object]) -> bool:
    """Return whether `space` is a uint8 or bool Box with 2 to 4 axes, two of them at least 8."""
    if not isinstance(space, spaces.Box) or space.dtype not in (np.uint8, np.bool_):
        return False
    return 2 <= len(space.shape) <= 4 and sorted(space.shape)[-2] >= 8


def get_choices(space: Space[object]) -> tuple[Array, Array] | None:
    """Return the start and the count of each component of a Discrete or MultiDiscrete space."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.start], np.int64), np.array([space.n], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().astype(np.int64), space.nvec.ravel().astype(np.int64)
    return None


def to_batch(
    space: Space[object], values: ObservationBatch, dtype: DTypeLike | None = None
) -> Array:
    """Convert N values of a space that is not nested to an array of shape [N, *space.shape]."""
    try:
        batch = np.asarray(values, None if dtype == np.uint8 else dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected observations in {space}: {error}") from error
    if batch.shape[1:] != space.shape:
        raise InputError(f"expected an observation of shape {space.shape}, not {batch.shape[1:]}")
    return _to_pixels(batch) if dtype == np.uint8 and batch.dtype != dtype else batch


def _to_pixels(batch: Array) -> Array:
    with np.errstate(invalid="ignore"):
        pixels = batch.astype(np.uint8)
    is_invalid = pixels != batch
    if is_invalid.any():
        raise InputError(f"pixels must be integers from 0 to 255, not {batch[is_invalid][0]}")
    return pixels


def to_indices(
    space: Space[object], values: ObservationBatch, starts: Array, counts: Array
) -> Array:
    """Convert N discrete values to indices from 0, of shape [N, len(counts)]."""
    batch = to_batch(space, values).reshape(len(values), -1)
    if (
        batch.dtype.kind not in "biuf"
        or not ((batch >= starts) & (batch < starts + counts) & (batch % 1 == 0)).all()
    ):
        raise InputError(f"an observation lies outside {space}")
    return np.asarray(batch.astype(np.int64) - starts)


def to_vectors(space: Space[object], observations: ObservationBatch) -> Array:
    """Flatten observations to [N, D] float32 without one-hot encoding, as datasets store them."""
    arrays = [
        to_batch(leaf, select_leaf(space, path, observations)) for path, leaf in list_leaves(space)
    ]
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], 1, dtype=np.float32)


def flatten_nested(space: Space[object], observations: ObservationBatch) -> ObservationBatch:
    """Flatten the observations of a Dict or Tuple space as `to_vectors` does.

    Args:
        space: The nested space.
        observations: A batch. A list or an array of numbers in it is taken as already flat.

    Returns:
        The batch of vectors.
    """
    if isinstance(observations, np.ndarray) and observations.dtype != object:
        return observations
    return [_flatten_observation(space, observation) for observation in observations]


def _flatten_observation(space: Space[object], observation: object) -> Array:
    if not (isinstance(observation, tuple) or hasattr(observation, "keys")):
        with suppress(TypeError, ValueError):
            vector = np.asarray(observation, np.float32)
            if vector.ndim <= 1:
                return vector
    vectors = []
    for path, leaf in list_leaves(space):
        values = select_leaf(space, path, [observation])
        if (choices := get_choices(leaf)) is not None:
            to_indices(leaf, values, *choices)  # raises for a value outside the space
        vectors.append(to_batch(leaf, values, np.float32).ravel())
    return np.concatenate(vectors)


def select_leaf(
    space: Space[object], path: KeyPath, observations: ObservationBatch
) -> ObservationBatch:
    """Return the value at `path` in each observation."""
    if not path:
        return observations
    try:
        return [reduce(getitem, path, observation) for observation in observations]
    except KeyError, IndexError, TypeError:
        raise InputError(f"an observation lacks the component {path} of {space}") from None


class ObservationCoder:
    """Encodes images as uint8, and other observations as float32 vectors with one-hot choices.

    Attributes:
        image: Whether the observations are images.
        leaves: The key path, the space and the result of `get_choices` for each leaf of `space`.
        dtype: The dtype of an encoded observation.
        shape: The shape of one encoded observation.
    """

    def __init__(self, space: Space[object]) -> None:
        describe_space(space)  # raises for an unsupported space
        self.space = space
        self.image = is_image(space)
        self.leaves = [(path, leaf, get_choices(leaf)) for path, leaf in list_leaves(space)]
        self.dtype = np.dtype(np.uint8 if self.image else np.float32)
        self.shape = tuple(space.shape or ()) if self.image else (spaces.flatdim(space),)

    def find_continuous_components(self) -> Array:
        """Return a boolean for each component of the vector, true if it comes from a Box."""
        return np.concatenate(
            [
                np.full(spaces.flatdim(leaf), isinstance(leaf, spaces.Box))
                for _, leaf, _ in self.leaves
            ]
        )

    def __call__(self, observations: ObservationBatch) -> Array:
        """Encode N observations as an array of shape [N, *shape]."""
        if isinstance(self.space, spaces.Box):
            return to_batch(self.space, observations, self.dtype).reshape(-1, *self.shape)
        arrays = []
        for path, leaf, choices in self.leaves:
            values = select_leaf(self.space, path, observations)
            if choices is None:
                arrays.append(to_batch(leaf, values, np.float32).reshape(len(values), -1))
                continue
            starts, counts = choices
            columns = zip(to_indices(leaf, values, starts, counts).T, counts, strict=True)
            arrays += [column[:, None] == np.arange(count) for column, count in columns]
        return np.concatenate(arrays, axis=1, dtype=np.float32)


class ActionCoder:
    """Decodes an agent's outputs: indices from 0, or floats with a Box's bounds at -1 and 1.

    Attributes:
        size: The number of components of an action.
        counts: The number of values of each discrete component; empty for a Box.
        first: [size], the lowest value of each discrete component.
        bounded: Whether the space is a Box with finite bounds in every component.
        radius: [size], the change in a Box action for each unit of output.
    """

    def __init__(self, space: Space[object]) -> None:
        self.space = space
        self.shape = tuple(space.shape or ())
        self.counts: list[int] = []
        self.bounded = False
        if (choices := get_choices(space)) is not None:
            self.first, counts = choices
            self.counts = counts.tolist()
            self.size = len(counts)
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            self.low, self.high = space.low.ravel(), space.high.ravel()
            self.size = len(self.low)
            # Some environments use the largest float in place of infinity.
            is_bounded = (self.low > -1e30) & (self.high < 1e30)
            self.bounded = bool(is_bounded.all())
            # An unbounded component uses the interval of width 2 that is nearest to 0.
            origin = np.clip(0, self.low + 1, self.high - 1)
            low, high = np.where(is_bounded, [self.low, self.high], [origin - 1, origin + 1])
            self.center = (low + high) / 2
            self.radius = (high - low) / 2
        else:
            raise InputError(f"actions must be Discrete, MultiDiscrete or a float Box, not {space}")

    def get_action_count(self, agent_name: str) -> int:
        """Return the number of Discrete actions. Another space raises an error for `agent_name`."""
        if not isinstance(self.space, spaces.Discrete):
            raise InputError(
                f"{agent_name} needs Discrete actions, not {self.space}; use ppo or ppo-vpac"
            )
        return self.counts[0]

    def validate_masks(self, masks: object, batch_size: int) -> Array:
        """Convert a user's masks to booleans of shape [batch_size, sum(counts)]."""
        if not self.counts:
            raise InputError(f"a mask needs discrete actions, not {self.space}")
        values = np.asarray(masks)
        width = sum(self.counts)
        if values.shape != (batch_size, width) or not ((values == 0) | (values == 1)).all():
            raise InputError(f"a mask is {width} truth values, one for each action, not {masks}")
        is_allowed = values.astype(bool)
        if not np.logical_or.reduceat(is_allowed, np.cumsum([0, *self.counts[:-1]]), 1).all():
            raise InputError("a mask allows no action")
        return is_allowed

    def invert_actions(self, actions: Array) -> Array:
        """Convert N actions of the environment to the outputs [N, size] that decode to them."""
        flat_actions = np.reshape(actions, (len(actions), self.size))
        if self.counts:
            return np.asarray(flat_actions - self.first, np.int64)
        scale = np.where(self.radius, self.radius, 1)
        return np.asarray((flat_actions - self.center) / scale, np.float32)

    def __call__(self, outputs: Array) -> Array:
        """Convert outputs [N, size] to actions [N, *shape], clipped to the bounds of a Box."""
        if self.counts:
            actions = outputs + self.first
        else:
            actions = self.center + self.radius * outputs
            actions = np.minimum(np.maximum(actions, self.low), self.high)
        return np.asarray(actions, self.space.dtype).reshape(len(outputs), *self.shape)
