"""Datasets that hold evidence against an estimate, and sound datasets that resemble them."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import zoo
from zoo.envs.batched import mark_batched
from zoo.evaluation.offline import estimate, regression

EPISODE_COUNT = 1500
TIMES = np.linspace(0, 1, EPISODE_COUNT)[:, None]


@pytest.fixture(autouse=True)
def _reduce_work(monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MODEL_EPISODES", 5000)
    monkeypatch.setattr(regression, "MIN_UPDATES", 100)
    monkeypatch.setattr(regression, "MAX_UPDATES", 100)
    monkeypatch.setattr(regression, "BATCH_SIZE", 96)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def write_dataset(lengths=None, **columns):
    """Write arrays that broadcast to [episodes, steps], keeping `lengths` steps of each episode."""
    arrays = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
    episodes, steps = np.indices(arrays["reward"].shape)
    arrays = {"episode": episodes, "step": steps} | arrays
    table = pd.DataFrame({name: array.ravel() for name, array in arrays.items()})
    if lengths is not None:
        table = table[(steps < lengths[:, None]).ravel()]
    table.to_parquet("log.parquet")
    return "log.parquet"


def estimate_constant(path, action=1, **log_keys):
    policy = mark_batched(lambda observations: np.full(len(observations), action))
    return zoo.evaluate(policy, zoo.Task(path, log_keys=log_keys))


def sample_actions(rng, propensities):
    actions = 1 * (rng.random(propensities.shape) < propensities)
    return actions, np.where(actions, propensities, 1 - propensities)


def assert_rejected(result, *phrases):
    assert (result.covered, result.mean, result.cvar_lo) == (False, None, None)
    for phrase in phrases:
        assert phrase in result.reason
    assert not result.meets("mean>=-1e9")


def assert_contains(result, metric, expected):
    assert result.covered, result.reason
    low, high = result.get_interval(metric)
    assert low <= expected <= high


def test_a_hidden_variable_that_sets_probability_and_reward_is_confounding(rng):
    healthy = rng.random((EPISODE_COUNT, 5)) < 0.5
    actions, probabilities = sample_actions(rng, np.where(healthy, 0.9, 0.1))
    columns = {"obs": np.arange(5), "action": actions, "probability": probabilities}
    columns["reward"] = rng.normal(10 * healthy - actions)
    assert_rejected(estimate_constant(write_dataset(**columns)), "confounded", "the reward")
    assert_contains(estimate_constant(write_dataset(**columns, obs_healthy=healthy)), "mean", 20)


@pytest.mark.parametrize("action_type", ["discrete", "box"])
def test_confounding_is_detected_with_continuous_observations(rng, action_type):
    observations, hidden = rng.normal(size=(2, EPISODE_COUNT, 2))
    if action_type == "box":
        actions = rng.normal(hidden)
        probabilities = norm.pdf(actions - hidden)
    else:
        actions, probabilities = sample_actions(rng, expit(observations + 2 * hidden))
    rewards = rng.normal(3 * observations + hidden)
    path = write_dataset(
        obs=observations, action=actions, reward=rewards, probability=probabilities
    )
    assert_rejected(estimate_constant(path), "confounded")


def test_confounding_of_a_later_cost_is_detected(rng):
    frail = rng.random((EPISODE_COUNT, 1)) < 0.5
    actions, probabilities = sample_actions(rng, np.where(frail, [0.1, 0.5], [0.9, 0.5]))
    costs = frail * [0, 1] * (rng.random(frail.shape) < 0.3)
    path = write_dataset(
        obs=np.arange(2),
        obs_treated=actions[:, :1] * [0, 1],
        action=actions,
        reward=1.0,
        cost=costs,
        probability=probabilities,
    )
    assert_rejected(estimate_constant(path), "confounded")


@pytest.mark.parametrize("cause", ["time", "history", "observation"])
def test_probabilities_that_vary_without_the_outcomes_are_sound(rng, cause):
    noise = rng.normal(size=(EPISODE_COUNT, 4))
    observations = rng.normal(size=noise.shape) * (cause == "observation")
    log_odds = {
        "time": np.broadcast_to(4 * TIMES - 2, noise.shape),
        "history": noise.cumsum(1) - noise,
        "observation": np.abs(observations) - 1,
    }[cause]
    actions, probabilities = sample_actions(rng, expit(log_odds))
    rewards = actions + noise + np.abs(observations)
    path = write_dataset(
        obs=observations, action=actions, reward=rewards, probability=probabilities
    )
    expected = 4 + 4 * math.sqrt(2 / math.pi) * (cause == "observation")
    assert_contains(estimate_constant(path), "mean", expected)


@pytest.mark.parametrize("order", ["date", "id"])
def test_a_reward_that_changed_is_drift_only_for_a_policy_that_earns_it(rng, order):
    ranks = rng.permutation(EPISODE_COUNT) if order == "date" else np.arange(EPISODE_COUNT)
    actions = rng.integers(2, size=(EPISODE_COUNT, 1))
    columns = {"obs": rng.integers(3, size=actions.shape), "action": actions}
    columns["reward"] = rng.normal(actions * np.where(TIMES[ranks] < 0.7, 3, -3))
    if order == "date":
        columns["date"] = np.datetime64("2022-01-01T00", "s") + 21600 * ranks[:, None]
    path = write_dataset(**columns)
    assert_rejected(estimate_constant(path), "drifts", "the reward")
    assert_contains(estimate_constant(path, 0), "mean", 0)


@pytest.mark.parametrize(
    ("form", "phrase"),
    [
        ("gradual", "reward has a trend"),
        ("temporary", "reward"),
        ("spread", "reward"),
        ("cost", "drifts"),
        ("transition", "next observation"),
        ("box", "reward"),
    ],
)
def test_other_forms_of_drift_give_no_estimate(rng, form, phrase):
    observations, noise = rng.normal(size=(2, EPISODE_COUNT, 2))
    actions = rng.integers(2, size=noise.shape)
    costs = np.zeros(noise.shape)
    if form == "gradual":
        noise += 0.8 * TIMES
    elif form == "temporary":
        noise += np.abs(TIMES - 0.5) < 0.2
    elif form == "spread":
        noise *= 1 + (TIMES > 0.8)
    elif form == "cost":
        costs = 1.0 * (rng.random(noise.shape) < np.where(TIMES > 0.8, 0.1, 0.01))
    elif form == "transition":
        observations[:, 1:] += observations[:, :1] - (TIMES > 0.6) * actions[:, :1]
    else:
        actions = rng.uniform(-2, 2, noise.shape)
        noise += actions * (1 - 2 * TIMES)
    path = write_dataset(
        obs=observations,
        obs_step=np.arange(2),
        action=actions,
        reward=observations + noise,
        cost=costs,
    )
    assert_rejected(estimate_constant(path), "drifts", phrase)


def test_initial_states_that_shift_widen_the_interval_to_the_present(rng):
    segments = 1 * (np.arange(EPISODE_COUNT)[:, None] % 10 < np.where(TIMES < 0.7, 1, 9))
    result = estimate_constant(
        write_dataset(obs=segments, action=1, reward=rng.normal(-5 * segments))
    )
    assert_contains(result, "mean", -5 * 0.34)
    assert_contains(result, "mean", -5 * 0.9)
    assert "initial observations shift" in " ".join(result.notes)


@pytest.mark.parametrize("ends", [None, "truncated"])
def test_a_failure_that_stops_the_logger_is_within_the_interval(rng, ends):
    actions = 1 * (rng.random((3000, 10)) < 0.8)
    failures = (actions == 1) & (rng.random(actions.shape) < 0.02)
    path = write_dataset(
        lengths=np.where(failures.any(1), failures.argmax(1), 10),
        obs=np.arange(10),
        action=actions,
        reward=rng.normal(1, 1, actions.shape),
        cost=0,
        terminated=np.arange(10) == 9,
    )
    result = estimate_constant(path, ends=ends)
    assert_contains(result, "failure", 1 - 0.98**10)
    assert result.failure_hi < 0.25
    assert not result.meets("cost<=1")
    if ends:
        assert result.meets("mean>=9.5")
    else:
        assert_contains(result, "mean", sum(0.98**step for step in range(1, 11)))
        assert "log.ends=truncated" in " ".join(result.notes)


@pytest.mark.parametrize(
    "cause", ["last action", "box", "last observation", "last reward", "reward so far", "last cost"]
)
def test_truncation_that_depends_on_the_episode_gives_no_estimate(rng, cause):
    observations, rewards, box_actions = rng.normal(size=(3, EPISODE_COUNT, 8))
    actions = 1 * (box_actions > -0.8)
    costs = rng.random(rewards.shape) < 0.01
    hazards = {
        "last action": 0.02 * actions,
        "box": 0.1 * (np.abs(box_actions) > 1.5),
        "last observation": 0.2 * (observations > 1.5),
        "last reward": 1.0 * (rewards < -2.7),
        "reward so far": 0.1 * (rewards.cumsum(1) - rewards < -1),
        "last cost": 0.3 * costs,
    }[cause]
    is_truncated = rng.random(rewards.shape) < hazards
    path = write_dataset(
        lengths=np.where(is_truncated.any(1), is_truncated.argmax(1) + 1, 8),
        obs=observations,
        action=box_actions if cause == "box" else actions,
        reward=rewards,
        cost=costs,
        truncated=is_truncated,
    )
    assert_rejected(estimate_constant(path), "censored", "action" if cause == "box" else cause)


def test_running_episodes_of_a_changed_logging_policy_are_sound(rng):
    actions, _ = sample_actions(rng, np.repeat(np.where(TIMES > 0.9, 0.9, 0.3), 6, axis=1))
    lengths = np.where(TIMES[:, 0] > 0.9, rng.integers(1, 6, EPISODE_COUNT), 6)
    path = write_dataset(
        lengths=lengths,
        obs=np.arange(6),
        action=actions,
        reward=rng.normal(actions),
        truncated=np.arange(6) == lengths[:, None] - 1,
    )
    result = estimate_constant(path)
    assert_contains(result, "mean", 6)
    assert result.meets("mean>=5.5")


def write_constant_arm(payoff, other_payoffs, name="reward"):
    """Write a dataset in which action 1 pays `payoff` in all of its 302 rows."""
    actions = 1 * (np.random.default_rng(1).permutation(EPISODE_COUNT) < 302)[:, None]
    payoffs = np.where(actions, payoff, other_payoffs)
    return write_dataset(obs=0, action=actions, **{"reward": 1.0, name: payoffs})


def test_an_action_that_never_paid_may_pay_what_others_did(rng):
    result = estimate_constant(write_constant_arm(0.0, rng.random(TIMES.shape) < 0.01))
    assert result.get_interval("mean") == pytest.approx((0, 3 / 302), rel=0.05)
    for metric in result.metric_names:
        low, high = result.get_interval(metric)
        assert low < high, metric


def test_an_action_that_never_lost_may_lose_what_others_did(rng):
    result = estimate_constant(write_constant_arm(1.0, -100.0 * (rng.random(TIMES.shape) < 0.01)))
    assert result.mean_lo == pytest.approx(1 - 101 * 3 / 302, abs=0.05)
    assert result.cvar_lo == pytest.approx(1 - 101 * 3 / 302 / 0.1, abs=0.5)


def test_an_action_without_costs_may_cost_what_others_did(rng):
    path = write_constant_arm(0.0, 50.0 * (rng.random(TIMES.shape) < 0.01), "cost")
    result = estimate_constant(path)
    assert result.get_interval("cost") == pytest.approx((0, 50 * 3 / 302), rel=0.05)
    assert result.get_interval("failure") == pytest.approx((0, 3.7 / 302), rel=0.05)
    assert result.meets("mean>=0.95")
    assert estimate_constant(write_constant_arm(0.0, 0.0, "cost")).cost_hi == math.inf


def test_losses_without_a_variance_leave_the_lower_end_open(rng):
    result = estimate_constant(
        write_dataset(obs=0, action=1, reward=2 - rng.pareto(1.2, (5000, 1)))
    )
    assert result.mean_lo == result.cvar_lo == -math.inf
    assert result.mean_hi < result.variance_hi == math.inf
