"""Runs a policy's episodes on the model of a dataset."""

from dataclasses import dataclass

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.evaluation.adapters import EpisodeBatch, PolicyAdapter, StoredPolicyAdapter
from zoo.evaluation.offline.model import TransitionModel
from zoo.evaluation.offline.steps import RowIndex, TransitionTable, get_action_offset


@dataclass(frozen=True)
class ModelRollout:
    """R episodes on one member of the model, with their V draws of rows and their Q queries."""

    returns: Array  # [R]
    costs: Array  # [R], summed without discount
    failed: Array  # [R], whether a step had a cost
    is_unmatched: Array  # [R], whether the episode stopped because no row matched its query
    exceeds_horizon: Array  # [R], whether it was longer than every episode of the dataset
    adjusted_fraction: float  # the fraction of the steps that a regression adjusted
    draw_episodes: Array  # [V], the episode of each draw
    draw_pools: Array  # [V]
    draw_rows: Array  # [V]
    query_episodes: Array  # [Q], the episode of each query, in the order of time
    queries: Array  # [Q, D + K], the state and the action of each step


class _ModelOutputChecker:
    """The `FiniteChecker` that an adapter receives in place of a simulator."""

    def check_finite(self, name: str, values: Array, env_indices: Array) -> None:
        if not np.isfinite(values).all():
            raise InputError(f"the model of the dataset gave a NaN or infinite {name}")


def run_rollout(
    adapter: PolicyAdapter, model: TransitionModel, member: int, episode_count: int, gamma: float
) -> ModelRollout:
    """Run `episode_count` episodes on `member` of `model`, with returns discounted by `gamma`."""
    returns, costs = np.zeros((2, episode_count))
    failed, is_unmatched, exceeds_horizon = np.zeros((3, episode_count), bool)
    draw_chunks = []
    query_chunks = []
    adjusted_chunks = []
    batch_size = episode_count if adapter.is_batched else 1
    for first_episode in range(0, episode_count, batch_size):
        episodes = np.arange(first_episode, first_episode + batch_size)
        step = model.reset(batch_size)
        memory = adapter.start_episodes(batch_size)
        draw_chunks.append((episodes, step.pools, step.rows))
        states = step.states
        for step_index in range(model.table.horizon):
            actions = _select_actions(adapter, model.table, states, memory)
            queries = np.concatenate([states, actions], axis=1, dtype=np.float32)
            query_chunks.append((episodes, queries))
            step = model.step(queries, step_index, member)
            matched = step.pools >= 0
            draw_chunks.append((episodes[matched], step.pools[matched], step.rows[matched]))
            adjusted_chunks.append(step.is_adjusted)
            rewards = step.payoffs[:, 0]
            step_costs = step.payoffs[:, 1:].sum(1)
            is_unmatched[episodes] = ~matched
            returns[episodes] += gamma**step_index * rewards
            costs[episodes] += step_costs
            failed[episodes] |= step_costs > 0
            is_running = ~step.done
            memory = adapter.update_memory(memory, rewards)[is_running]
            episodes = episodes[is_running]
            states = step.states[is_running]
            if not len(episodes):
                break
        exceeds_horizon[episodes] = True
    draw_episodes, draw_pools, draw_rows = map(np.concatenate, zip(*draw_chunks, strict=True))
    query_episodes, queries = map(np.concatenate, zip(*query_chunks, strict=True))
    return ModelRollout(
        returns=returns,
        costs=costs,
        failed=failed,
        is_unmatched=is_unmatched,
        exceeds_horizon=exceeds_horizon,
        adjusted_fraction=np.concatenate(adjusted_chunks).mean(),
        draw_episodes=draw_episodes,
        draw_pools=draw_pools,
        draw_rows=draw_rows,
        query_episodes=query_episodes,
        queries=queries,
    )


def _select_actions(
    adapter: PolicyAdapter, table: TransitionTable, states: Array, memory: Array
) -> Array:
    """Return the policy's actions [Q, K] in `states`, in the encoding of `table.actions`."""
    rows = labels = np.arange(len(states))
    if isinstance(adapter, StoredPolicyAdapter) and adapter.deterministic:
        # A deterministic network is evaluated once for each distinct input.
        index = RowIndex(np.column_stack([states, memory]))
        rows = index.first_rows
        labels = index.labels
    batch = EpisodeBatch(rows, *table.decode_states(states[rows]), memory[rows])
    actions = adapter.select_actions(_ModelOutputChecker(), batch)
    return np.asarray(actions)[labels].reshape(len(states), -1) - get_action_offset(table.dataset)
