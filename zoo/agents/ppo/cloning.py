"""Fits an actor to a user's rule, for `init=my_module:rule`."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from zoo.agents.ppo.policy import ActorPolicy
from zoo.agents.soap import SOAP, build_groups
from zoo.arrays import Array
from zoo.evaluation.adapters import (
    EpisodeBatch,
    FiniteChecker,
    PolicyAdapter,
    PolicyLike,
    build_adapter,
)
from zoo.evaluation.episodes import sample_episodes
from zoo.policy.base import apply_mask
from zoo.seeding import Purpose, create_generator
from zoo.simulation.task import Task

STEP_COUNT = 100_000  # environment steps, which do not count toward the budget
MAX_ELEMENTS = 2**26  # of their observations
FIRST_EPISODE_COUNT = 8  # these show how many episodes make up the steps
UPDATE_COUNT = 3000
BATCH_SIZE = 512
LEARNING_RATE = 3e-3
# The rule also has to be known in the states that exploration reaches, so some of its actions are
# perturbed: by normal noise on a Box, in half-widths, and otherwise to a uniform action.
PERTURBED_FRACTION = 0.1
PERTURBATION_STD = 0.3
HUBER_THRESHOLD = 0.002  # a squared error would neglect the small errors that add up over steps
ENTROPY_WEIGHT = 0.05  # keeps the logits finite


class _Demonstrations(PolicyAdapter):
    """Runs a rule with perturbed actions, and records the unperturbed ones in `policy`'s coding."""

    def __init__(self, rule: PolicyAdapter, policy: ActorPolicy, rng: np.random.Generator) -> None:
        self.rule = rule
        self.policy = policy
        self.rng = rng
        self.is_batched = rule.is_batched
        self.observations: list[Array] = []
        self.actions: list[Array] = []
        self.masks: list[Array] = []

    def start_episodes(self, episode_count: int) -> Array:
        return self.rule.start_episodes(episode_count)

    def update_memory(self, memory: Array, rewards: Array) -> Array:
        return self.rule.update_memory(memory, rewards)

    def select_actions(self, simulator: FiniteChecker, batch: EpisodeBatch) -> Array:
        decode = self.policy.decode
        actions = decode.invert_actions(self.rule.select_actions(simulator, batch))
        self.observations.append(np.array(self.policy.encode(batch.observations)))
        self.actions.append(actions)
        if batch.masks is not None:
            self.masks.append(batch.masks.copy())
        if decode.counts:
            logits = apply_mask(np.zeros((len(actions), sum(decode.counts))), batch.masks)
            perturbed = self.policy.network.distribution.sample(logits, self.rng)
        else:
            perturbed = actions + PERTURBATION_STD * self.rng.standard_normal(actions.shape)
        is_perturbed = self.rng.random((len(actions), 1)) < PERTURBED_FRACTION
        return decode(np.where(is_perturbed, perturbed, actions))


def clone_rule(policy: ActorPolicy, rule: PolicyLike, task: Task, seed: int) -> None:
    """Fit the most likely action of `policy` to that of `rule`, regardless of its memory.

    Args:
        policy: The untrained policy. Its input normalizer is fitted too.
        rule: A function of an observation, or an object with `predict`.
        task: The environment in which `rule` acts.
        seed: Seeds the episodes, the perturbations and the minibatches.
    """
    rng = create_generator(seed, Purpose.WEIGHTS)
    observations, actions, masks = _record_rule(policy, rule, task, rng)
    actor = policy.network
    actor.inputs.update(observations)
    optimizer = SOAP(build_groups(actor.trunk), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, UPDATE_COUNT)
    blank_memory = actor.inputs.scale.new_zeros(BATCH_SIZE, policy.memory_size)
    for _ in range(UPDATE_COUNT):
        indices = policy.as_tensor(rng.integers(len(actions), size=BATCH_SIZE))
        outputs = actor.trunk(actor.inputs(observations[indices]), blank_memory)
        outputs = apply_mask(outputs, None if masks is None else masks[indices])
        _compute_loss(policy, outputs, actions[indices]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    first_weight, _ = actor.trunk.mlp.layers[0]
    first_weight.data[len(first_weight) - policy.memory_size :] = 0


def _record_rule(
    policy: ActorPolicy, rule: PolicyLike, task: Task, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return the encoded observations, the actions and the masks of about `STEP_COUNT` steps."""
    adapter = build_adapter(rule, task.action_space, task.table, None, rng)
    recorder = _Demonstrations(adapter, policy, rng)

    def record_episodes(count: int) -> None:
        sample_episodes(recorder, task, count, Purpose.RECORDING, int(rng.integers(2**32)))

    record_episodes(FIRST_EPISODE_COUNT)
    episode_length = sum(map(len, recorder.actions)) / FIRST_EPISODE_COUNT
    step_count = min(STEP_COUNT, MAX_ELEMENTS / math.prod(policy.encode.shape))
    record_episodes(math.ceil(step_count / episode_length))
    return (
        policy.as_tensor(np.concatenate(recorder.observations)),
        policy.as_tensor(np.concatenate(recorder.actions)),
        policy.as_tensor(np.concatenate(recorder.masks) if recorder.masks else None),
    )


def _compute_loss(policy: ActorPolicy, outputs: Tensor, actions: Tensor) -> Tensor:
    if not policy.decode.counts:
        return smooth_l1_loss(outputs, actions, beta=HUBER_THRESHOLD)
    distribution = policy.network.distribution
    log_likelihood = distribution.log_prob(outputs, actions).mean()
    return -log_likelihood - ENTROPY_WEIGHT * distribution.entropy(outputs)
