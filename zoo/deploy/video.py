"""Records a video of a policy's episodes."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from zoo import plugins
from zoo.errors import InputError
from zoo.evaluation.config import EvaluationConfig
from zoo.policy.base import Policy
from zoo.simulation.simulator import GymnasiumSimulator
from zoo.simulation.task import Task

MAX_EPISODE_STEPS = 10_000  # the default limit on the recorded steps of one episode


def record_video(
    policy: Policy, task: Task, path: Path, episodes: int, config: EvaluationConfig
) -> list[float | None]:
    """Run episodes, and write their frames to one video.

    Args:
        policy: The policy that acts.
        task: The environment, which must support `render_mode="rgb_array"`.
        path: The output file, with the suffix .mp4 or .gif.
        episodes: The number of episodes.
        config: Gives the first seed, the step limit, and whether the policy samples its actions.

    Returns:
        Each episode's undiscounted return, or None for an episode that reached the step limit of
        the recording before the environment ended it.
    """
    imageio = plugins.import_extra("imageio.v2", "video")
    if path.suffix not in (".mp4", ".gif"):
        raise InputError(f"a video is written as .mp4 or .gif, not as '{path.suffix}'")
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ.setdefault("MUJOCO_GL", "egl")
    config = config.resolve_defaults(task)
    is_deterministic = config.deterministic or policy.deterministic
    rendered_task = task.with_changes({"render_mode": "rgb_array"})
    returns: list[float | None] = []
    with closing(GymnasiumSimulator(rendered_task, 1)) as simulator:
        simulator.max_steps = config.max_steps or MAX_EPISODE_STEPS
        (env,) = simulator.envs
        fps = env.metadata.get("render_fps", 30)
        timing = {"fps": fps} if path.suffix == ".mp4" else {"duration": 1000 / fps, "loop": 0}
        path.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(path, **timing) as writer:
            for seed in range(config.seed, config.seed + episodes):
                rng = None if is_deterministic else np.random.default_rng(seed)
                total_reward, step_count, is_terminated = _run_episode(
                    policy, simulator, seed, rng, lambda: writer.append_data(env.render())
                )
                is_at_limit = step_count == simulator.max_steps != task.horizon
                returns.append(None if is_at_limit and not is_terminated else total_reward)
    return returns


def _run_episode(
    policy: Policy,
    simulator: GymnasiumSimulator,
    seed: int,
    rng: np.random.Generator | None,
    write_frame: Callable[[], object],
) -> tuple[float, int, bool]:
    """Return one episode's total reward, its length, and whether it terminated."""
    env_indices = np.arange(1)
    step = simulator.reset(env_indices, np.array([seed]))
    memory = policy.initial_memory(1)
    write_frame()
    total_reward = 0.0
    step_count = 0
    while not (step.terminated[0] or step.truncated[0]):
        actions = policy.choose(
            policy.encode_observations(step.observations), rng, memory, step.masks
        )
        step = simulator.step(env_indices, policy.decode(actions))
        memory = policy.remember(memory, step.rewards)
        total_reward += float(step.rewards[0])
        step_count += 1
        write_frame()
    return total_reward, step_count, bool(step.terminated[0])
