"""The utility of an objective, smoothed for a critic that has few quantiles in the tail."""

import torch
from torch import Tensor, nn

from zoo.risk import RiskMeasure
from zoo.risk.utility import derive_utility

KINK_WIDTH = 0.1  # in standard deviations of the return
MEAN_WEIGHT = 0.02  # without it, the actor has no gradient once the threshold is safely met
SEGMENT_COUNT = 512
GRID_RADIUS = 8.0  # the segments span this many standard deviations on each side of the mean


class SmoothUtility(nn.Module):
    """A piecewise linear function of the episode's return, with an average slope of 1.

    Its segments begin at `start`, and each has the width `spacing`.
    """

    start: Tensor
    spacing: Tensor
    slopes: Tensor
    intercepts: Tensor

    def __init__(self, objective: RiskMeasure) -> None:
        super().__init__()
        self.objective = objective
        self.register_buffer("start", torch.zeros(()))
        self.register_buffer("spacing", torch.ones(()))
        self.register_buffer("slopes", torch.ones(SEGMENT_COUNT))
        self.register_buffer("intercepts", torch.zeros(SEGMENT_COUNT))

    def fit(self, returns: Tensor, strength: float) -> Tensor:
        """Fit the segments to the objective's utility for a sample of returns.

        Args:
            returns: The sample, of shape [N].
            strength: Interpolates between the mean, at 0, and the objective, at 1.

        Returns:
            The utility's threshold, in the units of `returns`.
        """
        utility = derive_utility(self.objective.weakened(strength), returns)
        std = float(returns.std(correction=0)) or 1.0
        spacing = 2 * GRID_RADIUS * std / SEGMENT_COUNT
        start = returns.mean() - GRID_RADIUS * std
        edges = start + spacing * torch.arange(SEGMENT_COUNT + 1).to(returns)
        # Each step in the slope becomes a sigmoid, and so each kink becomes a softplus.
        distances = edges[:-1, None] + spacing / 2 - utility.knots[:-1]
        slopes = (
            utility.slopes[0] + (distances / (KINK_WIDTH * std)).sigmoid() @ utility.slopes.diff()
        )
        slopes = (1 - MEAN_WEIGHT) * slopes / utility.mean_slope + MEAN_WEIGHT
        heights = torch.cumsum(slopes * spacing, 0)
        heights = heights - heights[SEGMENT_COUNT // 2]
        self.start.copy_(start)
        self.spacing.fill_(spacing)
        self.slopes.copy_(slopes)
        self.intercepts.copy_(heights - slopes * edges[1:])
        return utility.threshold

    def forward(self, returns: Tensor) -> Tensor:
        positions = (returns.detach() - self.start) / self.spacing
        indices = positions.clamp_(0, SEGMENT_COUNT - 1).long()
        return torch.addcmul(self.intercepts.take(indices), self.slopes.take(indices), returns)
