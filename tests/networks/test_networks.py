"""The shared layers, against torch's built-in operations."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.nn.utils import prune

from zoo.networks.critic import Critic
from zoo.networks.distributions import Categoricals, Gaussian
from zoo.networks.inputs import Normalizer, Pixels
from zoo.networks.mlp import MLP
from zoo.networks.settings import Architecture


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_layers_match_reference_autograd_and_numpy(activation):
    torch.manual_seed(0)
    mlp = MLP([3, 5, 4, 2], activation)
    inputs = torch.randn(7, 3, requires_grad=True)
    (w0, b0), (w1, b1), (w2, b2) = mlp.layers
    activate = getattr(torch, activation)
    actual = mlp(inputs)
    expected = activate(activate(inputs @ w0 + b0) @ w1 + b1) @ w2 + b2
    torch.testing.assert_close(actual, expected)
    np.testing.assert_allclose(
        mlp.forward_numpy(inputs.detach().numpy()), expected.detach(), atol=1e-6
    )
    gradients = (
        torch.autograd.grad(outputs.sin().sum(), [inputs, *mlp.parameters()])
        for outputs in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


def test_incremental_normalization_matches_the_batch_statistics():
    data = np.random.default_rng(0).normal(5, 3, (100, 2)).astype(np.float32)
    normalizer = Normalizer(np.array([True, False]))
    for chunk in np.split(data, [10, 55]):
        normalizer.update(chunk)
    expected = np.column_stack(
        [(data[:, 0] - data[:, 0].mean()) / data[:, 0].std(), data[:, 1].clip(max=10)]
    )
    np.testing.assert_allclose(normalizer(torch.tensor(data)), expected, atol=1e-5)
    np.testing.assert_allclose(normalizer.forward_numpy(data), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("input_shape", "output_shape"),
    [
        ((9, 11), (1, 9, 11)),
        ((9, 11, 3), (3, 9, 11)),
        ((4, 9, 11), (4, 9, 11)),
        ((2, 9, 11, 3), (6, 9, 11)),
    ],
)
def test_images_are_scaled_with_channels_first(input_shape, output_shape):
    images = torch.full((5, *input_shape), 255, dtype=torch.uint8)
    assert Pixels(input_shape, 255)(images).equal(torch.ones(5, *output_shape))


def test_the_critic_preserves_its_values_when_its_scale_changes():
    torch.manual_seed(0)
    critic = Critic(Architecture(), (3,))
    inputs = torch.randn(6, 3)
    critic.standardize_targets(torch.randn(50))
    critic.trunk.mlp.weight2.data.normal_()
    expected = critic.values(inputs)
    critic.standardize_targets(100 + 30 * torch.randn(50))
    assert critic.scale > 10
    torch.testing.assert_close(critic.values(inputs), expected, atol=1e-4, rtol=0)


def test_log_probabilities_match_torch():
    torch.manual_seed(0)
    outputs = torch.randn(4, 5)
    actions = torch.randn(4, 5)
    expected = Normal(outputs, np.exp(-0.5)).log_prob(actions).sum(1)
    torch.testing.assert_close(Gaussian(5, -0.5).log_prob(outputs, actions), expected)
    actions = torch.tensor([[0, 2], [1, 0], [1, 1], [0, 0]])
    expected = sum(
        Categorical(logits=logits).log_prob(indices)
        for logits, indices in zip(outputs.split([2, 3], 1), actions.T, strict=True)
    )
    torch.testing.assert_close(Categoricals([2, 3]).log_prob(outputs, actions), expected)


def test_pruning_applies_in_torch_and_in_numpy():
    mlp = MLP([3, 2], "tanh")
    prune.l1_unstructured(mlp, "weight0", 1.0)
    assert not mlp(torch.ones(4, 3)).any()
    assert not mlp.forward_numpy(np.ones((4, 3), np.float32)).any()


def test_statistics_follow_the_device_but_keep_their_precision():
    normalizer = Normalizer(np.array([True])).half().to("meta")
    normalizer.update(torch.zeros(5, 1, device="meta"))
    assert (normalizer.mean.is_meta, normalizer.mean.dtype) == (True, torch.float64)
