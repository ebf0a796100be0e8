from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from helpers import SMALL_PPO, fit
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback

from zoo import Task
from zoo.agents.ppo.policy import ActorPolicy
from zoo.data.buffer import ReplayBuffer
from zoo.data.collector import Collector
from zoo.data.traces import discounted_sums
from zoo.errors import InputError, TrainingError
from zoo.seeding import Purpose, create_generator
from zoo.simulation.factory import build_simulator


class PolicyWithMemory(ActorPolicy):
    memory_size = 1


def create_collector(task, num_envs=3):
    policy = ActorPolicy(task.observation_space, task.action_space)
    return Collector(build_simulator(task, num_envs), policy, np.random.default_rng(0))


def collect_random(collector, steps, seed=0):
    rng = np.random.default_rng(seed)
    shape = len(collector.env_indices), collector.policy.decode.size

    def sample_actions(state):
        return (
            rng.integers(2, size=shape)
            if collector.policy.decode.counts
            else rng.normal(size=shape)
        )

    return collector.collect(sample_actions, steps)


@given(st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 1])), min_size=1, max_size=40))
def test_discounted_sums_equal_the_recursion(pairs):
    expected = [0.0]
    for term, discount in reversed(pairs):
        expected.insert(0, term + discount * expected[0])
    assert discounted_sums(*np.array(pairs).T) == pytest.approx(expected[:-1])


def test_streams_differ_between_seeds_ranks_and_purposes():
    draws = {
        create_generator(seed, purpose, rank).integers(2**62)
        for seed in range(4)
        for purpose in Purpose
        for rank in range(4)
    }
    assert len(draws) == 16 * len(Purpose)


def test_truncation_keeps_the_true_last_observation():
    collector = create_collector(Task("CartPole-v1", {"max_episode_steps": 3}), 1)
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=int(collector.seeds[0]))
    segment = collect_random(collector, 4)
    final_observation = [env.step(int(action))[0] for action in segment.actions[:3, 0, 0]][-1]
    np.testing.assert_array_equal(segment.truncated_states.observations, [final_observation])
    assert segment.states.ages[:, 0].tolist() == [0, 1, 2, 0, 1]
    assert segment.returns.tolist() == [3]


@pytest.mark.parametrize(
    "name", ["Hopper-v5", "Ant-v5", "CartPole-v1", "zoo/Portfolio-v0", "zoo/PuddleWorld-v0"]
)
def test_unfinished_episodes_resume_exactly(name):
    first = create_collector(Task(name))
    second = create_collector(Task(name))
    collect_random(first, 20)
    collect_random(first, 17)
    state = {key: value.copy() for key, value in first.state_dict().items()}
    second.episode_rng.bit_generator.state = first.episode_rng.bit_generator.state
    assert second.load_state_dict(state)
    np.testing.assert_array_equal(
        *(collect_random(collector, 30).states.observations for collector in (first, second))
    )


def test_unseeded_environment_restarts_with_a_warning(caplog):
    first, second = (create_collector(Task("Faulty-v0", {"fault": "unseeded"})) for _ in range(2))
    collect_random(first, 3)
    assert not second.load_state_dict(first.state_dict())
    assert "Faulty-v0 cannot be replayed" in caplog.text
    assert not second.simulator.elapsed.any()


@pytest.mark.parametrize("agent", ["ppo", "iqn", "ac"])
@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_nan_from_the_environment_raises(agent, fault):
    with pytest.raises(TrainingError, match=r"Faulty-v0 .*NaN.* at step 5"):
        fit(agent, "Faulty-v0", env={"fault": fault})


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_replay_rebuilds_stacks_and_n_step_returns_after_wrapping(padding):
    stacking = {
        "gymnasium.wrappers:FrameStackObservation": {"stack_size": 3, "padding_type": padding}
    }
    task = Task("Camera-v0", wrappers=[stacking])
    collector = create_collector(task)
    rng = np.random.default_rng(1)
    buffer = ReplayBuffer(task, PolicyWithMemory(task.observation_space, task.action_space), 3, 25)
    steps = {}
    for seed in range(8):
        segment = collect_random(collector, 9, seed)
        explored = rng.random((9, 3)) < 0.2
        states = segment.states._replace(memory=np.full((10, 3, 1), seed))
        truncated_states = segment.truncated_states._replace(memory=seed)
        buffer.add(replace(segment, states=states, truncated_states=truncated_states), explored)
        next_observations = segment.states.observations[1:].copy()
        next_observations[segment.truncated] = segment.truncated_states.observations
        for index in np.ndindex(9, 3):
            steps[segment.states.observations[index].tobytes()] = (
                segment.rewards[index],
                next_observations[index],
                segment.terminated[index],
                explored[index],
            )
    assert buffer.bytes_per_step < 64 + 24
    discounts = set()
    transitions = buffer.sample(500, 3, 0.5, rng)
    assert {5, 6, 7} <= set(transitions.memory.flat)
    assert set(buffer.sample(500, 3, 0.5, rng, newest=0.2).memory.flat) == {7}
    for observation, _, reward, discount, next_observation in zip(*transitions[:5], strict=True):
        total = 0
        weight = 1
        for _ in range(3):
            step_reward, observation, terminal, _ = steps[observation.tobytes()]
            total += weight * step_reward
            weight = 0 if terminal else weight / 2
            if terminal or observation.tobytes() not in steps or steps[observation.tobytes()][3]:
                break
        assert (reward, discount) == pytest.approx((total, weight))
        assert weight == 0 or (next_observation == observation).all()
        discounts.add(weight)
    assert discounts == {0, 0.5, 0.25, 0.125}


def test_buffer_larger_than_memory_is_rejected():
    with pytest.raises(InputError, match=r"GiB.*data\.buffer_size"):
        fit("iqn", "CartPole-v1", data={"buffer_size": 1e13})


def test_each_rollout_comes_from_the_latest_policy():
    batches_ahead = []
    callback = LambdaCallback(
        on_train_batch_start=lambda trainer, agent, batch, index: batches_ahead.append(
            trainer.datamodule.used / 256 - index
        )
    )
    fit("ppo", "CartPole-v1", SMALL_PPO, steps=1024, callbacks=[callback])
    assert batches_ahead == [1, 1, 1, 1]
