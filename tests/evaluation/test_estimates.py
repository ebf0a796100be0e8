"""Estimates from datasets, against closed forms and exact solutions."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy.stats import norm
from typer.testing import CliRunner

import zoo
from zoo.agents.linear.policy import LinearPolicy
from zoo.cli import app
from zoo.envs.batched import mark_batched
from zoo.envs.execution import even_schedule
from zoo.errors import InputError
from zoo.evaluation.offline import estimate, inputs, regression
from zoo.policy.store import save_policy
from zoo.stats import intervals, unobserved


@pytest.fixture(autouse=True)
def _reduce_work(monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MODEL_EPISODES", 5000)
    monkeypatch.setattr(estimate, "MAX_SEQUENTIAL_STEPS", 4000)
    monkeypatch.setattr(regression, "MIN_UPDATES", 100)
    monkeypatch.setattr(regression, "MAX_UPDATES", 100)
    monkeypatch.setattr(regression, "BATCH_SIZE", 96)


def write_dataset(path="log.parquet", **columns):
    """Write a dataset from arrays that broadcast to [episodes, steps]."""
    arrays = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
    episodes = np.indices(arrays["reward"].shape)[0]
    table = {key: array.ravel() for key, array in ({"episode": episodes} | arrays).items()}
    pd.DataFrame(table).to_parquet(path)
    return path


def make_constant_policy(action):
    return mark_batched(lambda observations: np.full(len(observations), action))


def run_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def is_in_interval(result, metric, expected):
    low, high = result.get_interval(metric)
    return low <= expected <= high


def sample_bandit(episodes=400, steps=1, seed=0):
    """Return columns in which action a has a normal reward of mean a, and the step is observed."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(episodes, steps))
    rewards = actions + rng.normal(size=actions.shape)
    return {"obs": np.arange(steps), "action": actions, "reward": rewards}


def make_stored_policy(observation_space=None, **origin):
    policy = LinearPolicy(observation_space or spaces.Box(0, 9, (1,)), spaces.Discrete(2), 1, 1, 1)
    policy.theta[:, 0] = 50
    policy.origin = origin
    policy.deterministic = True
    return policy


def test_one_step_gives_the_metrics_and_intervals_of_the_rows_with_that_action(monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MODEL_EPISODES", 100_000)
    columns = sample_bandit(2000)
    result = zoo.evaluate(make_constant_policy(1), write_dataset(**columns))
    rows = columns["reward"][columns["action"] == 1]
    support = unobserved.estimate_support(rows, columns["reward"])
    expected = unobserved.widen_mean(intervals.mean_interval(rows), support, len(rows))
    assert tuple(result.get_interval("mean")) == pytest.approx(tuple(expected), abs=0.015)
    low, high = intervals.cvar_interval(rows, 0.1)
    low -= 3 / len(rows) * (np.quantile(rows, 0.1) - support.low) / 0.1
    assert tuple(result.get_interval("cvar")) == pytest.approx((low, high), abs=0.04)
    expected_interval = intervals.quantile_interval(rows, 0.1)
    assert result.get_interval("value_at_risk") == pytest.approx(expected_interval, abs=0.05)
    assert result.effective_episodes == pytest.approx(len(rows), rel=0.02)
    assert result.logged.mean == pytest.approx(columns["reward"].mean())
    assert (result.episodes, result.failure, result.covered) == (2000, None, True)


def test_intervals_contain_the_true_value_and_are_as_wide_as_the_errors():
    expected = 4 - 2 * norm.pdf(norm.ppf(0.1)) / 0.1
    results = [
        zoo.evaluate(make_constant_policy(1), write_dataset(**sample_bandit(300, 4, seed)))
        for seed in range(40)
    ]
    assert sum(is_in_interval(result, "cvar", expected) for result in results) >= 35
    error = np.mean([(result.cvar - expected) ** 2 for result in results]) ** 0.5
    # The lower end also allows for unobserved outcomes.
    assert 1.5 < np.mean([result.cvar_hi - result.cvar for result in results]) / error < 2.75


class RiskyWhenBehind:
    """The best CVaR(0.5) on TwoFlips needs the first reward."""

    def reset(self):
        self.total_reward = 0

    def observe(self, reward):
        self.total_reward += reward

    def __call__(self, observation):
        return int(self.total_reward == 0)


def test_a_policy_with_a_memory_gets_its_own_distribution():
    path = zoo.record("optimal", "zoo/TwoFlips-v0", episodes=2000, out="log.csv", uniform=1)
    result = zoo.evaluate(RiskyWhenBehind, log=path, alpha=0.5)
    assert set(result.returns) == {0, 3}
    assert is_in_interval(result, "mean", 2.25)
    assert is_in_interval(result, "cvar", 1.5)


def test_the_cli_estimate_of_a_stored_policy_contains_the_exact_metrics():
    task = zoo.Task("zoo/Maintenance-v0", {"horizon": 8, "breakdown": [0.01, 0.03, 0.1]})
    policy = make_stored_policy(task.observation_space, task=task.describe())
    save_policy(policy, "run")
    exact = zoo.evaluate(policy)
    zoo.record("optimal", task, episodes=3000, out="log.csv", uniform=0.8)
    gate = "--require", f"failure<={exact.failure + 0.1}", "--require", f"cvar>={exact.cvar}"
    output = json.loads(
        run_cli("evaluate", "run", "--log", "log.csv", "--json", *gate, exit_code=3).stdout
    )
    for metric in exact.metric_names:
        assert output[f"{metric}_lo"] <= getattr(exact, metric) <= output[f"{metric}_hi"], metric
    assert abs(output["cvar"] - exact.cvar) < 0.2 * exact.variance**0.5
    assert [reason.split()[1:4] for reason in output["unmet"]] == [["is", "not", "shown:"]]
    assert output["logged"]["mean"] == pytest.approx(zoo.Task("log.csv").log.returns.mean())


@pytest.fixture(scope="module")
def execution_dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "execution.parquet"
    return zoo.record(even_schedule, "zoo/Execution-v0", episodes=600, out=path, noise=0.15)


def test_continuous_actions_match_the_closed_form(execution_dataset):
    result = zoo.evaluate(even_schedule, execution_dataset)
    deviation = math.sqrt(sum((remaining / 10) ** 2 for remaining in range(10)))
    assert is_in_interval(result, "mean", -1)
    assert is_in_interval(result, "cvar", -1 - deviation * norm.pdf(norm.ppf(0.1)) / 0.1)
    assert result.mean_lo > result.logged.mean


def test_continuous_actions_far_from_the_logged_ones_get_no_estimate(execution_dataset):
    result = zoo.evaluate(make_constant_policy(0.95), execution_dataset)
    assert (result.covered, result.mean, result.cvar_lo) == (False, None, None)
    assert "action 0.95 at the observation [1, 1]" in result.reason


def test_a_logging_policy_that_never_explores_covers_no_other():
    states = np.random.default_rng(0).normal(size=(300, 2))
    path = write_dataset(obs=states, action=states / 2, reward=-(states**2))
    assert zoo.evaluate(mark_batched(lambda batch: batch / 2), path).covered
    assert not zoo.evaluate(mark_batched(lambda batch: batch / 2 + 0.05), path).covered


def test_an_action_that_the_dataset_lacks_gets_no_estimate_and_meets_nothing():
    write_dataset(**sample_bandit())
    Path("rare.py").write_text(
        "import random\nrule = lambda observation: 2 * (random.random() < 0.003)"
    )
    arguments = "evaluate", "rare:rule", "--log", "log.parquet"
    text = run_cli(*arguments).stdout
    assert "No figure for this policy. The policy takes the action 2, which" in text
    assert "logged" in text
    assert "estimated" not in text
    output = json.loads(run_cli(*arguments, "--json", "--require", "mean>=-99", exit_code=3).stdout)
    assert (output["covered"], output["mean"], output["cvar_hi"]) == (False, None, None)


@pytest.mark.parametrize("form", ["continuous", "discrete", "noisy"])
def test_an_action_that_only_other_states_show_gets_no_estimate(form):
    columns = sample_bandit(steps=3)
    columns["action"][:, 2] = 0
    if form == "noisy":
        columns["obs"] = columns["obs"] + np.random.default_rng(1).normal(0, 0.05, (400, 3))
    dataset = zoo.Task(
        write_dataset(**columns), log_keys={"states": 3} if form == "discrete" else {}
    )
    assert zoo.evaluate(make_constant_policy(0), dataset).covered
    assert "in 100% of its episodes" in zoo.evaluate(make_constant_policy(1), dataset).reason


def test_a_few_episodes_outside_the_dataset_widen_the_interval():
    rng = np.random.default_rng(0)
    rare = (np.arange(8000) < 40)[:, None]
    actions = rng.integers(2, size=rare.shape) * ~rare
    path = write_dataset(
        obs=1 * rare, action=actions, reward=1.0 * (rng.random(rare.shape) < 0.995)
    )
    covered, uncovered = (zoo.evaluate(make_constant_policy(action), path) for action in (0, 1))
    assert "leave what the log covers" in " ".join(uncovered.notes)
    assert uncovered.mean - uncovered.mean_lo > 0.003 + covered.mean - covered.mean_lo


def test_the_failure_rate_is_estimated_for_costs_of_any_size_in_continuous_states():
    rng = np.random.default_rng(0)
    states = rng.random((2000, 1))
    costs = (rng.random(states.shape) < 0.2 * states) * rng.exponential(size=states.shape) ** 3
    result = zoo.evaluate(
        make_constant_policy(0), write_dataset(obs=states, action=0, reward=states, cost=costs)
    )
    assert is_in_interval(result, "failure", 0.1)
    assert result.failure_hi - result.failure_lo < 0.05


def test_exceeding_every_logged_episode_gets_no_estimate():
    lengths = np.random.default_rng(0).geometric(0.5, 300)
    ends = np.concatenate([np.arange(length) == length - 1 for length in lengths])
    rows = {
        "episode": np.repeat(np.arange(300), lengths),
        "obs": 0,
        "action": 1 * ends,
        "reward": 1,
        "terminated": ends,
    }
    pd.DataFrame(rows).to_csv("log.csv", index=False)
    assert zoo.evaluate(make_constant_policy(1), "log.csv").mean == 1
    assert "outlasts the longest" in zoo.evaluate(make_constant_policy(0), "log.csv").reason


def test_a_time_limit_that_no_column_shows_is_kept_and_rewards_are_discounted():
    actions = sample_bandit(steps=5)["action"]
    path = write_dataset(obs=0, action=actions, reward=1.0 * actions)
    assert set(zoo.evaluate(make_constant_policy(1), path).returns) == {5}
    result = zoo.evaluate(make_constant_policy(1), path, gamma=0.5)
    assert result.mean == pytest.approx(2 - 0.5**4)
    assert result.logged.mean == pytest.approx((actions @ 0.5 ** np.arange(5)).mean())


def test_a_hidden_variable_that_no_column_shows_gets_no_estimate_until_one_does():
    columns = sample_bandit(steps=5)
    frail = np.random.default_rng(1).integers(2, size=(400, 1))
    columns["reward"] -= 2 * frail
    assert (
        "do not explain" in zoo.evaluate(make_constant_policy(1), write_dataset(**columns)).reason
    )
    assert is_in_interval(
        zoo.evaluate(make_constant_policy(1), write_dataset(**columns, obs_frail=frail)),
        "variance",
        30,
    )


def test_only_episodes_that_training_did_not_see_are_used():
    columns = sample_bandit(1500)
    first = {key: values[:1000] for key, values in columns.items()}
    dataset = zoo.Task(write_dataset("first.parquet", **first))
    trained_on = {
        "digest": dataset.log.digest,
        "samples": dataset.log.sample_hashes(),
        "held_out": 0.3,
        "seed": 7,
    }
    policy = make_stored_policy(task=dataset.describe(), trained_on=trained_on)
    training_returns = set(dataset.log.returns[~dataset.log.select_held_out(0.3, 7)])

    original = zoo.evaluate(policy)
    grown = zoo.evaluate(policy, write_dataset("grown.parquet", **columns))
    assert original.episodes == 1000 - len(training_returns) < grown.episodes < 550
    assert training_returns.isdisjoint({*original.returns, *grown.returns})
    assert f"uses {grown.episodes} of the 1,500 episodes" in grown.notes[0]
    assert zoo.evaluate(policy, write_dataset(**sample_bandit(seed=1)), unseen=True).episodes == 400
    with pytest.raises(InputError, match="not unseen"):
        zoo.evaluate(policy, "first.parquet", unseen=True)
    rounded = first | {"reward": np.round(first["reward"], 3)}
    with pytest.raises(InputError, match="edited or rounded copy"):
        zoo.evaluate(policy, write_dataset("rounded.parquet", **rounded))
    del trained_on["samples"]
    with pytest.raises(InputError, match="pass --unseen"):
        zoo.evaluate(policy, "grown.parquet")
    trained_on["held_out"] = 0
    assert "at least 10" in zoo.evaluate(policy).reason


def test_another_dataset_is_read_with_the_keys_of_training():
    columns = sample_bandit()
    columns["profit"] = columns.pop("reward")
    write_dataset(reward=0.0, **columns)
    description = zoo.Task("log.parquet", log_keys={"reward": "profit"}).describe()
    write_dataset("later.parquet", reward=0.0, **columns)
    assert zoo.evaluate(make_stored_policy(task=description), "later.parquet").variance > 0.5


def test_a_function_gets_masks_and_a_model_gets_its_own_observation_space():
    columns = sample_bandit(steps=2)
    columns["action"][:, 1] = 0
    columns |= {"obs_b": 3, "action_mask_0": True, "action_mask_1": np.array([True, False])}
    path = write_dataset(**columns | {"reward": 1.0 * columns["action"]})
    assert zoo.evaluate(lambda observation, mask: int(mask[1]), path).mean == 1

    class Model:
        observation_space = spaces.Dict({"a": spaces.Discrete(2), "b": spaces.Box(0, 9, (1,))})

        def predict(self, observation):
            assert observation in self.observation_space
            return 1 - int(observation["a"])

    assert zoo.evaluate(Model(), path).mean == 1


def test_the_seed_determines_the_result_and_a_large_dataset_is_sampled(monkeypatch):
    path = write_dataset(**sample_bandit(steps=2))
    assert (
        zoo.evaluate(make_constant_policy(1), path).summary()
        == zoo.evaluate(make_constant_policy(1), path).summary()
    )
    assert (
        zoo.evaluate(make_constant_policy(1), path).cvar
        != zoo.evaluate(make_constant_policy(1), path, seed=1).cvar
    )
    monkeypatch.setattr(inputs, "MAX_LOGGED_STEPS", 300)
    result = zoo.evaluate(make_constant_policy(1), path)
    assert (result.episodes, result.logged.episodes) == (150, 400)


def test_few_episodes_leave_the_tail_open():
    result = zoo.evaluate(make_constant_policy(1), write_dataset(**sample_bandit(60)))
    assert result.cvar_lo == -math.inf < result.mean_lo
    assert not result.meets("cvar>=-100")


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (make_constant_policy(1), {"episodes": 100}, "episodes requires an environment"),
        (make_constant_policy(1), {"env": "zoo/TwoFlips-v0"}, "not both"),
        (make_constant_policy(1), {"alpha": 0.001}, "too small for 400 episodes"),
        (make_constant_policy(0.5), {}, "0.5, which is not in the integers"),
        (make_constant_policy(1), {"log": "zoo/TwoFlips-v0"}, "is not a dataset"),
        (make_stored_policy(spaces.Box(0, 1, (2,))), {}, "trained for Box"),
    ],
)
def test_invalid_input_is_rejected(policy, options, message):
    with pytest.raises(InputError, match=message):
        zoo.evaluate(policy, **{"log": write_dataset(**sample_bandit())} | options)
