"""Runs the episodes of an evaluation. All are seeded in advance, and each runs to its end."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.evaluation.adapters import (
    EpisodeBatch,
    Observations,
    PolicyAdapter,
    PolicyLike,
    build_adapter,
)
from zoo.evaluation.config import MAX_EPISODE_STEPS, EvaluationConfig
from zoo.evaluation.threads import get_default_threads
from zoo.policy.base import Policy
from zoo.seeding import Purpose, create_generator
from zoo.simulation.factory import build_simulator, get_efficient_batch_size
from zoo.simulation.random_streams import seed_global_generators
from zoo.simulation.simulator import Simulator, TooManyInstancesError
from zoo.simulation.task import Task

# Receives the running episodes' indices, observations and returns so far, after the reset and
# after every step.
StepCallback = Callable[[Array, Observations, Array], None]
# Without a time limit, one episode continues alone from this step, which detects cheaply that
# episodes do not end.
ENDLESS_CHECK_STEPS = 1000


@dataclass(frozen=True)
class EpisodeResults:
    """Arrays with one entry for each episode. What the environment does not define is None."""

    returns: Array
    terminated: Array
    cut_off: Array  # whether `max_steps` truncated the episode
    costs: Array | None  # summed, without discount
    failed: Array | None
    deterministic: bool


def build_endless_error(task: Task) -> InputError:
    return InputError(
        f"an episode of {task.name} can go on for more than {MAX_EPISODE_STEPS:,} steps, and "
        "truncating it would hide how it ends; set max_steps (--max-steps) to evaluate the first "
        "steps only"
    )


def build_evaluation_simulator(
    task: Task, adapter: PolicyAdapter, config: EvaluationConfig, threads: int | None
) -> Simulator:
    """Build a simulator with as many sub-environments as `task` and `adapter` benefit from."""
    # The sub-environments of a vector environment may have no seeds of their own, which
    # `fixed_start` requires.
    is_sequential = not adapter.is_batched or (config.fixed_start and task.is_vector)
    num_envs = 1 if is_sequential else min(config.episodes or 1, get_efficient_batch_size(task))
    try:
        simulator = build_simulator(task, num_envs, threads or get_default_threads(adapter))
    except TooManyInstancesError:
        simulator = build_simulator(task, 1)
    simulator.max_steps = config.get_max_steps(task)
    return simulator


def sample_episodes(
    policy: PolicyLike,
    task: Task,
    episodes: int,
    purpose: Purpose,
    seed: int = 0,
    deterministic: bool | None = None,
    threads: int | None = 1,
    max_steps: int | None = None,
) -> EpisodeResults:
    """Run `policy`, unadapted, on undiscounted episodes from the stream of `seed` and `purpose`."""
    config = EvaluationConfig(
        episodes=episodes, seed=seed, gamma=1, deterministic=deterministic, max_steps=max_steps
    )
    return run_episodes(policy, task, config, purpose, threads)


def run_episodes(
    policy: PolicyLike,
    task: Task,
    config: EvaluationConfig,
    purpose: Purpose = Purpose.EVALUATION,
    threads: int | None = 1,
    watch: StepCallback | None = None,
) -> EpisodeResults:
    """Run `config.episodes` episodes, whose seeds depend only on `config.seed` and `purpose`."""
    rng = create_generator(config.seed, purpose)
    seeds = rng.integers(2**32, size=config.episodes or 0)
    adapter = build_adapter(policy, task.action_space, task.table, config.deterministic, rng)
    simulator = build_evaluation_simulator(task, adapter, config, threads)
    runner = _EpisodeRunner(simulator, adapter, config, seeds, watch)
    is_stored = isinstance(policy, Policy)
    with (
        closing(simulator),
        nullcontext() if is_stored else seed_global_generators(int(rng.integers(2**32))),
    ):
        for first_episode in range(0, len(seeds), simulator.size):
            runner.run_batch(first_episode)
    results = EpisodeResults(
        runner.returns,
        runner.terminated,
        runner.cut_off,
        runner.costs,
        runner.failed,
        adapter.deterministic,
    )
    has_costs = (
        task.has_costs or runner.costs.any() or (not task.failure_rule and runner.failed.any())
    )
    return select_metrics(results, task, bool(has_costs))


def select_metrics(results: EpisodeResults, task: Task, has_costs: bool) -> EpisodeResults:
    """Keep the costs and the failures if they are defined, with zeros where none was recorded.

    Args:
        results: The episodes of one policy.
        task: The environment that they were run on.
        has_costs: Whether it is known to report costs, from its check or from any episodes.

    Returns:
        The episodes, with None for what is undefined.
    """
    has_failures = task.failure_rule or (has_costs and task.fails_by_late_cost)
    costs = np.zeros(len(results.returns)) if results.costs is None else results.costs
    failed = np.zeros(len(results.returns), bool) if results.failed is None else results.failed
    return replace(
        results, costs=costs if has_costs else None, failed=failed if has_failures else None
    )


class _EpisodeRunner:
    """Runs an episode for each seed in batches, and accumulates the arrays of `EpisodeResults`."""

    def __init__(
        self,
        simulator: Simulator,
        adapter: PolicyAdapter,
        config: EvaluationConfig,
        seeds: Array,
        on_step: StepCallback | None,
    ) -> None:
        self._simulator = simulator
        self._adapter = adapter
        self._config = config
        self._seeds = seeds
        self._on_step = on_step
        self.returns = np.zeros(len(seeds))
        self.terminated = np.zeros(len(seeds), bool)
        self.cut_off = np.zeros(len(seeds), bool)
        self.costs = np.zeros(len(seeds))
        self.failed = np.zeros(len(seeds), bool)

    def run_batch(self, first_episode: int) -> None:
        """Run one episode in each sub-environment, from the index `first_episode` on."""
        simulator = self._simulator
        seeds = self._seeds[first_episode : first_episode + simulator.size]
        env_indices = np.arange(len(seeds))
        if self._config.fixed_start:
            step = simulator.reset(env_indices, np.full_like(seeds, self._seeds[0]))
            if simulator.noise:
                simulator.noise.start_episodes(env_indices, seeds)
        else:
            step = simulator.reset(env_indices, seeds)
        if self._on_step:
            self._on_step(first_episode + env_indices, step.observations, np.zeros(len(seeds)))
        memory = self._adapter.start_episodes(len(seeds))
        batch = EpisodeBatch(env_indices, step.observations, step.masks, memory)
        self._finish_episodes(batch, first_episode, 0)

    def _finish_episodes(self, batch: EpisodeBatch, first_episode: int, step_index: int) -> None:
        """Step the episodes of `batch`, which have taken `step_index` steps, until each ends."""
        simulator = self._simulator
        is_unlimited = not (simulator.task.horizon or simulator.max_steps)
        gamma = self._config.discount
        while len(batch.env_indices):
            if is_unlimited and step_index == MAX_EPISODE_STEPS:
                raise build_endless_error(simulator.task)
            checks_endless = is_unlimited and step_index == ENDLESS_CHECK_STEPS
            if checks_endless and len(batch.env_indices) > 1 and not simulator.in_lockstep:
                is_first = batch.env_indices == batch.env_indices[0]
                self._finish_episodes(batch.select(is_first), first_episode, step_index)
                batch = batch.select(~is_first)
            env_indices = batch.env_indices
            episodes = first_episode + env_indices
            actions = self._adapter.select_actions(simulator, batch)
            step = simulator.step(env_indices, actions)
            simulator.check_finite("reward", step.rewards, env_indices)
            self.returns[episodes] += gamma**step_index * step.rewards
            if step.costs is not None:
                self.costs[episodes] += step.costs
                if step.failed is None:  # see `Task.fails_by_late_cost`
                    self.failed[episodes] |= step.costs > 0
            step_index += 1
            memory = self._adapter.update_memory(batch.memory, step.rewards)
            batch = EpisodeBatch(env_indices, step.observations, step.masks, memory)
            if self._on_step:
                self._on_step(episodes, step.observations, self.returns[episodes])
            done = step.terminated | step.truncated
            if done.any():
                self.terminated[episodes] = step.terminated
                self.cut_off[episodes] = (step_index == simulator.max_steps) & ~step.terminated
                if step.failed is not None:
                    self.failed[episodes] = step.failed
                batch = batch.select(~done)
