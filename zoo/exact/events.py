"""Exact event probabilities and expected sums under a memoryless policy."""

from dataclasses import replace

import numpy as np

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.exact.moments import moments
from zoo.simulation.failure import FailureRule


def mark_failures(table: Table, rule: FailureRule | None) -> Array | None:
    """Return the mask [S, A, K] of failing outcomes, or None if the table cannot determine it."""
    if rule and rule.kind == "cost" and table.cost is not None:
        return table.cost > 0
    return table.terminal if rule and rule.kind == "terminated" else None


def expected_sum(table: Table, policy: Array, values: Array, horizon: int) -> float:
    """Compute the expected undiscounted sum of `values` [S, A, K] over at most `horizon` steps."""
    value_table = replace(table, reward=values.astype(float), noise=np.zeros_like(table.noise))
    return moments(value_table, policy, 1.0, horizon=horizon).mean


def event_probability(table: Table, policy: Array, event: Array, horizon: int) -> float:
    """Compute the probability that an episode has an outcome in the mask `event` [S, A, K]."""
    stopped_table = replace(table, terminal=table.terminal | event)
    return min(expected_sum(stopped_table, policy, event, horizon), 1.0)
