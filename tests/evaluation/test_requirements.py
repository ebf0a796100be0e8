"""A false requirement does not pass, and a true one does."""

import json
import math
import pickle

import gymnasium
import numpy as np
import pytest
from hazards import (
    Constant,
    LateFailure,
    ParetoLoss,
    PurchasePrice,
    RareLoss,
    SparseCost,
    choose_one,
    choose_three,
    choose_zero,
    make_chain,
    make_uniform_policy,
)
from typer.testing import CliRunner

import zoo
from zoo.cli import app
from zoo.errors import InputError
from zoo.evaluation.requirements import Requirement


def run_evaluate(policy, env, *arguments):
    """Run `zoo evaluate --json` on a policy and an environment of `hazards`."""
    command = ["evaluate", f"hazards:{policy}", "--env", f"hazards:{env}", "--json", *arguments]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


def test_a_loss_that_the_default_episodes_miss_fails_every_gate():
    seed = 1
    false_requirements = "mean>=0.5", "cost<=0.001", "cvar>=-2", "variance<=2"
    result = zoo.evaluate(choose_zero, RareLoss, seed=seed)
    assert (result.episodes, result.cost, result.cost_hi) == (300, 0, math.inf)
    assert result.mean_lo > 0.5
    assert not any(map(result.meets, false_requirements))
    assert result.meets("mean>=-6")

    comparison = zoo.compare([choose_one, choose_zero], RareLoss, seed=seed)
    assert not comparison.conditions[0].evaluations["choose_zero"].meets("mean>=0.5")

    options = [f"--require={text}" for text in false_requirements]
    exit_code, output = run_evaluate("choose_zero", "RareLoss", f"--seed={seed}", *options)
    assert (exit_code, output["episodes"]) == (3, 5000)
    assert output["unmet"] == [
        result.describe_violation(Requirement.parse(text)) for text in false_requirements
    ]


def test_a_tail_without_a_variance_opens_its_end_unless_a_range_is_declared():
    result = zoo.evaluate(choose_zero, ParetoLoss, episodes=2000)
    assert (result.mean_lo, result.cvar_lo, result.variance_hi) == (-math.inf, -math.inf, math.inf)
    assert 0 < result.mean_hi < 1
    assert "return_range" in result.describe_violation(Requirement.parse("mean>=-5"))
    bounded = zoo.evaluate(choose_zero, ParetoLoss, episodes=2000, return_range=[-2000, None])
    assert bounded.mean_lo == pytest.approx(bounded.sampling_estimates["mean"][1] - 3, abs=0.02)


def test_a_constant_return_meets_a_true_requirement_without_a_zero_width():
    result = zoo.evaluate(choose_zero, Constant)
    assert all(np.diff(result.get_interval(name)) > 0 for name in result.metric_names)
    assert result.get_interval("mean") == pytest.approx((495, 505), abs=0.05)
    assert all(map(result.meets, ["mean>=475", "cvar>=475", "value_at_risk>=500", "variance<=200"]))
    assert not result.meets("mean>=500")

    exit_code, output = run_evaluate(
        "choose_zero", "Constant", "--episodes=100", "--require=mean>=475"
    )
    assert (exit_code, output["episodes"]) == (0, 100)
    assert "up to 3%" in output["notes"][0]
    assert "a return from 0 to 1000" in output["notes"][1]
    assert not zoo.evaluate(choose_zero, Constant, episodes=30).meets("mean>=475")


def test_unobserved_costs_take_a_declared_range_or_the_worst_of_compared_policies():
    assert "cost_range" in zoo.evaluate(choose_zero, Constant, episodes=300).describe_violation(
        Requirement.parse("cost<=1")
    )
    _, output = run_evaluate("choose_zero", "Constant", "cost_range=[0, 100]")
    assert (output["cost_lo"], output["cost_hi"]) == pytest.approx((0, 1), abs=0.01)
    comparison = zoo.compare([choose_zero, choose_one], Constant)
    assert comparison.table()["cost_hi"][0] == pytest.approx(8 * 3 / 300, rel=0.01)
    mean = comparison.differences[0]
    assert (mean.value, mean.verdict) == (-100, "worse")
    assert mean.low < -100 < mean.high


def test_a_declared_range_is_stored_and_checked():
    task = zoo.Task("CartPole-v1", return_range=np.array([0, math.inf]))
    assert task.describe()["return_range"] == [0, None]
    assert pickle.loads(pickle.dumps(task)).return_range == (0, None)
    assert "return_range" not in zoo.Task("CartPole-v1").describe()
    with pytest.raises(InputError, match=r"return_range is \[0, 450\], but .* was 500"):
        zoo.evaluate(choose_zero, Constant, episodes=10, return_range=[0, 450])
    with pytest.raises(InputError, match=r"cost_range needs info\['cost'\]"):
        zoo.evaluate(choose_zero, "CartPole-v1", cost_range=[0, 1])


@pytest.mark.parametrize("value", [5, [1, 0], [0], "0,1", [None, None], [0, math.nan], [0, "a"]])
def test_a_malformed_range_is_rejected(value):
    with pytest.raises(InputError, match=r"cost_range is \[LOW, HIGH\]"):
        zoo.Task("CartPole-v1", cost_range=value)


def test_further_episodes_are_those_of_the_evaluated_policy():
    task = zoo.Task("zoo/Maintenance-v0")
    policy = make_uniform_policy(task)
    result = zoo.evaluate(policy, task, exact=False)
    with pytest.raises(InputError, match="evaluate the policy with episodes=5000"):
        pickle.loads(pickle.dumps(result)).meets("mean>=0")
    policy.theta[:, 0] = 2
    with pytest.raises(InputError, match="weights have changed"):
        result.meets("mean>=0")


def test_truncated_episodes_are_undecided():
    options = "--max-steps=50", "--require=failure<=0.05"
    exit_code, output = run_evaluate("choose_zero", "LateFailure", *options)
    assert (exit_code, output["failure_lo"], output["failure_hi"]) == (3, 0, 1)
    assert "is not shown" in output["unmet"][0]
    assert "env.max_episode_steps" in output["unmet"][0]


@pytest.mark.parametrize(
    ("failure", "requirement"),
    [
        ("terminated", "failure<=0.5"),
        ("return_below:0", "failure<=0.5"),
        ("return_below:100", "failure>=0.5"),
        (None, "mean>=0"),
        (None, "cost<=0.5"),
    ],
)
def test_no_metric_of_truncated_episodes_meets_a_requirement(failure, requirement):
    options = {"failure": failure, "episodes": 20, "cost_range": [0, 1]}
    assert not zoo.evaluate(choose_zero, LateFailure, max_steps=5, **options).meets(requirement)
    limited = gymnasium.wrappers.TimeLimit(LateFailure(), 5)
    assert zoo.evaluate(choose_zero, limited, **options).meets(requirement)


def test_a_solved_failure_rate_is_not_exact_under_truncation():
    task = zoo.Task(lambda: make_chain(0, 1))
    result = zoo.evaluate(make_uniform_policy(task), task, max_steps=3)
    assert result.exact
    assert result.get_interval("failure") == (0, 1)
    assert zoo.evaluate(make_uniform_policy(task), task, max_steps=5).get_interval("failure") == (
        1,
        1,
    )


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_cost_counts_whenever_it_is_reported(is_vector):
    env = (lambda: gymnasium.vector.SyncVectorEnv([SparseCost] * 4)) if is_vector else SparseCost
    task = zoo.Task(env)
    assert not task.has_costs
    result = zoo.evaluate(choose_three, task, episodes=12)
    assert (result.cost, result.failure, result.failure_rule) == (3, 1, "cost")


def test_a_sparse_cost_is_gated_and_compared():
    exit_code, output = run_evaluate("choose_three", "SparseCost", "--require=failure<=0.1")
    assert (exit_code, output["cost"], output["failure"]) == (3, 3, 1)
    table = zoo.compare([choose_zero, choose_three], SparseCost, episodes=12).table()
    assert table[["cost", "failure"]].to_numpy().tolist() == [[0, 0], [3, 1]]
    result = zoo.evaluate(choose_three, SparseCost, episodes=12, failure="return_below:0")
    assert (result.cost, result.failure) == (3, 0)


def test_a_cost_in_every_step_defines_no_failure():
    result = zoo.evaluate(choose_zero, PurchasePrice)
    assert (result.failure, result.failure_rule) == (None, None)
    assert result.cost_lo < 1.5 < result.cost_hi
    assert zoo.evaluate(choose_zero, PurchasePrice, episodes=12, failure="cost").failure == 1
    assert str(zoo.Task(PurchasePrice, {"reports_success": True}).failure_rule) == "unsuccessful"
    assert zoo.Task(lambda: make_chain(2, 3)).failure_rule is None
    assert (
        zoo.Task(lambda: gymnasium.vector.SyncVectorEnv([PurchasePrice] * 2)).failure_rule is None
    )


@pytest.mark.parametrize(
    ("policy", "env"), [("choose_one", "Constant"), ("choose_three", "SparseCost")]
)
def test_failure_none_keeps_the_cost(policy, env):
    _, output = run_evaluate(policy, env, "failure=none", "--episodes=20")
    assert output["failure"] is None
    assert output["cost"] > 0
