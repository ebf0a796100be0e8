"""Vector environments that take and return torch tensors."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import SMALL_PPO, fit
from lightning.pytorch.callbacks import LambdaCallback
from tensor_envs import Countdown, Invest

import zoo
from zoo import Task
from zoo.agents.ppo.agent import PPO
from zoo.data.tensor_collector import TensorCollector
from zoo.data.vector_collector import VectorCollector
from zoo.envs.hedging import delta_hedge
from zoo.errors import InputError
from zoo.simulation.factory import build_simulator
from zoo.simulation.tensor_boundary import TensorBoundary
from zoo.simulation.tensor_simulator import TensorSimulator

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

CPU = torch.device("cpu")


def build_collector(agent, size, device=CPU):
    simulator = TensorSimulator(agent.task, size, device)
    rng = np.random.default_rng(0)
    return TensorCollector(simulator, agent.policy, rng, agent.policy.initial_memory, device)


@pytest.mark.parametrize("final_key", ["final_obs", "final_observation", "terminal", None])
@pytest.mark.parametrize("grouped", [False, True])
def test_tensors_and_arrays_give_the_same_segment_in_each_convention(final_key, grouped):
    agent = PPO(Task(Countdown, {"final_key": final_key, "grouped": grouped}), objective="mean")
    segment = build_collector(agent, 3).collect(lambda state: state.ages[:, None] / 4, 7)
    expected = VectorCollector(
        build_simulator(agent.task, 3), agent.policy, np.random.default_rng(0)
    ).collect(lambda state: state.ages[:, None] / 4, 7)
    expected = expected.to_tensors(CPU)
    for name in "states", "truncated_states", "rewards", "costs", "failures", "truncated":
        torch.testing.assert_close(getattr(segment, name), getattr(expected, name))
    assert segment.truncated_states.ages.tolist() == [2, 3, 2, 4, 2, 3]
    observed_ages = segment.truncated_states.observations[:, -1]
    assert observed_ages.tolist() == (segment.truncated_states.ages - int(not final_key)).tolist()


def test_collecting_never_reads_a_tensor(monkeypatch):
    agent = PPO(Task(Countdown), objective="cvar:0.1")
    assert agent.task.failure_rule.kind == "cost"  # the check runs on the CPU
    generator = torch.Generator()

    def reset_without_arrays(boundary, seed):
        boundary.device = torch.device("meta")
        boundary.observations = boundary.vector.reset(seed=seed)[0]
        return np.zeros((4, 1)), {}

    monkeypatch.setattr(TensorBoundary, "reset", reset_without_arrays)
    # The threshold is read once for each rollout.
    agent.policy.initial_memory = lambda count: np.zeros((count, 2))
    collector = build_collector(agent.to("meta"), 4, torch.device("meta"))
    transitions = collector.step_envs(
        lambda state: agent.sample_exploration_tensors(state, generator, 0), 3
    )
    assert transitions[-1].state.collected.is_meta


@pytest.mark.parametrize("name", ["Hedging", "Execution", "Inventory"])
def test_the_torch_backend_has_the_dynamics_of_numpy(name):
    env = gymnasium.make_vec(f"zoo/{name}-v0", 50, backend="torch", horizon=5)
    source = env.single_env
    env.reset(seed=0)
    generator = torch.Generator().set_state(env.generator.get_state())
    states = np.tile(source.first_state, (50, 1))
    env.action_space.seed(0)
    for step in range(1, 6):
        actions = env.action_space.sample()
        steps = np.full(50, step)
        normals = torch.randn(50, generator=generator).double().numpy()
        states, expected_rewards = source.advance(states, steps, actions, normals)
        observations, rewards, terminated, _, info = env.step(torch.from_numpy(actions))
        observations = info.get("final_obs", observations)
        np.testing.assert_allclose(rewards, expected_rewards, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(observations, source.observe(states, steps), atol=1e-3)
        assert terminated.all() == (step == 5)


def test_a_rule_has_its_known_mean_on_the_torch_backend():
    task = Task("zoo/Hedging-v0", {"backend": "torch"})
    assert zoo.evaluate(delta_hedge, task, episodes=2000).mean == pytest.approx(-1.11, abs=0.05)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_ppo_learns_from_rollouts_of_tensors(is_discrete):
    rewards = []
    callback = LambdaCallback(
        on_train_batch_start=lambda _, __, batch, ___: rewards.append(batch.segment.rewards)
    )
    task = Task(Invest, {"is_discrete": is_discrete})
    agent = fit("ppo", task, SMALL_PPO, steps=4096, callbacks=[callback])
    assert isinstance(rewards[0], torch.Tensor)
    assert agent.policy.act(np.zeros(1), deterministic=True) > 0.8


def test_the_only_instance_trains_with_an_objective_and_evaluates():
    env = Countdown(8)
    policy = fit("ppo-mean", env, SMALL_PPO, steps=4096).policy
    assert zoo.evaluate(policy, env, episodes=16).mean > -0.2


def test_a_reward_that_is_no_tensor_is_rejected():
    class ArrayRewards(Countdown):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, rewards.numpy(), *rest

    with pytest.raises(InputError, match="must return the rewards as a tensor"):
        zoo.evaluate(lambda observation: [0], ArrayRewards, episodes=4)
