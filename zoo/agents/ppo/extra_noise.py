"""Extra noise on continuous actions in training, at a different level in each sub-environment.

A task's `action_noise` is hidden from the agent, and dominates the gradient once the policy's noise
is smaller. The extra noise is included in the action whose likelihood PPO uses, so it explores.
"""

import numpy as np
from torch import Tensor

from zoo.arrays import Array
from zoo.distributed import get_rank, get_world_size


def compute_levels(max_std: float, env_count: int) -> Array:
    """Return this rank's standard deviations [E, 1]. Over all ranks they span 0 to `max_std`."""
    midpoints = get_rank() * env_count + np.arange(env_count, dtype=np.float32) + 0.5
    return np.asarray(max_std * midpoints[:, None] / (get_world_size() * env_count))


def balance_advantages(advantage: Tensor, policy_std: Tensor, extra_std: Tensor) -> Tensor:
    """Center and scale `advantage` [T, E], so that all noise levels weigh equally in the gradient.

    The critics do not observe a sub-environment's level, so its mean advantage says nothing about
    its actions. A likelihood's gradient grows as 1 / std, which would let low levels dominate.
    """
    std = (policy_std.square().mean() + extra_std[:, 0].square()).sqrt()
    centered = advantage - advantage.mean(0) if len(advantage) > 1 else advantage
    return centered * std
