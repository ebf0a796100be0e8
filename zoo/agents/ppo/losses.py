"""The equations of PPO."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from zoo.data.traces import discounted_sums
from zoo.distributed import mean_and_variance, mean_over_ranks


def gae(deltas: Tensor, ended: Tensor, decay: float) -> Tensor:
    """Compute generalized advantage estimates (Schulman et al. 2016).

    Args:
        deltas: [T, E], the TD errors.
        ended: [T, E], true at the last step of an episode, where the trace stops.
        decay: The discount factor times lambda.

    Returns:
        A tensor of shape [T, E].
    """
    return discounted_sums(deltas, decay * (~ended).to(deltas))


def subtract_paired_baseline(advantage: Tensor, ages: Tensor) -> Tensor:
    """Use each step's advantage as a baseline for the other episode of its pair (Mao et al. 2019).

    The two episodes share the environment's randomness but not their actions. So the baseline adds
    no bias, and it removes the part of the noise that no action caused.

    Args:
        advantage: [T, E], where columns 2i and 2i + 1 are a pair.
        ages: [T, E]. Only episodes of equal age share their seed.

    Returns:
        [T, E], the residual of a regression of `advantage` on that of the other episode.
    """
    columns = torch.arange(advantage.shape[1], device=advantage.device)
    partners = (columns ^ 1).clamp(max=len(columns) - 1)
    is_paired = (ages == ages[:, partners]) & (partners != columns)
    baseline = (advantage - mean_over_ranks(advantage.flatten()))[:, partners] * is_paired
    covariance = mean_over_ranks((baseline * baseline[:, partners]).flatten())
    variance = mean_over_ranks(baseline.square().flatten())
    return advantage - (covariance / variance).nan_to_num().clamp(min=0) * baseline


def normalize_advantages(advantage: Tensor) -> Tensor:
    """Shift and scale `advantage` [B] to mean 0 and variance 1 over all ranks."""
    mean, variance = mean_and_variance(advantage)
    return (advantage - mean) / (variance.sqrt() + 1e-12)


def clipped_surrogate_loss(
    log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip: float
) -> Tensor:
    """Compute -L^CLIP, equation 7 of Schulman et al. 2017.

    Args:
        log_prob: [B], of the actions taken, under the policy that is being trained.
        old_log_prob: [B], under the policy that took them.
        advantage: [B].
        clip: The paper's epsilon.

    Returns:
        A scalar, the mean over the B steps.
    """
    ratio = torch.exp(log_prob - old_log_prob)
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def bounds_loss(outputs: Tensor, bound: float) -> Tensor:
    """Compute the mean squared distance of the rows of `outputs` [B, size] from [-bound, bound].

    A mean far outside the Box, or a logit far from the others, gets no other gradient. Without this
    loss, a policy could not follow a multiplier or a utility that changes later in training.
    """
    return mse_loss(outputs, outputs.detach().clamp(-bound, bound), reduction="sum") / len(outputs)
