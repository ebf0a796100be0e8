"""Planning for the mean, with or without a penalty on the variance."""

import numpy as np

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.exact.moments import UnboundedError, action_values, moments


def greedy_policy(scores: Array) -> Array:
    """Return the one-hot policy [S, A] that takes each state's first action with the top score."""
    return np.asarray(np.eye(scores.shape[1])[scores.round(9).argmax(1)])


def maximize_mean(table: Table, gamma: float) -> Array:
    """Find the policy [S, A] with the largest expected return, by value iteration."""
    values = np.zeros(table.shape[0])
    for _ in range(100_000):
        q = table.mask_scores(action_values(table, gamma, values))
        previous_values = values
        values = q.max(1)
        if np.abs(values - previous_values).max() < 1e-12 * (1 + np.abs(values).max()):
            return greedy_policy(q)
    raise UnboundedError(f"the optimal return is unbounded at gamma={gamma}")


def maximize_penalized_mean(table: Table, gamma: float, psi: float) -> Array:
    """Find a policy that is greedy in its own Q - psi sigma, near the point where VPAC converges.

    There can be several such policies, or none. This tracks the one that starts at the risk-neutral
    optimum as psi increases. Policy iteration is damped, because the undamped form cycles.
    """
    policy = maximize_mean(table, gamma)
    for current_psi in np.minimum(np.arange(1, 151) / 100, 1) * psi:
        policy_moments = moments(table, policy, gamma)
        scores = table.mask_scores(policy_moments.q - current_psi * policy_moments.sigma)
        policy += 0.2 * (greedy_policy(scores) - policy)
    return greedy_policy(policy)
