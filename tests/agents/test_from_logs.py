"""Learning from a dataset: the buffer's content, the policy's support, resuming and serving."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import fit, same_weights
from numpy.random import default_rng

import zoo
from zoo.deploy.onnx import export_onnx
from zoo.errors import InputError, TrainingError
from zoo.tracking.packaging import save_model
from zoo.tracking.store import import_mlflow
from zoo.training.resolve import resolve_run
from zoo.training.train import train_run

SMALL_SETTINGS = {"agent": {"hidden": [16], "batch_size": 64, "learning_rate": 0.01, "levels": 16}}


def write_dataset(name="log.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def get_buffer(agent):
    return agent.trainer.datamodule.buffer


def test_held_out_episodes_are_never_sampled_even_when_training_continues():
    path = write_dataset(episode=range(200), obs=0, action=np.arange(200) % 2, reward=range(200))
    dataset = zoo.Task(path).log
    first = zoo.train("iqn", path, SMALL_SETTINGS, steps=1, seed=3, out="first")
    assert first.origin["trained_on"]["seed"] == 3
    second = fit("iqn", path, SMALL_SETTINGS, steps=1, seed=4, init="first")
    held_out_returns = dataset.returns[
        dataset.select_held_out(first.origin["trained_on"]["held_out"], 3)
    ]
    sampled_rewards = get_buffer(second).sample(5000, 1, 1.0, default_rng(0)).rewards
    assert len(held_out_returns) > 20
    assert set(sampled_rewards) == set(range(200)) - set(held_out_returns)


@pytest.mark.parametrize(("name", "last_transition"), [("dsac", {}), ("dsac-cvar", {4: (0, 3, 2)})])
def test_truncation_ends_the_return_only_for_an_objective(name, last_transition):
    path = write_dataset(
        episode=0, obs=[0, 1, 2], action=[0.1, 0.5, 0.9], reward=[1, 2, 4], truncated=[0, 0, 1]
    )
    agent = fit(name, path, SMALL_SETTINGS, {"data.held_out": 0, "steps": 1})
    transitions = get_buffer(agent).sample(100, 1, 1.0, default_rng(0))
    actual = {
        reward: (discount, *memory)
        for reward, discount, memory in zip(
            transitions.rewards, transitions.discounts, transitions.memory, strict=True
        )
    }
    size = 1 + agent.policy.memory_size
    assert actual == {1: (1, 0, 0)[:size], 2: (1, 1, 1)[:size], **last_transition}


@pytest.mark.parametrize("name", ["iqn", "iqn-static"])
def test_a_discrete_action_stays_within_the_support_of_its_state(name):
    """Action 2 pays the most, but occurs only in state 1. In state 0 the best recorded one is 1."""
    states = np.arange(1200) % 2
    actions = np.where(
        states, default_rng(0).integers(3, size=1200), default_rng(1).random(1200) < 0.2
    )
    path = write_dataset(episode=range(1200), obs=states, action=actions, reward=actions**2)
    policy = fit(name, path, SMALL_SETTINGS, steps=400).policy
    assert [policy.step([state], None) for state in (0, 1)] == [1, 2]


def test_a_box_action_improves_on_the_dataset_but_stays_within_two_deviations():
    """The reward increases with the action, and the actions of state 1 span the whole Box."""
    states = np.arange(2000) % 2
    actions = np.where(
        states, default_rng(0).uniform(0, 2, 2000), default_rng(1).normal(0.5, 0.1, 2000)
    )
    path = write_dataset(episode=range(2000), obs=states, action=actions, reward=actions)
    policy = fit("dsac", path, SMALL_SETTINGS, steps=600).policy
    assert 0.6 < policy.act([0])[0] < 0.73
    assert policy.act([1])[0] > 1.7


@pytest.mark.parametrize("name", ["dsac-cvar", "iqn", "iqn-static"])
def test_training_resumes_exactly_and_the_policy_is_served_without_the_dataset(name):
    rng = default_rng(0)
    actions = rng.random(120) if name == "dsac-cvar" else rng.integers(3, size=120)
    columns = {"obs": rng.normal(size=120), "action": actions, "reward": rng.normal(size=120)}
    path = write_dataset(episode=np.arange(120) // 3, **columns)
    policy = zoo.train(name, path, SMALL_SETTINGS, steps=260, out="uninterrupted")
    with pytest.raises(TrainingError, match="stopped at 128"):
        train_run(
            resolve_run(name, path, SMALL_SETTINGS, {"steps": 260, "trainer.max_steps": 1}),
            Path("resumed"),
        )
    assert same_weights(zoo.train(name, path, SMALL_SETTINGS, steps=260, out="resumed"), policy)

    Path(path).unlink()
    Path("scratch").mkdir()
    model = import_mlflow().pyfunc.load_model(
        str(save_model(Path("resumed"), Path("scratch").resolve()))
    )
    export_onnx(zoo.load_policy("resumed"), Path("policy.onnx"))
    observations = rng.normal(size=(20, 1)).astype(np.float32)
    inputs = {"observation": observations}
    expected = [policy.step(observation, None) for observation in observations]
    served_actions = model.predict(observations)
    if policy.has_memory:
        initial_memory = np.full((20, policy.memory_size), np.nan, np.float32).squeeze()
        inputs |= {policy.memory_name: initial_memory, "reward": np.zeros(20, np.float32)}
        served_actions = served_actions["action"]
    onnx_actions = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0]
    np.testing.assert_allclose([served_actions, onnx_actions], [expected] * 2, atol=1e-4)


def test_an_on_policy_agent_is_rejected_with_a_list_of_offline_agents():
    with pytest.raises(InputError, match="ppo cannot learn from a log; use iqn"):
        resolve_run("ppo", write_dataset(episode=[0, 1], obs=0, action=[0, 1], reward=1))
