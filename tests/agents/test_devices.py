"""Meta tensors have no values, so any device synchronization or CPU operand raises an error."""

from types import SimpleNamespace

import pytest
import torch

from zoo.agents.optimization import clip_norm, get_gradients
from zoo.agents.ppo.minibatch import Minibatch
from zoo.data.buffer import Transitions
from zoo.data.collector import Collector
from zoo.data.rollout import Rollout
from zoo.seeding import Purpose, create_generator
from zoo.simulation.factory import build_simulator
from zoo.training.assemble import assemble_run
from zoo.training.resolve import resolve_run


def create_meta_agent(name, env, settings):
    agent = assemble_run(resolve_run(name, env, settings))[0].to("meta")
    observations = torch.from_numpy(
        agent.policy.encode([agent.task.observation_space.sample()] * 5)
    )
    return agent, observations.to("meta"), torch.zeros(5, device="meta")


def check_update(agent, batch):
    sum(agent.losses(batch).values()).backward()
    trained = [weights for weights in agent.parameters() if weights.requires_grad]
    assert len(get_gradients(trained)) == len(trained)
    assert clip_norm(get_gradients(trained), 1.0).is_meta
    # Apple's GPUs have no float64.
    assert all(tensor.dtype != torch.float64 for tensor in agent.buffers())


@pytest.mark.parametrize("env", ["Pendulum-v1", "MinAtar/Breakout-v1"])
def test_a_ppo_update_never_synchronizes(env):
    agent, observations, zeros = create_meta_agent("ppo-downside", env, {"agent.entropy": 0.1})
    actions = zeros[:, None].long() if agent.policy.decode.counts else zeros[:, None]
    targets = dict.fromkeys(agent.critics, zeros[:, None])
    inputs = agent.policy.inputs(observations)
    check_update(agent, Minibatch(inputs, None, None, actions, None, zeros, zeros, None, targets))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ppo-reliable", {}), ("ppo-mvpi", {"agent.max_failure": 0.1, "failure": "return_below:0"})],
)
def test_ppo_learns_from_a_rollout_without_synchronizing(name, settings):
    agent = assemble_run(resolve_run(name, "Pendulum-v1", settings))[0]
    rng = create_generator(0, Purpose.EPISODES)
    collector = Collector(build_simulator(agent.task, 2), agent.policy, rng)
    segment = collector.collect(lambda state: state.observations[:, :1], 210)
    agent.to("meta")
    segment = agent.prepare_segment(Rollout(segment, 0.8, 0.01, False, rng))
    steps = agent.build_batch(segment, *agent.compute_advantages(segment, 1.0), 0.8)
    assert steps.advantage.is_meta
    assert steps.advantage.shape == (420,)


@pytest.mark.parametrize("name", ["iqn", "qrdqn", "iqn-static"])
def test_a_quantile_update_never_synchronizes(name, monkeypatch):
    settings = {"agent.risk": "cvar:0.2", "agent.mean_weight": 1, "agent.gamma": 1}
    agent, observations, zeros = create_meta_agent(name, "MinAtar/Breakout-v1", settings)
    masks = torch.ones(5, agent.online.actions, dtype=torch.bool, device="meta")
    memory = zeros[:, None]
    steps = Transitions(
        observations, zeros.long(), zeros, zeros, observations, memory, zeros, masks, memory
    )
    monkeypatch.setattr(agent, "sample", lambda *_, **__: steps)
    block = SimpleNamespace(n_step=3, rng=create_generator(0, Purpose.UPDATES))
    with torch.no_grad():
        batch = agent.add_targets(block, 5)
    check_update(agent, batch)


@pytest.mark.parametrize("name", ["dsac", "dsac-cvar"])
def test_a_dsac_update_never_synchronizes(name, monkeypatch):
    agent, observations, zeros = create_meta_agent(name, "Pendulum-v1", {"agent.support": 2})
    memory = torch.zeros(5, agent.policy.memory_size, device="meta")
    steps = Transitions(
        observations, zeros[:, None], zeros, zeros, observations, memory, zeros, None, memory
    )
    monkeypatch.setattr(agent, "sample", lambda *_, **__: steps)
    with torch.no_grad():
        batch = agent.add_targets(
            SimpleNamespace(n_step=1, rng=create_generator(0, Purpose.UPDATES)), 5
        )
    check_update(agent, batch)
