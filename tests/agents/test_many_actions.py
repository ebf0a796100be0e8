"""With many actions, a quantile agent's memory use scales with its minibatch, not its block."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import fit
from lightning.pytorch.callbacks import LambdaCallback

from zoo.agents.quantile import network
from zoo.agents.quantile.static import StaticCVaRAgent
from zoo.errors import InputError
from zoo.training.resolve import resolve_run

ACTION_COUNT = 100
BATCH_SIZE = 8
WIDTH = 16  # the number of levels and of thresholds


class Auction(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, action_count=ACTION_COUNT):
        self.action_space = spaces.Discrete(action_count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        observation = self.np_random.random(2, np.float32)
        return observation, float(observation[0] * action), bool(observation[1] < 0.3), False, {}


def train_agent(name, settings):
    """Return the agent after blocks of 16 updates, and the largest output of any layer."""
    sizes = []

    def add_hooks(_, agent):
        for module in agent.modules():
            if isinstance(module, network.MLP):
                module.register_forward_hook(lambda *args: sizes.append(args[-1].numel()))

    agent_settings = {"hidden": [8], "batch_size": BATCH_SIZE, "levels": WIDTH, "thresholds": WIDTH}
    defaults = {"steps": 256, "agent": agent_settings, "data.warmup_steps": 0}
    agent = fit(
        name, Auction, defaults, settings, callbacks=[LambdaCallback(on_fit_start=add_hooks)]
    )
    return agent, max(sizes)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("iqn-static", {}), ("qrdqn", {}), ("iqn", {"agent.risk": "var:0.2", "agent.level_draws": 2})],
)
def test_targets_are_computed_by_minibatch_with_equal_results(name, settings, monkeypatch):
    minibatch_outputs = BATCH_SIZE * ACTION_COUNT * WIDTH
    reference, block_size = train_agent(name, settings)
    monkeypatch.setattr(network, "MAX_CHUNK_OUTPUTS", minibatch_outputs)
    agent, chunk_size = train_agent(name, settings)
    assert (block_size, chunk_size) == (16 * minibatch_outputs, minibatch_outputs)
    torch.testing.assert_close(agent.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-4)


def test_acting_on_many_states_is_chunked():
    policy = StaticCVaRAgent(lambda: Auction(1000), hidden=[4]).policy
    sizes = []
    policy.network.slopes.register_forward_hook(lambda *args: sizes.append(args[-1].numel()))
    observations = np.random.default_rng(0).random((200, 2), np.float32)
    actions = policy.choose(observations, None, policy.initial_memory(200))
    assert sizes == [100 * 1000 * 128] * 2
    assert actions[-1] == policy.act(observations[-1])


def test_a_minibatch_that_is_too_large_is_rejected():
    with pytest.raises(InputError, match=r"10,000 actions is 81,920,000, past the limit"):
        resolve_run("iqn-static", lambda: Auction(10_000))
