"""A user's vector environment, in each autoreset mode."""

from contextlib import closing
from copy import deepcopy

import awkward
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import SMALL_PPO, fit
from vectors import Countdown

import zoo
from zoo import Task
from zoo.agents.ppo.policy import ActorPolicy
from zoo.data import vector_collector
from zoo.data.buffer import ReplayBuffer
from zoo.data.collector import Collector
from zoo.data.vector_collector import VectorCollector
from zoo.errors import InputError
from zoo.simulation.factory import build_simulator

MODES = [mode.value for mode in AutoresetMode]
VECTOR_FORM = {"vectorization_mode": "vector_entry_point"}


def build_collector(task, size=5):
    policy = ActorPolicy(task.observation_space, task.action_space)
    collector_class = VectorCollector if task.is_vector else Collector
    return collector_class(build_simulator(task, size), policy, np.random.default_rng(0))


def choose_alternating(state):
    actions = state.ages % 2 if state.masks is None else state.masks.argmax(1)
    return actions[:, None].copy()


def choose_zero(observation):
    return 0


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_segment_holds_only_real_steps(mode, masked):
    task = Task("vectors:Countdown", {"mode": mode, "masked": masked}, failure="cost")
    collector = build_collector(task)
    recorded_ages = []

    def record_and_choose(state):
        recorded_ages.append(state.ages)
        return choose_alternating(state)

    previous = None
    for _ in range(8):
        recorded_ages.clear()
        segment = collector.collect(record_and_choose, 7)
        states = segment.states
        ended = segment.ended
        lengths, ages = np.moveaxis(states.observations[:-1], -1, 0)
        assert ages.shape == (7, 5)
        np.testing.assert_array_equal(states.ages[:-1], ages)
        np.testing.assert_array_equal(segment.align_records(recorded_ages), ages)
        np.testing.assert_array_equal(states.ages[1:], np.where(ended, 0, ages + 1))
        np.testing.assert_array_equal(segment.rewards, 1 + ages % 2)
        np.testing.assert_array_equal(segment.terminated, ages + 1 == lengths)
        np.testing.assert_array_equal(segment.truncated, (ages == 3) & (lengths > 4))
        np.testing.assert_array_equal(segment.returns, ((ages + 1) * 3 // 2)[ended])
        assert (segment.costs == 0.5).all()
        np.testing.assert_array_equal(segment.failures, ages == 0)
        truncated_states = segment.truncated_states
        expected_observations = [[length, 4] for length in lengths[segment.truncated]]
        assert truncated_states.observations.tolist() == expected_observations
        assert not masked or (truncated_states.masks == [True, False]).all()
        if previous:
            is_contiguous = ~segment.after_gap & ~previous.ended[-1]
            assert (states.observations[0] == previous.states.observations[-1])[is_contiguous].all()
        assert mode == "NextStep" or not segment.after_gap.any()
        previous = segment


def test_the_replay_buffer_joins_no_steps_across_a_gap():
    task = Task("vectors:Countdown")
    collector = build_collector(task)
    buffer = ReplayBuffer(task, collector.policy, 5, 40)
    for _ in range(30):
        buffer.add(collector.collect(choose_alternating, 3), np.zeros((3, 5), bool))
    batch = buffer.sample(1000, 1, 1.0, np.random.default_rng(0))
    is_nonterminal = batch.discounts > 0
    assert ((batch.next_observations - batch.observations)[is_nonterminal] == [0, 1]).all()


@pytest.mark.parametrize(
    "task",
    [
        *(Task("vectors:Countdown", {"mode": mode, "masked": True}) for mode in MODES),
        Task("vectors:GlobalLengths"),
        Task("CartPole-v1", VECTOR_FORM),
        Task("Pendulum-v1", {"vectorization_mode": "sync", "max_episode_steps": 9}, (), 0.2),
    ],
    ids=lambda task: task.name,
)
def test_a_run_resumes_exactly(task):
    original = build_collector(task)
    restored = build_collector(task)
    original.collect(choose_alternating, 70)
    original.collect(choose_alternating, 5)
    restored._source.bit_generator.state = original._source.bit_generator.state
    assert restored.load_state_dict(deepcopy(original.state_dict()))
    expected = original.collect(choose_alternating, 20)
    actual = restored.collect(choose_alternating, 20)
    np.testing.assert_equal(vars(actual), vars(expected))


def test_a_long_run_restarts_its_episodes_and_logs_it(monkeypatch, caplog):
    monkeypatch.setattr(vector_collector, "MAX_ACTIONS_KEPT", 100)
    collector = build_collector(Task("vectors:Countdown"))
    collector.collect(choose_alternating, 30)
    assert not collector.load_state_dict(collector.state_dict())
    assert "its episodes restart" in caplog.text


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("vector_class", [SyncVectorEnv, AsyncVectorEnv])
def test_built_in_vector_envs_give_the_episodes_of_the_single_env(vector_class, mode):
    def make_env():
        return gymnasium.make("CartPole-v1", max_episode_steps=25)

    with closing(vector_class([make_env] * 3, autoreset_mode=mode)) as vector:
        task = Task(vector)
        collector = build_collector(task, 3)
        reference = build_collector(Task(make_env), 3)
        for _ in range(2):  # An evaluation on the same object in between must change nothing.
            actual = collector.collect(choose_alternating, 33)
            expected = reference.collect(choose_alternating, 33)
            np.testing.assert_equal(vars(actual), vars(expected) | {"after_gap": [False] * 3})
            results = [
                zoo.evaluate(choose_zero, env, episodes=7, alpha=1) for env in (task, make_env)
            ]
            np.testing.assert_array_equal(results[0].returns, results[1].returns)
        collector.simulator.close()
        assert not vector.closed


class MixedTypeCost(awkward.Masked):
    def get_info(self, reward):
        return {"cost": 0.5 if reward < 0 else 0, **super().get_info(reward)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("convention", ["info", "method", "observation"])
def test_masks_and_costs_of_sub_environments_are_preserved(convention, mode):
    def make_env():
        return MixedTypeCost(convention)

    task = Task(lambda num_envs: SyncVectorEnv([make_env] * num_envs, autoreset_mode=mode))
    actual = build_collector(task).collect(choose_alternating, 20)
    expected = build_collector(Task(make_env)).collect(choose_alternating, 20)
    assert expected.costs.any()
    np.testing.assert_equal(vars(actual), vars(expected) | {"after_gap": [False] * 5})


@pytest.mark.parametrize(
    "env",
    [
        *(Task("vectors:Countdown", {"mode": mode}) for mode in MODES),
        "vectors:make_three_envs",
        Countdown(7, "Disabled"),
        Task(Countdown, wrappers=["gymnasium.wrappers.vector:RecordEpisodeStatistics"]),
    ],
)
def test_evaluation_does_not_favor_short_episodes(env):
    result = zoo.evaluate(choose_zero, env, episodes=900)
    frequencies = np.bincount(result.returns.astype(int)) / 900
    np.testing.assert_allclose(frequencies, [0, 1 / 6, 1 / 6, 1 / 6, 1 / 2], atol=0.05)
    assert result.cost == pytest.approx(result.mean / 2)


def test_an_id_with_both_entry_points_is_a_vector_env_only_on_request(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("OnlyVector-v0", vector_entry_point=Countdown)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert build_simulator(Task(spec.id), 9).vector.size == 9
    assert not Task("CartPole-v1").is_vector
    vector_task = Task("CartPole-v1", VECTOR_FORM | {"num_envs": 6})
    assert (vector_task.fixed_num_envs, vector_task.time_limit) == (6, 500)


@pytest.mark.parametrize("name", ["ppo", "iqn"])
def test_agents_learn_on_a_vector_env(name):
    settings = SMALL_PPO if name == "ppo" else {"agent": {"hidden": [16]}}
    agent = fit(name, Countdown(24), settings, steps=3000)
    assert agent.trainer.datamodule.settings.num_envs == 24
    assert [agent.policy.act([5, age], deterministic=True) for age in range(4)] == [1] * 4


def make_env_without_mode():
    env = Countdown(3)
    env.metadata = {}
    return env


def make_normalized_sub_envs():
    return SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeReward(awkward.Gamble())] * 2)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Task(make_env_without_mode), r"set metadata\['autoreset_mode'\]"),
        (Task(Countdown, {"mode": "SameStep", "declared_mode": "NextStep"}), "returned a reward"),
        (Task(Countdown, {"declared_mode": "SameStep"}), r"without info\['final_obs'\]"),
        (Task("vectors:IgnoresResetMask", {"mode": "Disabled"}), "reset changed sub-environments"),
        (Task("vectors:OneDrawForAll"), "run the same episodes"),
        (Task(make_normalized_sub_envs), "running statistics"),
        (Task(Countdown, {}, ["gymnasium.wrappers.vector:NormalizeReward"]), "running statistics"),
        (Task(Countdown, {}, ["gymnasium.wrappers:ClipReward"]), "not a gymnasium.vector.Vec"),
        (Task("Pendulum-v1", VECTOR_FORM), "has no such entry point"),
        (
            Task("vectors:make_three_envs", {"max_episode_steps": 2}),
            "cannot take max_episode_steps",
        ),
    ],
)
def test_an_invalid_vector_env_is_rejected(task, message):
    with pytest.raises(InputError, match=message):
        build_simulator(task, 2)
