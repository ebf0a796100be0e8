"""The direct and the indirect variance critic of a fixed policy, trained on the same steps."""

from typing import NamedTuple

import numpy as np

from zoo.agents.linear.kernel_envs import TableKernelEnv
from zoo.agents.linear.loop import SAMPLED, run_episodes_compiled
from zoo.agents.linear.rules import Learner, Trajectory, direct_target, second_moment_target
from zoo.arrays import Array
from zoo.jit import compile_kernel

MIN_ELIGIBILITY = 1e-4  # a trace is cut off once it has decayed to this value


class Estimators(NamedTuple):
    """Tabular critics, with one version of sigma and of M for each of K step sizes."""

    q: Array  # [S, A]
    sigma: Array  # [S, A, K]
    m: Array  # [S, A, K]
    steps: Array  # [K], the step sizes
    errors: Array  # [K], a scratch buffer for the TD errors
    visits: Array  # [S, A]
    value_step: float
    trace: float  # lambda


@compile_kernel
def _propagate_errors(
    critic: Array, estimators: Estimators, trajectory: Trajectory, t: int, gamma: float
) -> None:
    """Apply TD(lambda) to `critic` at the discount (gamma rho)^2, with accumulating traces."""
    eligibility = 1.0
    while t >= 0 and eligibility > MIN_ELIGIBILITY:
        estimates = critic[trajectory.features[t, 0], trajectory.actions[t]]
        for k in range(len(estimates)):
            estimates[k] += estimators.steps[k] * eligibility * estimators.errors[k]
        eligibility *= estimators.trace * (gamma * trajectory.ratios[t]) ** 2
        t -= 1


@compile_kernel
def train_estimators(
    env: TableKernelEnv,
    actor: Learner,
    estimators: Estimators,
    episode_count: int,
    scratch_schedule: Array,
    trajectory: Trajectory,
    rng: np.random.Generator,
) -> None:
    """Run `episode_count` more episodes of `actor`, and update `estimators` in place.

    Kernels cannot allocate, so the caller provides `scratch_schedule`, of shape [1, 4].
    """
    q = estimators.q
    sigma = estimators.sigma
    m = estimators.m
    errors = estimators.errors
    for _ in range(episode_count):
        length = run_episodes_compiled(
            env, actor, SAMPLED, scratch_schedule, trajectory, rng, scratch_schedule[0]
        )
        for t in range(length):
            index = trajectory.features[t, 0], trajectory.actions[t]
            next_index = trajectory.features[t + 1, 0], trajectory.actions[t + 1]
            terminated = t + 1 == length and length < len(trajectory.actions) - 1
            reward = trajectory.rewards[t]
            gamma_rho = 0.0 if terminated else actor.gamma * trajectory.ratios[t + 1]
            delta = reward + gamma_rho * q[next_index] - q[index]
            for k in range(len(errors)):
                target = direct_target(delta, gamma_rho, sigma[next_index][k])
                errors[k] = target - sigma[index][k]
            _propagate_errors(sigma, estimators, trajectory, t, actor.gamma)
            for k in range(len(errors)):
                target = second_moment_target(reward, gamma_rho, q[next_index], m[next_index][k])
                errors[k] = target - m[index][k]
            _propagate_errors(m, estimators, trajectory, t, actor.gamma)
            q[index] += estimators.value_step * delta
            estimators.visits[index] += 1
