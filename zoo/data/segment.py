"""Consecutive steps of a batch of environments, as NumPy arrays or as tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.arrays import Array
from zoo.tensors import to_precise

type ArrayIndex = int | slice | list[int] | Array | tuple[Array, ...]


class State[Values: Array | Tensor](NamedTuple):
    """The state of a batch of episodes before a step. All fields share their leading axes.

    Attributes:
        observations: [..., *observation_shape], as encoded by `policy.encode`.
        memory: [..., memory_size], the policy's memory.
        ages: [...], the number of steps since the episode began.
        collected: [...], the episode's undiscounted reward so far.
        spent: [...], the episode's cost so far.
        failed: [...], whether the episode has already failed.
        masks: [..., action_count], true for the allowed actions. None without action masks.
    """

    observations: Values
    memory: Values
    ages: Values
    collected: Values
    spent: Values
    failed: Values
    masks: Values | None

    def map_fields(self, function: Callable[[Any], Any]) -> State[Any]:
        """Return the state with `function` applied to every field that is not None."""
        return State._make([None if field is None else function(field) for field in self])

    def select_rows(self, index: ArrayIndex) -> State[Values]:
        """Return the state with the NumPy `index` applied to the leading axes of every field."""
        return self.map_fields(lambda field: field[index])

    def assign_rows(self, index: ArrayIndex, source: State[Any]) -> None:
        """Overwrite the rows at the NumPy `index` with those of `source`, in place."""
        for field, values in zip(self, source, strict=True):
            if field is not None and values is not None:
                field[index] = values

    def flatten_steps(self) -> State[Values]:
        """Return the state with the leading axes [T, E] merged into [T * E]."""
        row_count = self.ages.shape[0] * self.ages.shape[1]
        return self.map_fields(lambda field: field.reshape(row_count, *field.shape[2:]))


def concatenate_states(states: Sequence[State[Array]]) -> State[Array]:
    """Concatenate `states` along their first axis."""
    fields = zip(*states, strict=True)
    return State._make([None if arrays[0] is None else np.concatenate(arrays) for arrays in fields])


@dataclass(frozen=True)
class Segment[Values: (Array, Tensor)]:
    """T consecutive steps of E environments.

    The last step of an episode is followed by the first step of the next one. Only a vector
    environment sets `after_gap` and `calls`, since its sub-environments can get out of step.

    Attributes:
        states: [T + 1, E], the state before each step, and after the last.
        actions: [T, E, action_size], as the policy produces them, before `policy.decode`.
        rewards: [T, E], in the environment's units.
        costs: [T, E]. They are 0 if the environment reports none.
        failures: [T, E], true at the step at which an episode first fails.
        terminated: [T, E], true at the last step of an episode that terminated.
        truncated: [T, E], true at the last step of an episode that was truncated and did not
            terminate.
        truncated_states: [truncated.sum()], the final states of the truncated episodes, in
            row-major order.
        after_gap: [E], true where steps were dropped since the previous segment.
        calls: [T, E], the index of the call of the action function that produced each action.
    """

    states: State[Values]
    actions: Values
    rewards: Values
    costs: Values
    failures: Values
    terminated: Values
    truncated: Values
    truncated_states: State[Values]
    after_gap: Array | bool = False
    calls: Array | None = None

    @property
    def ended(self) -> Values:
        """[T, E], true at the last step of an episode."""
        return self.terminated | self.truncated

    @property
    def returns(self) -> Values:
        """[ended.sum()], the undiscounted returns of the episodes that ended, row-major."""
        return (self.states.collected[:-1] + self.rewards)[self.ended]

    def acted_on(self) -> State[Values]:
        """Return the states in which the actions were taken, with the leading axis [T * E]."""
        return self.states.select_rows(slice(-1)).flatten_steps()

    def disable_bootstrapping(self) -> Segment[Values]:
        """Return a segment of the same steps in which every truncation is a termination."""
        return replace(
            self,
            terminated=self.ended,
            truncated=self.truncated & False,
            truncated_states=self.truncated_states.select_rows(slice(0)),
        )

    def to_tensors(self, device: torch.device) -> Segment[Tensor]:
        """Return the same steps as tensors on `device`. On the CPU, nothing is copied."""

        def convert(values: Array | Tensor) -> Tensor:
            tensor = torch.as_tensor(values)
            return (
                to_precise(tensor, device) if tensor.dtype is torch.float64 else tensor.to(device)
            )

        return Segment(
            states=self.states.map_fields(convert),
            actions=convert(self.actions),
            rewards=convert(self.rewards),
            costs=convert(self.costs),
            failures=convert(self.failures),
            terminated=convert(self.terminated),
            truncated=convert(self.truncated),
            truncated_states=self.truncated_states.map_fields(convert),
        )

    def align_records(self, records: Sequence[Array]) -> Array:
        """Align values that the action function recorded with the steps of this segment.

        Args:
            records: One array of shape [E, ...] for each call of the action function.

        Returns:
            An array of shape [T, E, ...].
        """
        stacked = np.array(records)
        return stacked if self.calls is None else stacked[self.calls, np.arange(stacked.shape[1])]
