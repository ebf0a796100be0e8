"""Planning for the lower tail, in environments with a finite horizon and integer rewards."""

from dataclasses import dataclass

import numpy as np

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError
from zoo.exact.moments import gather_next_values
from zoo.risk import RiskMeasure
from zoo.risk.distribution import check_alpha

MAX_CELLS = 50_000_000


def _compute_max_total(table: Table, gains: Array) -> float:
    """Compute the largest sum of `gains` [S, A, K] along any possible path from any state."""
    is_possible = table.probability > 0
    totals: Array = np.zeros(table.shape[0])
    for _ in range(len(totals) + 1):
        previous_totals = totals
        outcome_totals = gains + gather_next_values(table, totals)
        totals = np.where(is_possible, outcome_totals, -np.inf).max((1, 2))
        if (totals == previous_totals).all():
            return float(totals.max())
    raise InputError("planning for the tail needs a finite horizon")


def _compute_grid_and_horizon(table: Table) -> tuple[Array, int]:
    """Return all integers from the worst to the best remaining return, [T], and the horizon."""
    if table.noise.any() or (table.reward % 1).any():
        raise InputError("planning for the tail needs integer rewards without noise")
    horizon = int(_compute_max_total(table, np.ones_like(table.reward)))
    low = min(-_compute_max_total(table, -table.reward), 0)
    high = max(_compute_max_total(table, table.reward), 0)
    if (high - low + 1) * table.probability.size > MAX_CELLS:
        raise InputError(f"outcomes times possible returns exceed the limit of {MAX_CELLS:,}")
    return np.arange(int(low), int(high) + 1), horizon


def _gather_shifted(table: Table, values: Array) -> tuple[Array, Array]:
    """Return `values[s', t - r]` for each outcome, [S, A, K, T], and the index's overflow."""
    indices = np.arange(values.shape[1]) - table.reward[..., None].astype(np.int64)
    clipped_indices = indices.clip(0, values.shape[1] - 1)
    return values[table.next_state[..., None], clipped_indices], indices - clipped_indices


def _average_outcomes(table: Table, terminal_values: Array, nonterminal_values: Array) -> Array:
    values = np.where(table.terminal[..., None], terminal_values, nonterminal_values)
    return np.asarray((table.probability[..., None] * values).sum(2))


def _select_best(scores: Array, means: Array) -> Array:
    """Return the argmax of `scores` along axis 1, breaking ties by the largest of `means`."""
    is_best = scores >= scores.max(1, keepdims=True) - 1e-9
    return np.asarray(np.where(is_best, means, -np.inf).argmax(1))


@dataclass(frozen=True)
class ThresholdPolicy:
    """The policy that maximizes the CVaR of the whole return. It is a `PolicyFunction`."""

    value: float
    threshold: int
    lowest_threshold: int
    actions: Array  # [S, T], by state and by `threshold` minus the reward so far
    action_count: int

    def __call__(self, states: Array, partial_returns: Array) -> Array:
        columns = (self.threshold - partial_returns - self.lowest_threshold).astype(np.int64)
        actions = self.actions[states, columns.clip(0, self.actions.shape[1] - 1)]
        return np.asarray(np.eye(self.action_count)[actions])


def maximize_static_cvar(table: Table, alpha: float) -> ThresholdPolicy:
    """Maximize b - E(b - Z)+ / alpha over the threshold b and the policy (Bauerle and Ott 2011)."""
    check_alpha(alpha)
    thresholds, horizon = _compute_grid_and_horizon(table)
    rewards = table.reward[..., None]
    shortfalls = means = np.zeros((table.shape[0], len(thresholds)))
    for _ in range(horizon):
        next_shortfalls, overflow = _gather_shifted(table, shortfalls)
        next_means, _ = _gather_shifted(table, means)
        # Above the best return, the shortfall grows with the threshold at a slope of 1.
        action_shortfalls = _average_outcomes(
            table, np.maximum(thresholds - rewards, 0), next_shortfalls + overflow.clip(0)
        )
        action_means = _average_outcomes(table, rewards, rewards + next_means)
        actions = _select_best(table.mask_scores(-action_shortfalls), action_means)
        shortfalls = np.take_along_axis(action_shortfalls, actions[:, None], 1)[:, 0]
        means = np.take_along_axis(action_means, actions[:, None], 1)[:, 0]
    values = thresholds - table.start @ shortfalls / alpha
    best_index = int(_select_best(values[None], (table.start @ means)[None])[0])
    return ThresholdPolicy(
        value=float(values[best_index]),
        threshold=int(thresholds[best_index]),
        lowest_threshold=int(thresholds[0]),
        actions=actions,
        action_count=table.shape[1],
    )


def maximize_per_step_risk(table: Table, measure: RiskMeasure) -> Array:
    """Find the policy [S, A] that maximizes `measure` of the *remaining* return at each step.

    IQN with a distortion would learn this policy with a perfect critic.
    """
    atoms, horizon = _compute_grid_and_horizon(table)
    states = np.arange(table.shape[0])
    masses = np.tile(1.0 * (atoms == 0), (len(states), 1))
    for _ in range(horizon):
        next_masses, overflow = _gather_shifted(table, masses)
        action_masses = _average_outcomes(
            table, atoms == table.reward[..., None], next_masses * (overflow == 0)
        )
        # Until the sweeps reach a state, all of its mass may lie outside the range of `atoms`.
        action_masses[..., atoms == 0] += action_masses.sum(-1, keepdims=True) == 0
        scores = measure(np.broadcast_to(atoms, action_masses.shape), action_masses)
        actions = _select_best(table.mask_scores(scores), action_masses @ atoms)
        masses = action_masses[states, actions]
    return np.asarray(np.eye(table.shape[1])[actions])
