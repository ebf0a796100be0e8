"""`zoo.record`: writes a policy's episodes as a dataset."""

import math
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from zoo.arrays import Array
from zoo.datasets import FLOAT32_EXACT
from zoo.datasets.spaces import describe_spaces
from zoo.datasets.write import check_writable, write_columns
from zoo.errors import InputError
from zoo.evaluation.adapters import (
    EpisodeBatch,
    FiniteChecker,
    PolicyAdapter,
    StoredPolicyAdapter,
    build_adapter,
)
from zoo.evaluation.config import MAX_EPISODE_STEPS, EvaluationConfig
from zoo.evaluation.episodes import build_endless_error, build_evaluation_simulator
from zoo.evaluation.loading import check_spaces, load_policy_like, resolve_task
from zoo.policy.adapted import adapt_policy
from zoo.policy.base import Risk
from zoo.policy.coding import is_image, to_vectors
from zoo.policy.trust import Trust
from zoo.seeding import Purpose, create_generator
from zoo.simulation.factory import TableSimulator
from zoo.simulation.random_streams import seed_global_generators
from zoo.simulation.simulator import Simulator
from zoo.simulation.source import TaskLike, build_task
from zoo.simulation.task import Task

OPTIMAL = "optimal"


def record(
    policy: object,
    env: TaskLike | None = None,
    *,
    episodes: int,
    out: Path | str,
    seed: int = 0,
    uniform: float = 0.0,
    noise: float = 0.0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
    risk: Risk = None,
    trusted: Trust = False,
) -> Path:
    """Run episodes and write them as a dataset, with a row for each step.

    Args:
        policy: Anything that `zoo.evaluate` accepts, or "optimal" for the policy with the highest
            mean return on a finite environment.
        env: The environment. By default, the one that the policy was trained on.
        episodes: The number of episodes. They are never those that `zoo.evaluate` runs.
        out: A .parquet or .csv file that does not exist yet.
        seed: Determines the episodes and the exploration.
        uniform: The fraction of Discrete actions that are drawn uniformly from the allowed ones.
        noise: The standard deviation of normal noise on Box actions, in the action's own units.
            The action is then clipped to the Box, and recorded as it was taken.
        deterministic: Take the policy's most likely action. By default, as `zoo.evaluate` does.
        max_steps: Truncates the episodes of an environment without a time limit.
        threads: The maximum number of cores that step the environment, as in `zoo.evaluate`.
        risk: The risk measure that a quantile policy acts on.
        trusted: Which code a stored policy may name, as for `zoo.load_policy`.

    Returns:
        The path `out`.
    """
    path = Path(out)
    check_writable(path)
    config = EvaluationConfig.parse(
        {"episodes": episodes, "seed": seed, "deterministic": deterministic, "max_steps": max_steps}
    )
    rng = create_generator(seed, Purpose.RECORDING)
    seeds = rng.integers(2**32, size=config.episodes)
    adapter: PolicyAdapter
    if policy == OPTIMAL:
        if env is None:
            raise InputError(f"policy='{OPTIMAL}' requires env, such as zoo/Maintenance-v0")
        task = replace(build_task(env), failure=None)
        adapter = _OptimalPolicyAdapter(task)
    else:
        policy = load_policy_like(policy, risk=risk, trusted=trusted)
        task = build_task(resolve_task(policy, env))
        policy = adapt_policy(policy, task)
        check_spaces(policy, task)
        deterministic = config.resolve_defaults(task).deterministic
        adapter = build_adapter(policy, task.action_space, task.table, deterministic, rng)
    recorder = _StepRecorder(task, adapter, rng, uniform, noise)
    simulator = build_evaluation_simulator(task, adapter, config, threads)
    with closing(simulator), seed_global_generators(int(rng.integers(2**32))):
        for first_episode in range(0, len(seeds), simulator.size):
            batch_seeds = seeds[first_episode : first_episode + simulator.size]
            recorder.record_batch(simulator, first_episode, batch_seeds)
    write_columns(
        recorder.pop_columns(), path, describe_spaces(task.observation_space, task.action_space)
    )
    return path


class _OptimalPolicyAdapter(PolicyAdapter):
    """The policy with the highest mean on a finite environment. It reads the simulator's state."""

    def __init__(self, task: Task) -> None:
        from zoo.exact.solve import solve

        self._actions_by_state = np.asarray(solve(task).policy).argmax(1)

    def select_actions(self, simulator: FiniteChecker, batch: EpisodeBatch) -> Array:
        assert isinstance(simulator, TableSimulator)
        return np.asarray(self._actions_by_state[simulator.states[batch.env_indices]])


class _StepRecorder:
    """Adds exploration to an adapter's actions, and stores every step."""

    def __init__(
        self,
        task: Task,
        adapter: PolicyAdapter,
        rng: np.random.Generator,
        uniform: float,
        noise: float,
    ) -> None:
        space = task.action_space
        if is_image(task.observation_space):
            raise InputError(
                f"{task.name} has image observations, which a table cannot hold; use Minari"
            )
        if not isinstance(space, spaces.Discrete | spaces.Box):
            raise InputError(f"a dataset holds Discrete or Box actions, not {space}")
        if not 0 <= uniform <= 1:
            raise InputError(f"uniform must be a fraction from 0 to 1, not {uniform}")
        if not 0 <= noise < math.inf:
            raise InputError(f"noise must be finite and at least 0, not {noise}")
        if noise and isinstance(space, spaces.Discrete):
            raise InputError(f"the actions are {space}, so explore with uniform, not noise")
        if uniform and isinstance(space, spaces.Box):
            raise InputError(f"the actions are {space}, so explore with noise, not uniform")
        self._task = task
        self._adapter = adapter
        self._rng = rng
        self._uniform = uniform
        self._noise = noise
        self._action_space = space
        self._has_probabilities = isinstance(space, spaces.Discrete)
        self._has_costs = False
        self._chunks: dict[str, list[Array]] = defaultdict(list)

    def record_batch(self, simulator: Simulator, first_episode: int, seeds: Array) -> None:
        """Record an episode for each of `seeds`, numbered from `first_episode`."""
        env_indices = np.arange(len(seeds))
        step = simulator.reset(env_indices, seeds)
        memory = self._adapter.start_episodes(len(seeds))
        batch = EpisodeBatch(env_indices, step.observations, step.masks, memory)
        for step_index in range(self._task.horizon or simulator.max_steps or MAX_EPISODE_STEPS):
            env_indices = batch.env_indices
            batch_size = len(env_indices)
            vectors = self._flatten_observations(simulator, batch)
            actions, probabilities = self._sample_actions(simulator, batch)
            recorded_actions = actions.copy()  # the environment may modify `actions` in place
            if isinstance(self._action_space, spaces.Box):
                recorded_actions = recorded_actions.reshape(batch_size, -1)
            step = simulator.step(env_indices, actions)
            simulator.check_finite("reward", step.rewards, env_indices)
            self._has_costs |= step.costs is not None
            columns = {
                "episode": first_episode + env_indices,
                "step": np.full(batch_size, step_index),
                "obs": vectors,
                "action": recorded_actions,
                "reward": step.rewards,
                "terminated": step.terminated,
                "truncated": step.truncated & ~step.terminated,
                "cost": np.zeros(batch_size) if step.costs is None else step.costs,
                "probability": probabilities,
                "action_mask": batch.masks,
            }
            for name, values in columns.items():
                if values is not None:
                    self._chunks[name].append(np.array(values))
            memory = self._adapter.update_memory(batch.memory, step.rewards)
            is_running = ~(step.terminated | step.truncated)
            batch = EpisodeBatch(env_indices, step.observations, step.masks, memory)
            batch = batch.select(is_running)
            if not is_running.any():
                return
        raise build_endless_error(self._task)

    def pop_columns(self) -> dict[str, Array]:
        """Remove and return all recorded steps, ordered by episode."""
        chunks = self._chunks
        if not self._has_probabilities:
            chunks.pop("probability", None)
        if not self._has_costs:
            del chunks["cost"]
        order = np.concatenate(chunks["episode"]).argsort(kind="stable")
        return {name: np.concatenate(chunks.pop(name))[order] for name in list(chunks)}

    def _flatten_observations(self, simulator: Simulator, batch: EpisodeBatch) -> Array:
        """Return float32 vectors [N, D], or integers [N, 1] for ids that float32 would round."""
        space = self._task.observation_space
        vectors = to_vectors(space, batch.observations)
        simulator.check_finite("observation", vectors, batch.env_indices)
        if (
            isinstance(space, spaces.Discrete)
            and abs(int(space.start)) + int(space.n) > FLOAT32_EXACT
        ):
            return np.asarray(batch.observations, np.int64).reshape(-1, 1)
        return vectors

    def _sample_actions(
        self, simulator: Simulator, batch: EpisodeBatch
    ) -> tuple[Array, Array | None]:
        """Return the actions with exploration, and their probabilities [N] if those are known."""
        space = self._action_space
        actions = np.asarray(self._adapter.select_actions(simulator, batch))
        if isinstance(space, spaces.Box):
            noisy_actions = actions + self._noise * self._rng.standard_normal(actions.shape)
            return noisy_actions.clip(space.low, space.high).astype(space.dtype), None
        policy_probabilities = None
        if self._has_probabilities:
            policy_probabilities = self._compute_policy_probabilities(simulator, batch, actions)
        self._has_probabilities = policy_probabilities is not None
        batch_size = len(actions)
        allowed = np.ones((batch_size, space.n), bool) if batch.masks is None else batch.masks
        random_indices = (self._rng.random(allowed.shape) + allowed).argmax(1)
        explores = self._rng.random(batch_size) < self._uniform
        indices = np.where(explores, random_indices, actions - space.start)
        if policy_probabilities is None:
            return indices + space.start, None
        exploration = self._uniform * allowed / allowed.sum(1, keepdims=True)
        mixture = (1 - self._uniform) * policy_probabilities + exploration
        return indices + space.start, mixture[np.arange(batch_size), indices].clip(max=1)

    def _compute_policy_probabilities(
        self, simulator: Simulator, batch: EpisodeBatch, actions: Array
    ) -> Array | None:
        """Return the probabilities [N, A] before exploration, or None if they are unknown."""
        adapter = self._adapter
        space = self._action_space
        assert isinstance(space, spaces.Discrete)
        one_hot = np.asarray(actions[:, None] - space.start == np.arange(space.n))
        if isinstance(adapter, StoredPolicyAdapter):
            if adapter.deterministic:
                return one_hot
            encoded = adapter.policy.encode(batch.observations)
            return adapter.policy.probabilities(encoded, batch.memory, batch.masks)
        if self._uniform == 1:
            return one_hot
        # A stateless function is stochastic if a second call returns different actions.
        is_deterministic = adapter.is_batched and np.array_equal(
            adapter.select_actions(simulator, batch), actions
        )
        return one_hot if is_deterministic else None
