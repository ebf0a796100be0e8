"""dsac against closed forms. On Stake, the CVaR(0.1) is maximal at a = 1.5 - 1.755 * 0.5."""

import numpy as np
import pytest
import torch
from helpers import fit
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback

import zoo
from zoo import risk
from zoo.agents.dsac.agent import DSAC
from zoo.agents.dsac.utility import MEAN_WEIGHT, SmoothUtility
from zoo.errors import InputError
from zoo.networks import quantile_kernel
from zoo.policy.base import midpoints
from zoo.policy.store import save_policy
from zoo.risk.losses import quantile_loss
from zoo.training.resolve import resolve_run

FAST_SETTINGS = {
    "steps": 6000,
    "agent": {"hidden": [32], "learning_rate": 0.01, "anneal": True, "batch_size": 128},
    "data": {"num_envs": 16, "steps_per_update": 8},
}
NORMAL_QUANTILES = torch.special.ndtri(torch.tensor(midpoints(1000))).numpy()


@pytest.mark.parametrize(
    ("measure", "optimal_stake"),
    [({}, 1.5), ({"risk": "cvar:0.1"}, 0.62), ({"objective": "entropic:2"}, 1.0)],
    ids=["mean", "per-step risk", "objective"],
)
def test_the_actor_finds_the_optimal_stake(measure, optimal_stake):
    policy = fit("dsac", "Stake-v0", FAST_SETTINGS, {"agent": measure}).policy
    assert policy.act([1]) == pytest.approx([optimal_stake], abs=0.2)


def test_a_stored_actor_is_frozen_during_the_critic_warmup():
    save_policy(DSAC("Stake-v0", hidden=[32], seed=5).policy, "stored")
    stored_bias = zoo.load_policy("stored").network.head.trunk.mlp.bias1
    is_unchanged = []

    def compare_bias(_, agent, *__):
        is_unchanged.append(agent.actor.head.trunk.mlp.bias1.equal(stored_bias))

    settings = {"steps": 640, "init": "stored", "data.warmup_steps": 0}
    callback = LambdaCallback(on_train_batch_end=compare_bias)
    fit("dsac", "Stake-v0", FAST_SETTINGS, settings, callbacks=[callback])
    assert is_unchanged == [True] * 2 + [False] * 8


def test_the_log_density_is_that_of_a_squashed_normal():
    actor = DSAC("Pendulum-v1").actor
    inputs = torch.randn(7, 3)
    noise = torch.randn(7, 1) / 2
    actions, log_probs = actor(inputs, None, None, noise)
    means, log_stds = actor.head(inputs, None)
    squashed = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(means, log_stds.exp()), torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(log_probs, squashed.log_prob(actions), atol=1e-3, rtol=0)


def test_the_utility_of_cvar_has_its_kink_at_the_var():
    utility = SmoothUtility(risk.CVaR(0.1))
    threshold = utility.fit(torch.tensor(5 + 2 * NORMAL_QUANTILES), strength=1)
    assert threshold.item() == pytest.approx(5 - 2 * 1.2816, abs=0.02)
    returns = torch.tensor([-100, 0, 5 - 2 * 1.2816, 5, 100], requires_grad=True)
    (slopes,) = torch.autograd.grad(utility(returns).sum(), returns)
    expected = (1 - MEAN_WEIGHT) * np.array([10, 10, 5, 0, 0]) + MEAN_WEIGHT
    np.testing.assert_allclose(slopes, expected, rtol=0.1, atol=1e-3)
    grid = torch.linspace(-20, 30, 5001)
    assert 0 <= utility(grid).diff().min() <= utility(grid).diff().max() <= 0.101


@given(st.integers(9, 40), st.integers(9, 40), st.integers(0, 99))
def test_the_kernel_matches_the_quantile_loss_and_its_gradient(level_count, target_count, seed):
    rng = torch.Generator().manual_seed(seed)
    quantiles = torch.randn(5, level_count, generator=rng).requires_grad_()
    levels = torch.rand(level_count, generator=rng)
    targets = torch.randn(5, target_count, generator=rng)
    losses = [
        loss(quantiles, levels, targets) for loss in (quantile_kernel.quantile_loss, quantile_loss)
    ]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, quantiles) for loss in losses))


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs Box actions"),
        (zoo.Task("Match-v0", {"does": "unbounded"}), {}, "needs bounds"),
        ("Stake-v0", {"agent.risk": "cvar:0.1", "agent.objective": "mean"}, "or a risk"),
        ("Stake-v0", {"agent.objective": "var:0.1"}, "no slope"),
    ],
)
def test_invalid_settings_are_rejected(task, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_run("dsac", task, settings)
