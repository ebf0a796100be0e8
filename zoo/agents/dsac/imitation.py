"""Fits an actor that spans the whole Box to a stored actor that is bound to a dataset's actions.

The stored head outputs a position within the dataset's range, so copying its weights alone would
change the actions.
"""

import math
from contextlib import closing

import torch
from torch.nn.functional import mse_loss

from zoo.agents.dsac.policy import SquashedPolicy
from zoo.arrays import Array
from zoo.data.collector import Collector
from zoo.data.segment import State
from zoo.data.vector_collector import VectorCollector
from zoo.internals.learning import Adam
from zoo.networks.distributions import LOG_SQRT_2_PI
from zoo.seeding import Purpose, create_generator
from zoo.simulation.factory import build_simulator
from zoo.simulation.task import Task

STEP_COUNT = 2048  # environment steps, which do not count toward the budget
UPDATE_COUNT = 1000
BATCH_SIZE = 128
LEARNING_RATE = 3e-3
MAX_ACTION = 0.995  # in [-1, 1]; atanh is infinite at the bounds


def imitate_policy(
    policy: SquashedPolicy, teacher: SquashedPolicy, task: Task, entropy: float, seed: int
) -> None:
    """Fit the head of `policy` to the actions of `teacher`, in the states that `teacher` visits.

    Args:
        policy: The policy without `support`, which has the normalizers of `teacher`.
        teacher: The stored policy with `support`. Its action Box may have other bounds.
        task: The environment in which `teacher` acts.
        entropy: The entropy of each component of the fitted actor's noise, before the tanh.
        seed: Seeds the episodes and the minibatches.
    """
    rng = create_generator(seed, Purpose.WEIGHTS)

    def choose_actions(state: State[Array], is_noisy: bool = True) -> Array:
        actions = teacher.choose(state.observations, rng if is_noisy else None, state.memory)
        return policy.decode.invert_actions(teacher.decode(actions))

    env_count = task.fixed_num_envs or (2 if task.is_vector else 1)
    collector_class: type[Collector] = VectorCollector if task.is_vector else Collector
    with closing(build_simulator(task, env_count)) as simulator:
        collector = collector_class(simulator, policy, rng)
        states = collector.collect(choose_actions, math.ceil(STEP_COUNT / env_count)).acted_on()

    actions = policy.as_tensor(choose_actions(states, is_noisy=False))
    target_means = actions.clamp(-MAX_ACTION, MAX_ACTION).atanh()
    target_log_stds = torch.full_like(target_means, entropy - LOG_SQRT_2_PI - 0.5)
    targets = torch.cat([target_means, target_log_stds], 1)
    observations = policy.as_tensor(states.observations)
    memory = policy.as_tensor(states.memory)
    actor = policy.network
    output_weight, output_bias = actor.head.trunk.mlp.layers[-1]
    output_weight.data.zero_()
    output_bias.data.copy_(targets.mean(0))
    optimizer = Adam(actor.head.parameters(), LEARNING_RATE, eps=1e-8)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, UPDATE_COUNT)
    for _ in range(UPDATE_COUNT):
        indices = policy.as_tensor(rng.integers(len(actions), size=BATCH_SIZE))
        outputs = actor.head.trunk(
            *actor.standardize_inputs(observations[indices], memory[indices])
        )
        mse_loss(outputs, targets[indices]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
