"""Proximal policy optimization, on the advantage minus the terms of a penalty and constraints.

`PPO.training_step` is the algorithm, in five stages. Each optional feature belongs to one stage.

    stage                   optional features
    prepare_segment         constraint multipliers, an objective's utility rewards
    compute_advantages      a penalty, relative psi, constraint terms
    build_batch             extra noise, the critics' history input
    update_networks         the critics' warm-up, the bounds on logits, a target for the KL
    finish_rollout          the noise schedule, weight averaging, selection of the final policy
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from zoo.agents import lr_search
from zoo.agents.base import Agent
from zoo.agents.callback import has_stopped_early
from zoo.agents.ppo import extra_noise, penalties
from zoo.agents.ppo.averaging import WeightAverage
from zoo.agents.ppo.cloning import clone_rule
from zoo.agents.ppo.constraint_selection import ConstraintSelection
from zoo.agents.ppo.constraints import CONSTRAINT_CLASSES
from zoo.agents.ppo.critics import History, apply_in_chunks, estimate_values
from zoo.agents.ppo.losses import (
    bounds_loss,
    clipped_surrogate_loss,
    gae,
    normalize_advantages,
    subtract_paired_baseline,
)
from zoo.agents.ppo.minibatch import Minibatch
from zoo.agents.ppo.objective import CRITIC_DISCOUNT, Objective
from zoo.agents.ppo.objective_selection import ObjectiveSelection
from zoo.agents.ppo.optimizer import adapt_learning_rate, build_optimizer
from zoo.agents.ppo.policy import ActorPolicy, ObjectivePolicy
from zoo.agents.ppo.relative_psi import RelativePsi
from zoo.agents.ppo.selection import Selection
from zoo.agents.ppo.settings import PPOSettings
from zoo.arrays import Array
from zoo.data.rollout import Rollout
from zoo.data.segment import Segment, State
from zoo.distributed import get_world_size
from zoo.evaluation.adapters import PolicyLike
from zoo.networks.critic import Critic
from zoo.networks.distributions import Gaussian
from zoo.networks.inputs import forget_early_inputs
from zoo.policy.base import Policy
from zoo.simulation.source import build_task

CRITIC_WARMUP = 0.2  # the fraction of training in which only the critics learn, after `start_from`
LOGIT_BOUNDS = 1.5, 8  # for agent.bounds, at the start and at the end of training


class PPO(Agent):
    """PPO (Schulman et al. 2017), which trains on a `RolloutDataModule`.

    It takes the arguments of `Agent`. In shapes, a rollout has T steps of E environments.

    Attributes:
        actor: The policy's network.
        critics: The critic `value`, the critic `risk` of a penalty, and one for each constraint.
        constraints: The constraints by name, `failure` or `cost`.
    """

    settings_class = PPOSettings
    settings: PPOSettings
    policy: ActorPolicy

    def build(self) -> None:
        settings = self.settings
        is_episodic = bool(settings.objective or settings.limits)
        policy_class = ActorPolicy if settings.objective is None else ObjectivePolicy
        policy = policy_class(
            self.task.observation_space,
            self.task.action_space,
            log_std=settings.log_std,
            needs_noise=is_episodic,
            **settings.architecture(),
        )
        self.policy = policy
        self.actor = policy.network
        self.actor.distribution.requires_grad_(settings.learn_std)
        self.output_bound = 1.0 if policy.decode.bounded else math.inf
        self.has_extra_noise = bool(settings.extra_std and not policy.decode.counts)
        self.entropy_weight = settings.entropy
        self.critic_warmup_end = 0.0  # a fraction of the budget

        self.penalty = penalties.build_penalty(settings.penalty)
        self.objective = None
        if isinstance(policy, ObjectivePolicy) and settings.objective:
            self.objective = Objective(settings.objective, policy, settings.risk_start)
        self.constraints = {
            name: CONSTRAINT_CLASSES[name](bound) for name, bound in settings.limits.items()
        }
        self.limits = nn.ModuleDict(self.constraints)  # adds their statistics to the state dict
        self.history = History(policy) if is_episodic else None
        self.selection: Selection | None = None
        if self.constraints:
            self.selection = ConstraintSelection(policy, build_task(self.task), settings, self.seed)
        elif self.objective:
            self.selection = ObjectiveSelection(self.objective, build_task(self.task), self.seed)

        critic_names = ["value", *(["risk"] if self.penalty else []), *self.constraints]
        history_size = self.history.size if self.history else 0
        self.critics: Any = nn.ModuleDict(  # a ModuleDict cannot declare that it holds `Critic`s
            {name: Critic(settings, policy.inputs.shape, history_size) for name in critic_names}
        )
        self.relative_psi = RelativePsi() if settings.psi_relative else None
        self.average = WeightAverage(settings.average) if settings.average else None

    def start_from(self, policy: Policy, progress: float = 0.0) -> None:
        """Load the actor, and train only the critics at first.

        The critics are new, so their first advantages would favor the next few rewards.
        """
        super().start_from(policy, progress)
        self._start_fine_tuning(progress)

    def start_from_rule(self, rule: PolicyLike) -> None:
        """Fit the actor to `rule`, and train only the critics at first."""
        clone_rule(self.policy, rule, build_task(self.task), self.seed)
        if isinstance(self.selection, ObjectiveSelection):
            self.selection.rule = rule
        self._start_fine_tuning(0.0)

    def _start_fine_tuning(self, progress: float) -> None:
        self.policy.inputs.eval()  # a policy with little noise cannot track drifting statistics
        self.critic_warmup_end = progress + CRITIC_WARMUP * (1 - progress)
        if isinstance(self.selection, ObjectiveSelection):
            self.selection.store_snapshot("initial")

    def configure_optimizers(self) -> Any:
        return build_optimizer(self, self.actor, self.settings)

    def training_step(self, batch: Rollout, batch_idx: int) -> Tensor | None:
        """Learn from one rollout. Returns a loss only while `Tuner.lr_find` is running."""
        segment = self.prepare_segment(batch)
        advantage, targets = self.compute_advantages(segment, self.settings.get_psi(batch.progress))
        if batch.paired:
            advantage = subtract_paired_baseline(advantage, segment.states.ages[:-1])
        steps = self.build_batch(segment, advantage, targets, batch.progress)
        self.update_networks(segment.acted_on(), steps, batch)
        self.finish_rollout(batch, segment)
        return self.get_search_loss(self.critics)

    # Stage 1: the rewards and episode ends to learn from.

    def prepare_segment(self, rollout: Rollout) -> Segment[Tensor]:
        """Update the statistics of whole episodes, and restate the steps for the objective.

        Args:
            rollout: The current batch.

        Returns:
            Its steps as tensors on the agent's device, with an objective's utility rewards. An
            objective or a constraint concerns the episode up to its time limit, so under either a
            truncation counts as a termination.
        """
        segment = rollout.segment.to_tensors(self.device)
        for constraint in self.constraints.values():
            constraint.update_multiplier(segment, rollout.budget_fraction)
        if self.objective or self.constraints:
            segment = segment.disable_bootstrapping()
        if self.objective:
            segment = self.objective.apply_utility(segment, rollout.progress)
            self.record("threshold", self.objective.threshold)
        return segment

    # Stage 2: one advantage term and one target for each critic.

    def compute_advantages(
        self, segment: Segment[Tensor], psi: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the advantage that the policy maximizes, and the targets of the critics.

        Args:
            segment: The result of `prepare_segment`.
            psi: The current weight of the penalty.

        Returns:
            The advantage of the reward minus the terms of the penalty and the constraints, and the
            targets by critic name. All have shape [T, E], and none is normalized.
        """
        steps = self._compute_reward_advantage(segment)
        advantage = steps.advantage
        targets = {"value": steps.value + steps.advantage}
        unexplained = advantage.var(correction=0) / targets["value"].var(correction=0)
        self.record("explained_variance", 1 - unexplained.nan_to_num(nan=1, posinf=1))
        if self.penalty is not None:
            term, targets["risk"] = self._compute_penalty_term(segment, self.penalty, steps, psi)
            advantage = advantage - term
        for name in self.constraints:
            term, targets[name] = self._compute_constraint_term(segment, name)
            advantage = advantage - term
        return advantage, targets

    def _compute_reward_advantage(self, segment: Segment[Tensor]) -> penalties.Steps:
        gamma = CRITIC_DISCOUNT if self.objective else self.settings.gamma
        value, next_value = self._estimate_values("value", segment)
        delta = segment.rewards + gamma * next_value - value
        advantage = gae(delta, segment.ended, gamma * self.settings.gae_lambda)
        return penalties.Steps(gamma, segment.rewards, value, next_value, delta, advantage)

    def _compute_penalty_term(
        self,
        segment: Segment[Tensor],
        penalty: penalties.Penalty,
        steps: penalties.Steps,
        psi: float,
    ) -> tuple[Tensor, Tensor]:
        """Return psi times the penalty's cost, and the target of the critic `risk`."""
        discount = penalty.discount(steps.gamma)
        risk, next_risk = self._estimate_values("risk", segment)
        delta = torch.as_tensor(penalty.signal(steps)) + discount * next_risk - risk
        risk_advantage = gae(delta, segment.ended, discount * self.settings.gae_lambda)
        cost = torch.as_tensor(penalty.cost(steps, risk_advantage))
        scale = self.relative_psi.update_scale(steps.advantage, cost) if self.relative_psi else 1
        self.record("psi", psi * scale)
        return psi * scale * cost, risk + risk_advantage

    def _compute_constraint_term(
        self, segment: Segment[Tensor], name: str
    ) -> tuple[Tensor, Tensor]:
        """Return the multiplier times the advantage of the cost, and the target of its critic."""
        constraint = self.constraints[name]
        cost_to_go, next_cost_to_go = constraint.correct_cost_to_go(
            segment, *self._estimate_values(name, segment)
        )
        delta = constraint.get_step_costs(segment) + next_cost_to_go - cost_to_go
        cost_advantage = gae(delta, segment.ended, self.settings.gae_lambda)
        self.record(name, constraint.level)
        self.record(f"multiplier/{name}", constraint.multiplier)
        return constraint.multiplier * cost_advantage, cost_to_go + cost_advantage

    def _estimate_values(self, critic_name: str, segment: Segment[Tensor]) -> tuple[Tensor, Tensor]:
        return estimate_values(self.critics[critic_name], self.policy, self.history, segment)

    # Stage 3: one row for each step.

    def build_batch(
        self,
        segment: Segment[Tensor],
        advantage: Tensor,
        targets: dict[str, Tensor],
        progress: float,
    ) -> Minibatch:
        """Flatten a rollout, and update the normalizers of inputs and targets.

        Args:
            segment: The result of `prepare_segment`.
            advantage: [T, E], from `compute_advantages`.
            targets: [T, E] for each critic, from `compute_advantages`.
            progress: The fraction of the budget that was consumed before this rollout.

        Returns:
            All T * E steps. Their `inputs` are still the encoded observations.
        """
        as_tensor = self.policy.as_tensor
        states = segment.acted_on()
        actions = as_tensor(segment.actions).flatten(0, 1)
        advantage, extra_std = self._correct_for_extra_noise(advantage, progress)
        # The actions were sampled under the old input statistics, so this precedes their update.
        old_log_prob = self.log_prob(self._compute_outputs(states), actions, extra_std).detach()
        if self.objective:
            forget_early_inputs(self, progress)
        normalize = self.objective.normalize_advantages if self.objective else normalize_advantages
        self.actor.update_inputs(states.observations, states.memory)
        return Minibatch(
            inputs=as_tensor(states.observations),
            memory=as_tensor(states.memory) if self.policy.has_memory else None,
            masks=as_tensor(states.masks),
            actions=actions,
            extra_std=extra_std,
            old_log_prob=old_log_prob,
            advantage=as_tensor(normalize(advantage.ravel())),
            history=self.history.encode_states(states, update=True) if self.history else None,
            targets={
                name: as_tensor(self.critics[name].standardize_targets(target.ravel()))
                for name, target in targets.items()
            },
        )

    def _correct_for_extra_noise(
        self, advantage: Tensor, progress: float
    ) -> tuple[Tensor, Tensor | None]:
        """Return the balanced advantage [T, E], and each step's extra noise [T * E, 1] or None."""
        distribution = self.actor.distribution
        if not (self.has_extra_noise and isinstance(distribution, Gaussian)):
            return advantage, None
        step_count, env_count = advantage.shape
        levels = extra_noise.compute_levels(self.settings.get_extra_std(progress), env_count)
        extra_std = self.policy.as_tensor(levels)
        policy_std = distribution.log_std.detach().exp()
        advantage = extra_noise.balance_advantages(advantage, policy_std, extra_std)
        return advantage, extra_std.repeat(step_count, 1)

    def _compute_outputs(self, states: State[Tensor]) -> Tensor:
        """Compute the actor's outputs for `states`, without gradients."""
        policy = self.policy

        def compute_chunk(chunk: State[Tensor]) -> Tensor:
            return policy.outputs(
                *map(policy.as_tensor, (chunk.observations, chunk.memory, chunk.masks))
            )

        return apply_in_chunks(compute_chunk, states)

    # Stage 4: the gradient steps.

    def update_networks(self, states: State[Tensor], steps: Minibatch, rollout: Rollout) -> None:
        """Take one gradient step on each minibatch of `settings.epochs` passes.

        Args:
            states: [T * E], the states in which the actions were taken.
            steps: The result of `build_batch`.
            rollout: The current batch.
        """
        is_critic_warmup = rollout.progress < self.critic_warmup_end
        if not is_critic_warmup:
            self.anneal(1 - rollout.progress, restart=self._get_noise_ratio())
        if self.policy.decode.counts:
            self.output_bound = float(np.interp(rollout.progress, (0, 1), LOGIT_BOUNDS))
        if self.settings.anneal_entropy:
            self.entropy_weight = self.settings.entropy * (1 - rollout.progress)
        adapts_rate = self.settings.target_kl is not None and not is_critic_warmup
        # Unlike `steps.old_log_prob`, these outputs include the update of the normalizers.
        initial_outputs = self._compute_outputs(states) if adapts_rate else None

        for minibatch in self.iterate_minibatches(steps, rollout.rng):
            losses = self.losses(minibatch)
            if is_critic_warmup:
                losses = {name: losses[name] for name in self.critics}
            self.optimize(losses, max_grad_norm=self.settings.max_grad_norm)

        outputs = self._compute_outputs(states)
        self.record_policy_change(outputs, steps)
        if initial_outputs is not None:
            self._adapt_learning_rate(initial_outputs, outputs, steps, rollout.progress)

    @torch.no_grad()
    def _adapt_learning_rate(
        self, initial_outputs: Tensor, outputs: Tensor, steps: Minibatch, progress: float
    ) -> None:
        if lr_search.is_searching(self.trainer):
            return
        log_ratio = self.log_prob(outputs, steps.actions, steps.extra_std)
        log_ratio -= self.log_prob(initial_outputs, steps.actions, steps.extra_std)
        adapt_learning_rate(self.trainer.optimizers[0], log_ratio, self.settings, progress)

    def iterate_minibatches(
        self, steps: Minibatch, rng: np.random.Generator
    ) -> Iterator[Minibatch]:
        """Yield the minibatches of `settings.epochs` shuffled passes.

        Args:
            steps: The result of `build_batch`.
            rng: The generator for the permutations.

        Yields:
            This rank's portion of `settings.batch_size` steps, with normalized `inputs`.
        """
        policy = self.policy
        step_count = len(steps.actions)
        minibatch_count = step_count * get_world_size() // self.settings.batch_size
        minibatch_count = min(max(minibatch_count, 1), step_count)
        is_image = policy.encode.image
        if not is_image:  # images stay bytes until their minibatch, to save memory
            steps = steps._replace(inputs=policy.inputs(steps.inputs))
        for _ in range(self.settings.epochs):
            order = policy.as_tensor(rng.permutation(step_count))
            for minibatch in steps.split_rows(order, minibatch_count):
                if is_image:
                    minibatch = minibatch._replace(inputs=policy.inputs(minibatch.inputs))
                yield minibatch

    def losses(self, batch: Minibatch) -> dict[str, Tensor]:
        """Compute the loss terms, whose sum one update minimizes. A subclass may add its own.

        Args:
            batch: One minibatch.

        Returns:
            Scalar tensors by name: `policy`, one for each critic, and `entropy` and `bounds` if
            their weights are not 0. Each is logged as `loss/NAME`.
        """
        settings = self.settings
        outputs = self.actor(batch.inputs, batch.memory, batch.masks)
        log_prob = self.log_prob(outputs, batch.actions, batch.extra_std)
        losses = {
            "policy": clipped_surrogate_loss(
                log_prob, batch.old_log_prob, batch.advantage, settings.clip
            )
        }
        if settings.entropy:
            losses["entropy"] = -self.entropy_weight * self.actor.distribution.entropy(outputs)
        if settings.bounds:
            allowed_outputs = outputs if batch.masks is None else outputs * batch.masks
            losses["bounds"] = settings.bounds * bounds_loss(allowed_outputs, self.output_bound)
        for name, critic in self.critics.items():
            losses[name] = mse_loss(critic(batch.inputs, batch.history), batch.targets[name])
        return losses

    def log_prob(self, outputs: Tensor, actions: Tensor, extra_std: Tensor | None) -> Tensor:
        """Compute the log-probability of actions under the exploration distribution.

        Args:
            outputs: [B, distribution.size], the actor's means or logits.
            actions: [B, action_size].
            extra_std: [B, 1], the standard deviation of the extra noise in `actions`, or None.

        Returns:
            A tensor of shape [B].
        """
        distribution = self.actor.distribution
        if extra_std is None:
            return distribution.log_prob(outputs, actions)
        assert isinstance(distribution, Gaussian)
        return distribution.widened_log_prob(outputs, actions, extra_std)

    def _get_noise_ratio(self) -> float:
        """Return the learned standard deviation as a fraction of the initial one.

        It caps a restarted learning rate, since the initial rate would ruin a low-noise policy.
        """
        distribution = self.actor.distribution
        if not (isinstance(distribution, Gaussian) and self.settings.learn_std):
            return 1.0
        return round(math.exp(distribution.log_std.mean().item() - self.settings.log_std), 5)

    @torch.no_grad()
    def record_policy_change(self, outputs: Tensor, steps: Minibatch) -> None:
        """Record `approx_kl`, `clip_fraction` and `entropy` from the actor's updated `outputs`."""
        log_ratio = self.log_prob(outputs, steps.actions, steps.extra_std) - steps.old_log_prob
        ratio_change = log_ratio.expm1()
        self.record("approx_kl", (ratio_change - log_ratio).mean())
        self.record("clip_fraction", (ratio_change.abs() > self.settings.clip).float().mean())
        self.record("entropy", self.actor.distribution.entropy(outputs))

    # Stage 5: changes to the policy that do not come from gradients.

    def finish_rollout(self, rollout: Rollout, segment: Segment[Tensor]) -> None:
        """Apply the noise schedule and weight averaging, and select the policy after the last one.

        Args:
            rollout: The current batch.
            segment: The result of `prepare_segment`.
        """
        self._apply_noise_schedule(rollout.progress)
        if self.average:
            self.average.update_average(self.policy, rollout)
        if self.selection:
            self.selection.record_rollout(rollout, segment)
        if rollout.last:
            self._select_final_policy()

    def on_train_end(self) -> None:
        if has_stopped_early(self.trainer):
            self._select_final_policy()

    def _apply_noise_schedule(self, progress: float) -> None:
        distribution = self.actor.distribution
        if not isinstance(distribution, Gaussian):
            return
        if not self.settings.learn_std:
            distribution.log_std.data.fill_(self.settings.get_scheduled_log_std(progress))
        elif distribution.log_std.requires_grad:
            distribution.log_std.data.clamp_(max=self.settings.get_max_log_std(progress))

    def _select_final_policy(self) -> None:
        if self.selection:
            self.findings = self.selection.select_policy(self.threads)

    # Exploration, which the DataModule calls while it collects a rollout.

    def sample_exploration_actions(
        self, state: State[Array], rng: np.random.Generator, progress: float
    ) -> Array:
        actions = super().sample_exploration_actions(state, rng, progress)
        if not self.has_extra_noise:
            return actions
        levels = extra_noise.compute_levels(self.settings.get_extra_std(progress), len(actions))
        return np.asarray(actions + levels * rng.standard_normal(actions.shape, np.float32))

    @property
    def acts_on_tensors(self) -> bool:  # type: ignore[override]
        return type(self).sample_exploration_actions is PPO.sample_exploration_actions

    def sample_exploration_tensors(
        self, state: State[Tensor], generator: torch.Generator, progress: float
    ) -> Tensor:
        outputs = self.policy.outputs(state.observations, state.memory.float(), None)
        actions = self.actor.distribution.sample_tensor(outputs, generator)
        if not self.has_extra_noise:
            return actions
        levels = extra_noise.compute_levels(self.settings.get_extra_std(progress), len(actions))
        noise = torch.empty_like(actions).normal_(generator=generator)
        return actions.addcmul(self.policy.as_tensor(levels), noise)

    def sample_exploration_memory(self, count: int, rng: np.random.Generator) -> Array:
        if self.objective:
            return self.objective.sample_exploration_memory(count, rng)
        return super().sample_exploration_memory(count, rng)
