"""Quantile regression losses."""

import torch
from torch import Tensor


def pinball_loss(errors: Tensor, levels: Tensor | float, kappa: float = 0.0) -> Tensor:
    """Compute the quantile regression loss rho_tau of each error.

    Args:
        errors: Targets minus predicted quantiles, of any shape.
        levels: The quantile levels tau in [0, 1], broadcastable with `errors`.
        kappa: The threshold of the Huber form, in the units of `errors`, or 0 for the exact loss.
            The Huber form is smooth, but it fits a narrower distribution than the true one and so
            understates the tails.

    Returns:
        The unreduced losses, in the units of `errors` and of the broadcast shape.
    """
    slopes = levels - (errors < 0).to(errors.dtype)
    if kappa == 0:
        return slopes * errors
    huber = torch.nn.functional.huber_loss(
        errors, torch.zeros_like(errors), reduction="none", delta=kappa
    )
    return slopes.abs() * huber / kappa


def quantile_loss(quantiles: Tensor, levels: Tensor, targets: Tensor, kappa: float = 0.0) -> Tensor:
    """Compute the loss of IQN (Dabney et al. 2018) over all pairs of a quantile and a target.

    Args:
        quantiles: Predicted quantiles of the return, of shape [B, N].
        levels: Their quantile levels in [0, 1], of shape [B, N] or [N].
        targets: Samples of the return, of shape [B, N'].
        kappa: The Huber threshold, as in `pinball_loss`.

    Returns:
        A scalar in the units of the return: `pinball_loss` summed over N, and averaged over N'
        and B.
    """
    if quantiles.ndim != 2 or targets.ndim != 2 or len(quantiles) != len(targets):
        raise ValueError(
            "expected quantiles of shape [B, N] and targets of shape [B, N'], "
            f"got {quantiles.shape} and {targets.shape}"
        )
    errors = targets[:, None, :] - quantiles[:, :, None]
    return pinball_loss(errors, levels[..., None], kappa).sum() / targets.numel()
