"""Maximizing the mean under a constraint on the probability of failure.

An episode counts as failed at most once, so the state is augmented with whether it has failed. A
Lagrange multiplier turns the constraint into an ordinary objective, and the optimum mixes the two
deterministic policies on either side of the optimal multiplier.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError
from zoo.exact.moments import gather_next_values

MAX_CELLS = 50_000_000
TOLERANCE = 1e-12


@dataclass(frozen=True)
class StepPolicy:
    """A time-dependent policy, `actions[step, state + S * failed]`, with its exact metrics."""

    actions: Array
    mean: float
    second_moment: float
    failure: float


@dataclass(frozen=True)
class Mixture:
    """A policy that follows `risky` for an episode with `risky_probability`, and else `safe`."""

    safe: StepPolicy
    risky: StepPolicy
    risky_probability: float

    def average_metric(self, name: Literal["mean", "second_moment", "failure"]) -> float:
        safe_value = getattr(self.safe, name)
        risky_value = getattr(self.risky, name)
        return float(safe_value + self.risky_probability * (risky_value - safe_value))


def _add_failed_states(table: Table, failures: Array) -> tuple[Table, Array]:
    """Duplicate each state for use after a failure. Also return the mask of first failures."""
    state_count = table.shape[0]
    duplicated_fields = {
        name: np.concatenate([value, value])
        for name in ("probability", "reward", "terminal", "noise", "observations", "cost", "masks")
        if (value := getattr(table, name)) is not None
    }
    next_state = np.concatenate(
        [table.next_state + state_count * failures, table.next_state + state_count]
    )
    start = np.concatenate([table.start, np.zeros(state_count)])
    first_failures = np.concatenate([failures, np.zeros_like(failures)])
    return replace(table, **duplicated_fields, next_state=next_state, start=start), first_failures


def _maximize_lagrangian(
    table: Table, first_failures: Array, gamma: float, horizon: int, multiplier: float
) -> StepPolicy:
    """Maximize mean - multiplier * failure by backward induction.

    An infinite `multiplier` minimizes the probability of failure, and breaks ties by the mean.
    """
    states = np.arange(table.shape[0])
    mean = second_moment = failure = np.zeros(len(states))
    actions = np.zeros((horizon, len(states)), np.int64)
    for step in reversed(range(horizon)):
        next_means = gamma * gather_next_values(table, mean)
        squared_returns = (
            table.reward * (table.reward + 2 * next_means)
            + table.noise**2
            + gamma**2 * gather_next_values(table, second_moment)
        )
        outcome_failures = first_failures + gather_next_values(table, failure)
        action_means = (table.probability * (table.reward + next_means)).sum(2)
        action_second_moments = (table.probability * squared_returns).sum(2)
        action_failures = (table.probability * outcome_failures).sum(2)
        if multiplier == np.inf:
            safety = table.mask_scores(-action_failures)
            is_safest = safety >= safety.max(1, keepdims=True) - TOLERANCE
            scores = np.where(is_safest, action_means, -np.inf)
        else:
            scores = table.mask_scores(gamma**step * action_means - multiplier * action_failures)
        actions[step] = scores.argmax(1)
        mean = action_means[states, actions[step]]
        second_moment = action_second_moments[states, actions[step]]
        failure = action_failures[states, actions[step]]
    metrics = (float(table.start @ values) for values in (mean, second_moment, failure))
    return StepPolicy(actions, *metrics)


def maximize_constrained_mean(
    table: Table, failures: Array, max_failure: float, gamma: float, horizon: int
) -> Mixture:
    """Find the optimal mixture, given the mask `failures` [S, A, K] of failing outcomes."""
    if horizon * table.probability.size > MAX_CELLS:
        raise InputError(f"outcomes times steps exceed the limit of {MAX_CELLS:,}")
    augmented_table, first_failures = _add_failed_states(table, failures)
    risky = _maximize_lagrangian(augmented_table, first_failures, gamma, horizon, 0)
    safe = _maximize_lagrangian(augmented_table, first_failures, gamma, horizon, np.inf)
    if risky.failure <= max_failure:
        return Mixture(risky, risky, 1.0)
    if safe.failure > max_failure + TOLERANCE:
        raise InputError(
            f"no policy satisfies max_failure={max_failure:g}; the minimum probability of failure "
            f"is {safe.failure:.6g}"
        )
    while (failure_gap := risky.failure - safe.failure) > TOLERANCE:
        # Both policies have the same Lagrangian at this multiplier. If no policy has a larger one,
        # they are adjacent on the efficient frontier.
        multiplier = max((risky.mean - safe.mean) / failure_gap, 0)
        candidate = _maximize_lagrangian(
            augmented_table, first_failures, gamma, horizon, multiplier
        )
        gain = candidate.mean - safe.mean - multiplier * (candidate.failure - safe.failure)
        if gain <= 1e-10 * (abs(risky.mean) + abs(safe.mean) + multiplier * risky.failure):
            return Mixture(safe, risky, max(max_failure - safe.failure, 0) / failure_gap)
        if candidate.failure <= max_failure:
            safe = candidate
        else:
            risky = candidate
    return Mixture(safe, safe, 1.0)
