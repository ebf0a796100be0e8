"""Collects from a vector environment, whose sub-environments can only step together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from zoo.arrays import Array
from zoo.data.collector import Collector, Snapshot
from zoo.data.segment import Segment, State, concatenate_states
from zoo.policy.base import Policy
from zoo.simulation.vector_simulator import VectorSimulator

# Without a seed for each episode, resuming replays every step so far, up to these limits.
MAX_ACTIONS_KEPT = 2**22
MAX_SECONDS_TO_REPLAY = 60
REPLAY_CHUNK_STEPS = 64  # bounds the memory of a replay


class VectorCollector(Collector):
    """A collector that drops the reset steps of next-step autoreset mode.

    In that mode a sub-environment spends one step on each reset, which no segment may contain. So
    all sub-environments continue until each has enough valid steps. Surplus steps are dropped,
    and the next segment marks that in `after_gap`.
    """

    simulator: VectorSimulator
    _gaps: Array  # [E], true where the latest segment dropped surplus steps

    def __init__(
        self,
        simulator: VectorSimulator,
        policy: Policy,
        episode_rng: np.random.Generator,
        initial_memory: Callable[[int], Array] | None = None,
    ) -> None:
        self._source = episode_rng  # draws root seeds, which replace `self.episode_rng`
        super().__init__(simulator, policy, episode_rng, initial_memory)

    def restart(self) -> None:
        if self.simulator.vector.can_seed_sub_envs:
            self._restart_from_seed(None)
        else:
            self._restart_from_seed(int(self._source.integers(2**32)))

    def collect(
        self, choose_actions: Callable[[State[Array]], Array], steps: int
    ) -> Segment[Array]:
        if self.simulator.interrupted:
            self._recover_episodes()
        chunks = []
        is_valid = []

        def choose_and_record(state: State[Array]) -> Array:
            is_valid.append(~self.simulator.waiting)
            return choose_actions(state)

        after_gap = self._gaps
        missing_steps = steps
        while missing_steps:
            chunks.append(self._collect_chunk(choose_and_record, missing_steps))
            valid_counts = np.sum(is_valid, 0)
            missing_steps = steps - valid_counts.min()
        self._gaps = valid_counts > steps
        if len(chunks) == 1:
            return replace(chunks[0], after_gap=after_gap)
        return replace(_select_valid_steps(chunks, np.array(is_valid), steps), after_gap=after_gap)

    def state_dict(self) -> Snapshot:
        snapshot = super().state_dict()
        if self._root_seed is None:
            return snapshot
        actions = np.concatenate(self._action_chunks) if self._action_chunks else None
        return snapshot | {"history": actions, "origin": self._root_seed, "gaps": self._gaps}

    def _restart_from_seed(self, root_seed: int | None) -> None:
        """Restart. A `root_seed` determines all later episode seeds, so a replay repeats them."""
        self._root_seed = root_seed
        self._gaps = np.zeros(len(self.env_indices), bool)
        self._action_chunks: list[Array] | None = None if root_seed is None else []
        self._action_count = 0
        if root_seed is not None:
            self.episode_rng = np.random.default_rng(root_seed)
        super().restart()

    def _collect_chunk(
        self, choose_actions: Callable[[State[Array]], Array], steps: int
    ) -> Segment[Array]:
        """Collect `steps` steps including the reset steps, and store their actions."""
        segment = super().collect(choose_actions, steps)
        self._action_count += segment.actions.size
        if self._action_count > MAX_ACTIONS_KEPT:
            self._action_chunks = None
        elif self._action_chunks is not None:
            self._action_chunks.append(segment.actions)
        return segment

    def _recover_episodes(self) -> None:
        """Restore or restart the episodes, after validation has used the only instance."""
        if self._root_seed is not None or not self._try_restore(self.state_dict()):
            self.restart()
            self._gaps[:] = True

    def _replay_actions(self, snapshot: Snapshot) -> bool:
        if self._root_seed is None:
            return super()._replay_actions(snapshot)
        history = snapshot["history"]
        step_seconds = self.simulator.task.capabilities.step_seconds
        if history is None or len(history) * step_seconds > MAX_SECONDS_TO_REPLAY:
            return False
        # The agent's initial memory may draw random numbers, and the memory is restored afterwards.
        agent_initial_memory = self.initial_memory
        self.initial_memory = self.policy.initial_memory
        self.action_history = None
        self._restart_from_seed(snapshot["origin"])
        actions = iter(history)
        for start in range(0, len(history), REPLAY_CHUNK_STEPS):
            steps = min(REPLAY_CHUNK_STEPS, len(history) - start)
            self._collect_chunk(lambda _: next(actions), steps)
        self.initial_memory = agent_initial_memory
        self._gaps = snapshot["gaps"]
        return True


def _select_valid_steps(
    chunks: list[Segment[Array]], is_valid: Array, steps: int
) -> Segment[Array]:
    """Select each sub-environment's first `steps` steps that `is_valid` [total steps, E] marks."""
    calls = np.argsort(~is_valid, axis=0, kind="stable")[:steps]
    env_indices = np.arange(is_valid.shape[1])
    names = "actions", "rewards", "costs", "failures", "terminated", "truncated"
    fields = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in names}
    selected = {name: field[calls, env_indices] for name, field in fields.items()}
    final_state = chunks[-1].states.select_rows([-1])
    states = concatenate_states(
        [*(chunk.states.select_rows(slice(-1)) for chunk in chunks), final_state]
    )
    truncated_states = concatenate_states([chunk.truncated_states for chunk in chunks])
    truncation_indices = fields["truncated"].cumsum().reshape(is_valid.shape) - 1
    return Segment(
        states=states.select_rows((np.vstack([calls, calls[-1] + 1]), env_indices)),
        truncated_states=truncated_states.select_rows(
            truncation_indices[calls, env_indices][selected["truncated"]]
        ),
        calls=calls,
        **selected,
    )
