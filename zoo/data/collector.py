"""Collects segments of steps from a batch of environments, and restores them on resuming."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.arrays import Array
from zoo.data.segment import Segment, State, concatenate_states
from zoo.errors import InputError
from zoo.policy.base import Policy
from zoo.simulation.simulator import Simulator, TimeStep

# Longer episodes restart on resuming, so that the stored action history stays bounded.
MAX_REPLAY_STEPS = 100_000

type Snapshot = dict[str, Any]  # the state that a checkpoint stores

logger = logging.getLogger(__name__)


class Collector:
    """Steps all sub-environments of a simulator, and resets each when its episode ends.

    Args:
        simulator: The batch of environments.
        policy: Encodes observations, decodes actions and updates the memory.
        episode_rng: Draws the seed of each episode.
        initial_memory: Maps a number of new episodes to their memory, [count, memory_size].
            Defaults to `policy.initial_memory`.
        paired: Whether sub-environments 2i and 2i + 1 share the seed and the initial memory of
            episodes that they start at the same step.
    """

    def __init__(
        self,
        simulator: Simulator,
        policy: Policy,
        episode_rng: np.random.Generator,
        initial_memory: Callable[[int], Array] | None = None,
        paired: bool = False,
    ) -> None:
        self.simulator = simulator
        self.policy = policy
        self.episode_rng = episode_rng
        self.initial_memory = initial_memory or policy.initial_memory
        self.env_indices = np.arange(simulator.size)
        self.group_indices = self.env_indices // 2 if paired else self.env_indices
        self.seeds = np.zeros(simulator.size, np.int64)
        # The actions since the start of the oldest unfinished episode, [steps, E, action_size].
        self.action_history: Array | None = None
        self.restart()

    def restart(self) -> None:
        """Start a new episode in every sub-environment."""
        self.state = self._start_episodes(self.env_indices).map_fields(np.copy)

    def stagger_episodes(self, segment_count: int) -> None:
        """Restart some sub-environments, so that all ages are equally likely.

        Episodes of equal length otherwise stay in step, and each segment shows only one part of
        them. A vector environment cannot restart single sub-environments, so it is left as it is.

        Args:
            segment_count: The number of calls so far, one after each segment. 0 restarts all.
        """
        draws = self.episode_rng.random(len(self.env_indices))
        draws[0] = 1  # so that an episode ends as soon as possible
        is_restarted = draws[self.group_indices] <= 1 / (segment_count + 1)
        if is_restarted.any() and not self.simulator.in_lockstep:
            self.state.assign_rows(
                is_restarted, self._start_episodes(self.env_indices[is_restarted])
            )

    def collect(
        self, choose_actions: Callable[[State[Array]], Array], steps: int
    ) -> Segment[Array]:
        """Collect a segment, continuing the episodes of the previous one.

        Args:
            choose_actions: Maps the state of all E sub-environments to actions [E, action_size].
            steps: The number of steps T of each sub-environment.

        Returns:
            The segment of T steps.
        """
        state = self.state
        states = state.map_fields(lambda field: np.empty((steps + 1, *field.shape), field.dtype))
        states.assign_rows(0, state)
        shape = steps, len(self.env_indices)
        rewards, costs = np.zeros((2, *shape))
        failed, terminated, truncated = np.zeros((3, *shape), bool)
        actions = []
        truncated_states = [state.select_rows(slice(0))]
        for t in range(steps):
            actions.append(choose_actions(state))
            step, state = self._step_envs(state, self.env_indices, actions[-1])
            states.assign_rows(t + 1, state)
            rewards[t] = step.rewards
            failed[t] = state.failed
            if step.costs is not None:
                costs[t] = step.costs
            ended_indices = (step.terminated | step.truncated).nonzero()[0]
            if len(ended_indices):
                terminated[t] = step.terminated
                truncated[t] = step.truncated & ~step.terminated
                state = states.select_rows(t + 1)  # a view, so the resets reach `states`
                if truncated[t].any():
                    truncated_states.append(state.select_rows(truncated[t]))
                state.assign_rows(ended_indices, self._start_episodes(ended_indices))

        self.state = states.select_rows(steps).map_fields(np.copy)
        segment = Segment(
            states=states,
            actions=np.array(actions),
            rewards=rewards,
            costs=costs,
            failures=failed & ~states.failed[:-1],
            terminated=terminated,
            truncated=truncated,
            truncated_states=concatenate_states(truncated_states),
        )
        self._extend_history(segment.actions)
        return segment

    def state_dict(self) -> Snapshot:
        """Return what `load_state_dict` needs to replay the unfinished episodes."""
        return {
            "observations": self.state.observations,
            "memory": self.state.memory,
            "ages": self.state.ages,
            "collected": self.state.collected,
            "seeds": self.seeds,
            "history": self.action_history,
        }

    def load_state_dict(self, snapshot: Snapshot) -> bool:
        """Replay the unfinished episodes from their seeds and actions.

        Environments cannot be copied in general: a pickled MuJoCo environment loses its state.

        Args:
            snapshot: A result of `state_dict`.

        Returns:
            Whether the replay reproduced the stored state. If not, the episodes have restarted.
        """
        if self._try_restore(snapshot):
            return True
        logger.warning(
            "%s cannot be replayed exactly, so its episodes restart", self.simulator.task.name
        )
        self.restart()
        return False

    def _encode_observations(self, observations: object, env_indices: Array) -> Array:
        try:
            encoded = self.policy.encode(observations)
        except InputError as error:
            raise self.simulator.build_error(f"broke its space ({error})", env_indices[0]) from None
        if encoded.dtype.kind == "f":
            self.simulator.check_finite("observation", encoded, env_indices)
        return encoded

    def _start_episodes(self, env_indices: Array) -> State[Array]:
        groups = self.group_indices[env_indices]
        rows = np.cumsum(groups != np.append(groups[0], groups[:-1]))  # of each group's draws
        group_count = int(rows[-1]) + 1
        self.seeds[env_indices] = self.episode_rng.integers(2**32, size=group_count)[rows]
        return self._reset(env_indices, self.initial_memory(group_count)[rows])

    def _reset(self, env_indices: Array, memory: Array) -> State[Array]:
        """Reset the sub-environments with their entries of `seeds`."""
        step = self.simulator.reset(env_indices, self.seeds[env_indices])
        observations = self._encode_observations(step.observations, env_indices)
        zeros = np.zeros(len(env_indices))
        return State(
            observations, memory, zeros.astype(np.int64), zeros, zeros, zeros > 0, step.masks
        )

    def _step_envs(
        self, state: State[Array], env_indices: Array, actions: Array
    ) -> tuple[TimeStep, State[Array]]:
        step = self.simulator.step(env_indices, self.policy.decode(actions))
        self.simulator.check_finite("reward", step.rewards, env_indices)
        return step, State(
            self._encode_observations(step.observations, env_indices),
            self.policy.remember(state.memory, step.rewards),
            state.ages + 1,
            state.collected + step.rewards,
            state.spent if step.costs is None else state.spent + step.costs,
            state.failed if step.failed is None else step.failed,
            step.masks,
        )

    def _extend_history(self, actions: Array) -> None:
        if self.action_history is not None:
            actions = np.concatenate([self.action_history, actions])
        length = min(self.state.ages.max(), MAX_REPLAY_STEPS)
        self.action_history = actions[len(actions) - length :]

    def _try_restore(self, snapshot: Snapshot) -> bool:
        """Replay `snapshot`, and return whether its observations and rewards were reproduced."""
        self.seeds = snapshot["seeds"]
        self.action_history = snapshot["history"]
        is_exact = (
            self._replay_actions(snapshot)
            and np.array_equal(self.state.observations, snapshot["observations"])
            and np.array_equal(self.state.collected, snapshot["collected"])
        )
        self.state = self.state._replace(memory=snapshot["memory"])
        return is_exact

    def _replay_actions(self, snapshot: Snapshot) -> bool:
        """Repeat the stored actions. Return False if an episode is too long or ends early."""
        ages = snapshot["ages"]
        if ages.max() > MAX_REPLAY_STEPS:
            return False
        self.state = self._reset(self.env_indices, self.state.memory).map_fields(np.copy)
        for steps_left in range(ages.max(), 0, -1):
            assert self.action_history is not None
            running = (ages >= steps_left).nonzero()[0]
            actions = self.action_history[-steps_left, running]
            step, state = self._step_envs(self.state.select_rows(running), running, actions)
            if (step.terminated | step.truncated).any():
                return False
            self.state.assign_rows(running, state)
            starting = (ages == steps_left - 1).nonzero()[0]
            if self.simulator.in_lockstep and len(starting):
                self.state.assign_rows(starting, self._reset(starting, self.state.memory[starting]))
        return True
