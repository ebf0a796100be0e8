"""The parts of PPO's objectives that long episodes need."""

import json
import logging
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import SMALL_PPO, fit
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from scipy.stats import norm

import zoo
from zoo import Task, risk
from zoo.agents.ppo import cloning
from zoo.agents.ppo.agent import PPO
from zoo.agents.ppo.losses import subtract_paired_baseline
from zoo.agents.ppo.remaining_return import RemainingReturn
from zoo.agents.soap import SOAP, build_groups
from zoo.data.collector import Collector
from zoo.data.rollout import RolloutDataModule
from zoo.data.settings import RolloutSettings
from zoo.envs.inventory import base_stock
from zoo.errors import InputError
from zoo.networks.mlp import MLP
from zoo.provenance.collector import SourceCollector
from zoo.risk.utility import derive_utility
from zoo.simulation.factory import build_simulator
from zoo.training.resolve import resolve_run

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

NORMAL_RETURNS = torch.tensor(3 + 2 * norm.ppf((np.arange(2000) + 0.5) / 2000))


class RandomLength(gymnasium.Env):
    """Pays 1 in each step, and ends with probability `hazard` or after `length` steps."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, hazard=0.0, length=10):
        self.hazard = hazard
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        is_last = self.step_count == self.length or self.np_random.random() < self.hazard
        return 0, 1.0, is_last, False, {}


def collect_segment(agent, env_count, steps):
    rng = np.random.default_rng(0)
    collector = Collector(build_simulator(agent.task, env_count), agent.policy, rng)
    segment = collector.collect(
        lambda state: agent.sample_exploration_actions(state, rng, 0), steps
    )
    return segment.to_tensors(agent.device)


@pytest.mark.parametrize("specification", ["cvar:0.1", "entropic:0.3", "wang:-1"])
def test_the_expected_utility_of_a_normal_matches_its_quadrature(specification):
    u = derive_utility(risk.parse(specification), NORMAL_RETURNS)
    means = torch.tensor([-1.0, 3, 6]).double()
    expected = u(means[:, None] + (NORMAL_RETURNS - 3) / 2).mean(1)
    actual = u.expect_normal(means, torch.ones(3).double())
    torch.testing.assert_close(actual.diff(), expected.diff(), rtol=0.05, atol=0.01)


@pytest.mark.parametrize(
    ("specification", "expected"), [("mean", 0), ("entropic:0.3", 0.15), ("cvar:0.1", 1.755 / 4)]
)
def test_the_variance_weight_has_its_closed_form_on_normal_returns(specification, expected):
    utility = derive_utility(risk.parse(specification), NORMAL_RETURNS)
    assert utility.variance_weight.item() == pytest.approx(expected, abs=0.003)


def test_the_remaining_return_has_the_moments_of_a_geometric_length():
    agent = PPO(Task(RandomLength, {"hazard": 0.25, "length": 1000}))
    model = RemainingReturn()
    model.add_steps(collect_segment(agent, 50, 400))
    _, means, variances, ending_variances = model.compute_moments()
    torch.testing.assert_close(variances, ending_variances)
    assert means[:3].tolist() == pytest.approx([4] * 3, rel=0.05)
    assert variances[:3].tolist() == pytest.approx([12] * 3, rel=0.15)


def test_shaped_rewards_sum_to_the_utility_of_the_return():
    agent = PPO("zoo/Inventory-v0", objective="cvar:0.5")
    agent.objective.episode_count.fill_(1e6)
    segment = collect_segment(agent, 20, 365)
    totals = agent.objective.apply_utility(segment, 0.9).rewards.sum(0)
    # These episodes have the threshold 0, so all are on the steep side of u.
    assert (segment.returns < 0).all()
    slope = 2 * 0.97 + 0.03
    torch.testing.assert_close(totals.diff(), slope * segment.returns.diff())


def test_the_threshold_does_not_follow_its_own_noise():
    objective = PPO("zoo/Inventory-v0", objective="cvar:0.1").objective
    objective.thresholds = NORMAL_RETURNS
    objective.returns = NORMAL_RETURNS + 1  # of a policy that gives up all but 1 of its surplus
    objective._update_utility(1.0)
    assert objective.threshold == pytest.approx(4)


def test_a_pair_shares_its_seed_and_its_threshold():
    agent = PPO("zoo/Hedging-v0", objective="cvar:0.1")
    agent.objective.noise.fill_(1)
    rng = np.random.default_rng(0)
    collector = Collector(
        build_simulator(agent.task, 5),
        agent.policy,
        rng,
        lambda count: agent.sample_exploration_memory(count, rng),
        paired=True,
    )
    segment = collector.collect(lambda state: np.zeros((5, 1)), 70)
    for values in segment.rewards, segment.states.memory[..., 0]:
        assert np.array_equal(values[:, [0, 2]], values[:, [1, 3]])
        assert len(set(values[-1].tolist())) == 3


def test_the_paired_baseline_removes_shared_noise_and_keeps_the_effect_of_the_action():
    torch.manual_seed(0)
    effects = torch.randn(5000, 5)
    advantage = effects + 30 * torch.randn(5000, 3).repeat_interleave(2, 1)[:, :5]
    ages = torch.tensor([0, 0, 0, 1, 0]).expand(5000, 5)
    residual = subtract_paired_baseline(advantage, ages)
    assert residual[:, :2].var() == pytest.approx(2, rel=0.1)
    assert (residual * effects)[:, :2].mean() == pytest.approx(1, rel=0.1)
    assert torch.equal(residual[:, 2:], advantage[:, 2:])


def test_a_longer_episode_never_gets_a_lower_utility():
    agent = PPO(Task(RandomLength, {"hazard": 0.02, "length": 300}), objective="cvar:0.1")
    segment = collect_segment(agent, 200, 300)
    rewards = agent.objective.apply_utility(segment, 0.15).rewards
    lengths = segment.ended.int().argmax(0)
    totals = rewards.cumsum(0)[lengths, torch.arange(200)]
    assert totals[lengths.argsort()].diff().min() > -1e-6


def test_staggering_spreads_the_ages_of_equal_episodes():
    ages = []
    callback = LambdaCallback(
        on_train_batch_start=lambda _, __, batch, ___: ages.append(batch.segment.states.ages[0])
    )
    keys = {"steps": 64 * 8 * 24, "data": {"num_envs": 64, "rollout_steps": 8}}
    fit("ppo-cvar", Task(RandomLength, {"length": 40}), keys, callbacks=[callback])
    values, counts = np.unique(ages[-1], return_counts=True)
    assert values.tolist() == [0, 8, 16, 24, 32]
    assert counts.min() >= 5


@pytest.mark.parametrize(("length", "steps"), [(50, 1_600_000), (365, 4_000_000)])
def test_the_budget_follows_the_observed_length_without_a_time_limit(length, steps):
    assert resolve_run("ppo-cvar", Task(RandomLength, {"length": length})).budget == steps


def test_soap_learns_the_difference_of_correlated_inputs_and_adam_does_not():
    def learn_difference(build_optimizer):
        torch.manual_seed(0)
        layer = MLP([2, 1], "relu", last_gain=0)
        differences = 0.01 * torch.randn(256, 1)
        inputs = torch.randn(256, 1) + torch.cat([differences, -differences], 1)
        optimizer = build_optimizer(layer)
        for _ in range(200):
            loss = (layer(inputs) - differences - inputs.sum(1, keepdim=True)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return (layer.weight0[0] - layer.weight0[1]).item()

    assert learn_difference(lambda layer: SOAP(build_groups(layer), 0.02)) == pytest.approx(
        1, abs=0.1
    )
    assert learn_difference(lambda layer: torch.optim.Adam(layer.parameters(), 0.02)) < 0.5


def test_a_collapse_is_replaced_by_the_peak_snapshot():
    def corrupt_weights(trainer, agent, *_):
        if 0.8 < trainer.datamodule.progress < 1:
            agent.actor.trunk.mlp.layers[-1][1].data.copy_(torch.tensor([1e3, -1e3]))

    agent = fit(
        "ppo",
        Task("Bandit-v0", {"bonus": 1}),
        SMALL_PPO,
        steps=6000,
        agent={"objective": "mean", "risk_start": 0},
        callbacks=[LambdaCallback(on_train_batch_end=corrupt_weights)],
    )
    assert agent.findings["selection"]["selected"] == "peak"
    assert agent.policy.step(0, None) == 1


@pytest.fixture
def short_cloning(monkeypatch):
    monkeypatch.setattr(cloning, "STEP_COUNT", 10_000)
    monkeypatch.setattr(cloning, "UPDATE_COUNT", 400)


@pytest.mark.usefixtures("short_cloning")
def test_a_run_from_a_rule_ends_no_worse_than_its_clone(caplog):
    keys = {"init": "zoo.envs.inventory:base_stock", "steps": 16_384, "env.horizon": 30}
    with caplog.at_level(logging.INFO, "zoo"):
        zoo.train("ppo-cvar", "zoo/Inventory-v0", keys, out="run")
    selection = json.loads(Path("run/run.json").read_text())["selection"]
    scores = selection["scores"]
    assert scores["initial"] == pytest.approx(scores["rule"], abs=5)
    assert scores[selection["selected"]] >= scores["initial"]
    assert "for the rule itself" in caplog.text
    observation = np.array([60, 10, 10, 10.5, 0.2], np.float32)
    assert zoo.load_policy("run").step(observation, None) == pytest.approx(
        base_stock(observation), abs=4
    )


def choose_first_allowed(observation, mask):
    return int(np.argmax(mask))


@pytest.mark.usefixtures("short_cloning")
def test_a_discrete_rule_is_cloned_under_masks():
    agent = PPO(Task("Taxi", {"max_episode_steps": 20}), hidden=[16])
    agent.start_from_rule(choose_first_allowed)
    env = agent.task.make()
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        mask = info["action_mask"]
        assert agent.policy.act(observation, deterministic=True, mask=mask) == np.argmax(mask)


def test_the_module_of_a_rule_is_a_source_of_the_run(monkeypatch):
    Path("my_rules.py").write_text("def order(observation):\n    return [10]\n")
    monkeypatch.syspath_prepend(".")
    spec = resolve_run("ppo", "zoo/Inventory-v0", {"init": "my_rules:order"})
    assert "my_rules" in SourceCollector.from_run(spec).modules


def test_an_agent_that_cannot_clone_a_rule_says_so():
    with pytest.raises(InputError, match="cannot start from a rule"):
        zoo.train("dsac", "zoo/Inventory-v0", {"init": "zoo.envs.inventory:base_stock"}, out="run")


def test_a_checkpoint_of_release_0_3_0_with_an_objective_continues():
    path = Path(__file__).parent / "release_0_3_0" / "objective.ckpt"
    agent = PPO.load_from_checkpoint(path)
    assert len(agent.objective.returns) == 64
    data = RolloutDataModule(agent.task, 256, RolloutSettings(num_envs=4, rollout_steps=16))
    trainer = Trainer(max_epochs=-1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(agent, data, ckpt_path=path)
    assert agent.selection.steps == 256
    assert agent.objective.episode_count == 64
    assert "final" in agent.findings["selection"]["scores"]
