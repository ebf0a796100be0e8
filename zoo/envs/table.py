"""A finite environment's transition table, which simulators, learners and solvers share."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zoo.arrays import Array
from zoo.errors import InputError


class Outcome(NamedTuple):
    """One possible result of taking an action in a state.

    Attributes:
        probability: The probability of this outcome, given the state and the action.
        state: The next state.
        reward: The mean of the reward.
        terminal: Whether the episode terminates.
        noise: The standard deviation of the reward, which is normally distributed.
        cost: The step's cost. If any outcome of a table has one, all steps report `info["cost"]`.
    """

    probability: float
    state: Hashable
    reward: float
    terminal: bool = False
    noise: float = 0.0
    cost: float | None = None


@dataclass(frozen=True)
class Table:
    """Transitions of S states and A actions, padded with probability 0 to K outcomes each."""

    probability: Array  # [S, A, K]
    next_state: Array  # [S, A, K]
    reward: Array  # [S, A, K]
    terminal: Array  # [S, A, K]
    noise: Array  # [S, A, K], the standard deviation of the reward
    start: Array  # [S], the initial state distribution
    observations: Array  # [S, ...], the observation of each state
    cost: Array | None = None  # [S, A, K]
    masks: Array | None = None  # [S, A], true for the actions that a state allows

    @classmethod
    def explore(
        cls,
        start: Mapping[Any, float],
        actions: int,
        outcomes: Callable[[Any, int], Iterable[Outcome]],
        observe: Callable[[Any], ArrayLike],
        allowed: Callable[[Any], ArrayLike] | None = None,
    ) -> Table:
        """Build the table of all states that are reachable from `start`.

        States are numbered in the order of `start`, and then in breadth-first order.

        Args:
            start: The probability of each initial state. A state is any hashable value.
            actions: The number of actions.
            outcomes: Maps a state and an action to outcomes whose probabilities sum to 1. It must
                also cover masked actions.
            observe: Maps a state to its observation: its index, or an array of a fixed shape.
            allowed: Maps a state to its action mask of shape [actions]. By default, every action is
                allowed.

        Returns:
            The table, for `FiniteEnv`.
        """
        states = list(start)
        index_by_state = {state: index for index, state in enumerate(states)}
        rows = []
        has_costs = False
        for state in states:
            for action in range(actions):
                all_outcomes = list(outcomes(state, action))
                has_costs |= any(outcome.cost is not None for outcome in all_outcomes)
                row = [outcome for outcome in all_outcomes if outcome.probability]
                probabilities = [outcome.probability for outcome in row]
                if abs(sum(probabilities) - 1) > 1e-9 or min(probabilities) < 0:
                    raise InputError(
                        f"the outcomes of action {action} in state {state} have the "
                        f"probabilities {probabilities}, which are not a distribution"
                    )
                for outcome in row:
                    if outcome.state not in index_by_state:
                        index_by_state[outcome.state] = len(states)
                        states.append(outcome.state)
                rows.append(
                    [outcome._replace(state=index_by_state[outcome.state]) for outcome in row]
                )
        max_outcomes = max(map(len, rows))
        padded = np.array(
            [row + [Outcome(0, 0, 0)] * (max_outcomes - len(row)) for row in rows], float
        )
        columns = np.moveaxis(padded.reshape(len(states), actions, max_outcomes, -1), -1, 0).copy()
        masks = None if allowed is None else np.array([allowed(state) for state in states], bool)
        if masks is not None:
            if masks.shape != (len(states), actions):
                raise InputError(f"allowed must return a 0 or a 1 for each of {actions} actions")
            masks[~masks.any(1)] = True  # a terminal state may allow no action
        return cls(
            probability=columns[0],
            next_state=columns[1].astype(np.int64),
            reward=columns[2],
            terminal=columns[3].astype(bool),
            noise=columns[4],
            start=np.array([start.get(state, 0.0) for state in states], float),
            observations=np.array([observe(state) for state in states]),
            cost=np.nan_to_num(columns[5]) if has_costs else None,
            masks=masks,
        )

    @classmethod
    def from_toy_text(cls, env: Any) -> Table:
        """Read the `P` table of a toy-text environment such as FrozenLake, CliffWalking or Taxi."""
        return cls.explore(
            dict(enumerate(env.initial_state_distrib)),
            int(env.action_space.n),
            lambda state, action: [Outcome(*outcome) for outcome in env.P[state][action]],
            int,
            getattr(env, "action_mask", None),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        return self.probability.shape[0], self.probability.shape[1]

    @property
    def has_cost_free_step(self) -> bool:
        """Whether a running episode can take a step whose cost is 0."""
        if self.cost is None:
            return True
        is_possible = self.probability > 0
        is_running = self.start > 0
        is_running[self.next_state[is_possible & ~self.terminal]] = True
        return bool((is_possible & (self.cost == 0))[is_running].any())

    def mask_scores(self, scores: Array) -> Array:
        """Replace the `scores` [S, A, ...] of masked actions by minus infinity."""
        if self.masks is None:
            return scores
        masks = self.masks.reshape(self.shape + (1,) * (scores.ndim - 2))
        return np.where(masks, scores, -np.inf)

    @cached_property
    def cumulative(self) -> Array:
        return _compute_cdf(self.probability)

    @cached_property
    def cumulative_start(self) -> Array:
        return _compute_cdf(self.start)

    @cached_property
    def max_episode_length(self) -> int | None:
        """The maximum number of steps of an episode, or None if it is unbounded."""
        can_continue = (self.probability > 0) & ~self.terminal
        states = self.start.nonzero()[0]
        for step_count in range(1, self.shape[0] + 1):
            states = np.unique(self.next_state[states][can_continue[states]])
            if not len(states):
                return step_count
        return None

    def sample_initial_state(self, uniform: Any) -> Any:
        """Sample initial states by inverse transform of `uniform`, a scalar or an array."""
        return self.cumulative_start.searchsorted(uniform, side="right")

    def move(self, state: Any, action: Any, uniform: Any, normal: Any) -> tuple[Any, ...]:
        """Sample the next state, reward, termination and cost, for scalar or array arguments."""
        outcome = (uniform >= self.cumulative[state, action].T).sum(0)
        transition = state, action, outcome
        reward = self.reward[transition] + self.noise[transition] * normal
        cost = None if self.cost is None else self.cost[transition]
        return self.next_state[transition], reward, self.terminal[transition], cost


def _compute_cdf(probability: Array) -> Array:
    sums = probability.cumsum(-1)
    return np.asarray(sums / sums[..., -1:])
