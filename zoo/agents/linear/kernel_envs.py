"""Environments for the episode loop, whose `reset` and `step` write a state into a trajectory.

Transition tables and the puddle world are named tuples, which compiled code steps itself. Any other
environment is stepped by the interpreter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import overload

from zoo.agents.linear.policy import LinearPolicy
from zoo.agents.linear.rules import Trajectory
from zoo.arrays import Array
from zoo.envs import puddle_world
from zoo.errors import InputError
from zoo.jit import register_kernel_helper
from zoo.policy.features import TileCoder, Tiling, compute_tile_index
from zoo.simulation.simulator import GymnasiumSimulator, TimeStep
from zoo.simulation.task import Task

type StepOutcome = tuple[float, bool, bool]  # reward, terminated, truncated

register_kernel_helper(puddle_world.is_in_puddle)
register_kernel_helper(puddle_world.is_at_goal)
register_kernel_helper(puddle_world.move)
register_kernel_helper(compute_tile_index)


class TableKernelEnv(NamedTuple):
    """A finite environment. The first six fields are those of its transition table."""

    cumulative_start: Array
    cumulative: Array
    next_state: Array
    reward: Array
    noise: Array
    terminal: Array
    features: Array  # [S, active features]
    masks: Array  # [S, A]
    state: Array  # [1], the index of the current state

    def reset(self, trajectory: Trajectory, rng: np.random.Generator) -> None:
        _set_state(self, _sample_index(self.cumulative_start, rng.random()), trajectory, 0)

    def step(self, trajectory: Trajectory, t: int, rng: np.random.Generator) -> StepOutcome:
        state = self.state[0]
        action = trajectory.actions[t]
        outcome = _sample_index(self.cumulative[state, action], rng.random())
        index = state, action, outcome
        reward = self.reward[index]
        if self.noise[index]:
            reward += self.noise[index] * rng.standard_normal()
        _set_state(self, self.next_state[index], trajectory, t + 1)
        return reward, self.terminal[index], False


@register_kernel_helper
def _sample_index(cumulative: Array, uniform: float) -> int:
    """Return the first index at which the `cumulative` probabilities exceed `uniform`."""
    index = 0
    while cumulative[index] <= uniform:
        index += 1
    return index


@register_kernel_helper
def _set_state(env: TableKernelEnv, state: int, trajectory: Trajectory, t: int) -> None:
    """Move to `state`, and store its features and its mask at time `t`."""
    env.state[0] = state
    for layer in range(trajectory.features.shape[1]):
        trajectory.features[t, layer] = env.features[state, layer]
    for action in range(trajectory.masks.shape[1]):
        trajectory.masks[t, action] = env.masks[state, action]


class PuddleKernelEnv(NamedTuple):
    """The puddle world, with the tile coding of its position."""

    physics: puddle_world.Physics
    tiling: Tiling
    position: Array  # [2]

    def reset(self, trajectory: Trajectory, rng: np.random.Generator) -> None:
        _set_position(self, rng.random(), rng.random(), trajectory.features[0])

    def step(self, trajectory: Trajectory, t: int, rng: np.random.Generator) -> StepOutcome:
        x, y = self.position[0], self.position[1]
        action = trajectory.actions[t]
        x, y, reward, terminated = puddle_world.move(
            self.physics, x, y, action, rng.random(), rng.random(), rng.standard_normal()
        )
        _set_position(self, x, y, trajectory.features[t + 1])
        return reward, terminated, False


@register_kernel_helper
def _set_position(env: PuddleKernelEnv, x: float, y: float, features: Array) -> None:
    """Move to (x, y), and write the indices of its active tiles into `features`."""
    env.position[0] = x
    env.position[1] = y
    tiling = env.tiling
    for layer in range(len(features)):
        tile = compute_tile_index(tiling, layer, 0, x) + compute_tile_index(tiling, layer, 1, y)
        features[layer] = layer * tiling.strides[-1] + int(tile)


class GymnasiumKernelEnv:
    """Any other environment, for the interpreted loop."""

    def __init__(self, task: Task, policy: LinearPolicy) -> None:
        self.simulator = GymnasiumSimulator(task, 1)
        self.policy = policy
        self.env_indices = np.arange(1)

    def _store_observation(self, step: TimeStep, trajectory: Trajectory, t: int) -> None:
        try:
            trajectory.features[t] = self.policy.encode(step.observations)[0]
        except InputError as error:
            raise self.simulator.build_error(f"broke its space ({error})", 0) from None
        if step.masks is not None:
            trajectory.masks[t] = step.masks[0]

    def reset(self, trajectory: Trajectory, rng: np.random.Generator) -> None:
        step = self.simulator.reset(self.env_indices, rng.integers(2**32, size=1))
        self._store_observation(step, trajectory, 0)

    def step(self, trajectory: Trajectory, t: int, rng: np.random.Generator) -> StepOutcome:
        actions = self.policy.decode(trajectory.actions[t].reshape(1, 1))
        step = self.simulator.step(self.env_indices, actions)
        self.simulator.check_finite("reward", step.rewards, self.env_indices)
        self._store_observation(step, trajectory, t + 1)
        return step.rewards[0], step.terminated[0], step.truncated[0]


type KernelEnv = TableKernelEnv | PuddleKernelEnv | GymnasiumKernelEnv


def build_kernel_env(task: Task, policy: LinearPolicy) -> KernelEnv:
    """Build the fastest form of `task`, with the features of `policy`."""
    table = task.table
    if table is not None:
        return TableKernelEnv(
            cumulative_start=table.cumulative_start,
            cumulative=table.cumulative,
            next_state=table.next_state,
            reward=table.reward,
            noise=table.noise,
            terminal=table.terminal,
            features=np.ascontiguousarray(policy.encode(table.observations)),
            masks=np.ones(table.shape, bool) if table.masks is None else table.masks,
            state=np.zeros(1, np.int64),
        )
    if type(task.bare_env) is puddle_world.PuddleWorld and isinstance(policy.encode, TileCoder):
        return PuddleKernelEnv(task.bare_env.physics, policy.encode.tiling, np.zeros(2))
    return GymnasiumKernelEnv(task, policy)


def reset_env(env: KernelEnv, trajectory: Trajectory, rng: np.random.Generator) -> None:
    env.reset(trajectory, rng)


def step_env(
    env: KernelEnv, trajectory: Trajectory, t: int, rng: np.random.Generator
) -> StepOutcome:
    return env.step(trajectory, t, rng)


def _register_method(function: Callable[..., object], select: Callable[..., object]) -> None:
    """Make Numba compile the method that `select` returns wherever a kernel calls `function`."""
    overload(function, strict=False, jit_options={"_nrt": False, "forceinline": True})(select)


# Numba cannot call the methods of a named tuple directly.
_register_method(reset_env, lambda env, trajectory, rng: env.instance_class.reset)
_register_method(step_env, lambda env, trajectory, t, rng: env.instance_class.step)
