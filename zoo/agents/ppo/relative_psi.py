"""Scales psi so that it does not depend on the scale of the rewards."""

import torch
from torch import Tensor

from zoo.distributed import mean_and_variance
from zoo.networks.statistics import Statistics

TRACKING_RATE = 0.1


class RelativePsi(Statistics):
    """Gives the penalty the advantage's standard deviation, over about the last ten rollouts.

    While failures are common they make the penalty large, and so its weight small. A robot thus
    learns to walk first, and does not converge to a fall that it can predict.
    """

    variances: Tensor  # [2], moving averages for the advantage and for the penalty's cost

    def __init__(self) -> None:
        super().__init__(variances=[0, 0])

    def update_scale(self, advantage: Tensor, cost: Tensor) -> Tensor:
        """Update `variances`, and return the absolute psi that equals a relative psi of 1."""
        _, variances = mean_and_variance(torch.stack([advantage.flatten(), cost.flatten()], 1))
        self.variances += TRACKING_RATE * (variances - self.variances)
        advantage_variance, cost_variance = self.variances
        return torch.where(cost_variance > 0, advantage_variance / cost_variance, 0).sqrt()
