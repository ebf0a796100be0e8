"""The utility function whose expectation matches a risk measure to first order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.errors import InputError
from zoo.risk.measures import RiskMeasure

MAX_KINKS = 16  # in `expect_normal`, which merges neighboring ones


@dataclass(frozen=True)
class Utility:
    """A piecewise linear function that is extrapolated linearly beyond both ends.

    Attributes:
        knots: Returns in increasing order, of shape [N].
        slopes: The slope to the left of each knot, of shape [N]. The last one also applies to the
            right of the last knot.
    """

    knots: Tensor
    slopes: Tensor

    def __call__(self, returns: Tensor) -> Tensor:
        knots = self.knots
        knot_values = torch.cumsum(self.slopes * knots.diff(prepend=knots[:1]), 0)
        indices = torch.searchsorted(knots, returns.contiguous()).clamp(max=len(knots) - 1)
        return knot_values[indices] + self.slopes[indices] * (returns - knots[indices])

    def expect_normal(self, means: Tensor, stds: Tensor) -> Tensor:
        """Compute E u(Y) up to a constant, for normal Y with `means` and `stds` of one shape.

        A piecewise linear u is a line minus a multiple of (k - y)+ for each of its kinks k.
        """
        expectation = self.slopes[-1] * means
        stds = stds.clamp(min=1e-12)
        for kink, drop in self._merge_kinks():
            scores = (kink - means) / stds
            density = torch.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
            expectation = expectation - drop * (
                (kink - means) * torch.special.ndtr(scores) + stds * density
            )
        return expectation

    def _merge_kinks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield at most `MAX_KINKS` positions, each with the drop of the slope there."""
        drops = -self.slopes.diff()
        is_kink = drops.abs() > 1e-9 * self.mean_slope
        kinks = self.knots[:-1][is_kink]
        drops = drops[is_kink]
        # A group spans neither many kinks nor much of the total drop.
        weights = drops.abs() / drops.abs().sum() + 1 / max(len(drops), 1)
        groups = ((weights.cumsum(0) - weights / 2) * MAX_KINKS / 2).long()
        for group in sorted(set(groups.tolist())):
            sizes = drops.abs() * (groups == group)
            yield sizes @ kinks / sizes.sum(), drops[groups == group].sum()

    @property
    def variance_weight(self) -> Tensor:
        """The psi for which z - psi z^2 has the mean curvature of u over the knots."""
        deviations = self.knots - self.knots.mean()
        return -(self.slopes @ deviations) / (2 * deviations @ deviations).clamp(min=1e-30)

    @property
    def threshold(self) -> Tensor:
        """The return up to which the slope exceeds the mean slope. For CVaR, this is the VaR."""
        steep_count = torch.count_nonzero(self.slopes > self.slopes.mean() * (1 + 1e-9))
        return torch.where(steep_count > 0, self.knots[steep_count - 1], self.knots.quantile(0.5))

    @property
    def mean_slope(self) -> Tensor:
        """The mean magnitude of the slopes, or 1 if all are 0."""
        mean_slope = self.slopes.abs().mean()
        return torch.where(mean_slope > 0, mean_slope, 1)


def derive_utility(measure: RiskMeasure, returns: Tensor) -> Utility:
    """Build a utility whose slopes at `returns` [N] are N times the gradient of `measure`."""
    with torch.inference_mode(False), torch.enable_grad():
        sorted_returns = returns.sort().values.requires_grad_()
        try:
            (weights,) = torch.autograd.grad(measure(sorted_returns), sorted_returns)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"an objective is differentiated by torch, but {measure} fails on a tensor: {error}"
            ) from error
    return Utility(sorted_returns.detach(), len(returns) * weights)
