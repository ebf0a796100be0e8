"""The LightningModule of all the tabular and linear agents."""

import numpy as np
import torch
from torch import Tensor

from zoo.agents.base import Agent
from zoo.agents.linear import loop
from zoo.agents.linear.kernel_envs import GymnasiumKernelEnv, KernelEnv, build_kernel_env
from zoo.agents.linear.policy import LinearPolicy
from zoo.agents.linear.rules import Learner
from zoo.agents.linear.settings import LinearSettings
from zoo.arrays import Array
from zoo.data.episodes import EpisodeBlock
from zoo.errors import InputError, TrainingError
from zoo.policy.features import TabularCoder
from zoo.policy.store import load_policy
from zoo.seeding import Purpose, create_generator

MODES = {"direct": loop.VPAC, "indirect-td": loop.VAAC_TD, "indirect-mc": loop.VAAC_MC}
MAX_WEIGHT = 1e30  # training stops well before a weight overflows the float32 that stores it


class LinearAgent(Agent):
    """The agent of `ac`, `vpac`, `vaac` and their variants. It trains on an `EpisodeDataModule`.

    The constructor's arguments are those of `Agent`, with `LinearSettings`.

    Attributes:
        weights: theta, Q, and sigma or M, of shape [3, features, actions].
        learner: NumPy views of `weights`, which the kernels update in place.
    """

    settings_class = LinearSettings
    settings: LinearSettings
    policy: LinearPolicy
    weights: Tensor

    def build(self) -> None:
        settings = self.settings
        spaces = self.task.observation_space, self.task.action_space
        self.policy = LinearPolicy(*spaces, **settings.architecture())
        scales = np.array([settings.actor_init, settings.critic_init, settings.critic_init])
        weights = create_generator(self.seed, Purpose.WEIGHTS).random((3, *self.policy.theta.shape))
        weights *= scales[:, None, None] / self.policy.encode.active
        self.register_buffer("weights", torch.from_numpy(weights))
        theta, q, risk = weights
        self.policy.theta = theta
        self.learner = Learner(
            theta,
            q,
            risk,
            self._load_behavior_preferences(),
            pi=np.zeros(theta.shape[1]),
            u=np.zeros(theta.shape[1]),
            gamma=float(settings.gamma),
            temperature=float(settings.temperature),
            ratio_cap=float(settings.ratio_cap or np.inf),
            off_policy=settings.behaviour is not None,
            all_actions=settings.all_actions,
        )
        self.kernel_env: KernelEnv | None = None

    def _load_behavior_preferences(self) -> Array:
        """Return the policy in `agent.behaviour` as preferences over this agent's features."""
        policy = self.policy
        if self.settings.behaviour in (None, "uniform"):
            return np.zeros_like(policy.theta)
        behavior = load_policy(str(self.settings.behaviour))
        actual_spaces = behavior.observation_space, behavior.action_space
        expected_spaces = policy.observation_space, policy.action_space
        if actual_spaces != expected_spaces:
            raise InputError(
                f"agent.behaviour has the spaces {actual_spaces}, but the environment has "
                f"{expected_spaces}"
            )
        if isinstance(behavior, LinearPolicy) and behavior.theta.shape == policy.theta.shape:
            return np.asarray(behavior.theta / behavior.temperature)
        table = self.task.table
        if table is not None and isinstance(policy.encode, TabularCoder):
            probabilities = behavior.probabilities(behavior.encode(table.observations))
            if probabilities is not None:
                return np.asarray(np.log(np.maximum(probabilities, 1e-300)))
        raise InputError(
            "agent.behaviour must sample its actions, and either have this agent's tiles "
            "or act in a finite environment"
        )

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type != "cpu":
            raise InputError("tabular and linear agents run on the CPU; set accelerator=cpu")

    def teardown(self, stage: str) -> None:
        if isinstance(self.kernel_env, GymnasiumKernelEnv):
            self.kernel_env.simulator.close()
        self.kernel_env = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return a placeholder that never has a gradient, since the kernels do the updates."""
        return torch.optim.SGD([self.weights])

    def training_step(self, batch: EpisodeBlock, batch_idx: int) -> None:
        if self.kernel_env is None:
            self.kernel_env = build_kernel_env(batch.task, self.policy)
        env = self.kernel_env
        is_compiled = not isinstance(env, GymnasiumKernelEnv)
        run_episodes = loop.run_episodes_compiled if is_compiled else loop.run_episodes
        mask_size = self.policy.theta.shape[1] if batch.task.has_masks else 0
        trajectory = loop.allocate_trajectory(batch.limit, self.policy.encode.active, mask_size)
        schedule = self.settings.compute_schedule(batch.numbers, batch.total)
        returns = np.zeros(len(schedule))
        mode = MODES[self.settings.rule]
        step_count = run_episodes(env, self.learner, mode, schedule, trajectory, batch.rng, returns)
        self._check_divergence()

        # The learning curve shows the target policy as it is evaluated, not the behavior policy.
        if batch.curve_episodes and (self.learner.off_policy or is_compiled):
            episode_count = batch.curve_episodes
            if not is_compiled:
                episode_count = min(episode_count, len(schedule))
            is_greedy = getattr(batch.task.sample.unwrapped, "scored_greedily", False)
            mode = loop.GREEDY if is_greedy else loop.SAMPLED
            actor = self.learner._replace(off_policy=False)
            zero_schedule = np.zeros((episode_count, 4))
            returns = np.zeros(episode_count)
            run_episodes(env, actor, mode, zero_schedule, trajectory, batch.curve_rng, returns)
        batch.report(step_count, returns)
        self.record("psi", schedule[:, 3].mean())

    def _check_divergence(self) -> None:
        learner = self.learner
        # Divergence propagates in this order, so the first diverged weights are the cause.
        for name, weights in ("value", learner.q), ("risk", learner.risk), ("actor", learner.theta):
            if not np.abs(weights).max() < MAX_WEIGHT:
                step_size = getattr(self.settings, f"{name}_step")
                raise TrainingError(
                    f"the {name} weights diverged; lower agent.{name}_step ({step_size})"
                )
