"""The distribution of the rest of an episode's return, given only the number of steps so far."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from zoo.data.segment import Segment
from zoo.data.traces import discounted_sums
from zoo.distributed import concatenate_ranks, sum_over_ranks
from zoo.networks.statistics import Statistics

DECAY = 0.9  # of the sums, for each rollout


class AgeMoments(NamedTuple):
    """Moments at each age, of shape [A + 1].

    Attributes:
        rewards: The mean reward of the next step.
        means: The mean of the remaining return.
        variances: Its variance, if the rewards are independent.
        ending_variances: The part of that variance that is due to when the episode ends.
    """

    rewards: Tensor
    means: Tensor
    variances: Tensor
    ending_variances: Tensor


class RemainingReturn(Statistics):
    """A Markov chain on the episode's age, fitted to the recent steps of all ranks.

    Attributes:
        sums: [4, A], for each age the decayed sums over its steps of 1, of the reward, of the
            reward's square, and of whether the episode continued.
    """

    sums: Tensor

    def __init__(self) -> None:
        super().__init__(sums=[[], [], [], []])

    def add_steps(self, segment: Segment[Tensor]) -> None:
        ages = segment.states.ages[:-1].flatten()
        rewards = segment.rewards.flatten()
        terms = torch.stack(
            [rewards**0, rewards, rewards**2, (~segment.ended).flatten().to(rewards)]
        )
        age_count = max(int(concatenate_ranks(ages.max()[None]).max()) + 1, self.sums.shape[1])
        new_sums = sum_over_ranks(terms.new_zeros(4, age_count).index_add_(1, ages, terms))
        self.sums = DECAY * pad(self.sums, (0, age_count - self.sums.shape[1])) + new_sums

    def compute_moments(self) -> AgeMoments:
        counts = self.sums[0].clamp(min=torch.finfo(self.sums.dtype).tiny)
        mean_reward, mean_square, survival = pad(self.sums[1:] / counts, (0, 1))
        means = discounted_sums(mean_reward, survival)
        reward_variance = (mean_square - mean_reward**2).clamp(min=0)
        end_variance = (survival * (1 - survival)).clamp(min=0) * means.roll(-1) ** 2
        return AgeMoments(
            rewards=mean_reward,
            means=means,
            variances=discounted_sums(reward_variance + end_variance, survival),
            ending_variances=discounted_sums(end_variance, survival),
        )
