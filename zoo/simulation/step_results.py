"""Validates what an environment's `reset` and `step` return, and explains what is wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

import numpy as np
from gymnasium import Env, Space, spaces
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.errors import InputError

type MaskSource = Literal["info", "method", "observation"]
type RawResult = tuple[Any, ...]  # what `reset` or `step` returned, before validation
type Info = Mapping[str, Any]

MASK_KEY = "action_mask"
NUMERIC_DTYPE_KINDS = "biuf"
EXPECTED_RESULTS = {
    "reset": "(observation, info)",
    "step": "(observation, reward, terminated, truncated, info)",
}


class InterfaceError(InputError):
    """An environment does not follow Gymnasium's interface. The message omits its name."""

    def with_prefix(self, task_name: str) -> InputError:
        """Return the error to show to a user, whose message starts with `task_name`."""
        return InputError(f"{task_name}: {self}")


@contextmanager
def prefix_errors(task_name: str) -> Iterator[None]:
    """Convert an `InterfaceError` to an `InputError` that starts with `task_name`."""
    try:
        yield
    except InterfaceError as error:
        raise error.with_prefix(task_name) from None


def _describe_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return f"an array of shape {value.shape}" if np.ndim(value) else f"{value!r:.40}"


def check_result(method: str, result: object, length: int) -> None:
    """Check that `method` returned `length` values, of which the last is an `info` dict."""
    if not isinstance(result, tuple | list) or len(result) != length:
        raise InterfaceError(
            f"{method} returned {_describe_value(result)}; return {EXPECTED_RESULTS[method]}"
        )
    if not isinstance(result[-1], Mapping):
        raise InterfaceError(
            f"{method} returned {_describe_value(result[-1])} as its info, not a dict; "
            f"return {EXPECTED_RESULTS[method]}"
        )


def _read_scalar(label: str, value: object) -> float:
    """Convert a number, or an array or tensor of one element, to a float."""
    array = np.asarray(value)
    is_numeric = array.dtype.kind in NUMERIC_DTYPE_KINDS
    if array.size != 1 or not is_numeric:
        description = _describe_value(array if is_numeric else value)
        raise InterfaceError(f"step returned {description} as {label}; return one number")
    return float(array.item())


def read_info_number(key: str, value: object) -> float:
    """Convert `value`, which is `info[key]`, to a float. None becomes 0."""
    return 0.0 if value is None else _read_scalar(f"info[{key!r}]", value)


def read_reset(result: RawResult) -> tuple[object, Info]:
    """Validate the result of `reset`, and return the observation and `info`."""
    check_result("reset", result, 2)
    return result[0], result[1]


def read_step(result: RawResult) -> tuple[object, float, bool, bool, Info]:
    """Validate the result of `step`, and convert its reward and flags to Python scalars."""
    check_result("step", result, 5)
    observation, reward, terminated, truncated, info = result
    terminated = bool(_read_scalar("terminated", terminated))
    truncated = bool(_read_scalar("truncated", truncated))
    return observation, _read_scalar("the reward", reward), terminated, truncated, info


def conform_to_space(space: Space[object], value: object, label: str = "the observation") -> object:
    """Return a copy of `value` in the shape of `space`, which may differ by axes of length 1."""
    if isinstance(space, spaces.Dict):
        if not (isinstance(value, Mapping) and set(space.keys()) <= value.keys()):
            raise InterfaceError(f"{label} is not a dict with the keys {list(space.keys())}")
        return {
            key: conform_to_space(subspace, value[key], f"{label}[{key!r}]")
            for key, subspace in space.items()
        }
    if isinstance(space, spaces.Tuple):
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(space)):
            raise InterfaceError(f"{label} is not a tuple of length {len(space)}")
        return tuple(
            conform_to_space(subspace, value[index], f"{label}[{index}]")
            for index, subspace in enumerate(space)
        )
    if space.shape is None:
        return value
    hint = "correct it or observation_space"
    try:
        array = np.array(value)
    except ValueError:  # The value is ragged.
        array = np.array(None)
    if array.dtype.kind not in NUMERIC_DTYPE_KINDS:
        raise InterfaceError(f"{label} is {value!r:.40}, not numbers in {space}; {hint}")
    if array.squeeze().shape != tuple(length for length in space.shape if length != 1):
        raise InterfaceError(f"{label} has the shape {array.shape}, not {space.shape}; {hint}")
    if np.dtype(space.dtype).kind != "f" and array.dtype != space.dtype:
        with np.errstate(invalid="ignore"):
            is_lossy = array.astype(space.dtype) != array
        if is_lossy.any():
            raise InterfaceError(
                f"{label} contains {array[is_lossy][0]:g}, which the declared {space.dtype} "
                f"cannot represent; {hint}"
            )
    return array.reshape(space.shape)


def list_leaves(value: Any) -> list[ArrayLike]:
    """Return the arrays inside a nested observation."""
    if isinstance(value, dict | tuple):
        children = value.values() if isinstance(value, dict) else value
        return [leaf for child in children for leaf in list_leaves(child)]
    return [value]


def get_action_counts(space: Space[object]) -> list[int]:
    """Return the number of actions of each discrete component, or [] for other spaces."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def detect_mask_source(
    env: Env[object, object], observation: object, info: Info
) -> MaskSource | None:
    """Return which of the three conventions for action masks `env` follows, if any."""
    if not get_action_counts(env.action_space):
        return None
    if MASK_KEY in info:
        return "info"
    if env.has_wrapper_attr("action_masks"):
        return "method"
    return "observation" if isinstance(observation, Mapping) and MASK_KEY in observation else None


def read_mask(source: MaskSource, env: Env[object, object], observation: Any, info: Info) -> object:
    """Return the unvalidated action mask of a running episode, or None."""
    if source == "method":
        return env.get_wrapper_attr("action_masks")()
    return (info if source == "info" else observation).get(MASK_KEY)


def validate_masks(
    raw_masks: Sequence[object], action_counts: list[int], done: Array | None = None
) -> Array:
    """Convert N masks to [N, A] booleans. Where `done` is true, an invalid mask is ignored."""
    masks = np.ones((len(raw_masks), sum(action_counts)), bool)
    with suppress(ValueError):  # Masks of different shapes take the slow path below.
        values = np.asarray([masks[0] if raw_mask is None else raw_mask for raw_mask in raw_masks])
        is_numeric = values.dtype.kind in NUMERIC_DTYPE_KINDS
        if values.shape == masks.shape and len(action_counts) == 1 and is_numeric:
            allowed = values != 0
            if not np.count_nonzero(allowed != values) and allowed.any(1).all():
                return np.asarray(allowed)
    for row, raw_mask in enumerate(raw_masks):
        try:
            masks[row] = validate_mask(raw_mask, action_counts)
        except InterfaceError:
            if done is None or not done[row]:
                raise
    return masks


def validate_mask(raw_mask: Any, action_counts: list[int]) -> Array:
    """Convert a mask to [A] booleans, with MultiDiscrete components concatenated.

    None allows every action.
    """
    if raw_mask is None:
        return np.ones(sum(action_counts), bool)
    values = np.hstack(raw_mask) if isinstance(raw_mask, tuple | list) else np.ravel(raw_mask)
    mask: Array = values.astype(bool)
    if len(mask) != sum(action_counts) or (values.dtype != bool and (mask != values).any()):
        raise InterfaceError(
            f"the action mask is {values.tolist()!r:.60}; give a 0 or a 1 for each of the "
            f"{sum(action_counts)} actions"
        )
    is_multi_discrete = len(action_counts) > 1
    components = np.split(mask, np.cumsum(action_counts[:-1])) if is_multi_discrete else [mask]
    if not all(component.any() for component in components):
        raise InterfaceError("the action mask allows no action; allow one, or end the episode")
    return mask
