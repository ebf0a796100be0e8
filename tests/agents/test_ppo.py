from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.wrappers import TransformAction, TransformReward
from helpers import SMALL_PPO, fit, same_weights
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from probes import bandit
from torch.distributions import Categorical, Normal

from zoo import Task
from zoo.agents.optimization import clip_norm
from zoo.agents.ppo.agent import PPO
from zoo.agents.ppo.losses import clipped_surrogate_loss, gae
from zoo.agents.ppo.minibatch import Minibatch
from zoo.agents.ppo.settings import PPOSettings
from zoo.data.collector import Collector
from zoo.data.rollout import RolloutDataModule
from zoo.data.settings import RolloutSettings
from zoo.errors import InputError
from zoo.internals.learning import Adam
from zoo.simulation.factory import build_simulator
from zoo.studies.plan import Plan
from zoo.training.resolve import resolve_run

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Lottery(gymnasium.Env):
    """Action 0 has a rare large gain, and action 1 a rare large loss."""

    observation_space = Discrete(1)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        payoff = 9 if self.np_random.random() < 0.1 else -1
        return 0, -payoff if action else payoff, True, False, {}


def get_safe_probability(agent):
    return agent.policy.probabilities(agent.policy.encode([0]))[0, 0]


def test_gae_and_surrogate_loss_match_worked_examples():
    deltas = torch.tensor([[1.0], [2], [4]])
    ended = torch.tensor([[False], [True], [False]])
    assert gae(deltas, ended, 0.5).ravel().tolist() == [2, 2, 4]
    log_ratio = torch.tensor([2, 2, 0.5, 0.5, 1.1]).log()
    loss = clipped_surrogate_loss(log_ratio, 0, torch.tensor([1.0, -1, 1, -1, 3]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 - 2 + 0.5 - 0.8 + 3.3) / 5)


@pytest.mark.parametrize("space", [Box(-1, 1, (2,)), Discrete(3), MultiDiscrete([2, 3])])
@pytest.mark.parametrize("torso", ["mlp", lambda shape: torch.nn.Linear(shape[0], 6)])
def test_losses_and_gradients_match_torch_distributions(space, torso):
    torch.manual_seed(0)
    task = Task(lambda: TransformAction(gymnasium.make("Pendulum-v1"), lambda action: [0], space))
    agent = PPO(task, penalty="direct", entropy=0.3, hidden=[5, 4], torso=torso)
    for weights in agent.parameters():
        weights.data.normal_(std=0.5)
    inputs = torch.randn(50, 3)
    advantage = torch.randn(50)
    targets = {"value": torch.randn(50, 1), "risk": torch.randn(50, 1)}

    outputs = agent.actor.trunk(inputs)
    if counts := agent.policy.decode.counts:
        distributions = [Categorical(logits=logits) for logits in outputs.split(counts, 1)]
    else:
        distributions = list(
            map(Normal, outputs.T, agent.actor.distribution.log_std.exp(), strict=True)
        )
    actions = torch.stack([distribution.sample() for distribution in distributions], 1)
    log_prob = sum(
        distribution.log_prob(action)
        for distribution, action in zip(distributions, actions.T, strict=True)
    )
    old_log_prob = log_prob.detach() + 0.3 * torch.randn(50)
    ratio = torch.exp(log_prob - old_log_prob)
    expected = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    expected -= 0.3 * sum(distribution.entropy() for distribution in distributions).mean()
    for name, critic in agent.critics.items():
        expected += (critic.trunk(inputs) - targets[name]).square().mean()

    batch = Minibatch(inputs, None, None, actions, None, old_log_prob, advantage, None, targets)
    loss = sum(agent.losses(batch).values())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, list(agent.parameters())) for value in (loss, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("max_norm", [0.5, 50])
def test_clip_norm_matches_torch(max_norm):
    torch.manual_seed(0)
    gradients = [torch.randn(3, 2), torch.randn(2)]
    parameters = [torch.zeros_like(gradient) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.clone()
    expected = torch.nn.utils.clip_grad_norm_(parameters, max_norm)
    assert clip_norm(gradients, max_norm).item() == pytest.approx(expected.item())
    torch.testing.assert_close(gradients, [parameter.grad for parameter in parameters])


def test_adam_matches_torch():
    torch.manual_seed(0)
    actual = [torch.randn(3, 2), torch.randn(2)]
    expected = [parameter.clone() for parameter in actual]
    optimizers = Adam(actual, 0.1, 1e-5), torch.optim.Adam(expected, 0.1, eps=1e-5)
    for step in range(5):
        for pair in zip(actual, expected, strict=True):
            frozen = step < 2 and pair[0].ndim == 1
            pair[0].grad = pair[1].grad = None if frozen else torch.randn_like(pair[0])
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual, expected)


def test_psi_follows_its_warmup_schedule():
    assert [
        PPOSettings(penalty="direct", psi=2, psi_warmup=0.5).get_psi(p) for p in (0, 0.25, 0.9)
    ] == [0, 1, 2]
    delayed = PPOSettings(penalty="direct", psi=2, psi_start=0.5, psi_warmup=0.25)
    assert [delayed.get_psi(p) for p in (0.25, 0.5, 0.625, 0.9)] == [0, 0, 1, 2]
    with pytest.raises(InputError, match="more than the whole"):
        PPOSettings.parse({"psi_start": 0.5, "psi_warmup": 0.6})


def test_learned_std_is_capped_by_final_std():
    def train_std(final_std):
        agent = fit("ppo", "Pendulum-v1", SMALL_PPO, steps=2560, agent={"final_std": final_std})
        return agent.actor.distribution.log_std.exp().item()

    assert train_std(0.01) == pytest.approx(0.9 * 0.01 + 0.1 * np.exp(-0.5))
    assert train_std(None) > 0.3


def test_mvpi_equals_ppo_on_the_transformed_reward():
    def compute_initial_advantages(name, psi, transform):
        """Critics start at zero, so these are sums of rewards."""
        agent = PPO("Pendulum-v1", resolve_run(name, "Pendulum-v1").agent)
        collector = Collector(
            build_simulator(agent.task, 3), agent.policy, np.random.default_rng(0)
        )
        segment = collector.collect(lambda state: np.sin(state.observations[:, 2:]), 250)
        segment = replace(segment, rewards=transform(segment.rewards))
        return agent.compute_advantages(segment.to_tensors(agent.device), psi)[0]

    np.testing.assert_allclose(
        compute_initial_advantages("ppo-mvpi", 0.3, lambda r: r),
        compute_initial_advantages("ppo", 0, lambda r: r - 0.3 * r**2 + 2 * 0.3 * r * r.mean()),
        atol=1e-8,
    )


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_downside_penalty_prefers_positive_skew_at_any_reward_scale(unit):
    """Both arms have mean 0 and variance 9, so they differ only in the sign of rare TD errors."""
    task = Task(lambda: TransformReward(Lottery(), lambda reward: unit * reward))
    assert get_safe_probability(fit("ppo-downside", task, SMALL_PPO, steps=12_000)) > 0.95


@pytest.mark.parametrize(("name", "square"), [("ppo-vpac", 0), ("ppo-vaac", 25)])
def test_critics_converge_under_truncation(name, square):
    agent = fit(name, "Treadmill-v0", SMALL_PPO, steps=40_000, data={"rollout_steps": 16})
    value, second_value = (
        critic.values(torch.ones(1, 1)).item() for critic in agent.critics.values()
    )
    assert value == pytest.approx(5, rel=0.03)
    assert second_value == pytest.approx(1 / (1 - 0.8**2) + square, rel=0.05)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_zero_psi_equals_ppo(env):
    def train_policy(name, psi):
        return fit(name, env, SMALL_PPO, steps=1024, agent={"psi": psi}).policy

    baseline = train_policy("ppo", 0)
    for name in "ppo-vpac", "ppo-vpac-scheduled", "ppo-vaac", "ppo-mvpi", "ppo-downside":
        assert same_weights(train_policy(name, 0), baseline)
        assert not same_weights(train_policy(name, 0.1), baseline)


@pytest.mark.parametrize("name", ["ppo-vpac", "ppo-vaac", "ppo-mvpi"])
def test_penalties_prefer_the_safe_arm_at_equal_means(name):
    assert (
        get_safe_probability(fit(name, "Bandit-v0", SMALL_PPO, steps=8000, agent={"psi": 0.3}))
        > 0.95
    )


@pytest.mark.parametrize(("psi", "safe"), [(0.17, False), (0.33, True)])
@pytest.mark.parametrize("unit", [1, 1000])
def test_vpac_switches_at_the_theoretical_psi_at_any_reward_scale(psi, safe, unit):
    """Under a uniform policy, the arms' E delta^2 differ by the variance 4, and the bonus is 1."""
    task = Task(lambda: TransformReward(bandit(bonus=1), lambda reward: unit * reward))
    agent = fit(
        "ppo-vpac",
        task,
        SMALL_PPO,
        steps=12_000,
        agent={"psi": psi / unit, "learning_rate": 0.003},
        data={"rollout_steps": 32},
    )
    assert (get_safe_probability(agent) > 0.75) if safe else (get_safe_probability(agent) < 0.25)


def test_default_trainer_logs_and_resumes_from_checkpoints():
    def train(**options):
        agent = PPO("CartPole-v1", PPOSettings(penalty="direct", psi=0.01, epochs=2))
        data = RolloutDataModule(agent.task, 1024, RolloutSettings(num_envs=4, rollout_steps=64))
        checkpoint_callback = ModelCheckpoint(
            "saved", "{step}", every_n_train_steps=2, save_top_k=-1
        )
        trainer = Trainer(
            accelerator="cpu",
            logger=CSVLogger("logs"),
            callbacks=[checkpoint_callback],
            log_every_n_steps=1,
            enable_progress_bar=False,
        )
        trainer.fit(agent, data, **options)
        return agent.policy, trainer

    uninterrupted, trainer = train()
    assert trainer.global_step == 4
    assert {"mean", "variance", "cvar", "steps"} <= trainer.callback_metrics.keys()
    assert same_weights(train(ckpt_path="saved/step=2.ckpt")[0], uninterrupted)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("Blackjack-v1", "ppo"),
        ("Taxi", "ppo-vpac"),
        ("Pendulum-v1", "ppo"),
        ("Ant-v5", "ppo"),
        ("Blackjack-v1", "vpac"),
        ("Taxi", "iqn"),
    ],
)
def test_gymnasium_environments_train_without_custom_code(env, agent):
    budget = {"episodes": 20} if agent == "vpac" else {"steps": 256, "data.num_envs": 2}
    policy = fit(agent, env, budget).policy
    instance = Task(env).make()
    observation, info = instance.reset(seed=0)
    assert instance.action_space.contains(policy.act(observation, mask=info.get("action_mask")))


def test_mujoco_defaults_match_the_study():
    for cell in Plan.load(Path(__file__).parents[2] / "pipelines/mujoco.yaml").cells:
        assert resolve_run(cell.row, cell.task).describe() == cell.spec.describe()


def test_the_likelihood_under_extra_noise_is_that_of_the_sum_of_two_normals():
    torch.manual_seed(0)
    agent = PPO("Pendulum-v1", extra_std=0.3, log_std=-1)
    means = torch.randn(20, 1)
    actions = torch.randn(20, 1)
    extra_std = torch.rand(20, 1)
    expected = Normal(means, torch.hypot(extra_std, torch.tensor(-1.0).exp())).log_prob(actions)
    torch.testing.assert_close(agent.log_prob(means, actions, extra_std), expected[:, 0])


def test_extra_noise_rises_across_the_environments_and_is_no_part_of_the_policy():
    agent = PPO("Pendulum-v1", extra_std=1.6, extra_warmup=0.5, log_std=np.log(0.1))
    rng = np.random.default_rng(0)
    state = Collector(build_simulator(agent.task, 4), agent.policy, rng).state
    exploration_actions = [agent.sample_exploration_actions(state, rng, 0.25) for _ in range(2000)]
    expected = np.hypot(0.1, [0.1, 0.3, 0.5, 0.7])
    assert np.std(exploration_actions, 0).ravel() == pytest.approx(expected, rel=0.05)
    policy_actions = [
        agent.policy.choose(state.observations, rng, state.memory) for _ in range(2000)
    ]
    assert np.std(policy_actions, 0) == pytest.approx(0.1, rel=0.05)


class Cliff(gymnasium.Env):
    """The reward is the action, and an action above 0.5 fails."""

    observation_space = Discrete(1)
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, -3.0 if action[0] > 0.5 else float(action[0]), True, False, {}


def test_extra_noise_increases_the_safety_margin():
    def train_action(**agent):
        low_noise = {"agent": {"learn_std": False, "log_std": -1.5, "final_std": 0.03} | agent}
        policy = fit("ppo", Cliff, SMALL_PPO, low_noise, steps=12_000).policy
        return policy.act(0, deterministic=True)[0]

    assert -0.2 < train_action(extra_std=0.4) < 0.2 < 0.3 < train_action() < 0.5


def test_episode_steps_truncates_training_but_not_the_policy_horizon():
    agent = PPO("Pendulum-v1", episode_steps=10, hidden=[4])
    segments = []
    agent.training_step = lambda batch: segments.append(batch.segment)
    data = RolloutDataModule(agent.task, 100, RolloutSettings(num_envs=2, rollout_steps=50))
    Trainer(max_epochs=1, barebones=True).fit(agent, data)
    assert segments[0].truncated[:, 0].nonzero()[0].tolist() == [9, 19, 29, 39, 49]
    assert not segments[0].terminated.any()
    assert agent.policy.horizon == 200
    with pytest.raises(InputError, match="whole episodes"):
        resolve_run("ppo-cvar", "Pendulum-v1", {"agent.episode_steps": 10})


def test_final_weights_are_averaged_except_log_std():
    snapshots = []
    keys = {"steps": 8 * 256, "agent.final_std": 0.1}
    callback = LambdaCallback(
        on_train_batch_end=lambda _, agent, *__: snapshots.append(agent.policy.tensors())
    )
    fit("ppo", "Pendulum-v1", SMALL_PPO, keys, callbacks=[callback])
    averaged = fit("ppo", "Pendulum-v1", SMALL_PPO, keys, {"agent.average": 0.5}).policy.tensors()
    for name, tensor in averaged.items():
        late_values = [
            tensors[name] for tensors in (snapshots[-1:] if "log_std" in name else snapshots[-4:])
        ]
        np.testing.assert_allclose(tensor, np.mean(late_values, 0), rtol=1e-5, atol=1e-7)
