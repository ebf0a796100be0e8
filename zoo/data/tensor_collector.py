"""Collects segments from a tensor environment. No step waits for the device."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.arrays import Array
from zoo.data.collector import Snapshot
from zoo.data.interface import get_observation_coder
from zoo.data.segment import Segment, State
from zoo.errors import TrainingError
from zoo.policy.base import Policy
from zoo.policy.tensor_coding import TensorCoder
from zoo.simulation.task import Task
from zoo.simulation.tensor_boundary import TensorTree
from zoo.simulation.tensor_simulator import TensorSimulator
from zoo.tensors import to_precise

logger = logging.getLogger(__name__)


def can_collect_tensors(task: Task) -> bool:
    """Return whether `TensorCollector` supports `task`. Others are converted to NumPy."""
    return task.is_tensor and task.resets_in_same_step and not (task.has_masks or task.action_noise)


class Transition(NamedTuple):
    """One step of E sub-environments. `final_state` precedes the resets, and `state` follows."""

    actions: Tensor
    rewards: Tensor
    costs: Tensor
    terminated: Tensor
    truncated: Tensor
    final_state: State[Tensor]
    state: State[Tensor]


class TensorCollector:
    """The counterpart of `Collector` whose states stay on `device`. Its arguments are the same."""

    def __init__(
        self,
        simulator: TensorSimulator,
        policy: Policy,
        episode_rng: np.random.Generator,
        initial_memory: Callable[[int], Array],
        device: torch.device,
    ) -> None:
        self.simulator = simulator
        self.policy = policy
        self.episode_rng = episode_rng
        self.initial_memory = initial_memory
        self.coder = TensorCoder(get_observation_coder(policy), policy.decode, device)
        self.restart()

    def restart(self) -> None:
        """Start a new episode in every sub-environment."""
        observations = self.simulator.reset(int(self.episode_rng.integers(2**32)))
        self.state = self._build_initial_state(observations, self._sample_memory(1)[0])

    def _sample_memory(self, steps: int) -> Tensor:
        """Return [steps, E, memory_size], the memory of any episode that starts at each step."""
        memory = self.initial_memory(steps * self.simulator.size)
        shape = steps, self.simulator.size, self.policy.memory_size
        return to_precise(memory, self.coder.device).reshape(shape)

    def _build_initial_state(self, observations: TensorTree, memory: Tensor) -> State[Tensor]:
        zeros = memory.new_zeros(len(memory))
        encoded = self.coder.encode(observations)
        return State(encoded, memory, zeros.long(), zeros, zeros, zeros.bool(), None)

    @torch.no_grad()
    def collect(
        self, choose_actions: Callable[[State[Tensor]], Tensor], steps: int
    ) -> Segment[Tensor]:
        """Collect `steps` steps of each sub-environment, continuing the previous episodes."""
        if self.simulator.interrupted:
            self.restart()
        first_state = self.state
        transitions = self.step_envs(choose_actions, steps)
        *columns, final_states, states = zip(*transitions, strict=True)
        actions, rewards, costs, terminated, truncated = map(torch.stack, columns)
        stacked_states = _stack_states([first_state, *states])
        stacked_final_states = _stack_states(final_states)
        self._check_finite(reward=rewards, cost=costs, observation=stacked_states.observations)
        return Segment(
            states=stacked_states,
            actions=actions,
            rewards=rewards,
            costs=costs,
            failures=stacked_final_states.failed & ~stacked_states.failed[:-1],
            terminated=terminated,
            truncated=truncated,
            truncated_states=stacked_final_states.map_fields(lambda field: field[truncated]),
        )

    def step_envs(
        self, choose_actions: Callable[[State[Tensor]], Tensor], steps: int
    ) -> list[Transition]:
        """Advance `state` by `steps` steps, without reading the value of any tensor."""
        transitions = []
        for new_memory in self._sample_memory(steps):
            transitions.append(self._take_step(choose_actions(self.state), new_memory))
            self.state = transitions[-1].state
        return transitions

    def _take_step(self, actions: Tensor, new_memory: Tensor) -> Transition:
        state = self.state
        device = self.coder.device
        step = self.simulator.step(self.coder.decode(actions))
        rewards = to_precise(step.rewards, device)
        costs = to_precise(step.read_info_column("cost"), device)
        terminated = step.terminated.to(device)
        ended = terminated | step.truncated.to(device)
        collected = state.collected + rewards
        failed = state.failed
        if rule := self.simulator.task.failure_rule:
            flags = step.read_info_column(rule.key).to(device) != 0 if rule.key else costs > 0
            failed = rule.update_failed(failed, flags, collected, terminated, ended)
        final_state = State(
            self.coder.encode(step.final_observations),
            self.policy.remember(state.memory, rewards),
            state.ages + 1,
            collected,
            state.spent + costs,
            failed,
            None,
        )
        next_state = State(
            self.coder.encode(step.observations),
            new_memory.where(ended[:, None], final_state.memory),
            final_state.ages.masked_fill(ended, 0),
            collected.masked_fill(ended, 0),
            final_state.spent.masked_fill(ended, 0),
            failed & ~ended,
            None,
        )
        truncated = ended & ~terminated
        return Transition(actions, rewards, costs, terminated, truncated, final_state, next_state)

    def _check_finite(self, **tensors: Tensor) -> None:
        for label, values in tensors.items():
            if not values.sum().isfinite():
                raise TrainingError(f"{self.simulator.task.name} gave a NaN or infinite {label}")

    def state_dict(self) -> Snapshot:
        return {}

    def load_state_dict(self, snapshot: Snapshot) -> bool:
        """Restart the episodes and return False, since a replay would repeat all of training."""
        logger.info("%s is a tensor environment, so its episodes restart", self.simulator.task.name)
        self.restart()
        return False


def _stack_states(states: Sequence[State[Tensor]]) -> State[Tensor]:
    fields = zip(*states, strict=True)
    return State._make([None if rows[0] is None else torch.stack(rows) for rows in fields])
