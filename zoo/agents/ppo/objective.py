"""Maximizes any risk measure of the whole return, as an ordinary sum of rewards.

To first order, raising a measure is raising E u(Z - b), where u is the measure's utility under the
current distribution of returns and b is its threshold (Bauerle and Ott 2011). The policy observes
x, the reward so far minus b. With G[t] the return that remains at step t, the potential

    phi[t](x) = E u(x + G[t])

equals u(Z - b) at the episode's end, and each step's reward is its increase. So the rewards sum to
the utility, and a loss feels the curvature of u when it occurs, however many steps remain.

For CVaR, u is flat above b, so most episodes teach little and a poor threshold is a local optimum.
Training therefore starts with the mean, continues with the quadratic function closest to u, which
is a variance penalty on each step, and only then moves to u itself. A penalty on the variance of
an episode's length would reward ending it early, so of that part only the downside is penalized.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from zoo.agents.ppo.policy import ObjectivePolicy
from zoo.agents.ppo.remaining_return import RemainingReturn
from zoo.arrays import Array
from zoo.data.segment import Segment
from zoo.distributed import concatenate_ranks, mean_and_variance
from zoo.networks.statistics import Statistics
from zoo.risk import RiskMeasure
from zoo.risk.utility import Utility, derive_utility

# Fractions of the training that remains after `agent.risk_start`.
MEASURE_RAMP = np.array([0.0, 0.1])  # from the mean to the measure
UTILITY_RAMP = np.array([0.15, 0.5])  # from the quadratic approximation to the utility
RAMP_EPISODES = 15_000  # the fewest episodes of that ramp
# Only episodes near the threshold teach how to act on x, and each teaches less the longer it is. So
# the last two values apply to episodes of this length, and shrink in proportion for shorter ones.
LONG_EPISODE_STEPS = 250
MEAN_WEIGHT = 0.03  # in u, so that it has a slope everywhere
# Each step's reward already includes its expected effect on the return, so the critic discounts
# the remainder.
CRITIC_DISCOUNT = 0.995
THRESHOLD_NOISE = 0.4, 0.2  # in standard deviations of the return, at the start and at the end
# The window of recent returns has the larger of these two sizes.
WINDOW_ROLLOUTS = 3
WINDOW_EPISODES = 400
ADVANTAGE_TRACKING_RATE = 0.1


class Objective(Statistics):
    """Updates the threshold of an `ObjectivePolicy`, and computes the rewards that it learns from.

    Args:
        measure: The risk measure to maximize.
        policy: The policy whose threshold it sets.
        risk_start: The fraction of training in which it maximizes the mean.

    Attributes:
        returns: [N], the recent returns of all ranks.
        thresholds: [N], the perturbed thresholds of those episodes.
        episode_count: The number of episodes so far.
        noise: The standard deviation with which training episodes perturb the threshold.
        advantage_variance: A moving average over the rollouts.
    """

    returns: Tensor
    thresholds: Tensor
    episode_count: Tensor
    noise: Tensor
    advantage_variance: Tensor

    def __init__(self, measure: RiskMeasure, policy: ObjectivePolicy, risk_start: float) -> None:
        super().__init__(returns=[], thresholds=[], episode_count=0, noise=0, advantage_variance=0)
        self.measure = measure
        self.policy = policy
        self.risk_start = risk_start
        self.remaining_return = RemainingReturn()

    @property
    def threshold(self) -> float:
        return float(self.policy.plan.threshold)

    def get_return_std(self) -> float:
        return float(self.returns.std(correction=0)) if len(self.returns) else 0.0

    def estimate_value(self) -> float:
        """Return the measure of the recent returns, or -inf while they are too few."""
        if len(self.returns) < WINDOW_EPISODES:
            return -math.inf
        return float(self.measure(self.returns))

    def apply_utility(self, segment: Segment[Tensor], progress: float) -> Segment[Tensor]:
        """Update the threshold, and return `segment` with the rewards for this `progress`."""
        self._record_episodes(segment)
        self.remaining_return.add_steps(segment)
        moments = self.remaining_return.compute_moments()
        means = moments.means
        ages = segment.states.ages[:-1]
        continues = ~segment.ended
        td_errors = segment.rewards + continues * means[ages + 1] - means[ages]
        if len(self.returns) < 2:
            return replace(segment, rewards=td_errors)

        u = self._update_utility(progress)
        total_variance = moments.variances[0].clamp(min=1e-30)
        shortfalls = (means[0] - segment.states.collected[:-1] - segment.rewards).clamp(min=0)
        ending_fraction = moments.ending_variances[0] / total_variance
        squared_errors = (segment.rewards - moments.rewards[ages]) ** 2
        squared_errors += 2 * ending_fraction * segment.ended * shortfalls**2
        quadratic_rewards = td_errors - u.variance_weight * squared_errors

        # Rewards are not independent, so the variances are scaled to that of the returns.
        stds = self.get_return_std() * (moments.variances / total_variance).sqrt()
        x = segment.states.memory[:-1, :, 0]
        next_x = x + segment.rewards
        phi = u.expect_normal(x + means[ages], stds[ages])
        next_phi = u.expect_normal(next_x + continues * means[ages + 1], continues * stds[ages + 1])
        length_fraction = min((len(means) - 1) / LONG_EPISODE_STEPS, 1)
        weight = min(
            self._get_ramp_value(length_fraction * UTILITY_RAMP, progress),
            float(self.episode_count) / (length_fraction * RAMP_EPISODES),
        )
        return replace(segment, rewards=quadratic_rewards.lerp(next_phi - phi, weight))

    def _record_episodes(self, segment: Segment[Tensor]) -> None:
        states = segment.states.select_rows(slice(-1))
        thresholds = concatenate_ranks((states.collected - states.memory[..., 0])[segment.ended])
        self.episode_count += len(thresholds)
        window = max(WINDOW_ROLLOUTS * len(thresholds), WINDOW_EPISODES)
        self.thresholds = torch.cat([self.thresholds, thresholds])[-window:]
        returns = torch.cat([self.returns, concatenate_ranks(segment.returns)])
        self.returns = returns[len(returns) - len(self.thresholds) :]

    def _remove_threshold_effect(self) -> Tensor:
        """Estimate the recent returns at their mean threshold, by linear regression.

        A policy may trade all of its surplus for safety, so that its return follows its threshold.
        The low thresholds would then make up the tail, and lower the next threshold without end.
        """
        deviations = self.thresholds - self.thresholds.mean()
        slope = deviations @ self.returns / (deviations @ deviations).clamp(min=1e-30)
        return self.returns - slope.clamp(0, 1) * deviations

    def _get_ramp_value(self, ramp: Array, progress: float) -> float:
        return float(np.interp((progress - self.risk_start) / (1 - self.risk_start), ramp, (0, 1)))

    def _update_utility(self, progress: float) -> Utility:
        """Set the threshold and its noise, and return u as a function of Z - b."""
        strength = max(self._get_ramp_value(MEASURE_RAMP, progress), 0.001)
        utility = derive_utility(self.measure.weakened(strength), self._remove_threshold_effect())
        self.policy.plan.threshold = utility.threshold
        self.noise.fill_(np.interp(progress, (0, 1), THRESHOLD_NOISE) * self.get_return_std())
        risk_weight = (1 - MEAN_WEIGHT) * (progress >= self.risk_start)
        slopes = risk_weight * utility.slopes / utility.mean_slope + (1 - risk_weight)
        return Utility(utility.knots - utility.threshold, slopes)

    def normalize_advantages(self, advantage: Tensor) -> Tensor:
        """Center `advantage` [B], and divide it by its standard deviation over recent rollouts.

        A rollout's own deviation would shrink exactly those rollouts that hold a rare loss.
        """
        mean, variance = mean_and_variance(advantage)
        average = self.advantage_variance.lerp(variance, ADVANTAGE_TRACKING_RATE)
        self.advantage_variance = torch.where(self.advantage_variance > 0, average, variance)
        return (advantage - mean) / (self.advantage_variance.sqrt() + 1e-12)

    def sample_exploration_memory(self, count: int, rng: np.random.Generator) -> Array:
        """Sample the initial memory [count, 2] of episodes, each with a perturbed threshold."""
        memory = self.policy.initial_memory(count)
        memory[:, 0] += float(self.noise) * rng.standard_normal(count)
        return memory
