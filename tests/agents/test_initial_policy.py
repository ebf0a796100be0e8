"""`init=`: from a dataset to an environment, and the errors for an incompatible stored policy."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fit

import zoo
from zoo.agents.dsac import imitation
from zoo.agents.quantile.agent import QuantileAgent
from zoo.errors import InputError
from zoo.policy.store import save_policy
from zoo.training.assemble import assemble_run
from zoo.training.resolve import resolve_run

SMALL_SETTINGS = {"agent": {"hidden": [32], "learning_rate": 0.01, "batch_size": 64}}


@pytest.fixture(autouse=True)
def _shorten_imitation(monkeypatch):
    monkeypatch.setattr(imitation, "STEP_COUNT", 600)
    monkeypatch.setattr(imitation, "UPDATE_COUNT", 200)


def train_on_stake_dataset():
    """Store a policy trained on stakes near 3, in a narrower Box. The optimal stake is 1.5."""
    rng = np.random.default_rng(0)
    stakes = rng.normal(3, 0.1, 300)
    rewards = stakes * rng.normal(1.5, 0.5, 300) - stakes**2 / 2
    columns = {"episode": range(300), "obs": 1.0, "action": stakes, "reward": rewards}
    pd.DataFrame(columns | {"terminated": True}).to_csv("log.csv", index=False)
    policy = fit("dsac", "log.csv", SMALL_SETTINGS, {"steps": 200, "agent.support": 0.5}).policy
    save_policy(policy, "stored")
    return policy


def test_dsac_starts_at_the_dataset_actions_and_improves_in_an_environment():
    stored_action = train_on_stake_dataset().act([1])
    assert stored_action == pytest.approx([3], abs=0.1)
    settings = {"init": "stored", "steps": 6000, "data": {"num_envs": 16, "steps_per_update": 8}}
    agent, _ = assemble_run(resolve_run("dsac", "Stake-v0", SMALL_SETTINGS, settings))
    assert agent.policy.act([1]) == pytest.approx(stored_action, abs=0.02)

    policy = fit("dsac", "Stake-v0", SMALL_SETTINGS, settings, {"agent.anneal": True}).policy
    assert policy.config()["support"] is None
    assert policy.act([1]) == pytest.approx([1.5], abs=0.5)
    with pytest.raises(InputError, match=r"policy acts in Box.*omit agent.support"):
        assemble_run(resolve_run("dsac", "Stake-v0", settings, {"agent.support": 0.5}))


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [("dsac", "Pendulum-v1", {"agent.support": None}), ("dsac-cvar", "zoo/Hedging-v0", {})],
)
def test_dsac_without_support_acts_as_the_stored_policy(name, env, settings):
    stored_policy = assemble_run(resolve_run(name, env, {"agent.support": 0.5}))[0].policy
    generator = torch.Generator().manual_seed(0)
    for head in stored_policy.network.head, stored_policy.network.behaviour:
        head.trunk.mlp.weight2.data[:, 0].normal_(0, 0.1, generator=generator)
    save_policy(stored_policy, "stored")
    policy = assemble_run(resolve_run(name, env, settings, {"init": "stored"}))[0].policy
    assert policy.network.behaviour is None

    errors = []
    env_instance = zoo.Task(env).make()
    observation, _ = env_instance.reset(seed=0)
    for _ in range(25):
        action = stored_policy.act(observation)
        errors.append((policy.act(observation) - action) / policy.decode.radius)
        observation, reward, *_ = env_instance.step(action)
        stored_policy.observe(reward)
        policy.observe(reward)
    assert np.abs(errors).mean() < 0.05


@pytest.mark.parametrize("name", ["iqn", "iqn-static"])
def test_a_quantile_agent_may_take_every_action_in_an_environment(name):
    stored_policy = assemble_run(resolve_run(name, "CartPole-v1", {"agent.support": 0.02}))[
        0
    ].policy
    save_policy(stored_policy, "stored")
    policy = assemble_run(resolve_run(name, "CartPole-v1", {"init": "stored", "seed": 1}))[0].policy
    assert policy.network.behaviour is None
    assert policy.network.head.weight0.equal(stored_policy.network.head.weight0)

    spec_with_support = resolve_run(name, "CartPole-v1", {"init": "stored", "agent.support": 0.1})
    assert assemble_run(spec_with_support)[0].policy.network.behaviour is not None


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("iqn", "CartPole-v1", {"agent.hidden": [8]}, "trained with agent.hidden=[64, 64]"),
        ("iqn", "CartPole-v1", {"agent.activation": "tanh"}, "trained with agent.activation=relu"),
        ("iqn", "CartPole-v1", {"agent.support": 0.1}, "agent.support is 0.1, but it was trained"),
        ("iqn", "Acrobot-v1", {}, "its observation_space is Box"),
        ("iqn-static", "CartPole-v1", {}, "it is a QuantilePolicy, but the agent trains a Thresh"),
    ],
)
def test_the_error_names_the_mismatch(name, env, settings, message):
    save_policy(QuantileAgent("CartPole-v1").policy, "stored")
    with pytest.raises(InputError, match=re.escape(message)):
        assemble_run(resolve_run(name, env, settings, {"init": "stored"}))
