import json
import random

import awkward
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from zoo import Task
from zoo.envs.applications import Maintenance
from zoo.errors import InputError
from zoo.simulation.factory import build_simulator, get_efficient_batch_size
from zoo.simulation.simulator import GymnasiumSimulator

gymnasium.register("Normalized-v0", lambda: NormalizeObservation(awkward.Gamble()))


def collect_rewards(task, seeds):
    """Return the [episode, round] rewards of always taking action 1."""
    simulator = build_simulator(task, min(4, get_efficient_batch_size(task)))
    env_indices = np.arange(simulator.size)
    actions = np.ones_like(env_indices)
    rewards = []
    for batch_seeds in np.reshape(seeds, (-1, len(env_indices))):
        simulator.reset(env_indices, batch_seeds)
        rewards_by_round = [simulator.step(env_indices, actions).rewards for _ in range(3)]
        rewards += zip(*rewards_by_round, strict=True)
    simulator.close()
    return np.array(rewards)


def get_global_states():
    return str((np.random.get_state(), random.getstate(), torch.get_rng_state().tolist()))


@pytest.mark.parametrize(
    "name",
    [
        *("OwnGenerator", "NeverSeeded", "ModuleGenerator", "SharedState", "ArraysOfOne"),
        *("GlobalNumpy", "GlobalRandom", "GlobalTorch", "Licensed"),
    ],
)
def test_seeds_determine_independent_episodes_and_global_generators_are_restored(name):
    np.random.standard_normal()  # leaves a second draw cached
    initial_states = get_global_states()
    seeds = np.arange(200)
    rewards = collect_rewards(Task(f"awkward:{name}"), seeds)
    np.testing.assert_array_equal(
        collect_rewards(Task(f"awkward:{name}"), seeds[::-1])[::-1], rewards
    )
    assert (rewards < 0).mean() == pytest.approx(0.2, abs=0.06)
    assert (rewards[1:] == rewards[:-1]).mean() == pytest.approx(0.68, abs=0.08)
    assert get_global_states() == initial_states
    assert awkward.Licensed.in_use == 0


def test_code_analysis_detects_a_rare_branch_and_adds_no_generators_to_other_envs():
    task = Task("awkward:LateDraw", failure="info:crashed")
    assert task.capabilities.global_generators == {"numpy"}
    assert task.failure_rule.key == "crashed"
    regular_task = Task("awkward:Gamble")
    assert regular_task.capabilities.global_generators == set()
    assert regular_task.shared_generators == []


def test_an_env_object_runs_as_a_single_instance_and_is_left_open():
    env = awkward.Licensed()
    for task in Task(env), Task(lambda: env), Task(lambda: TimeLimit(env, 5)):
        assert task.is_single_instance
        np.testing.assert_array_equal(
            collect_rewards(task, range(8)), collect_rewards(Task(awkward.Gamble), range(8))
        )
        with pytest.raises(InputError, match=r"data\.num_envs=1"):
            build_simulator(task, 2)
    assert awkward.Licensed.in_use == 1
    env.close()


def test_shared_state_is_detected_in_an_env_that_ignores_its_seed():
    def draw_unseeded(self):
        return random.SystemRandom().random()

    for base_class in awkward.Gamble, awkward.SharedState:
        task = Task(type("Unseeded", (base_class,), {"draw_uniform": draw_unseeded}))
        assert task.is_single_instance == (base_class is awkward.SharedState)


def test_validation_may_interrupt_an_episode_on_the_only_instance():
    task = Task("awkward:Licensed")
    env_indices = np.arange(1)
    expected = collect_rewards(task, [4])[0]
    training_simulator = build_simulator(task, 1)
    training_simulator.reset(env_indices, env_indices + 4)
    for step_index in range(3):
        collect_rewards(task, [step_index])
        step = training_simulator.step(env_indices, env_indices + 1)
        assert (step.observations[0][0], step.rewards[0]) == (step_index + 1, expected[step_index])
    training_simulator.close()
    assert awkward.Licensed.in_use == 0


def test_no_instance_stays_open_when_licenses_run_out():
    with pytest.raises(InputError, match=r"only 3 instances .*no license is free"):
        build_simulator(Task("awkward:Licensed", {"licences": 3}), 8)
    assert awkward.Licensed.in_use == 0


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Task("CartPole-v1", wrappers=[NormalizeReward]), "NormalizeReward keeps running"),
        (Task(lambda: TimeLimit(NormalizeReward(awkward.Gamble()), 9)), "NormalizeReward keeps"),
        (Task("Normalized-v0"), "NormalizeObservation keeps running"),
        (Task("awkward:Gamble", wrappers=[awkward.RunningRewardScaling]), "running statistics"),
        (Task("awkward:HiddenGenerator"), "draw from self.np_random"),
        (Task("awkward:DrawnOnce"), "two instances are different environments"),
        (Task("awkward:FourValues"), r"FourValues: step returned 4 values; return \(obs"),
        (Task("awkward:FourValues", {"max_episode_steps": 5}), r"got 4\); return \(obs"),
        (Task("awkward:NoSeed"), r"define it as reset\(self, \*, seed"),
        (Task(awkward.NoSeed), r"define it as reset\(self, \*, seed"),
        (Task("awkward:NoInfo"), r"reset returned an array of shape \(1,\)"),
        (Task("awkward:TwoRewards"), r"shape \(2,\) as the reward"),
        (Task("awkward:WrongShape"), r"shape \(3,\), not \(1,\)"),
        (Task("awkward:DimFrames"), "which the declared uint8 cannot"),
        (Task(lambda: [awkward.Gamble()]), "return a gymnasium.Env or VectorEnv"),
        (Task("awkward:Gamble", failure="info:crashed"), "needs info..crashed"),
        (Task("CartPole-v1", failure="cost"), "needs info..cost"),
        (Task("CartPole-v1", action_noise=0.1), "needs actions in a float Box"),
    ],
)
def test_an_invalid_task_is_rejected(task, message):
    with pytest.raises(InputError, match=message):
        build_simulator(task, 2)


def test_a_deterministic_env_and_frozen_statistics_are_allowed():
    def make_frozen_env():
        env = NormalizeReward(awkward.Gamble(scale=0))
        env.update_running_mean = False
        return env

    assert not collect_rewards(Task(make_frozen_env), range(4)).any()


def test_an_env_registered_as_nondeterministic_runs_as_a_single_instance():
    gymnasium.register("Nondeterministic-v0", awkward.HiddenGenerator, nondeterministic=True)
    assert Task("Nondeterministic-v0").is_single_instance


def test_numpy_keywords_action_noise_and_failure_round_trip_through_json():
    keywords = {"horizon": np.int64(5), "impact": np.float32(2)}
    task = Task("zoo/Execution-v0", keywords, action_noise=[0, 0.25], failure="return_below:-3")
    restored = Task(**json.loads(json.dumps(task.describe())))
    assert (restored.horizon, restored.action_noise) == (5, (0, 0.25))
    assert str(restored.failure_rule) == "return_below:-3"
    assert Task("Hopper-v5").describe() == {"env": "Hopper-v5", "keywords": {}, "wrappers": []}


def test_modified_code_never_takes_a_fast_path(monkeypatch):
    class ZeroObservation(Maintenance):
        def _get_observation(self):
            return np.zeros(2, np.float32)

    def make_patched_factory(name, method, on_inner_env=True):
        def make_env():
            env = gymnasium.make(name)
            layer = env.unwrapped if on_inner_env else env
            original_method = getattr(layer, method)
            setattr(layer, method, lambda *arguments: original_method(*arguments))
            return env

        return make_env

    factories = [
        ZeroObservation,
        make_patched_factory("Hopper-v5", "control_cost"),
        make_patched_factory("zoo/Hedging-v0", "step"),
    ]
    for make_env in (
        *factories,
        make_patched_factory("zoo/PuddleWorld-v0", "step", on_inner_env=False),
    ):
        assert type(build_simulator(Task(make_env), 1)) is GymnasiumSimulator
    assert Task("FrozenLake-v1").table
    monkeypatch.setattr(FrozenLakeEnv, "step", lambda self, action: (0, 1.0, True, False, {}))
    assert Task("FrozenLake-v1").table is None
