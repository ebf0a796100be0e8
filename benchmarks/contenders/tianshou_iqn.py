"""Tianshou's IQN."""

import gymnasium
import torch
from tianshou.algorithm.modelfree.iqn import IQN, IQNPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import ImplicitQuantileNetwork
from tianshou.utils.torch_utils import policy_within_training_step
from timing import record_progress, report_rate, workload

torch.set_num_threads(1)
env = gymnasium.make(workload.env)
torso = Net(
    state_shape=env.observation_space.shape,
    action_shape=workload.hidden[-1],
    hidden_sizes=workload.hidden[:-1],
)
network = ImplicitQuantileNetwork(preprocess_net=torso, action_shape=env.action_space.n)
policy = IQNPolicy(
    model=network, action_space=env.action_space, sample_size=workload.levels, eps_training=0.1
)
algorithm = IQN(
    policy=policy,
    optim=AdamOptimizerFactory(lr=1e-3),
    n_step_return_horizon=workload.n_step,
    target_update_freq=320,
)
buffer = VectorReplayBuffer(20_000, workload.envs)
envs = DummyVectorEnv([lambda: gymnasium.make(workload.env)] * workload.envs)
collector = Collector(algorithm, envs, buffer, exploration_noise=True)
collector.reset()
steps_per_collection = 16 * workload.envs
with policy_within_training_step(policy):
    collector.collect(n_step=1000)
    for step_count in range(1000 + steps_per_collection, workload.steps + 1, steps_per_collection):
        collector.collect(n_step=steps_per_collection)
        for _ in range(16):
            algorithm.update(buffer, workload.batch)
        record_progress(step_count)
report_rate()
