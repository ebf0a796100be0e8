"""The tensors that one PPO update trains on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor


class Minibatch(NamedTuple):
    """B steps of a rollout, as `PPO.losses` receives them.

    Attributes:
        inputs: [B, ...], the normalized observations.
        memory: [B, memory_size], or None if the policy has no memory.
        masks: [B, action_count], true for the allowed actions. None without action masks.
        actions: [B, action_size].
        extra_std: [B, 1], the standard deviation of the extra noise in `actions`, or None.
        old_log_prob: [B], under the policy that collected the rollout.
        advantage: [B], normalized. It includes the terms of the penalty and the constraints.
        history: [B, History.size], a further input of the critics, or None.
        targets: The standardized target of each critic, [B, 1], by name.
    """

    inputs: Tensor
    memory: Tensor | None
    masks: Tensor | None
    actions: Tensor
    extra_std: Tensor | None
    old_log_prob: Tensor
    advantage: Tensor
    history: Tensor | None
    targets: dict[str, Tensor]

    def split_rows(self, order: Tensor, count: int) -> Iterator[Minibatch]:
        """Permute the steps by the indices `order` [B], and yield them as `count` minibatches."""

        def split_column(column: Tensor | None) -> Sequence[Tensor | None]:
            if column is None:
                return [None] * count
            return column.index_select(0, order).tensor_split(count)

        columns = [split_column(column) for column in self[:-1]]
        target_columns = {name: split_column(target) for name, target in self.targets.items()}
        for index in range(count):
            targets = {name: chunks[index] for name, chunks in target_columns.items()}
            yield Minibatch._make([*(chunks[index] for chunks in columns), targets])
