"""Sparse costs, prices and declared ranges in datasets."""

import numpy as np
import pandas as pd
import pytest
from hazards import PurchasePrice, SparseCost, choose_three, choose_zero

import zoo


def test_a_sparse_cost_is_recorded_at_its_steps():
    path = zoo.record(choose_three, SparseCost, out="log.parquet", episodes=20)
    assert pd.read_parquet(path)["cost"].tolist() == ([0] * 7 + [1] * 3) * 20
    path = zoo.record(choose_zero, SparseCost, out="free.parquet", episodes=20)
    assert "cost" not in pd.read_parquet(path)


def test_a_logged_price_defines_no_failure_and_a_declared_range_widens_the_estimate():
    path = zoo.record(choose_zero, PurchasePrice, out="log.parquet", episodes=300)
    estimate = zoo.evaluate(choose_zero, log=path)
    assert (estimate.failure, estimate.logged.failure) == (None, None)
    declared = zoo.evaluate(choose_zero, log=path, failure="cost", return_range=[-100, 2])
    assert declared.failure == 1
    margins = np.subtract(estimate.mean, [estimate.mean_lo, declared.mean_lo])
    assert margins[1] - margins[0] == pytest.approx(1, abs=0.1)
