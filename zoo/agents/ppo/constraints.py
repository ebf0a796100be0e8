"""Constraints on the probability of failure or the expected cost, with Lagrange multipliers.

A multiplier follows the constraint's violation by a proportional and an integral term (Stooke,
Achiam and Abbeel 2020). It does so on a log scale, so it does not depend on the scale of rewards.
"""

from typing import ClassVar

import torch
from torch import Tensor

from zoo.data.segment import Segment
from zoo.distributed import mean_and_variance, sum_over_ranks
from zoo.networks.statistics import Statistics

INTEGRAL_GAIN = 8.0  # over the whole of training
PROPORTIONAL_GAIN = 0.3
LOG_RANGE = 7.0  # of the multiplier, to either side of `unit`
EVENTS_PER_ESTIMATE = 30  # a rollout with this many events replaces the estimate of the level


class CostConstraint(Statistics):
    """The constraint that the expected total cost of an episode is at most `bound`.

    Attributes:
        level: A moving average of the total cost of recent episodes.
        unit: The multiplier at which costs and returns have the same standard deviation.
        integral: The integral term, in units of log(multiplier).
    """

    # The late policies fluctuate around this fraction of `bound`, and one of them has to be shown
    # to satisfy `bound` itself.
    setpoint_fraction: ClassVar[float] = 0.9
    level: Tensor
    unit: Tensor
    integral: Tensor

    def __init__(self, bound: float) -> None:
        super().__init__(level=0, unit=0, integral=-1)
        self.bound = bound

    def get_step_costs(self, segment: Segment[Tensor]) -> Tensor:
        """Return the cost of each step, of shape [T, E]."""
        return segment.costs

    def get_running_totals(self, segment: Segment[Tensor]) -> Tensor:
        """Return the episode's total cost after each step, of shape [T, E]."""
        return segment.states.spent[:-1] + segment.costs

    def count_events(self, episode_count: Tensor) -> Tensor:
        """Return the expected number of informative events in `episode_count` episodes."""
        return episode_count

    def correct_cost_to_go(
        self, segment: Segment[Tensor], cost_to_go: Tensor, next_cost_to_go: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Replace the critic's estimates at s and s', [T, E], where the exact value is known."""
        return cost_to_go, next_cost_to_go

    @property
    def relative_error(self) -> Tensor:
        """The clipped relative excess of `level` over the setpoint."""
        return (self.level / (self.setpoint_fraction * self.bound) - 1).clamp(-1, 2)

    @property
    def multiplier(self) -> Tensor:
        """The reward that the policy gives up to avoid one unit of cost."""
        return self.unit * torch.exp(self.integral + PROPORTIONAL_GAIN * self.relative_error)

    def update_multiplier(self, segment: Segment[Tensor], budget_fraction: float) -> None:
        """Update `level` and `integral` with the episodes that ended on all ranks, if any did.

        Args:
            segment: A rollout's steps.
            budget_fraction: The fraction of the budget that they consumed.
        """
        ended = segment.ended.flatten()
        episode_count = sum_over_ranks(ended.sum()).to(self.level)
        has_episodes = episode_count > 0
        mean_cost, variance = mean_and_variance(self.get_running_totals(segment).flatten(), ended)

        is_first = has_episodes & (self.unit == 0)
        unit = _estimate_return_scale(segment) / variance.sqrt().clamp(min=self.bound)
        self.unit = torch.where(is_first, unit, self.unit)
        rate = (self.count_events(episode_count) / EVENTS_PER_ESTIMATE).clamp(0.2, 1)
        self.level = self.level.lerp(mean_cost, torch.where(is_first, 1, rate * has_episodes))
        gain = min(INTEGRAL_GAIN * budget_fraction, 0.5)
        integral = self.integral + gain * self.relative_error * has_episodes
        self.integral = integral.clamp(-LOG_RANGE, LOG_RANGE)


def _estimate_return_scale(segment: Segment[Tensor]) -> Tensor:
    """Return the standard deviation of the returns. If it is 0, that of the rewards, or else 1."""
    returns = segment.states.collected[:-1] + segment.rewards
    _, return_variance = mean_and_variance(returns.flatten(), segment.ended.flatten())
    _, reward_variance = mean_and_variance(segment.rewards.flatten())
    fallback = torch.where(reward_variance > 0, reward_variance, 1)
    return torch.where(return_variance > 0, return_variance, fallback).sqrt()


class FailureConstraint(CostConstraint):
    """An episode's first failure costs 1, so its expected cost is its probability of failure."""

    setpoint_fraction = 0.82

    def get_step_costs(self, segment: Segment[Tensor]) -> Tensor:
        return segment.failures.to(segment.costs)

    def get_running_totals(self, segment: Segment[Tensor]) -> Tensor:
        return (segment.states.failed[:-1] | segment.failures).to(segment.costs)

    def count_events(self, episode_count: Tensor) -> Tensor:
        return episode_count * self.bound

    def correct_cost_to_go(
        self, segment: Segment[Tensor], cost_to_go: Tensor, next_cost_to_go: Tensor
    ) -> tuple[Tensor, Tensor]:
        can_fail = ~segment.states.failed[:-1]
        return cost_to_go * can_fail, next_cost_to_go * (can_fail & ~segment.failures)


CONSTRAINT_CLASSES: dict[str, type[CostConstraint]] = {
    "failure": FailureConstraint,
    "cost": CostConstraint,
}
