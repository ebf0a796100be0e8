"""SOAP (Vyas et al. 2024), one-sided: Adam in the eigenbasis of each dense layer's input side.

The inputs of a control task are often correlated, such as a holding and its target, or the reward
so far and the time. What matters is their small difference, which Adam learns slowly.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from zoo.networks.mlp import MLP

MOMENTUM_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.99
EPSILON = 1e-7
BASIS_INTERVAL = 40  # steps between eigendecompositions
MAX_ROTATED_INPUTS = 512  # a wider layer gets Adam's update, since the cost grows as the cube

type ParameterGroup = dict[str, Any]


def build_groups(network: nn.Module) -> list[ParameterGroup]:
    """Build a parameter group for each dense layer of `network`, and for each other parameter."""
    groups: list[ParameterGroup] = []
    for module in network.modules():
        parameters = dict(module.named_parameters(recurse=False))
        for names in module.layer_names if isinstance(module, MLP) else ():
            if set(names) <= parameters.keys() and len(parameters[names[0]]) <= MAX_ROTATED_INPUTS:
                groups.append({"params": [parameters.pop(name) for name in names]})
        groups += [{"params": [parameter]} for parameter in parameters.values()]
    return groups


class SOAP(torch.optim.Optimizer):
    """Optimizes the groups of `build_groups`. A layer's bias is treated as a row of its weight."""

    def __init__(self, groups: list[ParameterGroup], lr: float) -> None:
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            parameters = group["params"]
            if all(parameter.grad is None for parameter in parameters):
                continue
            state = self.state[parameters[0]]
            if len(parameters) == 1:
                updates: tuple[Tensor, ...] = (_compute_update(state, parameters[0].grad),)
            else:
                weight, bias = map(_get_gradient, parameters)
                update = _compute_update(state, torch.cat([weight, bias[None]]), rotate=True)
                updates = update[:-1], update[-1]
            for parameter, update in zip(parameters, updates, strict=True):
                if parameter.grad is not None:
                    parameter.add_(update, alpha=-group["lr"])
        return loss


def _get_gradient(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


def _compute_update(state: dict[str, Any], gradient: Tensor, rotate: bool = False) -> Tensor:
    """Advance `state` by `gradient`, and return the step for a learning rate of 1."""
    if not state:
        state |= {"step": 0, "momentum": gradient * 0, "second_moment": gradient * 0}
    state["step"] += 1
    momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM_DECAY)
    if rotate:
        basis = _update_basis(state, gradient)
        gradient = basis.T @ gradient
        momentum = basis.T @ momentum
    second_moment = state["second_moment"].lerp_(gradient.square(), 1 - SECOND_MOMENT_DECAY)
    scale = (second_moment / (1 - SECOND_MOMENT_DECAY ** state["step"])).sqrt_().add_(EPSILON)
    update: Tensor = (momentum / scale).div_(1 - MOMENTUM_DECAY ** state["step"])
    return basis @ update if rotate else update


def _update_basis(state: dict[str, Any], gradient: Tensor) -> Tensor:
    """Track the covariance of the rows of `gradient` [I, O], and return its eigenvectors [I, I]."""
    if state["step"] == 1:
        state["basis"] = torch.eye(len(gradient)).to(gradient)
        state["covariance"] = state["basis"] * 0
    decay = SECOND_MOMENT_DECAY
    state["covariance"].addmm_(gradient, gradient.T, beta=decay, alpha=1 - decay)
    if state["step"] % BASIS_INTERVAL == 1 or state["step"] in (5, 15):
        covariance = state["covariance"].cpu().double().nan_to_num()
        basis = torch.linalg.eigh(covariance).eigenvectors.to(gradient)
        state["second_moment"] = (basis.T @ state["basis"]).square() @ state["second_moment"]
        state["basis"] = basis
    current_basis: Tensor = state["basis"]
    return current_basis
