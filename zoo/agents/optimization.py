"""The steps of an update: averaging gradients over ranks, clipping, and learning rates."""

from collections.abc import Iterable

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from zoo.distributed import get_world_size, sum_over_ranks
from zoo.internals.learning import foreach_div_, foreach_norm


def get_gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [gradient for parameter in parameters if (gradient := parameter.grad) is not None]


def zero_grad(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None


def all_reduce_mean(gradients: list[Tensor]) -> None:
    """Replace `gradients` in place by their means over the ranks, with one all-reduce."""
    flat = torch.cat([gradient.reshape(-1) for gradient in gradients]) / get_world_size()
    chunks = torch.split(sum_over_ranks(flat), [gradient.numel() for gradient in gradients])
    for gradient, chunk in zip(gradients, chunks, strict=True):
        gradient.copy_(chunk.view_as(gradient))


def compute_total_norm(tensors: list[Tensor]) -> Tensor:
    """Return the Euclidean norm of all elements of `tensors`, a scalar."""
    total_norm: Tensor = torch.linalg.vector_norm(torch.stack(foreach_norm(tensors)))
    return total_norm


def clip_norm(gradients: list[Tensor], max_norm: float) -> Tensor:
    """Scale `gradients` in place to a norm of at most `max_norm`, and return the previous norm."""
    total_norm = compute_total_norm(gradients)
    foreach_div_(gradients, (total_norm / max_norm).clamp_(min=1))
    return total_norm


def group_parameters(agent: LightningModule) -> dict[str, list[nn.Parameter]]:
    """Group the parameters by child module or ModuleDict key, omitting groups never optimized."""
    networks: dict[str, nn.Module] = {}
    for name, child in agent.named_children():
        networks |= dict(child.items()) if isinstance(child, nn.ModuleDict) else {name: child}
    groups = {name: list(network.parameters()) for name, network in networks.items()}
    groups["other"] = list(agent.parameters(recurse=False))
    optimized_ids = {
        id(parameter)
        for optimizer in agent.trainer.optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    return {name: group for name, group in groups.items() if optimized_ids & set(map(id, group))}


def step_scheduler(scheduler: LRScheduler) -> None:
    """Step `scheduler` before every batch except its first."""
    attributes = vars(scheduler)  # its state dict includes them, so the flag survives resuming
    if attributes.get("has_had_a_batch"):
        scheduler.step()
    attributes["has_had_a_batch"] = True


def scale_learning_rates(optimizer: torch.optim.Optimizer, factor: float, restart: float) -> None:
    """Apply `Agent.anneal` to the parameter groups of one optimizer."""
    for group in optimizer.param_groups:
        initial_rate = group.setdefault("initial_lr", group["lr"])
        previous_factor = group.get("annealed")
        # Scaling by the ratio of the factors preserves a callback's change of the rate.
        group["lr"] = group["lr"] * factor / (previous_factor or 1)
        group["annealed"] = factor
        if restart < 1 and factor > (previous_factor or 0):
            group["lr"] = min(group["lr"], restart * initial_rate)
