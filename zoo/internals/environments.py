"""The private names of Gymnasium, and NumPy's global generator."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

NUMPY_GLOBAL_GENERATOR = np.random.mtrand._rand
# True on a wrapper, such as NormalizeObservation, while it updates its running statistics.
RUNNING_STATISTICS_ATTRIBUTE = "_update_running_mean"
UNBOUNDED = -np.inf, np.inf


def get_seed(env: Any) -> int | None:
    """Return the seed of `env.np_random`. Unlike `np_random_seed`, this never draws a new one."""
    seed: int | None = env.unwrapped._np_random_seed
    return seed


def get_time_limit(wrapper: Any) -> int:
    """Return the number of steps after which a `TimeLimit` wrapper truncates."""
    return int(wrapper._max_episode_steps)


def terminates_when_unhealthy(env: object) -> bool:
    """Return whether `env` is a MuJoCo robot whose episode terminates when it falls."""
    return bool(getattr(env, "_terminate_when_unhealthy", False))


@contextmanager
def transform_infos(
    vector: Any, transform: Callable[[Mapping[str, Any]], Mapping[str, Any]]
) -> Iterator[None]:
    """Apply `transform` to each sub-environment's `info` before `vector` adds it to the batch."""
    add_info = vector._add_info
    vector._add_info = lambda infos, info, env_index: add_info(infos, transform(info), env_index)
    try:
        yield
    finally:
        del vector._add_info


@dataclass(frozen=True)
class RobotParameters:
    """The keyword arguments that Gymnasium's HalfCheetah, Hopper or Walker2d was built with."""

    excludes_position: bool
    reset_noise_scale: float
    forward_reward_weight: float
    ctrl_cost_weight: float
    healthy_reward: float
    healthy_z_range: tuple[float, float] | None  # None if the robot cannot fall
    healthy_angle_range: tuple[float, float]
    healthy_state_range: tuple[float, float]
    terminates_when_unhealthy: bool

    @classmethod
    def from_env(cls, env: Any) -> Self:
        return cls(
            excludes_position=env._exclude_current_positions_from_observation,
            reset_noise_scale=env._reset_noise_scale,
            forward_reward_weight=env._forward_reward_weight,
            ctrl_cost_weight=env._ctrl_cost_weight,
            healthy_reward=getattr(env, "_healthy_reward", 0.0),
            healthy_z_range=getattr(env, "_healthy_z_range", None),
            healthy_angle_range=getattr(env, "_healthy_angle_range", UNBOUNDED),
            healthy_state_range=getattr(env, "_healthy_state_range", UNBOUNDED),
            terminates_when_unhealthy=terminates_when_unhealthy(env),
        )
