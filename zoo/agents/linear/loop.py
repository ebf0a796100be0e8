"""The episode loop: compiled for the built-in environments, and interpreted for all others."""

import numpy as np

from zoo.agents.linear import rules
from zoo.agents.linear.kernel_envs import KernelEnv, reset_env, step_env
from zoo.agents.linear.rules import Learner, Rates, Trajectory
from zoo.arrays import Array
from zoo.jit import compile_kernel

# The modes of `run_episodes`. The last two act without learning.
VPAC, VAAC_TD, VAAC_MC, SAMPLED, GREEDY = range(5)


def allocate_trajectory(max_steps: int, active_count: int, mask_size: int = 0) -> Trajectory:
    """Allocate the buffers for one episode.

    Args:
        max_steps: The step limit of an episode.
        active_count: The number of features that are active in each state.
        mask_size: The number of actions if the environment masks them, and otherwise 0.
    """
    length = max_steps + 1
    return Trajectory(
        np.zeros((length, active_count), np.int64),
        np.ones((length, mask_size), bool),
        np.zeros(length, np.int64),
        *np.zeros((4, length)),
    )


def run_episodes(
    env: KernelEnv,
    learner: Learner,
    mode: int,
    schedule: Array,
    trajectory: Trajectory,
    rng: np.random.Generator,
    returns: Array,
) -> int:
    """Run one episode for each row of `schedule`, and update `learner` in place.

    Args:
        env: The environment.
        learner: The weights that act and learn.
        mode: The update rule, or `SAMPLED` or `GREEDY` for none.
        schedule: The fields of `Rates` for each episode, of shape [episodes, 4].
        trajectory: The buffers that each episode overwrites. Their length is the step limit.
        rng: Samples the actions and the environment's transitions.
        returns: Receives each episode's discounted return, of shape [episodes].

    Returns:
        The total number of steps.
    """
    step_count = 0
    for episode in range(len(schedule)):
        row = schedule[episode]
        rates = Rates(row[0], row[1], row[2], row[3])
        reset_env(env, trajectory, rng)
        rules.sample_action(learner, trajectory, 0, rng.random(), mode == GREEDY)
        initial_trace = rules.start_trace(learner, trajectory)
        trace = initial_trace
        t = 0
        terminated = truncated = False
        while not (terminated or truncated or t == len(trajectory.actions) - 1):
            reward, terminated, truncated = step_env(env, trajectory, t, rng)
            trajectory.rewards[t] = reward
            rules.sample_action(learner, trajectory, t + 1, rng.random(), mode == GREEDY)
            if mode == VPAC:
                rules.update_vpac(learner, rates, trace, trajectory, t, terminated)
            elif mode == VAAC_TD:
                rules.update_vaac_td(learner, rates, trace, trajectory, t, terminated)
            trace = rules.advance_trace(trace, learner.gamma, trajectory, t)
            t += 1
        if mode == VAAC_MC:
            rules.update_vaac_mc(learner, rates, initial_trace, trajectory, t, terminated)
        returns[episode] = trace.discounted_reward
        step_count += t
    return step_count


run_episodes_compiled = compile_kernel(run_episodes)
