"""Stored tables hold sampling error alone, and reported intervals allow for unobserved outcomes."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zoo.evaluation.episodes import EpisodeResults
from zoo.evaluation.result import flatten_metrics
from zoo.evaluation.sampled import build_evaluation
from zoo.reporting.allowance import widen_policies
from zoo.reporting.results import Results
from zoo.reporting.tables import build_agent_table

EPISODE_COUNT = 1000
SEED_COUNT = 3
CONSTANT = np.full(EPISODE_COUNT, 500.0)
ZEROS = np.zeros(EPISODE_COUNT)
RARE_COSTS = 8.0 * (np.arange(EPISODE_COUNT) < 100)


def store_study(is_truncated=False, **rows):
    """Each keyword is a row, with a function from a generator to its returns and costs."""
    policies = []
    returns_tables = []
    cut_off = np.full(EPISODE_COUNT, is_truncated)
    for row, sample_episodes in rows.items():
        for seed in range(SEED_COUNT):
            returns, costs = sample_episodes(np.random.default_rng(seed))
            failed = None if costs is None else costs > 0
            rule = None if costs is None else "cost"
            episodes = EpisodeResults(returns, ~cut_off, cut_off, costs, failed, False)
            result = build_evaluation(
                episodes, 0.1, env="", gamma=1, failure_rule=rule, max_steps=None
            )
            keys = {"task": "Task", "condition": "", "row": row, "point": np.nan, "seed": seed}
            policies.append(result.summary() | flatten_metrics(result.sampling_estimates) | keys)
            returns_tables.append(pd.DataFrame({"value": returns}).assign(**keys))
    pd.DataFrame(policies).assign(fixed=False).to_parquet("policies.parquet")
    pd.concat(returns_tables).to_parquet("returns.parquet")
    return Results("study", Path(), {"Task": "Task-v0"})


def test_the_allowance_is_pooled_over_the_seeds_and_scaled_by_the_other_rows():
    results = store_study(safe=lambda _: (CONSTANT, ZEROS), risky=lambda _: (CONSTANT, RARE_COSTS))
    assert (results.read_table("policies")["mean_lo"] == 500).all()
    safe = build_agent_table(results).iloc[0]
    probability = 3 / (SEED_COUNT * EPISODE_COUNT)
    assert 500 - safe["mean_lo"] == pytest.approx(500 * probability, rel=0.01)
    assert 500 - safe["cvar_lo"] == pytest.approx(500 * probability / 0.1, rel=0.01)
    assert safe["cost_hi"] == pytest.approx(8 * probability, rel=0.01)
    first_policy = widen_policies(results.read_table("policies")).iloc[0]
    assert first_policy["cost_hi"] == pytest.approx(8 * 3 / EPISODE_COUNT, rel=0.01)


def test_a_bound_without_a_scale_is_infinite_unless_it_is_declared_or_exact():
    results = store_study(safe=lambda _: (CONSTANT, ZEROS))
    assert build_agent_table(results)["cost_hi"][0] == math.inf
    policies = results.read_table("policies")
    declared = widen_policies(policies.assign(cost_range_lo=0, cost_range_hi=100))
    assert declared["cost_hi"][0] == pytest.approx(100 * 3 / EPISODE_COUNT, rel=0.01)
    exact = policies.assign(exact=True, exact_tail=True)
    pd.testing.assert_frame_equal(widen_policies(exact), exact)


def test_a_heavy_tail_of_the_stored_returns_makes_that_bound_infinite():
    results = store_study(
        light=lambda rng: (rng.normal(size=EPISODE_COUNT), None),
        heavy=lambda rng: (-rng.pareto(1.2, EPISODE_COUNT), None),
    )
    assert np.isinf(build_agent_table(results)["cvar_lo"]).tolist() == [False, True]
    assert np.isinf(build_agent_table(results)["variance_hi"]).tolist() == [False, True]


def test_a_row_that_observed_no_sparse_cost_has_zero_cost():
    results = store_study(safe=lambda _: (CONSTANT, None), risky=lambda _: (CONSTANT, RARE_COSTS))
    safe = build_agent_table(results).iloc[0]
    assert (safe["cost"], safe["failure"]) == (0, 0)
    assert 0 < safe["failure_hi"] < 0.01


def test_truncated_episodes_may_all_fail():
    results = store_study(is_truncated=True, safe=lambda _: (CONSTANT, ZEROS))
    assert build_agent_table(results)["failure_hi"][0] == 1
