"""Reductions over the ranks of a distributed run. With one process they cost nothing."""

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def get_world_size() -> int:
    # Reading settings must not pay for importing torch, and without torch there are no ranks.
    distributed = sys.modules.get("torch.distributed")
    return int(distributed.get_world_size()) if distributed and distributed.is_initialized() else 1


def get_rank() -> int:
    return int(sys.modules["torch.distributed"].get_rank()) if get_world_size() > 1 else 0


def all_gather[Item](item: Item) -> list[Item]:
    """Gather one object from every rank. All ranks must call this function together.

    Args:
        item: This rank's value. It must be picklable if there are several ranks.

    Returns:
        The items of all ranks in rank order, or `[item]` in a run with one process.
    """
    items = [item] * get_world_size()
    if len(items) > 1:
        sys.modules["torch.distributed"].all_gather_object(items, item)
    return items


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """Return the elementwise sum of every rank's `tensor`. The shapes must be equal."""
    if get_world_size() == 1:
        return tensor
    total = tensor.clone()
    sys.modules["torch.distributed"].all_reduce(total)
    return total


def concatenate_ranks(rows: Tensor) -> Tensor:
    """Concatenate every rank's `rows` [N, ...] in rank order.

    N may differ between the ranks. This rank's rows keep their gradient.
    """
    if get_world_size() == 1:
        return rows
    own_count = rows.new_zeros(get_world_size(), dtype=sys.modules["torch"].int64)
    own_count[get_rank()] = len(rows)
    counts = sum_over_ranks(own_count).tolist()
    start = sum(counts[: get_rank()])
    padded = rows.new_zeros((sum(counts), *rows.shape[1:]))
    padded[start : start + len(rows)] = rows.detach()
    gathered = sum_over_ranks(padded)
    gathered[start : start + len(rows)] = rows
    return gathered


def gather_rows(rows: list[Any]) -> list[Any]:
    """Concatenate every rank's numbers, or equally long lists of numbers, without pickling them.

    With several ranks the numbers come back as floats.
    """
    if get_world_size() == 1:
        return rows
    torch = sys.modules["torch"]
    device = "cuda" if torch.distributed.get_backend() == "nccl" else "cpu"
    return concatenate_ranks(torch.tensor(rows, dtype=torch.float64, device=device)).tolist()


def mean_over_ranks(samples: Tensor, mask: Tensor | None = None) -> Tensor:
    """Average the `samples` [N, ...] of all ranks along the first axis.

    Args:
        samples: Without `mask`, N must be the same on every rank.
        mask: Booleans of the shape of `samples` that select those to average.

    Returns:
        A tensor of shape [...], which is 0 if `mask` selects nothing.
    """
    if mask is None:
        return sum_over_ranks(samples.mean(0)) / get_world_size()
    return sum_over_ranks((samples * mask).sum(0)) / sum_over_ranks(mask.sum(0)).clamp(min=1)


def mean_and_variance(samples: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Compute the mean and the population variance. The arguments are as for `mean_over_ranks`."""
    mean = mean_over_ranks(samples, mask)
    return mean, mean_over_ranks((samples - mean).square(), mask)
