"""The exact distribution of a policy's undiscounted return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError

MAX_ATOMS_VISITED = 2_000_000
MAX_POLICY_QUERIES = 300_000  # to a policy with memory, where each query may run a network
NEGLIGIBLE_MASS = 1e-15

# Maps states [N] and their episodes' rewards so far [N] to action probabilities [N, A].
PolicyFunction = Callable[[Array, Array], Array]


class Controller(NamedTuple):
    """A policy with an opaque memory of M numbers."""

    initial_memory: Array  # [M]
    get_probabilities: Callable[[Array, Array], Array]  # states [N] and memory [N, M] to [N, A]
    remember: Callable[[Array, Array], Array]  # memory [N, M] and rewards [N] to the next memory


class PropagationResult(NamedTuple):
    """The distribution of a policy's return, its probability of failure and its expected cost."""

    returns: Array  # in increasing order
    masses: Array
    failure: float
    cost: float
    unfinished: float  # the mass that had not terminated at the horizon


class TooManyAtomsError(InputError):
    """The distribution is continuous, or has too many values to enumerate."""


def return_distribution(
    table: Table, policy: Array | PolicyFunction | Controller, horizon: int | None = None
) -> tuple[Array, Array]:
    """Compute the sorted values of the return and their masses. An array `policy` is [S, A]."""
    result = propagate_mass(table, policy, horizon)
    return result.returns, result.masses


def propagate_mass(
    table: Table,
    policy: Array | PolicyFunction | Controller,
    horizon: int | None = None,
    failures: Array | None = None,
) -> PropagationResult:
    """Propagate the mass of each (state, memory, return) forward until the episodes have ended.

    `failures` [S, A, K] marks the outcomes at which an episode fails.
    """
    if table.noise.any():
        raise TooManyAtomsError("the rewards are continuous, so the return has no atoms")
    controller = policy if isinstance(policy, Controller) else None
    states = table.start.nonzero()[0]
    partial_returns = np.zeros(len(states))
    masses = table.start[states]
    unfailed_fractions = np.ones(len(states))
    memory = np.tile(controller.initial_memory if controller else [], (len(states), 1))
    terminal_returns: list[Array] = []
    terminal_masses: list[Array] = []
    step_count = visit_count = query_count = 0
    failure = cost = 0.0
    while masses.sum() > NEGLIGIBLE_MASS and step_count != horizon:
        step_count += 1
        visit_count += len(states) + 100  # each step also has a fixed overhead
        if controller:
            unique_rows, groups = group_equal_rows(states, *memory.T)
            query_count += len(unique_rows)
        if visit_count > MAX_ATOMS_VISITED or query_count > MAX_POLICY_QUERIES:
            raise TooManyAtomsError("the return takes too many values to enumerate")
        if isinstance(policy, Controller):
            unique_probabilities = policy.get_probabilities(
                states[unique_rows], memory[unique_rows]
            )
            probabilities = unique_probabilities[groups]
        else:
            probabilities = policy(states, partial_returns) if callable(policy) else policy[states]

        # Expand each atom into its possible outcomes.
        joint_masses = masses[:, None, None] * probabilities[..., None] * table.probability[states]
        parents, actions, outcomes = joint_masses.nonzero()
        transitions = states[parents], actions, outcomes
        rewards = table.reward[transitions]
        outcome_returns = partial_returns[parents] + rewards
        outcome_masses = joint_masses[parents, actions, outcomes]
        unfailed_masses = outcome_masses * unfailed_fractions[parents]
        if failures is not None:
            failure += unfailed_masses @ failures[transitions]
            unfailed_masses *= ~failures[transitions]
        if table.cost is not None:
            cost += outcome_masses @ table.cost[transitions]
        is_running = ~table.terminal[transitions]
        terminal_returns.append(outcome_returns[~is_running])
        terminal_masses.append(outcome_masses[~is_running])

        # Merge the running outcomes that have the same state, return and memory.
        states = table.next_state[transitions][is_running]
        partial_returns = outcome_returns[is_running]
        memory = memory[parents[is_running]]
        if controller and is_running.any():
            memory = controller.remember(memory, rewards[is_running])
        unique_rows, groups = group_equal_rows(states, partial_returns, *memory.T)
        states = states[unique_rows]
        partial_returns = partial_returns[unique_rows]
        memory = memory[unique_rows]
        masses = np.bincount(groups, outcome_masses[is_running], len(states))
        unfailed_fractions = np.bincount(groups, unfailed_masses[is_running], len(states)) / masses

    returns = np.concatenate([*terminal_returns, partial_returns])
    unique_rows, groups = group_equal_rows(returns)
    return PropagationResult(
        returns=returns[unique_rows],
        masses=np.bincount(groups, np.concatenate([*terminal_masses, masses]), len(unique_rows)),
        failure=min(float(failure), 1.0),
        cost=float(cost),
        unfinished=float(masses.sum()),
    )


def group_equal_rows(*columns: Array) -> tuple[Array, Array]:
    """Group the rows of `columns` that are equal up to rounding.

    Returns:
        The index of one row of each group, in sorted order, and the group index of every row.
    """
    keys = np.array(columns, float)
    keys = (keys / np.abs(keys).max(1, keepdims=True, initial=1e-300)).round(12)
    order = np.lexsort(keys)
    starts_group = np.ones(len(order), bool)
    starts_group[1:] = (np.diff(keys[:, order]) != 0).any(0)
    groups = np.empty(len(order), np.int64)
    groups[order] = starts_group.cumsum() - 1
    return order[starts_group], groups
