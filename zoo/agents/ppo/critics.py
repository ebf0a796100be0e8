"""The extra inputs of PPO's critics, and their estimates along a rollout."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from zoo.data.segment import Segment, State
from zoo.networks.critic import Critic
from zoo.networks.inputs import Normalizer
from zoo.policy.neural import NeuralPolicy
from zoo.tensors import to_precise

# These bound one forward pass without gradients, since a rollout of images is large as floats.
MAX_CHUNK_ELEMENTS = 2**22
MAX_CHUNK_ROWS = 4096


class History(Normalizer):
    """Normalizes the policy's memory, and the episode's age, reward so far and failure flag.

    The remainder of an episode's objective or constraint depends on them, so the critics get them.
    """

    def __init__(self, policy: NeuralPolicy) -> None:
        super().__init__(np.ones(policy.memory_size + 3, bool))
        self.size = self.shape[0]

    def encode_states(self, states: State[Tensor], update: bool = False) -> Tensor:
        """Return the normalized history [N, size]. `update` first adds it to the statistics."""
        columns = torch.column_stack([states.memory, states.ages, states.collected, states.failed])
        if update:
            self.update(columns)
        history: Tensor = self(columns.to(self.scale))
        return history


@torch.no_grad()
def apply_in_chunks(function: Callable[[State[Tensor]], Tensor], states: State[Tensor]) -> Tensor:
    """Apply `function` to consecutive chunks of `states`, and concatenate the results."""
    size = min(max(MAX_CHUNK_ELEMENTS // states.observations[0].numel(), 1), MAX_CHUNK_ROWS)
    starts = range(0, len(states.ages), size)
    return torch.cat([function(states.select_rows(slice(start, start + size))) for start in starts])


def estimate_values(
    critic: Critic, policy: NeuralPolicy, history: History | None, segment: Segment[Tensor]
) -> tuple[Tensor, Tensor]:
    """Evaluate a critic before and after each step of a segment.

    Returns:
        V(s) and V(s'), each of shape [T, E]. V(s') is 0 after a termination. After a truncation it
        is the value of the episode's final state.
    """

    def compute_values(states: State[Tensor]) -> Tensor:
        inputs = policy.inputs(policy.as_tensor(states.observations))
        return critic.values(inputs, history.encode_states(states) if history else None)

    values = to_precise(apply_in_chunks(compute_values, segment.states.flatten_steps()))
    values = values.reshape(segment.states.ages.shape)
    next_values = values[1:] * ~segment.terminated
    if len(segment.truncated_states.ages):
        final_values = apply_in_chunks(compute_values, segment.truncated_states)
        next_values.masked_scatter_(segment.truncated, to_precise(final_values))
    return values[:-1], next_values
