"""The exact mean and variance of a policy's return (Sobel 1982)."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import MatrixRankWarning, spsolve

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError


class UnboundedError(InputError):
    """A moment of the return is infinite, or its recursion has no solution."""


@dataclass(frozen=True)
class Moments:
    """The mean and variance of a policy's discounted return.

    Attributes:
        mean: The mean under the initial state distribution.
        variance: The variance under the initial state distribution.
        state_mean: The mean from each state, of shape [S].
        state_variance: The variance from each state, of shape [S].
        q: The mean after each action in each state, of shape [S, A].
        sigma: The variance after each action in each state, of shape [S, A].
    """

    mean: float
    variance: float
    state_mean: Array
    state_variance: Array
    q: Array
    sigma: Array


def gather_next_values(table: Table, values: Array) -> Array:
    """Return `values` [S, ...] at each outcome's next state, [S, A, K, ...], or 0 if terminal."""
    continues = ~table.terminal.reshape(table.terminal.shape + (1,) * (values.ndim - 1))
    return np.asarray(values[table.next_state] * continues)


def action_values(table: Table, gamma: float, values: Array) -> Array:
    """Compute Q [S, A] from the state `values` [S] by one Bellman backup."""
    returns = table.reward + gamma * gather_next_values(table, values)
    return np.asarray((table.probability * returns).sum(2))


def _build_transition_matrix(
    table: Table, weights: Array, factor: Array | float = 1.0
) -> sparse.csr_array:
    """Build the [S, S] matrix of nonterminal transitions, given action `weights` [S, A]."""
    state_count = table.shape[0]
    entries = weights[..., None] * table.probability * ~table.terminal * factor
    indices = entries.nonzero()
    coordinates = indices[0], table.next_state[indices]
    return sparse.csr_array((entries[indices], coordinates), shape=(state_count, state_count))


def _solve_fixed_point(matrix: sparse.csr_array, offset: Array, moment_name: str) -> Array:
    """Solve x = offset + matrix @ x."""
    system = (sparse.eye_array(len(offset)) - matrix).tocsc()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MatrixRankWarning)
        solution, visit_counts = spsolve(system, np.stack([offset, np.ones_like(offset)], axis=1)).T
    # A non-negative matrix has a spectral radius below 1 exactly when these are all positive.
    if not ((visit_counts > 0) & (visit_counts < 1e12)).all():
        raise UnboundedError(
            f"the return's {moment_name} is unbounded: its recursion does not contract"
        )
    return np.asarray(solution)


def _iterate_recursion(matrix: sparse.csr_array, offset: Array, step_count: int) -> Array:
    """Apply x = offset + matrix @ x `step_count` times from x = 0, stopping at a fixed point."""
    values = np.zeros_like(offset)
    for _ in range(step_count):
        previous_values = values
        values = offset + matrix @ values
        if (values == previous_values).all():
            break
    return values


def moments(
    table: Table,
    policy: Array,
    gamma: float,
    *,
    horizon: int | None = None,
    behaviour: Array | None = None,
    ratio_cap: float = np.inf,
) -> Moments:
    """Compute the exact mean and variance of a memoryless policy's discounted return.

    Args:
        table: The transition table, such as `zoo.Task(name).table`.
        policy: Action probabilities of shape [S, A], whose rows sum to 1.
        gamma: The discount factor, in [0, 1].
        horizon: The maximum number of steps of an episode, or None for no limit.
        behaviour: The action probabilities [S, A] of a behavior policy. If given, the moments are
            those of the importance-weighted return, which off-policy critics learn.
        ratio_cap: The upper bound of each step's importance ratio.

    Returns:
        The moments from the initial distribution, from each state, and after each action.

    Raises:
        UnboundedError: If `horizon` is None and the mean or the variance is infinite.
    """
    if policy.shape != table.shape or not np.allclose(policy.sum(1), 1) or (policy < 0).any():
        raise InputError(f"policy must be probabilities of shape {table.shape} whose rows sum to 1")
    # The prefixes `first` and `second` denote the first and the second moment of the return.
    first_weights = second_weights = policy
    if behaviour is not None:
        ratios = np.divide(policy, behaviour, out=np.zeros(table.shape), where=behaviour > 0)
        ratios = np.minimum(ratios, ratio_cap)
        first_weights = behaviour * ratios
        second_weights = behaviour * ratios**2
    squared_rewards = (table.probability * (table.reward**2 + table.noise**2)).sum(2)
    first_offset = (first_weights * (table.probability * table.reward).sum(2)).sum(1)
    second_offset = (second_weights * squared_rewards).sum(1)
    first_matrix = gamma * _build_transition_matrix(table, first_weights)
    second_matrix = gamma**2 * _build_transition_matrix(table, second_weights)
    cross_matrix = 2 * gamma * _build_transition_matrix(table, second_weights, table.reward)

    if horizon is None:
        first_moment = _solve_fixed_point(first_matrix, first_offset, "mean")
        second_offset = second_offset + cross_matrix @ first_moment
        second_moment = _solve_fixed_point(second_matrix, second_offset, "variance")
    else:
        blocks = [[first_matrix, None], [cross_matrix, second_matrix]]
        matrix = sparse.block_array(blocks, format="csr")
        offset = np.concatenate([first_offset, second_offset])
        first_moment, second_moment = np.split(_iterate_recursion(matrix, offset, horizon - 1), 2)

    q = action_values(table, gamma, first_moment)
    cross_terms = 2 * gamma * table.reward * gather_next_values(table, first_moment)
    future_terms = cross_terms + gamma**2 * gather_next_values(table, second_moment)
    action_second_moment = squared_rewards + (table.probability * future_terms).sum(2)
    first_moment = (first_weights * q).sum(1)
    second_moment = (second_weights * action_second_moment).sum(1)
    mean = float(table.start @ first_moment)
    return Moments(
        mean=mean,
        variance=max(float(table.start @ second_moment) - mean**2, 0.0),
        state_mean=first_moment,
        state_variance=np.maximum(second_moment - first_moment**2, 0),
        q=q,
        sigma=np.maximum(action_second_moment - q**2, 0),
    )
