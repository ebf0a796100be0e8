import numpy as np
import pytest
import torch
from sklearn.linear_model import QuantileRegressor

from zoo.risk.losses import pinball_loss, quantile_loss


def test_losses_match_hand_computed_values():
    errors = torch.tensor([-2.0, 0.5])
    assert pinball_loss(errors, 0.25).tolist() == [1.5, 0.125]
    assert pinball_loss(errors, 0.25, kappa=1).tolist() == [0.75 * 1.5, 0.25 * 0.125]
    loss = quantile_loss(
        torch.tensor([[0.0, 2]]), torch.tensor([0.25, 0.75]), torch.tensor([[1.0, 1, 4]])
    )
    assert loss.item() == pytest.approx((0.25 * 6 + 0.25 * 2 + 0.75 * 2) / 3)


def test_a_linear_model_matches_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(301, 2))
    targets = features @ [2, -1] + 3 + rng.exponential(size=301)
    reference = QuantileRegressor(quantile=0.2, alpha=0.02).fit(features, targets)
    weights = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([weights])
    for step in range(1500):
        optimizer.param_groups[0]["lr"] = 0.1 * 0.995**step
        optimizer.zero_grad()
        errors = torch.tensor(targets) - torch.tensor(features) @ weights[:2] - weights[2]
        (pinball_loss(errors, 0.2).mean() + 0.02 * weights[:2].abs().sum()).backward()
        optimizer.step()
    assert weights.tolist() == pytest.approx([*reference.coef_, reference.intercept_], abs=5e-3)
