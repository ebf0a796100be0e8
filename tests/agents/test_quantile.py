"""iqn, qrdqn and iqn-static on environments whose return distributions are known."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import SMALL_PPO, fit

import zoo
from zoo import Task
from zoo.agents.quantile.policy import QuantilePolicy
from zoo.errors import InputError
from zoo.policy.store import save_policy

FAST_SETTINGS = {
    "steps": 20_000,
    "agent": {"hidden": [32], "target_rate": 0.2, "learning_rate": 0.02, "thresholds": 64},
    "data": {"steps_per_update": 40, "warmup_steps": 500, "rollout_steps": 8, "final_epsilon": 0.5},
}


@pytest.mark.parametrize("name", ["iqn", "qrdqn"])
def test_a_loaded_policy_acts_on_any_risk_measure(name):
    save_policy(fit(name, Task("Bandit-v0", {"bonus": 1}), FAST_SETTINGS).policy, "policy")
    policy = zoo.load_policy("policy")
    assert policy.quantiles(0, [0.2, 0.8]) == pytest.approx(np.array([[1, 1], [0, 4]]), abs=0.3)
    assert policy.act(0) == policy.act(0, risk="wang:1") == 1
    for risk in "cvar:0.3", "var:0.2", "evar:0.5", "entropic:2", "mean-variance:1", "pow:-4":
        assert policy.act(0, risk=risk) == zoo.load_policy("policy", risk=risk).act(0) == 0
    assert zoo.evaluate("policy", risk="cvar:0.3").variance == pytest.approx(0)


@pytest.mark.parametrize(("risk", "next_quantiles"), [("mean", (0, 4)), ("cvar:0.3", (1, 1))])
def test_the_target_follows_the_measure(risk, next_quantiles):
    task = Task("Ladder-v0", {"last_spread": 2})
    policy = fit("iqn", task, FAST_SETTINGS, agent={"risk": risk}, data={"n_step": 1}).policy
    expected = 1 + 0.9 * np.array(next_quantiles)
    assert policy.quantiles(0, [0.2, 0.8])[0] == pytest.approx(expected, abs=0.3)


def test_the_distribution_is_learned_under_truncation():
    quantiles = fit("iqn", "Treadmill-v0", FAST_SETTINGS, steps=40_000).policy.quantiles(0)
    assert quantiles.mean() == pytest.approx(5, abs=0.2)
    assert quantiles.var() == pytest.approx(1 / (1 - 0.8**2), rel=0.25)


def test_static_cvar_uses_its_memory_and_supports_any_alpha():
    settings = {"steps": 40_000, "agent": {"risk": "cvar:0.5", "learning_rate": 0.005}}
    save_policy(fit("iqn-static", "zoo/TwoFlips-v0", FAST_SETTINGS, settings).policy, "policy")
    assert zoo.evaluate("policy", risk="cvar:0.5", alpha=0.5).cvar == pytest.approx(1.5)
    assert zoo.evaluate("policy", risk="cvar:0.1").cvar == pytest.approx(1)
    assert zoo.evaluate("policy", risk="mean").mean == pytest.approx(2.5)
    policy = zoo.load_policy("policy", risk="cvar:0.5")
    for first_reward, action in (0, 1), (2, 0):
        policy.reset()
        policy.act([0.0])
        policy.observe(first_reward)
        assert 2 < policy.threshold + first_reward < 3.3  # any initial b in (2, 3] is optimal
        assert policy.act([1.0]) == action
    policy.reset()  # the return is 0 or 3 after a first reward of 0, and otherwise 3
    assert policy.quantiles([0.0], [0.1, 0.6])[0] == pytest.approx([0, 3], abs=0.4)


@pytest.mark.parametrize(("implicit", "risk"), [(True, "mean"), (True, "wang:-1"), (False, "mean")])
def test_acting_in_numpy_agrees_with_the_network(implicit, risk):
    torch.manual_seed(0)
    task = Task("Acrobot-v1")
    policy = QuantilePolicy(task.observation_space, task.action_space, risk, implicit=implicit)
    for weights in policy.network.parameters():
        weights.data.normal_()
    observations = torch.randn(200, 6)
    actions = policy.choose(observations.numpy(), None, policy.memory)
    assert len(np.unique(actions)) > 1
    assert actions.tolist() == policy.greedy(observations, None, None).tolist()


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("iqn", "Pendulum-v1", {}, "needs Discrete actions"),
        ("iqn", "CartPole-v1", {"agent.risk": "cvar:2"}, "agent.risk.*alpha"),
        ("iqn-static", "CartPole-v1", {"agent.risk": "wang:-1"}, "acts on cvar"),
        ("iqn", "CartPole-v1", {"agent.torso": "conv"}, "needs images"),
    ],
)
def test_invalid_settings_are_rejected(name, env, settings, message):
    with pytest.raises(InputError, match=message):
        fit(name, env, settings)


class Wager(gymnasium.Env):
    """Action 0 pays 1. Action 1 pays 3 with probability 0.8, and otherwise -4."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, observation):
        self.observation = np.float32([observation])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        reward = (3 if self.np_random.random() < 0.8 else -4) if action else 1
        return self.observation, reward, True, False, {}


@pytest.mark.parametrize(
    ("name", "observation", "agent_settings"),
    [
        ("iqn", 0, {"risk": "cvar:0.1"}),
        ("iqn", 0, {"risk": "cvar:0.1", "normalise": False}),
        ("qrdqn", 5, {"risk": "cvar:0.1"}),
        ("iqn-static", 5, {}),
        ("ppo-vpac", 0, {"psi": 0.5, "activation": "relu"}),
    ],
)
def test_a_constant_observation_still_learns_the_risk(name, observation, agent_settings):
    settings = SMALL_PPO | {"steps": 2560} if name == "ppo-vpac" else FAST_SETTINGS
    policy = fit(name, Task(lambda: Wager(observation)), settings, agent=agent_settings).policy
    assert policy.step([observation], None, deterministic=True) == 0
    if name != "ppo-vpac":
        low, high = policy.quantiles([observation], [0.05, 0.7])[1]
        assert high - low > 3
