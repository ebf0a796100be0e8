"""The private names of torch and Lightning."""

from collections.abc import Callable, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import ParamsT, _global_optimizer_post_hooks, _global_optimizer_pre_hooks

if TYPE_CHECKING:  # a policy acts without Lightning
    from lightning import LightningModule, Trainer

# Each is one call for a whole list of tensors.
foreach_div_ = torch._foreach_div_
foreach_lerp_ = torch._foreach_lerp_
foreach_norm = torch._foreach_norm


def has_forward_hooks(*modules: nn.Module) -> bool:
    """Return whether a hook would miss a computation that bypasses the call of `modules`."""
    if torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks:
        return True
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


def get_checkpoint_path(module: LightningModule) -> str | None:
    """Return the checkpoint that the Trainer of `module` loads. Without a Trainer there is none."""
    path = module._trainer.ckpt_path if module._trainer else None
    return str(path) if path else None


def disable_auto_resume(trainer: Trainer) -> None:
    """Keep `trainer` from loading an `hpc_ckpt_N.ckpt` in its `default_root_dir` under SLURM."""
    trainer._checkpoint_connector._user_managed = True


class AttributeStateModule(nn.Module):
    """Saves, loads and moves tensor attributes as if they were buffers.

    Unlike a buffer, such an attribute may change its shape, and `convert_attribute` sets its dtype.

    Attributes:
        attribute_names: The attributes that belong to the state dict.
    """

    attribute_names: Sequence[str]

    def convert_attribute(self, value: Tensor, device: torch.device) -> Tensor:
        """Return a copy of `value` on `device`."""
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name in self.attribute_names:
            value = getattr(self, name)
            device = fn(torch.empty(0, device=value.device)).device
            setattr(self, name, self.convert_attribute(value, device))
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call, no-any-return]

    def _save_to_state_dict(
        self, state: MutableMapping[str, Tensor], prefix: str, *args: Any
    ) -> None:
        for name in self.attribute_names:
            state[prefix + name] = getattr(self, name).clone()
        super()._save_to_state_dict(state, prefix, *args)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        _, _, missing_keys, *_ = args
        for name in self.attribute_names:
            if prefix + name in state:
                device = getattr(self, name).device
                setattr(self, name, self.convert_attribute(state.pop(prefix + name), device))
            else:
                missing_keys.append(prefix + name)
        super()._load_from_state_dict(state, prefix, *args)


class Adam(torch.optim.Adam):
    """Torch's fused Adam, with less Python overhead before its kernel."""

    def __init__(self, parameters: ParamsT, lr: float, eps: float) -> None:
        super().__init__(parameters, lr, eps=eps, fused=True)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Take a step. Torch's wrapper doubles its time, so only hooks and the profiler get it."""
        if (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
            or torch._C._autograd._profiler_enabled()
        ):
            return self.profile_hook_step(Adam._step_groups)(self, *args, **kwargs)
        return self._step_groups(*args, **kwargs)

    step.hooked = True  # type: ignore[attr-defined]

    def _step_groups(self, closure: Callable[[], float] | None = None) -> float | None:
        loss = closure() if closure else None
        with torch.set_grad_enabled(False):
            for group in self.param_groups:
                parameters = [tensor for tensor in group["params"] if tensor.grad is not None]
                if parameters:
                    self._step_group(parameters, group)
        return loss

    def _step_group(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        states = [self.state[parameter] or self._init_state(parameter) for parameter in parameters]
        steps = [state["step"] for state in states]
        torch._foreach_add_(steps, steps[0].new_ones(()), alpha=1.0)
        torch._fused_adam_(
            parameters,
            [parameter.grad for parameter in parameters],  # type: ignore[misc]
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
        )

    def _init_state(self, parameter: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        self.state[parameter] = {"step": torch.zeros((), device=parameter.device), **moments}
        return dict(self.state[parameter])
